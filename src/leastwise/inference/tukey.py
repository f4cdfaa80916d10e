"""The studentized range, for all pairs at once. SciPy's takes milliseconds for each one."""

import math

import numpy as np
from scipy import special


class Tukey:
    """The distribution of the largest t statistic among all pairs of some groups' means."""

    def __init__(self, groups: int, df: float) -> None:
        self.groups, self.df = groups, df
        self.scales = self.masses = np.ones(1)
        if not math.isinf(df):
            # The estimated standard deviation over the true one, on a grid in logs, far into its lower tail.
            reach = 9 / math.sqrt(2 * df)
            logs = np.arange(-max(2 * reach, 45 / df), min(reach, 3), min(reach / 16, 0.08))
            self.scales, self.masses = np.exp(logs), special.softmax(df * (logs - np.exp(2 * logs) / 2))
        self.top = np.arange(-7, 16, 0.2)  # The largest of the group means.
        self.below = special.ndtr(self.top)
        self.density = (
            0.2 * groups * np.exp(-np.square(self.top) / 2) / math.sqrt(2 * math.pi) * self.below ** (groups - 1)
        )

    def p(self, statistic: float) -> float:
        share = np.minimum(
            special.ndtr(self.top - math.sqrt(2) * abs(statistic) * self.scales[:, None]) / self.below, 1
        )
        return min(float(self.masses @ -np.expm1(special.xlog1py(self.groups - 1, -share)) @ self.density), 1)

    def critical(self, alpha: float) -> float:
        """Secant steps on the level of a single t test, of which the p-value is very nearly a power."""

        def t_at(log_level: float) -> float:
            return -float(special.stdtrit(self.df, math.exp(log_level) / 2))

        def miss_at(log_level: float) -> float:
            """Nothing, if it is too far out to be computed, where Bonferroni's level is as good as exact."""
            return math.log(self.p(t_at(log_level)) / alpha or 1)

        level, slope = math.log(alpha / math.comb(self.groups, 2)), 1.0  # Bonferroni's.
        miss = miss_at(level)
        for _ in range(50):
            step = min(-miss / slope, math.log(alpha) - level)
            level += step
            if abs(step) < 1e-6:
                break
            miss, before = miss_at(level), miss
            slope = max((miss - before) / step, 1e-6)
        return t_at(level)
