"""What a sandwich needs of a fit: each row's slope of the log-likelihood, along the directions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.observed import FULL_LEVERAGE, Observed
from leastwise.engine.solution import Solution
from leastwise.engine.spreads import Spreads
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Covariance

_ROWS_NAMED = 6


class Scored(Protocol):
    """`contract.Fit` is one, and describes these."""

    @property
    def solution(self) -> Solution: ...
    @property
    def solutions(self) -> tuple[Solution, ...]: ...
    @property
    def covariance(self) -> Covariance: ...
    @property
    def gram(self) -> Gram: ...
    @property
    def nobs(self) -> int: ...
    @property
    def df_resid(self) -> float: ...
    @property
    def scatter(self) -> float: ...
    @property
    def has_one_score(self) -> bool: ...
    def observe(self, rows: Rows, leverages: bool = False) -> Observed: ...
    def scores(self, rows: Rows) -> Array: ...
    def directions_of(self, columns: list[int]) -> Array: ...


@dataclass(frozen=True)
class LoneRows:
    """How many rows have leverage 1, and the positions of the first few."""

    count: int
    positions: Array

    def __add__(self, later: LoneRows) -> LoneRows:
        return LoneRows(self.count + later.count, np.append(self.positions, later.positions)[:_ROWS_NAMED])


NO_LONE_ROWS = LoneRows(0, np.zeros(0, int))


def with_stand_ins(fit: Scored, rows: Rows, seen: Observed) -> tuple[Array, LoneRows]:
    """The rows' scores. One of leverage 1 is fitted exactly, which hides its error, so the pooled spread stands in."""
    if len(seen.leverage):
        lone = np.flatnonzero(seen.leverage > FULL_LEVERAGE)
    elif len(lone := np.flatnonzero(np.square(seen.pearson) < 1e-14 * fit.scatter)):
        lone = lone[fit.observe(rows.take(lone), leverages=True).leverage > FULL_LEVERAGE]
    if not len(lone):
        return seen.score, NO_LONE_ROWS
    scores = seen.score.copy()
    scores[lone] = np.sqrt(fit.scatter) * seen.roots[lone]
    return scores, LoneRows(len(lone), rows.take(lone[:_ROWS_NAMED]).positions)


def with_leverages(fit: Scored, spreads: Spreads, rows: Rows) -> Observed:
    """The rows as observed, perhaps without their gradients."""
    return fit.observe(rows).with_spread(spreads(rows), False) if spreads.by_look_up else fit.observe(rows, True)
