"""Each row's log-likelihood in its linear predictor, to the third derivative, which Laplace's approximation needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array

_LARGEST_COUNT = 10_000_000


class Terms(NamedTuple):
    """Under the rows' weights."""

    mean: Array
    score: Array
    weight: Array  # The score's slope, negated.


class Kernel(ABC):
    """`alpha` is one over the negative binomial's θ, and otherwise 0."""

    def __init__(self, y: Array, weights: Array | None) -> None:
        self.y, self.weights = y, weights

    def _weighted(self, values: Array) -> Array:
        return values if self.weights is None else np.multiply(values, self.weights, out=values)

    @abstractmethod
    def terms(self, eta: Array, alpha: float) -> Terms: ...

    @abstractmethod
    def log_likelihood(self, eta: Array, terms: Terms, alpha: float) -> Array:
        """Without what does not depend on `eta`."""

    @abstractmethod
    def bend(self, terms: Terms, alpha: float) -> Array | float:
        """The weight's slope, over the weight."""


class Events(Kernel):
    def terms(self, eta: Array, alpha: float) -> Terms:
        odds = np.exp(eta.clip(-200, 200))
        rest = np.reciprocal(1 + odds)
        mean = np.multiply(odds, rest, out=odds)
        return Terms(mean, self._weighted(self.y - mean), self._weighted(np.multiply(mean, rest, out=rest)))

    def log_likelihood(self, eta: Array, terms: Terms, alpha: float) -> Array:
        return self._weighted(np.log(terms.mean) + (self.y - 1) * eta.clip(-200))

    def bend(self, terms: Terms, alpha: float) -> Array:
        return np.asarray(1 - 2 * terms.mean)


class Counts(Kernel):
    def terms(self, eta: Array, alpha: float) -> Terms:
        mean = np.exp(eta.clip(-200, 200))
        if not alpha:
            return Terms(mean, self._weighted(self.y - mean), self._weighted(mean.copy()))
        share = 1 / (1 + alpha * mean)
        return Terms(
            mean, self._weighted((self.y - mean) * share), self._weighted(mean * (1 + alpha * self.y) * share**2)
        )

    def log_likelihood(self, eta: Array, terms: Terms, alpha: float) -> Array:
        cost = (self.y + 1 / alpha) * np.log1p(alpha * terms.mean) if alpha else terms.mean
        return self._weighted(self.y * eta - cost)

    def bend(self, terms: Terms, alpha: float) -> Array | float:
        return (1 - alpha * terms.mean) / (1 + alpha * terms.mean) if alpha else 1.0

    def log_factorials(self) -> float:
        return float(self._weighted(special.gammaln(self.y + 1)).sum())


class SpreadCounts(Counts):
    """With the slopes in alpha, in forms that keep their digits as it goes to 0."""

    def __init__(self, y: Array, weights: Array | None) -> None:
        super().__init__(y, weights)
        if y.max() > _LARGEST_COUNT:
            raise LeastwiseError(f"This family takes counts up to {_LARGEST_COUNT:,}. Fit the outcome's log instead.")
        self.beyond = np.bincount(y.astype(np.intp), weights)[:0:-1].cumsum()[::-1]  # The rows above each count.

    def constant(self, alpha: float) -> tuple[float, float]:
        """The part that `log_likelihood` leaves out and that depends on alpha, and its slope."""
        counts = np.arange(len(self.beyond))
        return float(np.log1p(alpha * counts) @ self.beyond), float((counts / (1 + alpha * counts)) @ self.beyond)

    def slope(self, terms: Terms, alpha: float) -> Array:
        mean, x = terms.mean, alpha * terms.mean
        exact = (np.log1p(x) - x / (1 + x)) / np.maximum(x, 1e-3) ** 2
        curve = np.where(x < 1e-3, 1 / 2 - x * (2 / 3 - x * (3 / 4 - x * 4 / 5)), exact)
        return self._weighted(mean * (mean * curve - self.y / (1 + x)))

    def other_slopes(self, terms: Terms, alpha: float) -> tuple[Array, Array]:
        """Of the score, and of the weight."""
        damped = terms.mean / (1 + alpha * terms.mean)
        return -terms.score * damped, terms.weight * (self.y / (1 + alpha * self.y) - 2 * damped)
