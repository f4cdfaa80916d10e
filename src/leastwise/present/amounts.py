"""One estimated change in the outcome, in words: in its own unit, as a percentage, or as a ratio."""

import math

import numpy as np

from leastwise.engine.estimates import Estimates
from leastwise.present.subject import Subject
from leastwise.present.text import figure, share_text, with_unit
from leastwise.wording import provided


def size_text(subject: Subject, change: float, scale: float | None = None) -> str:
    """`change` is on the formula's scale, and `scale` sets the precision as for `figure`."""
    shown = _shown(subject, change)
    if subject.scale.ratio:
        return f"{figure(shown, scale and min(scale, 10 * shown))} times {subject.scale.ratio_of} {subject.outcome}"
    size = figure(abs(shown), scale, 3, ",")
    return f"{f'{size}%' if subject.log_rate else with_unit(size, subject.unit)} {_way(shown)} {subject.changed}"


def amount_text(subject: Subject, estimate: Estimates, alone: bool) -> str:
    """With its interval. One that stands `alone` in its sentence has room to say that it is an average."""
    if not np.isfinite(estimate.known[0]):
        return f"a change in {subject.outcome} that these data cannot estimate"
    fit, value = subject.fit, float(estimate.value[0])
    lower, upper = (float(end[0]) for end in fit.covariance.interval(estimate, subject.alpha))
    if math.isinf(lower) and math.isinf(upper):
        return f"{size_text(subject, value)}, though its {subject.level} interval is infinite, so its size is unknown"
    width = _shown(subject, upper) - _shown(subject, lower)
    # Two digits of the interval's half-width, and no fewer than three of the figure itself where that is not tiny.
    scale = min(5 * width, max(abs(_shown(subject, value)), width / 2)) if width > 0 else None
    if scale is None and subject.scale.ratio:  # Enough to tell it from 1.
        scale = min(10 * abs(math.expm1(min(value, 700))), _shown(subject, value)) or None
    text = size_text(subject, value, scale)
    text += provided(alone and not (subject.scale.ratio or subject.log_rate or subject.scale.summary), " on average")
    if not upper > lower:
        return text
    ends = _ends_text(subject, lower, upper, scale)
    if not fit.covariance.credible:
        doubt = provided(lower < 0 < upper, ", so the direction is inconclusive")
        return f"{text} ({subject.level} interval {ends}{doubt})"
    above = float(fit.covariance.above_zero(estimate)[0])
    chance = share_text(min(above if value >= 0 else 1 - above, 1 - 1e-9))
    return f"{text} ({subject.level} credible interval {ends}, probability {chance} that it is {_way(value)})"


def points_text(change: float, of: str) -> str:
    """What follows a ratio: the same change as a probability."""
    size = f"about {figure(abs(100 * change), None, 2)} percentage points {_way(change)}"
    return f", or a probability {provided(of, f'of {of} ')}{size} on average"


def _shown(subject: Subject, change: float) -> float:
    if subject.scale.ratio:
        return math.exp(min(change, 700))
    return 100 * math.expm1(min(change * subject.log_rate, 700)) if subject.log_rate else change


def _way(change: float) -> str:
    return "higher" if change >= 0 else "lower"


def _ends_text(subject: Subject, lower: float, upper: float, scale: float | None) -> str:
    low, high = _shown(subject, lower), _shown(subject, upper)
    if subject.scale.ratio:
        return f"{figure(low, min(scale or low, low))} to {figure(high, scale)}"

    def size(end: float) -> str:
        """Never rounded to zero, which would hide the side that it is on."""
        return figure(abs(end), scale and min(scale, 100 * abs(end)), 3, ",") + provided(subject.log_rate, "%")

    if lower < 0 < upper:
        return f"{size(low)} lower to {size(high)} higher"
    return " to ".join(map(size, sorted((low, high), key=abs)))
