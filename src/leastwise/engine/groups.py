"""Effects that a solution holds group by group, rather than as columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leastwise.design.crossings import largest_first
from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.engine.absorption import Links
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

    def shares(self, rows: Rows) -> Any:
        """The same, with each of the groups that a row is in."""
        return self.members(self.codes(rows))

    @property
    def columns(self) -> int:
        """How many independent columns they stand for, besides a constant."""
        return self.rank

    @property
    def unseen(self) -> Array | None:
        """If set, a quantity's error is known only if its shares of the groups are orthogonal to this."""
        return None

    def average(self, effects: Array) -> Array | float:
        """Of the absorbed effects that the fitted rows have, under their weights."""
        return 0.0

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
        return FactorEffects(design, effects_under(design, means, columns), variance, means)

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
        return rows.held[0]

    def members(self, codes: Array | None) -> Any:
        assert codes is not None
        return indicators(codes, self.size)

    def variance_at(self, codes: Array | None) -> Array:
        assert codes is not None
        return np.asarray(self.variance.take(codes))

    def can_estimate(self, rows: Rows) -> Array:
        """A level needs some weight, as in a fold that has any of its rows."""
        codes = rows.held[0]
        return np.asarray((self.variance[codes] > 0) | (codes == self.design.eliminated_factor.reference))

    def at(self, effects: Array | float) -> Self:
        table = self.table.copy()
        table[:, 0] = effects
        return replace(self, table=table)


@dataclass(frozen=True, kw_only=True)
class AbsorbedEffects(FactorEffects):
    """Any number of factors, one after another. The largest is held as an eliminated factor is.

    The others' errors, where they are few enough, are the solution's last directions, which move no column.
    """

    weights: Array
    links: Links
    further: int  # Those directions.
    unsolved: Array | None  # Without them, a random move of the other factors that the largest best cancels.

    @property
    def terms(self) -> tuple[Term, ...]:
        return ()

    @property
    def rank(self) -> int:
        return self.links.rank - self.further

    @property
    def columns(self) -> int:
        return self.links.rank - 1

    @property
    def unseen(self) -> Array | None:
        return self.unsolved

    def codes(self, rows: Rows) -> Array:
        first = largest_first(self.design)[0]
        return np.asarray(rows.groups[first] + self.design.held[first].start)

    def shares(self, rows: Rows) -> Any:
        return rows.members(rows.ones, np.arange(rows.size), rows.size)

    def average(self, effects: Array) -> Array:
        return np.asarray(self.weights @ effects / self.weights[self.design.held[0]].sum())

    def can_estimate(self, rows: Rows) -> Array:
        """Its levels must have had rows, and be linked by them."""
        total = np.zeros((rows.size, self.links.null.shape[1] + 1))
        for codes, span in zip(rows.groups, self.design.held):
            total[:, :-1] += self.links.null[span].take(codes, axis=0)
            total[:, -1] += self.weights[span].take(codes) == 0
        return np.asarray((np.abs(total) < 1e-6).all(axis=1))


def effects_under(design: Design, means: Real, columns: Real) -> Array:
    """The groups' table, for the solution whose table is `columns`."""
    raw = design.to_raw(columns)
    raw[design.structure.outcome, 0] = -1
    return np.asarray(rounded(means @ -raw) if isinstance(means, DD) else product_with_zeros(means, -raw))
