"""Sums over pairs of nearby rows, which merge in row order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import indicators


@dataclass(frozen=True)
class Run:
    """The kernel sums of consecutive rows, with the rows at each end that the neighbouring runs still need."""

    sums: tuple[Any, ...]
    head: Array
    tail: Array
    lags: int
    kernel: Callable[[Array], tuple[Any, ...]]

    @staticmethod
    def of(run: Array, lags: int, kernel: Callable[[Array], tuple[Any, ...]]) -> Run:
        return Run(kernel(run), run[:, :lags].copy(), _last(run, lags), lags, kernel)

    def __add__(self, later: Run) -> Run:
        sums = tuple(a + b for a, b in zip(self.sums, later.sums))
        if self.lags:
            joined, left, right = map(self.kernel, (np.hstack([self.tail, later.head]), self.tail, later.head))
            sums = tuple(total + (both - a - b) for total, both, a, b in zip(sums, joined, left, right))
        head, tail = np.hstack([self.head, later.head]), np.hstack([self.tail, later.tail])
        return replace(self, sums=sums, head=head[:, : self.lags], tail=_last(tail, self.lags))


def _last(columns: Array, count: int) -> Array:
    return columns[:, max(columns.shape[1] - count, 0) :].copy()


def bartlett(series: Array, lags: int) -> Array:
    """Each row smoothed by a triangle of weights, which is a moving sum of a moving sum."""
    smooth = np.pad(series, ((0, 0), (lags, lags)))
    for _ in range(2):
        running = np.pad(smooth, ((0, 0), (1, 0))).cumsum(axis=1)
        smooth = running[:, lags + 1 :] - running[:, : -lags - 1]
    return np.asarray(smooth / (lags + 1))


def bartlett_between(values: Array, keys: Array, size: int, lags: int) -> Array:
    """For each pair of keys, the products of their values under the same triangle of weights."""
    if lags > 4 * size:  # Then it is less work to smooth each key's own series than to visit each lag.
        members = indicators(keys, size, values).T.tocsr()
        return np.hstack([members @ bartlett(members[[key]].toarray(), lags).T for key in range(size)])
    table, starts = np.zeros(size * size), keys * size
    for lag in range(1, min(lags + 1, len(keys))):
        np.add.at(table, starts[:-lag] + keys[lag:], values[:-lag] * values[lag:] * (1 - lag / (lags + 1)))
    ahead = table.reshape(size, size)
    return np.asarray(ahead + ahead.T + np.diag(np.bincount(keys, np.square(values), size)))


def bartlett_within(values: Array, keys: Array, size: int, lags: int) -> Array:
    """The diagonal of `bartlett_between`. Sorted by key, each value has few others of its own key within reach."""
    order = keys.argsort(kind="stable")
    values, keys = values[order], keys[order]
    places, nearby = keys * (len(keys) + lags) + order, np.zeros(len(keys))
    for step in range(1, len(keys)):
        weights = np.maximum(1 - (places[step:] - places[:-step]) / (lags + 1), 0)
        if not weights.any():
            break
        nearby[step:] += weights * values[:-step]
    return np.bincount(keys, values * (values + 2 * nearby), size)
