"""A distribution of the outcome around its mean, and its pairing with a link.

The formulas are those of McCullagh and Nelder (1989), Generalized Linear Models, chapter 2.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.engine.links import IDENTITY, LOGIT, Link
from leastwise.numerics.doubledouble import Array

_LEAST_CURVATURE = 0.01  # As a share of the expected one. The observed one can be zero or less far from the maximum.


class Distribution(ABC):
    support = (-math.inf, math.inf)  # Of the mean, ends excluded. An outcome may lie at an end.
    canonical = ""  # The link under which the slope of the mean is the variance.
    estimates_dispersion = False

    @abstractmethod
    def variance(self, mean: Array, rest: Array) -> Array:
        """At a dispersion and a weight of 1. `rest` is one less the mean where that is an end, and otherwise unused."""

    @abstractmethod
    def variance_slope(self, mean: Array) -> Array: ...

    @abstractmethod
    def deviance(self, y: Array, mean: Array, rest: Array) -> Array:
        """Twice the log-likelihood that each outcome loses by having this mean rather than itself."""


class Gaussian(Distribution):
    canonical, estimates_dispersion = "identity", True

    def variance(self, mean: Array, rest: Array) -> Array:
        return np.ones(len(mean))

    def variance_slope(self, mean: Array) -> Array:
        return np.zeros(len(mean))

    def deviance(self, y: Array, mean: Array, rest: Array) -> Array:
        return np.asarray(np.square(y - mean))


class Local(NamedTuple):
    """Each row's log-likelihood near its linear predictor, at a weight of 1."""

    mean: Array
    deviance: Array
    weight: Array  # Its curvature.
    step: Array  # Its slope over its curvature, which least squares turns into Newton's step.


@dataclass(frozen=True)
class Family:
    distribution: Distribution
    link: Link

    @property
    def is_canonical(self) -> bool:
        return self.link.name == self.distribution.canonical

    @property
    def is_linear(self) -> bool:
        """Whether one least-squares solve is the whole fit."""
        return self.is_canonical and self.link.name == "identity"

    def deviance(self, y: Array, eta: Array) -> Array:
        mean = self.link.respond(eta)[0]
        return self._deviance(y, mean, self._rest(eta, mean))

    def misses(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Each outcome less its mean, and its deviance."""
        mean = self.link.respond(eta)[0]
        return y - mean, self._deviance(y, mean, self._rest(eta, mean))

    def weights(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The mean μ, the expected curvature μ'²/V(μ), and the slope (y - μ) μ'/V(μ)."""
        mean, slope = self.link.respond(eta)
        if self.is_canonical:
            return mean, slope, y - mean
        return mean, *self._weights(y, mean, slope, self._rest(eta, mean))[:2]

    def local(self, y: Array, eta: Array, expected: bool) -> Local:
        """With the `expected` curvature, which gives the standard errors; or the observed, which converges faster.

        The observed curvature is the expected one less the slope times (μ''/μ' - μ' V'(μ)/V(μ)).
        """
        mean, slope = self.link.respond(eta)
        rest = self._rest(eta, mean)
        weight, score, ratio = self._weights(y, mean, slope, rest)
        if not expected and not self.is_canonical:
            bend = self.link.curvature(eta, mean) - ratio * self.distribution.variance_slope(mean)
            weight = np.maximum(weight - score * bend, _LEAST_CURVATURE * weight)
        return Local(mean, self._deviance(y, mean, rest), weight, score / weight)

    def gains(self, y: Array, move: Array) -> Array:
        """How far a move takes each row towards an outcome that only an infinite predictor reaches. Others lose."""
        low, high = (end if end in self.distribution.support else math.nan for end in self.link.reach)
        return np.where(y == low, -move, np.where(y == high, move, -np.abs(move)))

    def least_margin(self, y: Array, eta: Array) -> float:
        """Above zero only if scaling the predictors up would fit every row perfectly."""
        return -math.inf

    def _rest(self, eta: Array, mean: Array) -> Array:
        return self.link.rest(eta, mean) if self.distribution.support[1] == 1 else mean

    def _weights(self, y: Array, mean: Array, slope: Array, rest: Array) -> tuple[Array, Array, Array | float]:
        residual = y - mean if rest is mean else y * rest - (1 - y) * mean
        if self.is_canonical:
            return slope, residual, 1.0
        ratio = slope / self.distribution.variance(mean, rest)
        return slope * ratio, residual * ratio, ratio

    def _deviance(self, y: Array, mean: Array, rest: Array) -> Array:
        """NaN where the link has led outside the means that the distribution can have."""
        (low, high), (least, most) = self.distribution.support, self.link.reach
        with np.errstate(all="ignore"):
            deviance = self.distribution.deviance(y, mean, rest)
        return deviance if low <= least and most <= high else np.where((low < mean) & (mean < high), deviance, np.nan)


@dataclass(frozen=True)
class Logistic(Family):
    """The logit link on outcomes of 0 and 1, worked from each row's chance of its own outcome.

    That takes half the time, and neither end of the scale loses digits.
    """

    link: Link = LOGIT

    def deviance(self, y: Array, eta: Array) -> Array:
        return np.asarray(2 * (np.maximum(eta * (1 - 2 * y), 0) + np.log1p(np.exp(-np.abs(eta)))))

    def misses(self, y: Array, eta: Array) -> tuple[Array, Array]:
        side = 2 * y - 1
        total = 1 + np.exp(np.minimum(eta * -side, 200))
        return side - side / total, 2 * np.log(total)

    def local(self, y: Array, eta: Array, expected: bool) -> Local:
        side = 2 * y - 1
        chance, slope = self.link.respond(eta * side)
        return Local(chance, -2 * np.log(chance), slope, np.divide(side, chance, out=side))

    def gains(self, y: Array, move: Array) -> Array:
        return np.asarray(move * (2 * y - 1))

    def least_margin(self, y: Array, eta: Array) -> float:
        return float(self.gains(y, eta).min())


LINEAR = Family(Gaussian(), IDENTITY)


def x_log_ratio(x: Array, to: Array) -> Array:
    """x log(x / to), which is 0 where x is, and keeps its digits where the two are large and close."""
    return x_log1p(x, (x - to) / to)


def x_log1p(x: Array, excess: Array) -> Array:
    return np.asarray(x * np.log1p(np.maximum(excess, 1e-16 - 1)))
