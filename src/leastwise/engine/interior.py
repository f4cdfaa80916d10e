"""The exact quantile regression of rows in memory, by an interior-point method.

The dual problem gives each row a share a, from 0 to 1, and maximises Σ w a y subject to Σ w a x = (1 - q) Σ w x. Rows
above the plane get 1, and rows below it 0. See Portnoy and Koenker (1997), Statistical Science 12, 279-300.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
        return math.exp(np.log(sizes[real]) @ self.weights[real] / self.weights[real].sum())

    def less(self, coefficients: Array) -> Points:
        return self._replace(outcomes=self.outcomes - coefficients @ self.columns)


def pinball(residuals: Array, q: Array | float) -> Array:
    return np.asarray(residuals * q - np.minimum(residuals, 0))


def exact_plane(points: Points, q: float) -> tuple[Array, bool]:
    """The coefficients, and whether no others do as well.

    Among equals, it is midway between the lowest and the highest, as the median of an even count is.
    """
    found, is_corner = _onto_rows(points, q)
    if is_corner:
        return found, True
    # Each row is nudged by its own amount, so that no move along the flat is left without a cost.
    rest, nudges = points.less(found), 1 + np.sin(9.7 * np.arctan(points.outcomes / points.spread)) / 2
    nudges *= 1e-3 * min(q, 1 - q) / points.weights.sum()
    middle = (_onto_rows(rest, q - nudges)[0] + _onto_rows(rest, q + nudges)[0]) / 2
    return found + middle * _costs_nothing(rest, middle, q), False


def _onto_rows(points: Points, q: Array | float) -> tuple[Array, bool]:
    """The iteration ends very near the rows that the plane goes through, and this puts it on them."""
    found, shares = rough_plane(points, q, 1e-13)
    rest = points.less(found)
    on = np.minimum(shares, 1 - shares) > np.abs(rest.outcomes) / points.spread
    move, _, rank, _ = np.linalg.lstsq(rest.columns[:, on].T, rest.outcomes[on], 1e-11)
    return (found + move, bool(rank == len(found))) if _costs_nothing(rest, move, q) else (found, False)


def _costs_nothing(points: Points, move: Array, q: Array | float) -> bool:
    """Summed as changes, which a wild outcome does not drown."""
    before, shifts = points.outcomes, move @ points.columns
    after = before - shifts
    changes = np.where(before * after > 0, -shifts * (q - (before < 0)), pinball(after, q) - pinball(before, q))
    return bool(changes @ points.weights <= (1e-10 * np.abs(shifts) + 1e-15 * points.spread) @ points.weights)


def rough_plane(points: Points, q: Array | float, tolerance: float) -> tuple[Array, Array]:
    """The coefficients and each row's share, by Mehrotra's predictor and corrector.

    A residual is `above` less `below`. Along the path, a·below and (1 - a)·above both fall to zero.
    """
    (x, y, weights), spread = points, points.spread
    y, total, found = y / spread, weights.sum(), np.zeros(len(x))
    share, rest, wanted = np.full(len(y), 1 - q), np.full(len(y), q), x @ (weights * (1 - q))
    above, below = np.maximum(y, 0) + 0.5, np.maximum(-y, 0) + 0.5
    for _ in range(_STEPS):
        if (gap := (share * below + rest * above) @ weights / total) < tolerance:
            break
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
            dual = 1 / max(-(move / share).min() / 0.9995, (move / rest).max() / 0.9995, 1)
            primal = 1 / max(-(up / above).min() / 0.9995, -(down / below).min() / 0.9995, 1)
            shares, rests, aboves, belows = (
                share + dual * move,
                rest - dual * move,
                above + primal * up,
                below + primal * down,
            )
            if not is_last:
                aim = gap / 2 * ((shares * belows + rests * aboves) @ weights / total / gap) ** 3
                for_rest, for_share = (aim + move * up) / rest, (aim - move * down) / share
        share, rest, above, below, found = shares, rests, aboves, belows, found + primal * step
    return found * spread, share
