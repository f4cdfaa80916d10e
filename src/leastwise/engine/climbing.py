"""Newton's iteration for any likelihood: step halving, and proof that there is no maximum."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from leastwise.errors import SeparationError

P = TypeVar("P")  # A point or a step: anything with +, - and multiplication by a number.
R = TypeVar("R")

PASSES = 100
REAL_GAIN = 0.01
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

    def __add__(self, other: Progress) -> Progress:
        return Progress(
            self.deviance + other.deviance,
            min(self.least_gain, other.least_gain),
            max(self.most_gain, other.most_gain),
            max(self.relative_move, other.relative_move),
            min(self.least_margin, other.least_margin),
        )

    def has_settled(self, size: float, precise: bool) -> bool:
        """`size` is the next step's mean square, over the rows and on the predictor's own scale."""
        stalled = precise and 0 < self.relative_move < 1e-7 and size < 1e-12
        return self.relative_move < 1e-3 and (stalled or size < 1e-16)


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
        # When nearly every row gains, the maximum is far off or missing: stride, to find out sooner.
        running_away = not penalised and progress.most_gain > 0.5 and progress.least_gain > -1e-3
        length = 4.0 if running_away and length == 1 else 1.0
    raise SeparationError(NOT_CONVERGED + "Remove a term.")


def _require_bounded(progress: Progress, point: Any, step: Any) -> None:
    """Separation is proved by a point that gets every row right, or by a step that costs no row anything.

    See Albert and Anderson (1984), Biometrika 71, 1-10.
    """
    if progress.least_margin > 1e-6:
        raise UnboundedError(point, point, complete=True)
    if progress.least_gain > -1e-10 and progress.most_gain > REAL_GAIN:
        raise UnboundedError(point, step, complete=progress.least_gain > 1e-6)
