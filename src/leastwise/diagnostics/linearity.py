"""Curves and interactions that the model leaves out, and a formula that takes them in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from leastwise.diagnostics.findings import SOME, STRONG, Finding, Verdict, nothing_seen, p_text
from leastwise.diagnostics.patterns import Base, Pattern, Residuals, curves, standardised
from leastwise.formula import Formula, parse, written
from leastwise.models.fit import Fit
from leastwise.numerics.doubledouble import Array

_LARGE, _VISIBLE = 0.2, 0.05  # Sizes of a pattern.
_MAX_PAIRS, _MAX_REFITS = 120, 14


@dataclass(frozen=True)
class Suspect:
    """A curve in one base; or else a missing term, as the variables that it is written with."""

    base: Base | None
    texts: tuple[str, ...]
    columns: tuple[str, ...]
    pattern: Pattern
    verdict: Verdict = "fine"


def _candidates(residuals: Residuals) -> Iterator[tuple[Base | None, tuple[str, ...], tuple[str, ...], Array]]:
    bases, factors = residuals.bases, residuals.sample.fit.design.factors
    yield None, ("1",), (), np.ones((1, residuals.size))
    for base in bases:
        if base.distinct > base.degree + 1:
            for flexible in (False, True)[: 1 + (residuals.df > 100 and base.distinct > 10 and len(bases) <= 30)]:
                yield base, (base.text,), base.columns, curves(base.values, base.degree, flexible)
    grouped = [
        (written(factors[at].variable), factors[at].variable.columns, rows) for at, rows in residuals.groups.items()
    ]
    variables = [(base.text, base.columns, base.values[None]) for base in bases] + grouped
    terms = residuals.sample.fit.design.terms
    if any(len(term) > 1 for term in terms):  # An interaction may lack its main effects.
        yield from ((None, (text,), names, rows) for text, names, rows in variables[-60:] if len(rows))
    pairs = [
        (a, b) for a, b in combinations(variables[-60:], 2) if not {*a[1]} & {*b[1]} and len(a[2]) * len(b[2]) <= 24
    ]
    for (first, a, left), (second, b, right) in pairs[::-1][:_MAX_PAIRS]:
        if len(left) and len(right):
            yield None, (first, second), a + b, (left[:, None] * right).reshape(-1, residuals.size)


def worst_suspect(residuals: Residuals) -> Suspect | None:
    """The pattern that matters most, with its p-value corrected for the number tried. None if none can be tried."""
    patterns = (
        (base, texts, names, residuals.pattern(columns)) for base, texts, names, columns in _candidates(residuals)
    )
    tried = [Suspect(base, texts, names, found) for base, texts, names, found in patterns if found]
    fitted = residuals.sample.seen.predictor
    signal = fitted.std() / (
        2 if residuals.binary else np.sqrt(residuals.sample.fit.dispersion / np.mean(residuals.roots**2))
    )
    judged = []
    for suspect in tried:
        p, size = min(suspect.pattern.p * len(tried), 1), suspect.pattern.size
        large = size >= _LARGE or (size >= _VISIBLE and size >= signal / 2)
        verdict: Verdict = (
            "matters" if p < STRONG and large else "minor" if p < SOME and size >= _VISIBLE / 2 else "fine"
        )
        judged.append(replace(suspect, pattern=replace(suspect.pattern, p=p), verdict=verdict))
    # A missing intercept or main effect also shows as curves and interactions, so it goes first.
    return min(
        judged,
        key=lambda s: (_rank(s), s.texts != ("1",), bool(s.base or s.texts[1:]), -s.pattern.size, s.pattern.p),
        default=None,
    )


def _rank(suspect: Suspect | None) -> int:
    return 2 if suspect is None else ("matters", "minor", "fine").index(suspect.verdict)


def logged_outcome(fit: Fit) -> str | None:
    """The formula with the outcome logged, if that is possible."""
    formula, outcome = fit.design.formula, fit.design.formula.outcome
    name = str(outcome.expression.value)
    if fit.model == "logit" or outcome.expression.kind != "column" or fit.ranges[name][0] <= 0:
        return None
    return (
        formula.rewritten(outcome=f"log({written(outcome)})") if fit.ranges[name][1] > 3 * fit.ranges[name][0] else None
    )


def _remedies(fit: Fit, formula: Formula, suspect: Suspect) -> Iterator[str]:
    """Formulas to try, the simplest first."""
    text, base = formula.rewritten(), suspect.base
    if base is None:
        yield (
            formula.rewritten(((), *formula.terms))
            if suspect.texts == ("1",)
            else f"{text} + {':'.join(suspect.texts)}"
        )
    else:
        powers = [f"I({base.text} ** {k})" for k in range(base.degree + 1, base.degree + 6)]
        yield f"{text} + {powers[0]}"
        plain = [v for v in formula.variables if v.columns == base.columns]
        if len(plain) == 1 and plain[0].kind == "auto" and fit.ranges[base.columns[0]][0] > 0:
            log = parse(f"{written(formula.outcome)} ~ log({base.text})").variables[0]
            yield formula.rewritten(tuple(tuple(log if v == plain[0] else v for v in term) for term in formula.terms))
    if formula.outcome == fit.design.formula.outcome and (logged := logged_outcome(fit)):
        yield formula.rewritten(outcome=parse(logged).outcome.label)
    if base is not None:
        yield from (" + ".join([text, *powers[:count]]) for count in range(2, min(6, base.distinct - base.degree)))


def _settling_formula(residuals: Residuals, suspect: Suspect) -> str | None:
    """The smallest formula whose refit gets a better verdict. If a remedy uncovers another fault, mend that too."""
    sample, needed, refits = residuals.sample, _rank(suspect) + 1, 0
    formula, aliased = sample.fit.design.formula, (~sample.fit.solution.kept).sum()
    while refits < _MAX_REFITS:
        settled, uncovered = list[tuple[int, int, str]](), list[tuple[Formula, Suspect]]()
        for text in _remedies(sample.fit, formula, suspect):
            refits += 1
            if not (other := sample.refitted(text)) or (~other.fit.solution.kept).sum() > aliased:
                continue
            if settled and other.fit.solution.rank > min(settled)[0]:
                break
            left = worst_suspect(Residuals(other, residuals.clusters))
            if left is None or _rank(left) >= needed:
                settled.append((other.fit.solution.rank, -_rank(left), text))
            elif left.texts != suspect.texts:
                uncovered.append((other.fit.design.formula, left))
        if settled or not uncovered:
            return min(settled)[2] if settled else None
        formula, suspect = uncovered[0]
    return None


def linearity(residuals: Residuals, suspect: Suspect | None) -> Finding:
    if suspect is None:
        if residuals.df < 4:
            return nothing_seen("linearity", residuals.df, "")
        return Finding("linearity", "fine", "The predictors take too few values to hide a curve or an interaction.")
    if suspect.verdict == "fine":
        return nothing_seen(
            "linearity", residuals.df, "The residuals show no curve, and no slope that differs by group."
        )
    pattern, first = suspect.pattern, suspect.texts[0]
    result = "Predictions are too high in some places and too low in others."
    if suspect.base or suspect.texts[1:]:
        seen = (
            f"The relation with {first} is curved"
            if suspect.base
            else f"The effect of {first} differs with {suspect.texts[1]}"
        )
        result = f"The fitted effect of {first} is only an average. {result}"
    else:
        seen = f"The model lacks {'an intercept' if first == '1' else f'the term {first} by itself'}"
    if residuals.binary:
        amount = f"it shifts the log odds by about {2 * pattern.size:.2g}"
    else:
        amount = (
            f"it makes up {pattern.share:.0%} of the unexplained variation" if pattern.share >= 0.01 else "it is slight"
        )
    message = (
        f"{seen} ({p_text(pattern.p)}): {amount}. "
        f"{result if suspect.verdict == 'matters' else 'It changes predictions little.'}"
    )
    fix = (
        _settling_formula(residuals, suspect)
        or f"Plot the outcome against {first} and model the shape that you see, since no simple formula takes it in."
    )
    return Finding("linearity", suspect.verdict, message, fix, suspect.columns)


def calibration_bins(predicted: Array, outcome: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The mean prediction, share of events and number of rows, in up to ten groups by prediction."""
    edges = np.unique(np.quantile(predicted, np.linspace(0, 1, min(max(len(predicted) // 15, 2), 10) + 1)[1:-1]))
    bins = np.unique(edges.searchsorted(predicted), return_inverse=True)[1]
    total = np.bincount(bins, weights)
    return (
        np.bincount(bins, weights * predicted) / total,
        np.bincount(bins, weights * outcome) / total,
        np.bincount(bins),
    )


def calibration(residuals: Residuals, shape: Finding) -> Finding:
    """Whether events happen as often as predicted, at each level of risk."""
    sample = residuals.sample
    eta = standardised(sample.seen.predictor)
    # Lopsided; too steep or too flat in the middle; and any other shape.
    shapes = [[eta**0, eta * eta], [np.tanh(3 * eta)], *[curves(eta, 1, flexible=True)] * (residuals.df > 100)]
    tests = [residuals.pattern(np.array(columns)) for columns in shapes]
    found = min(filter(None, tests), key=lambda pattern: pattern.p, default=None)
    weights = sample.rows.row_weights
    predicted, observed, _ = calibration_bins(sample.seen.mean, sample.rows.outcome, weights)
    worst = int(np.abs(observed - predicted).argmax())
    if found is None or (p := found.p * len(tests)) >= SOME or found.size < _VISIBLE:
        rarer = int(min(sample.rows.outcome.sum(), residuals.size - sample.rows.outcome.sum()))
        return nothing_seen("calibration", rarer, "Events happen about as often as predicted, from low risks to high.")
    verdict: Verdict = "matters" if p < SOME / 2 and found.size >= 0.15 else "minor"
    message = (
        f"The predicted probabilities are off ({p_text(p)}): where the model says {predicted[worst]:.0%}, "
        f"the event happened in {observed[worst]:.0%} of rows. "
        + ("Do not take them at face value." if verdict == "matters" else "The gap is small.")
    )
    advice = "Look for a missing predictor or curve, or for rows whose outcome is recorded wrongly."
    return Finding("calibration", verdict, message, shape.fix or advice)
