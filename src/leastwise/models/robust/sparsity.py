"""How densely the outcomes lie at a fitted quantile, which is what its errors depend on.

The covariance is B⁻¹ M B⁻¹, with B = Σ f x x' for each row's density f there. Powell's kernel estimates f whatever the
spread does, but needs many rows. So a row's f is part kernel, and part what a model of the spread gives it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.engine.band import points_of
from leastwise.engine.interior import Points, pinball
from leastwise.engine.solution import Solution
from leastwise.engine.spreads import Spreads
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.sums import cross_product
from leastwise.uncertainty.covariance import normal_density

_SAMPLED = 12_000  # Rows, for a model of few columns.
_MOST_FOLDED = 20
_TRUSTED = 12.0  # Rows in the window for each coefficient, at which the kernel counts for half.


class Density(NamedTuple):
    curvature: Array  # B along the directions, over the mean density.
    mean: float
    df: float  # That its own error leaves.
    loss: float
    on_plane: float  # Rows.
    spread: float  # Of the residuals, from their geometric mean. For normal ones it is their standard deviation.


def lies_on(residuals: Array, predictor: Array, spread: float) -> Array:
    return np.asarray(np.abs(residuals) <= 1e-10 * spread + 1e-14 * np.abs(predictor))


def density_at(frame: ModelFrame, solution: Solution, q: float, nobs: int) -> Density | None:
    """None if every row lies on the plane."""
    sample, features, centre = _sample(frame, solution)
    spread, count = max(1.9 * sample.spread, 1e-5 * centre), sample.weights.sum()
    off = ~lies_on(sample.outcomes, np.full(1, centre), spread)
    if not off.any():
        return None
    sample = sample._replace(outcomes=sample.outcomes * off)
    # The rows that the plane was put through would pass for a heap. Those beyond that many are one.
    spare = max(1 - solution.rank * count / nobs / max(sample.weights[~off].sum(), 1e-300), 0)
    weights = np.where(off, 1, spare) * sample.weights
    growth = _log_spread(sample._replace(weights=weights))
    logs, folds = growth @ sample.columns, _Folds.of(features, sample.weights)
    bends = _log_spread(Points(folds(features), sample.outcomes / np.exp(logs.clip(-5, 5)), weights))
    bends *= np.abs(bends).max(initial=0) > 0.02
    level = (logs := logs + bends @ folds(features)) @ weights / weights.sum()
    scaled = sample.outcomes / np.exp((logs - level).clip(-5, 5))
    share = max(_bandwidth(q, nobs), min(20 / count, _bandwidth(q, count)))
    below = float(np.average(1 - np.sign(scaled), weights=weights).clip(1e-3, 2 - 1e-3)) / 2
    ends = np.array([max(below - share, 0.4 * below), min(below + share, 0.6 + 0.4 * below)])
    middle, reach = _window(scaled, weights, ends)
    height = 0.75 / reach * _peak_over_mean(below, ends)

    def kernel(values: Array) -> Array:
        return np.asarray(np.maximum(1 - np.square((values - middle) / reach), 0) * height)

    typical = max(kernel(scaled) @ weights / weights.sum(), height * (ends[1] - ends[0]) / 3)
    table = np.column_stack([solution.raw[:, 0], solution.raw[:, solution.directions] @ growth])
    spreads = Spreads(solution)

    def work(rows: Rows) -> tuple[Array, Moments]:
        predictor, logs = rows.times(table)
        logs += (bends @ folds(_numbers(rows)) if bends.any() else 0) - level
        residuals, sizes = rows.outcome - predictor, np.exp(logs.clip(-5, 5))
        on = lies_on(residuals, predictor, spread)
        trust = 2 * share / (2 * share + _TRUSTED * spreads(rows)) * np.where(on, spare, 1)
        heights = rows.weighted((typical + trust * (kernel(residuals / sizes) - typical)) / sizes)
        sums = [
            rows.weighted(pinball(residuals, q)).sum(),
            rows.repeated(1.0 * on).sum(),
            heights.sum(),
            rows.row_weights.sum(),
        ]
        return np.array(sums), Moments.of(rows, heights)

    (loss, on_plane, summed, total), moments = frame.reduce(work, solution.is_precise, spreads.width + 6)
    root, mean = solution.raw[:, solution.directions], summed / total
    curvature = rounded(root.T @ moments.gram(solution.design, lenient=True).raw @ root) / mean
    return Density(curvature, mean, max(2 * share * (nobs - solution.rank), 1), loss, on_plane, spread)


def _sample(frame: ModelFrame, solution: Solution) -> tuple[Points, Array, float]:
    """Some rows with their residuals, their `_numbers`, and the size of their predictions."""

    def work(rows: Rows) -> list[tuple[Points, Array]]:
        return [(points_of(solution, rows), np.vstack([_numbers(rows), rows.outcome]))]

    parts, numbers = zip(*frame.spaced(max(_SAMPLED, 20 * solution.rank), work) or frame.reduce(work))
    points, (*features, outcomes) = Points.stacked(parts), np.hstack(numbers)
    return points, np.reshape(features, (-1, len(outcomes))), float(np.abs(outcomes - points.outcomes).max())


def _numbers(rows: Rows) -> Array:
    structure = rows.design.structure
    return np.asarray(rows.floats[[at for at in range(structure.one) if at != structure.outcome][:_MOST_FOLDED]])


class _Folds(NamedTuple):
    """Each number's distance from its middle, for a spread that is least or greatest there."""

    middles: Array
    units: Array

    @staticmethod
    def of(numbers: Array, weights: Array) -> _Folds:
        middles = np.average(numbers, 1, weights)[:, None]
        return _Folds(middles, np.sqrt(np.average(np.square(numbers - middles), 1, weights))[:, None] + 1e-300)

    def __call__(self, numbers: Array) -> Array:
        return np.asarray(np.minimum(np.abs(numbers - self.middles) / self.units, 2.5))


