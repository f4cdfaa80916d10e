"""The findings that only a mixed model has."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from leastwise.diagnostics.findings import Finding, nothing_seen, verdict_on
from leastwise.diagnostics.patterns import Residuals
from leastwise.formula import RandomTerm, parse, term_columns
from leastwise.wording import p_text, significant

_MOST_SLOPES = 30


def random_slopes(residuals: Residuals) -> Finding:
    """Whether a slope differs between groups though the model holds it fixed, which makes its error too small.

    Within each group, the residuals' product with the centred predictor should have the variance that the model says.
    """
    sample, tried = residuals.sample, []
    fit, weights, formula = sample.fit, np.square(residuals.roots), sample.fit.design.formula
    candidates = [x for x in (*residuals.numbers, *residuals.groups) if len(x.rows) == 1][:_MOST_SLOPES]
    for by, codes in zip(formula.groupings, sample.rows.groups):
        varying = term_columns(*(term for own in formula.random if own.grouping == by for term in own.terms))
        codes = np.unique(codes, return_inverse=True)[1]
        totals = np.bincount(codes, weights)
        for x in (x for x in candidates if not {*x.columns} & {*varying}):
            centred = x.values - (np.bincount(codes, weights * x.values) / totals)[codes]
            due = np.bincount(codes, weights * np.square(centred))
            if due.sum() > 1e-6 * weights.sum() and (df := due.sum() ** 2 / (due @ due)) > 2:
                seen = np.square(np.bincount(codes, sample.seen.score * centred)).sum() / fit.dispersion
                rough = np.square(sample.seen.score * centred).sum() / fit.dispersion  # Unequal spread alone.
                ratio = float(seen / max(due.sum(), rough))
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
        f"The slope of {x.text} differs by {':'.join(by)} ({p_text(p)}), and the model holds it fixed. Its standard "
        f"error is too small, by a factor of roughly {significant(math.sqrt(ratio))}."
    )
    fix = replace(formula, random=(*formula.random[:at], wider, *formula.random[at + 1 :])).rewritten()
    return Finding("random_slopes", verdict, text, fix, x.columns)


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
