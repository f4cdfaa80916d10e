"""What a solution says about each fitted row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.design.rows import Rows
from leastwise.models.families import Family
from leastwise.models.solution import Solution
from leastwise.numerics.doubledouble import Array

FULL_LEVERAGE = 1 - 1e-8  # A row above this is fitted exactly whatever its outcome.
_ROWS_NAMED = 6


class Observed(NamedTuple):
    """Each row under a solution. Predictor and mean are less the outcome's centre."""

    predictor: Array
    mean: Array
    residual: Array
    score: Array  # The residual times the row's own weight.
    weight: Array | None  # Its own weight times the slope of the mean.
    loading: Array  # On the directions; empty unless leverages were asked for.
    leverage: Array

    def weighted(self, values: Array) -> Array:
        return values if self.weight is None else values * self.weight

    @property
    def roots(self) -> Array:
        """Of the weights."""
        return np.ones(len(self.residual)) if self.weight is None else np.sqrt(self.weight)

    @property
    def pearson(self) -> Array:
        """Residuals scaled to have the model's dispersion as their variance."""
        return self.residual if self.weight is None else self.score / self.roots

    @property
    def room(self) -> Array:
        """One less the leverage, and NaN for a row that is fitted exactly."""
        return np.where(self.leverage < FULL_LEVERAGE, 1 - self.leverage, np.nan)

    @property
    def left_out(self) -> Array:
        """Each row's linear predictor from a fit without it. Exact for least squares, and otherwise one Newton step."""
        pull = self.leverage * (self.score if self.weight is None else self.score / self.weight)
        return np.asarray(self.predictor - pull / self.room)


def observe(rows: Rows, solution: Solution, family: Family, leverages: bool = False) -> Observed:
    table = solution.project(rows, slice(solution.directions.stop if leverages else 1))
    mean, slope = family.respond(table[0])
    residual, weight = rows.outcome - mean, rows.weights if slope is None else rows.weighted(slope)
    leverage = solution.spread(rows, table[1:]) if leverages else np.zeros(0)
    if leverages and weight is not None:
        leverage *= weight
    return Observed(table[0], mean, residual, rows.weighted(residual), weight, table[1:], leverage)


@dataclass(frozen=True)
class LoneRows:
    """How many rows have leverage 1, and the positions of the first few."""

    count: int
    positions: Array

    def __add__(self, later: LoneRows) -> LoneRows:
        return LoneRows(self.count + later.count, np.append(self.positions, later.positions)[:_ROWS_NAMED])


def scores_with_stand_ins(
    rows: Rows, seen: Observed, solution: Solution, family: Family, dispersion: float
) -> tuple[Array, LoneRows]:
    """A row of leverage 1 is fitted exactly, which hides its error. The pooled spread stands in for it."""
    if len(seen.leverage):
        lone = np.flatnonzero(seen.leverage > FULL_LEVERAGE)
    elif len(lone := np.flatnonzero(np.square(seen.pearson) < 1e-14 * dispersion)):
        lone = lone[observe(rows.take(lone), solution, family, leverages=True).leverage > FULL_LEVERAGE]
    if not len(lone):
        return seen.score, LoneRows(0, lone)
    scores = seen.score.copy()
    scores[lone] = np.sqrt(dispersion) * seen.roots[lone]
    return scores, LoneRows(len(lone), rows.take(lone[:_ROWS_NAMED]).positions)
