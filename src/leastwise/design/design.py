"""Everything that was learnt about a model's columns, frozen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise, product
from math import comb, prod
from typing import Any

import numpy as np

from leastwise.design.coding import Coefficient, Contrast, Factor, coefficients_of, express
from leastwise.design.grouping import Grouping
from leastwise.design.structure import Group, Monomial, Part, Structure
from leastwise.formula import Expression, Formula, Term, term_columns
from leastwise.numerics.doubledouble import Array, Real, rounded, zeros
from leastwise.sources import Column
from leastwise.sources.mending import Mending

ELIMINATE_ABOVE = 100  # Levels.


@dataclass(frozen=True, eq=False)
class Design:
    structure: Structure
    numbers: Mapping[str, Column]  # The numeric columns that the formula reads.
    texts: Mapping[str, Column]  # And the others, whose levels are in `factors`.
    factors: tuple[Factor, ...]
    learned: Mapping[Expression, Any]  # As `evaluate` takes it.
    centres: Array  # What is subtracted from each atom.
    roundings: Array  # The rounding error in each atom that centring hides.
    may_eliminate: bool = True
    groupings: tuple[Grouping, ...] = ()  # One for each of the formula's.
    sides: tuple[Design, ...] = ()  # The columns of each random term.
    mending: Mending = field(default_factory=Mending)  # What was done to the table, and is done to new rows.

    @property
    def formula(self) -> Formula:
        return self.structure.formula

    @property
    def formats(self) -> dict[str, Column]:
        """How each column was read, which is how it is read in new rows."""
        return {**self.texts, **self.numbers}

    @property
    def outcome_centre(self) -> float:
        return float(self.centres[-1])

    @cached_property
    def eliminated(self) -> int | None:
        """The largest factor that is in no interaction, if it is large."""
        large = [at for at, factor in enumerate(self.factors) if len(factor.levels) > ELIMINATE_ABOVE]
        crossed = {variable for term in self.formula.terms if large and len(term) > 1 for variable in term}
        free = [at for at in large if (variable := self.factors[at].variable) not in crossed and not variable.sum_coded]
        return max(free, key=lambda at: len(self.factors[at].levels)) if free and self.may_eliminate else None

    @property
    def eliminated_factor(self) -> Factor:
        assert self.eliminated is not None
        return self.factors[self.eliminated]

    @property
    def eliminated_term(self) -> Term | None:
        return None if self.eliminated is None else (self.eliminated_factor.variable,)

    @property
    def absorbs(self) -> bool:
        return bool(self.formula.absorbed)

    @cached_property
    def held(self) -> list[slice]:
        """Effects that are held by group, and not as columns: where each factor's lie among them all."""
        sizes = [grouping.size for grouping in self.groupings] if self.absorbs else []
        sizes += [] if self.eliminated is None else [len(self.eliminated_factor.levels)]
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @property
    def grouping_labels(self) -> list[str]:
        return [grouping.label("^" if self.absorbs else ":") for grouping in self.groupings]

    def cells(self, group: Group) -> tuple[int, ...]:
        return tuple(len(self.factors[at].levels) for at in group)

    def count_columns(self, part: Part) -> int:
        return len(part.features) * prod(len(self.factors[at].levels) - (not full) for at, full in part.full.items())

    @cached_property
    def groups(self) -> dict[Group, slice]:
        """Where each group's raw columns lie: feature by feature, and within a feature cell by cell."""
        features = {g: features for g, features in self.structure.groups.items() if g != (self.eliminated,)}
        ends = list(accumulate((len(features[g]) * prod(self.cells(g)) for g in features), initial=0))
        return {group: slice(start, end) for group, start, end in zip(features, ends, ends[1:])}

    @property
    def raw_size(self) -> int:
        return int(next(reversed(self.groups.values())).stop)

    @cached_property
    def _listing(self) -> tuple[list[Coefficient], int, bool]:
        return _list_columns(self.structure, self.factors, self.eliminated)

    @property
    def columns(self) -> list[Coefficient]:
        """All but the eliminated factor's. Where a held factor stands in for the intercept, that is nameless."""
        return self._listing[0]

    @property
    def level_place(self) -> int:
        """Where among `columns` the eliminated factor's coefficients belong."""
        return self._listing[1]

    @property
    def levels_are_means(self) -> bool:
        """Whether the eliminated factor has a coefficient for every level, and takes the nameless intercept's place."""
        return self._listing[2]

    @property
    def level_codes(self) -> Array:
        """The eliminated factor's levels that have a coefficient."""
        factor = self.eliminated_factor
        return np.delete(np.arange(len(factor.levels)), [] if self.levels_are_means else factor.reference)

    @cached_property
    def names(self) -> list[str]:
        names = [column.name for column in self.columns if column.name]
        if self.eliminated is not None:
            factor = self.eliminated_factor
            prefix = factor.variable.label + ("[" if self.levels_are_means else "[T.")
            levels = [f"{prefix}{factor.levels[code]}]" for code in self.level_codes.tolist()]
            names[self.level_place : self.level_place] = levels
        return names

    @cached_property
    def terms(self) -> dict[Term, range]:
        """Where among all the coefficients each term's lie."""
        counts = dict.fromkeys(self.formula.terms, 0)
        for part in self.structure.parts:
            counts[part.term] += self.count_columns(part) if part.term or not self.absorbs else 0
        ends = list(accumulate(counts.values(), initial=0))
        return {term: range(start, end) for term, start, end in zip(counts, ends, ends[1:])}

    def with_levels(self, values: Array) -> Array:
        """Coefficients of `columns` as coefficients of `names`, where the eliminated factor's levels do not differ."""
        if self.eliminated is None:
            return values
        place, means = self.level_place, self.levels_are_means
        return np.concatenate(
            [values[:place], np.full(len(self.level_codes), values[place] if means else 0.0), values[place + means :]]
        )

    def is_numeric(self, column: str) -> bool:
        """A column that is also a factor, as in C(year) + state:year, can be set only to its levels."""
        return column in self.numbers and all(factor.column != column for factor in self.factors)

    def is_tied(self, factor: Factor) -> bool:
        """Whether a column of the factor is also used as a number or in a random term, which must change with it."""
        if not factor.column and not factor.is_comparison:  # A season is compared at the same point of any trend.
            return False
        others = [own.variable.expression for own in self.factors if own.variable.equals and not factor.is_comparison]
        used = {name for atom in (*self.structure.predictor_atoms, *others) for name in atom.columns}
        return bool(used & {*factor.variable.columns}) or factor.column in term_columns(*self.formula.random_slopes)

    def is_date(self, column: str) -> bool:
        return self.numbers[column].kind == "date"

    def factor_of(self, column: str) -> Factor:
        return min((factor for factor in self.factors if factor.column == column), key=lambda own: own.is_comparison)

    def columns_of(self, terms: Sequence[Term]) -> list[int]:
        wanted = set(terms)
        return [at for at, column in enumerate(self.columns) if column.term in wanted]

    @cached_property
    def _coding(self) -> Array:
        """The raw column of each working one; or a matrix, if Sum coding mixes several or two terms share one."""
        entries = [(raw, at, sign) for at, column in enumerate(self.columns) for raw, sign in self._raw_parts(column)]
        if len(entries) == len(self.columns) == len({raw for raw, _, _ in entries}):
            return np.array([raw for raw, _, _ in entries], np.intp)
        matrix = np.zeros((self.raw_size, len(self.columns)))
        raws, ats, signs = zip(*entries)
        matrix[raws, ats] = signs
        return matrix

    def _raw_parts(self, column: Coefficient) -> list[tuple[int, int]]:
        if not column.contrasts:
            return [(column.feature, 1)]
        group = tuple(contrast.factor for contrast in column.contrasts)
        parts = [(self.structure.groups[group].index(column.feature), 1)]
        for (_, level, minus), size in zip(column.contrasts, self.cells(group)):
            signs = dict.fromkeys(range(size) if level < 0 else [level], 1) | ({minus: -1} if minus >= 0 else {})
            parts = [(cell * size + code, sign * own) for cell, sign in parts for code, own in signs.items()]
        return [(self.groups[group].start + cell, sign) for cell, sign in parts]

    def to_working(self, raw: Real, absolute: bool = False) -> Real:
        """Sums over raw columns, along the first axis, as sums over working ones."""
        coding = self._coding
        return raw[coding] if coding.ndim == 1 else (np.abs(coding.T) if absolute else coding.T) @ raw

    def column_squares(self, raw: Real) -> Array:
        """Each working column's sum of squares, from the raw columns' cross-products."""
        return np.asarray(self.to_working(rounded(raw).diagonal()[:, None], absolute=True)[:, 0])

    def to_raw(self, weights: Real) -> Real:
        """Weights on working columns, along the first axis, as weights on raw ones."""
        if self._coding.ndim == 2:
            return self._coding @ weights
        raw = zeros((self.raw_size, *weights.shape[1:]), weights)
        raw[self._coding] = weights
        return raw

    def with_offset(self, raw: Array) -> Array:
        """Weights on raw columns whose first column is a linear predictor's, in which an offset has the weight 1."""
        if self.structure.offset is not None:
            raw[self.structure.offset, 0] = 1
        return raw

    @cached_property
    def uncentring(self) -> Array:
        """The user's coefficients from the working ones. To the user, a smooth averages zero over the fitted rows."""
        shifts = self.centres.copy()
        for spline, atoms in self.structure.splines.items():
            if (means := self.learned[spline].means) is not None:
                shifts[atoms] -= means
        return self.shift_matrix(shifts)

    @cached_property
    def constant(self) -> Array:
        """The coefficients that make a column of ones, or zeros if no term provides one."""
        return self._combinations([((), ())])[:, 0] if self.structure.has_constant else np.zeros(len(self.columns))

    def shift_matrix(self, shifts: Array) -> Array:
        """Each column with `shifts` taken off its atoms, as a combination of the unshifted columns."""
        matrix, lower, by_atom = np.eye(len(self.columns)), [], shifts.tolist()
        for at, column in enumerate(self.columns):
            for monomial, weight in _lower_orders(self.structure.features[column.feature], by_atom):
                lower.append((at, weight, (column.contrasts, monomial)))
        number = {key: n for n, key in enumerate(dict.fromkeys(key for _, _, key in lower))}
        combinations = self._combinations(list(number)).T
        for at, weight, key in lower:
            matrix[:, at] += weight * combinations[number[key]]
        return matrix

    def _combinations(self, products: Sequence[tuple[tuple[Contrast, ...], Monomial]]) -> Array:
        """Each product of contrasts and a monomial, in terms of the columns."""
        result, indirect = np.zeros((len(self.columns), len(products))), dict[tuple[int, Group], list[int]]()
        same = {(column.contrasts, column.feature): at for at, column in reversed(list(enumerate(self.columns)))}
        for n, (contrasts, monomial) in enumerate(products):
            feature = self.structure.feature_at[monomial]
            if (contrasts, feature) in same:
                result[same[contrasts, feature], n] = 1
            else:
                indirect.setdefault((feature, tuple(contrast.factor for contrast in contrasts)), []).append(n)
        for (feature, group), wanted in indirect.items():
            spanning = (p for p in self.structure.parts if {*group} <= {*self.structure.factors_of(p.term)})
            part, choice = next((p, c) for p in spanning for c, found in p.features.items() if found == feature)
            numbers = frozenset(zip(self.structure.numbers_of(part.term), choice))
            basis = [at for at, column in enumerate(self.columns) if column.numbers == numbers]
            targets = [products[n][0] for n in wanted]
            result[np.ix_(basis, wanted)] = express(targets, [self.columns[at] for at in basis], self.factors)
        return result

    def sum_coding(self) -> Array:
        """The coefficients that Sum coding would give, from the actual ones. Type 3 tests are about those."""

        def sum_coded(factor: Factor) -> Factor:
            return Factor(replace(factor.variable, sum_coded=True, reference=None), factor.levels)

        factors = tuple(
            factor if at == self.eliminated else sum_coded(factor) for at, factor in enumerate(self.factors)
        )
        summed = replace(self, factors=factors, may_eliminate=self.eliminated is not None).columns
        coding = np.eye(len(self.columns))
        for numbers in {column.numbers for column in summed if column.contrasts}:
            same = [at for at, column in enumerate(summed) if column.numbers == numbers]
            targets = [self.columns[at].contrasts for at in same]
            coding[np.ix_(same, same)] = express(targets, [summed[at] for at in same], factors)
        return coding

    @cached_property
    def order(self) -> Array:
        """The columns as written, except that each follows the ones that its centring draws on."""
        needs = self.uncentring != 0
        if (np.subtract(*needs.nonzero()) <= 0).all():
            return np.arange(len(needs))
        order: dict[int, None] = {}

        def visit(at: int) -> None:
            for other in np.flatnonzero(needs[:, at]).tolist():
                if other != at and other not in order:
                    visit(other)
            order[at] = None

        for at in range(len(needs)):
            visit(at)
        return np.array(list(order))


