"""Where the random effects lie in the matrices that are factored. It depends only on which groups meet."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from operator import iadd
from typing import Any, TypeAlias

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.models.mixed.cells import ByGroup, Cells
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import sparse
from leastwise.parallel import in_parallel, one_blas_thread

_WORTH_THREADS = 2_000
MAX_LINKED = 6_000  # Effects outside the largest grouping, in one connected set.
_ALL_DENSE, _SAMPLED_AT_ONCE, _MOST_PAIRS = 1 << 17, 1 << 18, 1 << 24  # Cells.


class Arrangement:
    """The `first` grouping has the most effects. The others' make one vector, group by group.

    B, the first's block against those, has an *entry* for each group of the first and each effect that it meets.
    """

    def __init__(self, cells: Cells) -> None:
        self.shapes = [(len(own), own.shape[-1]) for own in cells.own]
        self.first = int(np.argmax([width * size for width, size in self.shapes]))
        self.others = [at for at in range(len(self.shapes)) if at != self.first]
        *starts, self.size = accumulate((self.shapes[at][0] * self.shapes[at][1] for at in self.others), initial=0)
        self.starts, self.count = dict(zip(self.others, starts)), self.shapes[self.first][1]
        if not self.others:
            return
        self.with_first = [pair for pair in cells.keys if self.first in pair]
        self.among = [pair for pair in cells.keys if self.first not in pair]
        groups, effects = [], []
        for pair in self.with_first:
            side, met = pair.index(self.first), cells.groups(pair)
            effects.append(self._effects(pair[1 - side], met[1 - side]))
            groups.append(np.broadcast_to(met[side], effects[-1].shape))
        self.entry_shapes = [own.shape for own in effects]
        group, effect = np.concatenate(groups, axis=None), np.concatenate(effects, axis=None)
        self.order = (group * self.size + effect).argsort()
        self.group, self.effect = group[self.order], effect[self.order].astype(np.int32)
        self.pointers = self.group.searchsorted(np.arange(self.count + 1)).astype(np.int32)
        # The places of the others' own blocks, and of their cells.
        every = {at: self._effects(at, np.arange(self.shapes[at][1])) for at in self.others}
        self.own_places = [np.broadcast_arrays(own[:, None], own[None]) for own in every.values()]
        self.cell_places = [
            np.broadcast_arrays(
                self._effects(a, cells.groups((a, b))[0])[:, None], self._effects(b, cells.groups((a, b))[1])
            )
            for a, b in self.among
        ]
        self.is_small = max(self.count, self.size) * self.size <= _ALL_DENSE

    def threads(self) -> AbstractContextManager[None]:
        """BLAS's own gain little on a small S, and spin against the sparse products between."""
        return one_blas_thread() if 0 < self.size < _WORTH_THREADS else nullcontext()

    def _effects(self, at: int, groups: Array) -> Array:
        width = self.shapes[at][0]
        return np.asarray(self.starts[at] + groups * width + np.arange(width)[:, None])

    def joined(self, parts: ByGroup) -> Array:
        """The others' effects by columns."""
        return np.vstack([parts[at].transpose(2, 1, 0).reshape(-1, len(parts[at])) for at in self.others])

    def split(self, first: Array, others: Array) -> ByGroup:
        parts = {self.first: first}
        for at, start in self.starts.items():
            width, size = self.shapes[at]
            parts[at] = others[start : start + width * size].reshape(size, width, -1).transpose(2, 1, 0)
        return [parts[at] for at in range(len(parts))]

    def entries(self, cells: Cells) -> Array:
        """B, as the first's k by entries."""
        parts = [
            cells.between[pair] if pair[0] == self.first else cells.between[pair].swapaxes(0, 1)
            for pair in self.with_first
        ]
        return np.asarray(np.hstack([own.reshape(len(own), -1) for own in parts]).take(self.order, axis=1))

    def as_cells(self, entries: Array) -> dict[tuple[int, int], Array]:
        unsorted, found = np.empty_like(entries), {}
        unsorted[:, self.order] = entries
        ends = list(accumulate(width * count for width, count in self.entry_shapes))
        for pair, shape, own in zip(self.with_first, self.entry_shapes, np.split(unsorted, ends[:-1], axis=1)):
            found[pair] = own.reshape(-1, *shape) if pair[0] == self.first else own.reshape(-1, *shape).swapaxes(0, 1)
        return found

    def table(self, entries: Array) -> Any:
        """The first's groups by the others' effects, from one row of entries."""
        if not self.is_small:
            return sparse().csr_array((entries, self.effect, self.pointers), (self.count, self.size))
        table = np.zeros((self.count, self.size))
        table[self.group, self.effect] = entries
        return table

    def overlap(self, entries: Array, table: Any) -> Overlap:
        """For one row of entries, and its `table`."""
        if self._pairs is None:
            return _ByProducts(self, table)
        partners, places, pointers = self._pairs
        return _ByPairs(
            self, entries, sparse().csr_array((entries.take(partners), places, pointers), (len(entries), self.size**2))
        )

    def remainder(self, cells: Cells, overlaps: Sequence[Overlap]) -> Any:
        """The others' block of `cells`, less F'F. It is dense unless there are `sets`."""
        total = reduce(iadd, (own.negated_square() for own in overlaps))
        between = [cells.between[pair] for pair in self.among]
        places = [*self.own_places, *self.cell_places, *(pair[::-1] for pair in self.cell_places)]
        values = np.concatenate([cells.own[at] for at in self.others] + 2 * between, axis=None)
        ends = tuple(np.concatenate([pair[side] for pair in places], axis=None) for side in (0, 1))
        if self.sets is not None:
            return total + sparse().csr_array((values, ends), total.shape)
        total[ends] += values
        return total

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array] | None:
        """For each entry, every entry of its group, and the two's place in S. None if that does not pay."""
        counts = np.diff(self.pointers)[self.group]
        if self.is_small or self.sets is not None or counts.sum() > min(_MOST_PAIRS, len(counts) * self.size / 6):
            return None
        pointers = np.append(0, counts.cumsum())
        partners = np.repeat(self.pointers[self.group] - pointers[:-1], counts)
        partners += np.arange(len(partners))
        places = np.repeat(self.effect * np.int32(self.size), counts)
        places += self.effect.take(partners)
        return partners, places, pointers.astype(np.int32)

    @cached_property
    def sets(self) -> list[Array] | None:
        """The connected sets of the others' effects, as sets by effects for each size. None to treat them as one."""
        if self.is_small:
            return None
        from scipy.sparse.csgraph import connected_components

        # Each entry is linked to the first of its group.
        links = [*self.own_places, *self.cell_places, (self.effect, self.effect[self.pointers[self.group]])]
        ends = tuple(np.concatenate([pair[side] for pair in links], axis=None) for side in (0, 1))
        labels = connected_components(sparse().coo_array((np.ones(len(ends[0])), ends), (self.size,) * 2), False)[1]
        sizes, order = np.bincount(labels), labels.argsort(kind="stable")
        if (cells := np.square(sizes).sum()) > MAX_LINKED**2:
            raise LeastwiseError(
                f"Besides the largest grouping, {sizes.max():,} random effects are crossed with each other, and the "
                f"limit is {MAX_LINKED:,}. Use fewer, or absorb the factors, as in y ~ x | a + b."
            )
        if 4 * cells > self.size**2:
            return None
        return [order[sizes[labels[order]] == size].reshape(-1, size) for size in np.unique(sizes)]


