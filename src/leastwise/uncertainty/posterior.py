"""The posterior of a Bayesian linear regression, as one more kind of covariance."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy import special

from leastwise.engine.estimates import Estimates
from leastwise.errors import require_alpha
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Columns, Covariance, normal_density, without_tests


def _empty() -> Array:
    return np.zeros(0)


@dataclass(frozen=True)
class Posterior(Covariance, kind="posterior"):
    """A mixture of normals, one for each value of sigma, all independent along the same `axes`."""

    credible: ClassVar[bool] = True

    axes: Array = field(default_factory=_empty)  # Directions by axes.
    masses: Array = field(default_factory=_empty)
    sigmas: Array = field(default_factory=_empty)
    offsets: Array = field(default_factory=_empty)  # Nodes by axes: each normal's mean less the mixture's.
    variances: Array = field(default_factory=_empty)
    priors: Array = field(default_factory=_empty)  # Each coefficient's own prior mean and standard deviation.

    @property
    def width(self) -> int:
        return 400

    def components(self, estimates: Estimates, noise: Array | float = 0.0) -> tuple[Array, Array]:
        """The mean, less the estimate, and standard deviation at each node. `noise` scales with sigma squared."""
        along = estimates.gradient @ self.axes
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
        return without_tests(super().table(estimates, alpha))

    def density(self, estimate: Estimates, x: Array) -> Array:
        """Of one quantity."""
        offsets, spreads = self.components(estimate)
        return np.asarray(normal_density(x[:, None], estimate.value[0] + offsets, spreads) @ self.masses)

    def draws(self, estimates: Estimates, count: int, seed: int) -> Array:
        """Joint draws of the estimates, and in the last column of sigma."""
        random = np.random.default_rng(seed)
        # Within a node's cell sigma is spread evenly, and the normal's parameters are interpolated.
        nodes = len(self.masses)
        place = (random.choice(nodes, count, p=self.masses) + random.uniform(-0.5, 0.5, count)).clip(0, nodes - 1)
        node = place.astype(int).clip(max=nodes - 2)
        share = (place - node)[:, None]
        offsets, variances, sigmas = (
            t[node] * (1 - share) + t[node + 1] * share for t in (self.offsets, self.variances, self.sigmas[:, None])
        )
        errors = offsets + np.sqrt(variances) * random.standard_normal(offsets.shape)
        return np.hstack([estimates.known + errors @ (estimates.gradient @ self.axes).T, sigmas])
