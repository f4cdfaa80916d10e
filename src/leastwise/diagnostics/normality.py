"""The finding on the shape of the errors."""

import math

import numpy as np
from scipy import special

from leastwise.contract.fit import Fit
from leastwise.diagnostics.findings import Finding, nothing_seen
from leastwise.diagnostics.patterns import Residuals, standardised
from leastwise.diagnostics.remedies import log_that_settles
from leastwise.diagnostics.scatter import Shape, Spread, shape_of
from leastwise.numerics.doubledouble import Array
from leastwise.wording import p_text, significant


def normality(residuals: Residuals, spread: Spread, fit: Fit) -> Finding:
    if len(np.unique(residuals.sample.rows.outcome)) == 2:
        cause = "The outcome has only two values, so its errors cannot be normal and prediction intervals mean nothing."
        return Finding("normality", "matters", cause, fit.model.advice.get("two values"))
    shape = shape_of(spread.evened)
    if shape.verdict == "fine":
        return nothing_seen("normality", residuals.df, "The errors look close to normal.")
    errors = "The errors" if spread.verdict == "fine" else "With their spread evened out, the errors"
    many = fit.nobs >= 50 + 25 * shape.skew**2
    intervals = "still hold, with this many rows" if many else "may be rough too"
    message = f"{errors} {_departure(shape)}. {_misses(residuals)} The coefficients' intervals {intervals}."
    advice = (
        "Do not rely on prediction intervals. Transform the outcome, look for a predictor that sets the extreme rows "
        "apart, or compare with huber or quantile, which such rows do not carry away."
    )
    fix = (log_that_settles(residuals) or advice) if shape.verdict == "matters" else None
    return Finding("normality", shape.verdict, message, fix)


def _departure(shape: Shape) -> str:
    p, _, skew, kurtosis = shape
    if abs(skew) > 0.3 and skew * skew > kurtosis / 6:
        return f"are skewed to the {'right' if skew > 0 else 'left'} (skewness {significant(skew)}, {p_text(p)})"
    tails = "heavier" if kurtosis > 0 else "lighter"
    return f"have {tails} tails than a normal (excess kurtosis {significant(kurtosis)}, {p_text(p)})"


def _misses(residuals: Residuals) -> str:
    """For the 95% interval, unless that happens to come out right and another does not."""
    z = standardised(residuals.values)

    def outside(tail: float) -> Array:
        return np.array([np.mean(z > -special.ndtri(tail)), np.mean(z < special.ndtri(tail))])

    def fault(tail: float) -> float:
        return float(np.abs(outside(tail) - tail).max() / math.sqrt(tail * (1 - tail)))

    tail = 0.025 if fault(0.025) > 0.08 else max((0.025, 0.005, 0.1, 0.25), key=fault)
    (above, below), level = outside(tail), f"{1 - 2 * tail:.0%}"
    return (
        f"{'An' if level == '80%' else 'A'} {level} prediction interval has {above:.1%} of rows above it and "
        f"{below:.1%} below, where {100 * tail:g}% is due."
    )
