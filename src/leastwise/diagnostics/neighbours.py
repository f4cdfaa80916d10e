"""Sums over pairs of consecutive rows, from which dependence in row order is judged."""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.rows import Rows
from leastwise.engine.groups import GroupEffects
from leastwise.engine.observed import Observed
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.runs import Run


class Neighbours(NamedTuple):
    """Sums over consecutive fitted rows."""

    products: float  # Of their residuals.
    squared_products: float
    hat: float  # Of the hat matrix's entries, which is the correlation that fitting alone brings about.
    rises: float  # Of the outcome.
    falls: float
    squares: float


def neighbour_sums(fit: Fit, rows: Rows, seen: Observed) -> Run:
    """They merge in row order, and are then those of `Neighbours`."""
    groups = fit.solution.groups
    levels = rows.ones if (codes := groups.codes(rows)) is None else codes
    clusters = [rows.codes_of(name) for name in fit.clusters] or [rows.positions]
    run = np.vstack([seen.gradient, seen.pearson, rows.outcome, seen.roots, levels, clusters[0], clusters[-1]])
    return Run.of(run, 1, partial(_kernel, groups))


def _kernel(groups: GroupEffects, run: Array) -> tuple[Array]:
    gradient, (residual, outcome, root, level, first, second) = run[:-6], run[-6:]
    apart = 1.0 * (
        (first[1:] != first[:-1]) & (second[1:] != second[:-1])
    )  # Dependence within a cluster is allowed for already.
    products, change = residual[1:] * residual[:-1] * apart, np.diff(outcome)
    hat = np.einsum("ij,ij->j", gradient[:, 1:], gradient[:, :-1])
    if groups.size:
        hat += (level[1:] == level[:-1]) * groups.variance_at(level[1:].astype(np.intp))
    sums = products.sum(), products @ products, hat @ (root[1:] * root[:-1] * apart)
    return (np.array([*sums, np.count_nonzero(change > 0), np.count_nonzero(change < 0), residual @ residual]),)
