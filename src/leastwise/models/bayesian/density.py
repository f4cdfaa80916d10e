"""The posterior density of a logistic or Poisson model: its peak, and its height at many places at once.

For both, a row's log-likelihood is y η - b(η), and b' is its mean.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.chunks import Chunks
from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.engine.families import Family
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError
from leastwise.models.bayesian.priors import Priors
from leastwise.numerics.doubledouble import Array, rounded

_CELLS_AT_ONCE = 1 << 17


def peak(frame: ModelFrame, family: Family, start: Solution, priors: Priors) -> Solution:
    """With the directions of Laplace's approximation. `priors` are given at zero, and along `start`'s directions."""
    design, root = start.design, start.raw[:, start.directions]
    whitening, centres = priors.quantities.gradient / priors.spreads[:, None], priors.means / priors.spreads

    def work(here: Solution, rows: Rows) -> tuple[float, Moments]:
        local = family.local(rows.outcome, here.predictor(rows), expected=True)
        rows.features[design.structure.outcome] = local.step
        return float(rows.weighted(local.deviance).sum()), Moments.of(rows, rows.weighted(local.weight))

    zero = start.at_zero()
    place = np.linalg.lstsq(start.root, start.point.dense, None)[0]
    step, least = np.zeros(len(place)), math.inf
    for _ in range(500):
        with np.errstate(all="ignore"):
            deviance, moments = frame.reduce(partial(work, zero.moved(place + step)), start.is_precise)
        gaps = centres - whitening @ (place + step)
        if not deviance + gaps @ gaps <= least + 1e-9 * abs(least):
            step /= 2
            continue
        place, least, raw = place + step, deviance + float(gaps @ gaps), moments.gram(design, lenient=True).raw
        sizes, axes = np.linalg.eigh(rounded(root.T @ raw @ root))
        # Stacked as rows, so that a very narrow prior does not drown the data in rounding.
        inverse = np.linalg.inv(np.linalg.qr(np.vstack([whitening, (axes * np.sqrt(sizes.clip(0))).T]), "r"))
        along = (rounded(root.T @ raw[:, [design.structure.outcome]])[:, 0] + gaps @ whitening) @ inverse
        step = inverse @ along
        if along @ along < 1e-12:
            table = rounded(zero.moved(place + step).table).copy()
            table[:, start.directions] = start.root @ inverse
            return replace(start, table=table)
    raise LeastwiseError("The posterior's peak was not found. Check the priors' units, and any offset or exposure.")


class _Chunk(NamedTuple):
    columns: Array  # The directions, and then the predictor at the peak.
    weights: Array
    totals: Array  # Of the outcomes.


def _chunk(peak: Solution, rows: Rows) -> _Chunk:
    table = peak.project(rows, slice(peak.directions.stop))
    return _Chunk(np.roll(table, -1, axis=0), rows.row_weights.copy(), rows.weighted(rows.outcome).copy())


class LogDensity:
    """A `Target`, whose places are along the directions of the `peak`."""

    def __init__(self, frame: ModelFrame, peak: Solution, is_logistic: bool, priors: Priors) -> None:
        """`priors` are given at the peak."""
        self.size, self.rows, self.is_logistic = peak.rank, frame.source.size, is_logistic
        self.chunks = Chunks(frame, partial(_chunk, peak), peak.rank + 3, 1024)
        self.whitening = priors.quantities.gradient / priors.spreads[:, None]
        self.gaps = (priors.means - priors.quantities.value) / priors.spreads

        def sums(chunk: _Chunk) -> tuple[Array, float]:
            eta = chunk.columns[-1]
            sizes = chunk.weights * _cumulant(eta.copy(), is_logistic) * (1 + np.abs(eta))
            return chunk.columns[:-1] @ chunk.totals, float(np.square(sizes).sum())

        self.pull, squares = self.chunks.reduce(sums)
        # Single precision is twice as fast, and within this bound it changes no height by more than 0.002.
        self.precision = np.float32 if self.rows > 2000 and squares < 1e7 else np.float64

    def heights(self, places: Array) -> Array:
        return self._evaluate(places, False)[0]

    def heights_and_slopes(self, places: Array) -> tuple[Array, Array]:
        return self._evaluate(places, True)

    def _evaluate(self, places: Array, sloped: bool) -> tuple[Array, Array]:
        wide, is_logistic = np.column_stack([places, np.ones(len(places))]).astype(self.precision), self.is_logistic

        def work(chunk: _Chunk) -> tuple[Array, Array]:
            columns, weights = chunk.columns.astype(wide.dtype), chunk.weights.astype(wide.dtype)
            totals, slopes, step = (
                np.zeros(len(wide)),
                np.zeros(wide.shape if sloped else 0),
                _CELLS_AT_ONCE // len(weights) + 1,
            )
            with np.errstate(all="ignore"):
                for span in (slice(at, at + step) for at in range(0, len(wide), step)):
                    values = _cumulant(wide[span] @ columns, is_logistic)
                    totals[span] = values @ weights
                    if sloped:
                        slopes[span] = ((1 - np.exp(-values) if is_logistic else values) * weights) @ columns.T
            return totals, slopes

        (totals, slopes), gaps = self.chunks.reduce(work), self.gaps - places @ self.whitening.T
        heights = np.where(np.isfinite(totals), places @ self.pull - totals - np.square(gaps).sum(axis=1) / 2, -np.inf)
        return heights, self.pull - slopes[:, :-1] + gaps @ self.whitening if sloped else slopes


def _cumulant(eta: Array, is_logistic: bool) -> Array:
    """b(η). It may overwrite `eta`."""
    if not is_logistic:
        return np.asarray(np.exp(eta, out=eta))
    values = np.minimum(eta, 80)
    np.exp(values, out=values)
    values += 1
    return np.asarray(np.maximum(np.log(values, out=values), eta, out=values))
