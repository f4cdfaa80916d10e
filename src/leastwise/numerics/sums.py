"""The two sums that every summary is made of: cross-products of rows, and totals by key."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from leastwise.numerics.doubledouble import DD, Array, Real, row_products, side_by_side, slices

_SLAB, _NARROW = 1024, 32
_WORTH_SPARSE, _MOST_WAITING = 8192, 1 << 22  # Entries.


def sparse() -> Any:
    """`scipy.sparse`, whose import small jobs should not pay for."""
    import scipy.sparse

    return scipy.sparse


def indicators(codes: Array, size: int, values: Array | None = None) -> Any:
    """A sparse matrix with one entry in each row."""
    entries = np.ones(len(codes)) if values is None else values
    return sparse().csr_array((entries, codes, np.arange(len(codes) + 1, dtype=np.intp)), shape=(len(codes), size))


def row_dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", left, right))


def product_with_zeros(left: Array, right: Array) -> Array:
    """`left @ right`, by a sparse product where a wide `left` is mostly zeros."""
    mostly_zeros = left.shape[1] > 50 and 10 * np.count_nonzero(left) < left.size
    return np.asarray((sparse().csr_array(left) if mostly_zeros else left) @ right)


def cross_product(rows: Real, weights: Array | None = None) -> Real:
    """`rows @ diag(weights) @ rows.T`, in the precision of `rows`."""
    if isinstance(rows, DD):
        return row_products(rows, rows if weights is None else rows * weights)
    count, length = rows.shape
    narrow = 1 < count <= _NARROW and length >= 4 * _SLAB
    if narrow and _has_small_kernel():
        if weights is not None:
            return _by_slabs(rows * weights, rows)
        lower = _by_slabs(rows[1:], rows)  # NumPy would hand two equal operands to the symmetric kernel.
        return np.vstack([np.append(rows[0] @ rows[0], lower[:, 0]), lower])
    # The symmetric kernel works four rows at a time, and is slower on two or three than on four.
    spare = -count % 4 if narrow and count % 4 > 1 else 0
    if spare:
        scaled = np.empty((count + spare, length))
        scaled[count:] = 0
        np.multiply(rows, 1.0 if weights is None else np.sqrt(weights), out=scaled[:count])
        rows = scaled
    elif weights is not None:
        rows = rows * np.sqrt(weights)
    return _by_slabs(rows, rows)[:count, :count] if narrow else rows @ rows.T


def _by_slabs(left: Array, right: Array) -> Array:
    """With few rows, BLAS is about twice as fast on slabs that fit the first-level cache."""
    whole = left.shape[1] - left.shape[1] % _SLAB
    a, b = (rows[:, :whole].reshape(len(rows), -1, _SLAB) for rows in (left, right))
    return np.asarray((a.transpose(1, 0, 2) @ b.transpose(1, 2, 0)).sum(axis=0) + left[:, whole:] @ right[:, whole:].T)


@cache
def _has_small_kernel() -> bool:
    """With AVX-512, OpenBLAS has a general product for small matrices that is twice as fast as its symmetric one."""
    return any(found.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids") for found in threadpool_info())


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
        return Tally(size, None, (_by_runs(keys, series),))._settled()

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.size, _plus(self.table, other.table), self.waiting + other.waiting)._settled()

    def totals(self) -> Real:
        """A row for each series and a column for each key."""
        if not self.waiting:
            return self.table
        keys = side_by_side([keys for keys, _ in self.waiting])
        series = [side_by_side(parts) for parts in zip(*(series for _, series in self.waiting))]
        if not isinstance(series[0], DD):
            return _plus(self.table, _sums_by_key(keys, series, self.size))
        cut = [slices(values, min(52 - len(keys).bit_length(), 48), 2) for values in series]
        first, second, rest = (_sums_by_key(keys, parts, self.size) for parts in zip(*cut))
        return _plus(self.table, DD(first) + second + rest)

    def _settled(self) -> Tally:
        ready = 4 * sum(len(keys) for keys, _ in self.waiting) >= self.size
        return Tally(self.size, self.totals()) if ready else self


@dataclass(frozen=True)
class SparseTally:
    """Totals by keys of which few occur, such as pairs of levels. Without any series, it counts the keys."""

    settled: tuple[tuple[Array, Sequence[Real]], ...] = ()  # Each key once.
    waiting: tuple[tuple[Array, Sequence[Real]], ...] = ()

    @staticmethod
    def of(keys: Array, series: Sequence[Real] = ()) -> SparseTally:
        return SparseTally((), (_by_runs(keys, series),))

    def __add__(self, other: SparseTally) -> SparseTally:
        both = SparseTally(self.settled + other.settled, self.waiting + other.waiting)
        sizes = [len(keys) * max(len(series), 1) for keys, series in both.settled + both.waiting]
        return SparseTally((both.totals(),)) if sum(sizes) > max(_MOST_WAITING, 2 * max(sizes)) else both

    def totals(self) -> tuple[Array, Sequence[Real]]:
        """The keys in order, and each series' totals."""
        parts = self.settled + self.waiting
        if self.waiting and not self.waiting[0][1]:  # Sorting is several times as fast as finding the order.
            keys = np.concatenate([keys for keys, _ in self.waiting])
            keys.sort()
            starts = np.flatnonzero(_differs(keys))
            parts = (*self.settled, (keys[starts], [np.diff(starts, append=len(keys)).astype(float)]))
            if not self.settled:
                return parts[0]
        keys, order = _sorted(np.concatenate([keys for keys, _ in parts]))
        places = (fresh := _differs(keys)).cumsum() - 1
        series = [side_by_side(own)[order] for own in zip(*(series for _, series in parts))]
        totals = Tally.of(places, series, int(fresh.sum())).totals()
        return keys[fresh], [totals[at] for at in range(len(series))]


