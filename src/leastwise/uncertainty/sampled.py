"""A posterior that is known by its draws, as one more kind of covariance."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import special

from leastwise.engine.estimates import Estimates
from leastwise.errors import require_alpha
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Columns, Covariance, normal_density, without_tests

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Sampled(Covariance, kind="sampled"):
    """Without any `places`, it is normal.

    A quantity that is not linear in the coefficients comes with its deviation at each draw, in place of a gradient.
    """

    credible: ClassVar[bool] = True

    places: Array = field(default_factory=lambda: np.zeros((0, 0)))  # Draws by directions, less their mean.
    priors: Array = field(default_factory=lambda: np.zeros(0))  # Each coefficient's own prior mean and spread.

    def _is_drawn(self, estimates: Estimates) -> bool:
        return bool(estimates.gradient.shape[1] != self.places.shape[1])

    def _over_draws(self, estimates: Estimates, summarise: Callable[[Array], Array]) -> Array:
        """`summarise` is given quantities by draws."""
        parts = (estimates[at : at + _ROWS_AT_ONCE] for at in range(0, max(len(estimates), 1), _ROWS_AT_ONCE))
        moves = ((own, own.gradient if self._is_drawn(own) else own.gradient @ self.places.T) for own in parts)
        return np.concatenate([summarise(own.known[:, None] + move) for own, move in moves])

    def variance(self, estimates: Estimates) -> Array:
        if self._is_drawn(estimates):
            return self._over_draws(estimates, lambda draws: draws.var(axis=1))
        return super().variance(estimates)

    def interval(self, estimates: Estimates, alpha: float, noise: Array | float = 0.0) -> tuple[Array, Array]:
        if not len(self.places):
            return super().interval(estimates, alpha)
        require_alpha(alpha)

        def ends(draws: Array) -> Array:
            places = np.array([alpha / 2, 1 - alpha / 2]) * (draws.shape[1] - 1)
            draws.sort()
            low, high = (draws[:, side(places).astype(int)] for side in (np.floor, np.ceil))
            return np.asarray(low + (high - low) * (places % 1))

        lower, upper = self._over_draws(estimates, ends).T
        return lower, upper

    def spaced(self, estimates: Estimates, count: int) -> Array:
        """For each, so many equally likely values."""
        shares = (np.arange(count) + 0.5) / count
        if not len(self.places):
            return np.asarray(estimates.known[:, None] + self.se(estimates)[:, None] * special.ndtri(shares))
        return self._over_draws(estimates, lambda draws: np.sort(draws)[:, (shares * draws.shape[1]).astype(int)])

    def above_zero(self, estimates: Estimates) -> Array:
        if not len(self.places):
            return np.asarray(special.ndtr(estimates.known / self.se(estimates)))
        return self._over_draws(estimates, lambda draws: np.heaviside(draws, 0.5).mean(axis=1))

    def table(self, estimates: Estimates, alpha: float) -> Columns:
        return without_tests(super().table(estimates, alpha))

    def density(self, estimate: Estimates, x: Array) -> Array:
        """Of one quantity."""
        se, means = self.se(estimate)[0], np.zeros(1)
        if len(self.places):  # A narrow normal on each draw, moved in so that the spread stays the same.
            se, means = 0.2 * se, math.sqrt(1 - 0.2**2) * (self.places @ estimate.gradient[0])
        return np.asarray(normal_density(x[:, None], estimate.value[0] + means, se).mean(axis=1))

    def draws(self, estimates: Estimates, count: int, seed: int) -> Array:
        """Joint ones. Each is a stored draw, blurred a little so that none repeats."""
        random = np.random.default_rng(seed)
        moves = random.standard_normal((count, self.places.shape[1])) @ np.linalg.cholesky(self.directions).T
        if len(self.places):
            moves = 0.05 * moves + math.sqrt(1 - 0.05**2) * self.places[random.integers(len(self.places), size=count)]
        return np.asarray(estimates.known + moves @ estimates.gradient.T)
