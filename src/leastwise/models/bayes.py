"""Bayesian linear regression. Given sigma the posterior is normal, so a quadrature over sigma gives it whole."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note, listed
from leastwise.models.covariance import Columns, Covariance, require_alpha
from leastwise.models.estimates import Estimates
from leastwise.models.fit import Fit, Options
from leastwise.models.ols import SATURATED
from leastwise.numerics.doubledouble import Array, rounded

DEFAULT_WIDTH = 2.5
_NODES, _CONFLICT = 65, 2.576


def _empty() -> Array:
    return np.zeros(0)


@dataclass(frozen=True)
class Posterior(Covariance):
    """A mixture of normals, one for each value of sigma, all independent along the same `axes`."""

    axes: Array = field(default_factory=_empty)  # Directions by axes.
    masses: Array = field(default_factory=_empty)
    sigmas: Array = field(default_factory=_empty)
    offsets: Array = field(default_factory=_empty)  # Nodes by axes: each normal's mean less the mixture's.
    variances: Array = field(default_factory=_empty)
    priors: Array = field(default_factory=_empty)  # Each coefficient's own prior mean and standard deviation.

    def components(self, estimates: Estimates, noise: Array | float = 0.0) -> tuple[Array, Array]:
        """The mean, less the estimate, and standard deviation at each node. `noise` scales with sigma squared."""
        along = estimates.loading @ self.axes
        relative = np.square(self.sigmas / (self.masses @ self.sigmas))
        return along @ self.offsets.T, np.sqrt(np.square(along) @ self.variances.T + np.multiply.outer(noise, relative))

    def above_zero(self, estimates: Estimates) -> Array:
        offsets, spreads = self.components(estimates)
        with np.errstate(all="ignore"):
            return np.asarray(special.ndtr((estimates.known[:, None] + offsets) / spreads) @ self.masses)

    def interval(self, estimates: Estimates, alpha: float, noise: Array | float = 0.0) -> tuple[Array, Array]:
        require_alpha(alpha)
        offsets, spreads = self.components(estimates, noise)
        spreads = np.maximum(spreads, 1e-300)
        return (
            estimates.known + self._quantile(offsets, spreads, alpha / 2),
            estimates.known - self._quantile(-offsets, spreads, alpha / 2),
        )

    def _quantile(self, means: Array, spreads: Array, tail: float) -> Array:
        """Newton's method, kept within a shrinking bracket."""
        ends = means + special.ndtri(tail) * spreads
        low, high, guess = ends.min(axis=1), ends.max(axis=1), ends @ self.masses
        close = 1e-7 * (spreads @ self.masses)  # The step after one this small is exact to rounding.
        for _ in range(100):
            z = (guess[:, None] - means) / spreads
            excess = special.ndtr(z) @ self.masses - tail
            density = (np.exp(-z * z / 2) / spreads) @ self.masses / math.sqrt(2 * math.pi)
            low, high = np.where(excess < 0, guess, low), np.where(excess > 0, guess, high)
            better = guess - excess / np.maximum(density, 1e-300)
            guess, previous = np.where((low <= better) & (better <= high), better, (low + high) / 2), guess
            if not (np.abs(guess - previous) > close).any():
                break
        return np.asarray(guess)

    def table(self, estimates: Estimates, alpha: float) -> Columns:
        return {
            name: column for name, column in super().table(estimates, alpha).items() if name not in ("statistic", "p")
        }

    def draws(self, estimates: Estimates, count: int, seed: int) -> tuple[Array, Array]:
        """Joint draws of the estimates, and of sigma."""
        random = np.random.default_rng(seed)
        # Within a node's cell sigma is spread evenly, and the normal's parameters are interpolated.
        place = (random.choice(len(self.masses), count, p=self.masses) + random.uniform(-0.5, 0.5, count)).clip(
            0, len(self.masses) - 1
        )
        node = place.astype(int).clip(max=len(self.masses) - 2)
        share = (place - node)[:, None]
        offsets, variances, sigmas = (
            t[node] * (1 - share) + t[node + 1] * share for t in (self.offsets, self.variances, self.sigmas[:, None])
        )
        errors = offsets + np.sqrt(variances) * random.standard_normal(offsets.shape)
        return estimates.known + errors @ (estimates.loading @ self.axes).T, sigmas[:, 0]