def _sorted(keys: Array) -> tuple[Array, Array]:
    """The keys in order, and where each came from. Positions ride in any spare bits, which spares `argsort`."""
    if (bits := len(keys).bit_length()) + int(np.abs(keys).max(initial=0)).bit_length() > 63:
        return keys[order := keys.argsort()], order
    packed = keys.astype(np.int64) << bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def _differs(keys: Array) -> Array:
    """Whether each differs from the one before."""
    fresh = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:])
    return fresh


def totals_by(keys: Array, values: Array, size: int) -> Array:
    """Along the last axis, at once."""
    totals = [np.bincount(keys, own, size) for own in values.reshape(-1, len(keys))]
    return np.reshape(totals, (*values.shape[:-1], size))


def product_tally(keys: Array, weighted: Sequence[Array] | Array, columns: Sequence[Array] | Array, size: int) -> Tally:
    """The products of each pair of columns, one of them weighted. `symmetric` lays them out."""
    pairs = combinations_with_replacement(range(len(columns)), 2)
    return Tally.of(keys, [weighted[i] * columns[j] for i, j in pairs], size)


def symmetric(tally: Tally, width: int) -> Array:
    """Columns by columns by keys."""
    found, upper = np.empty((width, width, tally.size)), np.triu_indices(width)
    found[upper] = found[upper[::-1]] = tally.totals()
    return found


def _by_runs(keys: Array, series: Sequence[Real]) -> tuple[Array, Sequence[Real]]:
    """Where equal keys come together, as in a panel, each run is added up at once."""
    if len(keys) < _WORTH_SPARSE or not series or isinstance(series[0], DD) or _differs(keys[:1000]).sum() > 250:
        return keys, series
    starts = np.flatnonzero(_differs(keys))
    if 30 * len(starts) < len(keys):
        return keys[starts], [np.add.reduceat(values, starts) for values in series]
    runs = sparse().csr_array((np.ones(len(keys)), np.arange(len(keys)), np.append(starts, len(keys))))
    return keys[starts], [runs @ values for values in series]


def _plus(a: Real | None, b: Real | None) -> Real | None:
    return b if a is None else a if b is None else a + b


def _sums_by_key(keys: Array, series: Sequence[Array], size: int) -> Array:
    if len(keys) < _WORTH_SPARSE or len(series) == 1:
        found = [np.bincount(keys, values, size).astype(float, copy=False) for values in series]
        return found[0][None] if len(found) == 1 else np.array(found)
    members = indicators(keys, size).T  # Twice as fast on threads as bincount, which checks the keys under the lock.
    totals = np.empty((len(series), size))
    for own, values in zip(totals, series):
        own[:] = members @ values
    return totals


def row_hash(positions: Array, seed: int = 0) -> Array:
    """A well-mixed 64-bit number for each position, by the SplitMix64 steps. It ignores how rows are partitioned."""
    mixed = positions.astype(np.uint64) + np.uint64((seed * 0xD1B54A32D192ED03 + 1) % 2**64)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))
