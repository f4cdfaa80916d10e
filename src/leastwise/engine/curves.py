"""The curves that a design's smooths make, and what a solution says of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.splines import Spline
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError
from leastwise.formula import Term, Variable
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.elimination import row_triangle

MAX_CURVES = 60
STRAIGHT = 1.01  # Effective degrees of freedom.


class Curve(NamedTuple):
    """A smooth makes one; or one for each level or contrast of what it is crossed with."""

    name: str
    term: Term
    variable: Variable
    spline: Spline
    columns: list[int]  # Its line, and then those that bend.

    @property
    def bends(self) -> list[int]:
        return self.columns[1:]

    def edf(self, solution: Solution) -> float:
        return float((solution.kept - solution.shrinkage)[self.columns].sum())

    def hypotheses(self, solution: Solution, count: int = 0) -> Array:
        """What a test of it holds at zero, as weights on the columns: the shapes that its penalty spares most.

        Unless `count` is given, they are as many as Σ f(2 - f), for the share f of each that is spared.
        See Wood (2013), Biometrika 100, 221-228.
        """
        assert solution.penalty is not None
        own = [at for at in self.columns if solution.kept[at]]
        triangle = row_triangle(solution.root[own])
        taken, shapes = np.linalg.eigh(triangle.T @ solution.penalty[np.ix_(own, own)] @ triangle)
        count = min(count, len(own)) or max(math.ceil((1 - np.square(taken)).sum() - 0.05), 1)
        weights = np.zeros((count, len(solution.kept)))
        weights[:, own] = np.linalg.solve(triangle.T, shapes[:, :count]).T
        return weights


def curves_of(design: Design) -> list[Curve]:
    found: dict[Any, Curve] = {}
    for at, column in enumerate(design.columns if design.formula.smooths else ()):
        for variable, _ in column.numbers:
            if variable.is_smooth and (spline := variable.spline):
                key = column.term, column.contrasts, frozenset(own for own in column.numbers if own[0] != variable)
                name = column.name.replace(f"{variable.label}[1]", variable.label)
                found.setdefault(key, Curve(name, column.term, variable, design.learned[spline], [])).columns.append(at)
    if len(found) > MAX_CURVES:
        raise LeastwiseError(f"The model has {len(found)} smooth curves, and the limit is {MAX_CURVES}. Use ns(x, 4).")
    return list(found.values())


def hypotheses_on(solution: Solution, terms: Sequence[Term], weights: Array) -> Array:
    """For a test of some terms, the rows of `weights` that are their columns; but for a curve, its `hypotheses`."""
    curves = [curve for curve in curves_of(solution.design) if curve.term in terms]
    curved = {curve.term for curve in curves}
    plain = weights[solution.design.columns_of([term for term in terms if term not in curved])]
    return np.vstack([plain, *(curve.hypotheses(solution) for curve in curves)])
