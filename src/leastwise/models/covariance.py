"""The errors of estimates, and the intervals and tests that follow from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from leastwise.errors import LeastwiseError, RowsUnavailableError
from leastwise.models.estimates import Estimates
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_dots, sparse

Columns: TypeAlias = dict[str, Any]  # A table, as arrays or lists by name.
ESTIMATE_COLUMNS = ("estimate", "se", "statistic", "p", "ci_lower", "ci_upper")
MAX_MATRIX = 5_000  # Rows of a full covariance matrix.
MAX_JOINT = 1_000  # Hypotheses in one Wald test.


class Unread:
    """Stands for `Covariance.between` once the rows are gone."""

    def __call__(self, combinations: Any) -> Array:
        raise RowsUnavailableError(
            f"With more than {MAX_JOINT:,} levels, Newey-West errors across levels need the fitted rows, which a saved "
            "or pickled model does not give. Fit it to the data again."
        )


@dataclass(frozen=True)
class Covariance:
    """Of the errors along a solution's directions, and in the eliminated factor's level means."""

    name: str
    df: float  # Infinite for normal theory.
    directions: Array | float  # A number stands for that multiple of the identity.
    levels: tuple[Any, Any] | None = None  # Sparse factors: the first times the second's transpose.
    cross: Array | None = None  # Levels by directions.
    blind: Array | None = None  # Orthonormal combinations of directions whose error clusters cannot show.
    blind_levels: bool = False
    # If `levels` is only a diagonal: the covariance of some combinations of the levels.
    between: Callable[[Any], Array] | None = None

    @staticmethod
    def classical(variance: float, df: float, level_variance: Array | None) -> Covariance:
        levels = None if level_variance is None else diagonal_pair(variance * level_variance)
        return Covariance("classical", df, variance, levels)

    @property
    def robust(self) -> bool:
        return self.name not in ("classical", "posterior")

    def sees(self, estimates: Estimates) -> Array:
        """Whether each estimate has a variance."""
        seen = estimates.estimable
        if self.blind is not None:
            hidden = np.square(estimates.loading @ self.blind).sum(axis=1)
            seen &= hidden <= 1e-14 * np.square(estimates.loading).sum(axis=1)
        return seen & (abs(estimates.levels).sum(axis=1) < 1e-9) if self.blind_levels else seen

    def variance(self, estimates: Estimates) -> Array:
        loading, levels = estimates.loading, estimates.levels
        if isinstance(self.directions, float):
            total: Array = row_dots(loading, loading) * self.directions
        else:
            total = row_dots(loading @ self.directions, loading)
        if self.levels is not None:
            products = (levels @ self.levels[0]) * (levels @ self.levels[1])
            among = products.sum(axis=1)
            if self.between and len(several := np.flatnonzero((products != 0).sum(axis=1) > 1)):
                among[several] = self._across(levels[several]).diagonal()
            total += among
        if self.cross is not None:
            total += 2 * row_dots(levels @ self.cross, loading)
        return np.where(self.sees(estimates), np.maximum(total, 0), np.nan)

    def _across(self, combinations: Any) -> Array:
        assert self.between is not None
        if combinations.shape[0] > MAX_JOINT:
            raise LeastwiseError(
                f"With more than {MAX_JOINT:,} levels, Newey-West errors across levels are given for {MAX_JOINT:,} "
                f"quantities at a time, and this is {combinations.shape[0]:,}. Ask for fewer."
            )
        return self.between(combinations)

    @property
    def _level_units(self) -> Array | None:
        """Each level's error over a direction's. The two differ by the weights' unit, which must not matter."""
        if self.levels is None:
            return None
        typical = self.directions if isinstance(self.directions, float) else self.directions.diagonal().mean()
        return np.asarray(np.sqrt(np.maximum((self.levels[0] * self.levels[1]).sum(axis=1), 0) / (typical or 1)))

    def se(self, estimates: Estimates) -> Array:
        return np.asarray(np.sqrt(self.variance(estimates)))

    def matrix(self, estimates: Estimates) -> Array:
        if len(estimates) > MAX_MATRIX:
            raise LeastwiseError(
                f"A covariance matrix of {len(estimates):,} coefficients is past the limit of {MAX_MATRIX:,}. "
                "Use bse, or name the coefficients that you need: cov_params([...])."
            )
        loading, levels = estimates.loading, estimates.levels
        total = np.dot(loading, self.directions) @ loading.T
        if self.levels is not None:
            left, right = (levels @ factor for factor in self.levels)
            if self.between and len(np.unique(left.indices)) > 1:
                used = np.flatnonzero(np.diff(left.indptr))
                total[np.ix_(used, used)] += self._across(levels[used])
            else:
                total += (left @ right.T).toarray()
        if self.cross is not None:
            total += 2 * (levels @ self.cross) @ loading.T
        seen = self.sees(estimates)
        return np.where(seen[:, None] & seen, (total + total.T) / 2, np.nan)

    def interval(self, estimates: Estimates, alpha: float, noise: Array | float = 0.0) -> tuple[Array, Array]:
        """`noise` is the variance of a new observation around each estimate."""
        reach = self.critical(alpha) * np.sqrt(self.variance(estimates) + noise)
        return estimates.known - reach, estimates.known + reach

    def critical(self, alpha: float) -> float:
        require_alpha(alpha)
        return -float(special.ndtri(alpha / 2) if math.isinf(self.df) else special.stdtrit(self.df, alpha / 2))

    def p_values(self, statistic: Array) -> Array:
        tail = special.ndtr(-abs(statistic)) if math.isinf(self.df) else special.stdtr(self.df, -abs(statistic))
        return np.asarray(2 * tail)

    def table(self, estimates: Estimates, alpha: float) -> Columns:
        value, se = estimates.known, self.se(estimates)
        statistic = value / np.where(se > 0, se, np.nan)
        lower, upper = self.interval(estimates, alpha)
        return dict(zip(ESTIMATE_COLUMNS, (value, se, statistic, self.p_values(statistic), lower, upper)))

    def wald(self, estimates: Estimates) -> float:
        """The chi-square statistic for all the estimates being zero. NaN if their covariance is singular."""
        if not len(estimates):
            return 0.0
        if len(estimates) > MAX_JOINT or not self.sees(estimates).all():
            return math.nan
        if (independent := orthonormal(estimates, self._level_units)) is None:
            return math.nan
        matrix = self.matrix(independent)
        if not np.isfinite(matrix).all():
            return math.nan
        sizes, axes = np.linalg.eigh(matrix)
        return float(np.sum(np.square(independent.value @ axes) / sizes)) if sizes[0] > 1e-13 * sizes[-1] else math.nan


