"""Choose how much to penalise each curve's roughness, by REML, from cross-products alone.

With the unpenalised columns taken out, let A = X'WX + Σ λS, and P be the penalised sum of squares. The criterion is
P/φ + m log φ + log|A| - Σ rank(S) log λ, for m rows beyond those columns. See Wood (2011), JRSS B 73, 3-36.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram
from leastwise.engine.curves import Curve, curves_of
from leastwise.engine.groups import NO_GROUPS
from leastwise.engine.precision import solve_reliably
from leastwise.engine.solution import Solution
from leastwise.engine.solve import Equations, Solved
from leastwise.numerics.doubledouble import Array, rounded

Dispersion: TypeAlias = tuple[float, float]  # The least and the most that it may be.
ANY_DISPERSION = (0.0, math.inf)
_SETTLED = 1e-8  # The criterion's slope in each log λ.


def smoothed(frame: ModelFrame, gram: Gram, nobs: int) -> tuple[Solved, Gram]:
    """Penalised least squares."""
    penalty = chosen_penalty(gram, frame.design, nobs, ANY_DISPERSION)
    solved, gram = solve_reliably(frame, gram, 1e-8, penalty)
    return replace(solved, rss=solved.rss - solved.solution.cost(solved.solution.point.dense)), gram


def chosen_penalty(gram: Gram, design: Design, nobs: int, limits: Dispersion, at: Solution | None = None) -> Array:
    """If `gram` is that of Newton's step `at` some solution, the search starts from that one's penalty."""
    equations, curves = Equations(gram, design, at.groups if at else NO_GROUPS), curves_of(design)
    matrix, size = rounded(equations.matrix).copy(), len(design.columns)
    if at:  # The working outcome is the step plus the predictor.
        matrix[-1] += at.point.dense @ matrix[:size]
        matrix[:, -1] += matrix[:, :size] @ at.point.dense
    held = 0 if gram.by_group is None else len(gram.by_group)
    criterion = _Criterion(matrix, equations.sizes, curves, nobs - held, limits, design.formula.dependence)
    if at and at.penalty is not None:
        logs = np.log([at.penalty[own.bends[0], own.bends[0]] / own.spline.roughness[0, 0] for own in curves])
    else:
        logs = criterion.scanned()
    penalty = np.zeros((size, size))
    for curve, log in zip(curves, criterion.minimum(logs)):
        penalty[np.ix_(curve.bends, curve.bends)] = math.exp(log) * curve.spline.roughness
    return penalty


class _Criterion:
    """A function of each curve's log λ."""

    def __init__(
        self, matrix: Array, norms: Array, curves: Sequence[Curve], rows: int, limits: Dispersion, dependence: float
    ) -> None:
        own = np.array([*(at for curve in curves for at in curve.bends), len(matrix) - 1])
        free = np.setdiff1d(np.flatnonzero(norms[:-2]), own)
        sizes, axes = np.linalg.eigh(matrix[np.ix_(free, free)] / np.outer(norms[free], norms[free]))
        along = (axes[:, sizes > 1e-13] / np.sqrt(sizes[sizes > 1e-13])).T @ (
            matrix[np.ix_(free, own)] / norms[free, None]
        )
        self.matrix, self.rounding = matrix[np.ix_(own, own)] - along.T @ along, 1e-14 * matrix[-1, -1]
        self.rows, self.limits = max(rows - len(along), 1) / dependence, np.multiply(limits, dependence)
        self.ranks = np.array([len(curve.bends) for curve in curves])
        self.starts = self.ranks.cumsum() - self.ranks
        self.roughness = np.zeros((len(own) - 1,) * 2)
        for curve, start, rank in zip(curves, self.starts, self.ranks):
            self.roughness[start : start + rank, start : start + rank] = curve.spline.roughness
        # Between a penalty that the data cannot feel, and one that leaves a millionth of a degree of freedom.
        squares = np.square(norms[own[:-1]])
        squares = np.maximum(squares, 1e-6 * squares.max())
        self.low = np.log(1e-5 * np.minimum.reduceat(squares / self.roughness.diagonal(), self.starts))
        self.high = np.log(1e6 * self._totals(squares * np.linalg.inv(self.roughness).diagonal()))

    def _totals(self, values: Array, axis: int = 0) -> Array:
        """By curve."""
        return np.asarray(np.add.reduceat(values, self.starts, axis))

    def _penalty(self, logs: Array) -> Array:
        return np.asarray(self.roughness * np.repeat(np.exp(logs), self.ranks))

    def _evaluate(self, logs: Array) -> tuple[float, float, Array]:
        """The criterion, φ, and the Cholesky factor of A with the outcome beside it."""
        matrix = self.matrix.copy()
        matrix[:-1, :-1] += self._penalty(logs)
        matrix[-1, -1] += 10 * self.rounding + 1e-300
        try:
            lower = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return math.inf, math.nan, matrix
        squares = lower[-1, -1] ** 2
        dispersion = min(max(squares / self.rows, self.limits[0]), self.limits[1])
        misfit = squares / dispersion + self.rows * math.log(dispersion)
        return misfit + 2 * np.log(lower.diagonal()[:-1]).sum() - self.ranks @ logs, dispersion, lower

    def scanned(self) -> Array:
        """The criterion can have several dips, so each curve is first tried along its range. A tie goes to the line."""
        logs = (self.low + self.high) / 2
        for at in range(len(logs)):
            grid = np.linspace(self.high[at], self.low[at], 16)
            values = [self._evaluate(np.where(np.arange(len(logs)) == at, log, logs))[0] for log in grid]
            best = int(np.argmax(values <= np.min(values) + 1e-6))
            logs[at] = grid[best]
        return np.asarray(logs)

    def minimum(self, logs: Array) -> Array:
        logs = logs.clip(self.low, self.high)
        value, dispersion, lower = self._evaluate(logs)
        for _ in range(100 if value < math.inf else 0):
            slope, curvature = self._derivatives(logs, dispersion, lower)
            free = (np.abs(slope) > _SETTLED) & np.where(slope > 0, logs > self.low, logs < self.high)
            if not free.any():
                break
            (sizes, axes), step = np.linalg.eigh(curvature[np.ix_(free, free)]), np.zeros(len(logs))
            step[free] = -axes @ (slope[free] @ axes / np.maximum(np.abs(sizes), 1e-10))
            step /= max(np.abs(step).max() / 4, 1)
            allowance = 1e-13 * abs(value) + 1e-10 if np.abs(step).max() < 1.01 else 0
            for halving in range(12):
                trial = self._evaluate(moved := (logs + step / 2**halving).clip(self.low, self.high))
                if trial[0] <= value + allowance:
                    break
            else:
                break
            logs, (value, dispersion, lower) = moved, trial
            if np.abs(step).max() < 1e-5:
                break
        return logs

    def _derivatives(self, logs: Array, dispersion: float, lower: Array) -> tuple[Array, Array]:
        inverse, penalty = np.linalg.inv(lower[:-1, :-1].T), self._penalty(logs)
        variance, coefficients = inverse @ inverse.T, inverse @ lower[-1, :-1]
        pulls, taken = penalty @ coefficients, variance @ penalty
        costs = self._totals(pulls * coefficients) / dispersion
        first = costs + self._totals(taken.diagonal())
        second = self._totals(self._totals(2 * variance * np.outer(pulls, pulls) / dispersion + taken * taken.T), 1)
        if self.limits[0] < dispersion < self.limits[1]:
            second += np.outer(costs, costs) / self.rows
        return first - self.ranks, np.diag(first) - second
