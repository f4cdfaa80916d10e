"""One pass that keeps what the checks and plots need: a bounded sample, the extreme rows, and neighbours' sums."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.fitting import fit_source
from leastwise.contract.model import Model
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.diagnostics.influence import measure
from leastwise.diagnostics.neighbours import Neighbours, neighbour_sums
from leastwise.engine.observed import Observed
from leastwise.errors import LeastwiseError
from leastwise.formula import parse
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.runs import Run
from leastwise.numerics.sums import row_hash
from leastwise.sources import Block
from leastwise.uncertainty.covariance import Columns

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
        return self.fit.observe(self.rows, leverages=True)

    @cached_property
    def measures(self) -> Columns:
        return measure(self.fit, self.rows, self.seen)

    @property
    def parts(self) -> list[Sample]:
        """The same rows, seen through each linear predictor."""
        return [self if part is self.fit else replace(self, fit=part) for part in self.fit.parts]

    @cached_property
    def typical_values(self) -> dict[str, Any]:
        """Each column's median, or the code of its commonest level. An exposure is 1, which gives rates."""
        fit, block = self.fit, self.rows.block
        numbers = {
            name: float(np.quantile(block.numbers[name], 0.5, method="lower"))
            for name in fit.design.formula.inputs
            if fit.design.is_numeric(name)
        }
        codes = {
            name: int(np.bincount(block.codes[name]).argmax())
            for name in fit.design.formula.predictors
            if name not in numbers
        }
        exposure = fit.design.formula.exposure
        return numbers | codes | ({exposure: 1.0} if exposure and exposure not in fit.design.formula.predictors else {})

    def joined(self, other: Sample) -> Sample:
        fresh = np.flatnonzero(~np.isin(other.positions, self.positions))
        positions = np.append(self.positions, other.positions[fresh])
        order = positions.argsort(kind="stable")
        block = Block.stacked([self.rows.block, other.rows.block.take(fresh)]).take(order)
        return Sample(self.fit, self.frame.holding(block), positions[order])

    def refitted(self, formula: str, model: Model | None = None) -> Sample | None:
        """A model fitted to these rows alone, or None if it cannot be."""
        try:
            other, frame = fit_source(
                (model or self.fit.model).plain(), parse(formula), self.frame.source, self.frame.mask
            )
        except LeastwiseError:
            return None
        usable = other.dispersion > 0 and len(other.solutions) == len(self.fit.solutions)
        return Sample(other.parts[self.fit.part], frame, self.positions) if usable else None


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
    share, copies, design = wanted / fit.nobs, frame.mask.copies, fit.design
    # Small groups are sampled whole, since a row says little apart from the others of its group.
    sizes = [own.size for own in design.groupings] or [solution.groups.size]
    by_group = max(sizes) >= _MANY_LEVELS and max(sizes) * share >= 100 and not copies

    def work(rows: Rows) -> tuple[_Lowest, _Lowest, Run]:
        seen = fit.observe(rows, leverages=True)
        draw = row_hash(rows.positions) / 2.0**64
        if by_group:
            draw = row_hash((rows.groups or rows.held)[sizes.index(max(sizes))]) / 2.0**64 + 1e-9 * draw
        elif copies:
            draw /= rows.kinds["copies"]
        size = np.square(seen.residual * seen.roots if fit.effect_scale.summary else seen.pearson)
        extremes = -np.array([size, seen.leverage, size * seen.leverage / np.square(1 + 1e-9 - seen.leverage)])
        return (
            _Lowest.of(rows, draw[None], 2 * wanted, np.flatnonzero(draw < share) if share < 1 else None),
            _Lowest.of(rows, extremes, EXTREME_ROWS),
            neighbour_sums(fit, rows, seen),
        )

    drawn, extreme, run = frame.reduce(work, extra_width=2 * solution.rank + 8)

    sample, extremes = (Sample(fit, frame.holding(found.block), found.positions) for found in (drawn, extreme))
    if copies:  # Each copy is a row of its own.
        counts = np.ceil(
            drawn.block.numbers[copies] * min(share, 1) - row_hash(drawn.positions) / 2.0**64 * (share < 1)
        )
        which = np.repeat(np.arange(drawn.block.size), counts.astype(np.intp))
        single = replace(frame, mask=replace(frame.mask, copies=None))
        sample = Sample(fit, single.holding(drawn.block.take(which)), drawn.positions[which])
    return Examination(sample, extremes, Neighbours(*run.sums[0].tolist()))
