"""Deal the rows into folds, and fit the model without each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.engine.solve import solve
from leastwise.errors import LeastwiseError, Note
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_hash
from leastwise.parallel import merge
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

    def for_copies(self, frame: ModelFrame) -> Folds:
        if not (name := frame.mask.copies) or frame.source.size > _MOST_NUMBERED:
            return self
        copies = np.concatenate(
            frame.source.reduce(lambda block: [np.nan_to_num(block.numbers[name].astype(float))], 1)
        )
        return replace(self, firsts=(copies.cumsum() - copies).astype(np.int64))

    def split(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        """Rows that the column does not name go to the extra fold `count`, which is never held out."""
        if self._deals_copies(rows):
            parts = ((fold, rows.with_copies(self._copies_in(fold, rows))) for fold in range(self.count))
            return ((fold, part) for fold, part in parts if part.size)
        return rows.split(self._fold_of(rows))

    def outside(self, fold: int, rows: Rows) -> Rows:
        if self._deals_copies(rows):
            return rows.with_copies(rows.kinds["copies"] - self._copies_in(fold, rows))
        return rows.take(np.flatnonzero(self._fold_of(rows) != fold))

    def _deals_copies(self, rows: Rows) -> bool:
        return "copies" in rows.kinds and not self.column and not self.cluster

    def _start(self, runs: Array) -> Array:
        return np.asarray(row_hash(runs, self.seed) % np.uint64(self.count)).astype(np.intp)

    def _fold_of(self, rows: Rows) -> Array:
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
    size = fit.design.raw_size + fit.solution.groups.size
    require_small_table(3 * folds.count * size, "columns in all the folds", fit.design)
    precise = fit.gram.precise
    while (solutions := _least_squares(frame, folds, precise)) is None:
        precise = True
    fits, remarks = {}, Counter[str]()
    for fold, linear in solutions.items():
        fits[fold], remark = fit.refitted(replace(frame, only=partial(folds.outside, fold)), linear)
        remarks[remark] += 1
    return fits, [Note(f"{counted(count, 'training set')} {text}.", True) for text, count in remarks.items() if text]


def _least_squares(frame: ModelFrame, folds: Folds, precise: bool) -> dict[int, Solution] | None:
    """From one pass. None if floats are not enough for some fold."""

    def work(rows: Rows) -> dict[int, Moments]:
        return {fold: Moments.for_least_squares(part) for fold, part in folds.split(rows)}

    parts = dict(sorted(frame.reduce(work, precise).items()))
    if len(parts.keys() - {folds.count}) < 2:
        raise LeastwiseError(f"{folds.column or folds.count} puts all the rows in one fold. Use a column that varies.")
    # The other folds are added up, since subtracting from the total would leave rounding where a level is absent.
    before: list[Moments | None] = [None, *accumulate(parts.values())]
    after: list[Moments | None] = [*reversed([*accumulate(reversed(parts.values()))]), None]
    solutions = {}
    for at, fold in enumerate(parts):
        if fold < folds.count:
            solved = solve(merge(before[at], after[at + 1]).gram(frame.design), frame.design)
            if solved is None or not solved.suffices(1e-10):
                return None
            solutions[fold] = solved.solution
    return solutions
