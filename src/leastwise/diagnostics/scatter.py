"""The errors' own behaviour: constant spread, normal shape, and independence in row order."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.diagnostics.findings import SOME, STRONG, Finding, Verdict, nothing_seen, p_text
from leastwise.diagnostics.linearity import logged_outcome, worst_suspect
from leastwise.diagnostics.patterns import Residuals, orthonormal_rows, standardised
from leastwise.diagnostics.sample import Examination
from leastwise.models.covariance import joint_p
from leastwise.models.fit import Fit
from leastwise.models.sandwich import lags_of
from leastwise.numerics.doubledouble import Array

_WIDE_RATIO, _SE_RATIO, _NORMAL_ENOUGH, _STREAKY = 1.8, 1.25, 0.95, 0.2


@dataclass(frozen=True)
class Spread:
    verdict: Verdict
    p: float
    along: str
    columns: tuple[str, ...]
    ratio: float  # Of the widest to the narrowest.
    se_ratio: float  # Of robust to classical standard errors, where they differ most.
    evened: Array  # Standardised residuals with any change in spread taken out.


def find_spread(residuals: Residuals, values: Array) -> Spread:
    """Regress the residuals' size on the fitted values and on each predictor."""
    usable, design = residuals.leverage < 0.99, residuals.sample.fit.design
    scaled = values[usable] / np.sqrt(1 - residuals.leverage[usable])
    size = np.abs(scaled) - np.abs(scaled).mean()
    numeric = [(base.text, base.columns, base.values) for base in residuals.bases[:30]]
    if len(numeric) + len(design.factors) > 1:
        numeric.append(("the fitted value", (), standardised(residuals.sample.seen.predictor)))
    if residuals.sample.rows.weights is not None:
        numeric.append(("the weights", (), standardised(np.log(residuals.roots))))
    candidates = [(text, columns, np.array([x, x * x])) for text, columns, x in numeric]
    candidates += [
        (design.factors[at].variable.label, design.factors[at].variable.columns, rows)
        for at, rows in residuals.groups.items()
    ]
    best = (1.0, 0.0, "", tuple[str, ...](), np.ones(len(scaled)))
    for text, columns, rows in candidates:
        basis = orthonormal_rows(rows[:, usable] - rows[:, usable].mean(axis=1, keepdims=True), 1e-8)
        along, df = basis @ size, len(size) - len(basis) - 1
        if len(basis) and df > 3 and (left := size @ size - along @ along) > 0:
            statistic = float(along @ along / left * df)
            smooth = np.maximum(1 + along @ basis / np.abs(scaled).mean(), 0.15)
            trial = (min(joint_p(statistic, len(basis), df) * len(candidates), 1), -statistic, text, columns, smooth)
            best = min(best, trial, key=lambda found: found[:2])
    p, _, text, columns, smooth = best
    low, high = np.quantile(smooth, [0.05, 0.95])
    # The slopes' robust variances against their classical ones, on these rows.
    solution = residuals.sample.fit.solution
    slopes = [at for at, column in enumerate(design.columns) if column.term and solution.kept[at]][:50]
    lever = np.square(
        solution.uncentred[slopes, solution.directions] @ (residuals.sample.seen.loading * residuals.roots)[:, usable]
    )
    lever = lever[lever.sum(axis=1) > 0]
    ratios = np.sqrt(lever @ np.square(smooth) / lever.sum(axis=1) / np.mean(np.square(smooth)))
    se_ratio = float(max(ratios, key=lambda ratio: abs(math.log(ratio)), default=1))
    large = high / low >= _WIDE_RATIO or max(se_ratio, 1 / se_ratio) >= _SE_RATIO
    verdict: Verdict = "matters" if p < STRONG and large else "minor" if p < SOME and high / low > 1.05 else "fine"
    return Spread(
        verdict, p, text, columns, float(high / low), se_ratio, scaled if verdict == "fine" else scaled / smooth
    )


def _log_settles(residuals: Residuals) -> str | None:
    """The formula with a logged outcome, if that leaves no fault in shape, spread or normality."""
    if not (text := logged_outcome(residuals.sample.fit)) or not (sample := residuals.sample.refitted(text)):
        return None
    other = Residuals(sample, residuals.clusters)
    suspect, found = worst_suspect(other), find_spread(other, other.values)
    verdicts = (suspect.verdict if suspect else "fine", found.verdict, shape_of(found.evened).verdict)
    return None if "matters" in verdicts else text


def spread(residuals: Residuals, found: Spread, fit: Fit) -> Finding:
    if found.verdict == "fine":
        return nothing_seen("spread", residuals.df, "The residuals are about equally spread throughout.")
    seen = (
        f"The spread of the residuals changes with {found.along} ({p_text(found.p)}), "
        f"by a factor of about {found.ratio:.2g}."
    )
    if fit.covariance.name not in ("classical", "posterior"):
        result = f"The {fit.covariance.name} standard errors allow for this, but prediction intervals do not."
        return Finding(
            "spread", "minor" if found.verdict == "matters" else "fine", f"{seen} {result}", None, found.columns
        )
    gap = abs(1 / found.se_ratio - 1)
    errors = (
        f"A standard error is about {gap:.0%} too {'small' if found.se_ratio > 1 else 'large'}"
        if gap >= 0.03
        else "Standard errors barely change"
    )
    result = f"{errors}, and prediction intervals are too wide in some places and too narrow in others."
    robust = 'cov="HC3"' if fit.model == "ols" else 'The posterior assumes one spread: compare with ols and cov="HC3".'
    fix = (found.verdict == "matters" and _log_settles(residuals)) or robust
    return Finding(
        "spread", found.verdict, f"{seen} {result if found.verdict == 'matters' else errors + '.'}", fix, found.columns
    )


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


