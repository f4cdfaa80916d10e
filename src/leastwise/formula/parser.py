"""The algebra of terms, `+ - : * / ^ . 0 1` with R's precedence; and the parts that a `|` sets off."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

from leastwise.errors import LeastwiseError
from leastwise.formula.syntax import (
    DATE_PARTS,
    Expression,
    Formula,
    GroupedBy,
    RandomTerm,
    Term,
    Variable,
    term_label,
    written,
)
from leastwise.formula.tokens import Token
from leastwise.formula.variables import VariableReader
from leastwise.wording import marker_of

MAX_TERMS, MAX_GROUPINGS = 5_000, 30
_MAX_EXPANSION = 200_000  # Products of terms formed while multiplying out, repeats included.
_PARTS = "The parts are y ~ predictors | absorbed factors | instrumented ~ instruments, and the last two are optional."


@dataclass
class _Terms:
    """Terms in order, each once whatever the order of its variables."""

    by_variables: dict[frozenset[Variable], Term] = field(default_factory=dict)
    intercept: bool | None = None  # Asked for, removed, or not mentioned.

    def add(self, terms: Iterable[Term]) -> _Terms:
        for term in terms:
            self.by_variables.setdefault(frozenset(term), term)
        return self

    @property
    def terms(self) -> list[Term]:
        return list(self.by_variables.values())


@lru_cache(maxsize=256)
def parse(text: str, dot: tuple[str, ...] = ()) -> Formula:
    """Parse `text`, with `.` standing for the columns `dot`."""
    return _Parser(text, dot).formula()


@lru_cache(maxsize=64)
def with_exposure(formula: Formula, column: str | None) -> Formula:
    return formula if column == formula.exposure else replace(formula, exposure=column)


@lru_cache(maxsize=64)
def with_sizes(formula: Formula, sizes: tuple[tuple[Variable, int], ...]) -> Formula:
    return formula if sizes == formula.sizes else replace(formula, sizes=sizes)


@lru_cache(maxsize=64)
def with_markers(formula: Formula, marked: tuple[str, ...]) -> Formula:
    """With a term for the gaps of each of these columns that it has."""
    if formula.markers or not (names := tuple(marker_of(name) for name in marked if name in formula.predictors)):
        return formula
    more = ((Variable(name, Expression("column", value=name)),) for name in names)
    return replace(formula, terms=tuple(sorted([*formula.terms, *more], key=len)), markers=names)


@lru_cache(maxsize=64)
def with_every_level(formula: Formula) -> Formula:
    return formula if formula.every_level else replace(formula, every_level=True)


@lru_cache(maxsize=64)
def side_formula(term: RandomTerm) -> Formula:
    """A random term's columns as a formula, whose outcome is no column of any table."""
    return Formula(str(term), Variable("", Expression("column")), term.terms)


