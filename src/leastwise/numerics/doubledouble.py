"""Arrays of numbers held as an unevaluated sum of two floats, good to about 32 digits.

`DD` mimics the part of `ndarray` that the engine uses, so the same code runs in either precision.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Real: TypeAlias = Any  # An `Array` or a `DD`.

_SPLITTER = 2.0**27 + 1
# Three products of 20-bit slices, each summed over 2048 terms, still fit a float's 53 bits exactly.
_SLICE_BITS, _SLICE_TERMS = 20, 2048


class DD:
    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # Makes `ndarray + DD` defer to this class.

    def __init__(self, hi: Any, lo: Any = None) -> None:
        self.hi = hi
        self.lo = np.zeros(np.shape(hi)) if lo is None else lo

    def _each(self, change: Callable[[Any], Any]) -> DD:
        return DD(change(self.hi), change(self.lo))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.hi))

    @property
    def T(self) -> DD:
        return DD(self.hi.T, self.lo.T)

    def reshape(self, *shape: int) -> DD:
        return self._each(lambda part: part.reshape(*shape))

    def transpose(self, *axes: int) -> DD:
        return self._each(lambda part: part.transpose(*axes))

    def copy(self) -> DD:
        return self._each(np.copy)

    def __getitem__(self, index: Any) -> DD:
        return DD(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: Real) -> None:
        self.hi[index], self.lo[index] = (value.hi, value.lo) if isinstance(value, DD) else (value, 0.0)

    def __neg__(self) -> DD:
        return DD(-self.hi, -self.lo)

    def __add__(self, other: Real) -> DD:
        total, error = _two_sum(self.hi, rounded(other))
        return _normalised(total, error + (self.lo + other.lo if isinstance(other, DD) else self.lo))

    def __sub__(self, other: Real) -> DD:
        return widen(self + -other)

    def __rsub__(self, other: Real) -> DD:
        return widen(-self + other)

    def __mul__(self, other: Real) -> DD:
        product, error = _two_product(self.hi, rounded(other))
        error += self.lo * rounded(other)
        return _normalised(product, error + self.hi * other.lo if isinstance(other, DD) else error)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Real) -> DD:
        first = self.hi / rounded(other)
        return _normalised(first, (self - DD(first) * other).hi / rounded(other))

    def __rtruediv__(self, other: Real) -> DD:
        return DD(other) / self

    def __matmul__(self, other: Real) -> DD:
        return _balanced_product(self, widen(other))

    def __rmatmul__(self, other: Real) -> DD:
        return _balanced_product(widen(other), self)


def widen(value: Real) -> DD:
    return value if isinstance(value, DD) else DD(value)


def rounded(value: Real) -> Any:
    return value.hi if isinstance(value, DD) else value


def zeros(shape: tuple[int, ...], like: Real) -> Real:
    return DD(np.zeros(shape)) if isinstance(like, DD) else np.zeros(shape)


def side_by_side(parts: Sequence[Real]) -> Real:
    """Join along the last axis."""
    if not any(isinstance(part, DD) for part in parts):
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    return DD(side_by_side([rounded(part) for part in parts]), side_by_side([widen(part).lo for part in parts]))


def sqrt(value: DD) -> DD:
    root = np.sqrt(value.hi)
    return _normalised(root, (value - DD(root) * root).hi / (2 * root))


def power(base: Real, exponent: int) -> Real:
    """A whole, positive power by squaring, in the precision of `base`."""
    if exponent == 1:
        return base
    even = power(base * base, exponent // 2)
    return even * base if exponent % 2 else even


def slices(values: DD, bits: int, count: int) -> Array:
    """Cut each row into `count` slices of `bits` bits on a grid that the row shares, and a remainder."""
    parts = np.empty((count + 1, *values.shape))
    rest = parts[count]
    rest[...] = values.hi
    magnet = np.ldexp(1.5, _exponent(rest) + (52 - bits))  # Adding it rounds to the grid.
    for part in parts[:count]:
        np.add(rest, magnet, out=part)
        part -= magnet
        rest -= part
        magnet *= 2.0**-bits
    rest += values.lo
    return parts


def row_products(left: DD, right: DD) -> DD:
    """`left @ right.T`, from slices whose products BLAS computes without rounding.

    See Ozaki, Ogita, Oishi and Rump (2012), Numerical Algorithms 59, 95-118.
    """
    (m, terms), n = left.shape, right.shape[0]
    total = None
    for start in range(0, terms, _SLICE_TERMS):
        span = np.s_[:, start : start + _SLICE_TERMS]
        width = min(_SLICE_TERMS, terms - start)
        a = slices(left[span], _SLICE_BITS, 3).reshape(4 * m, width)
        b = a if right is left else slices(right[span], _SLICE_BITS, 3).reshape(4 * n, width)
        p = (a @ b.T).reshape(4, m, 4, n).transpose(0, 2, 1, 3)
        tiny = p[3].sum(axis=0) + p[2, 1:].sum(axis=0) + p[1, 2] + p[1, 3] + p[0, 3]
        part = DD(*_two_sum(p[0, 0], p[0, 1] + p[1, 0])) + DD(*_two_sum(p[0, 2] + p[1, 1] + p[2, 0], tiny))
        total = part if total is None else total + part
    return DD(np.zeros((m, n))) if total is None else total


def _balanced_product(left: DD, right: DD) -> DD:
    """Slices follow a row's largest entry, so first even out the scales along the summed axis."""
    scale = np.ldexp(1.0, _exponent(right.hi)) * right.hi.any(axis=1, keepdims=True)
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    return row_products(left._each(lambda part: part * scale.T), right._each(lambda part: (part * inverse).T))


def _exponent(rows: Array) -> Array:
    exponent: Array = np.frexp(np.abs(rows).max(axis=-1, keepdims=True, initial=0.0))[1]
    return exponent


def _normalised(large: Any, small: Any) -> DD:
    total = large + small
    return DD(total, small - (total - large))


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _two_product(a: Any, b: Any) -> tuple[Any, Any]:
    (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _halves(value: Any) -> tuple[Any, Any]:
    scaled = _SPLITTER * value
    high = scaled - (scaled - value)
    return high, value - high
