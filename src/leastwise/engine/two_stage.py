"""Two-stage least squares, from the cross-products of one wide design: the predictors, and then the instruments."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram
from leastwise.design.structure import Structure, structure_of
from leastwise.engine.precision import precise_gram
from leastwise.engine.solution import Solution
from leastwise.engine.solve import SUM_ROUNDING, Equations
from leastwise.errors import LeastwiseError
from leastwise.formula import Expression, Formula, Term, term_label
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.wording import counted, listed

_TOLERANCE = 1e-10


@lru_cache(maxsize=256)
def _with_terms(formula: Formula, terms: tuple[Term, ...]) -> Formula:
    return replace(formula, terms=terms, instrumented=(), instruments=())


def widened(formula: Formula, numeric: frozenset[str]) -> tuple[Formula, set[Expression]]:
    """The formula with its instruments as terms; and the atoms whose centring would change one of the stages."""
    exogenous = tuple(term for term in formula.terms if term not in formula.instrumented)
    wide = _with_terms(formula, formula.terms + formula.instruments)
    parts = [
        structure_of(_with_terms(formula, own), numeric)
        for own in (formula.terms, exogenous, exogenous + formula.instruments)
    ]
    if not _codings(parts[2]) <= _codings(structure_of(wide, numeric)):
        raise LeastwiseError(
            "The instruments' factors need their lower terms. Add those, or an intercept, to the predictors."
        )
    return wide, {atom for own in parts for atom, free in zip(own.atoms, own.centrable) if not free}


def _codings(structure: Structure) -> set[object]:
    return {
        (part.term, frozenset((structure.factors[at], full) for at, full in part.full.items()))
        for part in structure.parts
    }


def narrowed(wide: Design, formula: Formula) -> Design:
    """The design without the instruments. Its atoms, factors and columns are the first of the wide one's."""
    structure = structure_of(formula, frozenset(wide.numbers))
    atoms = np.r_[: len(structure.predictor_atoms), len(wide.structure.predictor_atoms) : len(wide.centres)]
    factors = wide.factors[: len(structure.factors)]
    return replace(
        wide, structure=structure, factors=factors, centres=wide.centres[atoms], roundings=wide.roundings[atoms]
    )


def narrowed_gram(gram: Gram, wide: Design, narrow: Design) -> Gram:
    count, places = len(narrow.structure.predictor_atoms), []
    shift = len(wide.structure.predictor_atoms) - count
    for group in narrow.groups:
        cells = prod(narrow.cells(group))
        for feature in narrow.structure.groups[group]:
            monomial = tuple(
                (atom + shift * (atom >= count), power) for atom, power in narrow.structure.features[feature]
            )
            at = wide.structure.groups[group].index(wide.structure.feature_at[monomial])
            places.append(wide.groups[group].start + at * cells + np.arange(cells))
    every = np.concatenate(places)
    return Gram(gram.raw[every[:, None], every])


class TwoStages:
    """`ordinary` has no instruments, `first` has no instrumented columns, and `second` is the fit."""

    def __init__(self, frame: ModelFrame, gram: Gram, formula: Formula) -> None:
        design = self.design = frame.design
        self.instrumented = design.columns_of(formula.instrumented)
        self.instruments = design.columns_of(formula.instruments)
        while not self._solve(gram):
            gram = precise_gram(frame)
        self.gram, kept = gram, self.ordinary.solution.kept
        self.idle = [at for at in self.instruments if not self.first.solution.kept[at]]
        self.instruments = [at for at in self.instruments if at not in self.idle]
        self.instrumented = [at for at in self.instrumented if kept[at]]
        names = listed([term_label(term) for term in formula.instrumented])
        if not self.instrumented:
            raise LeastwiseError(
                f"{names} is determined by the other terms, so there is nothing to instrument. Remove them."
            )
        if (self.second.solution.kept != kept).any():
            usable = counted(len(self.instruments), "usable instrument")
            raise LeastwiseError(
                f"The model is not identified: it has {usable} for {names}. "
                "Each column needs an instrument of its own, related to it and not determined by the other terms."
            )

    def _solve(self, gram: Gram) -> bool:
        """Whether the precision of `gram` is enough."""
        equations, size = Equations(gram, self.design), len(self.design.columns)
        if (stage := equations.eliminated(equations.matrix, self.instrumented)) is None:
            return False
        along = equations.matrix @ stage.root
        ordinary, first = (equations.solved(left_out=own) for own in (self.instruments, self.instrumented))
        second = equations.solved(along @ along.T, self.instruments)
        if not (ordinary and first and second and all(own.suffices(_TOLERANCE) for own in (ordinary, first, second))):
            return False
        self.ordinary, self.first, self.second, self.sweep = ordinary, first, second, equations.sweep
        self.matrix, self.root = rounded(equations.matrix), rounded(stage.root)[:size]
        residual = equations.matrix[-1] * 0.0
        residual[:size], residual[-1] = -second.solution.table[:, 0], 1.0
        self.rss = max(float(rounded(residual[None] @ (equations.matrix @ residual[:, None]))[0, 0]), 0.0)
        self.rss *= not ordinary.exact
        return gram.precise or SUM_ROUNDING * second.cancelled < _TOLERANCE * self.rss

    def own_root(self, solution: Solution) -> Array:
        """Without the directions of absorbed factors."""
        return np.asarray(solution.root[:, solution.root.any(axis=0)])

    def projected(self, columns: Array) -> Array:
        """Combinations of the working columns as the first stage predicts them."""
        return np.asarray(self.root @ (self.root.T @ (self.matrix[:-2, :-2] @ columns)))

    def solution(self, coefficients: Array, root: Array) -> Solution:
        size = len(coefficients)
        return self.sweep.solution(np.column_stack([coefficients, root]), np.zeros((size, 0)), np.ones(size, bool))

    def narrow_solution(self, narrow: Design) -> Solution:
        wide, size = self.second.solution, len(narrow.columns)
        groups = replace(wide.groups, design=narrow) if narrow.absorbs else wide.groups  # type: ignore[type-var]
        return Solution(narrow, wide.table[:size], wide.kept[:size], groups)
