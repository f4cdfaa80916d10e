"""Newton's iteration for any likelihood: step halving, and proof that there is no maximum."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from leastwise.errors import SeparationError
from leastwise.numerics.doubledouble import Array

P = TypeVar("P")  # A point or a step: anything with +, - and multiplication by a number.
R = TypeVar("R")

PASSES = 100
REAL_GAIN = 0.01
# The mean square of a last step. The estimates take that step, so it limits only the digits of their errors.
SETTLED, SETTLED_IF_LARGE, SETTLED_AS_A_START = 1e-16, 1e-14, 1e-7
NOT_CONVERGED = "The fit did not converge: the outcomes are at or very near separation, or terms are nearly the same. "


class UnboundedError(SeparationError):
    """The likelihood rises for ever along `direction`. At `point`, all else has settled."""

    def __init__(self, point: Any, direction: Any, complete: bool) -> None:
        super().__init__("The outcomes show separation, so some coefficients are infinite.")
        self.point, self.direction, self.complete = point, direction, complete


@dataclass(frozen=True)
class Progress:
    """The deviance at a point, and what the move to it did to the rows' linear predictors."""

    deviance: float
    least_gain: float  # Towards a row's own outcome.
    most_gain: float
    relative_move: float
    least_margin: float = -math.inf  # On the right side of zero.

    @property
    def reach(self) -> float:
        return max(self.most_gain, -self.least_gain)

    @property
    def is_running_away(self) -> bool:
        """When nearly every row gains, the maximum is far off or missing."""
        return self.most_gain > 0.5 and self.least_gain > -1e-3

    def __add__(self, other: Progress) -> Progress:
        return Progress(
            self.deviance + other.deviance,
            min(self.least_gain, other.least_gain),
            max(self.most_gain, other.most_gain),
            max(self.relative_move, other.relative_move),
            min(self.least_margin, other.least_margin),
        )

    def has_settled(self, size: float, precise: bool, tolerance: float = SETTLED) -> bool:
        """`size` is the next step's mean square, over the rows and on the predictor's own scale."""
        stalled = precise and 0 < self.relative_move < 1e-7 and size < 1e-12
        return self.relative_move < 1e-3 and (stalled or size < tolerance)


@dataclass(frozen=True)
class Trial(Generic[P, R]):
    objective: float  # The deviance with any penalty. NaN where the point cannot be used.
    progress: Progress
    onward: Callable[[], tuple[P, R | None]]  # The next step; and the answer, if that step is too small to need a pass.


def climb(
    evaluate: Callable[[Any, Any], Trial[Any, R]],
    here: Any,
    step: Any = None,
    ceiling: float = math.inf,
    penalised: bool = False,
) -> R:
    """`evaluate` takes a point and the move to it. With a first `step` to try, `ceiling` is the objective `here`.

    A step is halved until the objective does not rise. A penalised objective always has a minimum, but comes slowly.
    """
    length = 1.0
    for _ in range(10 * PASSES if penalised else PASSES):
        point = here if step is None else here + step * length
        trial = evaluate(point, point - here)
        progress = trial.progress
        if step is not None and not penalised:
            _require_bounded(progress, point, step)
        # A move this small changes the objective by less than its rounding.
        allowance = math.inf if progress.relative_move < 1e-7 and length >= 1 else 1e-11 * abs(ceiling) + 1e-9
        if not trial.objective <= ceiling + allowance:
            if step is None:
                break
            length *= min(0.5, 4 / progress.reach) if 0 < progress.reach < math.inf else 0.5
            continue
        here, ceiling = point, trial.objective
        step, answer = trial.onward()
        if answer is not None:
            return answer
        length = 4.0 if progress.is_running_away and not penalised and length == 1 else 1.0  # To find out sooner.
    raise SeparationError(NOT_CONVERGED + "Remove a term.")


def approach(along_at: Callable[[Array], Array], size: int, unit: float) -> Array:
    """From the fit to a sample towards that to all the rows, by the sample's curvature, which spares its products.

    `along_at` gives the step from a place, both along the sample's `size` directions. A step's square over `unit` is
    its mean square over the rows. Steps are taken only while they shrink fast, so Newton's method can always go on.
    """
    place, before = np.zeros(size), 0.1
    for count in range(8):
        along = along_at(place)
        if not (square := float(along @ along) / unit) < before:
            break
        place = place + along
        if count and square * square / (10 * before) < SETTLED_IF_LARGE / 3:
            break
        before = square / 10
    return place


def _require_bounded(progress: Progress, point: Any, step: Any) -> None:
    """Separation is proved by a point that gets every row right, or by a step that costs no row anything.

    See Albert and Anderson (1984), Biometrika 71, 1-10.
    """
    if progress.least_margin > 1e-6:
        raise UnboundedError(point, point, complete=True)
    if progress.least_gain > -1e-10 and progress.most_gain > REAL_GAIN:
        raise UnboundedError(point, step, complete=progress.least_gain > 1e-6)
