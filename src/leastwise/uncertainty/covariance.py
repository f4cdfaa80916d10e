"""The errors of estimates, and the intervals and tests that follow from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from leastwise.engine.estimates import Estimates, orthonormal
from leastwise.engine.groups import NO_GROUPS, GroupEffects
from leastwise.errors import LeastwiseError, RowsUnavailableError, require_alpha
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
    """Of the errors along a solution's directions (D), in its groups' effects (G), and between the two (C).

    A quantity with the gradient g and the shares s of the groups has the variance g'Dg + s'Gs + 2 s'Cg.
    """

    kind: ClassVar[str] = ""  # A subclass gives its own, under which it is saved.
    has_own_df: ClassVar[bool] = False  # Whether each estimate has degrees of freedom of its own.
    withheld: ClassVar[str] = ""  # Why there are no errors at all.
    credible: ClassVar[bool] = False  # Whether intervals are a posterior's, with no tests to go with them.

    name: str
    df: float  # Infinite for normal theory.
    directions: Array | float  # A number stands for that multiple of the identity.
    groups: tuple[Any, Any] | None = None  # Sparse factors: the first times the second's transpose.
    cross: Array | None = None  # Groups by directions, once it is multiplied by any `cross_root`.
    blind: Array | None = None  # Orthonormal combinations of directions whose error clusters cannot show.
    blind_groups: bool = False
    cross_root: Array | None = None
    # If `groups` is only a diagonal: the covariance of some combinations of the groups.
    between: Callable[[Any], Array] | None = None
    unseen: Array | None = None  # As `GroupEffects.unseen`.

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind, COVARIANCES[kind] = kind, cls

    @staticmethod
    def classical(variance: float, df: float, groups: GroupEffects = NO_GROUPS) -> Covariance:
        within = (
            diagonal_pair(variance * np.asarray(groups.variance_at(np.arange(groups.size)))) if groups.size else None
        )
        return Covariance("classical", df, variance, within, unseen=groups.unseen)

    @property
    def robust(self) -> bool:
        return self.name != "classical" and not self.credible and not self.withheld

    @property
    def width(self) -> int:
        """How many more numbers an interval is worked into."""
        return 0

    def sees(self, estimates: Estimates) -> Array:
        """Whether each estimate has a variance."""
        seen = estimates.estimable
        if self.blind is not None:
            hidden = np.square(estimates.gradient @ self.blind).sum(axis=1)
            seen &= hidden <= 1e-14 * np.square(estimates.gradient).sum(axis=1)
        if estimates.groups is None:
            return seen
        if self.unseen is not None:
            seen &= np.abs(estimates.groups @ self.unseen) <= 1e-7 * abs(estimates.groups).sum(axis=1)
        return seen & (abs(estimates.groups).sum(axis=1) < 1e-9) if self.blind_groups else seen

    def variance(self, estimates: Estimates) -> Array:
        gradient, shares = estimates.gradient, estimates.groups
        if isinstance(self.directions, float):
            total: Array = row_dots(gradient, gradient) * self.directions
        else:
            total = row_dots(gradient @ self.directions, gradient)
        if self.groups is not None and shares is not None:
            products = (shares @ self.groups[0]) * (shares @ self.groups[1])
            among = products.sum(axis=1)
            if self.between and len(several := np.flatnonzero((products != 0).sum(axis=1) > 1)):
                among[several] = self._across(shares[several]).diagonal()
            total += among
        if self.cross is not None and shares is not None:
            total += 2 * row_dots(self._crossed(shares), gradient)
        return np.where(self.sees(estimates), np.maximum(total, 0), np.nan)

    def _crossed(self, shares: Any) -> Array:
        crossed: Array = shares @ self.cross
        return crossed if self.cross_root is None else crossed @ self.cross_root

    def _across(self, combinations: Any) -> Array:
        assert self.between is not None
        if combinations.shape[0] > MAX_JOINT:
            raise LeastwiseError(
                f"With more than {MAX_JOINT:,} levels, Newey-West errors across levels are given for {MAX_JOINT:,} "
                f"quantities at a time, and this is {combinations.shape[0]:,}. Ask for fewer."
            )
        return self.between(combinations)

    @property
    def _group_units(self) -> Array | None:
        """Each group's error over a direction's. The two differ by the weights' unit, which must not matter."""
        if self.groups is None:
            return None
        typical = self.directions if isinstance(self.directions, float) else self.directions.diagonal().mean()
        return np.asarray(np.sqrt(np.maximum((self.groups[0] * self.groups[1]).sum(axis=1), 0) / (typical or 1)))

    def se(self, estimates: Estimates) -> Array:
        return np.asarray(np.sqrt(self.variance(estimates)))

    def matrix(self, estimates: Estimates) -> Array:
        if len(estimates) > MAX_MATRIX:
            raise LeastwiseError(
                f"A covariance matrix of {len(estimates):,} coefficients is past the limit of {MAX_MATRIX:,}. "
                "Use bse, or name the coefficients that you need: cov_params([...])."
            )
        gradient, shares = estimates.gradient, estimates.groups
        total = np.dot(gradient, self.directions) @ gradient.T
        if self.groups is not None and shares is not None:
            left, right = (shares @ factor for factor in self.groups)
            if self.between and len(np.unique(left.indices)) > 1:
                used = np.flatnonzero(np.diff(left.indptr))
                total[np.ix_(used, used)] += self._across(shares[used])
            else:
                total += (left @ right.T).toarray()
        if self.cross is not None and shares is not None:
            total += 2 * self._crossed(shares) @ gradient.T
        seen = self.sees(estimates)
        return np.where(seen[:, None] & seen, (total + total.T) / 2, np.nan)

    def interval(self, estimates: Estimates, alpha: float, noise: Array | float = 0.0) -> tuple[Array, Array]:
        """`noise` is the variance of a new observation around each estimate."""
        reach = self.critical(alpha, estimates) * np.sqrt(self.variance(estimates) + noise)
        return estimates.known - reach, estimates.known + reach

    def df_for(self, estimates: Estimates | None) -> Any:
        """The degrees of freedom of each estimate, or one figure for them all."""
        return self.df

    def joint_df(self, estimates: Estimates) -> tuple[float, float]:
        """For a joint test: what its chi-square is multiplied by, and the degrees of freedom of its F's denominator."""
        return 1.0, self.df

    def for_many_rows(self) -> Covariance:
        """The same, unless its degrees of freedom would cost too much for each row of a table."""
        return self

    def critical(self, alpha: float, estimates: Estimates | None = None) -> Any:
        return critical_value(alpha, self.df_for(estimates))

    def p_values(self, statistic: Array, estimates: Estimates) -> Array:
        df = self.df_for(estimates)
        return np.asarray(
            2 * (special.ndtr(-abs(statistic)) if np.all(df == math.inf) else special.stdtr(df, -abs(statistic)))
        )

    def above_zero(self, estimates: Estimates) -> Array:
        raise LeastwiseError("Only a posterior gives the probability of a statement. Use test() for a p-value.")

    def table(self, estimates: Estimates, alpha: float) -> Columns:
        value, se = estimates.known, self.se(estimates)
        statistic = value / np.where(se > 0, se, np.nan)
        lower, upper = self.interval(estimates, alpha)
        found = dict(zip(ESTIMATE_COLUMNS, (value, se, statistic, self.p_values(statistic, estimates), lower, upper)))
        return found | ({"df": np.where(se > 0, self.df_for(estimates), np.nan)} if self.has_own_df else {})

    def test(self, estimates: Estimates) -> JointTest:
        """Of all the estimates being zero."""
        if math.isnan(size := self.wald(estimates)) or not len(estimates):
            return JointTest(size, len(estimates), self.df)
        factor, df = self.joint_df(estimates)
        return JointTest(size * factor, len(estimates), df) if df > 0 else JointTest(math.nan, len(estimates), self.df)

    def wald(self, estimates: Estimates) -> float:
        """The chi-square statistic for all the estimates being zero. NaN if their covariance is singular."""
        if not len(estimates):
            return 0.0
        if len(estimates) > MAX_JOINT or not self.sees(estimates).all():
            return math.nan
        if (independent := orthonormal(estimates, self._group_units)) is None:
            return math.nan
        matrix = self.matrix(independent)
        if not np.isfinite(matrix).all():
            return math.nan
        sizes, axes = np.linalg.eigh(matrix)
        return float(np.sum(np.square(independent.value @ axes) / sizes)) if sizes[0] > 1e-13 * sizes[-1] else math.nan