@lru_cache(maxsize=4)  # A model is often fitted many times over, as in a simulation.
def _list_columns(
    structure: Structure, factors: tuple[Factor, ...], eliminated: int | None
) -> tuple[list[Coefficient], int, bool]:
    columns, place, full = list[Coefficient](), 0, False
    for part in structure.parts:
        if structure.formula.absorbed and not part.term:
            columns.append(Coefficient("", (), structure.one, (), frozenset()))
        elif eliminated not in part.full:
            columns += coefficients_of(part, structure, factors)
        else:
            place, full = len(columns), part.full[eliminated]
            if full:
                columns.append(Coefficient("", part.term, structure.one, (), frozenset()))
    return columns, place, full


def _lower_orders(monomial: Monomial, shifts: Sequence[float]) -> Iterator[tuple[Monomial, float]]:
    """What multiplying out the shifted atoms adds to the monomial itself."""

    if not any(shifts[atom] for atom, _ in monomial):
        return

    def binomial(atom: int, power: int) -> list[tuple[int, int, float]]:
        powers = range(0 if shifts[atom] else power, power + 1)
        return [(atom, k, comb(power, k) * (-shifts[atom]) ** (power - k)) for k in powers]

    for choice in list(product(*(binomial(*pair) for pair in monomial)))[:-1]:
        yield tuple((atom, k) for atom, k, _ in choice if k), prod(weight for _, _, weight in choice)