@dataclass(frozen=True)
class _ByProducts:
    arrangement: Arrangement
    table: Any

    def negated_square(self) -> Any:
        """-F'F"""
        square = -(self.table.T @ self.table)
        return square if self.arrangement.is_small or self.arrangement.sets is not None else square.toarray()

    def sampled(self, square: Any) -> Array:
        """F times a symmetric matrix, at the entries alone."""
        own, table = self.arrangement, self.table
        if own.is_small or own.sets is not None:
            return picked(table @ square, own.group, own.effect)
        step = max(_SAMPLED_AT_ONCE // own.size, 1)

        def work(start: int) -> Array:
            span = slice(own.pointers[start], own.pointers[min(start + step, own.count)])
            return picked(table[start : start + step] @ square, own.group[span] - start, own.effect[span])

        return np.concatenate(list(in_parallel(work, range(0, own.count, step))))


@dataclass(frozen=True)
class _ByPairs:
    """The same from a list of the pairs of entries, where each group meets few of the effects."""

    arrangement: Arrangement
    entries: Array
    pairs: Any  # Entries by the cells of S.

    def negated_square(self) -> Array:
        return np.asarray(self.pairs.T @ -self.entries).reshape(self.arrangement.size, -1)

    def sampled(self, square: Array) -> Array:
        return np.asarray(self.pairs @ square.ravel())


Overlap: TypeAlias = _ByProducts | _ByPairs


def picked(matrix: Any, rows: Array, columns: Array) -> Array:
    """Of a dense or a sparse matrix."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix[rows, columns])
    return np.asarray(matrix.tocsr()[rows.ravel(), columns.ravel()]).reshape(rows.shape)
