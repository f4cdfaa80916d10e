"""One HTML file that needs nothing else."""

from collections.abc import Iterator
from typing import Any

import jinja2
from markupsafe import Markup

from leastwise.errors import LeastwiseError
from leastwise.inference.scales import natural_scale
from leastwise.inference.validation import cross_validate
from leastwise.present import summary
from leastwise.present.explanation import explain
from leastwise.present.plots import Subject, plot, residuals
from leastwise.present.plots.estimates import split_picture
from leastwise.present.relations import Narrator
from leastwise.present.text import figure, level_text, share_text
from leastwise.wording import counted, printable

_REFIT_ROWS = 50_000  # Above this, refitting a logistic model for each fold is not worth the wait.


def report(narrator: Narrator, command: str) -> str:
    fit, naming, alpha = narrator.fit, narrator.naming, narrator.alpha
    subject = Subject(fit, naming, alpha, None, lambda: narrator.frame, lambda: narrator.checked)
    explanation, formula = explain(narrator), fit.design.formula
    kinds = ["fit", *["effects"] * (len(formula.predictors) > 1), *["posterior"] * (fit.model == "bayes")]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leastwise.present", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
    )
    return environment.get_template("report.html").render(
        title=f"{summary.title(fit)} of {narrator.outcome}",
        formula=formula.text,
        setting=list(summary.setting(fit)),
        explanation=explanation,
        findings=narrator.checked.findings,
        warnings=[note.text for note in fit.notes if note.serious],
        notes=[note.text for note in fit.notes if not note.serious],
        coefficients=summary.coefficient_rows(fit, alpha),
        measures=summary.fit_lines(fit, naming),
        pictures={kind: Markup(plot(kind, subject).svg()) for kind in kinds},
        adjustment=explanation.split and Markup(split_picture(subject, explanation.split).svg()),
        panels=[Markup(residuals.drawn(subject, [panel]).svg()) for panel in residuals.panels_for(subject)],
        validation=list(_validation(narrator)),
        methods=" ".join(_methods(narrator)),
        command=command,
    )


def _printable(value: Any) -> Any:
    return printable(value) if type(value) is str else value


def _validation(narrator: Narrator) -> Iterator[str]:
    fit = narrator.fit.data_alone
    folds: int | str = (
        "loo" if (fit.nobs > _REFIT_ROWS if fit.model == "logit" else fit.nobs < 50) else min(10, fit.nobs)
    )
    try:
        found = cross_validate(fit, narrator.frame, folds, 0, natural_scale(fit))
    except LeastwiseError as error:
        yield f"The model could not be validated. {error}"
        return
    start = (
        f"{found.method}{' of the fit without priors' * (narrator.fit is not fit)} predicted "
        f"{counted(found.nobs, 'row')} that the model had not seen."
    )
    if fit.model == "logit":
        yield (
            f"{start} An event was ranked above a non-event {share_text(found.auc)} of the time (AUC "
            f"{found.auc:.3f}). The Brier score was {found.brier:.3f} and the log loss {found.log_loss:.3f}."
        )
    else:
        outcome = fit.design.formula.outcome.expression
        unit = narrator.naming.unit(str((outcome.operands[0] if natural_scale(fit) == "original" else outcome).value))
        rmse, mae = (f"{figure(error, None, 3, ',')} {unit}".strip() for error in (found.rmse, found.mae))
        skill = (
            f"accounted for {share_text(found.rsquared)} of their variation"
            if found.rsquared > 0
            else "did no better than their mean"
        )
        yield f"{start} It missed by {mae} on average (root mean square {rmse}), and {skill}."
    yield from map(str, found.notes)
    if fit.options.cluster or fit.options.cov == "HAC":
        yield "Rows were held out singly, so with dependent rows this may flatter the model."


def _methods(narrator: Narrator) -> Iterator[str]:
    fit, level = narrator.fit, level_text(narrator.alpha)
    how = {
        "ols": f"{'weighted' if fit.options.weights else 'ordinary'} least squares",
        "logit": "Firth's penalised likelihood, with a logit link"
        if fit.options.firth
        else "maximum likelihood, with a logit link",
        "bayes": "Bayes' rule with normal errors, computing the posterior by quadrature",
    }[fit.model]
    yield f"The model {fit.design.formula.text} was fitted to {counted(fit.nobs, 'row')} by {how}."
    if fit.dropped:
        yield (
            f"Another {counted(fit.dropped, 'row')} did not count, for the reasons under Limits; no value was imputed."
        )
    if fit.model == "bayes":
        given = "".join(
            f"The prior for {name} was normal with mean {mean:g} and standard deviation {sd:g}. "
            for name, (mean, sd) in fit.options.priors.items()
        )
        yield (
            f"{given}{'Other s' if given else 'S'}lopes had normal priors with mean 0 and standard deviation 2.5 "
            "sd(y)/sd(x), and sigma an exponential prior with mean sd(y)."
        )
        yield f"Intervals are equal-tailed {level} credible intervals."
    else:
        basis = (
            "the normal distribution"
            if fit.covariance.df == float("inf")
            else f"the t distribution on {fit.covariance.df:,.0f} degrees of freedom"
        )
        yield (
            f"Standard errors are {fit.covariance.name}. The {level} intervals and two-sided tests use {basis}, "
            "with no correction for multiple testing."
        )
    examination = narrator.checked.examination
    rows = (
        "the residuals"
        if examination.whole
        else (
            "all the rows for influence and independence, "
            f"and on a sample of {examination.sample.rows.size:,} otherwise"
        )
    )
    yield (
        f"Assumptions were checked on {rows}, weighing both the evidence for a departure and its size. "
        "The analysis used leastwise."
    )
