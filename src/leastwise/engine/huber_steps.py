"""Huber's estimate: the coefficients, and the scale of their own residuals, solved for in turn.

Each round is a pass for the median absolute residual, and one for Newton's step at that scale.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.order_statistics import EVERYTHING, Counted, Ends, exact_quantiles
from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, NoScaleError
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.sources import Block

K, _NORMAL_MEDIAN = 1.345, 0.6745  # As in R's rlm.
_ROUNDS = 400
_FAR_CURVATURE = 0.01  # As a share of a far row's weight. It has none, and then a step might have no bound.


class Settled(NamedTuple):
    solution: Solution
    scale: float
    squares: float  # Of the residuals, clipped at K times the scale.
    near: float  # How many lie within that.


def standardised_residuals(rows: Rows, solution: Solution) -> Array:
    """At a precision of 1."""
    residuals = rows.outcome - solution.predictor(rows)
    return np.asarray(residuals * np.sqrt(rows.kinds["precision"]) if "precision" in rows.kinds else residuals)


def settle(frame: ModelFrame, start: Solution, tolerance: float = 1e-9) -> Settled:
    """From least squares, whose directions it keeps. `tolerance` is a share of the scale."""
    window, solution = EVERYTHING, start
    if sample := frame.thinned():
        with suppress(LeastwiseError):
            solution, scale, *_ = settle(sample, start, 1e-3)
            window = 0.96 * scale * _NORMAL_MEDIAN, 1.04 * scale * _NORMAL_MEDIAN
    scale = first = _scale(frame, solution, window)
    is_near = window != EVERYTHING  # Until then, far rows keep their whole weight, with which no step overshoots.
    for count in range(_ROUNDS):
        if not scale > _rounding(solution, frame):
            break
        loss, squares, near, weight, slope, curvature = _sums(frame, solution, scale, _FAR_CURVATURE if is_near else 1)
        step = np.linalg.solve(curvature + 1e-12 * np.eye(len(slope)), slope)
        is_long = np.linalg.norm(step) > 0.3 * scale * max(weight**0.5 / 30, 1)
        if is_near and is_long and _loss(frame, solution.moved(step), scale) > loss:
            is_near = False
            continue
        solution, move = solution.moved(step), float(np.linalg.norm(step)) / math.sqrt(weight)
        reach = min(5 * move, 0.02 * scale) + 1e-4 * scale
        change = _scale(frame, solution, (scale * _NORMAL_MEDIAN - reach, scale * _NORMAL_MEDIAN + reach)) - scale
        if max(move, abs(change)) <= tolerance * scale + _rounding(solution, frame):
            if scale < 30 * _rounding(solution, frame):
                break
            return Settled(solution, scale + change, squares, near)
        is_near = abs(change) < 0.1 * scale
        scale += change if count < 30 else change / 2  # Which ends any swing between two scales.
    if scale > max(1e-4 * first, 30 * _rounding(solution, frame)):
        raise LeastwiseError(
            "Huber's estimate did not converge, as when about half of the rows are tied or wild. Use quantile."
        )
    raise NoScaleError(
        "Half of the rows or more lie exactly on the fit, so the scale is 0 and Huber's estimate is undefined. "
        "Use quantile; or for counts or events, poisson or logit."
    )


def _rounding(solution: Solution, frame: ModelFrame) -> float:
    """Of a typical prediction."""
    along = np.linalg.solve(solution.root[solution.kept], solution.point.dense[solution.kept])
    return 4e-15 * float(np.linalg.norm(along)) / math.sqrt(frame.source.size)


def curvature_at(frame: ModelFrame, solution: Solution, scale: float) -> Array:
    """Along the directions."""
    return np.asarray(_sums(frame, solution, scale, 1e-8)[-1])


def _scale(frame: ModelFrame, solution: Solution, near: Ends) -> float:
    encode = frame.reader

    def sizes(block: Block) -> Counted:
        rows = encode(block)
        return np.abs(standardised_residuals(rows, solution)), rows.shares

    return (
        float(exact_quantiles(frame, sizes, [0.5], near if frame.source.size > 5000 else EVERYTHING)[0])
        / _NORMAL_MEDIAN
    )


def _total(rows: Rows, values: Array) -> float:
    return float(values.sum() if (shares := rows.shares) is None else values @ shares)


def _loss(frame: ModelFrame, solution: Solution, scale: float) -> float:
    def work(rows: Rows) -> float:
        clipped = (residuals := standardised_residuals(rows, solution)).clip(-K * scale, K * scale)
        return _total(rows, clipped * (2 * residuals - clipped))

    return frame.reduce(work)


def _sums(frame: ModelFrame, solution: Solution, scale: float, far: float) -> tuple[Any, ...]:
    """The loss, `Settled`'s two sums and the rows' count; and along the directions, the slope and the curvature."""
    outcome = solution.design.structure.outcome

    def work(rows: Rows) -> tuple[Array, Moments]:
        clipped = (residuals := standardised_residuals(rows, solution)).clip(-K * scale, K * scale)
        near = 1.0 * (clipped == residuals)
        curvature = np.maximum(near, far * K * scale / np.maximum(np.abs(residuals), scale))
        sums = [_total(rows, own) for own in (clipped * (2 * residuals - clipped), np.square(clipped), near, rows.ones)]
        rows.features[outcome] = clipped / (curvature * np.sqrt(rows.kinds.get("precision", 1.0)))
        return np.array(sums), Moments.of(rows, rows.weighted(curvature))

    sums, moments = frame.reduce(work, solution.is_precise, 4)
    raw, root = moments.gram(solution.design, lenient=True).raw, solution.raw[:, solution.directions]
    return *sums.tolist(), rounded(root.T @ raw[:, [outcome]])[:, 0], rounded(root.T @ raw @ root)
