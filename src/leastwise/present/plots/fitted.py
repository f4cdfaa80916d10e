"""The data with the fit drawn through it, and the prediction along each variable."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.ticker import AutoLocator, LogLocator, NullLocator

from leastwise.diagnostics.calibration import calibration_bins
from leastwise.diagnostics.sample import Sample
from leastwise.errors import LeastwiseError
from leastwise.inference.curves import curve
from leastwise.inference.importance import unique_shares
from leastwise.inference.scales import LOG_RATES, natural_scale, response
from leastwise.models.covariance import Columns
from leastwise.numerics.doubledouble import Array
from leastwise.present.plots.canvas import (
    COLOURS,
    GREY,
    MARKERS,
    MOST_POINTS,
    Picture,
    Subject,
    label,
    legend,
    literal,
    points,
)
from leastwise.present.text import level_text
from leastwise.wording import quoted, suggestion

_MOST_LEVELS, _MOST_PANELS = 25, 9


def _outcome_label(subject: Subject) -> str:
    fit, outcome = subject.fit, subject.fit.design.formula.outcome
    inner = outcome.expression.operands[0] if natural_scale(fit) == "original" else outcome.expression
    if fit.model == "logit":
        return "probability of " + (
            f"{subject.naming.label(str(inner.value))} = {fit.options.event}" if inner.kind == "column" else str(inner)
        )
    return subject.naming.titled(str(inner.value)) if inner.kind == "column" else str(inner)


def _outcomes(sample: Sample) -> Array:
    values = sample.rows.outcome + sample.fit.design.outcome_centre
    return values if sample.fit.model == "logit" else response(sample.fit, natural_scale(sample.fit)).respond(values)[0]


def _chosen(subject: Subject) -> str | None:
    """The variable asked for, or else the first numeric one that takes several values."""
    names = subject.fit.design.formula.predictors
    if subject.variable is not None and subject.variable not in names:
        raise LeastwiseError(
            f"The model has no variable {quoted(subject.variable)}. {suggestion(subject.variable, names, 'variables')}"
        )
    rows = subject.checked().examination.sample.rows
    numeric = (name for name in names if name in subject.fit.design.numbers and len(np.unique(rows.values(name))) > 2)
    return subject.variable or next(numeric, next(iter(names), None))


def _levels(sample: Sample, name: str) -> dict[str, int]:
    """The commonest levels, in order, with their codes in the source."""
    counts = np.bincount(sample.rows.block.codes[name])
    shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    return {sample.frame.source.levels[name].levels[code]: int(code) for code in shown if counts[code]}


def _grouping(subject: Subject, name: str, crossed_only: bool) -> str | None:
    """A factor of few levels to draw a line for each of: one crossed with `name`, if there is one."""
    design = subject.fit.design
    few = [
        f.column
        for f in design.factors
        if f.column and f.column not in (name, *design.numbers) and 1 < len(f.levels) <= len(COLOURS)
    ]
    crossed = {
        column
        for term in subject.fit.design.formula.terms_with(name)
        for variable in term
        for column in variable.columns
    }
    return next((column for column in few if column in crossed), None if crossed_only else next(iter(few), None))


def _band(panel: Any, x: Array, found: Columns, colour: str, kind: str = "ci", alpha: float = 0.22) -> Any:
    return panel.fill_between(x, found[f"{kind}_lower"], found[f"{kind}_upper"], color=colour, alpha=alpha, linewidth=0)


def _along_number(panel: Any, subject: Subject, name: str, group: str | None, with_data: bool) -> None:
    examination, fit = subject.checked().examination, subject.fit
    sample, entries = examination.sample, {}
    block, x, y = sample.rows.block, sample.rows.values(name), _outcomes(sample)
    binned = len(x) > MOST_POINTS
    if with_data and binned and fit.model != "logit":
        points(panel, x, y)
        points(panel, examination.extremes.rows.values(name), _outcomes(examination.extremes), GREY, ".")
    for number, (level, code) in enumerate(_levels(sample, group).items() if group else [("fit", 0)]):
        own, colour = block.codes[group] == code if group else np.ones(len(x), bool), COLOURS[number % len(COLOURS)]
        ends = (x[own].min(), x[own].max()) if group else fit.ranges[name]
        grid = np.unique(x) if len(np.unique(x)) <= 2 else np.linspace(ends[0], ends[1], 120)
        found = curve(
            fit, sample.frame, block, {name: grid} | ({group: np.full(len(grid), code)} if group else {}), subject.alpha
        )
        (entries[level],) = panel.plot(grid, found["estimate"], color=colour, linewidth=2)
        band = _band(panel, grid, found, colour)
        if with_data and not group:
            entries[f"{level_text(subject.alpha)} interval for the fit"] = band
            if "pi_lower" in found:
                entries[f"{level_text(subject.alpha)} interval for a new row"] = _band(
                    panel, grid, found, colour, "pi", 0.08
                )
        if with_data and fit.model == "logit":
            shown = np.flatnonzero(own)[:: len(x) // 600 + 1]
            panel.scatter(
                x[shown],
                y[shown] + (2 * y[shown] - 1) * (0.02 + 0.015 * number),
                marker="|",
                color=colour,
                alpha=0.4,
                s=25,
            )
            if own.sum() >= 45:
                shares = panel.scatter(
                    *calibration_bins(x[own], y[own], np.ones(own.sum()))[:2],
                    color=colour,
                    marker=MARKERS[number % len(MARKERS)],
                    s=28,
                )
                entries |= {} if group else {"share observed": shares}
        elif with_data and not binned:
            points(panel, x[own], y[own], colour, MARKERS[number % len(MARKERS)])
    formula = fit.design.formula
    if with_data and len(formula.predictors) > 1:
        alone = tuple(term for term in formula.terms if all(variable.columns == (name,) for variable in term) and term)
        if alone and (crude := sample.refitted(formula.rewritten(((), *alone)))):
            grid = np.linspace(*fit.ranges[name], 120)
            line = curve(crude.fit, crude.frame, block, {name: grid}, subject.alpha)["estimate"]
            (entries[f"crude: {subject.naming.label(name)} alone"],) = panel.plot(
                grid, line, "--", color="black", linewidth=1.3
            )
    if len(entries) > 1:
        legend(panel, entries, group and subject.naming.label(group))
    if fit.design.numbers[name].kind == "date":
        panel.xaxis_date()
        panel.tick_params(axis="x", labelrotation=30)


def _across_levels(panel: Any, subject: Subject, name: str | None, with_data: bool) -> None:
    sample = subject.checked().examination.sample
    block, levels = sample.rows.block, _levels(sample, name) if name else {"all rows": 0}
    found = curve(
        subject.fit, sample.frame, block, {name: np.array(list(levels.values()))} if name else {}, subject.alpha
    )
    if with_data and subject.fit.model != "logit":
        places = np.zeros(block.size)
        if name:
            places = np.select(
                [block.codes[name] == code for code in levels.values()], list(range(len(levels))), np.nan
            )
        points(panel, places + np.random.default_rng(0).uniform(-0.22, 0.22, block.size), _outcomes(sample))
    places = np.arange(len(levels), dtype=float)
    panel.vlines(places, found["ci_lower"], found["ci_upper"], color="black" if with_data else COLOURS[0], linewidth=2)
    panel.plot(places, found["estimate"], "o", color="black" if with_data else COLOURS[0], markersize=6)
    crowded = len(levels) * max(map(len, levels)) > 40
    panel.set_xticks(
        places, [literal(level, 18) for level in levels], rotation=45 * crowded, ha="right" if crowded else "center"
    )
    panel.set_xlim(-0.6, len(levels) - 0.4)


def _draw(panel: Any, subject: Subject, name: str | None, with_data: bool) -> str | None:
    """Draws the prediction along `name`, and gives the factor that it was drawn by."""
    fit, group = subject.fit, None
    if fit.design.formula.outcome.expression.kind in LOG_RATES.keys() - {"log1p"}:
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter("{x:,.6g}")
        low, high = np.quantile(_outcomes(subject.checked().examination.sample), [0, 1])
        decades = LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))
        panel.yaxis.set(major_locator=AutoLocator() if high < 10 * low else decades, minor_locator=NullLocator())
    if name in fit.design.numbers and not any(factor.column == name for factor in fit.design.factors):
        _along_number(panel, subject, str(name), group := _grouping(subject, str(name), not with_data), with_data)
    else:
        _across_levels(panel, subject, name, with_data)
    return group


def fit(subject: Subject) -> Picture:
    picture, (panel,) = Picture.grid()
    name, naming = _chosen(subject), subject.naming
    group = _draw(panel, subject, name, with_data=True)
    remarks = ["other predictors at typical values"] * bool({*subject.fit.design.formula.predictors} - {name, group})
    if not subject.checked().examination.whole:
        remarks.append(f"a sample of the {subject.fit.nobs:,} rows, and the most extreme")
    title = f"The data and the fit, with {level_text(subject.alpha)} intervals" + (
        f" ({'; '.join(remarks)})" if remarks else ""
    )
    label(panel, title, naming.titled(name) if name else "", _outcome_label(subject))
    return picture


def effects(subject: Subject) -> Picture:
    fit, names = subject.fit, list(subject.fit.design.formula.predictors)
    if not names:
        raise LeastwiseError("The model has no predictor to draw an effect of. Draw the fit instead.")
    if len(names) > _MOST_PANELS:
        names = list(unique_shares(fit.data_alone))[:_MOST_PANELS]
    names = [str(_chosen(subject))] if subject.variable else names
    picture, panels = Picture.grid(len(names), 2 if len(names) == 4 else 3, (4.2, 3.4) if len(names) > 1 else (7, 4.4))
    for panel, name in zip(panels, names):
        with suppress(LeastwiseError):  # A transform may be undefined between the values that the data has.
            _draw(panel, subject, name, with_data=False)
        label(panel, "", subject.naming.titled(name), _outcome_label(subject))
        if panel is not panels[0]:
            panel.sharey(panels[0])
    panels[0].autoscale(axis="y")
    others = ", the others at typical values" * (len(fit.design.formula.predictors) > 1)
    picture.suptitle(
        f"The prediction along each variable{others} ({level_text(subject.alpha)} intervals)",
        fontsize=10.5,
        x=0.02,
        ha="left",
        wrap=True,
    )
    return picture
