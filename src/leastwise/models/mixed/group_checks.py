"""The findings that only a mixed model has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from leastwise.diagnostics.findings import Finding, nothing_seen, verdict_on
from leastwise.diagnostics.patterns import Residuals, orthonormal_rows
from leastwise.formula import Formula, GroupedBy, RandomTerm, parse, term_columns
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import totals_by
from leastwise.wording import p_text, quoted, significant

_MOST_SLOPES = 30


def random_slopes(residuals: Residuals) -> Finding:
    """Whether a slope differs between groups though the model holds it fixed, which makes its error too small.

    Within each group, the residuals' product with the centred predictor should have the variance that the model says.
    """
    sample, tried = residuals.sample, []
    fit, weights, formula = sample.fit, np.square(residuals.roots), sample.fit.design.formula
    candidates = [x for x in (*residuals.numbers, *residuals.groups) if len(x.rows)][:_MOST_SLOPES]
    for by, codes in zip(formula.groupings, sample.rows.groups):
        varying = term_columns(*(term for own in formula.random if own.grouping == by for term in own.terms))
        codes = np.unique(codes, return_inverse=True)[1]
        count = int(codes.max()) + 1
        for x in (x for x in candidates if not {*x.columns} & {*varying} and not _meets(formula, by, x.columns)):
            centred = x.rows - (totals_by(codes, weights * x.rows, count) / np.bincount(codes, weights))[:, codes]
            centred = orthonormal_rows(centred * residuals.roots, 1e-6 * weights.sum()) / residuals.roots
            due, scores = totals_by(codes, weights * np.square(centred), count), sample.seen.score * centred
            if len(centred) and (df := due.sum() ** 2 / np.square(due).sum()) > 2:
                rough = np.square(scores).sum() / fit.dispersion  # What unequal spread alone would give.
                ratio = float(np.square(totals_by(codes, scores, count)).sum() / fit.dispersion / max(due.sum(), rough))
                tried.append((float(special.chdtrc(df, ratio * df)), -ratio, by, x))
    if not tried:
        return Finding("random_slopes", "fine", "No further slope could differ between the groups.")
    p, ratio, by, x = min(tried, key=lambda trial: trial[:2])
    p, ratio = min(p * len(tried), 1), -ratio
    if (verdict := verdict_on(p, ratio >= 1.5, ratio >= 1.2)) == "fine":
        return nothing_seen("random_slopes", residuals.df, "No further slope differs between the groups.")
    slope, at = parse(f"`~` ~ {x.text}").terms[1], [term.grouping for term in formula.random].index(by)
    wider: RandomTerm = formula.random[at]._replace(terms=(*formula.random[at].terms, slope))
    text = (
        f"The effect of {x.text} differs by {':'.join(by)} ({p_text(p)}), and the model holds it fixed. Its standard "
        f"error is too small, by a factor of roughly {significant(math.sqrt(ratio))}."
    )
    fix = replace(formula, random=(*formula.random[:at], wider, *formula.random[at + 1 :])).rewritten()
    if len(x.rows) > 2:  # One variance serves for many levels.
        fix = formula.rewritten(more=[str(RandomTerm(((),), (*by, *x.columns)))])
    return Finding("random_slopes", verdict, text, fix, x.columns)


def _meets(formula: Formula, by: GroupedBy, columns: tuple[str, ...]) -> bool:
    """Whether these columns' levels already have an effect within each of the groups."""
    return any({*by, *columns} <= {*other} for other in formula.groupings)


def outlying_group(label: str, names: Sequence[str], term: str, effects: Array, variances: Array) -> Finding | None:
    """One whose effect is too far from the others' to be chance. `variances` are those of the estimates over groups."""
    usable = np.flatnonzero(variances > 0.01 * variances.max(initial=0))
    if len(usable) < 5:
        return None
    scaled = effects[usable] / np.sqrt(variances[usable])
    worst = int(np.abs(scaled - np.median(scaled)).argmax())
    others = np.delete(scaled, worst)
    distance = abs(scaled[worst] - others.mean()) / (others.std(ddof=1) * math.sqrt(1 + 1 / len(others)) + 1e-300)
    factor = scaled.std() / (others.std() + 1e-300)
    if 2 * len(scaled) * special.stdtr(len(others) - 1, -distance) > 0.001 or factor < 1.25:
        return None
    what = "intercept" if term == "Intercept" else f"slope of {term}"
    text = (
        f"The {what} for {label} {quoted(names[usable[worst]])} lies far from those of the other groups. "
        f"It makes their standard deviation about {significant(factor)} times as large, and moves the average."
    )
    return Finding("random_effects", "matters", text, "Check that group's values, and fit again without it to compare.")


def overdispersion(ratio: float, df: float, spread: float, fix: str) -> Finding:
    """`ratio` is Pearson's chi-square over its `df`, and `spread` its standard error as the rows show it."""
    p = max(special.chdtrc(max(df, 1), ratio * df), special.ndtr((1 - ratio) / (spread / max(ratio, 1) + 1e-300)))
    if (verdict := verdict_on(p, ratio >= 1.2, ratio >= 1.1)) == "fine":
        return nothing_seen("dispersion", int(df), "Within groups, the outcomes vary no more than the model assumes.")
    text = (
        f"Within groups, the outcomes vary {significant(ratio)} times as much as the model assumes ({p_text(p)}). "
        f"Standard errors may be too small, by a factor of up to {significant(math.sqrt(ratio))}."
    )
    return Finding("dispersion", verdict, text, fix)
