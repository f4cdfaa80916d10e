"""Smaller models as constraints on a larger one, so that none needs a design of its own."""

from collections.abc import Sequence

import numpy as np

from leastwise.design.moments import Gram
from leastwise.engine.estimates import Estimates
from leastwise.engine.solution import Solution
from leastwise.engine.solve import solve
from leastwise.numerics.doubledouble import Array, rounded, widen
from leastwise.numerics.elimination import row_triangle


def estimable_part(solution: Solution, hypotheses: Array) -> Array:
    """The combinations of `hypotheses` (rows of weights on the user's columns) that aliasing leaves testable.

    Dropping a column that an aliased one can replace changes nothing, and so costs no degree of freedom.
    """
    table = solution.uncentred[: len(solution.kept)]
    null = table[:, solution.aliases]
    if not null.size or not len(hypotheses):
        return hypotheses
    # Gaussian elimination, with what cancels to rounding taken as zero. The columns' scales then play no part.
    scale = np.abs(solution.design.uncentring) @ np.abs(rounded(solution.table)[:, solution.aliases])
    null = np.where(np.abs(null) > 1e-6 * scale, null, 0)
    rows, null, sizes = hypotheses.astype(float), hypotheses @ null, np.abs(hypotheses) @ np.abs(null)
    free = np.ones(len(rows), bool)
    for at in range(null.shape[1]):
        moving = free & (np.abs(null[:, at]) > 1e-7 * sizes[:, at])
        if moving.any():
            pivot = int(np.flatnonzero(moving)[-1])
            moving[pivot] = free[pivot] = False
            ratio = (null[moving, at] / null[pivot, at])[:, None]
            rows[moving] -= ratio * rows[pivot]
            null[moving] -= ratio * null[pivot]
            sizes[moving] += np.abs(ratio) * sizes[pivot]
    return np.asarray(rows[free])


def dropping(solution: Solution, columns: Sequence[int]) -> Array:
    """The testable hypotheses that leave these columns out."""
    return estimable_part(solution, np.eye(len(solution.kept))[list(columns)])


def tested(solution: Solution, hypotheses: Array) -> Estimates:
    """The estimates of hypotheses that are known to be testable."""
    estimates = solution.dense_coefficients().combined(hypotheses)
    return Estimates.sure(estimates.value, estimates.gradient, estimates.groups)


def without_groups(gram: Gram, solution: Solution) -> tuple[Solution, float]:
    """The least-squares solution and residual sum of squares with the groups left out."""
    design, penalty = solution.design, solution.penalty
    solved = solve(Gram(gram.raw), design, penalty=penalty) or solve(Gram(widen(gram.raw)), design, penalty=penalty)
    assert solved is not None
    return solved.solution, float(rounded(solved.rss))


def group_differences(solution: Solution) -> Estimates:
    """Each group's effect, which are all zero in the model without them."""
    groups, table = solution.groups, solution.groups.part(slice(None))
    assert table is not None
    codes = np.flatnonzero(groups.variance_at(np.arange(groups.size)))
    return Estimates.sure(table[codes, 0], table[codes, solution.directions], groups.members(codes))


def projection(estimates: Estimates) -> float:
    """By how much holding the estimates at zero raises the sum of squares: v'(GG')⁻¹v, for the gradients G."""
    if not len(estimates):
        return 0.0
    norms = np.linalg.norm(estimates.gradient, axis=1)
    triangle = row_triangle(estimates.gradient / norms[:, None])
    return float(np.square(np.linalg.solve(triangle, estimates.value / norms)).sum())
