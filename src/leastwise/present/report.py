"""One HTML file that needs nothing else."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jinja2
from markupsafe import Markup

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.errors import LeastwiseError
from leastwise.inference.validation import cross_validate
from leastwise.present import summary
from leastwise.present.explanation import explain
from leastwise.present.plots import plot, residuals
from leastwise.present.plots.canvas import report_style
from leastwise.present.plots.forest import split_picture
from leastwise.present.subject import Subject
from leastwise.present.text import figure, share_text, with_unit
from leastwise.wording import counted, printable, provided

_REFIT_ROWS = 50_000  # Above this, refitting an iterative model for each fold is not worth the wait.


def report(subject: Subject, command: str) -> str:
    fit, explanation, kinds = subject.fit, explain(subject), ["fit"]
    if len(subject.formula.predictors) > 1 and fit.solution.slopes:
        kinds.append("effects")
    kinds += fit.own_plots
    with report_style():
        pictures = {kind: Markup(plot(kind, subject).svg()) for kind in kinds}
        adjustment = explanation.split and Markup(split_picture(subject, explanation.split).svg())
        rankings = [
            Markup(plot(kind, subject).svg()) for kind in ("roc", "precision_recall") if fit.outcome_kind == "event"
        ]
        panels = [Markup(residuals.drawn(subject, [panel]).svg()) for panel in residuals.panels_for(subject)]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leastwise.present", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
    )
    return environment.get_template("report.html").render(
        title=f"{fit.title} of {subject.name}",
        formula=subject.formula.text,
        setting=list(summary.setting(fit)),
        explanation=explanation,
        findings=subject.findings,
        warnings=[note.text for note in summary.warnings_besides(fit, subject.findings)],
        notes=[note.text for note in fit.notes if not note.serious],
        coefficients=_coefficients(subject),
        measures=list(summary.fit_lines(fit, subject.naming)),
        pictures=pictures,
        own_plots=list(fit.own_plots),
        adjustment=adjustment,
        panels=panels,
        rankings=rankings,
        validation=list(_validation(subject)),
        methods=" ".join(_methods(subject)),
        command=Markup.escape(command),  # Its line breaks are part of it.
    )


def _coefficients(subject: Subject) -> list[list[str]]:
    """A page has no room for a coefficient's interval beside its ratio's."""
    rows = summary.coefficient_rows(subject.fit, subject.alpha)
    return (
        [row[: len(rows[0]) - 2] + row[len(rows[0]) - 1 :] for row in rows]
        if subject.scale.ratio and len(rows[0]) > 3
        else rows
    )


def _printable(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def _validated(fit: Fit, frame: ModelFrame) -> Any:
    """Rows that depend on each other are held out together, or they would give each other away."""
    folds, scale = min(10, fit.nobs), fit.natural_scale
    if fit.clusters or fit.model.cov == "HAC":
        with suppress(LeastwiseError):  # As when each cluster has a coefficient of its own.
            return cross_validate(fit, frame, folds, 0, scale, whole=True)
    singly = fit.can("leverage") and (fit.nobs < 50 if fit.can("sums of squares") else fit.nobs > _REFIT_ROWS)
    return cross_validate(fit, frame, "loo" if singly else folds, 0, scale)


def _validation(subject: Subject) -> Iterator[str]:
    fit = subject.fit.data_alone
    try:
        found = _validated(fit, subject.frame())
    except LeastwiseError as error:
        yield f"The model could not be validated. {error}"
        return
    start = (
        f"{found.method}{provided(subject.fit is not fit, ' of the fit without priors')} predicted "
        f"{counted(found.nobs, 'row')} that the model had not seen."
    )
    if fit.outcome_kind == "category":
        yield (
            f"{start} The likeliest outcome was the true one {share_text(found.accuracy)} of the time. "
            f"The Brier score was {found.brier:.3f} and the log loss {found.log_loss:.3f}."
        )
    elif fit.outcome_kind == "event":
        yield (
            f"{start} An event was ranked above a non-event {share_text(found.auc)} of the time (AUC "
            f"{found.auc:.3f}). The Brier score was {found.brier:.3f} and the log loss {found.log_loss:.3f}."
        )
    elif fit.share_below is not None:
        yield (
            f"{start} {share_text(found.below)} of them lay below their prediction, where {100 * fit.share_below:g}% "
            f"is due. The mean pinball loss was {figure(found.pinball)}."
        )
    else:
        unit = subject.naming.unit_of(fit.untransformed)
        rmse, mae = (with_unit(figure(error, None, 3, ","), unit) for error in (found.rmse, found.mae))
        skill = "did no better than their mean"
        if found.rsquared > 0:
            skill = f"accounted for {share_text(found.rsquared)} of their variation"
        yield f"{start} It missed by {mae} on average (root mean square {rmse}), and {skill}."
    yield from map(str, found.notes)
    if fit.clusters and fit.clusters[0] not in found.method:
        yield f"That is for further rows of the same {fit.clusters[0]}, since the model cannot predict a new one."


def _methods(subject: Subject) -> Iterator[str]:
    fit = subject.fit
    yield f"The model {subject.formula.text} was fitted to {counted(fit.nobs, 'row')} by {fit.method()}."
    if fit.dropped:
        dropped = counted(fit.dropped, "row")
        imputed = provided(not fit.design.mending.fills_gaps, "; no value was imputed")
        yield f"Another {dropped} did not count, for the reasons under Limits{imputed}."
    if subject.formula.smooths:
        yield "Each smooth is a cubic spline whose penalty on roughness was chosen by REML. Its test is approximate."
    yield from fit.method_details()
    if fit.covariance.withheld:
        yield fit.covariance.withheld
    elif fit.covariance.credible:
        yield f"Intervals are equal-tailed {subject.level} credible intervals."
    else:
        df = fit.covariance.df
        basis = "the normal distribution" if math.isinf(df) else f"the t distribution on {df:,.0f} degrees of freedom"
        if fit.covariance.has_own_df and math.isfinite(df):
            basis = "the t distribution on Satterthwaite's degrees of freedom"
        yield (
            f"Standard errors are {fit.covariance.name}. The {subject.level} intervals and two-sided tests use "
            f"{basis}, with no correction for multiple testing."
        )
    sampled = f"all the rows for influence and independence, and on a sample of {subject.sample.rows.size:,} otherwise"
    yield (
        f"Assumptions were checked on {'the residuals' if subject.examination.whole else sampled}, weighing both the "
        "evidence for a departure and its size. The analysis used leastwise."
    )
