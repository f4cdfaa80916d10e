"""The parts of a parsed formula."""

from __future__ import annotations

from collections.abc import Iterator, KeysView, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

DATE_PARTS = {  # The levels of those that are factors.
    "year": (),
    "quarter": ("Q1", "Q2", "Q3", "Q4"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "hour": tuple(map(str, range(24))),
}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Basis(NamedTuple):
    """How one number becomes several columns."""

    kind: Literal["poly", "raw", "ns", "bs", "s"]
    size: int  # Of the columns. 0 where the data choose it.
    degree: int = 3  # Of a spline.
    knots: tuple[float, ...] | None = None  # The inner ones, if they were given.
    boundary: tuple[float, ...] | None = None

    @property
    def is_spline(self) -> bool:
        return self.kind in ("ns", "bs", "s")


class Expression(NamedTuple):
    """A calculation on columns.

    `kind` is "column", "number", an operator or a function's name. `value` is the column's name, the
    number or "date", the breaks of a "cut" and whether it is closed on the right, a "spline"'s `Basis`,
    or which column of a "poly" or of a spline's "basis" is meant.
    """

    kind: str
    operands: tuple[Expression, ...] = ()
    value: Any = ""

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
        if self.kind == "date":
            return repr(f"{datetime(1970, 1, 1) + timedelta(self.value)}".removesuffix(" 00:00:00"))
        if not self.operands:
            return f"{self.value:.15g}" if self.kind == "number" else "pi" if self.kind == "pi" else str(self.value)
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
    basis: Basis | None = None
    lower: bool = False
    sum_coded: bool = False
    reference: str | None = None
    equals: tuple[str, str] | None = None  # For a column that is compared with text: == or !=, and the text.
    fill: bool = field(default=False, compare=False)
    lump: int = field(default=0, compare=False)  # The fewest rows with which a level stays itself.
    trials: Expression | None = None  # For an outcome written cbind(k, n - k), the n.

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.expression.columns + (self.trials.columns if self.trials else ())))

    @property
    def spline(self) -> Expression | None:
        return Expression("spline", (self.expression,), self.basis) if self.basis and self.basis.is_spline else None

    @property
    def is_smooth(self) -> bool:
        return self.basis is not None and self.basis.kind == "s"


Term = tuple[Variable, ...]


def term_label(term: Term) -> str:
    return ":".join(variable.label for variable in term) or "Intercept"


def term_columns(*terms: Term) -> KeysView[str]:
    """The columns that these terms read, in order."""
    return dict.fromkeys(name for term in terms for variable in term for name in variable.columns).keys()


GroupedBy = tuple[str, ...]  # Whose combinations of levels make groups.


