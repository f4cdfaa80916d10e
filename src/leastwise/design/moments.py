"""The mergeable summary of some rows, and the cross-products of raw columns that it holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from math import prod
from typing import Any

import numpy as np

from leastwise.design.crossings import Crossings, pair_tallies
from leastwise.design.design import Design
from leastwise.design.rows import Rows, raw_sums
from leastwise.design.structure import Group
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import DD, Array, Real, rounded, side_by_side, zeros
from leastwise.numerics.sums import Tally, cross_product
from leastwise.parallel import merge


@dataclass(frozen=True)
class Gram:
    """Weighted cross-products. A held factor's own block is diagonal, and is kept as a vector."""

    raw: Real
    by_group: Real | None = None  # Levels by raw columns. Its column for the constant is each level's weight.
    crossings: Crossings | None = None  # Of absorbed factors.

    def groups_times(self, effects: Array, one: int) -> Real:
        """Z'WZ times columns of held effects. `one` is the constant's raw column."""
        assert self.by_group is not None
        product = self.by_group[:, one, None] * effects
        return self.crossings.added_to(product, effects) if self.crossings else product

    @property
    def precise(self) -> bool:
        return isinstance(self.raw, DD)


@dataclass(frozen=True)
class Moments:
    products: Real  # Of the features.
    tallies: dict[Group, Tally]
    absorbed: dict[int, dict[Group, Any]] = field(default_factory=dict)  # For each factor, its `Rows.sums`.
    pairs: dict[tuple[int, int], Any] = field(default_factory=dict)

    @staticmethod
    def of(rows: Rows, weights: Array | None) -> Moments:
        features, one = rows.features, rows.design.structure.one

        def series(i: int, j: int) -> Real:
            if weights is None:
                return features[i] if j == one else features[i] * features[j]
            return features[i] * weights if j == one else features[i] * weights * features[j]

        with np.errstate(over="ignore", invalid="ignore"):
            tallies = {
                group: Tally.of(rows.cell(group), [series(*pair) for pair in pairs], prod(rows.design.cells(group)))
                for group, pairs in rows.design.structure.tallies.items()
            }
            if not rows.design.absorbs:
                return Moments(cross_product(features, weights), tallies)
            sums = {
                at: rows.sums(weights, rows.groups[at], grouping.size, groups=False, precisely=True)
                for at, grouping in enumerate(rows.design.groupings)
            }
            return Moments(cross_product(features, weights), tallies, sums, pair_tallies(rows, weights))

    @staticmethod
    def for_least_squares(rows: Rows) -> Moments:
        """Under the rows' own weights, with any offset taken off their outcome."""
        structure = rows.design.structure
        if structure.offset is not None:
            rows.features[structure.outcome] -= rows.features[structure.offset]
        return Moments.of(rows, rows.weights)

    @property
    def can_be_solved(self) -> bool:
        squares = rounded(self.products).diagonal()
        return bool(((squares < 1e280) & ((squares > 1e-280) | (squares == 0))).all())

    def __add__(self, other: Moments) -> Moments:
        return Moments(*merge(tuple(vars(self).values()), tuple(vars(other).values())))

    def level_weights(self, factor: int) -> Array:
        return np.asarray(rounded(self.tallies[factor,].totals())[0])

    def gram(self, design: Design, lenient: bool = False) -> Gram:
        if not lenient and not self.can_be_solved:
            raise LeastwiseError(
                "A term's values are too large or too small to square. Rescale its columns to nearer 1."
            )
        if not self.tallies and not self.absorbed:
            return Gram(self.products)
        totals = {group: tally.totals() for group, tally in self.tallies.items()}
        raw = zeros((design.raw_size, design.raw_size), self.products)
        for (a, rows), (b, columns) in combinations_with_replacement(design.groups.items(), 2):
            raw[rows, columns] = block = _block(design, totals, a, b) if b else self.products
            raw[columns, rows] = block.T
        if self.absorbed:
            sums = side_by_side([raw_sums(design, own)[0].T for own in self.absorbed.values()]).T
            return Gram(raw, sums, Crossings.of(design, self.pairs))
        if design.eliminated is None:
            return Gram(raw)
        by_group = zeros((*design.cells((design.eliminated,)), design.raw_size), raw)
        for group, columns in design.groups.items():
            by_group[:, columns] = _block(design, totals, (design.eliminated,), group)
        return Gram(raw, by_group)


def _block(design: Design, totals: dict[Group, Real], a: Group, b: Group) -> Real:
    """The cross-products of two groups' raw columns, from the sums within the cells of both together."""
    structure, union = design.structure, tuple(sorted({*a, *b}))
    pairs, sizes = structure.tallies[union], design.cells(union)
    series = np.array([[pairs[min(i, j), max(i, j)] for j in structure.groups[b]] for i in structure.groups[a]])
    shape = (len(series), prod(design.cells(a)), len(series[0]), prod(design.cells(b)))
    if not {*a} & {*b}:
        axes = (0, *(2 + union.index(at) for at in a), 1, *(2 + union.index(at) for at in b))
        table = totals[union][series].reshape(*series.shape, *sizes).transpose(*axes)
        return table.reshape(shape[0] * shape[1], -1)
    grid = dict(zip(union, np.indices(sizes).reshape(len(union), -1)))
    row, column = (np.ravel_multi_index([grid[at] for at in group], design.cells(group)) for group in (a, b))
    block = zeros(shape, totals[union])
    block[:, row, :, column] = totals[union][series].transpose(2, 0, 1)
    return block.reshape(shape[0] * shape[1], -1)
