"""Intervals for a new row from the errors that were seen, with no assumption on their shape."""

import numpy as np
from scipy import special

from leastwise.numerics.doubledouble import Array

_SCORES = np.linspace(-4, 4, 161)  # Where the errors' quantiles are kept, as normal scores.
ERRORS_SEEN = 20_000


def error_quantiles(errors: Array, counts: Array) -> Array:
    """A further error lies below the k-th of n with the chance k / (n + 1). Past their ends, Student's t leads on."""
    order = errors.argsort()
    errors, ends, total = errors[order], counts[order].cumsum(), counts.sum()
    ranks = special.ndtr(_SCORES) * (total + 1)
    low, high = (errors[ends.searchsorted(side(ranks).clip(1, total) - 1e-6)] for side in (np.floor, np.ceil))
    found, df = low + (high - low) * (ranks % 1), max(total - 1, 1)
    further = special.stdtrit(df, special.ndtr(np.abs(_SCORES))) / -special.stdtrit(df, 1 / (total + 2))
    middle = found[len(found) // 2]
    return np.asarray(middle + (found - middle) * np.maximum(further, 1))


def error_ends(quantiles: Array, alpha: float) -> tuple[float, float]:
    score = -special.ndtri(alpha / 2)
    lower, upper = np.interp([-score, score], _SCORES, quantiles) * max(score / _SCORES[-1], 1)
    return float(lower), float(upper)


def error_masses(count: int) -> Array:
    """The share of so many errors that each quantile stands for. Those past the ends were never seen."""
    return np.asarray(
        special.softmax(np.where(special.ndtr(-np.abs(_SCORES)) * (count + 1) >= 0.5, -np.square(_SCORES) / 2, -np.inf))
    )
