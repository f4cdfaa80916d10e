"""Deal the rows into folds, and fit the model without each."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note
from leastwise.models.fit import Fit
from leastwise.models.newton import Newton, UnboundedError
from leastwise.models.solution import Solution
from leastwise.models.solve import solve
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.hashing import row_hash
from leastwise.sources.parallel import merge
from leastwise.wording import counted


@dataclass(frozen=True)
class Folds:
    """Each run of `count` rows is dealt out to the folds from a start that a hash picks, so folds are even."""

    column: str | None  # That labels the folds, if they are not dealt.
    count: int
    seed: int
    cluster: str | None = None  # Then its groups are dealt, not rows.
    stretch: int = 1  # Or so many rows in a row are.

    def __call__(self, rows: Rows) -> Array:
        """Rows with no label get the extra fold `count`, which is never held out."""
        if self.column is not None:
            return rows.labels(self.column) % (self.count + 1)
        units = rows.labels(self.cluster) if self.cluster else rows.positions // self.stretch
        runs = units // self.count
        first = runs.min()
        starts = (row_hash(np.arange(first, runs.max() + 1), self.seed) % np.uint64(self.count)).astype(np.intp)
        return np.asarray(np.tile(np.arange(self.count), 2)[units - runs * self.count + starts[runs - first]])

    def outside(self, fold: int, rows: Rows) -> Array:
        return np.asarray(self(rows) != fold)


def fit_without_each(fit: Fit, frame: ModelFrame, folds: Folds) -> tuple[dict[int, Solution], list[Note]]:
    levels = 0 if fit.solution.by_level is None else len(fit.solution.by_level)
    require_small_table(3 * folds.count * (fit.design.raw_size + levels), "columns in all the folds", fit.design)
    precise = fit.gram.precise
    while (solutions := _least_squares(frame, folds, precise)) is None:
        precise = True
    if not fit.binary:
        return solutions, []
    penalised = 0
    for fold, linear in solutions.items():
        newton = Newton(replace(frame, only=partial(folds.outside, fold)), fit.options.firth, precise)
        start = linear.at(fit.solution.point)
        try:
            solutions[fold] = newton.maximise(start).solution
        except UnboundedError:
            solutions[fold] = replace(newton, firth=True).maximise(start).solution
            penalised += 1
    note = Note(f"{counted(penalised, 'training set')} showed separation, and used Firth's method.", serious=True)
    return solutions, [note] if penalised else []


def _least_squares(frame: ModelFrame, folds: Folds, precise: bool) -> dict[int, Solution] | None:
    """From one pass. None if floats are not enough for some fold."""

    def work(rows: Rows) -> dict[int, Moments]:
        return {fold: Moments.of(part, part.weights) for fold, part in rows.split(folds(rows))}

    grams = {fold: moments.gram(frame.design) for fold, moments in sorted(frame.reduce(work, precise).items())}
    if len(grams.keys() - {folds.count}) < 2:
        raise LeastwiseError(f"{folds.column or folds.count} puts all the rows in one fold. Use a column that varies.")
    # The other folds are added up, since subtracting from the total would leave rounding where a level is absent.
    before: list[Gram | None] = [None, *accumulate(grams.values())]
    after: list[Gram | None] = [*reversed([*accumulate(reversed(grams.values()))]), None]
    solutions = {}
    for at, fold in enumerate(grams):
        if fold < folds.count:
            solved = solve(merge(before[at], after[at + 1]), frame.design)
            if solved is None or not solved.suffices(1e-10):
                return None
            solutions[fold] = solved.solution
    return solutions
