"""What follows from a formula once its factors are known, before any level or value is."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, product
from math import prod
from typing import NamedTuple, TypeAlias

from leastwise.design.expressions import degree_to_learn, monomials
from leastwise.errors import LeastwiseError
from leastwise.formula import Expression, Formula, Term, Variable, term_label

MAX_COLUMNS, MAX_CROSSED_FACTORS = 5_000, 6

Monomial: TypeAlias = tuple[tuple[int, int], ...]  # Atoms with their powers. The constant is ().
Group: TypeAlias = tuple[int, ...]  # Factors, in order.


class Part(NamedTuple):
    """A run of a term's columns in which each factor has one coding."""

    term: Term
    full: dict[int, bool]  # For each factor in it: a column for every level, or contrasts?
    features: dict[tuple[int, ...], int]  # For each choice of a column from each numeric variable.


class Structure:
    """Features are ordered: bare columns, then calculated ones, then the constant."""

    def __init__(self, formula: Formula, numeric: frozenset[str]) -> None:
        self.formula = formula
        self.factors = [
            v for v in formula.variables if v.kind == "factor" or (v.kind == "auto" and v.columns[0] not in numeric)
        ]
        self.factor_at = {variable: at for at, variable in enumerate(self.factors)}
        self.atoms: list[Expression] = []
        by_term = self._expand_terms()
        self.predictor_atoms = self.atoms.copy()
        self.atoms += filter(None, (formula.offset, formula.outcome.expression))
        *offset, outcome = (((at, 1),) for at in range(len(self.predictor_atoms), len(self.atoms)))
        distinct = dict.fromkeys([*(m for columns in by_term.values() for m in columns.values()), *offset, outcome, ()])
        self.features = sorted(distinct, key=lambda monomial: (not monomial, not self._is_bare(monomial)))
        self.feature_at = {monomial: at for at, monomial in enumerate(self.features)}
        self.outcome, self.one = self.feature_at[outcome], len(self.features) - 1
        self.offset = self.feature_at[offset[0]] if offset else None
        self.bare = [monomial[0][0] for monomial in self.features if self._is_bare(monomial)]
        self.parts = self._code_terms(by_term)
        self.to_learn: dict[Expression, int] = {}  # What `center`, `scale` and `poly` act on, and to what degree.
        for whole in (*self.atoms, *(variable.expression for variable in self.factors)):
            for inner in whole.walk():
                if (degree := degree_to_learn(inner)) is not None:
                    self.to_learn[inner.operands[0]] = max(degree, self.to_learn.get(inner.operands[0], 0))

        self.splines: dict[Expression, list[int]] = {}  # The atoms that are each one's columns.
        for at, whole in enumerate(self.atoms):
            if whole.kind == "basis":
                self.splines.setdefault(whole.operands[0], []).append(at)

        # The features that are summed within the cells of each set of factors.
        self.groups: dict[Group, list[int]] = {(): list(range(len(self.features)))}
        for part in self.parts:
            if part.full:
                known = self.groups.get(group := tuple(sorted(part.full)), [self.one])
                self.groups[group] = list(dict.fromkeys([*known, *part.features.values()]))
        self.tallies = self._plan_tallies()
        self.width = len(self.features) + len(self.factors) + sum(map(len, self.tallies.values())) // 2

        spans: dict[Monomial, list[set[int]]] = {}
        for term, columns in by_term.items():
            for monomial in columns.values():
                spans.setdefault(monomial, []).append(set(self.factors_of(term)))
        self.has_constant = () in spans
        self.centrable = [True] * len(self.predictor_atoms) + [False] * len(offset) + [self.has_constant]
        # Shifting an atom changes nothing if every term that holds it comes with the same term one power lower.
        for monomial, groups in spans.items():
            for atom, _ in monomial:
                below = spans.get(lowered(monomial, atom), [])
                self.centrable[atom] &= all(any(group <= other for other in below) for group in groups)

    def factors_of(self, term: Term) -> list[int]:
        return [self.factor_at[variable] for variable in term if variable in self.factor_at]

    def numbers_of(self, term: Term) -> list[Variable]:
        return [variable for variable in term if variable not in self.factor_at]

    def size_of(self, variable: Variable) -> int:
        return self.formula.size_of(variable) or 1

    def _is_bare(self, monomial: Monomial) -> bool:
        return len(monomial) == 1 and monomial[0][1] == 1 and self.atoms[monomial[0][0]].kind == "column"

    def _expand_terms(self) -> dict[Term, dict[tuple[int, ...], Monomial]]:
        terms = self.formula.terms
        require_few_columns(sum(prod(map(self.size_of, term)) for term in terms))
        atom_at: dict[Expression, int] = {}
        by_term: dict[Term, dict[tuple[int, ...], Monomial]] = {term: {} for term in terms}
        for term in terms:
            for choice in product(
                *(enumerate(monomials(variable, self.size_of(variable))) for variable in self.numbers_of(term))
            ):
                powers = sum((column for _, column in choice), Counter[Expression]())
                monomial = sorted((atom_at.setdefault(atom, len(atom_at)), power) for atom, power in powers.items())
                by_term[term][tuple(at for at, _ in choice)] = tuple(monomial)
        self.atoms += atom_at
        return by_term

    def _code_terms(self, by_term: dict[Term, dict[tuple[int, ...], Monomial]]) -> list[Part]:
        """Give each term what the terms before it do not span yet, coded as statsmodels would."""
        parts, spanned = [], set[tuple[frozenset[Variable], frozenset[int]]]()
        for term, columns in by_term.items():
            factors, numbers = self.factors_of(term), frozenset(self.numbers_of(term))
            if len(factors) > MAX_CROSSED_FACTORS:
                raise LeastwiseError(
                    f"{term_label(term)} crosses {len(factors)} factors, and the limit is {MAX_CROSSED_FACTORS}. "
                    "Combine some of them into one column."
                )
            features = {choice: self.feature_at[monomial] for choice, monomial in columns.items()}
            if self.formula.every_level:
                parts.append(Part(term, dict.fromkeys(factors, True), features))
                continue
            subsets = [subset for size in range(len(factors) + 1) for subset in combinations(factors, size)]
            fresh = [subset for subset in subsets if (numbers, frozenset(subset)) not in spanned]
            spanned.update((numbers, frozenset(subset)) for subset in fresh)
            parts += [Part(term, full, features) for full in _merged([dict.fromkeys(s, False) for s in fresh])]
        require_few_columns(len(parts))
        return parts

    def _plan_tallies(self) -> dict[Group, dict[tuple[int, int], int]]:
        """For each set of factors, the pairs of features whose products are summed by cell, numbered."""
        tallies: dict[Group, dict[tuple[int, int], int]] = {
            (at,): {(self.one, self.one): 0} for at in range(len(self.factors))
        }
        for a, b in combinations_with_replacement(self.groups, 2):
            if union := tuple(sorted({*a, *b})):
                pairs = tallies.setdefault(union, {(self.one, self.one): 0})
                for i, j in product(self.groups[a], self.groups[b]):
                    pairs.setdefault((min(i, j), max(i, j)), len(pairs))
        return tallies


structure_of = lru_cache(maxsize=64)(Structure)


def lowered(monomial: Monomial, atom: int) -> Monomial:
    return tuple((at, power - (at == atom)) for at, power in monomial if (at, power) != (atom, 1))


def require_few_columns(count: int, advice: str = "Use fewer terms.") -> None:
    if count > MAX_COLUMNS:
        raise LeastwiseError(f"The model has {count:,} columns, and the limit is {MAX_COLUMNS:,}. {advice}")


def _merged(codings: list[dict[int, bool]]) -> list[dict[int, bool]]:
    """A run of columns, and the same run times one more factor's contrasts, make that factor's full coding."""
    for (at, short), (_, long) in combinations(enumerate(codings), 2):
        if len(long) == len(short) + 1 and short.items() <= long.items():
            long[(long.keys() - short.keys()).pop()] = True
            return _merged(codings[:at] + codings[at + 1 :])
    return codings
