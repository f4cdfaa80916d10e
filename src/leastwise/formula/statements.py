"""Linear statements about coefficients, such as `x1 = 2 * x2` or `species[T.Gentoo] > 0`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from leastwise.errors import LeastwiseError
from leastwise.formula.tokens import MAX_LENGTH, fault
from leastwise.formula.variables import MAX_NESTING
from leastwise.wording import quoted, suggestion

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_RELATION = re.compile(r"[<>=]=?")
_CONSTANT = -1

_Linear = dict[int, float]  # Weights by the coefficient's position.


class Statement(NamedTuple):
    """The weighted sum of coefficients, plus the constant, stands in `relation` to zero."""

    weights: _Linear
    constant: float
    relation: str


def _squeezed(name: str) -> str:
    return "".join(name.split()).replace("^", "**").replace("'", '"')


def coefficient_position(name: str, names: Sequence[str]) -> int:
    """The position of a coefficient, however its name is spaced."""
    if name in names:
        return names.index(name)
    if len(found := [at for at, other in enumerate(names) if _squeezed(other) == _squeezed(str(name))]) != 1:
        raise LeastwiseError(f"There is no coefficient {quoted(name)}. {suggestion(str(name), names, 'coefficients')}")
    return found[0]


def parse_statements(text: str, names: Sequence[str]) -> list[Statement]:
    """Statements are separated by commas, may be chained as in `a = b = 0`, and end in `= 0` if in nothing else."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise LeastwiseError(f'A hypothesis is a text of up to {MAX_LENGTH:,} characters, such as "x1 = 2 * x2".')
    return _Reader(text, names).statements()


class _Reader:
    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names, self.at, self.depth = text, names, 0, 0
        self.exact = {name: at for at, name in enumerate(names)}
        self.loose = {_squeezed(name): at for at, name in enumerate(names)}
        self.longest = 2 * max(map(len, names), default=0) + 2

    def accept(self, *signs: str) -> str:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        sign = next((sign for sign in signs if self.text.startswith(sign, self.at)), "")
        self.at += len(sign)
        return sign

    def statements(self) -> list[Statement]:
        found = []
        while True:
            sides, relations = [self.sum()], []
            while relation := _RELATION.match(self.text, self.at):
                self.at = relation.end()
                relations.append(relation.group()[0])
                sides.append(self.sum())
            for left, right, sign in zip(sides, sides[1:] or [{}], relations or ["="]):
                weights = _added(left, right, -1)
                constant = weights.pop(_CONSTANT, 0.0)
                if not any(weights.values()):
                    raise fault(self.text, 0, "This says nothing about a coefficient.")
                found.append(Statement(weights, constant, sign))
            if not self.accept(","):
                if self.at < len(self.text):
                    raise fault(self.text, self.at, "Expected an operator here. A multiple is written 2 * x.")
                return found

    def sum(self) -> _Linear:
        total: _Linear = {}
        sign = self.accept("+", "-") or "+"
        while sign:
            total = _added(total, self.product(), -1 if sign == "-" else 1)
            sign = self.accept("+", "-")
        return total

    def product(self) -> _Linear:
        left = self.operand()
        while sign := self.accept("*", "/"):
            start, right = self.at, self.operand()
            if sign == "*" and left.keys() == {_CONSTANT}:
                left, right = right, left
            if right.keys() != {_CONSTANT} or (sign == "/" and not right[_CONSTANT]):
                raise fault(self.text, start, "Coefficients can only be added, and multiplied or divided by numbers.")
            left = _added({}, left, right[_CONSTANT] if sign == "*" else 1 / right[_CONSTANT])
        return left

    def operand(self) -> _Linear:
        sign = -1.0 if self.accept("-") else 1.0
        self.accept()
        start, number = self.at, _NUMBER.match(self.text, self.at)
        for end in range(min(len(self.text), start + self.longest), number.end() if number else start, -1):
            name = self.text[start:end].removeprefix("`").removesuffix("`")
            at = self.exact.get(name, self.loose.get(_squeezed(name)))
            if at is not None and not re.match(r"\w[\w.]", self.text[end - 1 : end + 1]):
                self.at = end
                return {at: sign}
        if number and float(number.group()) < 1e300:
            self.at = number.end()
            return {_CONSTANT: sign * float(number.group())}
        if self.depth < MAX_NESTING and self.accept("("):
            self.depth += 1
            inner = self.sum()
            self.depth -= 1
            if not self.accept(")"):
                raise fault(self.text, start, "This bracket is never closed.")
            return _added({}, inner, sign)
        word = re.split(r"[\s=<>,+*/-]", self.text[start:])[0]
        problem = f"There is no coefficient {quoted(word)}." if word else "Expected a coefficient or a number here."
        raise fault(self.text, start, f"{problem} {suggestion(word, self.names, 'coefficients')}")


def _added(a: _Linear, b: _Linear, times: float) -> _Linear:
    return {key: a.get(key, 0.0) + times * b.get(key, 0.0) for key in a | b}
