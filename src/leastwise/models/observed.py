"""What a solution says about each fitted row."""

from typing import NamedTuple

import numpy as np

from leastwise.design.rows import Rows
from leastwise.models.families import Family
from leastwise.models.solution import Solution
from leastwise.numerics.doubledouble import Array

FULL_LEVERAGE = 1 - 1e-8  # A row above this is fitted exactly whatever its outcome.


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
