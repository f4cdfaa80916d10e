"""Estimates with their intervals: the coefficients, and what adjustment does to one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.engine.estimates import Estimates
from leastwise.errors import LeastwiseError
from leastwise.formula import term_columns
from leastwise.inference.adjustment import Split, leading_split, split_change
from leastwise.inference.anova import ranked_predictors
from leastwise.present.plots.canvas import COLOURS, GREY, Picture, label, literal
from leastwise.present.subject import Subject
from leastwise.present.text import figure
from leastwise.uncertainty.covariance import Columns

_MOST_ROWS, _MOST_RANKED, _MOST_PANELS = 40, 400, 6


def _forest(panel: Any, names: Sequence[str], found: Columns, colours: Any = COLOURS[0], null: float = 0) -> None:
    places = np.arange(len(names))
    panel.hlines(places, found["ci_lower"], found["ci_upper"], color=colours, linewidth=2)
    for place in places[np.isinf(found["ci_upper"])]:
        panel.plot([0.01, 0.99], [place] * 2, "--", color=COLOURS[0], transform=panel.get_yaxis_transform())
    panel.scatter(found["estimate"], places, color=colours, zorder=3, s=30)
    panel.axvline(null, color=GREY, linewidth=0.8)
    texts = [
        f"{name} = {figure(value)}" if not np.isnan(value) else f"{name} (aliased)"
        for name, value in zip(names, found["estimate"])
    ]
    texts = [text + " (infinite interval)" * bool(np.isinf(end)) for text, end in zip(texts, found["ci_upper"])]
    panel.set_yticks(places, [literal(text, 44) for text in texts], fontsize=9)
    panel.set_ylim(len(names) - 0.4, -0.6)


def across_groups(title: str, panels: Sequence[tuple[str, str, Sequence[str], Columns]]) -> Picture:
    """Each panel has a title, a label for its axis, the groups' names, and their estimates."""
    shown, most = panels[:_MOST_PANELS], max(len(panel[2]) for panel in panels)
    height = 1.8 + 0.17 * (max(most, 10) if most <= _MOST_ROWS else 16)
    picture, axes = Picture.multiples(len(shown), (4.6 if shown[1:] else 7, height))
    for own, (heading, what, names, found) in zip(axes, shown):
        _ranked(own, names, found)
        label(own, heading, what)
    some = f", for the first {len(shown)} of {len(panels):,} terms" * (len(shown) < len(panels))
    picture.suptitle(literal(title + some, 80 + 20 * len(shown[:3])), fontsize=10.5, x=0.02, ha="left")
    return picture.finished()


def _ranked(panel: Any, names: Sequence[str], found: Columns) -> None:
    """Many estimates in order. Past a few dozen they go unnamed, and past a few hundred are thinned evenly."""
    order = np.flatnonzero(np.isfinite(found["estimate"]))
    order = order[found["estimate"][order].argsort(kind="stable")]
    count, named = len(order), len(order) <= _MOST_ROWS
    places = np.unique(np.linspace(0, count - 1, min(count, _MOST_RANKED)).round().astype(int))
    estimate, lower, upper = (found[key][order[places]] for key in ("estimate", "ci_lower", "ci_upper"))
    panel.hlines(places, lower, upper, color=COLOURS[0], linewidth=1.5 if named else 0.6, alpha=1 if named else 0.45)
    panel.scatter(estimate, places, color=COLOURS[0] if named else "black", zorder=3, s=18 if named else 2)
    panel.axvline(0, color=GREY, linewidth=0.8)
    if named:
        panel.set_yticks(places, [literal(str(names[at]), 30) for at in order], fontsize=8)
    else:
        panel.set_yticks([0, count - 1], ["lowest", f"highest\nof {count:,}"], fontsize=8)


def coefficients(subject: Subject) -> Picture:
    fit, ratio = subject.fit, subject.scale.ratio
    names, spans = [name for own in fit.slopes for name in own.full_names], fit.slopes[0].terms
    spans = {term: span for term, span in spans.items() if not any(variable.is_smooth for variable in term)}
    if fit.design.formula.smooths and not any(spans):
        raise LeastwiseError("A smooth's coefficients mean nothing one by one. Draw the effects instead.")
    slopes = [at for term, span in spans.items() if term and len(span) <= _MOST_ROWS for at in span]
    if fit.covariance.withheld:
        ranks, columns = {name: at for at, name in enumerate(ranked_predictors(fit))}, fit.design.columns
        slopes = [at for at in np.flatnonzero(fit.coefficients.value).tolist() if columns[at].term]
        slopes.sort(key=lambda at: min(ranks[name] for name in term_columns(columns[at].term)))
    each = len(fit.slopes[0].names)
    shown = [part * each + at for part in range(len(fit.slopes)) for at in slopes or range(each)][:_MOST_ROWS]
    if not shown:
        raise LeastwiseError("The model has no coefficient to draw. Draw the fit instead.")
    found = fit.covariance.table(Estimates.stacked([own.estimates for own in fit.slopes])[shown], subject.alpha)
    picture, (panel,) = Picture.grid(size=(7, 1.5 + 0.36 * len(shown)))
    if ratio:
        found = {key: np.exp(found[key].clip(-200, 200)) for key in ("estimate", "ci_lower", "ci_upper")}
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
        narrow = np.nanmax([1, *found["ci_upper"], *found["estimate"]]) < 300 * np.nanmin(
            [1, *found["ci_lower"], *found["estimate"]]
        )
        panel.xaxis.set_minor_formatter(lambda value, _: f"{value:g}" if narrow and f"{value:e}"[0] in "25" else "")
    _forest(panel, [names[at] for at in shown], found, null=float(bool(ratio)))
    some = f" ({len(shown)} of {len(names):,})" if len(shown) < len(names) - len(fit.slopes) else ""
    what = ratio or f"change in {subject.predictor or subject.outcome_title}"
    label(panel, f"Coefficients{some}{subject.with_intervals}", f"{what} for one unit or level")
    return picture


def adjustment(subject: Subject) -> Picture:
    fit, frame, alpha = subject.fit, subject.frame(), subject.alpha
    split = split_change(fit, frame, subject.variable, alpha) if subject.variable else leading_split(fit, frame, alpha)
    if not split:
        raise LeastwiseError("No plain coefficient has other terms to be adjusted for. Name one with variable=.")
    return split_picture(subject, split)


def split_picture(subject: Subject, split: Split) -> Picture:
    largest = np.argsort(-np.abs(split.shares["estimate"]))[:12]
    names = ["crude", "adjusted", *(f"due to {split.terms[at]}" for at in largest)]
    found = {key: np.append(split.ends[key], split.shares[key][largest]) for key in split.ends}
    picture, (panel,) = Picture.grid(size=(7, 1.7 + 0.36 * len(names)))
    _forest(panel, names, found, [COLOURS[0]] * 2 + [COLOURS[1]] * len(largest))
    panel.axhline(1.5, color=GREY, linewidth=0.6, linestyle=":")
    label(
        panel,
        f"Crude less adjusted, by term ({subject.level} intervals)",
        f"change in {subject.outcome_title} for one unit of {split.name}",
    )
    return picture
