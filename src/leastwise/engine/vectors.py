"""Maximise a likelihood with several linear predictors, or with further parameters such as thresholds.

The parameters are one vector. It starts with each predictor's r coordinates along the directions of the linear
`basis`, in which the columns are orthonormal and the aliased ones are gone. Any others follow.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows, raw_sums
from leastwise.engine.climbing import SETTLED, Progress, Trial, climb
from leastwise.engine.solution import Point, Solution
from leastwise.engine.submodels import tested
from leastwise.numerics.doubledouble import DD, Array, rounded, side_by_side


class VectorOptimum(NamedTuple):
    table: Array  # Parameters by [estimate | directions], as in `Solution`.
    deviance: float


@dataclass(frozen=True)
class VectorLikelihood(ABC):
    basis: Solution
    totals: Array  # The weight of each of the outcome's values.
    tolerance: float = SETTLED

    @property
    @abstractmethod
    def predictors(self) -> int: ...

    @abstractmethod
    def start(self) -> Array:
        """The best parameters with no slopes."""

    @abstractmethod
    def summarise(self, point: Array, move: Array, raw: Array, rows: Rows) -> tuple[Progress, Any]:
        """`raw` holds each predictor's weights on the raw columns at `point`, and then those of the `move` to it."""

    @abstractmethod
    def derivatives(self, point: Array, sums: Any) -> tuple[Array, Array]:
        """The log-likelihood's gradient (q) and information (q × q), from the merged sums."""

    def nearer(self, frame: ModelFrame, near: VectorOptimum, weight: float) -> Array:
        """A start for all the rows, from the fit to a sample that has 1 / `weight` of their weight."""
        return near.table[:, 0]

    def set_apart(self, direction: Array) -> int | None:
        """The outcome whose predictor moves most unlike the others', where each has its own."""
        moves = np.vstack([np.zeros(self.basis.rank), self.coordinates(direction)])
        return int(np.linalg.norm(moves - moves.mean(axis=0), axis=1).argmax()) if self.predictors > 1 else None

    def raw_weights(self, *parameters: Array) -> Array:
        """Of each predictor, at each of these in turn."""
        design = self.basis.design
        dense = np.column_stack([point.dense for own in parameters for point in self.points(own)])
        return design.with_offset(design.to_raw(dense))

    def maximise(self, frame: ModelFrame, start: Array | None = None, free: Array | None = None) -> VectorOptimum:
        """The columns of `free` span the parameters that a constraint leaves."""
        start = self.start() if start is None else start
        return climb(partial(self._trial, frame, free), start if free is None else free @ (free.T @ start))

    def maximise_given(self, frame: ModelFrame, hypotheses: Array) -> VectorOptimum:
        """The best model that meets the same testable hypotheses in each predictor."""
        held = np.kron(np.eye(self.predictors), tested(self.basis, hypotheses).gradient)
        held = np.pad(held / np.linalg.norm(held, axis=1, keepdims=True), ((0, 0), (0, self.size - held.shape[1])))
        return self.maximise(frame, free=np.linalg.qr(held.T, mode="complete")[0][:, len(held) :])

    @property
    def size(self) -> int:
        return len(self.start())

    def coordinates(self, table: Array) -> Array:
        """The rows of a table of parameters that belong to each predictor."""
        return table[: self.predictors * self.basis.rank].reshape(self.predictors, self.basis.rank, *table.shape[1:])

    def points(self, parameters: Array) -> list[Point]:
        return [Point(self.basis.root @ own) for own in self.coordinates(parameters)]

    def solutions(self, table: Array) -> tuple[Solution, ...]:
        basis = self.basis
        columns = (basis.table[:, basis.directions] @ own for own in self.coordinates(table))
        return tuple(replace(basis, table=side_by_side([own, basis.table[:, basis.aliases]])) for own in columns)

    @property
    def constant(self) -> Array:
        """The coordinates of a predictor that is 1 throughout, or zeros if no term provides one."""
        kept = self.basis.kept
        return np.linalg.solve(self.basis.root[kept], self.basis.design.constant[kept])

    def products(self, moments: Moments) -> Array:
        """Weighted cross-products of the columns, in coordinates."""
        design, basis = self.basis.design, self.basis
        root = design.to_raw(basis.table[:, basis.directions])
        return np.asarray(rounded(root.T @ moments.gram(design, lenient=True).raw @ root))

    def totals_of(self, tallies: Any) -> Array:
        """`Rows.sums` in coordinates, with a row for each key."""
        return np.asarray(raw_sums(self.basis.design, tallies)[0] @ self.basis.raw[:, self.basis.directions])

    def _trial(self, frame: ModelFrame, free: Array | None, point: Array, move: Array) -> Trial[Array, VectorOptimum]:
        precise, work = (
            isinstance(self.basis.table, DD),
            partial(self.summarise, point, move, self.raw_weights(point, move)),
        )
        progress, sums = frame.reduce(work, precise, 6 * self.predictors + 6)
        root = None
        if math.isfinite(progress.deviance):
            gradient, information = self.derivatives(point, sums)
            root = _inverse_root(information if free is None else free.T @ information @ free)

        def onward() -> tuple[Array, VectorOptimum | None]:
            assert root is not None
            directions = root if free is None else free @ root
            along = directions.T @ gradient
            step = directions @ along
            # The columns are orthonormal, so a step's square is its sum of squares over the rows.
            if not progress.has_settled(float(along @ along) / self.totals.sum() * 4, precise, self.tolerance):
                return step, None
            return step, VectorOptimum(np.column_stack([point + step, directions]), progress.deviance)

        return Trial(math.nan if root is None else progress.deviance, progress, onward)


def _inverse_root(information: Array) -> Array | None:
    """R with R R' as the inverse, or None if there is none."""
    with np.errstate(all="ignore"):
        scale = information.diagonal()[:, None] ** -0.5
    try:
        root = np.linalg.inv(np.linalg.cholesky(information * scale * scale.T)).T * scale
    except np.linalg.LinAlgError:
        return None
    return root if np.isfinite(root).all() else None
