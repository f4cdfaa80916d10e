"""Gelbach's exact split of a crude coefficient less the adjusted one: Journal of Labor Economics 34 (2016), 509-543.

A term's share is the sum, over its columns, of the column's coefficient in the whole model times the variable's
coefficient in the crude regression of that column.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.solution import Solution
from leastwise.formula import Term
from leastwise.numerics.doubledouble import Array, rounded


class CrudeSlope(NamedTuple):
    value: float
    squares: float  # Its classical variance, times its degrees of freedom.
    scores: Callable[[Rows], Array]  # Each row's part in its error, and then in that of each set of terms' share.


class Crude:
    """The least-squares model of one column's term alone, on the same rows, as weights on the raw columns."""

    def __init__(self, solution: Solution, gram: Gram, column: int) -> None:
        design, one = solution.design, solution.design.structure.one
        self.solution, self.products = solution, rounded(gram.raw)
        self.by_group = None if gram.by_group is None else rounded(gram.by_group)
        self.columns = design.to_raw(np.linalg.inv(design.uncentring))  # The user's.
        siblings = design.columns_of([design.columns[column].term])
        own = [column, *(at for at in siblings if at != column and solution.kept[at])]
        self.basis = self.columns[:, own].copy()
        if design.structure.has_constant:  # The crude model's intercept takes up any constant in the columns.
            self.columns[one] = self.basis[one] = 0
            if not design.constant[own].any():
                self.basis = np.column_stack([self.basis, np.eye(design.raw_size)[one]])
        self.inverse = np.linalg.inv(self.basis.T @ self.products @ self.basis)
        self.probe = self.basis @ self.inverse[0]  # A column's weighted product with it is its crude coefficient.

    def shares(self, coefficients: Estimates, sets: list[list[Term]]) -> Estimates:
        """Each set's coefficients, times the crude coefficient of their columns."""
        design = self.solution.design
        weights = (self.columns.T @ (self.products @ self.probe))[[bool(column.name) for column in design.columns]]
        if self.by_group is not None:
            weights = np.insert(weights, design.level_place, (self.by_group @ self.probe)[design.level_codes])
        weights[~coefficients.estimable] = 0
        members = ([at for term in terms for at in design.terms[term]] for terms in sets)
        return Estimates.stacked([coefficients[own].combined(weights[None, own]) for own in members])

    def slope(self, sets: list[list[Term]]) -> CrudeSlope:
        """A share is also the crude coefficient of that set's part of the fit, and varies as such."""
        design, theta, probe = self.solution.design, self.solution.uncentred[:, 0], self.probe
        outcome = np.eye(design.raw_size)[design.structure.outcome]
        parts = np.column_stack([outcome, *(self.columns[:, at] @ theta[at] for at in map(design.columns_of, sets))])
        totals, group_parts = self.products @ parts, None
        if self.by_group is not None:
            holders = [False, *(design.eliminated_term in terms for terms in sets)]
            group_parts = np.outer(theta[len(design.columns) :], holders)
            totals += self.by_group.T @ group_parts
        residuals = parts - self.basis @ (self.inverse @ (self.basis.T @ totals))

        def scores(rows: Rows) -> Array:
            errors = rows.times(residuals, group_parts)
            errors[0] -= rows.offset
            return np.asarray(errors * rows.each_weighted(rows.times(probe[:, None])[0]))

        squares = self.inverse[0, 0] * (residuals[:, 0] @ self.products @ residuals[:, 0])
        return CrudeSlope(float(probe @ totals[:, 0]), float(squares), scores)