def normality(residuals: Residuals, spread: Spread, nobs: int) -> Finding:
    if len(np.unique(residuals.sample.rows.outcome)) == 2:
        message = (
            "The outcome has only two values, so its errors cannot be normal and prediction intervals mean nothing."
        )
        return Finding("normality", "matters", message, "Fit it with logit.")
    found = shape_of(spread.evened)
    verdict, (p, _, skew, kurtosis) = found.verdict, found
    if verdict == "fine":
        return nothing_seen("normality", residuals.df, "The errors look close to normal.")
    if abs(skew) > 0.3 and skew * skew > kurtosis / 6:
        shape = f"are skewed to the {'right' if skew > 0 else 'left'} (skewness {skew:.2g}"
    else:
        shape = f"have {'heavier' if kurtosis > 0 else 'lighter'} tails than a normal (excess kurtosis {kurtosis:.2g}"
    z = standardised(residuals.values)
    misses = (
        f"A 95% prediction interval has {np.mean(z > 1.96):.1%} of rows above it and {np.mean(z < -1.96):.1%} below, "
        "where 2.5% is due."
    )
    slopes = (
        "The coefficients' intervals still hold, with this many rows."
        if nobs >= 50 + 25 * skew * skew
        else "The coefficients' intervals may be rough too."
    )
    advice = (
        "Do not rely on prediction intervals. Transform the outcome, "
        "or look for a predictor that sets the extreme rows apart."
    )
    fix = (_log_settles(residuals) or advice) if verdict == "matters" else None
    return Finding(
        "normality",
        verdict,
        f"{'The' if spread.verdict == 'fine' else 'With their spread evened out, the'} errors {shape}, "
        f"{p_text(p)}). {misses} {slopes}",
        fix,
    )


def independence(examination: Examination, residuals: Residuals, explained: float, fit: Fit) -> Finding:
    """`explained` is a missed curve's share of the residuals, which in sorted rows looks like dependence."""
    sums, nobs, df = examination.neighbours, fit.nobs, fit.df_resid
    changes = sums.rises + sums.falls
    by_predictor = any(
        base.distinct > 10 and abs(np.sign(np.diff(base.values)).sum()) == np.count_nonzero(np.diff(base.values))
        for base in residuals.bases
    )
    one_way = min(sums.rises, sums.falls) <= 0.1 * changes or changes <= min(10, nobs / 30)
    raw = (sums.products + sums.hat * sums.squares / df) / sums.squares
    se = max(math.sqrt(sums.squared_products) / sums.squares, df**-0.5)
    correlation = min(max(raw - explained, 0) / (1 - explained + 1e-12), 0.99) if raw > 0 else max(raw, -0.99)
    p = float(2 * special.ndtr(-abs(correlation) / se))
    if one_way and not by_predictor:
        return Finding(
            "independence",
            "unknown",
            "The rows are sorted by the outcome, so their order says nothing about independence.",
        )
    if p >= SOME or abs(correlation) < 0.03:
        return nothing_seen(
            "independence",
            df,
            "In row order, "
            f"neighbouring residuals{' of different clusters' * bool(fit.options.cluster)} are unrelated. "
            "Dependence that the order does not show is not checked.",
        )
    seen = f"In row order, neighbouring residuals are correlated (r = {correlation:.2f}, {p_text(p)})."
    # Andrews' rule for how many lags such a correlation needs.
    lags = min(math.ceil(1.15 * (nobs * (2 * correlation / (1 - correlation**2)) ** 2) ** (1 / 3)), nobs // 4)
    if fit.options.cov == "HAC" and (2 * lags_of(fit) >= lags or abs(correlation) ** (lags_of(fit) + 1) < 0.1):
        return Finding("independence", "fine", f"{seen} The standard errors, {fit.covariance.name}, allow for this.")
    factor = math.sqrt((1 + abs(correlation)) / (1 - abs(correlation)))
    result = (
        "If the order means something, such as time, "
        f"standard errors may be up to {factor:.2g} times too {'small' if correlation > 0 else 'large'}."
    )
    if fit.model == "bayes":
        fix = 'The posterior assumes independent errors: compare with ols and cov="HAC".'
    else:
        fix = f'cov="HAC", lags={lags}'
        grouped = "This runs across the clusters: use larger ones, or these errors in their place."
        result += (
            f" {grouped if fit.options.cluster else 'If the rows come in groups, name the group in cluster= instead.'}"
        )
    large = correlation >= _STREAKY or correlation <= -2 * _STREAKY
    return Finding("independence", "matters" if p < STRONG and large else "minor", f"{seen} {result}", fix)
