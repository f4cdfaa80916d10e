"""Maximise the likelihood of one linear predictor, each of Newton's steps being one weighted least-squares pass.

With each row's curvature w and slope u, the step is (X'WX)⁻¹ X'u: the regression of u / w on the columns.
A start that has a penalty keeps it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows, raw_sums
from leastwise.engine.climbing import REAL_GAIN, SETTLED, Progress, Trial, UnboundedError, approach, climb
from leastwise.engine.estimates import Estimates, orthonormal
from leastwise.engine.families import Family, Local
from leastwise.engine.observed import observe
from leastwise.engine.solution import Point, Solution
from leastwise.engine.solve import Solved, solve
from leastwise.engine.submodels import tested
from leastwise.errors import LeastwiseError, SeparationError
from leastwise.numerics.doubledouble import Array, rounded

Constraint = Callable[[Solution], Estimates]  # Quantities to hold at zero.

_TOLERANCE = 2e-9  # Of a step, whose error the next one mends.


class Optimum(NamedTuple):
    solution: Solution
    deviance: float
    objective: float  # The deviance with any penalty.
    gram: Gram  # Under the weights of the last step.
    sums: Any  # From `Newton.also`.


class _Pass(NamedTuple):
    solved: Solved | None  # None where the point gives some row an impossible mean.
    gram: Gram
    progress: Progress
    size: float  # Of the predictors, as a weighted sum of squares, where they have a unit.
    sums: Any


@dataclass
class Newton:
    frame: ModelFrame
    family: Family
    firth: bool = False
    precise: bool = False  # Turned on for good once floats fail a step.
    constraint: Constraint | None = None
    also: Callable[[Rows, Local], Any] | None = None  # More to sum up, in what may be the last pass.
    tolerance: float = SETTLED

    def within(self, constraint: Constraint) -> Newton:
        return replace(self, constraint=constraint)

    def maximise(self, start: Solution, step: Point | None = None, ceiling: float = math.inf) -> Optimum:
        """Climb from `start`, as `climb` does. Every point keeps the aliased columns of `start`."""
        return climb(partial(self._trial, start), self._constrained(start).point, step, ceiling, self.firth)

    def maximise_given(self, like: Solution, hypotheses: Array, level: float = 0.0) -> Optimum:
        """The best model that meets some testable hypotheses, from a constant predictor of `level`."""
        start = like.at(Point(like.design.constant * level))
        return self.within(lambda solution: tested(solution, hypotheses)).maximise(start)

    def finished(self, optimum: Optimum) -> Optimum:
        """With the directions of the expected information, on which standard errors rest."""
        if self.family.is_canonical:
            return optimum
        point = optimum.solution.point
        found = self._evaluate(optimum.solution, point, point * 0, expected=True)
        if found.solved is None:
            raise SeparationError("The fit did not converge: it runs into the edge of the possible means.")
        return optimum._replace(solution=found.solved.solution.at(point), gram=found.gram, sums=found.sums)

    def first_step(self, like: Solution, mean: float) -> Point:
        """The regression on the link of the outcomes themselves, pulled halfway to their `mean` to keep it finite."""

        def work(rows: Rows) -> tuple[Moments, Progress]:
            with np.errstate(all="ignore"):
                eta = self.family.link.of(np.where((near := (rows.outcome + mean) / 2) * mean > 0, near, mean))
                local = self.family.local(rows.outcome, eta, expected=True)
            rows.features[rows.design.structure.outcome] = eta + local.step - rows.offset
            return Moments.of(rows, rows.weighted(local.weight)), Progress(float(local.deviance.sum()), 0, 0, 0)

        solved = self._solve(work, like, None)[0]
        return like.point if solved is None else solved.solution.point

    def nearer(self, near: Optimum, weight: float) -> Point:
        """A start from the fit to a sample that has 1 / `weight` of the rows' weight."""
        solution, family, one = near.solution, self.family, self.frame.design.structure.one

        def work(here: Solution, rows: Rows) -> Any:
            with np.errstate(all="ignore"):
                return rows.sums(rows.weighted(family.weights(rows.outcome, here.predictor(rows))[2]))

        def along_at(place: Array) -> Array:
            sums = self.frame.reduce(partial(work, solution.moved(place)), checked=False)
            scores = raw_sums(solution.design, sums)[0]
            return np.asarray(scores[0] @ solution.raw[:, solution.directions] / weight)

        if self.firth or solution.penalty is not None or family.link.has_unit or not self.frame.source.is_at_hand:
            return solution.point
        return solution.moved(approach(along_at, solution.rank, float(rounded(near.gram.raw)[one, one]))).point

    def _trial(self, start: Solution, point: Point, move: Point) -> Trial[Point, Optimum]:
        solved, gram, progress, size, sums = self._evaluate(start, point, move)
        if self.constraint is not None and self.constraint(start.at_zero()).value.any():
            progress = replace(progress, least_margin=-math.inf)  # The point cannot be scaled up.
        if start.design.absorbs and not self.firth and progress.is_running_away:
            self._require_bounded_effects(point, np.divide(move.groups, progress.most_gain))
        objective = math.nan
        if solved is not None and solved.solution.total_rank >= start.total_rank:
            objective = progress.deviance + start.cost(point.dense)
            objective -= _log_determinant(solved.solution) if self.firth else 0

        def onward() -> tuple[Point, Optimum | None]:
            assert solved is not None
            ahead = self._firth_step(solved.solution.at(point)) if self.firth else solved.solution
            following = self._constrained(ahead.at(point + ahead.point)).point
            scale = size or float(rounded(gram.raw)[start.design.structure.one, start.design.structure.one])
            if not progress.has_settled(
                _squared_length(following - point, solved, gram) / scale, self.precise, self.tolerance
            ):
                return following - point, None
            return following - point, Optimum(solved.solution.at(following), progress.deviance, objective, gram, sums)

        return Trial(objective, progress, onward)

    def _require_bounded_effects(self, point: Point, move: Array) -> None:
        """Absorbed effects are solved for too roughly for `climb`'s proof, once some rows weigh next to nothing.

        They need less: their columns hold only 0 and 1, so a `move` that nearly separates is near one that does.
        """
        direction = Point(0 * point.dense, move)
        raw = self.frame.design.to_raw(direction.dense[:, None])

        def work(rows: Rows) -> Progress:
            gains = self.family.gains(rows.outcome, rows.times(raw, move[:, None])[0])
            return Progress(0, gains.min(), gains.max(), 0)

        if (found := self.frame.reduce(work)).least_gain > -4e-6 and found.most_gain > 0.5:
            raise UnboundedError(point, direction, complete=False)

    def _constrained(self, solution: Solution) -> Solution:
        """The nearest point, in the metric of the information, that meets the constraint."""
        if self.constraint is None or not len(wanted := self.constraint(solution)):
            return solution
        if (independent := orthonormal(wanted)) is None:
            raise LeastwiseError("The terms are too nearly the same to be tested apart. Remove or centre one of them.")
        return solution.moved(-independent.value @ independent.gradient)

    def _solve(
        self, work: Callable[[Rows], tuple[Any, ...]], like: Solution, at: Point | None
    ) -> tuple[Solved | None, Gram, Any]:
        """One pass, whose sums start with `Moments` and `Progress`, and its solution. It has groups if `like` has.

        The solution is a step, if it is taken `at` some point.
        """
        while True:
            moments, *rest = self.frame.reduce(work, self.precise, like.rank * self.firth + 6)
            if not math.isfinite(rest[0].deviance) or not moments.can_be_solved:
                return None, Gram(moments.products), rest
            gram = moments.gram(self.frame.design)
            own = gram if like.groups.size else Gram(gram.raw)
            solved = solve(own, self.frame.design, like.groups, like.penalty, at.dense if at else None)
            if solved is not None and solved.suffices(_TOLERANCE):
                return solved, gram, rest
            self.precise = True

    def _evaluate(self, like: Solution, point: Point, move: Point, expected: bool = False) -> _Pass:
        """Newton's step from `point`, and how the `move` to it went."""
        design, family, also = like.design, self.family, self.also
        dense = design.with_offset(design.to_raw(np.column_stack([point.dense, move.dense])))
        groups = np.column_stack([point.groups, move.groups]) if like.groups.size else None

        def work(rows: Rows) -> tuple[Moments, Progress, float, Any]:
            (eta, change), y = rows.times(dense, groups), rows.outcome
            with np.errstate(all="ignore"):
                local = family.local(y, eta, expected)
                weights, reach = rows.weighted(local.weight), max(-change.min(), change.max())
                least, most, margin = -reach, reach, -math.inf
                if reach > REAL_GAIN / 2:  # A smaller move can prove nothing.
                    least, most = (gains := family.gains(y, change)).min(), gains.max()
                    margin = family.least_margin(y, eta - rows.offset)
                if family.link.has_unit:
                    relative, size = reach / np.abs(eta).max(), float(weights @ np.square(eta))
                    least, most = -relative, 0.0  # No outcome lies at an infinite predictor.
                else:
                    far = max(-eta.min(), eta.max()) >= 30
                    relative, size = (np.abs(change) / (1 + np.abs(eta))).max() if far else reach, 0.0
                sums = also(rows, local) if also and relative < 1e-3 else None
                progress = Progress(float(rows.weighted(local.deviance).sum()), least, most, relative, margin)
            rows.features[design.structure.outcome] = local.step
            return Moments.of(rows, weights), progress, size, sums

        solved, gram, rest = self._solve(work, like, point)
        return _Pass(solved, gram, *rest)

    def _firth_step(self, here: Solution) -> Solution:
        """Each row gains half its leverage in events, and half in non-events: Firth (1993), Biometrika 80, 27-38."""
        family = self.family

        def work(rows: Rows) -> tuple[Moments, Progress]:
            seen = observe(rows, here, family, leverages=True)
            weight = seen.weighted(1 + seen.leverage / rows.each_weighted(rows.ones))
            rows.features[rows.design.structure.outcome] = (seen.score + seen.leverage * (0.5 - seen.mean)) / weight
            return Moments.of(rows, rows.repeated(weight)), Progress(0, 0, 0, 0)

        solved = self._solve(work, here, here.point)[0]
        assert solved is not None
        return solved.solution


def _squared_length(step: Point, solved: Solved, gram: Gram) -> float:
    """Of a step, in standard errors: d'Id for the information I."""
    here, size = solved.solution, len(step.dense)
    along = here.root.T @ (solved.matrix[:size, :size] @ step.dense)
    if here.penalty is not None:
        along += here.root.T @ (here.penalty @ step.dense)
    if (shifts := here.groups.part(here.directions)) is None:
        return float(along @ along)
    rest = step.groups - shifts @ along
    return float(along @ along + rest @ rounded(gram.groups_times(rest[:, None], here.design.structure.one))[:, 0])


def _log_determinant(solution: Solution) -> float:
    """Of the information matrix, up to a constant."""
    variances = np.atleast_1d(solution.groups.variance_at(np.arange(solution.groups.size)))
    return float(-2 * np.linalg.slogdet(solution.root[solution.kept])[1] - np.log(variances[variances > 0]).sum())
