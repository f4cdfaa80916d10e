"""How a mean follows from the linear predictor. Links are canonical, so the slope is also the variance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leastwise.numerics.doubledouble import Array


@dataclass(frozen=True)
class Family:
    name: str
    respond: Callable[[Array], tuple[Array, Array | None]]  # The mean, and its slope (None where that is 1).
    curvature: Callable[[Array], Array] | None  # The slope's own slope, over the slope; from the mean.
    deviance: Callable[[Array, Array], Array]  # Of each outcome at its linear predictor.

    @property
    def linear(self) -> bool:
        return self.curvature is None


def _identity(eta: Array) -> tuple[Array, None]:
    return eta, None


def _squared_error(y: Array, eta: Array) -> Array:
    return np.asarray(np.square(y - eta))


def logistic(eta: Array) -> tuple[Array, Array]:
    odds = np.exp(eta.clip(-200, 200))
    total = 1 + odds
    odds /= total
    return odds, np.divide(odds, total, out=total)


def _logistic_curvature(mean: Array) -> Array:
    return np.asarray(1 - 2 * mean)


def _binomial_deviance(y: Array, eta: Array) -> Array:
    against = eta * (1 - 2 * y)
    return np.asarray(2 * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(eta)))))


GAUSSIAN = Family("gaussian", _identity, None, _squared_error)
BINOMIAL = Family("binomial", logistic, _logistic_curvature, _binomial_deviance)
