"""How a change in a linear predictor is worded and drawn."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EffectScale:
    """By default, as a difference in the outcome's own unit."""

    predictor: str = ""  # What the linear predictor is of the outcome, such as "log odds". Blank if it is the mean.
    ratio: str = ""  # If changes are told as ratios, their name, such as "odds ratio".
    ratio_of: str = ""  # And what is multiplied, such as "the odds of".
    log_rate: float = 0.0  # If they are told in per cent, the natural log of the logarithm's base.
    averaged: bool = False  # The predictor means nothing to a reader, so they are told as the mean's average change.
    summary: str = ""  # What is predicted of the outcome if not its mean, such as "median".
    unit: float | None = None  # The size of the predictor's noise. None where that is the residual standard deviation.


DIFFERENCE = EffectScale()
ODDS = EffectScale("log odds", "odds ratio", "the odds of", unit=2.0)
