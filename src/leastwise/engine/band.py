"""The exact quantile regression of any number of rows, of which only those near the plane are held.

A row that is known to stay above the plane matters only through its sum with the others that do, and likewise below.
So a sample and a few passes find the plane roughly, the rows in a band around it are solved exactly, and a last pass
proves that no other row has crossed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows, raw_sums
from leastwise.engine.interior import Points, exact_plane, pinball, rough_plane
from leastwise.engine.solution import Point, Solution
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import cross_product

MAX_BAND_CELLS = 60_000_000
_ALL_HELD, _IN_BAND = 12_000, 8_000  # Rows, for a model of few columns.


class Plane(NamedTuple):
    solution: Solution
    is_unique: bool


def quantile_plane(frame: ModelFrame, linear: Solution, q: float) -> Plane:
    """It keeps the directions of least squares, `linear`."""
    start, enough = linear.at_zero(), max(_IN_BAND, 40 * linear.rank)
    pilot = None
    if frame.source.size > max(_ALL_HELD, 2 * enough):
        pilot = frame.spaced(int(enough / 2 / min(10 * min(q, 1 - q), 1)), partial(_held, start))
    if pilot is None:
        start, points = _levelled(start, frame.reduce(partial(_held, start), extra_width=start.rank).points, q)
        move, is_unique = exact_plane(points, q)
        return Plane(start.moved(move), is_unique)
    weight = frame.total_weight() if frame.mask.numbers or frame.only or not frame.mask.spotless else frame.source.size
    start, sample = _levelled(start, pilot.points, q)
    move = rough_plane(sample, q, 1e-6)[0]
    start, width = _nearer(frame, start.moved(move), sample.less(move), weight, q, enough / frame.source.size)
    return _by_bands(frame, _Band(start, width * math.sqrt(weight / linear.rank)), q, partial(exact_plane, q=q))


def nearby_plane(frame: ModelFrame, near: Solution, q: float, error: float) -> Solution:
    """To a few digits, where it should lie within about `error` of `near` along each direction."""
    band = _Band(near, 4 * error if frame.source.size > _ALL_HELD / 4 else math.inf)
    return _by_bands(frame, band, q, lambda points: (rough_plane(points, q, 1e-6)[0], False)).solution


def _by_bands(frame: ModelFrame, band: _Band, q: float, solve: Callable[[Points], tuple[Array, bool]]) -> Plane:
    while True:
        held, sums = frame.reduce(band.gather, extra_width=band.centre.rank)
        sums = sums[sums[:, -1] > 0]
        summed = Points((sums[:, :-2] / sums[:, -1:]).T, sums[:, -2] / sums[:, -1], sums[:, -1])
        move, is_unique = solve(Points.stacked([held.points, summed]))
        solution = band.centre.moved(move)
        if not len(sums) or not frame.reduce(partial(band.crossings, solution)):
            return Plane(solution, is_unique)
        gain = frame.reduce(partial(band.gain, solution, q), checked=False)
        band = _Band(solution if gain > 0 else band.centre, 4 * band.width)


def _levelled(zero: Solution, points: Points, q: float) -> tuple[Solution, Points]:
    """From a constant among the outcomes, since ones that are far from zero would hide how large the residuals are."""
    constant = zero.design.constant
    level = float(np.quantile(points.outcomes, q, method="lower")) * constant.any()
    return zero.at(Point(constant * level)), points._replace(outcomes=points.outcomes - level)


@dataclass(frozen=True)
class _Held:
    parts: tuple[Points, ...]

    def __add__(self, other: _Held) -> _Held:
        both = _Held(self.parts + other.parts)
        if sum(part.columns.size for part in both.parts) <= MAX_BAND_CELLS:
            return both
        if (points := both.points).columns.size > MAX_BAND_CELLS / 2:
            raise LeastwiseError(
                f"The rows on or near the fit come to more than the limit of {MAX_BAND_CELLS:,} cells, as when many "
                "outcomes are tied. Fit a sample, use fewer columns, or choose a q away from the ties."
            )
        return _Held((points,))

    @property
    def points(self) -> Points:
        return Points.stacked(self.parts).merged()


def points_of(solution: Solution, rows: Rows) -> Points:
    table = solution.project(rows, slice(solution.directions.stop))
    return Points(table[1:], rows.outcome - table[0], rows.row_weights)


def _held(solution: Solution, rows: Rows) -> _Held:
    return _Held((Points(*map(np.array, points_of(solution, rows))),))


def _nearer(
    frame: ModelFrame, start: Solution, sample: Points, weight: float, q: float, share: float
) -> tuple[Solution, float]:
    """Newton's steps on all the rows, by the sample's curvature, until a band of this `share` of them will do.

    Gives where they lead, and the band's width.
    """
    sizes = np.abs(sample.outcomes)
    reach = max(float(np.quantile(sizes, min(q, 1 - q, 0.4))), 1e-3 * sample.spread)
    heights = sample.weights * (sizes <= reach) / (2 * reach * sample.weights.sum())
    density, root = heights.sum(), start.raw[:, start.directions]
    curvature = cross_product(sample.columns, heights * weight)
    sizes, axes = np.linalg.eigh(curvature)
    sizes, wanted = np.where(sizes < density / 20, density, sizes), share / (2 * density)

    def work(here: Solution, rows: Rows) -> tuple[float, Any]:
        residuals = rows.outcome - here.predictor(rows)
        scores = rows.weighted(q - (residuals < 0))
        return float(residuals @ scores), rows.sums(scores)

    best, least, width = start, math.inf, reach
    for _ in range(8):
        loss, sums = frame.reduce(partial(work, start), checked=False)
        if loss > least:  # As among ties, where the loss has a sharp edge.
            return best, wanted
        step = axes @ (raw_sums(start.design, sums)[0][0] @ root @ axes / sizes)
        best, least, start, width = start, loss, start.moved(step), float(np.linalg.norm(step)) / math.sqrt(weight)
        if width < 1.3 * wanted:
            break
    return start, max(width, wanted / 2)


@dataclass(frozen=True)
class _Band:
    """It is wider where the plane is less sure, by the root of a row's leverage."""

    centre: Solution
    width: float

    def _is_near(self, points: Points) -> Array:
        return np.asarray(
            np.square(points.outcomes / self.width) <= np.einsum("ij,ij->j", points.columns, points.columns)
        )

    def gather(self, rows: Rows) -> tuple[_Held, Array]:
        """The near rows; and for those above and those below, the totals of their columns, residuals and weights."""
        points = points_of(self.centre, rows)
        near = self._is_near(points)
        far = points.weights * ~near
        sides = [above := far * (points.outcomes > 0), far - above]
        sums = np.array([[*points.columns @ side, points.outcomes @ side, side.sum()] for side in sides])
        return _Held((Points(*(own.take(np.flatnonzero(near), axis=-1) for own in points)),)), sums

    def _residuals(self, found: Solution, rows: Rows) -> Array:
        """From the centre, and from another plane."""
        return np.asarray(rows.outcome - rows.times(np.column_stack([self.centre.raw[:, 0], found.raw[:, 0]])))

    def crossings(self, found: Solution, rows: Rows) -> int:
        """How many rows outside it are on the other side of a plane."""
        crossed = rows.take(np.flatnonzero(np.multiply(*self._residuals(found, rows)) < 0))
        return int(np.count_nonzero(~self._is_near(points_of(self.centre, crossed))))

    def gain(self, found: Solution, q: float, rows: Rows) -> float:
        """How much less that plane's loss is."""
        return float(rows.weighted(np.subtract(*pinball(self._residuals(found, rows), q))).sum())
