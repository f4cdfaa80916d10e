"""Search the residuals for a curve, an interaction or a lower term that the model leaves out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np

from leastwise.diagnostics.findings import VERDICTS, Verdict, verdict_on
from leastwise.diagnostics.patterns import Pattern, Regressor, Residuals, curves
from leastwise.numerics.doubledouble import Array

LARGE, VISIBLE = 0.2, 0.05  # Sizes of a pattern.
_MOST_VARIABLES, _MOST_PAIRS, _MOST_PAIR_COLUMNS = 60, 120, 24

Kind = Literal["intercept", "main effect", "curve", "interaction"]


@dataclass(frozen=True)
class Suspect:
    kind: Kind
    regressors: tuple[Regressor, ...]
    pattern: Pattern
    verdict: Verdict

    @property
    def urgency(self) -> tuple[float, ...]:
        """The lowest comes first. A missing intercept or main effect also shows as curves and interactions."""
        first = {"intercept": 0, "main effect": 1}.get(self.kind, 2)
        return VERDICTS.index(self.verdict), first, -self.pattern.size, self.pattern.p

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(regressor.text for regressor in self.regressors)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for regressor in self.regressors for name in regressor.columns)


def worst_suspect(residuals: Residuals, searches: int = 1) -> Suspect | None:
    """The pattern that matters most, with its p-value corrected for the number tried. None if none can be tried."""
    tried = [(kind, along, found) for kind, along, rows in _candidates(residuals) if (found := residuals.pattern(rows))]
    fit, fitted = residuals.sample.fit, residuals.sample.seen.predictor
    if fit.design.groupings:  # What the groups explain is no part of the signal.
        fitted = fit.for_average_group.solution.predictor(residuals.sample.rows)
    signal = fitted.std() / (fit.effect_scale.unit or np.sqrt(fit.scatter / np.mean(residuals.roots**2)))

    def judged(kind: Kind, regressors: tuple[Regressor, ...], pattern: Pattern) -> Suspect:
        p, large = min(pattern.p * len(tried) * searches, 1), pattern.size >= min(LARGE, max(VISIBLE, signal / 2))
        return Suspect(kind, regressors, replace(pattern, p=p), verdict_on(p, large, pattern.size >= VISIBLE / 2))

    return min((judged(*trial) for trial in tried), key=lambda suspect: suspect.urgency, default=None)


def _candidates(residuals: Residuals) -> Iterator[tuple[Kind, tuple[Regressor, ...], Array]]:
    yield "intercept", (), np.ones((1, residuals.size))
    for x in residuals.numbers:
        if x.distinct > x.degree + 1 and not (x.spline and x.spline.is_smooth):
            yield "curve", (x,), curves(x.values, x.degree, flexible=False)
            if residuals.df > 100 and x.distinct > 10 and len(residuals.numbers) <= 30:
                yield "curve", (x,), curves(x.values, x.degree, flexible=True)
    variables = [x for x in (*residuals.numbers, *residuals.groups) if len(x.rows)][-_MOST_VARIABLES:]
    if any(len(term) > 1 for term in residuals.sample.fit.design.formula.terms):
        for x in variables:
            yield "main effect", (x,), x.rows
    pairs = [
        (a, b)
        for a, b in combinations(variables, 2)
        if not {*a.columns} & {*b.columns} and len(a.rows) * len(b.rows) <= _MOST_PAIR_COLUMNS
    ]
    for a, b in reversed(pairs[-_MOST_PAIRS:]):
        yield "interaction", (a, b), (a.rows[:, None] * b.rows).reshape(-1, residuals.size)
