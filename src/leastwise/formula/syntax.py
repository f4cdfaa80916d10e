"""The parts of a parsed formula."""

from __future__ import annotations

from collections.abc import Iterator, KeysView, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal, NamedTuple

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Expression(NamedTuple):
    """A calculation on columns.

    `kind` is "column", "number", an operator or a function's name. `value` is the column's name, the
    number, or the degree of one orthogonal polynomial.
    """

    kind: str
    operands: tuple[Expression, ...] = ()
    value: str | float = ""

    def walk(self) -> Iterator[Expression]:
        """Every part, the inner ones first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(part.value) for part in self.walk() if part.kind == "column"))

    @property
    def is_negation(self) -> bool:
        return self.kind == "*" and self.operands[0] == Expression("number", value=-1.0)

    def __str__(self) -> str:
        if not self.operands:
            return f"{self.value:.15g}" if self.kind == "number" else str(self.value)
        if len(self.operands) == 1:
            return f"{self.kind}({self.operands[0]})"

        def operand(part: Expression) -> str:
            plain = len(part.operands) < 2 or (part.is_negation and self.kind != "**")
            return str(part) if plain else f"({part})"

        left, right = map(operand, self.operands)
        return f"-{right}" if self.is_negation else f"{left} {self.kind} {right}"


@dataclass(frozen=True)
class Variable:
    """One operand of `+` or `:`. Two spellings of the same thing are equal."""

    label: str = field(compare=False)
    expression: Expression
    # "auto" is a bare column, whose contents decide whether it is a number or a factor.
    kind: Literal["auto", "number", "factor"] = "auto"
    degree: int = 0  # Of `poly`.
    raw: bool = False
    lower: bool = False
    sum_coded: bool = False
    reference: str | None = None
    trials: Expression | None = None  # For an outcome written cbind(k, n - k), the n.

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.expression.columns + (self.trials.columns if self.trials else ())))


Term = tuple[Variable, ...]


def term_label(term: Term) -> str:
    return ":".join(variable.label for variable in term) or "Intercept"


def term_columns(*terms: Term) -> KeysView[str]:
    """The columns that these terms read, in order."""
    return dict.fromkeys(name for term in terms for variable in term for name in variable.columns).keys()


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    outcome: Variable
    terms: tuple[Term, ...]  # By degree, then as written. The intercept is the empty term.
    dot: tuple[str, ...] | None = None  # The columns that `.` stands for, if the formula has one.
    idle_removals: tuple[Term, ...] = ()  # Subtracted, though they were not in the model.
    offsets: tuple[Variable, ...] = ()
    exposure: str | None = None  # A column whose log is one more offset. It is an option, and no part of the text.

    @cached_property
    def offset(self) -> Expression | None:
        """The sum of all that enters the linear predictor with a coefficient of 1."""
        parts = [variable.expression for variable in self.offsets]
        parts += [Expression("log", (Expression("column", value=self.exposure),))] if self.exposure else []
        return reduce(lambda a, b: Expression("+", (a, b)), parts) if parts else None

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        return tuple(dict.fromkeys(self.predictors + (self.offset.columns if self.offset else ())))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The columns in the terms."""
        return tuple(term_columns(*self.terms))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.outcome.columns + self.inputs

    def terms_with(self, column: str) -> list[Term]:
        return [term for term in self.terms if any(column in variable.columns for variable in term)]

    def rewritten(self, terms: tuple[Term, ...] | None = None, outcome: Variable | None = None) -> str:
        """The text of this formula with other terms or another outcome."""
        terms = self.terms if terms is None else terms
        parts = [":".join(map(written, term)) for term in terms if term]
        parts += [variable.label for variable in self.offsets]
        return f"{written(outcome or self.outcome)} ~ {' + '.join(parts if () in terms else ['0', *parts]) or '1'}"

    def without(self, terms: Sequence[Term]) -> str:
        return self.rewritten(tuple(term for term in self.terms if term not in terms))


def written(variable: Variable) -> str:
    """A variable as it is typed in a formula."""
    bare = variable.kind == "auto" and variable.label == variable.expression.value
    return spell(variable.label) if bare else variable.label


def spell(column: str) -> str:
    """A column's name as it is typed in a formula."""
    if column.replace(".", "_").isidentifier() and not column.startswith("."):
        return column
    if "`" not in column:
        return f"`{column}`"
    return 'Q("' + column.replace("\\", "\\\\").replace('"', '\\"') + '")'
