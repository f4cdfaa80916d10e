"""How the levels of absorbed factors meet: Z'WZ, for the rows' indicators Z, as a table for each pair of factors."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.numerics.doubledouble import DD, Array, Real, rounded, widen
from leastwise.numerics.sums import SparseTally, Tally, sparse

_FEW_LEVELS, _MOST_CELLS, _MOST_WORK = 32, 1 << 22, 3e8


def largest_first(design: Design) -> list[int]:
    return sorted(range(len(design.held)), key=lambda at: -design.groupings[at].size)


def is_small(design: Design) -> bool:
    """Whether the factors besides the largest have so few levels that they can be solved for outright."""
    largest, *others = (design.groupings[at].size for at in largest_first(design))
    return largest * sum(others) <= _MOST_CELLS and largest * sum(others) ** 2 <= _MOST_WORK


def pair_tallies(rows: Rows, weights: Array | None) -> dict[tuple[int, int], Tally | SparseTally]:
    design, tallies = rows.design, dict[tuple[int, int], Any]()
    series: list[Real] = [] if weights is None else [weights]
    if isinstance(rows.features, DD):
        series = [widen(rows.ones if weights is None else weights)]
    for a, b in combinations(largest_first(design), 2):
        height, width = design.groupings[a].size, design.groupings[b].size
        keys = rows.groups[a] * width + rows.groups[b]
        if is_small(design) or (width <= _FEW_LEVELS and height * width <= 2 * _MOST_CELLS):
            tallies[a, b] = Tally.of(keys, series or [rows.ones], height * width)
        else:
            tallies[a, b] = SparseTally.of(keys, series)
    return tallies


class _Entries(NamedTuple):
    """A sparse table in double-double."""

    rows: Array
    columns: Array
    values: DD
    shape: tuple[int, int]

    @property
    def T(self) -> _Entries:
        return _Entries(self.columns, self.rows, self.values, self.shape[::-1])

    def __matmul__(self, other: Array) -> Real:
        return Tally.of(self.rows, [self.values * own[self.columns] for own in other.T], self.shape[0]).totals().T


@dataclass(frozen=True)
class Crossings:
    design: Design
    tables: dict[tuple[int, int], Any]  # The larger factor's levels by the smaller's.

    @staticmethod
    def of(design: Design, tallies: dict[tuple[int, int], Tally | SparseTally]) -> Crossings:
        tables = {}
        for (a, b), tally in tallies.items():
            shape = design.groupings[a].size, design.groupings[b].size
            if isinstance(tally, Tally):
                tables[a, b] = tally.totals().reshape(*shape)
            else:
                keys, (values,) = tally.totals()
                places = np.divmod(keys, shape[1])
                precise = isinstance(values, DD)
                tables[a, b] = (
                    _Entries(*places, values, shape) if precise else sparse().csr_array((values, places), shape)
                )
        return Crossings(design, tables)

    def table(self, a: int, b: int) -> Any:
        """In floats."""
        if isinstance(table := self.tables[a, b], _Entries):
            return sparse().csr_array((rounded(table.values), (table.rows, table.columns)), table.shape)
        return rounded(table)

    def added_to(self, total: Real, effects: Array) -> Real:
        """Adds the tables' product with some columns of effects, in the precision that they have."""
        spans = self.design.held
        for (a, b), table in self.tables.items():
            total[spans[a]] += table @ effects[spans[b]]
            total[spans[b]] += table.T @ effects[spans[a]]
        return total
