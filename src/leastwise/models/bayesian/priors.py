"""The priors of a Bayesian fit: the user's, and defaults that depend on no variable's origin or unit."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from leastwise.design.learn import Learned
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array, rounded

DEFAULT_WIDTH = 2.5
Given: TypeAlias = Mapping[str, tuple[float, float]]


class Priors(NamedTuple):
    """Independent normal priors on as many quantities as the model has coefficients."""

    quantities: Estimates  # As the data alone estimates them.
    means: Array
    spreads: Array
    unit: float  # Of the linear predictor. For an amount it is sd(y), and the mean of sigma's exponential prior.


def priors_for(solution: Solution, learned: Learned, given: Given, middle: float, unit: float) -> Priors:
    """`middle` is the intercept's prior mean."""
    design, raw, one = solution.design, rounded(learned.gram.raw), solution.design.structure.one
    nobs = raw[one, one]

    # The same columns with every atom centred at its very mean.
    recentre = design.shift_matrix(_atom_means(learned) * design.structure.centrable)
    products = recentre.T @ design.to_working(design.to_working(raw).T) @ recentre
    column_means = recentre.T @ design.to_working(raw[:, one, None])[:, 0] / nobs
    column_sds = np.sqrt(np.maximum(products.diagonal() - nobs * np.square(column_means), 0) / (nobs - 1))

    # Their coefficients and gradients, with the intercept taken at the columns' means.
    table = rounded(solution.table)[:, : solution.directions.stop].copy()
    table[:, 0] += design.outcome_centre * design.constant
    table = np.linalg.solve(recentre, table)
    level = design.constant != 0  # The intercept, or the level means that stand in for it.
    table[level] += (column_means * ~level) @ table

    means = middle * level
    spreads = DEFAULT_WIDTH * unit / np.where(level | (column_sds == 0), 1, column_sds)
    for name, prior in given.items():
        at = design.names.index(name)
        if not solution.kept[at]:
            raise LeastwiseError(f"{name} is aliased with other columns, so it cannot take a prior. Remove it or them.")
        table[at] = solution.uncentred[at, : solution.directions.stop]
        means[at], spreads[at] = prior
    kept = solution.kept
    return Priors(Estimates.sure(table[kept, 0], table[kept, 1:]), means[kept], spreads[kept], unit)


def implied_priors(solution: Solution, priors: Priors, given: Given) -> Array:
    """The mean and the standard deviation that the priors give each of the user's coefficients."""
    coefficients = solution.coefficients()
    weights = np.linalg.solve(priors.quantities.gradient.T, coefficients.gradient.T).T
    means = coefficients.known + weights @ (priors.means - priors.quantities.value)
    implied = np.array([means, np.linalg.norm(weights * priors.spreads, axis=1)])
    for name, prior in given.items():
        implied[:, solution.design.names.index(name)] = prior
    return implied


def _atom_means(learned: Learned) -> Array:
    """Each centred atom's mean. One that is centred but is no feature by itself takes a pass to find."""
    design, raw = learned.frame.design, rounded(learned.gram.raw)
    structure = design.structure
    features = [structure.feature_at.get(((atom, 1),)) for atom in range(len(structure.atoms))]
    sums = np.array([0.0 if at is None else raw[structure.one, at] for at in features])
    if lacking := [atom for atom, at in enumerate(features) if at is None and structure.centrable[atom]]:

        def work(rows: Rows) -> Array:
            return np.array(
                [rows.weighted(rows.evaluated(structure.atoms[atom]) - design.centres[atom]).sum() for atom in lacking]
            )

        sums[lacking] = learned.frame.reduce(work)
    return np.asarray(sums / raw[structure.one, structure.one])
