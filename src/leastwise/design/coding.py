"""Factors, their levels and contrasts, and the named columns that they give."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, permutations, product
from typing import NamedTuple

import numpy as np

from leastwise.design.expressions import evaluate
from leastwise.design.structure import Part, Structure
from leastwise.errors import LeastwiseError
from leastwise.formula import COMPARISONS, Expression, Term, Variable
from leastwise.formula.syntax import DATE_PARTS
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, Column
from leastwise.sources.cells.spelling import level_key
from leastwise.wording import provided, quoted, suggestion


@dataclass(frozen=True)
class Factor:
    variable: Variable
    levels: tuple[str, ...]

    @property
    def column(self) -> str | None:
        """The column that holds the levels. One that is calculated, such as I(x > 0) or month(day), has none."""
        return str(self.variable.expression.value) if self.variable.expression.kind == "column" else None

    @property
    def name(self) -> str:
        return self.variable.label if self.variable.equals else self.column or self.variable.label

    @property
    def is_comparison(self) -> bool:
        return bool(self.variable.equals) or self.variable.expression.kind in COMPARISONS

    @property
    def threshold(self) -> dict[str, float]:
        """For a comparison of one column with a number: that column, at that number."""
        for column, limit in permutations(self.variable.expression.operands, 2):
            if column.kind == "column" and not limit.columns:
                return {str(column.value): float(evaluate(limit, {}, {}))}
        return {}

    @property
    def baseline(self) -> int:
        """The level that effects are measured from."""
        return 0 if self.variable.sum_coded else self.reference

    @cached_property
    def reference(self) -> int:
        """The level without a contrast of its own."""
        wanted = self.variable.reference
        if wanted is None:
            return len(self.levels) - 1 if self.variable.sum_coded else 0
        if (at := int(self.find([wanted])[0])) < 0:
            hint = suggestion(wanted, self.levels, "levels")
            raise LeastwiseError(f"{self.variable.label} names {quoted(wanted)}, which no fitted row has. {hint}")
        return at

    @cached_property
    def _position(self) -> dict[str, int]:
        return dict(zip(self.levels, range(len(self.levels))))

    @cached_property
    def _position_by_key(self) -> dict[str | float, int]:
        found: dict[str | float, int] = {}
        for at, key in enumerate(map(level_key, self.levels)):
            found[key] = -1 if key in found else at
        return found

    def find(self, labels: Sequence[str]) -> Array:
        """The level of each label, or -1."""
        if self.variable.equals:
            sign, key = self.variable.equals[0], level_key(self.variable.equals[1])
            return np.array([(level_key(label) == key) == (sign == "==") for label in labels], np.intp)
        labels = [label.lower() for label in labels] if self.variable.lower else labels
        exact = self._position
        return np.array(
            [exact[t] if t in exact else self._position_by_key.get(level_key(t), -1) for t in labels], np.intp
        )

    def lookup(self, columns: Mapping[str, Column]) -> Array | None:
        """The level for each of a source's codes, unless they are the same."""
        labels = columns[self.column].levels if self.column and self.column in columns else self.levels
        labels = labels if self.column else calculated_levels(self.variable.expression)
        is_same = not self.variable.equals and (labels is self.levels or labels == self.levels)
        return None if is_same else np.append(self.find(labels), -1)

    def codes(self, lookup: Array | None, block: Block) -> Array:
        """A calculated factor's are worked out once the rows are known. New rows need not name their random group."""
        if self.column is None or self.column not in block.codes:
            return np.full(block.size, -1 if self.column else 0)
        return block.codes[self.column].astype(np.intp) if lookup is None else lookup.take(block.codes[self.column])

    def contrasts(self, at: int, full: bool) -> Iterator[tuple[str, Contrast]]:
        label, summed = self.variable.label, self.variable.sum_coded
        if full and summed:
            yield f"{label}[mean]", Contrast(at, -1, -1)
        for level, name in enumerate(self.levels):
            if full and not summed:
                yield f"{label}[{name}]", Contrast(at, level, -1)
            elif level != self.reference:
                yield f"{label}[{'S' if summed else 'T'}.{name}]", Contrast(at, level, self.reference if summed else -1)


def calculated_levels(expression: Expression) -> tuple[str, ...]:
    """All that it can have, in the order of the numbers that it evaluates to."""
    if expression.kind != "cut":
        return DATE_PARTS.get(expression.kind) or ("False", "True")
    ends = (f"{low:.15g},{high:.15g}".replace("inf", "Inf") for low, high in pairwise(expression.value[0]))
    return tuple(f"({both}]" if expression.value[1] else f"[{both})" for both in ends)


class Contrast(NamedTuple):
    """1 at one level of a factor (or at all, for -1), and -1 at the level `minus` if there is one."""

    factor: int
    level: int
    minus: int

    def at(self, codes: Array) -> Array:
        values: Array = 1.0 * ((codes == self.level) | (self.level < 0)) - (codes == self.minus)
        return values


class Coefficient(NamedTuple):
    """One column of the model: a feature times some contrasts."""

    name: str
    term: Term
    feature: int
    contrasts: tuple[Contrast, ...]  # By factor.
    numbers: frozenset[tuple[Variable, int]]  # The columns of numeric variables that make the feature.


def coefficients_of(part: Part, structure: Structure, factors: Sequence[Factor]) -> Iterator[Coefficient]:
    """The first variable's columns vary fastest."""
    numbers, axes = structure.numbers_of(part.term), list[list[tuple[str, Contrast | int]]]()
    for variable in part.term:
        if (at := structure.factor_at.get(variable)) is None:
            names = [
                variable.label + provided(variable.basis, f"[{k + 1}]") for k in range(structure.size_of(variable))
            ]
            axes.append(list(zip(names, range(len(names)))))
        elif at in part.full:
            axes.append(list(factors[at].contrasts(at, part.full[at])))
    for backwards in product(*axes[::-1]):
        chosen = backwards[::-1]
        choice = tuple(what for _, what in chosen if isinstance(what, int))
        contrasts = tuple(sorted(what for _, what in chosen if not isinstance(what, int)))
        name = ":".join(name for name, _ in chosen) or "Intercept"
        yield Coefficient(name, part.term, part.features[choice], contrasts, frozenset(zip(numbers, choice)))


def express(targets: Sequence[tuple[Contrast, ...]], basis: Sequence[Coefficient], factors: Sequence[Factor]) -> Array:
    """Each target's product of contrasts as a combination of those of `basis`, which must span it.

    A combination of the basis is fixed by its values in one cell for each column: that column's own
    levels, with every other factor at its reference.
    """
    cells = np.tile(np.array([factor.reference for factor in factors], np.intp)[:, None], len(basis))
    for at, column in enumerate(basis):
        for contrast in column.contrasts:
            if contrast.level >= 0:
                cells[contrast.factor, at] = contrast.level

    def values(products: Sequence[tuple[Contrast, ...]]) -> Array:
        table = np.ones((len(products), len(basis)))
        for row, contrasts in zip(table, products):
            for contrast in contrasts:
                row *= contrast.at(cells[contrast.factor])
        return table.T

    weights = np.linalg.solve(values([column.contrasts for column in basis]), values(targets))
    return np.where(np.abs(weights) < 1e-11, 0.0, weights)


def find_level(wanted: object, levels: Sequence[str]) -> str | None:
    """The level that an option means, however a number is spelled."""
    return next((level for level in levels if level_key(level) == level_key(str(wanted).strip())), None)
