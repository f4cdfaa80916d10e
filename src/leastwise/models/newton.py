"""Maximise a logistic likelihood by Newton's method, each step being one weighted least-squares pass."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, SeparationError
from leastwise.models.covariance import orthonormal
from leastwise.models.estimates import Estimates
from leastwise.models.families import BINOMIAL, logistic
from leastwise.models.fit import Fit
from leastwise.models.observed import observe
from leastwise.models.solution import Point, Solution
from leastwise.models.solve import Solved, solve
from leastwise.models.submodels import tested
from leastwise.numerics.doubledouble import Array
from leastwise.wording import provided

T = TypeVar("T")
Constraint = Callable[[Solution], Estimates]  # Quantities to hold at zero.

_MAX_PASSES, _MAX_FIRTH_PASSES = 100, 1000
_TOLERANCE = 2e-9  # Of a step, whose error the next one mends.


class UnboundedError(SeparationError):
    """The likelihood rises for ever along `direction`."""

    def __init__(self, direction: Point, complete: bool) -> None:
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

    @property
    def reach(self) -> float:
        return max(self.most_gain, -self.least_gain)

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
    firth: bool = False
    precise: bool = False  # Turned on for good once floats fail a step.
    constraint: Constraint | None = None

    @staticmethod
    def like(fit: Fit, frame: ModelFrame) -> Newton:
        return Newton(frame, fit.options.firth, fit.gram.precise)

    def within(self, constraint: Constraint) -> Newton:
        return replace(self, constraint=constraint)

    def maximise(self, start: Solution, step: Point | None = None, ceiling: float = math.inf) -> Optimum:
        """Climb from `start`. With a first `step` to try, `ceiling` is the objective at `start`.

        A step is halved until the objective does not rise. Every point keeps the aliased columns of `start`.
        """
        here, length = self._constrained(start).point, 1.0
        for _ in range(_MAX_FIRTH_PASSES if self.firth else _MAX_PASSES):
            trial = here if step is None else here + step * length
            solved, gram, progress = self._evaluate(start, trial, trial - here)
            objective = progress.deviance - (_log_determinant(solved.solution) if self.firth else 0)
            if step is not None:
                self._require_bounded(progress, start, trial, step)
                lost_rank = solved.solution.total_rank < start.total_rank
                if lost_rank or not objective <= ceiling + 1e-11 * abs(ceiling) + 1e-9:
                    length *= min(0.5, 4 / progress.reach) if 0 < progress.reach < math.inf else 0.5
                    continue
            here, ceiling = trial, objective
            ahead = self._firth_step(solved.solution.at(here)) if self.firth else solved.solution
            following = self._constrained(ahead.at(here + ahead.point)).point
            step = following - here
            if self._has_converged(step, solved, progress):
                return Optimum(solved.solution.at(following), solved, progress.deviance, objective, gram)
            # When nearly every row gains, the maximum is far off or missing: stride, to find out sooner.
            running_away = not self.firth and progress.most_gain > 0.5 and progress.least_gain > -1e-3
            length = 4.0 if running_away and length == 1 else 1.0
        raise SeparationError(
            "The fit did not converge: the outcomes are at or very near separation, or terms are nearly the same. "
            f"Remove a term{provided(not self.firth, ', or pass firth=True')}."
        )

    def maximise_given(self, like: Solution, hypotheses: Array) -> Optimum:
        """The best model that meets some testable hypotheses."""
        return self.within(lambda solution: tested(solution, hypotheses)).maximise(like.at_zero())

    def _require_bounded(self, progress: _Progress, start: Solution, trial: Point, step: Point) -> None:
        """Separation is proved by a point that gets every row right, or by a step that costs no row anything."""
        if self.firth:
            return
        if progress.least_margin > 1e-6 and self._may_scale_up(start):
            raise UnboundedError(trial, complete=True)
        if progress.least_gain > -1e-10 and progress.most_gain > 0.1:
            raise UnboundedError(step, complete=progress.least_gain > 1e-6)

    def _may_scale_up(self, start: Solution) -> bool:
        return self.constraint is None or not self.constraint(start.at_zero()).value.any()

    def _has_converged(self, step: Point, solved: Solved, progress: _Progress) -> bool:
        if progress.relative_move >= 1e-3:
            return False
        size, total_weight = _squared_length(step, solved), float(np.square(solved.norms[-2]))
        stalled = self.precise and 0 < progress.relative_move < 1e-7 and size < 1e-9
        return stalled or size < min(1e-16 * max(total_weight, 1), 1e-10)

    def _constrained(self, solution: Solution) -> Solution:
        """The nearest point, in the metric of the information, that meets the constraint."""
        if self.constraint is None or not len(wanted := self.constraint(solution)):
            return solution
        if (independent := orthonormal(wanted)) is None:
            raise LeastwiseError("The terms are too nearly the same to be tested apart. Remove or centre one of them.")
        return solution.moved(-independent.value @ independent.loading)

    def _solve(self, work: Callable[[Rows], tuple[Moments, T]], like: Solution) -> tuple[Solved, Gram, T]:
        """One pass and its solution, which has the eliminated factor only if `like` has."""
        while True:
            moments, extra = self.frame.reduce(work, self.precise, like.rank * self.firth + 6)
            gram = moments.gram(self.frame.design)
            solved = solve(Gram(gram.raw) if like.by_level is None else gram, self.frame.design)
            if solved is not None and solved.suffices(_TOLERANCE):
                return solved, gram, extra
            self.precise = True

    def _evaluate(self, like: Solution, point: Point, move: Point) -> tuple[Solved, Gram, _Progress]:
        """The Newton step from `point`, and how the `move` to it went."""
        dense = like.design.to_raw(np.column_stack([point.dense, move.dense]))
        levels = None if like.by_level is None else np.column_stack([point.levels, move.levels])

        def work(rows: Rows) -> tuple[Moments, _Progress]:
            (margin, gain), side = rows.times(dense, levels), 2 * rows.outcome - 1
            margin *= side
            gain *= side
            # Worked from each row's chance of its own outcome, so that neither end of the scale loses digits.
            chance, slope = logistic(margin)
            deviance = -2 * float(rows.weighted(np.log(chance)).sum())
            least, most = gain.min(), gain.max()
            relative = max(-least, most) if margin.max() < 30 else (np.abs(gain) / (1 + np.abs(margin))).max()
            rows.features[rows.design.structure.outcome] = side / chance
            return Moments.of(rows, rows.weighted(slope)), _Progress(deviance, least, most, margin.min(), relative)

        return self._solve(work, like)

    def _firth_step(self, here: Solution) -> Solution:
        """Each row gains half its leverage in events, and half in non-events."""

        def work(rows: Rows) -> tuple[Moments, None]:
            seen = observe(rows, here, BINOMIAL, leverages=True)
            weight = seen.weighted(1 + seen.leverage / rows.row_weights)
            rows.features[rows.design.structure.outcome] = (seen.score + seen.leverage * (0.5 - seen.mean)) / weight
            return Moments.of(rows, weight), None

        return self._solve(work, here)[0].solution


def _squared_length(step: Point, solved: Solved) -> float:
    """Of a step, in standard errors."""
    here, size = solved.solution, len(step.dense)
    along = here.root.T @ (solved.matrix[:size, :size] @ step.dense)
    if here.by_level is None or here.level_variance is None:
        return float(along @ along)
    rest, used = step.levels - here.by_level[:, here.directions] @ along, here.level_variance > 0
    return float(along @ along + np.sum(np.square(rest[used]) / here.level_variance[used]))


def _log_determinant(solution: Solution) -> float:
    """Of the information matrix, up to a constant."""
    levels = np.ones(1) if solution.level_variance is None else solution.level_variance[solution.level_variance > 0]
    return float(-2 * np.linalg.slogdet(solution.root[solution.kept])[1] - np.log(levels).sum())