class RandomTerm(NamedTuple):
    terms: tuple[Term, ...]  # Whose coefficients vary by group.
    grouping: GroupedBy
    correlated: bool = True

    def __str__(self) -> str:
        parts = ["1" if () in self.terms else "0", *(_written_term(term) for term in self.terms if term)]
        return f"({' + '.join(parts)} {'|' if self.correlated else '||'} {':'.join(map(spell, self.grouping))})"


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    outcome: Variable
    terms: tuple[Term, ...]  # By degree, then as written. The intercept is the empty term.
    dot: tuple[str, ...] | None = None  # The columns that `.` stands for, if the formula has one.
    idle_removals: tuple[Term, ...] = ()  # Subtracted, though they were not in the model.
    offsets: tuple[Variable, ...] = ()
    exposure: str | None = None  # A column whose log is one more offset. It is an option, and no part of the text.
    absorbed: tuple[GroupedBy, ...] = ()
    random: tuple[RandomTerm, ...] = ()
    instrumented: tuple[Term, ...] = ()  # They are among `terms` too.
    instruments: tuple[Term, ...] = ()
    # Further ones that are no part of the text.
    sizes: tuple[tuple[Variable, int], ...] = ()  # How many columns some smooths have, or are to have.
    dependence: float = 1.0  # How many rows count as one when smoothness is chosen.
    markers: tuple[str, ...] = ()  # The columns that were added to mark filled gaps. Each is a term.
    every_level: bool = False  # Whether each level of a factor has a column, and none is a reference.

    @property
    def is_plain(self) -> bool:
        return not (self.absorbed or self.random or self.instrumented)

    @cached_property
    def groupings(self) -> tuple[GroupedBy, ...]:
        """The absorbed factors, or those of the random terms. No formula has both."""
        return self.absorbed or tuple(dict.fromkeys(term.grouping for term in self.random))

    @cached_property
    def group_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for grouping in self.groupings for name in grouping))

    @cached_property
    def random_slopes(self) -> tuple[Term, ...]:
        return tuple(term for random in self.random for term in random.terms if term)

    @cached_property
    def side_variables(self) -> tuple[Variable, ...]:
        """Those of the random slopes and the instruments."""
        return tuple(dict.fromkeys(variable for term in self.random_slopes + self.instruments for variable in term))

    @cached_property
    def offset(self) -> Expression | None:
        """The sum of all that enters the linear predictor with a coefficient of 1."""
        parts = [variable.expression for variable in self.offsets]
        parts += [Expression("log", (Expression("column", value=self.exposure),))] if self.exposure else []
        return reduce(lambda a, b: Expression("+", (a, b)), parts) if parts else None

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        others = (*(self.offset.columns if self.offset else ()), *term_columns(*self.random_slopes))
        return tuple(dict.fromkeys(self.predictors + others + self.group_columns))

    @property
    def asked_for(self) -> tuple[str, ...]:
        """The inputs that new rows must bring."""
        return tuple(name for name in self.inputs if name not in self.markers)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @cached_property
    def smooths(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in (*self.variables, *self.side_variables) if variable.is_smooth)

    def size_of(self, variable: Variable) -> int:
        """How many columns a number makes. It is 0 for a smooth that has not met the data."""
        return dict(self.sizes).get(variable, variable.basis.size) if variable.basis else 1

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The columns in the terms."""
        return tuple(term_columns(*self.terms))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.outcome.columns + self.inputs + tuple(term_columns(*self.instruments))

    def terms_with(self, column: str) -> list[Term]:
        return [term for term in self.terms if any(column in variable.columns for variable in term)]

    def rewritten(
        self, terms: tuple[Term, ...] | None = None, outcome: Variable | None = None, more: Sequence[str] = ()
    ) -> str:
        """The text of this formula with other terms or another outcome, and with `more` terms as they are written."""
        terms = self.terms if terms is None else terms
        terms = tuple(term for term in terms if not term_columns(term) & {*self.markers})
        parts = [_written_term(term) for term in terms if term and term not in self.instrumented]
        parts += [*(variable.label for variable in self.offsets), *more, *map(str, self.random)]
        sides = [" + ".join(parts if () in terms else ["0", *parts]) or "1"]
        sides.append(" + ".join("^".join(map(spell, grouping)) for grouping in self.absorbed))
        if instrumented := [term for term in self.instrumented if term in terms]:
            sides.append(" ~ ".join(" + ".join(map(_written_term, own)) for own in (instrumented, self.instruments)))
        return f"{written(outcome or self.outcome)} ~ {' | '.join(filter(None, sides))}"

    def without(self, terms: Sequence[Term]) -> str:
        return self.rewritten(tuple(term for term in self.terms if term not in terms))


def _written_term(term: Term) -> str:
    return ":".join(map(written, term))


def written(variable: Variable) -> str:
    """A variable as it is typed in a formula."""
    bare = variable.kind == "auto" and variable.label == variable.expression.value
    return spell(variable.label) if bare else variable.label


def written_number(expression: Expression) -> str:
    """A calculation as it is typed in a formula."""

    def spelled(part: Expression) -> Expression:
        return part._replace(
            value=spell(part.value) if part.kind == "column" else part.value,
            operands=tuple(map(spelled, part.operands)),
        )

    return f"I({spelled(expression)})" if expression.operands[1:] else str(spelled(expression))


def spell(column: str) -> str:
    """A column's name as it is typed in a formula."""
    if column.replace(".", "_").isidentifier() and not column.startswith("."):
        return column
    if "`" not in column:
        return f"`{column}`"
    return 'Q("' + column.replace("\\", "\\\\").replace('"', '\\"') + '")'
