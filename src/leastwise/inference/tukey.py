"""The studentized range, for all pairs at once. SciPy's takes milliseconds for each one."""

import math

import numpy as np
from scipy import special

from leastwise.numerics.doubledouble import Array


def tukey_p(statistic: Array, groups: int, df: float) -> Array:
    """The chance that the largest of all pairs' t statistics is beyond each of these."""
    if math.isinf(df):
        scales, masses = np.ones(1), np.ones(1)
    else:
        # The estimated standard deviation over the true one, on a grid in logs, far into its lower tail.
        reach = 9 / math.sqrt(2 * df)
        logs = np.arange(-max(2 * reach, 45 / df), min(reach, 3), min(reach / 16, 0.08))
        scales, masses = np.exp(logs), special.softmax(df * (logs - np.exp(2 * logs) / 2))
    top = np.arange(-7, 16, 0.2)  # The largest of the group means.
    below = special.ndtr(top)
    density = 0.2 * groups * np.exp(-top * top / 2) / math.sqrt(2 * math.pi) * below ** (groups - 1)

    def tail(size: float) -> float:
        share = np.minimum(special.ndtr(top - math.sqrt(2) * abs(size) * scales[:, None]) / below, 1)
        return float(masses @ -np.expm1(special.xlog1py(groups - 1, -share)) @ density)

    return np.minimum([tail(size) for size in statistic], 1)


def tukey_critical(alpha: float, groups: int, df: float) -> float:
    low, high = -12.0, 12.0  # In logs.
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if tukey_p(np.exp([middle]), groups, df)[0] > alpha else (low, middle)
    return math.exp(low)
