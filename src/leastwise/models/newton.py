"""Maximise a likelihood by Newton's method, each step being one weighted least-squares pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, SeparationError
from leastwise.models.covariance import orthonormal
from leastwise.models.estimates import Estimates
from leastwise.models.families import Family
from leastwise.models.fit import observe
from leastwise.models.solution import Solution
from leastwise.models.solve import Solved, solve
from leastwise.numerics.doubledouble import rounded

Constraint = Callable[[Solution], Estimates]  # Quantities to hold at zero.

_MAX_PASSES, _MAX_FIRTH_PASSES = 100, 1000
_MAX_INFLATION = 1e6


class UnboundedError(SeparationError):
    """The likelihood rises for ever along `direction`."""

    def __init__(self, direction: Solution, complete: bool) -> None:
        super().__init__("The outcomes show separation, so some coefficients are infinite. Pass firth=True.")
        self.direction, self.complete = direction, complete


class Optimum(NamedTuple):
    solution: Solution
    information: Solved
    deviance: float
    objective: float  # The deviance with any penalty.
    gram: Gram  # Under the weights of the last step.


@dataclass(frozen=True)
class _Progress:
    """The deviance at a point, and what the step to it did to the rows' linear predictors."""

    deviance: float
    least_gain: float  # Towards a row's own outcome.
    most_gain: float
    least_margin: float  # On the right side of zero.
    relative_move: float

    def __add__(self, other: _Progress) -> _Progress:
        return _Progress(
            self.deviance + other.deviance,
            min(self.least_gain, other.least_gain),
            max(self.most_gain, other.most_gain),
            min(self.least_margin, other.least_margin),
            max(self.relative_move, other.relative_move),
        )


