"""Estimates with their intervals: coefficients, adjustment, and prior against posterior."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.formula import coefficient_position
from leastwise.inference.adjustment import Split, leading_split, split_change
from leastwise.models.covariance import Columns
from leastwise.models.posterior import Posterior
from leastwise.numerics.doubledouble import Array
from leastwise.present.plots.canvas import COLOURS, GREY, Picture, label, legend, literal
from leastwise.present.subject import Subject
from leastwise.present.text import figure
from leastwise.wording import provided

_MOST_ROWS, _MOST_PANELS = 40, 9


def _forest(panel: Any, names: Sequence[str], found: Columns, colours: Any = COLOURS[0], null: float = 0) -> None:
    places = np.arange(len(names))
    panel.hlines(places, found["ci_lower"], found["ci_upper"], color=colours, linewidth=2)
    panel.scatter(found["estimate"], places, color=colours, zorder=3, s=30)
    panel.axvline(null, color=GREY, linewidth=0.8)
    texts = [
        f"{name} = {figure(value)}" if not np.isnan(value) else f"{name} (aliased)"
        for name, value in zip(names, found["estimate"])
    ]
    panel.set_yticks(places, [literal(text, 44) for text in texts], fontsize=9)
    panel.set_ylim(len(names) - 0.4, -0.6)


def coefficients(subject: Subject) -> Picture:
    fit = subject.fit
    slopes = [at for term, span in fit.design.terms.items() if term and len(span) <= _MOST_ROWS for at in span]
    shown = slopes[:_MOST_ROWS] or list(range(min(len(fit.design.names), _MOST_ROWS)))
    found = fit.covariance.table(fit.coefficients[shown], subject.alpha)
    picture, (panel,) = Picture.grid(size=(7, 1.5 + 0.36 * len(shown)))
    if fit.binary:
        found = {key: np.exp(found[key].clip(-200, 200)) for key in ("estimate", "ci_lower", "ci_upper")}
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter("{x:g}")
        narrow = np.nanmax([1, *found["ci_upper"]]) < 300 * np.nanmin([1, *found["ci_lower"]])
        panel.xaxis.set_minor_formatter(lambda value, _: f"{value:g}" if narrow and f"{value:e}"[0] in "25" else "")
    _forest(panel, [fit.design.names[at] for at in shown], found, null=float(fit.binary))
    some = f" ({len(shown)} of {len(fit.design.names):,})" if len(shown) < len(fit.design.names) - 1 else ""
    what = "odds ratio" if fit.binary else f"change in {subject.outcome_title}"
    label(panel, f"Coefficients{some}, with {subject.level} intervals", f"{what} for one unit or level")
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


def _normal(x: Array, mean: Any, sd: Any) -> Array:
    return np.asarray(np.exp(-np.square((x - mean) / sd) / 2) / (sd * np.sqrt(2 * np.pi)))


def posterior(subject: Subject) -> Picture:
    fit, names = subject.fit, subject.fit.design.names
    assert isinstance(fit.covariance, Posterior)
    known = np.flatnonzero(fit.coefficients.estimable).tolist()
    shown = [at for at in known if names[at] != "Intercept" or "Intercept" in fit.options.priors] or known
    shown = [coefficient_position(subject.variable, names)] if subject.variable else shown[:_MOST_PANELS]
    picture, panels = Picture.multiples(len(shown)) if len(shown) > 1 else Picture.grid()
    for panel, at in zip(panels, shown):
        estimate, prior = fit.coefficients[[at]], fit.covariance.priors[:, at]
        offsets, spreads = fit.covariance.components(estimate)
        alone = fit.data_alone.covariance.table(fit.data_alone.coefficients[[at]], 0.05)
        bumps = [(estimate.value[0], spreads[0] @ fit.covariance.masses), (alone["estimate"][0], alone["se"][0])]
        if names[at] in fit.options.priors and prior[1] < 8 * bumps[0][1]:
            bumps.append(tuple(prior))
        x = np.unique([mean + sd * np.linspace(-4, 4, 160) for mean, sd in bumps if sd > 0])
        density = _normal(x[:, None], estimate.value[0] + offsets, spreads) @ fit.covariance.masses
        panel.fill_between(x, density, color=COLOURS[0], alpha=0.2, linewidth=0)
        lines = {
            "prior": panel.plot(x, _normal(x, *prior), ":", color="black")[0],
            "posterior": panel.plot(x, density, color=COLOURS[0], linewidth=2)[0],
            "data alone": panel.plot(x, _normal(x, *bumps[1]), "--", color=COLOURS[1])[0],
        }
        if panel is panels[0]:
            legend(panel, lines)
        label(
            panel, provided(panel is panels[0], "Prior, data and posterior"), f"coefficient of {names[at]}", "density"
        )
    return picture
