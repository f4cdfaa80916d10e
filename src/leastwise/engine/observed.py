"""What a solution says about each fitted row. A row that stands for several copies is described as one of them."""

from typing import NamedTuple

import numpy as np

from leastwise.design.rows import Rows
from leastwise.engine.families import Family
from leastwise.engine.solution import Solution
from leastwise.numerics.doubledouble import Array

FULL_LEVERAGE = 1 - 1e-8  # A row above this is fitted exactly whatever its outcome.


class Observed(NamedTuple):
    """Each row under a solution. Predictor and mean are less the outcome's centre."""

    predictor: Array
    mean: Array
    residual: Array
    score: Array  # The slope of its log-likelihood in the predictor.
    weight: Array | None  # The curvature of the same.
    gradient: Array  # Directions by rows; empty unless leverages were asked for.
    leverage: Array

    @staticmethod
    def of(
        rows: Rows, solution: Solution, table: Array, mean: Array, residual: Array, score: Array, slope: Array | None
    ) -> "Observed":
        """From a `Solution.project` with or without the directions, and derivatives at a weight of 1."""
        weight = rows.each_weight if slope is None else rows.each_weighted(slope)
        seen = Observed(table[0], mean, residual, rows.each_weighted(score), weight, table[1:], np.zeros(0))
        return (
            seen.with_spread(solution.spread(rows, table[1:]), slope is None)
            if len(table) > 1 or not solution.rank
            else seen
        )

    def with_spread(self, spread: Array, exact: bool) -> "Observed":
        """Given leverages at weight 1. An iteration's directions are those of its last step but one, so not `exact`."""
        leverage = self.weighted(spread)
        return self._replace(leverage=leverage if exact else np.where(leverage > 1 - 1e-6, 1.0, leverage))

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


def projected(rows: Rows, solution: Solution, leverages: bool) -> Array:
    return solution.project(rows, slice(solution.directions.stop if leverages else 1))


def observe(rows: Rows, solution: Solution, family: Family, leverages: bool = False) -> Observed:
    return observed_at(rows, solution, family, projected(rows, solution, leverages))


def observed_at(rows: Rows, solution: Solution, family: Family, table: Array) -> Observed:
    if family.is_linear:
        residual = rows.outcome - table[0]
        return Observed.of(rows, solution, table, table[0], residual, residual, None)
    mean, slope, score = family.weights(rows.outcome, table[0])
    return Observed.of(rows, solution, table, mean, score if family.is_canonical else rows.outcome - mean, score, slope)
