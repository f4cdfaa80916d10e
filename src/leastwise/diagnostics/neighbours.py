"""Sums over pairs of consecutive rows, from which dependence in row order is judged."""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.rows import Rows
from leastwise.models.fit import Fit
from leastwise.models.observed import Observed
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
    variance, cluster = fit.solution.level_variance, fit.options.cluster
    levels = rows.ones if variance is None else rows.levels
    clusters = rows.labels(cluster) if cluster else rows.positions
    run = np.vstack([seen.loading, seen.pearson, rows.outcome, seen.roots, levels, clusters])
    return Run.of(run, 1, partial(_kernel, variance))


def _kernel(level_variance: Array | None, run: Array) -> tuple[Array]:
    loading, (residual, outcome, root, level, cluster) = run[:-5], run[-5:]
    apart = 1.0 * (cluster[1:] != cluster[:-1])  # Dependence within a cluster is allowed for already.
    products, change = residual[1:] * residual[:-1] * apart, np.diff(outcome)
    hat = np.einsum("ij,ij->j", loading[:, 1:], loading[:, :-1])
    if level_variance is not None:
        hat += (level[1:] == level[:-1]) * level_variance[level[1:].astype(np.intp)]
    sums = products.sum(), products @ products, hat @ (root[1:] * root[:-1] * apart)
    return (np.array([*sums, np.count_nonzero(change > 0), np.count_nonzero(change < 0), residual @ residual]),)
