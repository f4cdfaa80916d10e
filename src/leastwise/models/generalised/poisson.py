"""Counts and rates, and any other outcome that is not negative."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from leastwise.contract.effect_scale import EffectScale
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.families import Distribution, Family, x_log1p
from leastwise.engine.links import Link
from leastwise.engine.observed import Observed
from leastwise.errors import RowError
from leastwise.models.generalised.glm import AMBIGUOUS_WEIGHTS, Glm
from leastwise.models.generalised.glm_fit import GlmFit
from leastwise.numerics.doubledouble import Array

_TALLIED = 4096  # Whole numbers below this are worked out once each, however many rows have them.


@dataclass(frozen=True)
class Count(Distribution):
    """Of variance μ + μ²/θ: the negative binomial, which is Poisson's where θ is infinite."""

    theta: float = np.inf
    support = (0.0, np.inf)

    def __post_init__(self) -> None:
        object.__setattr__(self, "canonical", "log" if self.theta == np.inf else "")

    def variance(self, mean: Array, rest: Array) -> Array:
        return mean if self.canonical else mean * (1 + mean / self.theta)

    def variance_slope(self, mean: Array) -> Array:
        return 1 + 2 / self.theta * mean

    def deviance(self, y: Array, mean: Array, rest: Array) -> Array:
        excess, theta = y - mean, self.theta
        if self.canonical:
            return np.asarray(2 * (x_log1p(y, excess / mean) - excess))
        return np.asarray(2 * (x_log1p(y, theta * excess / (mean * (y + theta))) - theta * _log_ratio(y, mean, theta)))

    def saturated(self, y: Array) -> Array:
        """The log-likelihood of each outcome at a mean of itself."""
        own, theta = special.xlogy(y, y) - special.gammaln(y + 1), self.theta
        if self.canonical:
            return np.asarray(own - y)
        rising = np.where(y > 0, special.gammaln(np.maximum(y, 1)) - special.betaln(np.maximum(y, 1), theta), 0)
        return np.asarray(own + rising - y * np.log(theta + y) - theta * np.log1p(y / theta))


def _log_ratio(y: Array, mean: Array, theta: float) -> Array:
    """log((y + θ) / (μ + θ)), with its digits kept at either size of θ."""
    return np.asarray(np.log1p(y / theta) - np.log1p(mean / theta))


def tallied(rows: Rows) -> tuple[Array, Array]:
    """The outcomes and their weights, with equal ones put together where that is quick."""
    y = rows.outcome
    if y.max() >= _TALLIED or not np.array_equal(codes := y.astype(np.intp), y):
        return y, rows.row_weights
    totals = np.bincount(codes, rows.weights)
    return np.arange(len(totals), dtype=float), totals


def count_interval(mean: Array, variance: Array, alpha: float) -> tuple[Array, Array]:
    from scipy import stats

    with np.errstate(all="ignore"):
        size = mean * mean / np.maximum(variance - mean, 1e-9 * mean)
        spread = stats.nbinom(size, size / (size + mean))
        return spread.ppf(alpha / 2), spread.ppf(1 - alpha / 2)


def amount_interval(mean: Array, variance: Array, alpha: float, is_count: bool) -> tuple[Array, Array]:
    """From the negative binomial with a new row's mean and variance; or the gamma, if the outcome is no count."""
    from scipy import stats

    if is_count:
        return count_interval(mean, variance, alpha)
    with np.errstate(all="ignore"):
        spread = stats.gamma(mean * mean / variance, scale=variance / mean)
        return spread.ppf(alpha / 2), spread.ppf(1 - alpha / 2)


@dataclass(frozen=True, kw_only=True)
class CountFit(GlmFit):
    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        mean, error = self.new_row_moments(linked)
        variance = self.overdispersion * self.family.distribution.variance(mean, mean) + error
        return amount_interval(mean, variance, alpha, not self.measures["fractions"])

    def surprise(self, rows: Rows, seen: Observed) -> Array | None:
        """Extra variance may grow with the mean or with its square, and a row must surprise under both."""
        chance = super().surprise(rows, seen)
        if self.scatter <= 1 or not self.family.is_canonical:
            return chance
        wider = Family(Count(self.measures["outcome_mean"] / (self.scatter - 1)), self.family.link)
        return np.asarray(np.maximum(np.asarray(chance), self.row_chance(rows, seen.predictor, 1.0, wider)))

    @property
    def effect_scale(self) -> EffectScale:
        if self.family.link.name == "log" and (self.design.formula.offset or not self.measures["fractions"]):
            return EffectScale("log rate", "rate ratio", "the rate of")
        return super().effect_scale


@dataclass(frozen=True)
class Poisson(Glm, name="poisson", family="poisson"):
    fit_type, distribution = CountFit, Count()
    links = ("log", "identity", "inverse")
    refuses = {"weights": AMBIGUOUS_WEIGHTS}
    advice = {"dispersion": "For prediction intervals and AIC, compare with negbin."}

    def require_possible(self, rows: Rows) -> None:
        if (y := rows.outcome).min() < 0:
            row, label = int((y < 0).argmax()), rows.design.formula.outcome.label
            cause = f"{label} is {y[row]:g} at @row, and {self.name} takes no negative outcome."
            raise RowError(int(rows.positions[row]), f"{cause} Correct it, or use ols.")

    def counts(self, rows: Rows) -> Array:
        return rows.outcome

    def constants(self, rows: Rows, distribution: Distribution, mean: float) -> tuple[float, float]:
        assert isinstance(distribution, Count)
        (y, weights), centre = tallied(rows), np.array(mean)
        return float(distribution.deviance(y, centre, centre) @ weights), float(distribution.saturated(y) @ weights)
