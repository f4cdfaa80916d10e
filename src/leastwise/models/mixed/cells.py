"""Symmetric matrices over all the random effects, held only where two effects meet in some row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, TypeAlias

import numpy as np

from leastwise.design.design import Design
from leastwise.design.limits import require_small_table
from leastwise.design.rows import Rows, raw_sums
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import SparseTally, product_tally, sparse, symmetric, totals_by

Pair: TypeAlias = tuple[int, int]
ByGroup: TypeAlias = list[Array]  # For each grouping: some columns, by its k random columns, by its groups.


def terms_by_grouping(design: Design) -> list[list[int]]:
    formula = design.formula
    return [[at for at, term in enumerate(formula.random) if term.grouping == by] for by in formula.groupings]


def random_columns(rows: Rows) -> list[Array]:
    """For each grouping, its k columns by rows."""
    return [np.vstack([rows.sides[at](rows) for at in own]) for own in terms_by_grouping(rows.design)]


def each_times(matrices: Array, vectors: Array) -> Array:
    """k by k by groups, times any columns by k by groups."""
    return np.asarray(matrices[0] * vectors if len(matrices) == 1 else np.einsum("ijg,...jg->...ig", matrices, vectors))


def each_product(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ijg,jkg->ikg", left, right))


@dataclass(frozen=True)
class Cells:
    """Such as Z'WZ. A cell is a group of one grouping with a group of a later one."""

    own: Sequence[Array]  # For each grouping, k by k by groups.
    keys: dict[Pair, Array]  # Of the cells, in order: the first group times the size of the second grouping, plus its.
    between: dict[Pair, Array]  # The first's k by the second's k by cells.

    def groups(self, pair: Pair) -> tuple[Array, Array]:
        return np.divmod(self.keys[pair], self.own[pair[1]].shape[-1])

    def turned(self, matrices: Sequence[Array]) -> Cells:
        """A M A', where A has one small matrix for each grouping."""

        def both(a: int, b: int, values: Array) -> Array:
            return np.asarray(matrices[b] @ (matrices[a] @ values.reshape(len(values), -1)).reshape(values.shape))

        own = [both(at, at, values) for at, values in enumerate(self.own)]
        return Cells(own, self.keys, {pair: both(*pair, values) for pair, values in self.between.items()})

    def times(self, effects: ByGroup) -> ByGroup:
        found = list(map(each_times, self.own, effects))
        for (a, b), values in self.between.items():
            places, shape = self.groups((a, b)), (found[a].shape[-1], found[b].shape[-1])
            for i, j in np.ndindex(values.shape[:2]):
                table = sparse().coo_array((values[i, j], places), shape)
                found[a][:, i] += (table @ effects[b][:, j].T).T
                found[b][:, j] += (table.T @ effects[a][:, i].T).T
        return found

    def own_blocks_of(self, roots: Sequence[Array], other: Cells) -> list[Array]:
        """Each group's own block of the product M Λ `other`."""
        found = [each_product(root.T @ own, theirs) for own, root, theirs in zip(self.own, roots, other.own)]
        for (a, b), values in self.between.items():
            sides = (
                (a, b, values, other.between[a, b].swapaxes(0, 1)),
                (b, a, values.swapaxes(0, 1), other.between[a, b]),
            )
            for (at, to, ours, theirs), groups in zip(sides, self.groups((a, b))):
                found[at] += totals_by(groups, each_product(roots[to].T @ ours, theirs), found[at].shape[-1])
        return found

    def find(self, codes: Sequence[Array]) -> dict[Pair, Array]:
        """Each row's cell, or -1."""
        found = {}
        for (a, b), keys in self.keys.items():
            at = keys.searchsorted(wanted := codes[a] * self.own[b].shape[-1] + codes[b])
            found[a, b] = np.where((np.append(keys, -1)[at] == wanted) & (codes[a] >= 0) & (codes[b] >= 0), at, -1)
        return found

    def forms(self, columns: Sequence[Array], codes: Sequence[Array], cells: dict[Pair, Array]) -> Array:
        """z'Mz for each row, leaving out any group or cell of -1."""
        parts = [(1, own, a, a, codes[a]) for a, own in enumerate(self.own)]
        parts += [(2, own, *pair, cells[pair]) for pair, own in self.between.items()]
        total = np.zeros(len(codes[0]))
        for count, values, a, b, at in parts:
            padded = np.concatenate([count * values, np.zeros((*values.shape[:2], 1))], axis=-1)
            for (i, left), (j, right) in product(enumerate(columns[a]), enumerate(columns[b])):
                total += padded[i, j].take(at) * left * right
        return total


def sums_by_group(rows: Rows) -> tuple[Any, ...]:
    """All that a linear model needs of some rows: Z'WZ, and Z'W times the raw columns."""
    design, codes, columns = rows.design, rows.groups, random_columns(rows)
    weighted, sizes = [rows.weighted(own) for own in columns], [own.size for own in design.groupings]
    require_small_table(sum(size * len(own) for size, own in zip(sizes, columns)), "random effects", design)

    between = {
        (a, b): SparseTally.of(codes[a] * sizes[b] + codes[b], [x * z for x, z in product(weighted[a], columns[b])])
        for a, b in combinations(range(len(codes)), 2)
    }
    return (
        tuple(map(product_tally, codes, weighted, columns, sizes)),
        between,
        tuple(tuple(rows.sums(z, codes[at], size, False) for z in weighted[at]) for at, size in enumerate(sizes)),
    )


def laid_out(design: Design, sums: tuple[Any, ...], weights: Array) -> tuple[Cells, ByGroup]:
    """Z'WZ; and Z'W times the columns that `weights` make of the raw ones."""
    squares, between, by_group = sums
    widths = list(map(len, by_group))
    totals = {pair: tally.totals() for pair, tally in between.items()}
    values = {(a, b): np.reshape(series, (widths[a], widths[b], -1)) for (a, b), (_, series) in totals.items()}
    right = [np.stack([weights.T @ raw_sums(design, part)[0].T for part in parts], axis=1) for parts in by_group]
    return Cells(
        list(map(symmetric, squares, widths)), {pair: keys for pair, (keys, _) in totals.items()}, values
    ), right
