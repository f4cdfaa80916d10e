"""A fit on one screen, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from leastwise.diagnostics.findings import Findings
from leastwise.formula import term_label
from leastwise.models.fit import Fit
from leastwise.models.posterior import Posterior
from leastwise.present.text import (
    Naming,
    Shown,
    aligned,
    as_records,
    figure,
    html_paragraphs,
    html_table,
    level_text,
    p_figure,
    strict,
    wrapped,
)
from leastwise.wording import counted, listed

_MOST_IN_A_TERM, _MOST_ROWS = 12, 60
_TITLES = {"ols": "Linear regression", "logit": "Logistic regression", "bayes": "Bayesian linear regression"}


def title(fit: Fit) -> str:
    return "Logistic regression (Firth)" if fit.options.firth else _TITLES[fit.model]


def setting(fit: Fit) -> Iterator[str]:
    """The rows used, the event, and what each factor is compared with."""
    options, outcome = fit.options, fit.design.formula.outcome
    parts = [f"{counted(fit.nobs, 'row')} used" + (f", {fit.dropped:,} dropped" if fit.dropped else "")]
    if options.weights:
        parts.append(f"weighted by {options.weights}")
    if fit.covariance.name not in ("classical", "posterior"):
        parts.append(f"standard errors: {fit.covariance.name}")
    yield "; ".join(parts) + "."
    if fit.model == "logit":
        event = f"{outcome.expression}" + ("" if outcome.expression.operands else f" = {options.event}")
        yield f"The event is {event}" + (
            "." if options.weights else f", in {counted(round(fit.measures['events']), 'row')}."
        )
    contrasted = {at for part in fit.design.structure.parts for at, full in part.full.items() if not full}
    references = [
        f"{factor.column or factor.variable.label} = "
        + ("the mean of its levels" if factor.variable.sum_coded else factor.levels[factor.reference])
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
        header += [f"odds ratio ({level})"] * (fit.model == "logit")
    rows = [header]
    for term, span in design.terms.items():
        if len(rows) > _MOST_ROWS:
            rows.append([f"... and {len(design.names) - span.start:,} more: see params, or --json"])
            break
        if len(span) <= _MOST_IN_A_TERM:
            rows += _rows(fit, span, alpha)
        else:
            values = fit.coefficients.known[span.start : span.stop]
            values = values[~np.isnan(values)]
            extent = f"from {figure(values.min())} to {figure(values.max())}" if len(values) else "all aliased"
            rows.append([f"{term_label(term)}: {len(span):,} coefficients, {extent}; see params, or --json"])
    return rows


def _rows(fit: Fit, span: range, alpha: float) -> Iterator[list[str]]:
    estimates = fit.coefficients[span.start : span.stop]
    table = fit.covariance.table(estimates, alpha)
    for row, at in enumerate(span):
        name, (value, se, lower, upper) = (
            fit.design.names[at],
            (table[key][row] for key in ("estimate", "se", "ci_lower", "ci_upper")),
        )
        interval = f"{figure(lower, se)} to {figure(upper, se)}" if se > 0 else ""
        if isinstance(fit.covariance, Posterior) and fit.least_squares:
            alone = fit.least_squares.covariance.table(fit.least_squares.coefficients[[at]], alpha)
            sides = (fit.covariance.priors[:, at], (alone["estimate"][0], alone["se"][0]))
            yield [
                name,
                *(f"{figure(m, s)} ({figure(s)})" if m == m else "" for m, s in sides),
                figure(value, se),
                figure(se),
                interval,
            ]
        elif se > 0:
            odds = []
            if fit.model == "logit":
                ratio, low, high = (
                    figure(float(np.exp(min(x, 700))), min(np.exp(min(x, 700)) * 10 * se, np.exp(min(x, 700))))
                    for x in (value, lower, upper)
                )
                odds = ["" if name == "Intercept" else f"{ratio} ({low} to {high})"]
            yield [
                name,
                figure(value, se),
                figure(se),
                figure(table["statistic"][row], 1),
                p_figure(table["p"][row]),
                interval,
                *odds,
            ]
        else:
            remark = "aliased" if np.isnan(value) else ""
            yield [name, figure(value, se), figure(se), "", "", remark, *[""] * (fit.model == "logit")]


def fit_lines(fit: Fit, naming: Naming) -> list[str]:
    m, outcome = fit.measures, fit.design.formula.outcome
    if fit.model == "logit":
        test = (
            f"; likelihood ratio {figure(m['llr'], 10)} on {m['df_model']} df, {_p(m['llr_pvalue'])}"
            if m["df_model"]
            else ""
        )
        return [
            (
                f"Deviance {figure(m['deviance'], 10)} (null {figure(m['null_deviance'], 10)}); "
                f"McFadden's pseudo-R² {m['prsquared']:.4f}"
            ),
            f"AIC {m['aic']:.1f}, BIC {m['bic']:.1f}{test}",
        ]
    spread = f"{figure(m['sigma'], None, 4)} {naming.unit(outcome.label)}".strip()
    if fit.model == "bayes":
        return [
            (
                f"R² {m['rsquared']:.4f}; "
                f"residual standard deviation {spread} (posterior sd {figure(m['sigma_sd'], None, 2)})"
            )
        ]
    rsquared = "R²" if m["df_model"] < fit.solution.total_rank else "Uncentred R²"
    lines = [
        (
            f"{rsquared} {m['rsquared']:.4f}, adjusted {figure(m['rsquared_adj'], 0.1, 4)}; "
            f"residual standard deviation {spread} on {fit.df_resid:,} df"
        )
    ]
    if m["aic"] == m["aic"]:
        test = (
            f"F({m['df_model']}, {fit.covariance.df:.0f}) = {figure(m['fvalue'], None, 4)}, {_p(m['f_pvalue'])}; "
            if m["fvalue"] == m["fvalue"]
            else ""
        )
        lines.append(f"{test}AIC {m['aic']:.1f}, BIC {m['bic']:.1f}")
    return lines


def _p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_figure(p)}"


def summary(
    fit: Fit, naming: Naming, alpha: float, findings: Findings | None = None, meaning: Sequence[str] = ()
) -> Shown:
    formula = fit.design.formula.text
    head = [f"{title(fit)}: {formula if len(formula) < 400 else formula[:400] + ' ...'}", *setting(fit)]
    head += [note.text for note in fit.notes if not note.serious]
    serious = findings.having("matters") if findings else []
    alarms = [(f"Warning: {note}", None) for note in fit.notes if note.serious] + [
        (f"{f.name.capitalize()} matters: {f.message}", f.fix) for f in serious
    ]
    rows, foot = coefficient_rows(fit, alpha), fit_lines(fit, naming)
    if findings:
        verdicts = {
            verdict: [found.name for found in findings.having(verdict)] for verdict in ("minor", "unknown", "fine")
        }
        foot.append(
            f"{'Other checks' if serious else 'Checks'}: "
            + "; ".join(f"{listed(names)} {v}" for v, names in verdicts.items() if names)
            + "."
        )
    sections = [
        [line for text in head for line in wrapped(text, "  ")],
        [
            line
            for text, fix in alarms
            for line in [*wrapped(f"! {text}", "  "), *aligned([[f"  Fix: {fix}"]] if fix else [])]
        ],
        aligned(rows),
        [line for text in foot for line in wrapped(text, "  ")],
        [line for text in meaning for line in wrapped(text, "  ")],
    ]
    html = html_paragraphs(
        [*head, *(f"⚠ {text}" + (f" Fix: {fix}" if fix else "") for text, fix in alarms)]
    ) + html_table(rows)
    return Shown(
        "\n\n".join("\n".join(lines) for lines in sections if lines), html + html_paragraphs([*foot, *meaning])
    )


def summary_json(fit: Fit, alpha: float, findings: Findings | None) -> dict[str, Any]:
    blank = dict.fromkeys(("estimate", "se", "statistic", "p", "ci_lower", "ci_upper"), [None] * len(fit.design.names))
    measures = {name: value for name, value in fit.measures.items() if name != "objective"}
    measures |= {"df_resid": fit.df_resid, "dropped": fit.dropped, "covariance": fit.covariance.name}  # type: ignore[dict-item]
    return {
        "formula": fit.design.formula.text,
        "model": fit.model,
        **({"event": fit.options.event} if fit.model == "logit" else {}),
        "nobs": fit.nobs,
        "coefficients": as_records({"term": fit.design.names} | blank | fit.covariance.table(fit.coefficients, alpha)),
        "fit": strict(measures),
        "notes": [note.text for note in fit.notes],
        "checks": [
            {key: getattr(found, key) for key in ("name", "verdict", "message", "fix")} for found in findings or ()
        ],
    }