def orthonormal(estimates: Estimates, level_units: Array | None = None) -> Estimates | None:
    """The same hypotheses, recombined to have orthonormal loadings. None if they are dependent."""
    rows = estimates.loading
    if level_units is not None and len(used := np.unique(estimates.levels.indices)):
        rows = np.hstack([rows, estimates.levels[:, used].toarray() * level_units[used]])
    norms = np.linalg.norm(rows, axis=1)
    if len(rows) > rows.shape[1] or not norms.all():
        return None
    axes, triangle = np.linalg.qr((rows / norms[:, None]).T)
    if np.abs(triangle.diagonal()).min(initial=1) < 1e-13:
        return None
    combined = estimates.combined(np.linalg.inv(triangle).T / norms)
    return replace(combined, loading=axes.T[:, : estimates.loading.shape[1]])


def diagonal_pair(values: Array) -> tuple[Any, Any]:
    return sparse().diags_array(values, format="csr"), sparse().eye_array(len(values), format="csr")


def joint_p(chi_square: float, df: int, df_resid: float) -> float:
    """From the F distribution, or the chi-square if `df_resid` is infinite."""
    if not df or not df_resid > 0:
        return math.nan
    size = max(chi_square, 0.0)
    return float(special.chdtrc(df, size) if math.isinf(df_resid) else special.fdtrc(df, df_resid, size / df))


def require_alpha(alpha: float) -> None:
    if not (isinstance(alpha, float | np.floating) and 0 < alpha < 1):
        raise LeastwiseError(f"alpha must lie between 0 and 1, as 0.05 does for a 95% interval, not {alpha!r}.")
