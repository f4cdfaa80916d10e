"""A one-predictor least-squares fit worked by hand, with the user's own numbers."""

import math

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.present.text import Shown, aligned, figure, level_text, short
from leastwise.uncertainty.covariance import Covariance
from leastwise.wording import printable

_MOST_ROWS = 12


def steps(fit: Fit, frame: ModelFrame, alpha: float) -> Shown:
    design, n, m = fit.design, fit.nobs, fit.measures
    structure, columns = design.structure, design.columns
    is_a_line = len(design.names) == 2 and not columns[0].term and not design.factors and fit.solution.kept.all()
    if not is_a_line or fit.model.counting or design.formula.offset or n < 3:
        raise LeastwiseError(
            "steps() works a fit of one numeric predictor and an intercept, without weights, as in y ~ x. "
            "Use explain() for this one."
        )
    raw, one, x, y = rounded(fit.gram.raw), structure.one, columns[1].feature, structure.outcome
    intercept, slope = fit.coefficients.value
    offsets = raw[one] / n
    x_mean, y_mean = offsets[x] - design.uncentring[0, 1], offsets[y] + design.outcome_centre
    sxx, sxy, syy = (raw[a, b] - n * offsets[a] * offsets[b] for a, b in ((x, x), (x, y), (y, y)))

    table = [["x", "y", "x - x̄", "y - ȳ", "(x - x̄)²", "(x - x̄)(y - ȳ)", "fitted", "residual"]]
    rounding = 1e-11 * min(math.sqrt(sxx), math.sqrt(syy), sxx)
    for dx, dy in _first_rows(frame, [x, y]) - offsets[[x, y]]:
        cells = (x_mean + dx, y_mean + dy, dx, dy, dx * dx, dx * dy, y_mean + slope * dx, dy - slope * dx)
        table.append([short(0 if abs(cell) < rounding else cell) for cell in cells])
    if n > _MOST_ROWS:
        table.append([f"... and {n - _MOST_ROWS:,} more"])
    sigma, critical = m["sigma"], Covariance.classical(1.0, n - 2).critical(alpha)
    se = sigma / math.sqrt(sxx)
    lines = [
        f"x is {columns[1].name} and y is {design.formula.outcome.label}, in n = {n:,} rows.",
        "",
        f"1. The means: x̄ = {short(x_mean * n, 9)} / {n} = {short(x_mean)}, "
        f"and ȳ = {short(y_mean * n, 9)} / {n} = {short(y_mean)}.",
        "2. Each row's distance from the means (the last two columns come from step 5):",
        "",
        *(f"   {line}" for line in aligned(table, left=0)),
        "",
        f"3. The sums: Sxx = Σ(x - x̄)² = {short(sxx)}, and Sxy = Σ(x - x̄)(y - ȳ) = {short(sxy)}.",
        f"4. The slope is Sxy / Sxx = {short(slope)}. The intercept is ȳ - slope × x̄ = {short(intercept)}.",
        f"5. Each row's fitted value is {short(intercept)} {'-' if slope < 0 else '+'} {short(abs(slope))} × x, "
        "and its residual is y less that.",
        f"6. Sums of squares: in all, Σ(y - ȳ)² = {short(syy)}; of the residuals, {short(m['ssr'])}.",
        f"   R² = 1 - {short(m['ssr'])} / {short(syy)} = {m['rsquared']:.4f}.",
        f"7. The scatter of rows around the line is s = √({short(m['ssr'])} / {n - 2}) = {short(sigma, 5)}.",
        f"8. The slope's standard error is s / √Sxx = {short(se, 5)}.",
        "   It says how much the slope would vary from sample to sample; it is not the scatter of the rows.",
        f"9. With t = {short(critical, 5)} on {n - 2:,} degrees of freedom, the {level_text(alpha)} interval is",
        f"   {short(slope)} ± {short(critical, 5)} × {short(se, 5)} = {figure(slope - critical * se, se)} to "
        f"{figure(slope + critical * se, se)}.",
    ]
    if fit.covariance.robust:
        lines.append(
            "Steps 8 and 9 are the classical ones. "
            f"The summary's standard errors are {fit.covariance.name}, and differ."
        )
    return Shown("\n".join(map(printable, lines)))


def _first_rows(frame: ModelFrame, features: list[int]) -> Array:
    """From a whole pass, since only that shows whether the rows are still the fit's."""
    return np.vstack(frame.reduce(lambda rows: [rows.floats[features, :_MOST_ROWS].T]))[:_MOST_ROWS]