@dataclass
class Newton:
    frame: ModelFrame
    family: Family
    firth: bool = False
    precise: bool = False
    constraint: Constraint | None = None

    def maximise(self, start: Solution, first_step: Solution | None = None, ceiling: float = math.inf) -> Optimum:
        """Climb from `start`. With a `first_step` to try, `ceiling` is the objective at `start`."""
        step, length, point = first_step, 1.0, self._constrained(start)
        for _ in range(_MAX_FIRTH_PASSES if self.firth else _MAX_PASSES):
            trial = point if step is None else step.as_step_from(point, length)
            solved, gram, progress = self._evaluate(trial, point)
            objective = progress.deviance - (_log_determinant(solved.solution) if self.firth else 0)
            reach = max(progress.most_gain, -progress.least_gain)
            if not self.firth and step is not None:
                if progress.least_margin > 1e-6 and not self._constraint_has_offset(start):
                    raise UnboundedError(trial, complete=True)
                if progress.least_gain > -1e-10 and progress.most_gain > 0.1:
                    raise UnboundedError(step, complete=progress.least_gain > 1e-6)
            lost_rank = solved.solution.total_rank < start.total_rank
            if step is not None and (lost_rank or not objective <= ceiling + 1e-11 * abs(ceiling) + 1e-9):
                length *= min(0.5, 4 / reach) if 0 < reach < math.inf else 0.5
                continue
            point, ceiling = trial, objective
            step = (self._penalised(point, solved.solution) if self.firth else solved).solution
            following = self._constrained(step.as_step_from(point))
            step = following.point(*_difference(following, point))
            size, settled = _squared_length(step, solved), progress.relative_move
            weight = float(np.square(solved.norms[-2]))
            if settled < 1e-3 and (
                size < min(1e-16 * max(weight, 1), 1e-10) or (0 < settled < 1e-7 and size < 1e-9 and self.precise)
            ):
                final = solved.solution.point(rounded(following.working)[:, 0], _levels(following))
                return Optimum(final, solved, progress.deviance, objective, gram)
            # When nearly every row gains, the maximum is far off or missing: stride, to find out sooner.
            length = (
                4.0
                if length == 1 and not self.firth and progress.most_gain > 0.5 and progress.least_gain > -1e-3
                else 1.0
            )
        raise SeparationError(
            "The fit did not converge: the outcomes are at or very near separation, or terms are nearly the same. "
            + ("Remove a term." if self.firth else "Remove a term, or pass firth=True.")
        )

    def _constraint_has_offset(self, start: Solution) -> bool:
        """Whether the constraint rules out scaling the coefficients up."""
        return self.constraint is not None and bool(self.constraint(start.point(0.0, np.zeros(1))).value.any())

    def _constrained(self, solution: Solution) -> Solution:
        """The nearest point, in the metric of the information, that meets the constraint."""
        if self.constraint is None or not len(wanted := self.constraint(solution)):
            return solution
        if (independent := orthonormal(wanted)) is None:
            raise LeastwiseError("The terms are too nearly the same to be tested apart. Remove or centre one of them.")
        return solution.moved(-independent.value @ independent.loading)

    def _solve(
        self, work: Callable[[Rows], tuple[Moments, _Progress | None]], like: Solution
    ) -> tuple[Solved, Gram, _Progress]:
        while True:
            moments, progress = self.frame.reduce(work, self.precise, like.rank * self.firth + 6)
            gram = moments.gram(self.frame.design)
            solved = solve(Gram(gram.raw) if like.by_level is None else gram, self.frame.design)
            if solved is not None and (self.precise or solved.inflation < _MAX_INFLATION):
                return solved, gram, progress  # type: ignore[return-value]
            self.precise = True

    def _evaluate(self, point: Solution, previous: Solution) -> tuple[Solved, Gram, _Progress]:
        """The Newton step from `point`, and how the move there from `previous` went."""
        family, (theta, levels) = self.family, _difference(point, previous)
        both = point.design.to_raw(np.column_stack([rounded(point.working)[:, 0], theta]))
        both_levels = (
            None if levels is None or point.by_level is None else np.column_stack([point.by_level[:, 0], levels])
        )

        def work(rows: Rows) -> tuple[Moments, _Progress]:
            (margin, gain), side = rows.times(both, both_levels), 2 * rows.outcome - 1
            margin *= side
            gain *= side
            # Worked from each row's chance of its own outcome, so that neither end of the scale loses digits.
            chance, slope = family.respond(margin)
            assert slope is not None
            logs = np.log(chance)
            deviance = -2 * float(logs.sum() if rows.weights is None else logs @ rows.weights)
            least, most = gain.min(), gain.max()
            move = max(-least, most) if margin.max() < 30 else (np.abs(gain) / (1 + np.abs(margin))).max()
            progress = _Progress(deviance, least, most, margin.min(), move)
            rows.features[rows.design.structure.outcome] = side / chance
            return Moments.of(rows, slope if rows.weights is None else slope * rows.weights), progress

        return self._solve(work, point)

    def _penalised(self, point: Solution, information: Solution) -> Solved:
        """Firth's step: each row gains half its leverage in events, and half in non-events."""
        family, here = self.family, information.point(rounded(point.working)[:, 0], _levels(point))

        def work(rows: Rows) -> tuple[Moments, None]:
            seen = observe(rows, here, family, leverages=True)
            assert seen.weight is not None
            weight = seen.weight * (1 + seen.leverage / (1 if rows.weights is None else rows.weights))
            rows.features[rows.design.structure.outcome] = (seen.score + seen.leverage * (0.5 - seen.mean)) / weight
            return Moments.of(rows, weight), None

        return self._solve(work, point)[0]

    def within(self, constraint: Constraint) -> Newton:
        return replace(self, constraint=constraint)


def _levels(solution: Solution) -> np.ndarray | None:
    return None if solution.by_level is None else solution.by_level[:, 0]


def _difference(a: Solution, b: Solution) -> tuple[np.ndarray, np.ndarray | None]:
    levels = None if a.by_level is None or b.by_level is None else a.by_level[:, 0] - b.by_level[:, 0]
    return rounded(a.working)[:, 0] - rounded(b.working)[:, 0], levels


def _squared_length(step: Solution, solved: Solved) -> float:
    """Of a step, in standard errors."""
    size, here = len(step.kept), solved.solution
    along = rounded(here.working)[:, here.directions].T @ (solved.matrix[:size, :size] @ rounded(step.working)[:, 0])
    if step.by_level is None or here.by_level is None or here.level_variance is None:
        return float(along @ along)
    rest, used = step.by_level[:, 0] - here.by_level[:, here.directions] @ along, here.level_variance > 0
    return float(along @ along + np.sum(np.square(rest[used]) / here.level_variance[used]))


def _log_determinant(solution: Solution) -> float:
    """Of the information matrix, up to a constant."""
    root = rounded(solution.working)[solution.kept, solution.directions]
    levels = np.ones(1) if solution.level_variance is None else solution.level_variance[solution.level_variance > 0]
    return float(-2 * np.linalg.slogdet(root)[1] - np.log(levels).sum())
