"""Intervals that hold however weak the instruments are: Anderson and Rubin (1949), Annals of Math. Statistics 20.

If β is the true coefficient, y - βx has nothing to do with the instruments. The interval is all the β for which a test
of that passes. With several instrumented columns, the others' coefficients take the values that pass it best.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from leastwise.engine.estimates import Estimates
from leastwise.errors import require_alpha
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Covariance, JointTest

_ANGLES = np.linspace(-math.pi / 2, math.pi / 2, 201)


def _empty() -> Array:
    return np.zeros(0)


@dataclass(frozen=True)
class AndersonRubin(Covariance, kind="anderson-rubin"):
    """The `usual` covariance, but for the tests and intervals of multiples of one instrumented coefficient."""

    usual: Covariance = field(default_factory=lambda: Covariance("", math.nan, math.nan))
    gradients: Array = field(default_factory=_empty)  # Of those coefficients, each over its standard error.
    # The instruments' coefficients for the residual, and then for each instrumented column times that error.
    values: Array = field(default_factory=_empty)
    blocks: Array = field(default_factory=_empty)  # Their covariances, series by series.
    test_df: float = math.inf

    @property
    def has_own_df(self) -> bool:  # type: ignore[override]
        return self.usual.has_own_df

    def sees(self, estimates: Estimates) -> Array:
        return self.usual.sees(estimates)

    def variance(self, estimates: Estimates) -> Array:
        return self.usual.variance(estimates)

    def matrix(self, estimates: Estimates) -> Array:
        return self.usual.matrix(estimates)

    def df_for(self, estimates: Estimates | None) -> object:
        return self.usual.df_for(estimates)

    def for_many_rows(self) -> Covariance:
        return self.usual.for_many_rows()

    def _multiples(self, estimates: Estimates) -> Iterator[tuple[int, int, float]]:
        """Each estimate that is one, the coefficient, and the estimate's change for one standard error of that."""
        for column, gradient in enumerate(self.gradients):
            factors = estimates.gradient @ gradient / (gradient @ gradient)
            apart = np.linalg.norm(estimates.gradient - np.outer(factors, gradient), axis=1)
            for at in np.flatnonzero(
                (apart < 1e-7 * np.linalg.norm(estimates.gradient, axis=1)) & self.sees(estimates)
            ):
                yield int(at), column, float(factors[at])

    def _test(self, column: int, angle: float) -> JointTest:
        """That the coefficient lies the tangent of `angle` standard errors from its estimate."""
        basis = np.delete(np.eye(len(self.values)), column + 1, axis=0)
        basis[0, [0, column + 1]] = math.cos(angle), -math.sin(angle)
        values, blocks = basis @ self.values, np.einsum("ai,ijkl,bj->abkl", basis, self.blocks, basis)

        def size(mix: Array) -> float:
            own = mix @ values
            return float(own @ np.linalg.solve(np.einsum("a,abkl,b->kl", mix, blocks, mix), own))

        least = size(np.ones(1)) if len(basis) == 1 else math.nan
        if len(basis) > 1:
            from scipy import linalg, optimize

            inverse = np.linalg.inv(blocks[0, 0])  # The start is exact for classical errors.
            start = linalg.eigh(values @ inverse @ values.T, np.einsum("abkl,lk->ab", blocks, inverse))[1]
            least = optimize.minimize(lambda move: size(start @ np.append(1, move)), np.zeros(len(basis) - 1)).fun
        return JointTest(least, self.values.shape[1] - len(self.gradients) + 1, self.test_df)

    def ends(self, column: int, alpha: float) -> tuple[float, float]:
        """In standard errors from the estimate. Infinite if far values pass too, and NaN if none does."""
        from scipy import optimize

        def margin(angle: float) -> float:
            return self._test(column, angle).p - alpha

        if margin(_ANGLES[0]) > 0:
            return -math.inf, math.inf
        grid = _ANGLES[:: 1 if len(self.gradients) == 1 else 5]
        if not len(passing := np.flatnonzero([margin(angle) > 0 for angle in grid])):
            return math.nan, math.nan
        lower, upper = (
            optimize.brentq(margin, grid[at], grid[at + 1], xtol=1e-14) for at in (passing[0] - 1, passing[-1])
        )
        return math.tan(lower), math.tan(upper)

    def interval(self, estimates: Estimates, alpha: float, noise: Array | float = 0.0) -> tuple[Array, Array]:
        require_alpha(alpha)
        (lower, upper), known = self.usual.interval(estimates, alpha, noise), dict[int, tuple[float, float]]()
        for at, column, factor in self._multiples(estimates):
            known[column] = known.get(column) or self.ends(column, alpha)
            lower[at], upper[at] = np.sort(estimates.value[at] + factor * np.array(known[column]))
        return lower, upper

    def p_values(self, statistic: Array, estimates: Estimates) -> Array:
        found = self.usual.p_values(statistic, estimates)
        for at, column, factor in self._multiples(estimates):
            found[at] = self._test(column, math.atan(-estimates.value[at] / factor)).p
        return found

    def test(self, estimates: Estimates) -> JointTest:
        for _, column, factor in self._multiples(estimates) if len(estimates) == 1 else ():
            return self._test(column, math.atan(-estimates.value[0] / factor))
        return self.usual.test(estimates)
