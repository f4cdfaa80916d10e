"""The exact quantile regression of rows in memory, by an interior-point method.

The dual problem gives each row a share a, from 0 to 1, and maximises Σ w a y subject to Σ w a x = (1 - q) Σ w x. Rows
above the plane get 1, and rows below it 0. See Portnoy and Koenker (1997), Statistical Science 12, 279-300.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import cross_product

_STEPS = 200


class Points(NamedTuple):
    """Rows, or averages of rows. A weight acts exactly as so many copies do."""

    columns: Array  # Directions by rows.
    outcomes: Array
    weights: Array

    @staticmethod
    def stacked(parts: Sequence[Points]) -> Points:
        return Points(*(np.concatenate(own, axis=-1) for own in zip(*parts)))

    def merged(self) -> Points:
        """With equal rows as one, where that saves many."""
        if not len(self.weights):
            return self
        prints = np.random.default_rng(0).random(len(self.columns)) @ self.columns
        prints = prints / (np.abs(prints).max(initial=0) + 1e-300) + np.arctan(self.outcomes / self.spread)
        _, first, codes = np.unique(prints, return_index=True, return_inverse=True)
        equal = np.allclose(self.outcomes[first][codes], self.outcomes, 1e-13, 0)
        if len(first) > 0.8 * len(codes) or not equal:
            return self
        return Points(self.columns[:, first], self.outcomes[first], np.bincount(codes, self.weights))

    @property
    def spread(self) -> float:
        """The size of a typical outcome, which a wild one changes little."""
        sizes = np.abs(self.outcomes)
        if not (real := sizes > 1e-9 * np.quantile(sizes[:: len(sizes) // 1000 | 1], 0.9)).any():
            return 1.0
        weights = np.minimum(self.weights, 50 * self.weights.min())[real]  # Nor does an average of many rows.
        return math.exp(np.log(sizes[real]) @ weights / weights.sum())

    def less(self, coefficients: Array) -> Points:
        return self._replace(outcomes=self.outcomes - coefficients @ self.columns)


def pinball(residuals: Array, q: Array | float) -> Array:
    return np.asarray(residuals * q - np.minimum(residuals, 0))


def exact_plane(points: Points, q: float, is_retry: bool = False) -> tuple[Array, bool]:
    """The coefficients, and whether no others do as well.

    Among equals, it is midway between the lowest and the highest, as the median of an even count is.
    """
    found, is_corner = _onto_rows(points, q)
    if is_corner:
        return found, True
    if (
        rest := points.less(found)
    ).spread < 1e-3 * points.spread and not is_retry:  # The residuals were too small to see.
        further, is_corner = exact_plane(rest, q, True)
        return found + further, is_corner
    # Each row is nudged by its own amount, so that no move along the flat is left without a cost.
    nudges = 1 + np.sin(9.7 * np.arctan(points.outcomes / points.spread)) / 2
    nudges *= 1e-3 * min(q, 1 - q) / points.weights.sum()
    middle = (_onto_rows(rest, q - nudges)[0] + _onto_rows(rest, q + nudges)[0]) / 2
    return found + middle * _costs_nothing(rest, middle, q), False


def _onto_rows(points: Points, q: Array | float) -> tuple[Array, bool]:
    """The iteration ends very near the rows that the plane goes through, and this puts it on them."""
    found, on = rough_plane(points, q, 1e-14)
    rest = points.less(found)
    move, _, rank, _ = np.linalg.lstsq(rest.columns[:, on].T, rest.outcomes[on], 1e-11)
    return (found + move, bool(rank == len(found))) if _costs_nothing(rest, move, q) else (found, False)


def _costs_nothing(points: Points, move: Array, q: Array | float) -> bool:
    """Summed as changes, which a wild outcome does not drown."""
    before, shifts = points.outcomes, move @ points.columns
    after = before - shifts
    changes = np.where(before * after > 0, -shifts * (q - (before < 0)), pinball(after, q) - pinball(before, q))
    return bool(changes @ points.weights <= (1e-10 * np.abs(shifts) + 1e-15 * points.spread) @ points.weights)


def rough_plane(points: Points, q: Array | float, tolerance: float) -> tuple[Array, Array]:
    """The coefficients, and which rows they seem to go through.

    A wild outcome counts only by its side, and would stall the iteration. So it is brought nearer, unless the plane
    then reaches it.
    """
    bound = 100 * points.spread
    while True:
        clipped = points._replace(outcomes=points.outcomes.clip(-bound, bound))
        found, on = _interior(clipped, q, tolerance)
        wild = clipped.outcomes != points.outcomes
        if (found @ points.columns[:, wild] / clipped.outcomes[wild] < 0.9).all():
            return found, on
        bound *= 100


def _interior(points: Points, q: Array | float, tolerance: float) -> tuple[Array, Array]:
    """By Mehrotra's predictor and corrector.

    A residual is `above` less `below`. Along the path, a·below and (1 - a)·above both fall to zero.
    """
    x, y, weights = points
    unit, last = float(np.abs(y) @ weights / (total := weights.sum())) or 1.0, math.inf
    y, found = y / unit, np.zeros(len(x))
    share, rest, wanted = np.full(len(y), 1 - q), np.full(len(y), q), x @ (weights * (1 - q))
    above, below = np.maximum(y, 0) + 0.5, np.maximum(-y, 0) + 0.5
    for _ in range(_STEPS):
        gap = (share * below + rest * above) @ weights / total
        if gap < tolerance or 0.9 * last < gap < 1e-11:  # Or rounding has stopped it.
            return found * unit, np.minimum(share, rest) > above + below
        last = gap
        upper, lower = above / rest, below / share
        give = 1 / (upper + lower)
        matrix = cross_product(x, heavy := weights * give)
        matrix[np.diag_indices(len(x))] += 1e-15 * np.trace(matrix)  # A sample may lack a rare level.
        residuals, unmet = y - found @ x, wanted - x @ (weights * share)
        for_rest = for_share = np.zeros(1)
        for is_last in (False, True):
            target = residuals - for_rest + for_share
            step = np.linalg.solve(matrix, x @ (heavy * target) - unmet)
            move = give * (target - step @ x)
            up, down = upper * move + for_rest - above, for_share - lower * move - below
            reach = (
                min(max(0.9, 1 - 10 * gap), 0.9995) if is_last else 1
            )  # Going too near the edge too soon makes later steps short.
            dual = 1 / max(-(move / share).min() / reach, (move / rest).max() / reach, 1)
            primal = 1 / max(-(up / above).min() / reach, -(down / below).min() / reach, 1)
            shares, rests = share + dual * move, rest - dual * move
            aboves, belows = above + primal * up, below + primal * down
            if not is_last:
                aim = gap / 2 * ((shares * belows + rests * aboves) @ weights / total / gap) ** 3
                move *= min(3 * dual * primal, 1)  # The correction is for a step that can be taken.
                for_rest, for_share = (aim + move * up) / rest, (aim - move * down) / share
        share, rest, above, below, found = shares, rests, aboves, belows, found + primal * step
    raise LeastwiseError(
        "The quantile fit did not converge. Look for wild values, such as codes for a gap, in the data."
    )