class _Parser(VariableReader):
    def __init__(self, text: str, dot: tuple[str, ...]) -> None:
        super().__init__(text)
        self.dot, self.has_dot, self.expansion = dot, False, 0
        self.idle_removals: list[Term] = []
        self.offsets: list[Variable] = []
        self.random: list[RandomTerm] = []

    def formula(self) -> Formula:
        if self.next.text == "~" or all(token.text != "~" for token in self.tokens):
            raise self.fault('A formula is an outcome, a ~ and the predictors, as in "y ~ x1 + x2".')
        outcome = self.counted_outcome() if self.starts_call("cbind") else self.variable()
        if outcome.fill or outcome.lump or DATE_PARTS.get(outcome.expression.kind) or outcome.expression.kind == "cut":
            raise self.fault(f"{self.tokens[0].text}() is for predictors. Make the outcome a column.", self.tokens[0])
        if outcome.basis:
            raise self.fault(
                f"The outcome must be one column of numbers, and {self.tokens[0].text}() makes several.", self.tokens[0]
            )
        self.expect("~", "The outcome is one variable: put arithmetic in I(), and a name with spaces in `backticks`.")
        right, absorbed, instrumented, instruments = self._sum_of_terms(), list[GroupedBy](), _Terms(), _Terms()
        if self.next.text == "|" and self._sign_ahead(self.index + 1) != "~":
            absorbed, right.intercept = self._absorbed(), True
        if self.accept("|"):
            instrumented, instruments = self._instruments(right)
        if self.next.text in ("|", "||", "~"):
            raise self.fault(f"This is out of place. {_PARTS}")
        if self.next.text == ")":
            raise self.fault("This bracket was never opened.")
        if self.next.kind != "end":
            raise self.fault("Expected + or the end of the formula. A name with spaces goes in `backticks`.")
        terms = sorted(right.terms if right.intercept is False else [(), *right.terms], key=len)
        if not terms:
            raise self.fault("Nothing is left to fit. Add a predictor, or write ~ 1 for the mean alone.")
        every = [*terms, *instruments.terms, *(term for random in self.random for term in random.terms)]
        if any(len(term) == 1 and term[0].expression == outcome.expression for term in every):
            raise LeastwiseError(f"{outcome.label} is both the outcome and a predictor. Remove it after the ~.")
        if crossed := [term for term in terms if sum(variable.is_smooth for variable in term) > 1]:
            raise LeastwiseError(f"{term_label(crossed[0])} crosses two smooths. Write them as ns(x, 4):ns(z, 4).")
        dot, idle = self.dot if self.has_dot else None, tuple(self.idle_removals)
        formula = Formula(
            *(self.text.strip(), outcome, tuple(terms), dot, idle, tuple(self.offsets)),
            absorbed=tuple(absorbed),
            random=tuple(self.random),
            instrumented=tuple(instrumented.terms),
            instruments=tuple(sorted(instruments.terms, key=len)),
        )
        if absorbed and self.random:
            raise LeastwiseError("Random terms and absorbed factors cannot go together. Write those factors with C().")
        if outcome.expression.kind == "column" and outcome.columns[0] in formula.group_columns:
            raise LeastwiseError(f"{outcome.label} is both the outcome and a grouping. Remove it after the |.")
        return formula

    def _sign_ahead(self, start: int) -> str:
        """The next |, || or ~ at this depth of brackets, if there is one."""
        depth = 0
        for at in range(start, len(self.tokens)):
            text = self.tokens[at].text
            if (depth := depth + (text == "(") - (text == ")")) < 0:
                break
            if not depth and text in ("|", "||", "~"):
                return text
        return ""

    def _grouping(self, joiner: str, start: GroupedBy = ()) -> GroupedBy:
        names, token = list(start), self.next
        while len(names) == len(start) or self.accept(joiner, ":"):
            variable = self.variable()
            if (
                variable.expression.kind != "column"
                or variable.kind == "number"
                or variable.lower
                or variable.equals
                or variable.fill
                or variable.lump
            ):
                raise self.fault("Groups are the values of a column. Write its name alone.", token)
            names.append(variable.columns[0])
        return tuple(dict.fromkeys(names))

    def _absorbed(self) -> list[GroupedBy]:
        found: dict[frozenset[str], GroupedBy] = {}
        while self.accept("+" if found else "|"):
            found.setdefault(frozenset(grouping := self._grouping("^")), grouping)
            self._limit_groupings(len(found))
        if self.next.text in ("*", "/", "-"):
            raise self.fault("Absorbed factors are joined by +, and combined by ^, as in y ~ x | firm + state^year.")
        return list(found.values())

    def _instruments(self, exogenous: _Terms) -> tuple[_Terms, _Terms]:
        """The instrumented terms, which it adds to the others, and their instruments."""
        first, offsets = self.next, len(self.offsets)
        instrumented = self._sum_of_terms()
        self.expect("~", _PARTS)
        instruments = self._sum_of_terms()
        if not instrumented.terms or not instruments.terms or len(self.offsets) > offsets:
            raise self.fault(f"Name predictors on both sides of this ~. {_PARTS}", first)
        for one, other in ((instrumented, exogenous), (instrumented, instruments)):
            if twice := one.by_variables.keys() & other.by_variables.keys():
                label = min(term_label(one.by_variables[key]) for key in twice)
                raise self.fault(f"{label} is instrumented, so it must appear only here. Remove the other.", first)
        for key in exogenous.by_variables:  # They are instruments anyway.
            instruments.by_variables.pop(key, None)
        exogenous.add(instrumented.terms)
        return instrumented, instruments

    def _random_term(self) -> None:
        with self.brackets("A random term is written (1 + x | group), with a/b for b within a."):
            varying, grouping = self._sum_of_terms(), GroupedBy()
            correlated = self.take().text == "|"
            if not (terms := sorted(varying.terms if varying.intercept is False else [(), *varying.terms], key=len)):
                raise self.fault("Nothing is left to vary by group. Write (1 | group).")
            while not grouping or self.accept("/"):
                grouping = self._grouping(":", grouping)
                same = [other for other in self.random if {*other.grouping} == {*grouping}]
                if twice := {term_label(term) for other in same for term in other.terms if term in terms}:
                    hint = "Write 0 + x for a slope without an intercept."
                    raise self.fault(f"{min(twice)} already varies by {':'.join(grouping)}. {hint}")
                self.random.append(RandomTerm(tuple(terms), same[0].grouping if same else grouping, correlated))
                self._limit_groupings(len(self.random))

    def _limit_groupings(self, count: int) -> None:
        if count > MAX_GROUPINGS:
            raise self.fault(f"A formula may have {MAX_GROUPINGS} absorbed factors or random terms. Use fewer.")

    def _sum_of_terms(self) -> _Terms:
        total, sign = _Terms(), self.accept("+", "-")
        while True:
            subtract, part = sign is not None and sign.text == "-", _Terms()
            if self.starts_call("offset") and not subtract and not self.nesting:
                self.offsets.append(self.offset())
            elif (
                self.next.text == "(" and not subtract and not self.nesting and "|" in self._sign_ahead(self.index + 1)
            ):
                self._random_term()
            else:
                part = self._product()
            if part.intercept is not None:
                total.intercept = part.intercept != subtract
            if subtract:
                self.idle_removals += [t for k, t in part.by_variables.items() if not total.by_variables.pop(k, None)]
            else:
                self._limit(total.add(part.terms), len(part.by_variables))
            if not (sign := self.accept("+", "-")):
                return total

    def _product(self) -> _Terms:
        left = self._interaction()
        while sign := self.accept("*", "/"):
            right = self._interaction()
            if sign.text == "*":
                crossed = self._cross(left, right, sign)
                left.add(right.terms)
            else:
                every_variable = tuple(dict.fromkeys(variable for term in left.terms for variable in term))
                crossed = self._cross(_Terms(intercept=left.intercept).add([every_variable]), right, sign)
            self._limit(left.add(crossed.terms), 0)
        return left

    def _interaction(self) -> _Terms:
        left = self._power()
        while sign := self.accept(":"):
            left = self._cross(left, self._power(), sign)
        return left

    def _power(self) -> _Terms:
        base = self._simple()
        if not (sign := self.accept("^", "**")):
            return base
        exponent = self.take()
        if len(base.terms) == 1 and not self.has_dot:
            power = f"{' * '.join(map(written, base.terms[0]))} ** {exponent.text if exponent.kind == 'number' else 2}"
            raise self.fault(f"Outside I(), {sign.text} crosses terms and is no power. Write I({power}).", sign)
        if not exponent.text.isascii() or not exponent.text.isdigit() or float(exponent.text) < 1:
            raise self.fault("Expected a whole number here, as in (a + b)^2.", exponent)
        total = _Terms(intercept=base.intercept).add(base.terms)
        for _ in range(int(min(float(exponent.text), len(base.terms))) - 1):
            self._limit(total.add(self._cross(total, base, sign).terms), 0)
        return total

    def _simple(self) -> _Terms:
        if self.next.text == "(":
            with self.brackets():
                inner = self._sum_of_terms()
                if self.next.text in ("|", "||"):
                    raise self.fault("A random term is added by itself, as in y ~ x + (1 | group).")
            return inner
        if constant := self.accept("0", "1"):
            return _Terms(intercept=constant.text == "1")
        if self.next.kind == "number":
            raise self.fault("Only 0 and 1 can be terms. Put arithmetic in I(), as in I(2 * x).")
        if self.accept("."):
            self.has_dot = True
            # Before the columns are known, a stand-in keeps `y ~ 0 + .` from looking empty.
            return _Terms().add((Variable(name, Expression("column", value=name)),) for name in self.dot or ("",))
        return _Terms().add([(self.variable(),)])

    def _cross(self, left: _Terms, right: _Terms, sign: Token) -> _Terms:
        if left.intercept is not None or right.intercept is not None:
            raise self.fault(f"0 and 1 cannot be crossed by {sign.text}. Put arithmetic in I(), as in I(1 / x).", sign)
        if len(left.terms) == 1 and left.terms == right.terms and not self.has_dot:
            name = " * ".join(map(written, left.terms[0]))
            raise self.fault(f"A term crossed with itself is only that term. For a square write I({name} ** 2).", sign)
        crossed = _Terms()
        for a in left.terms:
            terms = [tuple(dict.fromkeys(a + b)) for b in right.terms]
            self._limit(crossed.add(terms), sum(map(len, terms)))
        return crossed

    def _limit(self, terms: _Terms, work: int) -> None:
        self.expansion += work
        if len(terms.by_variables) > MAX_TERMS or self.expansion > _MAX_EXPANSION:
            raise self.fault(
                f"The formula expands to more terms than the limit of {MAX_TERMS:,}. "
                "`*` makes every interaction; (a + b + c)^2 stops at pairs."
            )
