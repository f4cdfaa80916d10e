"""The finding on the shape of the errors."""

import numpy as np

from leastwise.diagnostics.findings import Finding, nothing_seen, p_text
from leastwise.diagnostics.patterns import Residuals, standardised
from leastwise.diagnostics.remedies import log_that_settles
from leastwise.diagnostics.scatter import Shape, Spread, shape_of


def normality(residuals: Residuals, spread: Spread, nobs: int) -> Finding:
    if len(np.unique(residuals.sample.rows.outcome)) == 2:
        cause = "The outcome has only two values, so its errors cannot be normal and prediction intervals mean nothing."
        return Finding("normality", "matters", cause, "Fit it with logit.")
    shape = shape_of(spread.evened)
    if shape.verdict == "fine":
        return nothing_seen("normality", residuals.df, "The errors look close to normal.")
    errors = "The errors" if spread.verdict == "fine" else "With their spread evened out, the errors"
    many = nobs >= 50 + 25 * shape.skew**2
    intervals = "still hold, with this many rows" if many else "may be rough too"
    message = f"{errors} {_departure(shape)}. {_misses(residuals)} The coefficients' intervals {intervals}."
    advice = (
        "Do not rely on prediction intervals. Transform the outcome, "
        "or look for a predictor that sets the extreme rows apart."
    )
    fix = (log_that_settles(residuals) or advice) if shape.verdict == "matters" else None
    return Finding("normality", shape.verdict, message, fix)


def _departure(shape: Shape) -> str:
    p, _, skew, kurtosis = shape
    if abs(skew) > 0.3 and skew * skew > kurtosis / 6:
        return f"are skewed to the {'right' if skew > 0 else 'left'} (skewness {skew:.2g}, {p_text(p)})"
    tails = "heavier" if kurtosis > 0 else "lighter"
    return f"have {tails} tails than a normal (excess kurtosis {kurtosis:.2g}, {p_text(p)})"


def _misses(residuals: Residuals) -> str:
    z = standardised(residuals.values)
    return (
        f"A 95% prediction interval has {np.mean(z > 1.96):.1%} of rows above it and {np.mean(z < -1.96):.1%} below, "
        "where 2.5% is due."
    )
