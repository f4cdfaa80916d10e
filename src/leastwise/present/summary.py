"""A fit on one screen."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from leastwise.diagnostics.findings import VERDICTS, Findings
from leastwise.formula import term_label
from leastwise.inference.scales import event
from leastwise.models.fit import Fit
from leastwise.models.posterior import Posterior
from leastwise.present.text import (
    Naming,
    Shown,
    aligned,
    figure,
    html_paragraphs,
    html_table,
    level_text,
    with_unit,
    wrapped,
)
from leastwise.wording import counted, listed, p_figure, p_text, printable, provided

_MOST_IN_A_TERM, _MOST_ROWS = 12, 60
_TITLES = {"ols": "Linear regression", "logit": "Logistic regression", "bayes": "Bayesian linear regression"}


def title(fit: Fit) -> str:
    return "Logistic regression (Firth)" if fit.options.firth else _TITLES[fit.model]


def setting(fit: Fit) -> Iterator[str]:
    """The rows used, the event, and what each factor is compared with."""
    weights = fit.options.weights
    yield (
        f"{counted(fit.nobs, 'row')} used{provided(fit.dropped, f', {fit.dropped:,} dropped')}"
        f"{provided(weights, f'; weighted by {weights}')}"
        f"{provided(fit.covariance.robust, f'; standard errors: {fit.covariance.name}')}."
    )
    if fit.binary:
        rows = counted(round(fit.measures["events"]), "row")
        yield f"The event is {event(fit)}{provided(not weights, f', in {rows}')}."
    contrasted = {at for part in fit.design.structure.parts for at, full in part.full.items() if not full}
    references = [
        f"{factor.name} = {'the mean of its levels' if factor.variable.sum_coded else factor.levels[factor.reference]}"
        for at, factor in enumerate(fit.design.factors)
        if at in contrasted
    ]
    if references:
        yield f"Reference {'level' if len(references) == 1 else 'levels'}: {listed(references, 8)}."


def coefficient_rows(fit: Fit, alpha: float) -> list[list[str]]:
    """A header, then a row for each coefficient. A term with many is collapsed into one remark."""
    design, level = fit.design, level_text(alpha)
    if fit.model == "bayes":
        header = ["", "prior (sd)", "data alone (se)", "posterior", "sd", f"{level} credible interval"]
    else:
        header = ["", "estimate", "se", "z" if fit.covariance.df == np.inf else "t", "p", f"{level} interval"]
    if fit.binary:
        header.append(f"odds ratio ({level})")
    rows = [header]
    for term, span in design.terms.items():
        if len(rows) > _MOST_ROWS:
            rows.append([f"... and {len(design.names) - span.start:,} more: see params, or --json"])
            break
        if len(span) <= _MOST_IN_A_TERM:
            rows += ([design.names[at], *_cells(fit, at, alpha)] for at in span)
        else:
            values = fit.coefficients.known[span]
            values = values[~np.isnan(values)]
            extent = f"from {figure(values.min())} to {figure(values.max())}" if len(values) else "all aliased"
            rows.append([f"{term_label(term)}: {len(span):,} coefficients, {extent}; see params, or --json"])
    return rows


def _cells(fit: Fit, at: int, alpha: float) -> list[str]:
    found = {name: values[0] for name, values in fit.covariance.table(fit.coefficients[[at]], alpha).items()}
    value, se, lower, upper = (found[name] for name in ("estimate", "se", "ci_lower", "ci_upper"))
    estimate, interval = (
        [figure(value, se), figure(se)],
        provided(se > 0, f"{figure(lower, se)} to {figure(upper, se)}"),
    )
    if isinstance(fit.covariance, Posterior):
        alone = fit.data_alone.coefficients[[at]]
        sides = fit.covariance.priors[:, at], (alone.known[0], fit.data_alone.covariance.se(alone)[0])
        return [
            *("" if np.isnan(mean) else f"{figure(mean, sd)} ({figure(sd)})" for mean, sd in sides),
            *estimate,
            interval,
        ]
    if not se > 0:
        blanks = [""] * (3 if fit.binary else 2)
        return [*estimate, *blanks, provided(np.isnan(value), "aliased")]
    cells = [*estimate, figure(found["statistic"], 1), p_figure(found["p"]), interval]
    if fit.binary:
        ratio, low, high = (
            figure(odds, odds * min(10 * se, 1)) for odds in np.exp(np.minimum([value, lower, upper], 700))
        )
        cells.append(provided(fit.design.names[at] != "Intercept", f"{ratio} ({low} to {high})"))
    return cells


def fit_lines(fit: Fit, naming: Naming) -> Iterator[str]:
    m = fit.measures
    if fit.binary:
        deviances = f"Deviance {figure(m['deviance'], 10)} (null {figure(m['null_deviance'], 10)})"
        yield f"{deviances}; McFadden's pseudo-R² {m['prsquared']:.4f}"
        test = f"; likelihood ratio {figure(m['llr'], 10)} on {m['df_model']} df, {p_text(m['llr_pvalue'])}"
        yield f"AIC {m['aic']:.1f}, BIC {m['bic']:.1f}{provided(m['df_model'], test)}"
        return
    sigma = with_unit(figure(m["sigma"], None, 4), naming.unit_of(fit.design.formula.outcome.expression))
    if fit.model == "bayes":
        doubt = figure(m["sigma_sd"], None, 2)
        yield f"R² {m['rsquared']:.4f}; residual standard deviation {sigma} (posterior sd {doubt})"
        return
    rsquared = f"{provided(not fit.spans_constant, 'Uncentred ')}R² {m['rsquared']:.4f}"
    adjusted = figure(m["rsquared_adj"], 0.1, 4)
    yield f"{rsquared}, adjusted {adjusted}; residual standard deviation {sigma} on {fit.df_resid:,} df"
    if not math.isnan(m["aic"]):
        test = (
            f"F({m['df_model']}, {fit.covariance.df:.0f}) = {figure(m['fvalue'], None, 4)}, {p_text(m['f_pvalue'])}; "
        )
        yield f"{provided(not math.isnan(m['fvalue']), test)}AIC {m['aic']:.1f}, BIC {m['bic']:.1f}"


def _verdicts(findings: Findings) -> str:
    names = {verdict: [found.name for found in findings.having(verdict)] for verdict in VERDICTS[1:]}
    lead = "Other checks" if findings.having("matters") else "Checks"
    return f"{lead}: {'; '.join(f'{listed(own)} {verdict}' for verdict, own in names.items() if own)}."


def summary(
    fit: Fit, naming: Naming, alpha: float, findings: Findings | None = None, meaning: Sequence[str] = ()
) -> Shown:
    formula = fit.design.formula.text
    head = [f"{title(fit)}: {formula[:400]}{provided(formula[400:], ' ...')}", *setting(fit)]
    head += [note.text for note in fit.notes if not note.serious]
    alarms = [(f"Warning: {note}", "") for note in fit.notes if note.serious]
    rows, foot = coefficient_rows(fit, alpha), list(fit_lines(fit, naming))
    if findings:
        alarms += [(f"{f.name.capitalize()} matters: {f.message}", f.remedy) for f in findings.having("matters")]
        foot.append(_verdicts(findings))
    alarm_lines = []
    for text, remedy in alarms:
        alarm_lines += wrapped(f"! {text}")
        if remedy:
            alarm_lines.append(f"  {printable(remedy)}")  # Left whole, to be pasted.
    sections = [wrapped(*head), alarm_lines, aligned(rows), wrapped(*foot), wrapped(*meaning)]
    above = html_paragraphs([*head, *(f"⚠ {text} {remedy}".rstrip() for text, remedy in alarms)])
    text = "\n\n".join("\n".join(lines) for lines in sections if lines)
    return Shown(text, above + html_table(rows) + html_paragraphs([*foot, *meaning]))