def _bandwidth(q: float, count: float) -> float:
    """On each side, as a share of the rows: Hall and Sheather (1988), JRSS B 50, 381-391."""
    z = special.ndtri(q)
    width = (1.96**2 / count * 1.5 * math.exp(-z * z) / (2 * math.pi) / (2 * z * z + 1)) ** (1 / 3)
    return float(min(width, min(q, 1 - q)))


def _peak_over_mean(q: float, ends: Array) -> float:
    """What undoes the kernel's blurring, for normal errors."""
    places, (low, high) = np.linspace(-1, 1, 41), special.ndtri(ends)
    blurred = np.average(normal_density((low + high + places * (high - low)) / 2, 0, 1), weights=1 - np.square(places))
    return float(normal_density(special.ndtri(q), 0, 1) / blurred)


def _quantiles(values: Array, weights: Array, shares: Array) -> Array:
    order = values.argsort()
    return np.asarray(values[order[weights[order].cumsum().searchsorted((shares - 1e-9) * weights.sum())]])


def _window(values: Array, weights: Array, ends: Array) -> tuple[float, float]:
    """The middle and the reach of a kernel between these two quantiles. Among ties, it reaches past them."""
    low, high = _quantiles(values, weights, ends)
    nearest = np.abs(values[values != 0]).min()
    low, high = min(low, -nearest / 2), max(high, nearest / 2)
    return (low + high) / 2, (high - low) / 2


def _log_spread(sample: Points) -> Array:
    """How the log of the residuals' size goes along some columns. It is shrunk by as much as chance explains."""
    x, sizes, weights = sample.columns, np.abs(sample.outcomes), sample.weights / sample.weights.sum()
    centred, count = x - (x @ weights)[:, None], sample.weights.sum()
    inverse = np.linalg.pinv(cross_product(centred, weights), 1e-9)
    found, scores = np.zeros(len(x)), np.zeros(len(sizes))
    for _ in range(6):
        relative = sizes / np.exp((found @ centred).clip(-5, 5))
        level = _quantiles(relative[sizes > 0], weights[sizes > 0], np.array(0.5))
        scores = np.minimum(np.log(relative / level + 0.4), 1.8)
        scores -= scores @ weights
        found += inverse @ (centred @ (weights * scores)) / 0.6
    evidence = count * np.square(found @ centred) @ weights * 0.6**2 / (np.square(scores) @ weights + 1e-300)
    return np.asarray(found * (1 - min(1.5 * len(x) / (evidence + 1e-300), 1) ** 2))
