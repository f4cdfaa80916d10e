"""Read one variable of a formula: a column, a function of columns, or a factor with its coding."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from leastwise.errors import LeastwiseError
from leastwise.formula.syntax import COMPARISONS, DATE_PARTS, Basis, Expression, Variable
from leastwise.formula.tokens import Token, fault, respaced, tokenize
from leastwise.wording import listed, quoted, suggestion

MAX_NESTING, MAX_OPERATIONS, MAX_DEGREE, MAX_SPLINE = 40, 150, 20, 200
_ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "year")
_NUMERIC = (*_ELEMENTWISE, "center", "scale", "standardize", "I")
_SPLINES = {  # The arguments that each takes, of which only the first may go without its name; and an example.
    "ns": (("df", "knots", "Boundary.knots"), "Write ns(x, 4), or ns(x, knots=[30, 50])."),
    "bs": (("df", "knots", "Boundary.knots", "degree"), "Write bs(x, 5), or bs(x, knots=[30, 50], degree=2)."),
    "s": (("k",), "Write s(x). For a curve in each group, write g + s(x):g; for a surface, ns(x, 4) * ns(z, 4)."),
}
_FACTORS = ("C", "factor", "as.factor", "lower", "lump", "fill")
_WHOLE_VARIABLE = (*_FACTORS, "poly", "cut", *_SPLINES, *(part for part, levels in DATE_PARTS.items() if levels))
_ALIASES = {"ln": "log", "power": "poly", "cr": "ns", "rcs": "ns"}
_PLACES = {
    "offset": "offset() is added by itself, as in y ~ x + offset(log(t)). To subtract it, write offset(-z).",
    "Surv": "There are no survival models. For a constant hazard, fit the event by poisson, with time as exposure.",
    "relevel": 'For a reference level, give reference={"column": "level"}, or write C(x, Treatment("level")).',
    "ifelse": "There is no ifelse(). A comparison such as I(x > 3) is a factor, and I(a * (x > 3)) switches a on.",
    "as.numeric": "A column is read as numbers wherever it is calculated with, as in I(x).",
    "interaction": "An interaction is written a:b.",
    "strata": "There is no strata(). For an effect of each stratum, write C(x), or absorb it as in y ~ x | stratum.",
    "Error": "There is no Error(). For repeated measures, write a random term such as (1 | subject), and use mixed.",
    **dict.fromkeys(("te", "ti"), "There are no smooth surfaces. Cross two splines, as in ns(x, 4) * ns(z, 4)."),
    **dict.fromkeys(
        ("lag", "lead", "diff", "shift", "L", "cumsum"),
        "A formula sees one row at a time, so it cannot reach its neighbours. Make that a column first, as "
        'data["before"] = data["x"].shift() does in pandas.',
    ),
    **dict.fromkeys(
        ("mean", "sd", "std", "median"),
        "A formula sees one row at a time. To standardise, write center(x) or scale(x).",
    ),
    "cbind": "cbind() is the whole outcome, as in cbind(k, n - k) ~ x.",
}


class VariableReader:
    """A cursor over the tokens, with the grammar of everything inside a variable."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, tokenize(text)
        self.index = self.nesting = self.operations = 0
        self._in_angle = False

    @property
    def next(self) -> Token:
        return self.tokens[self.index]

    def take(self) -> Token:
        token = self.next
        self.index += token.kind != "end"
        return token

    def accept(self, *texts: str) -> Token | None:
        return self.take() if self.next.text in texts else None

    def expect(self, text: str, hint: str = "") -> None:
        if not self.accept(text):
            raise self.fault(f"Expected {quoted(text)} here. {hint}".strip())

    def fault(self, message: str, token: Token | None = None) -> LeastwiseError:
        return fault(self.text, (token or self.next).start, message)

    @contextmanager
    def brackets(self, hint: str = "") -> Iterator[None]:
        opening = self.next
        self.expect("(")
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise self.fault(f"Brackets are nested more than {MAX_NESTING} deep. Simplify the formula.", opening)
        yield
        if self.next.kind == "end":
            raise self.fault("This bracket is never closed.", opening)
        self.expect(")", hint)
        self.nesting -= 1

    def variable(self) -> Variable:
        first, self.operations = self.index, 0
        function = self._function()
        if function in _FACTORS:
            variable = self._factor()
        elif function == "cut":
            variable = self._cut()
        elif DATE_PARTS.get(function or ""):
            variable = self._date_part()
        elif self._compares_text():
            variable = self._text_comparison()
        elif function == "poly":
            variable = self._polynomial()
        elif function in _SPLINES:
            variable = self._spline()
        elif function in (None, "Q"):
            variable = Variable("", self._column())
        else:
            expression = self._operand()
            variable = Variable("", expression, "factor" if expression.kind in COMPARISONS else "number")
        label = respaced(self.tokens[first : self.index]) if function else str(variable.expression.value)
        if not variable.columns:
            raise self.fault(f"{label} uses no column. The intercept is written 1.", self.tokens[first])
        return replace(variable, label=label)

    def starts_call(self, function: str) -> bool:
        return self.next.text == function and self.tokens[self.index + 1].text == "("

    def offset(self) -> Variable:
        first = self.index
        self.take()
        with self.brackets("offset takes one argument."):
            expression = self._sum()
        if not expression.columns:
            raise self.fault("An offset needs a column, as in offset(log(time)).", self.tokens[first])
        return Variable(respaced(self.tokens[first : self.index]), expression, "number")

    def counted_outcome(self) -> Variable:
        first, hint = self.index, "Write cbind(successes, failures)."
        self.take()
        with self.brackets(hint):
            successes = self._sum()
            self.expect(",", hint)
            failures = self._sum()
        if not successes.columns:
            raise self.fault(hint, self.tokens[first])
        is_rest = failures.kind == "-" and failures.operands[1] == successes
        trials = failures.operands[0] if is_rest else Expression("+", (successes, failures))
        return Variable(respaced(self.tokens[first : self.index]), successes, "number", trials=trials)

    def _function(self) -> str | None:
        """The name of the function that starts here, if one does."""
        if self.next.kind != "name" or self.tokens[self.index + 1].text != "(":
            return None
        name = self.next.text.removeprefix("np.")
        if name in _PLACES:
            raise self.fault(_PLACES[name])
        if name not in (known := (*_NUMERIC, *_WHOLE_VARIABLE, "Q")):
            alias = _ALIASES.get(name, name)
            raise self.fault(
                f"There is no function {quoted(self.next.text)}. {suggestion(alias, known, 'functions')} "
                "A column name that holds brackets goes in `backticks`."
            )
        return name

    def _column(self) -> Expression:
        if self._function() == "Q":
            self.take()
            with self.brackets():
                if self.next.kind != "text":
                    raise self.fault('Q takes a column name in quotes, as in Q("my column").')
                return Expression("column", value=self.take().content)
        if self.next.kind == "text":
            raise self.fault(f"Write a column name bare, in `backticks`, or as Q({self.next.text}).")
        if self.next.kind not in ("name", "ticked") or self._function():
            raise self.fault("Expected a column name here.")
        return Expression("column", value=self.take().content)

    def _factor(self) -> Variable:
        function = self.take().text
        with self.brackets(f"{function} takes one column, not a calculation."):
            inner = self._function() if function != "lower" else None
            if function not in ("fill", "lump") and inner in DATE_PARTS and DATE_PARTS[str(inner)]:
                factor = self._date_part()
            else:
                factor = self._factor() if inner in _FACTORS else Variable("", self._column())
            if function == "fill":
                return replace(factor, fill=True)
            factor = replace(factor, kind="factor", lower=factor.lower or function == "lower")
            if function == "lump":
                self.expect(",", "lump needs the fewest rows for a level, as in lump(g, 20).")
                return replace(factor, lump=self._whole("That count", 2, 10**9))
            return self._coding(factor) if function != "lower" and self.accept(",") else factor

    def _date_part(self) -> Variable:
        part = self.take().text
        with self.brackets(f"{part} takes one column of dates."):
            return Variable("", Expression(part, (self._column(),)), "factor")

    def _cut(self) -> Variable:
        start, hint = self.take(), "Give the breaks, as in cut(age, [0, 18, 65, Inf]), perhaps with right=False."
        with self.brackets(hint):
            base, right = self._sum(), True
            self.expect(",", hint)
            if self.accept("breaks"):
                self.expect("=")
            breaks = self._numbers(endless=True)
            if self.accept(","):
                self.expect("right", hint)
                right = self._flag("right")
        if len(breaks) < 3 or len({*breaks}) < len(breaks):
            raise self.fault(f"cut needs three different breaks or more. {hint}", start)
        if any(part.kind in ("center", "scale", "standardize") for part in base.walk()):
            raise self.fault("Give the breaks in the column's own units.", start)
        return Variable("", Expression("cut", (base,), (breaks, right)), "factor")

    def _compares_text(self) -> bool:
        """Whether I(column == "text") comes next, where the text is no date."""
        if not self.starts_call("I"):
            return False
        at = self.index + (6 if self.tokens[self.index + 2].text == "Q" else 3)
        ahead = self.tokens[at : at + 3]
        is_shaped = (
            len(ahead) == 3 and ahead[0].text in ("==", "!=") and ahead[1].kind == "text" and ahead[2].text == ")"
        )
        return is_shaped and _in_days(ahead[1].content) is None

    def _text_comparison(self) -> Variable:
        self.take()
        with self.brackets():
            return Variable("", self._column(), "factor", equals=(self.take().text, self.take().content))

    def _flag(self, name: str) -> bool:
        self.expect("=")
        if not (flag := self.accept("True", "TRUE", "False", "FALSE")):
            raise self.fault(f"{name} must be True or False.")
        return flag.text.startswith("T")

    def _coding(self, factor: Variable) -> Variable:
        if not (coding := self.accept("Treatment", "Sum")):
            raise self.fault('Expected a coding here: Treatment(reference="level") or Sum.')
        factor = replace(factor, sum_coded=coding.text == "Sum")
        if self.next.text == "(":
            with self.brackets():
                if self.next.text != ")":
                    if self.accept("omit" if factor.sum_coded else "reference"):
                        self.expect("=")
                    sign = "-" if self.accept("-") else ""
                    if self.next.kind not in ("text", "number") and self.next.text not in ("True", "False"):
                        raise self.fault('Expected a level in quotes here, as in Treatment(reference="level").')
                    factor = replace(factor, reference=sign + self.take().content)
        return factor

    def _polynomial(self) -> Variable:
        self.take()
        with self.brackets("Write poly(x, 2) or poly(x, 2, raw=True)."):
            base, raw = self._comparison(), False
            self.expect(",", "poly needs a degree, as in poly(x, 2).")
            if self.accept("degree"):
                self.expect("=")
            degree = self._whole("The degree", 1, MAX_DEGREE)
            if self.accept(","):
                self.expect("raw")
                raw = self._flag("raw")
        return Variable("", base, "number", Basis("raw" if raw else "poly", degree))

    def _spline(self) -> Variable:
        kind: Any = (start := self.take()).text
        (names, hint), given = _SPLINES[kind], dict[str, Any]()
        limits = {"df": (1, MAX_SPLINE), "degree": (1, 5), "k": (4, MAX_SPLINE)}
        with self.brackets(hint):
            base = self._sum()
            while self.accept(","):
                name = "df" if self.next.kind == "number" and not given else self.next.text
                if name not in names or name in given:
                    raise self.fault(f"{kind} takes only {listed(names)}, each once. {hint}")
                if self.accept(name):
                    self.expect("=", hint)
                given[name] = self._whole(name, *limits[name]) if name in limits else self._numbers()
        degree, knots, boundary = given.get("degree", 3), given.get("knots"), given.get("Boundary.knots")
        least = degree if kind == "bs" else 1
        size = given.get("k", 1) - 1 if kind == "s" else given.get("df", least + len(knots or ()))
        if knots and "df" in given:
            raise self.fault("df and knots each set the knots. Give one of them.", start)
        if kind != "s" and size < least:
            raise self.fault(f"A spline of degree {degree} needs df of {least} or more. Raise it, or use ns.", start)
        if boundary and (len(boundary) != 2 or boundary[0] == boundary[1]):
            raise self.fault("Boundary.knots takes two different numbers, as in Boundary.knots=[0, 100].", start)
        return Variable("", base, "number", Basis(kind, size, degree, knots, boundary))

    def _whole(self, name: str, least: int, most: int) -> int:
        if not (re.fullmatch("[0-9]{1,10}", self.next.text) and least <= int(self.next.text) <= most):
            raise self.fault(f"{name} must be a whole number from {least} to {most}.")
        return int(self.take().text)

    def _numbers(self, endless: bool = False) -> tuple[float, ...]:
        """In order: one alone, or a list as Python or R writes it."""
        self.accept("c")
        opening, found = self.accept("(", "["), list[float]()
        while not found or (opening and self.accept(",")):
            sign = -1 if self.accept("-") else 1
            if endless and self.accept("Inf", "inf", "np.inf"):
                found.append(sign * math.inf)
                continue
            if self.next.kind != "number" or len(found) >= MAX_SPLINE:
                raise self.fault(f"Expected up to {MAX_SPLINE} numbers here, as in [30, 50].")
            found.append(sign * self._operand().value)
        if opening:
            self.expect(")" if opening.text == "(" else "]")
        return tuple(sorted(found))

    def _comparison(self) -> Expression:
        left = self._sum()
        sign = self.accept(*COMPARISONS)
        return self._node(sign.text, left, self._sum()) if sign else left

    def _sum(self) -> Expression:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._signed))

    def _chain(self, signs: tuple[str, ...], operand: Callable[[], Expression]) -> Expression:
        left = operand()
        while sign := self.accept(*signs):
            left = self._node(sign.text, left, operand())
        return left

    def _signed(self) -> Expression:
        if sign := self.accept("-", "+"):
            self._count_operation()
            operand = self._signed()
            return operand if sign.text == "+" else Expression("*", (Expression("number", value=-1.0), operand))
        base = self._operand()
        if not self.accept("**", "^"):
            return base
        self._count_operation()
        return Expression("**", (base, self._signed()))

    def _operand(self) -> Expression:
        if self.next.kind == "number":
            if not math.isfinite(float(self.next.text)):
                raise self.fault("This number is too large.")
            return Expression("number", value=float(self.take().text))
        if self.next.kind == "text":
            if (days := _in_days(self.next.content)) is None:
                raise self.fault(
                    'Text is compared in a term of its own, as in I(g == "a") or x:I(g != "a"). A date is "2020-03-01".'
                )
            self.take()
            return Expression("date", value=days)
        if self.accept("np.pi") or (self._in_angle and self.accept("pi")):  # Elsewhere, pi is a column's name.
            return Expression("pi", value=math.pi)
        function = self._function()
        if function in _WHOLE_VARIABLE:
            raise self.fault(f"{function}() must be a term of its own, not part of a calculation.")
        if function in _NUMERIC:
            self.take()
        elif self.next.text != "(":
            return self._column()
        outer, self._in_angle = self._in_angle, self._in_angle or function in ("sin", "cos")
        with self.brackets(f"{function} takes one argument." if function else ""):
            inner = self._comparison()
        self._in_angle = outer
        return inner if function in (None, "I") else self._node(str(function), inner)

    def _node(self, kind: str, *operands: Expression) -> Expression:
        self._count_operation()
        if (
            kind == "log"
            and operands[0].kind == "+"
            and (one := Expression("number", value=1.0)) in operands[0].operands
        ):
            kind, operands = "log1p", (operands[0].operands[operands[0].operands[0] == one],)
        return Expression(kind, operands)

    def _count_operation(self) -> None:
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise self.fault(f"One variable may hold {MAX_OPERATIONS} operations. Compute this one as a column.")


def _in_days(text: str) -> float | None:
    """Since 1970, if the text is a date in the order of year, month and day."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text if re.match("[0-9]{4}-[0-9]{2}-", text) else "")
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() / 86_400
    return None
