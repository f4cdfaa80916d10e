"""Solve to the digits that are due: the fast pass, and one more only where its rounding would show."""

from dataclasses import replace

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.engine.solve import SUM_ROUNDING, Solved, solve
from leastwise.numerics.doubledouble import Array

TOLERANCE = 2e-11
# On a small table the precise pass costs next to nothing, so more is asked of the fast one.
_SMALL_TOLERANCE, _SMALL_CELLS = 4e-13, 20_000


def precise_gram(frame: ModelFrame) -> Gram:
    return frame.reduce(Moments.for_least_squares, precise=True).gram(frame.design)


def solve_reliably(
    frame: ModelFrame, gram: Gram, tolerance: float = TOLERANCE, penalty: Array | None = None
) -> tuple[Solved, Gram]:
    """Solve `gram`, or the precise pass if the columns are too nearly dependent for it."""
    solved = solve(gram, frame.design, penalty=penalty)
    if solved is None or not solved.suffices(tolerance):
        return solve_reliably(frame, precise_gram(frame), penalty=penalty)
    return solved, gram


def solve_accurately(frame: ModelFrame, gram: Gram, nobs: int) -> tuple[Solved, Gram]:
    """Like `solve_reliably`, and also minding the digits that a closely fitted outcome costs."""
    small = nobs * frame.design.raw_size <= _SMALL_CELLS
    tolerance = _SMALL_TOLERANCE if small else TOLERANCE
    solved, gram = solve_reliably(frame, gram, tolerance)
    if gram.precise or _is_accurate(solved, nobs, tolerance):
        return solved, gram
    if not small and solved.rss > 1e-9 * solved.cancelled and (refined := _refined(frame, solved)):
        return refined, gram
    return solve_reliably(frame, precise_gram(frame))


def _is_accurate(solved: Solved, nobs: int, tolerance: float) -> bool:
    """Whether rounding is within `tolerance` of the residuals, and of each coefficient or its standard error."""
    if not SUM_ROUNDING * solved.cancelled < tolerance * solved.rss:
        return False
    solution = solved.solution
    table = solution.uncentred[: len(solution.kept)]
    se = np.sqrt(np.square(table[:, solution.directions]).sum(axis=1) * solved.rss / nobs)
    return bool((solved.coefficient_errors(nobs) <= tolerance * np.maximum(np.abs(table[:, 0]), se)).all())


def _refined(frame: ModelFrame, solved: Solved) -> Solved | None:
    """Where the columns are sound, regressing the residuals restores the digits."""
    solution = solved.solution

    def work(rows: Rows) -> Moments:
        rows.features[rows.design.structure.outcome] -= solution.predictor(rows)
        return Moments.of(rows, rows.weights)

    if (step := solve(frame.reduce(work).gram(frame.design), frame.design, solution.groups)) is None:
        return None
    better = step.solution.at(solution.point + step.solution.point)
    return replace(solved, solution=better, rss=step.rss, exact=step.exact)