COVARIANCES: dict[str, type[Covariance]] = {"": Covariance}


class JointTest(NamedTuple):
    chi_square: float
    df: int
    df_resid: float

    @property
    def p(self) -> float:
        return joint_p(*self)


def critical_value(alpha: float, df: Any) -> Any:
    require_alpha(alpha)
    return -(special.ndtri(alpha / 2) if np.all(df == math.inf) else special.stdtrit(df, alpha / 2))


def without_tests(table: Columns) -> Columns:
    return {name: own for name, own in table.items() if name not in ("statistic", "p")}


def normal_density(x: Array, mean: Any, sd: Any) -> Array:
    return np.asarray(np.exp(-np.square((x - mean) / sd) / 2) / (sd * math.sqrt(2 * math.pi)))


def diagonal_pair(values: Array) -> tuple[Any, Any]:
    return sparse().diags_array(values, format="csr"), sparse().eye_array(len(values), format="csr")


def joint_p(chi_square: float, df: float, df_resid: float) -> float:
    """From the F distribution, or the chi-square if `df_resid` is infinite."""
    if not df or not df_resid > 0:
        return math.nan
    size = max(chi_square, 0.0)
    return float(special.chdtrc(df, size) if math.isinf(df_resid) else special.fdtrc(df, df_resid, size / df))
