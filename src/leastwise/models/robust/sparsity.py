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

_SAMPLED = 8_000  # Rows, for a model of few columns.
_MOST_FOLDED = 20
_TRUSTED = 12.0  # Rows in the window for each coefficient, at which the kernel counts for half.


class Density(NamedTuple):
    curvature: Array  # B along the directions, over the mean density.
    mean: float
    df: float  # That its own error leaves.
    losses: tuple[float, float]  # Of the fit, and of the constant.
    on_plane: float  # Rows.
    spread: float  # Of the residuals, from their geometric mean. For normal ones it is their standard deviation.


def lies_on(residuals: Array, predictor: Array, spread: float) -> Array:
    return np.asarray(np.abs(residuals) <= 1e-10 * spread + 1e-14 * np.abs(predictor))


def density_at(frame: ModelFrame, solution: Solution, q: float, nobs: int, constant: float) -> Density | None:
    """None if every row lies on the plane. Its pass also takes the loss of one `constant` for all the rows."""
    sample, numbers, centre = _sample(frame, solution)
    spread, count = max(1.9 * sample.spread, 1e-5 * centre), sample.weights.sum()
    if not (off := ~lies_on(sample.outcomes, np.full(1, centre), spread)).any():
        return None
    share = max(_bandwidth(q, nobs), min(20 / count, _bandwidth(q, count)))
    is_plenty = _TRUSTED * _high_leverage(sample, nobs) < 0.1 * 2 * share
    # The rows that the plane was put through would pass for a heap. Those beyond that many are one.
    spare = max(1 - solution.rank * count / nobs / max(sample.weights[~off].sum(), 1e-300), 0)
    sample = Points(sample.columns, sample.outcomes * off, np.where(off, 1, spare) * sample.weights)
    sizes = _Sizes.of(sample, numbers[:0] if is_plenty else numbers)
    kernel = _Kernel.of(sample.outcomes / sizes.at(sizes.growth @ sample.columns, numbers), sample.weights, share)
    table, spreads = (
        np.column_stack([solution.raw[:, 0], solution.raw[:, solution.directions] @ sizes.growth]),
        Spreads(solution),
    )

    def work(rows: Rows) -> tuple[Array, Moments]:
        (predictor, logs), weights = rows.times(table), rows.row_weights
        residuals, own = rows.outcome - predictor, sizes.at(logs, _numbers(rows) if sizes.bends.any() else None)
        losses = [pinball(errors, q) @ weights for errors in (residuals, rows.outcome - rows.offset - constant)]
        total, on_plane = weights.sum(), lies_on(residuals, predictor, spread)
        count, scaled, trust = rows.repeated(on_plane).sum(), residuals / own, np.ones(1)
        if is_plenty:  # Then the kernel serves alone, and only the rows within it count.
            near = np.flatnonzero(np.abs(scaled - kernel.middle) < kernel.reach)
            rows, scaled, own, on_plane = rows.take(near), scaled[near], own[near], on_plane[near]
        else:
            trust = 2 * share / (2 * share + _TRUSTED * spreads(rows))
        heights = rows.weighted(
            (kernel.typical + trust * np.where(on_plane, spare, 1) * (kernel(scaled) - kernel.typical)) / own
        )
        return np.array([*losses, count, heights.sum(), total]), Moments.of(rows, heights)

    (loss, null, on_plane, summed, total), moments = frame.reduce(work, solution.is_precise, spreads.width + 6)
    root, mean = solution.raw[:, solution.directions], summed / total
    curvature = rounded(root.T @ moments.gram(solution.design, lenient=True).raw @ root) / mean
    return Density(curvature, mean, max(2 * share * (nobs - solution.rank), 1), (loss, null), on_plane, spread)


def _high_leverage(sample: Points, weight: float) -> float:
    """The sample's highest. It is 1 if the sample shows too little of some direction, as of a rare level's, to tell."""
    shown = np.linalg.eigvalsh(cross_product(sample.columns, sample.weights * weight / sample.weights.sum()))[0]
    return float(np.square(sample.columns).sum(axis=0).max()) if shown > 0.5 else 1.0


class _Sizes(NamedTuple):
    """A model of how far each row scatters: its log is linear in the columns, and in the numbers' `_Folds`."""

    growth: Array  # Along the directions.
    folds: _Folds
    bends: Array
    level: float

    @staticmethod
    def of(sample: Points, numbers: Array) -> _Sizes:
        growth, folds = _log_spread(sample), _Folds.of(numbers, sample.weights)
        logs, bends = growth @ sample.columns, np.zeros(len(numbers))
        if len(numbers):
            bends = _log_spread(Points(folds(numbers), sample.outcomes / np.exp(logs.clip(-5, 5)), sample.weights))
        return _Sizes(growth, folds, bends, float(np.average(logs + bends @ folds(numbers), weights=sample.weights)))

    def at(self, logs: Array, numbers: Array | None) -> Array:
        """`logs` is the linear part."""
        bent = self.bends @ self.folds(numbers) if self.bends.any() and numbers is not None else 0
        return np.asarray(np.exp((logs + (bent - self.level)).clip(-5, 5)))


class _Kernel(NamedTuple):
    """Epanechnikov's, for residuals over their rows' sizes."""

    middle: float
    reach: float
    height: float
    typical: float = 0.0  # Its mean.

    @staticmethod
    def of(values: Array, weights: Array, share: float) -> _Kernel:
        """Over this `share` of them on each side of zero, or less in a thin tail. Among ties, it reaches past them."""
        below = float(np.average(1 - np.sign(values), weights=weights).clip(1e-3, 2 - 1e-3)) / 2
        ends = np.array([max(below - share, 0.4 * below), min(below + share, 0.6 + 0.4 * below)])
        (low, high), nearest = _quantiles(values, weights, ends), np.abs(values[values != 0]).min()
        low, high = min(low, -nearest / 2), max(high, nearest / 2)
        kernel = _Kernel((low + high) / 2, (high - low) / 2, 1.5 / (high - low) * _peak_over_mean(below, ends))
        return kernel._replace(
            typical=max(np.average(kernel(values), weights=weights), kernel.height * float(np.ptp(ends)) / 3)
        )

    def __call__(self, values: Array) -> Array:
        return np.asarray(np.maximum(1 - np.square((values - self.middle) / self.reach), 0) * self.height)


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
        middles = numbers @ (shares := weights[:, None] / weights.sum())
        return _Folds(middles, np.sqrt(np.square(numbers - middles) @ shares) + 1e-300)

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
