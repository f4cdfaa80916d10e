"""A mean averaged over the groups, which under a curved link is not the mean of the average group."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.contract.answers import Through
from leastwise.design.rows import Rows
from leastwise.engine.links import Link
from leastwise.models.mixed.cells import random_columns
from leastwise.models.mixed.estimate import RandomEffects
from leastwise.numerics.doubledouble import Array


def _nodes(spread: Array) -> Iterator[tuple[float, Array]]:
    """Masses and normal deviations, by the trapezoid rule, which here is exact to about eight digits."""
    sd = np.sqrt(spread)
    if not (widest := min(float(np.nanmax(sd, initial=0)), 30)):
        yield 1.0, sd
        return
    step = min(0.8, 0.9 / widest)
    count = math.ceil((6.5 + min(widest, 6)) / step)
    for node in step * np.arange(-count, count + 1):
        yield step * math.exp(-node * node / 2) / math.sqrt(2 * math.pi), sd * node


def averaged(link: Link, eta: Array, spread: Array) -> tuple[Array, Array, Array]:
    """The mean over a normal effect of the variance `spread`; and its slopes in `eta` and in that variance's log."""
    totals = np.zeros((3, len(eta)))
    for mass, deviation in _nodes(spread):
        mean, slope = link.respond(eta + deviation)
        totals += mass * np.array([mean, slope, slope * deviation / 2])
    return totals[0], totals[1], totals[2]


@dataclass(frozen=True, kw_only=True)
class Marginal(Through):
    """Its second predictor is the log of a row's random variance. That has the error of the rows' average variance."""

    effects: RandomEffects

    def _spread(self, rows: Rows, other: Rows | None = None) -> Array:
        return np.asarray(
            np.sum(self.effects.spread(random_columns(rows), random_columns(other) if other else None), axis=0)
        )

    def predictors(self, rows: Rows) -> list[Array]:
        return [self.solutions[0].predictor(rows), np.log(np.maximum(self._spread(rows), 1e-300))]

    def moves(self, rows: Rows, derivative: Rows) -> list[Array]:
        return [
            self.solutions[0].predictor(derivative),
            2 * self._spread(rows, derivative) / np.maximum(self._spread(rows), 1e-300),
        ]

    def respond(self, etas: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        mean, *slopes = averaged(self.link, etas[0], np.exp(etas[1]))
        return mean, slopes

    def bend(self, etas: Sequence[Array], moves: Sequence[Array]) -> Sequence[Array]:
        totals = np.zeros((2, len(etas[0])))
        for mass, deviation in _nodes(np.exp(etas[1])):
            mean, slope = self.link.respond(eta := etas[0] + deviation)
            change = slope * self.link.curvature(eta, mean) * (moves[0] + moves[1] * deviation / 2)
            totals += mass * np.array([change, (change + slope * moves[1] / 2) * deviation / 2])
        return list(totals)
