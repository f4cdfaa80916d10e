"""Minimise a mixed model's deviance, given its exact gradient.

Scoring gets near from any start, and BFGS carries on from its curvature. Newton's method finishes, with a Hessian by
differences of the gradient. That proves a minimum, leaves any saddle, and is what the standard errors need anyway.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from leastwise.errors import SeparationError
from leastwise.models.mixed.variances import Variances
from leastwise.numerics.doubledouble import Array

_SETTLED = 1e-4  # A last step, in each parameter's scale.
_FLAT = 1e-5  # A curvature, in the same scales.
_UNSETTLED = (
    "The fit did not converge: a variance grows without end. That happens where the outcome hardly varies within "
    "groups, or the predictors separate it there. Check the grouping, or simplify the random terms."
)


class Place(NamedTuple):
    point: Array  # The variances' parameters, and then any others.
    deviance: float
    gradient: Array
    slopes: list[Array]  # In each grouping's Λ.
    state: Any


class Minimum(NamedTuple):
    place: Place
    root: Array  # Of the parameters' covariance. It is zero along any direction in which the deviance is flat.
    nearby: list[tuple[float, Any]]  # For each parameter: a nudge, and `Deviance.kept` after it.
    base: Any  # The same before it.


class Deviance(ABC):
    variances: Variances
    nudge = 1e-6  # For differences of the gradient, in each parameter's scale.

    @abstractmethod
    def __call__(self, point: Array, near: Place | None) -> Place: ...

    @abstractmethod
    def scoring(self, place: Place) -> tuple[Array, Array]:
        """A better point, and a guess at the Hessian here."""

    @abstractmethod
    def has_run_off(self, place: Place) -> bool:
        """Whether a variance is on its way to infinity."""

    def scales(self, point: Array) -> Array:
        return self.variances.scales(point)

    def kept(self, place: Place) -> Any:
        """What the standard errors need the slope of."""
        return None


@contextmanager
def converging() -> Iterator[None]:
    """A deviance fails where a variance is so large that the rest is lost in its rounding."""
    try:
        yield
    except np.linalg.LinAlgError:
        raise SeparationError(_UNSETTLED) from None


def approach(deviance: Deviance, start: Array, scoring: bool = True, near: Place | None = None) -> Place:
    here = deviance(start, near)
    onward, hessian = deviance.scoring(here)
    for _ in range(20 * scoring):
        if np.abs((onward - here.point) / deviance.scales(here.point)).max() < 0.03:
            break
        if (better := _descended(deviance, here, onward - here.point, tries=2)) is None:
            break
        here, gain = better, here.deviance - better.deviance
        onward, hessian = deviance.scoring(here)
        if gain < 0.1:
            break
    for _ in range(20 + 10 * len(start)):
        step, size = _newton_step(deviance, here, hessian)[:2]
        if size < _SETTLED or (better := _descended(deviance, here, step)) is None:
            break
        move, change, here = better.point - here.point, better.gradient - here.gradient, better
        if (curvature := move @ change) > 0 and move @ (pushed := hessian @ move) > 0:
            hessian = hessian + np.outer(change, change) / curvature - np.outer(pushed, pushed) / (move @ pushed)
    return here


def best_approach(deviance: Deviance, first: Place) -> Place:
    """Where there may be several minima, start from very different variances too."""
    variances, found = deviance.variances, [first]
    for start in variances.other_starts():
        with suppress(np.linalg.LinAlgError, SeparationError):
            found.append(approach(deviance, np.append(start, first.point[variances.count :]), scoring=False))
    return min(found, key=lambda place: (deviance.has_run_off(place), place.deviance + 1e-6 * (place is not first)))


def finish(deviance: Deviance, here: Place) -> Minimum:
    for _ in range(200):
        scales, nearby, columns = deviance.scales(here.point), [], []
        for move, nudge in zip(np.diag(deviance.nudge * scales), deviance.nudge * scales):
            other = deviance(here.point + move, here)
            columns.append((other.gradient - here.gradient) / nudge)
            nearby.append((float(nudge), deviance.kept(other)))
        step, size, sizes, axes = _newton_step(deviance, here, (np.array(columns) + np.array(columns).T) / 2)
        if is_saddle := sizes[0] < -1e-3:
            step = step + 0.5 * scales * axes[:, 0] * (1 if here.gradient @ (scales * axes[:, 0]) <= 0 else -1)
        better = _descended(deviance, here, step) if size > 1e-9 or is_saddle else None
        gain = 0.0 if better is None else here.deviance - better.deviance
        if better is None and -step @ here.gradient > 1e-3 and not is_saddle:
            break
        if gain < 1e-9 or (size < 3 * _SETTLED and not is_saddle):
            is_curved = sizes > _FLAT * max(1, sizes[-1] / 10)
            root = scales[:, None] * axes * np.sqrt(2 / np.where(is_curved, sizes, np.inf))
            return Minimum(better or here, root, nearby, deviance.kept(here))
        assert better is not None
        here = better
    raise SeparationError(_UNSETTLED)


def _newton_step(deviance: Deviance, here: Place, hessian: Array) -> tuple[Array, float, Array, Array]:
    """Downhill whatever the curvature. Its size, and the curvatures and their axes, are in the parameters' scales."""
    scales = deviance.scales(here.point)
    sizes, axes = np.linalg.eigh(hessian * scales * scales[:, None])
    step = -axes @ (axes.T @ (here.gradient * scales) / np.maximum(np.abs(sizes), _FLAT))
    size = float(np.abs(step).max())
    return step * scales / max(size, 1), size, sizes, axes


def _descended(deviance: Deviance, here: Place, step: Array, tries: int = 12) -> Place | None:
    for shrunk in range(tries):
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            other = deviance(here.point + step / 3**shrunk, here)
            if math.isfinite(other.deviance) and other.deviance <= here.deviance + 1e-13 * abs(here.deviance):
                return other
    return None
