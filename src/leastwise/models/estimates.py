"""Estimated quantities, held in a form from which any covariance gives their errors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import sparse


@dataclass(frozen=True)
class Estimates:
    """A quantity's error is `loading` times the errors along the solution's orthonormal directions, plus
    `levels` times the errors in the eliminated factor's level means."""

    value: Array
    loading: Array
    drift: Array  # Its change along each direction that the data cannot see, in units of rounding.
    levels: Any = None

    @staticmethod
    def sure(value: Array, loading: Array, levels: Any = None) -> Estimates:
        """Quantities that are known to be estimable."""
        return Estimates(value, loading, np.zeros((len(value), 1)), levels)

    def __len__(self) -> int:
        return len(self.value)

    @property
    def estimable(self) -> Array:
        return np.asarray((np.abs(self.drift) <= 1).all(axis=1))

    @property
    def known(self) -> Array:
        """The values, with NaN for what cannot be estimated."""
        return np.where(self.estimable, self.value, np.nan)

    def __getitem__(self, which: Any) -> Estimates:
        which = slice(which.start, which.stop) if isinstance(which, range) else which
        levels = None if self.levels is None else self.levels[which]
        return Estimates(self.value[which], self.loading[which], self.drift[which], levels)

    def _paired(self, other: Estimates, operation: Callable[[Any, Any], Any]) -> Estimates:
        pairs = ((self.value, other.value), (self.loading, other.loading), (self.drift, other.drift))
        value, loading, drift = (operation(a, b) for a, b in pairs)
        return Estimates(value, loading, drift, None if self.levels is None else operation(self.levels, other.levels))

    def __add__(self, other: Estimates) -> Estimates:
        return self._paired(other, operator.add)

    def __sub__(self, other: Estimates) -> Estimates:
        return self._paired(other, operator.sub)

    def combined(self, weights: Array) -> Estimates:
        """One linear combination for each row of `weights`."""
        levels = None if self.levels is None else sparse().csr_array(weights) @ self.levels
        scale = np.abs(weights).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
        return Estimates(weights @ self.value, weights @ self.loading, (weights / scale) @ self.drift, levels)

    def through(self, value: Array, slope: Array) -> Estimates:
        """A function of each quantity, given its value and slope there."""
        levels = None if self.levels is None else sparse().diags_array(slope) @ self.levels
        return Estimates(value, self.loading * slope[:, None], self.drift, levels)

    def scaled(self, factors: Array) -> Estimates:
        return self.through(self.value * factors, factors)

    @staticmethod
    def stacked(parts: Sequence[Estimates]) -> Estimates:
        levels = None if parts[0].levels is None else sparse().vstack([part.levels for part in parts], format="csr")
        value, loading, drift = map(np.concatenate, zip(*((part.value, part.loading, part.drift) for part in parts)))
        return Estimates(value, loading, drift, levels)
