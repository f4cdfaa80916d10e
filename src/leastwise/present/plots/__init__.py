"""Matplotlib figures, made without pyplot so that they need no display."""

from collections.abc import Callable
from functools import partial
from typing import Any

from leastwise.errors import require_choice
from leastwise.inference.adjustment import can_split
from leastwise.inference.scoring import Scorer
from leastwise.present.plots import fitted, forest, residuals
from leastwise.present.plots.canvas import GREY, Picture, draw_on
from leastwise.present.plots.ranking import ranking_picture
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
        **{kind: partial(_ranking, kind) for kind in ("roc", "precision_recall") if fit.outcome_kind == "event"},
        **fit.own_plots,
    }


def _ranking(kind: str, subject: Subject) -> Picture:
    fit, scorer = subject.fit, Scorer.of(subject.fit)
    picture = ranking_picture(kind, subject.frame().reduce(partial(scorer.held_out, fit)).ranked())
    picture.suptitle("On the fitted rows", fontsize=9, x=0.02, ha="left", color=GREY)
    return picture


def plot(kind: str, subject: Subject, ax: Any = None) -> Any:
    kinds = _kinds(subject)
    require_choice(f"For {subject.fit.model.name}, the kind of plot", kind, list(kinds))
    return draw_on(ax, partial(kinds[kind], subject))
