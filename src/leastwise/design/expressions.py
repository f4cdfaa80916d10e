"""Evaluate a formula's calculations on floats, double-doubles, or complex numbers (for exact derivatives)."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from leastwise.formula import COMPARISONS, Expression, Variable
from leastwise.formula.syntax import DATE_PARTS
from leastwise.numerics.doubledouble import DD, Array, Real, power, rounded

STEP = 2.0**-200  # f(x + ih) = f(x) + ih f'(x), with no subtraction to lose digits in.
_LEARNED = {"center": 0, "scale": 1, "standardize": 1}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_COMPARE = dict(zip(COMPARISONS, (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)))


class Recurrence(NamedTuple):
    """The polynomials that are orthogonal over the fitted values of some expression.

    Degree 0 gives the count and the mean, and degree 1 the spread, so this also serves `center` and `scale`.
    """

    shifts: tuple[float, ...] = ()
    norms: tuple[float, ...] = ()  # Sums of squares.

    def polynomial(self, x: Real, degree: int) -> Real:
        before, current = 0.0, 1.0
        for k in range(degree):
            before, current = current, (x - self.shifts[k]) * current - (self.norms[k] / self.norms[k - 1]) * before
        return current


class UndefinedError(ArithmeticError):
    def __init__(self, expression: Expression, rows: Array) -> None:
        self.expression, self.rows = expression, rows


def degree_to_learn(expression: Expression) -> int | None:
    return int(expression.value) if expression.kind == "poly" else _LEARNED.get(expression.kind)


def evaluate(expression: Expression, columns: Mapping[str, Real], learned: Mapping[Expression, Any]) -> Real:
    """`learned` has a `Recurrence` or a `Spline` for what needs one."""
    kind = expression.kind
    if not expression.operands:
        return columns[str(expression.value)] if kind == "column" else np.float64(expression.value)
    operands = [evaluate(operand, columns, learned) for operand in expression.operands]
    x = operands[0]
    with np.errstate(all="ignore"):
        if kind in _ARITHMETIC:
            result = _ARITHMETIC[kind](*operands)
        elif kind in _COMPARE:
            result = 1.0 * _COMPARE[kind](*(rounded(operand).real for operand in operands))
        elif kind in ("**", "sqrt"):
            result = _power(x, operands[1] if kind == "**" else np.float64(0.5))
        elif kind in ("spline", "basis"):  # All of its columns, and one of them.
            return learned[expression].columns(rounded(x)) if kind == "spline" else x[expression.value]
        elif kind in DATE_PARTS:
            result = _date_part(kind, rounded(x))
        elif kind == "cut":  # The number of each value's interval, or -1.
            (breaks, right), values = expression.value, rounded(x).real
            result = np.searchsorted(breaks, values, "left" if right else "right") % len(breaks) - 1.0
        elif kind == "abs":
            result = x * np.sign(rounded(x).real)
        elif (degree := degree_to_learn(expression)) is None:
            result = getattr(np, kind)(rounded(x))
        else:
            state = learned[expression.operands[0]]
            count = {"scale": state.norms[0] - 1, "standardize": state.norms[0]}.get(kind, 1)
            result = state.polynomial(x, max(degree, 1)) / (np.sqrt(state.norms[degree] / count) if degree else 1.0)
    require_finite(result, expression)
    return result


def require_finite(values: Real, expression: Expression) -> None:
    if not np.iscomplexobj(rounded(values)) and not (finite := np.isfinite(rounded(values))).all():
        raise UndefinedError(expression, np.flatnonzero(~finite))


def _date_part(part: str, days: Array) -> Array:
    """Counted from 0, but for the year. Its steps have no slope, so that of the line through them stands in."""
    seconds = np.rint(days.real * 86_400).astype(np.int64)
    if part in ("hour", "weekday"):
        return np.asarray(1.0 * (seconds // 3600 % 24 if part == "hour" else (seconds // 86_400 + 3) % 7))
    months = seconds.astype("M8[s]").astype("M8[M]").astype(np.int64)
    if part == "year":
        return np.asarray(1970 + months // 12 + (days - days.real) / 365.25)
    return np.asarray(1.0 * (months % 12 // (3 if part == "quarter" else 1)))


def _power(base: Real, exponent: Real) -> Real:
    if isinstance(exponent, float) and exponent.is_integer() and 0 < abs(exponent) <= 64:
        whole = power(base, int(abs(exponent)))
        return whole if exponent > 0 else 1.0 / whole
    result: Array = rounded(base) ** rounded(exponent)
    if not isinstance(base, DD) and np.iscomplexobj(base):  # A root has no slope at zero.
        return np.where((base.real == 0) & (base.imag != 0) & (exponent.real < 1), complex(0, np.nan), result)
    return result


def monomials(variable: Variable, size: int) -> list[Counter[Expression]]:
    """Each column of a numeric variable, as powers of the atoms that it is a product of."""
    if spline := variable.spline:
        return [Counter({Expression("basis", (spline,), k): 1}) for k in range(size)]
    if variable.basis and variable.basis.kind == "poly":
        return [Counter({Expression("poly", (variable.expression,), k + 1): 1}) for k in range(size)]
    return [_raised(_atoms(variable.expression), k + 1) for k in range(size)]


def _atoms(expression: Expression) -> Counter[Expression]:
    if expression.kind == "*" and all(operand.columns for operand in expression.operands):
        return _atoms(expression.operands[0]) + _atoms(expression.operands[1])
    if expression.kind == "**" and expression.operands[1].kind == "number":
        base, exponent = _atoms(expression.operands[0]), float(expression.operands[1].value)
        if exponent.is_integer() and 1 <= exponent * max(base.values()) <= 64:
            return _raised(base, int(exponent))
    return Counter({expression: 1})


def _raised(atoms: Counter[Expression], exponent: int) -> Counter[Expression]:
    return Counter({atom: count * exponent for atom, count in atoms.items()})
