"""Run the checks in an order that keeps one fault from being reported under several names."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.diagnostics import outliers, scatter
from leastwise.diagnostics.collinearity import inflation_among
from leastwise.diagnostics.findings import Finding, Findings
from leastwise.diagnostics.linearity import calibration, linearity, worst_suspect
from leastwise.diagnostics.patterns import Residuals
from leastwise.diagnostics.sample import Examination, examine
from leastwise.formula import Term, term_label
from leastwise.models.fit import Fit
from leastwise.wording import listed

_HIGH_INFLATION, _SOME_INFLATION, _PRECISE_ANYWAY = 10, 5, 10


@dataclass(frozen=True)
class Checked:
    findings: Findings
    examination: Examination


def check(fit: Fit, frame: ModelFrame) -> Checked:
    """A Bayesian fit shares its assumptions with least squares, and is checked through it."""
    plain = fit.data_alone
    examination = examine(plain, frame)
    names = (
        "linearity",
        *(["calibration"] if fit.model == "logit" else ["spread", "normality"]),
        "independence",
        "influence",
    )
    if plain.df_resid < 3 or not plain.dispersion > 0:
        cause = (
            "The fit is perfect, so there are no errors to check."
            if plain.df_resid >= 3
            else "There are too few rows to tell."
        )
        unknown = [Finding(name, "unknown", cause) for name in names]
        return Checked(Findings([*unknown, _collinearity(plain)]), examination)
    if fit.options.firth and not examination.sample.refitted(fit.design.formula.rewritten(), firth=False):
        cause = "The outcomes are separated, so the residuals show the penalty rather than the model's faults."
        return Checked(
            Findings([*(Finding(name, "unknown", cause) for name in names), _collinearity(plain)]), examination
        )
    influence = outliers.influence(examination, frame)
    findings, long_tailed = _on_residuals(influence.without or examination, fit)
    found = influence.finding
    if influence.without:
        with_them = _on_residuals(examination, fit)[0]
        if findings[0].verdict == "matters" and any(_mended_by(f[0], examination) for f in (findings, with_them)):
            findings, found = with_them, _excused(found, "They fit once the missed pattern is taken in: see linearity.")
        elif long_tailed:
            findings = with_them
            found = found if influence.gross else _excused(found, "They are only the far end of long-tailed errors.")
    return Checked(Findings([*findings, found, _collinearity(plain)]), examination)


def _mended_by(shape: Finding, examination: Examination) -> bool:
    """Whether the formula that linearity proposes leaves no row that matters."""
    if shape.verdict != "matters" or "~" not in str(shape.fix):
        return False
    other = examination.sample.joined(examination.extremes).refitted(str(shape.fix))
    return (
        other is not None
        and outliers.influence(examine(other.fit, other.frame), other.frame).finding.verdict != "matters"
    )


def _excused(found: Finding, reason: str) -> Finding:
    return Finding("influence", "minor", f"{found.message.removesuffix(outliers.CHOICE)}{reason}")


def _on_residuals(examination: Examination, fit: Fit) -> tuple[list[Finding], bool]:
    """The findings, and whether the errors have a long tail. A missed pattern is taken out before the others."""
    residuals = _residuals(examination)
    suspect = worst_suspect(residuals)
    shape, missed = linearity(residuals, suspect), suspect.pattern if suspect and suspect.verdict != "fine" else None
    findings = [shape, scatter.independence(examination, residuals, missed.share if missed else 0, fit)]
    if fit.model == "logit":
        return [*findings, calibration(residuals, shape)], False
    if missed and missed.share > 0.99:
        hidden = "The missed pattern hides the errors. Mend it first."
        return [*findings, Finding("spread", "unknown", hidden), Finding("normality", "unknown", hidden)], False
    values = missed.residuals if missed else residuals.values
    spread = scatter.find_spread(residuals, values)
    uneven = scatter.spread(residuals, spread, fit)
    if findings[1].verdict == "matters" and uneven.fix == 'cov="HC3"':  # Newey-West errors settle both.
        uneven = replace(uneven, fix=findings[1].fix)
    findings += [uneven, scatter.normality(residuals, spread, fit.nobs)]
    return findings, scatter.shape_of(values).long_tailed


def _residuals(examination: Examination) -> Residuals:
    sample, name = examination.sample, examination.sample.fit.options.cluster
    return Residuals(sample, np.unique(sample.rows.block.codes[name], return_inverse=True)[1] if name else None)


def _collinearity(fit: Fit) -> Finding:
    """Among variables: the powers of one count together, and interactions are left aside."""
    design, solution, formula = fit.design, fit.solution, fit.design.formula
    by_columns: dict[tuple[str, ...], list[Term]] = {}
    for term in formula.terms:
        if len(term) == 1 and term != design.eliminated_term:
            by_columns.setdefault(term[0].columns, []).append(term)
    groups = {
        columns: terms
        for columns, terms in by_columns.items()
        if len(columns) == 1 or not all((c,) in by_columns for c in columns)
    }
    lost = (
        [term for term in formula.terms if (own := design.columns_of([term])) and not solution.kept[own].any()]
        if not solution.kept.all()
        else []
    )
    if lost:
        message = (
            f"{listed([term_label(term) for term in lost])}: wholly determined by the other terms, "
            "so the data cannot tell their effects apart."
        )
        return Finding(
            "collinearity", "matters", message, formula.rewritten(tuple(t for t in formula.terms if t not in lost))
        )
    inflation = dict(zip(groups, np.nan_to_num(inflation_among(solution, list(groups.values())), nan=1)))
    if not (high := [columns for columns in groups if inflation[columns] >= _SOME_INFLATION]):
        most = max(inflation.values(), default=1)
        return Finding(
            "collinearity", "fine", f"The predictors are distinct enough (variance inflation at most {most:.2g})."
        )
    dense = solution.dense_coefficients()
    with np.errstate(all="ignore"):
        strength = np.nan_to_num(np.abs(dense.known) / np.sqrt(fit.covariance.variance(dense)))
    vague = [
        c
        for c in high
        if inflation[c] >= _HIGH_INFLATION and strength[design.columns_of(groups[c])].max() < _PRECISE_ANYWAY
    ]
    worst, names = max(inflation[columns] for columns in high), tuple(name for columns in high for name in columns)
    seen = (
        f"{listed(names)} {'overlap' if len(names) > 1 else 'overlaps with the other predictors'} (variance "
        f"inflation up to {worst:,.0f}), which widens intervals up to {worst**0.5:.2g} times."
    )
    if not vague:
        return Finding("collinearity", "minor", f"{seen} The intervals shown already allow for it.", None, names)
    remaining = dict(groups)
    while len(remaining) > 1 and len(groups) - len(remaining) < 20:
        found = np.nan_to_num(inflation_among(solution, list(remaining.values())), nan=1)
        if found.max() < _HIGH_INFLATION:
            break
        del remaining[list(remaining)[np.flatnonzero(found >= max(found.max() / 2, _HIGH_INFLATION))[-1]]]
    dropped = {
        variable for columns in groups.keys() - remaining.keys() for term in groups[columns] for variable in term
    }
    result = (
        "Their separate effects are poorly known, though predictions are unharmed. "
        "Dropping one credits its effect to the rest."
    )
    return Finding(
        "collinearity",
        "matters",
        f"{seen} {result}",
        formula.rewritten(tuple(t for t in formula.terms if not dropped & {*t})),
        names,
    )
