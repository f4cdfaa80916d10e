"""Matplotlib figures, made without pyplot so that they need no display."""

from collections.abc import Callable

from leastwise.errors import require_choice
from leastwise.inference.adjustment import can_split
from leastwise.present.plots import fitted, forest, residuals
from leastwise.present.plots.canvas import DRAWING, Picture
from leastwise.present.subject import Subject

__all__ = ["plot"]


def _kinds(subject: Subject) -> dict[str, Callable[[Subject], Picture]]:
    fit = subject.fit
    return {
        "fit": fitted.fit,
        "diagnostics": residuals.diagnostics,
        "coefficients": forest.coefficients,
        "effects": fitted.effects,
        **({"adjustment": forest.adjustment} if can_split(fit) else {}),
        **({"calibration": residuals.calibration} if fit.outcome_kind != "amount" else {}),
        **fit.own_plots,
    }


def plot(kind: str, subject: Subject) -> Picture:
    kinds = _kinds(subject)
    require_choice(f"For {subject.fit.model.name}, the kind of plot", kind, list(kinds))
    with DRAWING:
        return kinds[kind](subject).finished()
