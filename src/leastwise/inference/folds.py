"""Deal the rows into folds, and fit the model without each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.masking import Mask
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.engine.solve import solve
from leastwise.errors import LeastwiseError, Note
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_hash
from leastwise.parallel import merge
from leastwise.sources import Source
from leastwise.wording import counted

_MOST_NUMBERED = 1 << 20  # Rows whose copies are numbered as in the expanded table. Past that, any numbers will do.


@dataclass(frozen=True)
class Folds:
    """Each run of `count` rows is dealt out to the folds from a start that a hash picks, so folds are even."""

    column: str | None  # That names the folds, if they are not dealt.
    count: int
    seed: int
    cluster: str | None = None  # Then its groups are dealt, not rows.
    stretch: int = 1  # Or so many rows in a row are.
    firsts: Array | None = None  # The number of each row's first copy.
    time: str | None = None  # Then the folds are stretches of it, and each is predicted from the earlier ones alone.
    edges: Array | None = None

    def for_copies(self, source: Source, mask: Mask) -> Folds:
        if not (name := mask.copies) or source.size > _MOST_NUMBERED:
            return self
        copies = np.concatenate(source.reduce(lambda block: [np.nan_to_num(block.numbers[name].astype(float))], 1))
        return replace(self, firsts=(copies.cumsum() - copies).astype(np.int64))

    def split(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        """Rows that the column does not name go to the extra fold `count`, which is never held out."""
        if self._deals_copies(rows):
            parts = ((fold, rows.with_copies(self._copies_in(fold, rows))) for fold in range(self.count))
            return ((fold, part) for fold, part in parts if part.size)
        return rows.split(self._fold_of(rows))

    def dealt(self, rows: Rows) -> tuple[Rows, Array]:
        """The rows and the fold of each. One whose copies go to several folds comes once for each of those."""
        if not self._deals_copies(rows):
            return rows, self._fold_of(rows)
        copies = np.array([self._copies_in(fold, rows) for fold in range(self.count)])
        folds, which = copies.nonzero()
        return rows.take(which).with_copies(copies[folds, which]), folds

    def outside(self, fold: int, rows: Rows) -> Rows:
        if self._deals_copies(rows):
            return rows.with_copies(rows.kinds["copies"] - self._copies_in(fold, rows))
        return rows.take(np.flatnonzero(self._fold_of(rows) < fold if self.time else self._fold_of(rows) != fold))

    def held_out(self, present: Iterable[int]) -> list[int]:
        if len(found := sorted({*present} - {self.count})) < 2:
            name = self.column or self.cluster or self.time or self.count
            raise LeastwiseError(
                f"{name} puts all the rows, or a whole training set, in one fold. Use one with more values."
            )
        return found[1:] if self.time else found

    def _deals_copies(self, rows: Rows) -> bool:
        return "copies" in rows.kinds and not (self.column or self.cluster or self.time)

    def _start(self, runs: Array) -> Array:
        return np.asarray(row_hash(runs, self.seed) % np.uint64(self.count)).astype(np.intp)

    def _fold_of(self, rows: Rows) -> Array:
        if self.time and self.edges is not None:
            return np.where(np.isnan(times := rows.values(self.time)), self.count, self.edges.searchsorted(times))
        if self.column is not None:
            return rows.codes_of(self.column) % (self.count + 1)
        units = rows.codes_of(self.cluster) if self.cluster else rows.positions // self.stretch
        runs = units // self.count
        first = runs.min()
        starts = self._start(np.arange(first, runs.max() + 1))
        return np.where(units < 0, self.count, (units + starts[runs - first]) % self.count)

    def _copies_in(self, fold: int, rows: Rows) -> Array:
        def before(numbers: Array) -> Array:
            """How many of the copies that come before these are in the fold."""
            runs, within = np.divmod(numbers, self.count)
            return np.asarray(runs + ((fold - self._start(runs)) % self.count < within))

        firsts = rows.positions if self.firsts is None else self.firsts[rows.positions]
        return np.asarray(before(firsts + rows.kinds["copies"].astype(np.int64)) - before(firsts), float)


def fit_without_each(fit: Fit, frame: ModelFrame, folds: Folds) -> tuple[dict[int, Fit], list[Note]]:
    solutions = _starts(fit, frame, folds)
    fits, remarks = {}, Counter[str]()
    for fold, linear in solutions.items():
        fits[fold], remark = fit.refitted(replace(frame, only=partial(folds.outside, fold)), linear)
        remarks[remark] += 1
    return fits, [Note(f"{counted(count, 'training set')} {text}.", True) for text, count in remarks.items() if text]


def _starts(fit: Fit, frame: ModelFrame, folds: Folds) -> dict[int, Solution]:
    if not fit.starts_from_least_squares:
        present = frame.reduce(lambda rows: {fold: part.size for fold, part in folds.split(rows)})
        return dict.fromkeys(folds.held_out(present), fit.solution)
    size = fit.design.raw_size + fit.solution.groups.size
    require_small_table(3 * folds.count * size, "columns in all the folds", fit.design)
    precise = fit.gram.precise
    while (solutions := _least_squares(frame, folds, precise, fit.solution.penalty)) is None:
        precise = True
    return solutions


def _least_squares(frame: ModelFrame, folds: Folds, precise: bool, penalty: Array | None) -> dict[int, Solution] | None:
    """From one pass. None if floats are not enough for some fold."""

    def work(rows: Rows) -> dict[int, Moments]:
        return {fold: Moments.for_least_squares(part) for fold, part in folds.split(rows)}

    parts = dict(sorted(frame.reduce(work, precise).items()))
    held_out = folds.held_out(parts)
    # The other folds are added up, since subtracting from the total would leave rounding where a level is absent.
    before: list[Moments | None] = [None, *accumulate(parts.values())]
    after: list[Moments | None] = [*reversed([*accumulate(reversed(parts.values()))]), None]
    solutions = {}
    for at, fold in enumerate(parts):
        if fold in held_out:
            solved = solve(
                merge(before[at], None if folds.time else after[at + 1]).gram(frame.design),
                frame.design,
                penalty=penalty,
            )
            if solved is None or not solved.suffices(1e-10):
                return None
            solutions[fold] = solved.solution
    return solutions
