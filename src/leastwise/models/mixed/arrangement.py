"""Where the random effects lie in the matrices that are factored. It depends only on which groups meet."""

from __future__ import annotations

from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.models.mixed.cells import ByGroup, Cells
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import sparse
from leastwise.parallel import in_parallel

MAX_LINKED = 6_000  # Effects outside the largest grouping, in one connected set.
_ALL_DENSE, _SAMPLED_AT_ONCE = 1 << 17, 1 << 18  # Cells.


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

    def square(self, own: list[Array], between: list[Array]) -> Any:
        """Over the others' effects, from their own blocks, and any cells among them."""
        places = [*self.own_places, *(self.cell_places + [pair[::-1] for pair in self.cell_places] if between else [])]
        values = np.concatenate(
            [np.broadcast_to(v, at[0].shape) for v, at in zip(own + 2 * between, places)], axis=None
        )
        rows, columns = (np.concatenate([pair[side] for pair in places], axis=None) for side in (0, 1))
        if not self.is_small:
            return sparse().csr_array((values, (rows, columns)), (self.size,) * 2)
        square = np.zeros((self.size,) * 2)
        square[rows, columns] = values
        return square

    def sampled(self, table: Any, square: Any) -> Array:
        """The product of a `table` and a square matrix, at the entries alone."""
        if self.is_small or not isinstance(square, np.ndarray):
            return picked(table @ square, self.group, self.effect)
        step = max(_SAMPLED_AT_ONCE // self.size, 1)

        def work(start: int) -> Array:
            own = slice(self.pointers[start], self.pointers[min(start + step, self.count)])
            return picked(table[start : start + step] @ square, self.group[own] - start, self.effect[own])

        return np.concatenate(list(in_parallel(work, range(0, self.count, step))))

    def by_group(self, values: Array) -> Array:
        """Totals over each group's entries, along the last axis."""
        totals = [np.bincount(self.group, own, self.count) for own in values.reshape(-1, len(self.group))]
        return np.reshape(totals, (*values.shape[:-1], self.count))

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


def picked(matrix: Any, rows: Array, columns: Array) -> Array:
    """Of a dense or a sparse matrix."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix[rows, columns])
    return np.asarray(matrix.tocsr()[rows.ravel(), columns.ravel()]).reshape(rows.shape)
