"""How a mean follows from a linear predictor."""

import math
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
from scipy import special

from leastwise.numerics.doubledouble import Array

LinkName = Literal["identity", "log", "logit", "probit", "cloglog", "inverse"]


class Link(ABC):
    name: str
    reach = (-math.inf, math.inf)  # The means at the two ends of the predictor.
    has_unit = False  # Whether the predictor's size depends on the outcome's unit.

    @abstractmethod
    def of(self, mean: Array) -> Array:
        """The predictor that gives this mean."""

    @abstractmethod
    def respond(self, eta: Array) -> tuple[Array, Array]:
        """The mean, and its slope."""

    @abstractmethod
    def curvature(self, eta: Array, mean: Array) -> Array:
        """The slope's own slope, over the slope."""

    def rest(self, eta: Array, mean: Array) -> Array:
        """One less the mean, with its digits kept where that is tiny."""
        return 1 - mean

    @property
    def unsmeared(self) -> "Link":
        """What carries a single row's value across."""
        return self

    def carried(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """An interval for the predictor as one for the mean."""
        return self.respond(lower)[0], self.respond(upper)[0]


class _Identity(Link):
    name, has_unit = "identity", True

    def of(self, mean: Array) -> Array:
        return mean

    def respond(self, eta: Array) -> tuple[Array, Array]:
        return eta, np.ones(len(eta))

    def curvature(self, eta: Array, mean: Array) -> Array:
        return np.zeros(len(eta))


class _Log(Link):
    name, reach = "log", (0.0, math.inf)

    def of(self, mean: Array) -> Array:
        return np.asarray(np.log(mean))

    def respond(self, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta.clip(-200, 200))
        return mean, mean

    def curvature(self, eta: Array, mean: Array) -> Array:
        return np.ones(len(eta))


class _Logit(Link):
    name, reach = "logit", (0.0, 1.0)

    def of(self, mean: Array) -> Array:
        return np.asarray(special.logit(mean))

    def respond(self, eta: Array) -> tuple[Array, Array]:
        odds = np.exp(eta.clip(-200, 200))
        total = 1 + odds
        odds /= total
        return odds, np.divide(odds, total, out=total)

    def curvature(self, eta: Array, mean: Array) -> Array:
        return np.asarray(1 - 2 * mean)

    def rest(self, eta: Array, mean: Array) -> Array:
        return self.respond(-eta)[0]


class _Probit(Link):
    name, reach = "probit", (0.0, 1.0)

    def of(self, mean: Array) -> Array:
        return np.asarray(special.ndtri(mean))

    def respond(self, eta: Array) -> tuple[Array, Array]:
        eta = eta.clip(-20, 20)
        return special.ndtr(eta), np.exp(-np.square(eta) / 2) / math.sqrt(2 * math.pi)

    def curvature(self, eta: Array, mean: Array) -> Array:
        return -eta.clip(-20, 20)

    def rest(self, eta: Array, mean: Array) -> Array:
        return np.asarray(special.ndtr(-eta.clip(-20, 20)))


class _Cloglog(Link):
    name, reach = "cloglog", (0.0, 1.0)

    def of(self, mean: Array) -> Array:
        return np.asarray(np.log(-np.log1p(-mean)))

    def respond(self, eta: Array) -> tuple[Array, Array]:
        hazard = self._hazard(eta)
        return -np.expm1(-hazard), hazard * np.exp(-hazard)

    def curvature(self, eta: Array, mean: Array) -> Array:
        return 1 - self._hazard(eta)

    def rest(self, eta: Array, mean: Array) -> Array:
        return np.asarray(np.exp(-self._hazard(eta)))

    @staticmethod
    def _hazard(eta: Array) -> Array:
        return np.asarray(np.exp(eta.clip(-200, 5.3)))


class _Inverse(Link):
    name, has_unit = "inverse", True

    def of(self, mean: Array) -> Array:
        return 1 / mean

    def respond(self, eta: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            mean = 1 / eta
            return mean, -np.square(mean)

    def curvature(self, eta: Array, mean: Array) -> Array:
        return -2 * mean

    def carried(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The order is reversed, and an interval that takes in zero has no end."""
        high, low = super().carried(lower, upper)
        return low, np.where((lower <= 0) & (upper >= 0), np.inf, high)


IDENTITY, LOG, LOGIT = _Identity(), _Log(), _Logit()
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, _Probit(), _Cloglog(), _Inverse())}
