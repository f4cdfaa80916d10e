"""Whether events happen as often as the model predicts, at each level of risk."""

import math

import numpy as np

from leastwise.design.rows import Rows
from leastwise.diagnostics.findings import SOME, Finding, Verdict, nothing_seen
from leastwise.diagnostics.patterns import Residuals, curves, standardised
from leastwise.diagnostics.suspects import VISIBLE
from leastwise.numerics.doubledouble import Array
from leastwise.wording import p_text

_WIDE_GAP = 0.15  # As the size of a pattern.


def calibration_bins(predicted: Array, outcome: Array, weights: Array, fewest: int = 15) -> tuple[Array, Array, Array]:
    """The mean prediction, share of events and number of rows, in up to ten groups by prediction."""
    edges = np.unique(np.quantile(predicted, np.linspace(0, 1, min(max(len(predicted) // fewest, 2), 10) + 1)[1:-1]))
    bins = np.unique(edges.searchsorted(predicted), return_inverse=True)[1]
    total, means, shares = (np.bincount(bins, weights * values) for values in (1, predicted, outcome))
    return means / total, shares / total, np.bincount(bins)


def fewest_in_a_bin(rows: Rows) -> int:
    return math.ceil(15 / max(rows.kinds.get("trials", rows.ones).mean(), 1))


def calibration(residuals: Residuals, shape: Finding) -> Finding:
    """`shape` is the finding on linearity, whose fix usually mends this too."""
    rows, seen = residuals.sample.rows, residuals.sample.seen
    eta = standardised(seen.predictor)
    lopsided, wrong_steepness = np.array([eta**0, eta * eta]), np.tanh(3 * eta)[None]
    shapes = [lopsided, wrong_steepness]
    if residuals.df > 100:
        shapes.append(curves(eta, 1, flexible=True))
    found = min(filter(None, map(residuals.pattern, shapes)), key=lambda pattern: pattern.p, default=None)
    if found is None or (p := found.p * len(shapes)) >= SOME or found.size < VISIBLE:
        trials = rows.kinds.get("trials", rows.ones)
        rarer = int(min(rows.outcome @ trials, (1 - rows.outcome) @ trials))
        return nothing_seen("calibration", rarer, "Events happen about as often as predicted, from low risks to high.")
    predicted, observed, _ = calibration_bins(seen.mean, rows.outcome, rows.row_weights, fewest_in_a_bin(rows))
    worst = int(np.abs(observed - predicted).argmax())
    verdict: Verdict = "minor"
    result = "The gap is small." if found.size < _WIDE_GAP else "The evidence for that is not strong."
    if p < SOME / 2 and found.size >= _WIDE_GAP:
        verdict, result = "matters", "Do not take them at face value."
    message = (
        f"The predicted probabilities are off ({p_text(p)}): where the model says {predicted[worst]:.0%}, "
        f"the event happened in {observed[worst]:.0%} of {'trials' if 'trials' in rows.kinds else 'rows'}. {result}"
    )
    advice = "Look for a missing predictor or curve, or for rows whose outcome is recorded wrongly."
    return Finding("calibration", verdict, message, shape.fix or advice)
