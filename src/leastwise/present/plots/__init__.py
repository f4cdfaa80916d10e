"""Matplotlib figures, made without pyplot so that they need no display."""

from collections.abc import Callable

from leastwise.errors import require_choice
from leastwise.present.plots import estimates, fitted, residuals
from leastwise.present.plots.canvas import DRAWING, Picture
from leastwise.present.subject import Subject

__all__ = ["plot"]

_KINDS: dict[str, tuple[Callable[[Subject], Picture], tuple[str, ...]]] = {
    "fit": (fitted.fit, ("ols", "logit", "bayes")),
    "diagnostics": (residuals.diagnostics, ("ols", "logit", "bayes")),
    "coefficients": (estimates.coefficients, ("ols", "logit", "bayes")),
    "effects": (fitted.effects, ("ols", "logit", "bayes")),
    "adjustment": (estimates.adjustment, ("ols",)),
    "calibration": (residuals.calibration, ("logit",)),
    "posterior": (estimates.posterior, ("bayes",)),
}


def plot(kind: str, subject: Subject) -> Picture:
    model = subject.fit.model
    kinds = [name for name, (_, models) in _KINDS.items() if model in models]
    require_choice(f"For {model}, the kind of plot", kind, kinds)
    with DRAWING:
        return _KINDS[kind][0](subject).finished()
