"""The pictures behind the checks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.diagnostics.calibration import calibration_bins, fewest_in_a_bin
from leastwise.diagnostics.sample import Sample
from leastwise.diagnostics.scatter import normal_scores
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.present.plots.canvas import COLOURS, GREY, MOST_POINTS, Picture, label, legend, literal, points
from leastwise.present.plots.ranking import wilson
from leastwise.present.subject import Subject

Panel = Callable[[Any, Subject], None]
SIZE = (4.6, 3.5)


def _fitted(sample: Sample) -> Array:
    return sample.seen.mean + sample.fit.design.outcome_centre


def _fitted_label(subject: Subject) -> str:
    return "predicted probability" if subject.fit.outcome_kind == "event" else f"fitted {subject.outcome_title}"


def _standardised(sample: Sample) -> Array:
    if sample.fit.effect_scale.summary:  # The fit bounds each row's pull, and a plot of that would hide the far rows.
        residuals = sample.rows.unsampled(sample.seen.residual * sample.seen.roots)
        return np.asarray(residuals / sample.fit.measures["scale"])
    with np.errstate(all="ignore"):
        return np.asarray(sample.rows.unsampled(sample.seen.pearson) / np.sqrt(sample.fit.scatter * sample.seen.room))


def _notable(extremes: Sample) -> Array:
    """Up to three rows that are far off or weigh heavily."""
    measures = extremes.measures
    size = np.fmax(np.fmax(np.abs(_standardised(extremes)) / 2.5, measures["cooks"] / 0.5), measures["leverage"] / 0.8)
    return np.array([row for row in np.argsort(-size)[:3] if size[row] > 1], int)


def _scatter(
    panel: Any,
    subject: Subject,
    place: Callable[[Sample], tuple[Array, Array]],
    trend: bool = False,
    share: float | None = None,
) -> None:
    """The trend is of the means, or of the quantile that has this `share` below it."""
    examination = subject.examination
    x, y = place(examination.sample)
    points(panel, x, y)
    if trend and (usable := np.isfinite(y)).sum() >= 45:
        middles, heights, counts = calibration_bins(x[usable], y[usable], np.ones(usable.sum()))
        if share is not None:
            bins = np.split(y[usable][x[usable].argsort()], counts.cumsum()[:-1])
            heights = np.array([np.quantile(own, share) for own in bins])
        panel.plot(middles, heights, color=COLOURS[1], linewidth=1.8)
    far_x, far_y = place(examination.extremes)
    if len(x) > MOST_POINTS:
        points(panel, far_x, far_y, GREY, ".")
    _name_rows(panel, subject, far_x, far_y)


def _name_rows(panel: Any, subject: Subject, x: Array, y: Array) -> None:
    extremes = subject.examination.extremes
    rows, placed = _notable(extremes), list[Array]()
    reach = np.array([np.ptp(panel.get_xlim()) / 5, np.ptp(panel.get_ylim()) / 25])
    for row, name in zip(rows, subject.frame().source.row_names(extremes.positions[rows])):
        if any((np.abs(other - (x[row], y[row])) < reach).all() for other in placed):
            continue  # Its label would cover a more notable row's.
        placed.append(np.array([x[row], y[row]]))
        left = x[row] > np.mean(panel.get_xlim())
        panel.annotate(
            literal(f"row {name}", 24),
            (x[row], np.nan_to_num(y[row])),
            (-4 if left else 4, 2),
            textcoords="offset points",
            fontsize=8,
            ha="right" if left else "left",
        )


def against_fitted(panel: Any, subject: Subject) -> None:
    """Where the spread grows with the mean, raw residuals would show only that."""
    raw, unit = subject.fit.outcome_kind == "event" or subject.fit.data_alone.can("sums of squares"), subject.unit
    share = (subject.fit.share_below or 0.5) if subject.scale.summary else None
    raw |= share is not None
    _scatter(
        panel, subject, lambda rows: (_fitted(rows), rows.seen.residual if raw else _standardised(rows)), True, share
    )
    panel.axhline(0, color=GREY, linewidth=0.8)
    name = "standardised residual" if not raw else f"residual ({unit})" if unit else "residual"
    label(panel, "Linearity: look for a curve", _fitted_label(subject), name)


def quantiles(panel: Any, subject: Subject) -> None:
    examination = subject.examination
    values, far = np.sort(_standardised(examination.sample)), _standardised(examination.extremes)
    values = values[np.isfinite(values)]
    scores = normal_scores(len(values))
    shown = np.flatnonzero((np.arange(len(values)) % (len(values) // 600 + 1) == 0) | (np.abs(scores) > 2.5))
    points(panel, scores[shown], values[shown])
    panel.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    if examination.whole and len(values):
        _name_rows(panel, subject, np.interp(np.nan_to_num(far), values, scores), far)
    label(panel, "Normality: look for a bend off the line", "normal quantile", "standardised residual")


def scale(panel: Any, subject: Subject) -> None:
    _scatter(panel, subject, lambda sample: (_fitted(sample), np.sqrt(np.abs(_standardised(sample)))), trend=True)
    label(panel, "Spread: look for a rise or a fall", _fitted_label(subject), "√|standardised residual|")


def leverage(panel: Any, subject: Subject) -> None:
    _scatter(panel, subject, lambda sample: (sample.measures["leverage"], np.nan_to_num(_standardised(sample))))
    limits = (0, max(panel.get_xlim()[1], 1.05 * subject.sample.measures["leverage"].max())), panel.get_ylim()
    grid = np.linspace(max(limits[0][1] / 200, 1e-12), min(limits[0][1], 1), 100)
    reach = np.sqrt(0.5 * subject.fit.solution.total_rank * (1 - grid) / grid)
    panel.plot(grid, reach, grid, -reach, color=COLOURS[1], linestyle="--", linewidth=1)
    panel.set(xlim=limits[0], ylim=limits[1])
    hint = "dashes mark Cook's distance 0.5" if reach.min() < max(np.abs(limits[1])) else "look far right and far off"
    label(panel, f"Influence: {hint}", "leverage", "standardised residual")


def reliability(panel: Any, subject: Subject) -> None:
    sample, rows, entries = subject.sample, subject.sample.rows, {}
    panel.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    for (outcome, answer), colour in zip(sample.fit.answers().items(), COLOURS):
        chance, fewest = answer(rows), fewest_in_a_bin(rows)
        predicted, observed, counts = calibration_bins(chance, answer.observed(rows), rows.row_weights, fewest)
        if "trials" in rows.kinds:
            counts = (
                counts
                * calibration_bins(chance, rows.kinds["trials"], rows.ones, fewest)[1]
                / max(sample.fit.scatter, 1)
            )
        panel.vlines(predicted, *wilson(observed, counts), color=colour)
        (entries[outcome],) = panel.plot(predicted, observed, "o", color=colour)
    if len(entries) > 1:
        legend(panel, entries, subject.name)
    label(
        panel, "Calibration: groups should lie on the line", "predicted probability", "share of events (95% interval)"
    )


def panels_for(subject: Subject) -> list[Panel]:
    fit = subject.fit
    wanted: dict[Panel, bool] = {
        against_fitted: fit.outcome_kind != "category",
        quantiles: "normality" in fit.checks,
        scale: fit.outcome_kind == "amount" and fit.share_below is None,
        reliability: fit.outcome_kind != "amount",
        leverage: "influence" in fit.checks,
    }
    return [panel for panel, suits in wanted.items() if suits]


def drawn(subject: Subject, drawings: list[Panel], size: tuple[float, float] = SIZE) -> Picture:
    picture, panels = Picture.multiples(len(drawings), size)
    for panel, draw in zip(panels, drawings):
        draw(panel, subject)
    return picture


def diagnostics(subject: Subject) -> Picture:
    if not subject.fit.data_alone.dispersion > 0:
        raise LeastwiseError("The fit is exact, so it has no errors to draw. Draw the fit instead.")
    return drawn(subject, panels_for(subject))


def calibration(subject: Subject) -> Picture:
    return drawn(subject, [reliability], (5.6, 4.8))
