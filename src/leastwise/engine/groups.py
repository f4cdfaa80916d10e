"""Effects that a solution holds group by group, rather than as columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.formula import Term
from leastwise.numerics.doubledouble import DD, Array, Real, rounded
from leastwise.numerics.sums import indicators, product_with_zeros


class GroupEffects:
    """None at all. Code outside the engine asks these questions, and never which kind it has."""

    @property
    def terms(self) -> tuple[Term, ...]:
        """Those of the formula that these effects stand for."""
        return ()

    @property
    def size(self) -> int:
        return 0

    @property
    def rank(self) -> int:
        return 0

    def part(self, columns: Any) -> Array | None:
        """Groups by these columns of `Solution.table`."""
        return None

    def codes(self, rows: Rows) -> Array | None:
        """Each row's group."""
        return None

    def members(self, codes: Array | None) -> Any:
        """A sparse matrix of rows by groups."""
        return None

    def variance_at(self, codes: Array | None) -> Array | float:
        """What each row's group adds to the variance of its prediction, at a dispersion of 1."""
        return 0.0

    def can_estimate(self, rows: Rows) -> Array | bool:
        return True

    def at(self, effects: Array | float) -> GroupEffects:
        return self


NO_GROUPS = GroupEffects()


@dataclass(frozen=True)
class FactorEffects(GroupEffects):
    """The eliminated factor. A level's effect is its mean outcome, less its means of the columns times their slopes."""

    design: Design
    table: Array  # Levels by the columns of `Solution.table`.
    variance: Array  # One over each level's weight; zero for the reference and for no weight.
    means: Real | None = None  # Levels by raw columns. Mostly zeros beside another factor, so it is what gets saved.

    @staticmethod
    def of(design: Design, means: Real, variance: Array, columns: Real) -> FactorEffects:
        """For the solution whose table is `columns`."""
        raw = design.to_raw(columns)
        raw[design.structure.outcome, 0] = -1
        table = rounded(means @ -raw) if isinstance(means, DD) else product_with_zeros(means, -raw)
        return FactorEffects(design, table, variance, means)

    @property
    def terms(self) -> tuple[Term, ...]:
        return ((self.design.eliminated_factor.variable,),)

    @property
    def size(self) -> int:
        return len(self.variance)

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.variance))

    def part(self, columns: Any) -> Array:
        return np.asarray(self.table[:, columns])

    def codes(self, rows: Rows) -> Array:
        return rows.group_codes

    def members(self, codes: Array | None) -> Any:
        assert codes is not None
        return indicators(codes, self.size)

    def variance_at(self, codes: Array | None) -> Array:
        assert codes is not None
        return np.asarray(self.variance.take(codes))

    def can_estimate(self, rows: Rows) -> Array:
        """A level needs some weight, as in a fold that has any of its rows."""
        codes = rows.group_codes
        return np.asarray((self.variance[codes] > 0) | (codes == self.design.eliminated_factor.reference))

    def at(self, effects: Array | float) -> FactorEffects:
        table = self.table.copy()
        table[:, 0] = effects
        return replace(self, table=table)