def fit_bayes(data_alone: Fit, frame: ModelFrame, options: Options) -> Fit:
    solution, design, nobs = data_alone.solution, data_alone.design, data_alone.nobs
    rss = data_alone.measures["ssr"]
    if not rss and data_alone.df_resid:
        raise LeastwiseError(
            "The fit is perfect, so sigma has no proper posterior. Remove the term that restates the outcome."
        )
    bound, means, spreads, outcome_sd = _priors(data_alone, frame, options)
    # In units of the prior's standard deviations, and turned so that both prior and likelihood are diagonal.
    left, sharpness, axes = np.linalg.svd(bound.loading / spreads[:, None])
    gap = left.T @ ((means - bound.value) / spreads)

    def log_density(log_sigma: Array) -> Array:
        variance = np.exp(2 * log_sigma)
        total = 1 + np.multiply.outer(variance, np.square(sharpness))
        evidence = (np.log(total) + np.square(gap) / total).sum(axis=1) + rss / variance
        return np.asarray((1 - data_alone.df_resid) * log_sigma - evidence / 2 - np.exp(log_sigma) / outcome_sd)

    nodes = _quadrature(
        log_density, math.log(rss / nobs) / 2 - 3 if rss else math.log(outcome_sd) - 30, math.log(outcome_sd) + 30
    )
    heights = log_density(nodes)
    masses, sigmas = special.softmax(heights), np.exp(nodes)
    variances = np.square(sigmas)[:, None] / (1 + np.square(np.multiply.outer(sigmas, sharpness)))
    shifts = variances * sharpness * gap
    shift = masses @ shifts
    offsets = shifts - shift
    covariance = axes.T @ (np.diag(masses @ variances) + (offsets.T * masses) @ offsets) @ axes
    coefficients = data_alone.coefficients
    weights = np.linalg.solve(bound.loading.T, coefficients.loading.T).T
    priors = np.array([coefficients.known + weights @ (means - bound.value), np.linalg.norm(weights * spreads, axis=1)])
    for name, prior in options.priors.items():
        priors[:, design.names.index(name)] = prior
    posterior = Posterior(
        "posterior",
        math.inf,
        covariance,
        axes=axes.T,
        masses=masses,
        sigmas=sigmas,
        offsets=offsets,
        variances=variances,
        priors=priors,
    )

    measures = {
        "sigma": float(masses @ sigmas),
        "sigma_sd": math.sqrt(masses @ np.square(sigmas - masses @ sigmas)),
        "rsquared": 1 - (rss + float(shift @ shift)) / (rss + data_alone.measures["ess"]),
    }
    notes = [note for note in data_alone.notes if note is not SATURATED]
    with np.errstate(invalid="ignore"):
        distance = np.abs(means - bound.value) / np.sqrt(np.square(spreads) + data_alone.covariance.variance(bound))
    if conflicts := [name for name, far in zip(np.array(design.names)[solution.kept], distance > _CONFLICT) if far]:
        notes.append(
            Note(
                f"The prior and the data conflict over {listed(conflicts)}: the posterior is a compromise that neither "
                "supports. Check the prior's units, or widen it.",
                serious=True,
            )
        )
    moved = solution.moved(axes.T @ shift)
    return replace(
        data_alone,
        model="bayes",
        options=options,
        solution=moved,
        covariance=posterior,
        measures=measures,
        notes=tuple(notes),
        least_squares=data_alone,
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


def _priors(fit: Fit, frame: ModelFrame, options: Options) -> tuple[Estimates, Array, Array, float]:
    """The quantities that have independent priors, those priors' means and spreads, and the outcome's spread."""
    design, solution, nobs = fit.design, fit.solution, fit.nobs
    structure, raw, size = design.structure, rounded(fit.gram.raw), len(design.columns)
    one, y = structure.one, structure.outcome
    # The same columns with every atom centred at its very mean, so that no default depends on an origin.
    drift = _atom_means(fit, frame) * structure.centrable
    recentre = design.shift_matrix(drift)
    products = recentre.T @ design.to_working(design.to_working(raw).T) @ recentre
    column_means = recentre.T @ design.to_working(raw[:, one, None])[:, 0] / nobs
    spread = np.sqrt(np.maximum(products.diagonal() - nobs * np.square(column_means), 0) / (nobs - 1))
    outcome_sd = math.sqrt(max(raw[y, y] - raw[one, y] ** 2 / nobs, 0) / (nobs - 1))
    if not outcome_sd:
        raise LeastwiseError("The outcome is constant, and the default priors are set by its spread. Check the column.")
    outcome_mean = design.outcome_centre + raw[one, y] / nobs

    table = rounded(solution.working)[:, : solution.directions.stop].copy()
    table[:, 0] += design.outcome_centre * design.constant
    table = np.linalg.solve(recentre, table)
    level = design.constant != 0  # The intercept, or the level means that stand in for it.
    table[level] += (column_means * ~level) @ table
    means, spreads = outcome_mean * level, DEFAULT_WIDTH * outcome_sd / np.where(level | (spread == 0), 1, spread)
    for name, prior in options.priors.items():
        at = design.names.index(name)
        if not solution.kept[at]:
            raise LeastwiseError(f"{name} is aliased with other columns, so it cannot take a prior. Remove it or them.")
        table[at], (means[at], spreads[at]) = solution.uncentred[at, : solution.directions.stop], prior
    bound = Estimates(table[:, 0], table[:, 1:], np.zeros((size, 0)))[solution.kept]
    return bound, means[solution.kept], spreads[solution.kept], outcome_sd


def _atom_means(fit: Fit, frame: ModelFrame) -> Array:
    """Each centred atom's mean. One that is centred but is no feature by itself takes a pass to find."""
    structure, sums = fit.design.structure, rounded(fit.gram.raw)[fit.design.structure.one]
    at = [structure.feature_at.get(((atom, 1),)) for atom in range(len(structure.atoms))]
    means = np.array([0.0 if feature is None else sums[feature] for feature in at])
    if lacking := [atom for atom, feature in enumerate(at) if feature is None and structure.centrable[atom]]:
        design = fit.design

        def work(rows: Rows) -> Array:
            values = [rows.evaluated(structure.atoms[atom]) for atom in lacking]
            return np.asarray((np.array(values) - design.centres[lacking, None]).sum(axis=1))

        means[lacking] = frame.reduce(work)
    return np.asarray(means / fit.nobs)
