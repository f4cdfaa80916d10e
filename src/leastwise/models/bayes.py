"""Bayesian linear regression. Given sigma the posterior is normal, so a quadrature over sigma gives it whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from leastwise.design.frame import ModelFrame
from leastwise.errors import LeastwiseError, Note
from leastwise.models.fit import Fit, Options
from leastwise.models.ols import SATURATED
from leastwise.models.posterior import Posterior
from leastwise.models.priors import Priors, implied_priors, priors_for
from leastwise.numerics.doubledouble import Array
from leastwise.wording import listed

_NODES = 65  # At least.
_CONFLICT = 2.576  # Standard deviations between a prior and the data: the two-sided 1% point.


def fit_bayes(data_alone: Fit, frame: ModelFrame, options: Options) -> Fit:
    rss = data_alone.measures["ssr"]
    if not rss and data_alone.df_resid:
        raise LeastwiseError(
            "The fit is perfect, so sigma has no proper posterior. Remove the term that restates the outcome."
        )
    priors = priors_for(data_alone, frame, options.priors)
    posterior, shift = _posterior(data_alone, priors)
    sigma = float(posterior.masses @ posterior.sigmas)
    measures = {
        "sigma": sigma,
        "sigma_sd": math.sqrt(posterior.masses @ np.square(posterior.sigmas - sigma)),
        "rsquared": 1 - (rss + float(shift @ shift)) / (rss + data_alone.measures["ess"]),
    }
    return replace(
        data_alone,
        model="bayes",
        options=options,
        solution=data_alone.solution.moved(shift),
        covariance=replace(posterior, priors=implied_priors(data_alone, priors, options.priors)),
        measures=measures,
        notes=(*(note for note in data_alone.notes if note is not SATURATED), *_conflicts(data_alone, priors)),
        least_squares=data_alone,
    )


def _posterior(fit: Fit, priors: Priors) -> tuple[Posterior, Array]:
    """The posterior around its mean, and how far along the directions that mean lies from least squares."""
    rss, scale = fit.measures["ssr"], priors.outcome_sd
    # In units of the prior's standard deviations, and turned so that both prior and likelihood are diagonal.
    left, sharpness, axes = np.linalg.svd(priors.quantities.loading / priors.spreads[:, None])
    gap = left.T @ ((priors.means - priors.quantities.value) / priors.spreads)

    def log_density(log_sigma: Array) -> Array:
        variance = np.exp(2 * log_sigma)
        total = 1 + np.multiply.outer(variance, np.square(sharpness))
        evidence = (np.log(total) + np.square(gap) / total).sum(axis=1) + rss / variance
        return np.asarray((1 - fit.df_resid) * log_sigma - evidence / 2 - np.exp(log_sigma) / scale)

    lowest = math.log(rss / fit.nobs) / 2 - 3 if rss else math.log(scale) - 30
    nodes = _quadrature(log_density, lowest, math.log(scale) + 30)
    masses, sigmas = special.softmax(log_density(nodes)), np.exp(nodes)
    variances = np.square(sigmas)[:, None] / (1 + np.square(np.multiply.outer(sigmas, sharpness)))
    shifts = variances * sharpness * gap
    shift = masses @ shifts
    offsets = shifts - shift
    covariance = axes.T @ (np.diag(masses @ variances) + (offsets.T * masses) @ offsets) @ axes
    posterior = Posterior(
        "posterior",
        math.inf,
        covariance,
        axes=axes.T,
        masses=masses,
        sigmas=sigmas,
        offsets=offsets,
        variances=variances,
    )
    return posterior, axes.T @ shift


def _conflicts(fit: Fit, priors: Priors) -> Iterator[Note]:
    spreads = np.hypot(priors.spreads, fit.covariance.se(priors.quantities))
    far = np.abs(priors.means - priors.quantities.value) > _CONFLICT * spreads
    if names := np.array(fit.design.names)[fit.solution.kept][far].tolist():
        yield Note(
            f"The prior and the data conflict over {listed(names)}: the posterior is a compromise that neither "
            "supports. Check the prior's units, or widen it.",
            serious=True,
        )


def _quadrature(log_density: Callable[[Array], Array], low: float, high: float) -> Array:
    """Evenly spaced nodes over all the mass. For a smooth density the plain sum then converges very fast."""
    for _ in range(12):
        grid = np.linspace(low, high, 257)
        heights = log_density(grid)
        inside = np.flatnonzero(heights > heights.max() - 32)
        low, high = grid[max(inside[0] - 1, 0)], grid[min(inside[-1] + 1, 256)]
        if inside[-1] - inside[0] > 128:
            break
    # A prior in conflict with the data can make two narrow peaks far apart, so the sharpest bend sets the spacing.
    bend = np.abs(np.diff(heights, 2))[(heights > heights.max() - 12)[1:-1]].max(initial=0) / (grid[1] - grid[0]) ** 2
    nodes = np.linspace(low, high, int(np.clip((high - low) * math.sqrt(bend) * 1.5, _NODES, 20_000)))
    heights = log_density(nodes)
    return np.asarray(nodes[heights > heights.max() - 40])
