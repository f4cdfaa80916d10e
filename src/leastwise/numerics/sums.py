"""The two sums that every summary is made of: cross-products of rows, and totals by key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.numerics.doubledouble import DD, Array, Real, row_products, side_by_side, slices

SLAB = 1024
_NARROW = 32


def cross_product(rows: Real, weights: Array | None = None) -> Real:
    """`rows @ diag(weights) @ rows.T`, in the precision of `rows`."""
    if isinstance(rows, DD):
        return row_products(rows, rows if weights is None else rows * weights)
    if weights is not None:
        rows = rows * np.sqrt(weights)
    count, length = rows.shape
    if count > _NARROW or length < 2 * SLAB:
        return rows @ rows.T
    # With few rows, BLAS is about twice as fast on slabs that fit the first-level cache.
    whole = length - length % SLAB
    slabs, rest = rows[:, :whole].reshape(count, -1, SLAB).transpose(1, 0, 2), rows[:, whole:]
    return (slabs @ slabs.transpose(0, 2, 1)).sum(axis=0) + rest @ rest.T


@dataclass(frozen=True)
class Tally:
    """Totals of several series by an integer key below `size`.

    Entries wait until there are enough of them to pay for a table of `size` cells, so the cost stays
    linear in the rows however many keys there are.
    """

    size: int
    table: Real | None = None
    waiting: tuple[tuple[Array, Sequence[Real]], ...] = ()

    @staticmethod
    def of(keys: Array, series: Sequence[Real], size: int) -> Tally:
        return Tally(size, None, ((keys, series),))._settled()

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.size, _plus(self.table, other.table), self.waiting + other.waiting)._settled()

    def totals(self) -> Real:
        """A row for each series and a column for each key."""
        if not self.waiting:
            return self.table
        keys = side_by_side([keys for keys, _ in self.waiting])
        series = [side_by_side(parts) for parts in zip(*(series for _, series in self.waiting))]
        sums = [_bincount(keys, values, self.size) for values in series]
        if isinstance(sums[0], DD):
            return _plus(self.table, DD(np.array([s.hi for s in sums]), np.array([s.lo for s in sums])))
        return _plus(self.table, np.array(sums))

    def _settled(self) -> Tally:
        ready = 4 * sum(len(keys) for keys, _ in self.waiting) >= self.size
        return Tally(self.size, self.totals()) if ready else self


def _plus(a: Real | None, b: Real | None) -> Real | None:
    return b if a is None else a if b is None else a + b


def _bincount(keys: Array, values: Real, size: int) -> Real:
    if not isinstance(values, DD):
        return np.bincount(keys, values, size)
    parts = slices(values, min(52 - len(keys).bit_length(), 48), 2)
    first, second, rest = (np.bincount(keys, part, size) for part in parts)
    return DD(first) + second + rest
