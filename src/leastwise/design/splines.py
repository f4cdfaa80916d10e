"""A spline's columns, from its knots. They take complex numbers too, for exact derivatives."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.formula.syntax import Basis
from leastwise.numerics.doubledouble import Array


@dataclass(frozen=True, eq=False)
class Spline:
    """`bs` and `ns` have R's columns. A smooth has a straight line, and then the B-splines but the two at the ends.

    Its roughness is then zero for the first column, and above zero for any mix of the others.
    """

    basis: Basis
    knots: Array  # With the boundary's.
    means: Array | None = None  # What is taken off a smooth's columns where coefficients are reported.

    @property
    def size(self) -> int:
        return self._count - (3 if self.basis.kind == "ns" else 1)

    @property
    def _count(self) -> int:
        """Of the B-splines."""
        return len(self.knots) + self.basis.degree - 1

    @cached_property
    def _bsplines(self) -> Any:
        from scipy.interpolate import BSpline

        return BSpline(np.pad(self.knots, self.basis.degree, "edge"), np.eye(self._count), self.basis.degree)

    @cached_property
    def _pieces(self) -> tuple[Array, Array, Array, Array]:
        """Where pieces meet. For each piece: a centre, its first B-spline, and theirs as powers by B-splines by pieces.

        Beyond the boundary, `bs` goes on with its last polynomials, and the others go straight.
        """
        breaks, degree = np.unique(self.knots), self.basis.degree
        middles = (breaks[1:] + breaks[:-1]) / 2
        centres = np.concatenate([breaks[:1], middles, breaks[-1:]])
        first = np.pad(self.knots.searchsorted(middles) - 1, 1, "edge")
        own = np.arange(len(centres)), first + np.arange(degree + 1)[:, None]
        table = np.array([self._bsplines(centres, power)[own] / math.factorial(power) for power in range(degree + 1)])
        table[2:, :, [0, -1]] *= self.basis.kind == "bs"
        return breaks, centres, first, table

    def columns(self, x: Array, out: Array | None = None) -> Array:
        """Columns by rows."""
        (breaks, centres, first, table), size, smooth = self._pieces, len(x), self.basis.kind == "s"
        piece = count_below(breaks, x.real)
        offsets, places = x - centres.take(piece), first.take(piece) * size + np.arange(size)
        found = out if smooth and out is not None else np.empty((self._count - smooth, size), x.dtype)
        found[:] = 0
        for at, (*lower, highest) in enumerate(table.transpose(1, 0, 2)):
            values = highest.take(piece) * offsets
            for own in lower[:0:-1]:
                values += own.take(piece)
                values *= offsets
            values += lower[0].take(piece)
            found.put(places + at * size, values, "wrap")  # Both of a smooth's end ones land where its line goes.
        if smooth:
            found[0] = (x - breaks[0]) / (breaks[-1] - breaks[0])
            return found
        found = found[1:] if self.basis.kind == "bs" else self._natural @ found[1:]
        if out is not None:
            out[:] = found
        return found

    @cached_property
    def _natural(self) -> Array:
        """The mixes of B-splines that do not bend at the boundary."""
        return np.asarray(np.linalg.qr(self._bsplines(self.knots[[0, -1]], 2)[:, 1:].T, "complete")[0][:, 2:].T)

    @property
    def roughness(self) -> Array:
        """A smooth's integral of its squared second derivative, as a matrix of the columns after the line."""
        bends = self._bsplines(self.knots, 2)[:, 1:-1] * np.ptp(self.knots) ** 2
        left, right, widths = bends[:-1], bends[1:], np.diff(self.knots) / np.ptp(self.knots)
        return np.asarray(sum((own.T * widths) @ own for own in (left, right, left + right)) / 6)

    @property
    def misfit(self) -> Array:
        """For each inner knot, from the same columns: about how far the spline there is from the curve that it follows.

        That is h⁴f⁗/1100 for pieces of length h, and f⁗ shows as the jump of the third derivative, over h.
        """
        widths = np.diff(self.knots)
        jumps = np.diff(self._bsplines(self.knots[:-1] + widths / 2, 3)[:, 1:-1], axis=0)
        return np.asarray(jumps * np.minimum(widths[1:], widths[:-1])[:, None] ** 3 / 1100)


def count_below(ordered: Array, values: Array) -> Array:
    """How many of `ordered` are at or below each value. For a few, comparing with them all beats a search."""
    if len(ordered) > 64 or len(values) < 500:
        return ordered.searchsorted(values, "right")
    return np.asarray((values >= ordered[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8), np.intp)
