"""The priors of a Bayesian fit: the user's, and defaults that depend on no variable's origin or unit."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array, rounded

DEFAULT_WIDTH = 2.5


class Priors(NamedTuple):
    """Independent normal priors on as many quantities as the model has coefficients."""

    quantities: Estimates  # As the data alone estimates them.
    means: Array
    spreads: Array
    outcome_sd: float  # The mean of sigma's exponential prior.


def priors_for(fit: Fit, frame: ModelFrame, given: Mapping[str, tuple[float, float]]) -> Priors:
    design, solution, nobs = fit.design, fit.solution, fit.nobs
    raw, one, y = rounded(fit.gram.raw), design.structure.one, design.structure.outcome
    outcome_mean = design.outcome_centre + raw[one, y] / nobs
    outcome_sd = math.sqrt(max(raw[y, y] - raw[one, y] ** 2 / nobs, 0) / (nobs - 1))
    if not outcome_sd:
        raise LeastwiseError("The outcome is constant, and the default priors are set by its spread. Check the column.")

    # The same columns with every atom centred at its very mean.
    recentre = design.shift_matrix(_atom_means(fit, frame) * design.structure.centrable)
    products = recentre.T @ design.to_working(design.to_working(raw).T) @ recentre
    column_means = recentre.T @ design.to_working(raw[:, one, None])[:, 0] / nobs
    column_sds = np.sqrt(np.maximum(products.diagonal() - nobs * np.square(column_means), 0) / (nobs - 1))

    # Their coefficients and gradients, with the intercept taken at the columns' means.
    table = rounded(solution.table)[:, : solution.directions.stop].copy()
    table[:, 0] += design.outcome_centre * design.constant
    table = np.linalg.solve(recentre, table)
    level = design.constant != 0  # The intercept, or the level means that stand in for it.
    table[level] += (column_means * ~level) @ table

    means = outcome_mean * level
    spreads = DEFAULT_WIDTH * outcome_sd / np.where(level | (column_sds == 0), 1, column_sds)
    for name, prior in given.items():
        at = design.names.index(name)
        if not solution.kept[at]:
            raise LeastwiseError(f"{name} is aliased with other columns, so it cannot take a prior. Remove it or them.")
        table[at] = solution.uncentred[at, : solution.directions.stop]
        means[at], spreads[at] = prior
    kept = solution.kept
    return Priors(Estimates.sure(table[kept, 0], table[kept, 1:]), means[kept], spreads[kept], outcome_sd)


def implied_priors(fit: Fit, priors: Priors, given: Mapping[str, tuple[float, float]]) -> Array:
    """The mean and the standard deviation that the priors give each of the user's coefficients."""
    weights = np.linalg.solve(priors.quantities.gradient.T, fit.coefficients.gradient.T).T
    means = fit.coefficients.known + weights @ (priors.means - priors.quantities.value)
    implied = np.array([means, np.linalg.norm(weights * priors.spreads, axis=1)])
    for name, prior in given.items():
        implied[:, fit.design.names.index(name)] = prior
    return implied


def _atom_means(fit: Fit, frame: ModelFrame) -> Array:
    """Each centred atom's mean. One that is centred but is no feature by itself takes a pass to find."""
    design, structure = fit.design, fit.design.structure
    features = [structure.feature_at.get(((atom, 1),)) for atom in range(len(structure.atoms))]
    sums = np.array([0.0 if at is None else rounded(fit.gram.raw)[structure.one, at] for at in features])
    if lacking := [atom for atom, at in enumerate(features) if at is None and structure.centrable[atom]]:

        def work(rows: Rows) -> Array:
            return np.array(
                [rows.repeated(rows.evaluated(structure.atoms[atom]) - design.centres[atom]).sum() for atom in lacking]
            )

        sums[lacking] = frame.reduce(work)
    return np.asarray(sums / fit.nobs)
