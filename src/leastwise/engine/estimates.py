"""Estimated quantities, held in a form from which any covariance gives their errors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import sparse


@dataclass(frozen=True)
class Estimates:
    """A quantity's error is `gradient` times the errors along the solution's orthonormal directions, plus
    `groups` times the errors in the groups' effects."""

    value: Array
    gradient: Array
    null: Array  # Its change along the null space, which the data cannot see, in units of rounding.
    groups: Any = None

    @staticmethod
    def sure(value: Array, gradient: Array, groups: Any = None) -> Estimates:
        """Quantities that are known to be estimable."""
        return Estimates(value, gradient, np.zeros((len(value), 1)), groups)

    def __len__(self) -> int:
        return len(self.value)

    @property
    def estimable(self) -> Array:
        return np.asarray((np.abs(self.null) <= 1).all(axis=1))

    @property
    def known(self) -> Array:
        """The values, with NaN for what cannot be estimated."""
        return np.where(self.estimable, self.value, np.nan)

    def __getitem__(self, which: Any) -> Estimates:
        which = slice(which.start, which.stop) if isinstance(which, range) else which
        groups = None if self.groups is None else self.groups[which]
        return Estimates(self.value[which], self.gradient[which], self.null[which], groups)

    def _paired(self, other: Estimates, operation: Callable[[Any, Any], Any]) -> Estimates:
        pairs = ((self.value, other.value), (self.gradient, other.gradient), (self.null, other.null))
        value, gradient, null = (operation(a, b) for a, b in pairs)
        return Estimates(value, gradient, null, None if self.groups is None else operation(self.groups, other.groups))

    def __add__(self, other: Estimates) -> Estimates:
        return self._paired(other, operator.add)

    def __sub__(self, other: Estimates) -> Estimates:
        return self._paired(other, operator.sub)

    def combined(self, weights: Array) -> Estimates:
        """One linear combination for each row of `weights`."""
        groups = None if self.groups is None else sparse().csr_array(weights) @ self.groups
        scale = np.abs(weights).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
        return Estimates(weights @ self.value, weights @ self.gradient, (weights / scale) @ self.null, groups)

    def through(self, value: Array, slope: Array) -> Estimates:
        """A function of each quantity, given its value and slope there."""
        groups = None if self.groups is None else sparse().diags_array(slope) @ self.groups
        return Estimates(value, self.gradient * slope[:, None], self.null, groups)

    def scaled(self, factors: Array) -> Estimates:
        return self.through(self.value * factors, factors)

    @staticmethod
    def stacked(parts: Sequence[Estimates]) -> Estimates:
        groups = None if parts[0].groups is None else sparse().vstack([part.groups for part in parts], format="csr")
        value, gradient, null = map(np.concatenate, zip(*((part.value, part.gradient, part.null) for part in parts)))
        return Estimates(value, gradient, null, groups)


def orthonormal(estimates: Estimates, group_units: Array | None = None) -> Estimates | None:
    """The same hypotheses, recombined to have orthonormal gradients. None if they are dependent."""
    rows = estimates.gradient
    if group_units is not None and estimates.groups is not None and len(used := np.unique(estimates.groups.indices)):
        rows = np.hstack([rows, estimates.groups[:, used].toarray() * group_units[used]])
    norms = np.linalg.norm(rows, axis=1)
    if len(rows) > rows.shape[1] or not norms.all():
        return None
    axes, triangle = np.linalg.qr((rows / norms[:, None]).T)
    if np.abs(triangle.diagonal()).min(initial=1) < 1e-13:
        return None
    combined = estimates.combined(np.linalg.inv(triangle).T / norms)
    return replace(combined, gradient=axes.T[:, : estimates.gradient.shape[1]])
