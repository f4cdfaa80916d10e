"""A fit on one screen."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from leastwise.contract.fit import Fit, Parameters
from leastwise.diagnostics.findings import VERDICTS, Findings
from leastwise.engine.curves import STRAIGHT, Curve, curves_of
from leastwise.errors import Note
from leastwise.formula import term_columns, term_label
from leastwise.inference.anova import curve_test, ranked_predictors
from leastwise.present.text import (
    Naming,
    Shown,
    aligned,
    figure,
    html_paragraphs,
    html_table,
    level_text,
    wrapped,
)
from leastwise.wording import counted, df_text, listed, p_figure, p_text, printable, provided

_MOST_IN_A_TERM, _MOST_ROWS, _MOST_BARE = 12, 60, 30


def setting(fit: Fit) -> Iterator[str]:
    """The rows used, what the model has to say of itself, and what each factor is compared with."""
    weights = fit.model.counting
    yield (
        f"{counted(fit.nobs, 'row')} used{provided(fit.dropped, f', {fit.dropped:,} dropped')}"
        f"{provided(weights, f'; {weights}')}"
        f"{provided(fit.covariance.robust, f'; standard errors: {fit.covariance.name}')}."
    )
    if sizes := [f"{label} ({own.size:,})" for label, own in zip(fit.design.grouping_labels, fit.design.groupings)]:
        yield f"{'Absorbed factors' if fit.design.absorbs else 'Groups'}: {listed(sizes, 8)}."
    yield from fit.setting()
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
    level, ratio, every = level_text(alpha), fit.effect_scale.ratio, fit.parameters
    if fit.covariance.withheld:
        return _bare_rows(fit)
    if fit.covariance.credible:
        header = ["posterior", "sd", f"{level} credible interval"]
    else:
        header = [
            "estimate",
            "se",
            *["df"] * _shows_df(fit),
            "z" if fit.covariance.df == np.inf else "t",
            "p",
            f"{level} interval",
        ]
    rows = [["", *fit.beside(0), *header, *([f"{ratio} ({level})"] if ratio else [])]]
    left = sum(len(own.names) for own in every)
    for own in every:
        rows += [[f"{own.heading}:"]] if own.heading else []
        spans = {term_label(term): span for term, span in own.terms.items()} or {own.heading: range(len(own.names))}
        for label, span in spans.items():
            if own.terms and (curves := [curve for curve in curves_of(fit.design) if term_label(curve.term) == label]):
                rows += ([_curve_line(fit, curve)] for curve in curves)
                left -= len(span)
                continue
            if len(rows) > _MOST_ROWS:
                return [*rows, [f"... and {left:,} more: see params, or --json"]]
            left -= len(span)
            if len(span) <= _MOST_IN_A_TERM:
                rows += ([own.names[at], *_cells(fit, own, at, alpha)] for at in span)
            else:
                values = own.estimates.known[span]
                values = values[~np.isnan(values)]
                extent = f"from {figure(values.min())} to {figure(values.max())}" if len(values) else "all aliased"
                rows.append([f"{label}: {len(span):,} coefficients, {extent}; see params, or --json"])
    return rows


def _bare_rows(fit: Fit) -> list[list[str]]:
    """The coefficients that are not 0; of many, those of the weightiest predictors."""
    design, values, ratio = fit.design, fit.coefficients.known, fit.effect_scale.ratio
    place = {name: at for at, name in enumerate(ranked_predictors(fit))}
    used = np.flatnonzero(values).tolist()
    shown = sorted(
        sorted(used, key=lambda at: min((place[name] for name in term_columns(design.columns[at].term)), default=-1))[
            :_MOST_BARE
        ]
    )
    rows = [["", "estimate", *[ratio] * bool(ratio)]]
    for at in shown:
        ratios = [provided(design.columns[at].term, figure(math.exp(min(values[at], 700)), None, 4))] * bool(ratio)
        rows.append([design.names[at], figure(values[at], None, 4), *ratios])
    rows += [[f"... and {len(used) - len(shown):,} that weigh less: see params, or --json"]] * (len(used) > len(shown))
    zeros = [design.names[at] for at in np.flatnonzero(values == 0)]
    return rows + [[f"Set to 0: {listed(zeros, 5)}"]] * bool(zeros)


def _curve_line(fit: Fit, curve: Curve) -> str:
    edf, (size, df, _) = curve.edf(fit.solution), (test := curve_test(fit, [curve]))
    statistic = f"F = {figure(size / df)}" if fit.estimates_dispersion else f"chi-square = {figure(size)}"
    shape = "a curve" if edf > STRAIGHT else "a straight line"
    return (
        f"{curve.name}: {shape}, with {edf:.1f} effective df{provided(size >= 0, f'; {statistic}, {p_text(test.p)}')}"
    )


def _shows_df(fit: Fit) -> bool:
    return fit.covariance.has_own_df and fit.covariance.df < np.inf


def _cells(fit: Fit, own: Parameters, at: int, alpha: float) -> list[str]:
    found = {name: values[0] for name, values in fit.covariance.table(own.estimates[[at]], alpha).items()}
    value, se, lower, upper = (found[name] for name in ("estimate", "se", "ci_lower", "ci_upper"))
    cells = ["" if np.isnan(mean) else f"{figure(mean, sd)} ({figure(sd)})" for mean, sd in fit.beside(at).values()]
    cells += [figure(value, se), figure(se)]
    interval, has_ratio = provided(se > 0, f"{figure(lower, se)} to {figure(upper, se)}"), bool(fit.effect_scale.ratio)
    if fit.covariance.credible:
        return [*cells, interval, *[_ratio_cell(own, at, [value, lower, upper], se)] * has_ratio]
    if not se > 0:
        return [*cells, *[""] * (2 + has_ratio + _shows_df(fit)), provided(np.isnan(value), "aliased")]
    cells += [df_text(found["df"])] if _shows_df(fit) else []
    cells += [figure(found["statistic"], 1), p_figure(found["p"]), interval]
    return cells + [_ratio_cell(own, at, [value, lower, upper], se)] * has_ratio


def _ratio_cell(own: Parameters, at: int, logs: list[float], se: float) -> str:
    ratio, low, high = (figure(x, x * min(10 * se, 1)) for x in np.exp(np.minimum(logs, 700)))
    return provided(own.terms and own.names[at] != "Intercept" and se > 0, f"{ratio} ({low} to {high})")


def fit_lines(fit: Fit, naming: Naming) -> Iterator[str]:
    return fit.measure_lines(naming.unit_of(fit.design.formula.outcome.expression))


def warnings_besides(fit: Fit, findings: Findings | None) -> list[Note]:
    """The serious notes, less any that a finding is about to repeat."""
    told = {found.name for found in findings.having("matters")} if findings else set()
    return [note for note in fit.notes if note.serious and note.code not in told]


def _verdicts(findings: Findings) -> str:
    names = {verdict: [found.name for found in findings.having(verdict)] for verdict in VERDICTS[1:]}
    lead = "Other checks" if findings.having("matters") else "Checks"
    return f"{lead}: {'; '.join(f'{listed(own, 12)} {verdict}' for verdict, own in names.items() if own)}."


def summary(
    fit: Fit, naming: Naming, alpha: float, findings: Findings | None = None, meaning: Sequence[str] = ()
) -> Shown:
    formula = fit.design.formula.text
    head = [f"{fit.title}: {formula[:400]}{provided(formula[400:], ' ...')}", *setting(fit)]
    head += [note.text for note in fit.notes if not note.serious]
    alarms = [(f"Warning: {note}", "") for note in warnings_besides(fit, findings)]
    rows, foot = coefficient_rows(fit, alpha), list(fit_lines(fit, naming))
    if findings:
        alarms += [
            (f"{f.name.capitalize().replace('_', ' ')} matters: {f.message}", f.remedy)
            for f in findings.having("matters")
        ]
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
