"""One pass that keeps what the checks and plots need: a bounded sample, the extreme rows, and neighbours' sums."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.diagnostics.influence import measure
from leastwise.diagnostics.neighbours import Neighbours, neighbour_sums
from leastwise.errors import LeastwiseError
from leastwise.formula import parse
from leastwise.models.covariance import Columns
from leastwise.models.fit import Fit, Options
from leastwise.models.fitting import fit_source
from leastwise.models.observed import Observed, observe
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.hashing import row_hash
from leastwise.numerics.runs import Run
from leastwise.sources import Block

SAMPLE_ROWS, EXTREME_ROWS = 20_000, 12
_SAMPLE_CELLS, _MANY_LEVELS = 4_000_000, 1_000


@dataclass(frozen=True)
class _Lowest:
    """The rows that are among the `count` lowest in any of their keys."""

    count: int
    keys: Array
    positions: Array
    block: Block

    @staticmethod
    def of(rows: Rows, keys: Array, count: int, candidates: Array | None = None) -> _Lowest:
        chosen = _lowest(keys, count) if candidates is None else candidates[_lowest(keys[:, candidates], count)]
        kept = rows.in_block[chosen]
        return _Lowest(count, keys[:, chosen], rows.block.positions(kept), rows.block.take(kept))

    def __add__(self, later: _Lowest) -> _Lowest:
        keys, block = np.hstack([self.keys, later.keys]), Block.stacked([self.block, later.block])
        chosen = _lowest(keys, self.count)
        positions = np.append(self.positions, later.positions)
        return _Lowest(self.count, keys[:, chosen], positions[chosen], block.take(chosen))


def _lowest(keys: Array, count: int) -> Array:
    if keys.shape[1] <= count:
        return np.arange(keys.shape[1])
    return np.unique(np.argpartition(keys, count, axis=1)[:, :count])


@dataclass(frozen=True)
class Sample:
    """Some of the fitted rows, in memory and in row order."""

    fit: Fit
    frame: ModelFrame
    positions: Array

    @cached_property
    def rows(self) -> Rows:
        return self.frame.encoder(self.frame.source.scan.pieces[0][0])

    @cached_property
    def seen(self) -> Observed:
        return observe(self.rows, self.fit.solution, self.fit.family, leverages=True)

    @cached_property
    def measures(self) -> Columns:
        return measure(self.fit, self.rows, self.seen)

    def joined(self, other: Sample) -> Sample:
        positions, first = np.unique(np.append(self.positions, other.positions), return_index=True)
        block = Block.stacked([self.rows.block, other.rows.block]).take(first)
        return Sample(self.fit, self.frame.holding(block), positions)

    def refitted(self, formula: str, firth: bool = True) -> Sample | None:
        """A model fitted to these rows alone, or None if it cannot be."""
        fit = self.fit
        options = Options(fit.options.weights, event=fit.options.event, firth=fit.options.firth and firth)
        try:
            other, frame = fit_source(fit.model, parse(formula), self.frame.source, self.frame.mask, options)
        except LeastwiseError:
            return None
        return Sample(other, frame, self.positions) if other.dispersion > 0 else None


@dataclass(frozen=True)
class Examination:
    sample: Sample
    extremes: Sample
    neighbours: Neighbours

    @property
    def whole(self) -> bool:
        return self.sample.rows.size == self.sample.fit.nobs


def examine(fit: Fit, frame: ModelFrame) -> Examination:
    solution = fit.solution
    wanted = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // (solution.rank + 1), 5 * solution.rank))
    share, variance = wanted / fit.nobs, solution.level_variance
    # Small levels are sampled whole, since a row says little apart from the others of its level.
    by_level = variance is not None and len(variance) >= _MANY_LEVELS and len(variance) * share >= 100

    def work(rows: Rows) -> tuple[_Lowest, _Lowest, Run]:
        seen = observe(rows, solution, fit.family, leverages=True)
        draw = row_hash(rows.positions) / 2.0**64
        if by_level:
            draw = row_hash(rows.levels) / 2.0**64 + 1e-9 * draw
        size = np.square(seen.pearson)
        extremes = -np.array([size, seen.leverage, size * seen.leverage / np.square(1 + 1e-9 - seen.leverage)])
        return (
            _Lowest.of(rows, draw[None], 2 * wanted, np.flatnonzero(draw < share) if share < 1 else None),
            _Lowest.of(rows, extremes, EXTREME_ROWS),
            neighbour_sums(fit, rows, seen),
        )

    drawn, extreme, run = frame.reduce(work, extra_width=2 * solution.rank + 8)

    def sample(found: _Lowest) -> Sample:
        return Sample(fit, frame.holding(found.block), found.positions)

    return Examination(sample(drawn), sample(extreme), Neighbours(*run.sums[0].tolist()))
