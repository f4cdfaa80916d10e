"""A solved linear predictor as linear maps: from any row or sum of rows to its estimate, error and estimability."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.groups import NO_GROUPS, AbsorbedEffects, GroupEffects
from leastwise.numerics.doubledouble import DD, Array, Real, rounded
from leastwise.numerics.sums import indicators, row_dots, sparse


@dataclass(frozen=True)
class Point:
    """Coefficients, or a step between two sets of them: of the working columns, and of any groups."""

    dense: Array
    groups: Array | float = 0.0

    def __add__(self, other: Point) -> Point:
        return Point(self.dense + other.dense, self.groups + other.groups)

    def __sub__(self, other: Point) -> Point:
        return Point(self.dense - other.dense, self.groups - other.groups)

    def __mul__(self, length: float) -> Point:
        return Point(self.dense * length, self.groups * length)


@dataclass(frozen=True)
class Solution:
    """`table` is [β | R | N], with a row for each of the p working columns.

    β (p × 1) holds the coefficients. R (p × rank) holds directions that are orthonormal under the information I, so
    that R R' is the inverse of I, and a quantity x'β has the gradient x'R and the classical variance |x'R|².
    N (p × aliased) spans the null space, along which no fitted value moves.
    Under a `penalty` β'Sβ, the information includes S.
    A model with several linear predictors has a solution for each, and they share their directions.
    """

    design: Design
    table: Real
    kept: Array  # Whether each working column is not aliased.
    groups: GroupEffects = NO_GROUPS
    penalty: Array | None = None

    @cached_property
    def rank(self) -> int:
        """The number of directions."""
        return int(self.table.shape[1] - 1 - np.count_nonzero(~self.kept))

    @property
    def is_precise(self) -> bool:
        """Whether its columns are so nearly dependent that their sums need double-double."""
        return isinstance(self.table, DD)

    @property
    def total_rank(self) -> int:
        return self.rank + self.groups.rank

    @cached_property
    def shrinkage(self) -> Array:
        """The part of each column's degree of freedom that the penalty takes."""
        return np.zeros(len(self.kept)) if self.penalty is None else row_dots(self.penalty @ self.root, self.root)

    @property
    def freedom(self) -> float:
        """The degrees of freedom that the fit uses. Without a penalty, it is a whole number."""
        return self.total_rank if self.penalty is None else self.total_rank - float(self.shrinkage.sum())

    def cost(self, coefficients: Array) -> float:
        """What the penalty adds to the deviance."""
        return 0.0 if self.penalty is None else float(coefficients @ self.penalty @ coefficients)

    @property
    def column_rank(self) -> int:
        """Of the design. It is less than `total_rank` where a model has further parameters."""
        return int(np.count_nonzero(self.kept)) + self.groups.columns

    @property
    def directions(self) -> slice:
        return slice(1, 1 + self.rank)

    @property
    def aliases(self) -> slice:
        return slice(1 + self.rank, None)

    @property
    def slopes(self) -> list[int]:
        """The columns that are estimated and are no intercept, nor the nameless stand-in for one."""
        return [at for at, column in enumerate(self.design.columns) if column.term and column.name and self.kept[at]]

    @property
    def root(self) -> Array:
        """R: the working columns' gradients."""
        return np.asarray(rounded(self.table)[:, self.directions])

    @property
    def point(self) -> Point:
        effects = self.groups.part(0)
        return Point(rounded(self.table)[:, 0], 0.0 if effects is None else effects)

    @cached_property
    def raw(self) -> Array:
        return self.design.with_offset(self.design.to_raw(rounded(self.table)))

    def project(self, rows: Rows, columns: Any = slice(None)) -> Array:
        return rows.times(self.raw[:, columns], self.groups.part(columns))

    def predictor(self, rows: Rows) -> Array:
        """The linear predictor with any offset, less the outcome's centre."""
        return np.asarray(self.project(rows, slice(1))[0])

    def spread(self, rows: Rows, gradient: Array) -> Array:
        """Each row's leverage at weight 1, from its projection on the directions."""
        total: Array = np.einsum("ij,ij->j", gradient, gradient)
        if self.groups.size:
            total += self.groups.variance_at(self.groups.codes(rows))
        return total

    def can_estimate(self, rows: Rows) -> Array:
        """Whether each row keeps to the relations among the aliased columns, in a group that had weight."""
        known = np.full(rows.size, self.groups.can_estimate(rows))
        if not self.kept.all():
            known &= (np.abs(self.project(rows, self.aliases)) <= 1).all(axis=0)
        return known

    def at_rows(self, rows: Rows) -> Estimates:
        return self._estimates(self.project(rows).T, 1.0, self.groups.shares(rows))

    def at_sums(self, raw: Array, shares: Any) -> Estimates:
        """The estimates of weighted sums of rows, given as their sums of raw columns and their shares of each group."""
        table, count = raw @ self.raw, raw[:, self.design.structure.one]
        if not self.groups.size:
            return self._estimates(table, count, None)
        return self._estimates(table + shares @ self.groups.part(slice(None)), count, shares)

    def at_levels(self, factor: int, raw: Array, shares: Any, levels: Array) -> Estimates:
        """`at_sums` of some averages, with every row moved to each of these levels of a factor in turn.

        Setting a factor only moves each average from all of its cells into one level's.
        """
        design, sums, count = self.design, len(raw), len(levels)
        moved, size = np.tile(raw, (count, 1, 1)), len(design.factors[factor].levels)
        for group, span in design.groups.items():
            if factor in group:
                cells, axis = design.cells(group), group.index(factor)
                totals = raw[:, span].reshape(sums, -1, *cells).sum(axis=2 + axis, keepdims=True)
                shape = (count, 1, 1, *(size if at == axis else 1 for at in range(len(cells))))
                chosen = np.equal.outer(levels, np.arange(size)).reshape(shape)
                moved[:, :, span] = (chosen * totals).reshape(count, sums, -1)
        if factor == design.eliminated:
            shares = indicators(np.repeat(levels, sums), size)
        elif shares is not None:
            shares = shares[np.tile(np.arange(sums), count)]
        return self.at_sums(moved.reshape(count * sums, -1), shares)

    def _estimates(self, table: Array, count: Any, shares: Any) -> Estimates:
        value = table[:, 0] + count * self.design.outcome_centre
        return Estimates(value, table[:, self.directions], table[:, self.aliases], shares)

    def absorbed_effects(self) -> list[Array]:
        """The first factor's take in the constant, and each other's are measured from a set's first level."""
        assert isinstance(self.groups, AbsorbedEffects)
        values, sets, spans = self.uncentred[:, 0], self.groups.links.sets, self.design.held
        first, *others = (values[len(self.kept) :][span].copy() for span in spans)
        for own, span in zip(others, spans[1:]):
            present, at = np.unique(sets[span], return_index=True)
            shifts = np.bincount(present, own[at], sets.max() + 1)
            own -= shifts[sets[span]]
            first += shifts[sets[spans[0]]]
        return [first + values[0], *others]

    def at_average_group(self) -> Solution:
        """For a row whose absorbed effects are the average of the fitted rows'. Its own error is left aside."""
        if not isinstance(groups := self.groups, AbsorbedEffects):
            return self
        table = rounded(self.table).copy()
        table[0] += groups.average(groups.table)
        table[:, self.aliases] = 0  # What the factors absorb is averaged with them.
        return Solution(self.design, table, self.kept)

    def at(self, point: Point) -> Solution:
        """The same directions at other coefficients."""
        table = self.table.copy()
        table[:, 0] = point.dense
        return replace(self, table=table, groups=self.groups.at(point.groups))

    def at_zero(self) -> Solution:
        return self.at(Point(np.zeros(len(self.kept))))

    def moved(self, along: Array) -> Solution:
        """The coefficients moved by `along` on the directions, in the precision that they have."""
        groups = 0.0 if (gradients := self.groups.part(self.directions)) is None else gradients @ along
        return self.at(Point(self.table[:, 0] + self.root @ along, self.point.groups + groups))

    @cached_property
    def uncentred(self) -> Array:
        """`table` in the user's columns, above that of the groups, with the aliased coefficients held at zero."""
        design, shifted = self.design, self.table.copy()
        shifted[:, 0] += design.outcome_centre * design.constant
        table: Array = rounded(design.uncentring @ shifted)
        if (groups := self.groups.part(slice(None))) is not None:
            table = np.vstack([table, groups])
        aliased, stop = np.flatnonzero(~self.kept), self.directions.stop
        if table[aliased, :stop].any():
            null = table[:, stop:] / np.abs(table[aliased, stop:]).max(axis=0)
            table[:, :stop] -= null @ np.linalg.solve(null[aliased], table[aliased, :stop])
            table[aliased, :stop] = 0
        return table

    def dense_coefficients(self) -> Estimates:
        """The coefficients of `design.columns`."""
        table, size = self.uncentred[: len(self.kept)], len(self.kept)
        shares = sparse().csr_array((size, self.groups.size)) if self.groups.size else None
        return Estimates(table[:, 0], table[:, self.directions], np.where(self.kept, 0, 1e200)[:, None], shares)

    def coefficients(self) -> Estimates:
        """All the coefficients, in the order of `design.names`."""
        design, dense = self.design, self.dense_coefficients()
        if design.absorbs:
            return dense[1:]
        if not self.groups.size:
            return dense
        codes, place, means = design.level_codes, design.level_place, design.levels_are_means
        table = self.uncentred[len(dense) + codes, : self.directions.stop]
        if means:
            table += self.uncentred[place, : self.directions.stop]
        levels = Estimates.sure(table[:, 0], table[:, 1:], self.groups.members(codes))
        return Estimates.stacked([dense[:place], levels, dense[place + means :]])
