"""Measure the errors' own behaviour: how their spread changes, and how far their shape is from normal."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.diagnostics.findings import SOME, STRONG, Verdict, verdict_on
from leastwise.diagnostics.patterns import Regressor, Residuals, orthonormal_rows, standardised
from leastwise.diagnostics.sample import Sample
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import joint_p

_WIDE_RATIO, _SE_RATIO, _NORMAL_ENOUGH = 1.8, 1.25, 0.95


@dataclass(frozen=True)
class Spread:
    verdict: Verdict
    p: float
    along: Regressor | None
    ratio: float  # Of the widest to the narrowest.
    evened: Array  # Standardised residuals with any change in spread taken out.


class _Trend(NamedTuple):
    p: float
    statistic: float
    along: Regressor | None
    smooth: Array  # Each row's spread, over the average.


def spread_of(residuals: Residuals, values: Array) -> Spread:
    """`values` are the residuals, less any missed pattern."""
    usable = residuals.leverage < 0.99
    scaled = residuals.sample.rows.unsampled(values)[usable] / np.sqrt(1 - residuals.leverage[usable])
    p, _, along, smooth = _strongest_trend(np.abs(scaled), _along(residuals), usable)
    low, high = np.quantile(smooth, [0.05, 0.95])
    lever = slope_levers(residuals.sample)[1][:, usable]
    lever = lever[lever.sum(axis=1) > 0]
    # What that trend alone does to the standard errors. The rows' own sizes would add their noise.
    ratios = np.sqrt(lever @ np.square(smooth) / lever.sum(axis=1) / np.mean(np.square(smooth)))
    large = high / low >= _WIDE_RATIO or np.maximum(ratios, 1 / ratios).max(initial=1) >= _SE_RATIO
    verdict = verdict_on(p, large, high / low > 1.05)
    return Spread(verdict, p, along, float(high / low), scaled if verdict == "fine" else scaled / smooth)


def slope_levers(sample: Sample) -> tuple[list[str], Array]:
    """The first slopes' names, and by how much each row's error variance enters theirs."""
    solution, columns = sample.fit.solution, sample.fit.design.columns
    slopes = [at for at in solution.slopes if not any(variable.is_smooth for variable in columns[at].term)][:50]
    levers = solution.uncentred[slopes, solution.directions] @ (sample.seen.gradient * sample.seen.roots)
    return [columns[at].name for at in slopes], np.square(levers)


def _along(residuals: Residuals) -> list[Regressor]:
    """What the spread may change with. A number comes with its square."""
    sample, numbers = residuals.sample, residuals.numbers[:30]
    if len(numbers) + len(sample.fit.design.factors) > 1:
        numbers.append(Regressor("the fitted value", (), standardised(sample.seen.predictor)[None]))
    if "precision" in sample.rows.kinds:
        numbers.append(Regressor("the weights", (), standardised(np.log(sample.rows.kinds["precision"]))[None]))
    return [replace(x, rows=np.array([x.values, np.square(x.values)])) for x in numbers] + residuals.groups


def _strongest_trend(sizes: Array, candidates: list[Regressor], usable: Array) -> _Trend:
    """Regress the residuals' sizes on each candidate."""
    trends, centred = [_Trend(1.0, 0.0, None, np.ones(len(sizes)))], sizes - sizes.mean()
    for candidate in candidates:
        rows = candidate.rows[:, usable]
        basis = orthonormal_rows(rows - rows.mean(axis=1, keepdims=True), 1e-8)
        along, df = basis @ centred, len(sizes) - len(basis) - 1
        if len(basis) and df > 3 and (left := centred @ centred - along @ along) > 0:
            statistic = float(along @ along / left * df)
            p = min(joint_p(statistic, len(basis), df) * len(candidates), 1)
            trends.append(_Trend(p, statistic, candidate, np.maximum(1 + along @ basis / sizes.mean(), 0.15)))
    return min(trends, key=lambda trend: (trend.p, -trend.statistic))


def normal_scores(count: int) -> Array:
    return np.asarray(special.ndtri((np.arange(1, count + 1) - 0.375) / (count + 0.25)))


class Shape(NamedTuple):
    p: float = 1.0
    straightness: float = 1.0  # Of the Q-Q plot: Shapiro and Francia's statistic.
    skew: float = 0.0
    kurtosis: float = 0.0  # In excess of a normal's.

    @property
    def long_tailed(self) -> bool:
        return self.p < SOME and self.straightness < 0.99 and (abs(self.skew) > 0.5 or self.kurtosis > 0.7)

    @property
    def verdict(self) -> Verdict:
        if self.long_tailed and self.p < STRONG and self.straightness < _NORMAL_ENOUGH:
            return "matters"
        return "minor" if self.p < SOME and self.straightness < 0.999 else "fine"


def shape_of(values: Array) -> Shape:
    if len(values) < 8 or not values.std():
        return Shape()
    z = standardised(np.sort(values))
    straightness = float(np.mean(z * standardised(normal_scores(len(z))))) ** 2
    # Royston's approximation: the log of the shortfall from 1 is normal.
    u, v = math.log(len(z)), math.log(math.log(len(z)))
    centre, scale = 1.0521 * (v - u) - 1.2725, 1.0308 - 0.26758 * (v + 2 / u)
    p = float(special.ndtr((centre - math.log(max(1 - straightness, 1e-300))) / scale))
    return Shape(p, straightness, float(np.mean(z * z * z)), float(np.mean(np.square(z * z))) - 3)
