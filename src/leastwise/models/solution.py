"""A solved model as linear maps: from any row or sum of rows to its estimate, error and estimability."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.models.estimates import Estimates
from leastwise.numerics.doubledouble import Array, Real, rounded
from leastwise.numerics.sums import indicators, sparse


@dataclass(frozen=True)
class Point:
    """Coefficients, or a step between two sets of them: of the working columns, and of the eliminated levels."""

    dense: Array
    levels: Array | float = 0.0

    def __add__(self, other: Point) -> Point:
        return Point(self.dense + other.dense, self.levels + other.levels)

    def __sub__(self, other: Point) -> Point:
        return Point(self.dense - other.dense, self.levels - other.levels)

    def __mul__(self, length: float) -> Point:
        return Point(self.dense * length, self.levels * length)


@dataclass(frozen=True)
class Solution:
    """The columns of `working` and `by_level` are: the coefficients; `rank` directions that are orthonormal
    under the fitted weights; and a direction for each aliased column, along which no fitted value moves."""

    design: Design
    working: Real
    kept: Array  # Whether each working column is not aliased.
    by_level: Array | None = None
    level_variance: Array | None = None  # One over each level's weight; zero for the reference and for no weight.

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.kept))

    @property
    def total_rank(self) -> int:
        return self.rank + (0 if self.level_variance is None else int(np.count_nonzero(self.level_variance)))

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
        """The working columns' loadings on the directions."""
        return np.asarray(rounded(self.working)[:, self.directions])

    @property
    def point(self) -> Point:
        return Point(rounded(self.working)[:, 0], 0.0 if self.by_level is None else self.by_level[:, 0])

    @cached_property
    def raw(self) -> Array:
        return np.asarray(self.design.to_raw(rounded(self.working)))

    def project(self, rows: Rows, columns: Any = slice(None)) -> Array:
        return rows.times(self.raw[:, columns], None if self.by_level is None else self.by_level[:, columns])

    def predictor(self, rows: Rows) -> Array:
        """The linear predictor, less the outcome's centre."""
        return np.asarray(self.project(rows, slice(1))[0])

    def spread(self, rows: Rows, loading: Array) -> Array:
        """Each row's leverage at weight 1, from its projection on the directions."""
        total: Array = np.einsum("ij,ij->j", loading, loading)
        if self.level_variance is not None:
            total += self.level_variance.take(rows.levels)
        return total

    def can_estimate(self, rows: Rows) -> Array:
        """Whether each row keeps to the relations among the aliased columns, at a level that had weight."""
        known = np.ones(rows.size, bool)
        if not self.kept.all():
            known &= (np.abs(self.project(rows, self.aliases)) <= 1).all(axis=0)
        if self.level_variance is not None:
            known &= (self.level_variance[rows.levels] > 0) | (rows.levels == self.design.eliminated_factor.reference)
        return known

    def at_rows(self, rows: Rows) -> Estimates:
        levels = None if self.by_level is None else indicators(rows.levels, len(self.by_level))
        return self._estimates(self.project(rows).T, 1.0, levels)

    def at_sums(self, raw: Array, levels: Any) -> Estimates:
        """The estimates of weighted sums of rows, given as their sums of raw columns and of level indicators."""
        table, count = raw @ self.raw, raw[:, self.design.structure.one]
        if self.by_level is None:
            return self._estimates(table, count, None)
        levels = sparse().csr_array(levels)
        return self._estimates(table + levels @ self.by_level, count, levels)

    def _estimates(self, table: Array, count: Any, levels: Any) -> Estimates:
        value = table[:, 0] + count * self.design.outcome_centre
        return Estimates(value, table[:, self.directions], table[:, self.aliases], levels)

    def at(self, point: Point) -> Solution:
        """The same directions at other coefficients."""
        working, by_level = self.working.copy(), None if self.by_level is None else self.by_level.copy()
        working[:, 0] = point.dense
        if by_level is not None:
            by_level[:, 0] = point.levels
        return replace(self, working=working, by_level=by_level)

    def at_zero(self) -> Solution:
        return self.at(Point(np.zeros(len(self.kept))))

    def moved(self, along: Array) -> Solution:
        """The coefficients moved by `along` on the directions, in the precision that they have."""
        levels = 0.0 if self.by_level is None else self.by_level[:, self.directions] @ along
        return self.at(Point(self.working[:, 0] + self.root @ along, self.point.levels + levels))

    @cached_property
    def uncentred(self) -> Array:
        """`working` in the user's columns, above `by_level`, with the aliased coefficients held at zero."""
        design, shifted = self.design, self.working.copy()
        shifted[:, 0] += design.outcome_centre * design.constant
        table: Array = rounded(design.uncentring @ shifted)
        if self.by_level is not None:
            table = np.vstack([table, self.by_level])
        aliased, stop = np.flatnonzero(~self.kept), self.directions.stop
        if table[aliased, :stop].any():
            null = table[:, stop:] / np.abs(table[aliased, stop:]).max(axis=0)
            table[:, :stop] -= null @ np.linalg.solve(null[aliased], table[aliased, :stop])
            table[aliased, :stop] = 0
        return table

    def dense_coefficients(self) -> Estimates:
        """The coefficients of `design.columns`."""
        table, size = self.uncentred[: len(self.kept)], len(self.kept)
        levels = None if self.by_level is None else sparse().csr_array((size, len(self.by_level)))
        return Estimates(table[:, 0], table[:, self.directions], np.where(self.kept, 0, 1e200)[:, None], levels)

    def coefficients(self) -> Estimates:
        """All the coefficients, in the order of `design.names`."""
        design, dense = self.design, self.dense_coefficients()
        if self.by_level is None:
            return dense
        codes, place, means = design.level_codes, design.level_place, design.levels_are_means
        table = self.uncentred[len(dense) + codes, : self.directions.stop]
        if means:
            table += self.uncentred[place, : self.directions.stop]
        levels = Estimates.sure(table[:, 0], table[:, 1:], indicators(codes, len(self.by_level)))
        return Estimates.stacked([dense[:place], levels, dense[place + means :]])
