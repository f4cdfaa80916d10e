"""What only a fit shows about its smooths: whether they have knots enough, and how far rows repeat each other."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.model import Fitted
from leastwise.design.frame import ModelFrame
from leastwise.design.knots import FIRST_SIZE
from leastwise.design.rows import Rows
from leastwise.design.structure import MAX_COLUMNS
from leastwise.engine.curves import Curve, curves_of
from leastwise.formula import Formula, Variable
from leastwise.formula.parser import with_sizes
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_dots, totals_by
from leastwise.uncertainty.covariance import joint_p

_LOOKED_AT = 60_000  # Rows.
_VISIBLE_MISFIT = 0.1  # As a share of the curve's standard error.


def smooth_fit(fit_to: Callable[[Formula], Fitted], formula: Formula, is_dependent: bool, rows: int) -> Fitted:
    """Errors that go together pass for a curve, which then hides them. So those are measured from the smooth side."""
    fitted = fit_to(replace(formula, dependence=max(rows / 10, 1)) if is_dependent else formula)
    for _ in range(12):
        formula = fitted[0].design.formula
        if is_dependent and (dependence := _dependence(*fitted)) < 0.85 * formula.dependence:
            fitted = fit_to(replace(formula, dependence=dependence))
        elif richer := richer_formula(*fitted):
            fitted = fit_to(richer)
        else:
            break
    return fitted


def _dependence(fit: Fit, frame: ModelFrame) -> float:
    """By how much it multiplies the variance of a curve's smoothest shapes, at the most."""
    solution, sandwich = fit.solution, fit.model.sandwich()
    if not fit.scatter > 0 or solution.penalty is None:
        return 1.0
    middle = replace(sandwich, cov="CR1" if sandwich.clusters else sandwich.cov).estimate(fit, frame)[0].directions
    independent, found = np.eye(solution.rank) - solution.root.T @ solution.penalty @ solution.root, 1.0
    for curve in curves_of(fit.design):
        shapes = curve.hypotheses(solution, 4) @ solution.root
        ratios = row_dots(shapes @ middle, shapes) / np.maximum(row_dots(shapes @ independent, shapes), 1e-12)
        found = max(found, float(ratios.mean()) / fit.scatter)
    return found


def richer_formula(fit: Fit, frame: ModelFrame) -> Formula | None:
    """With twice the knots for each smooth that needs more and can have them; or None if none does."""
    formula, curves = fit.design.formula, curves_of(fit.design)
    room = min(fit.nobs // 3, MAX_COLUMNS // 4) - len(fit.design.columns)
    open_to_more = [
        variable
        for variable, size in formula.sizes
        if variable.basis
        and not variable.basis.size
        and size in (FIRST_SIZE, 39, 79)  # At any other, it has a knot at each value, or has all that it may.
        and (size + 1) * sum(curve.variable == variable for curve in curves) <= room
    ]
    if not open_to_more or not fit.scatter > 0:
        return None
    short = {curve.variable for curve in curves if curve.variable in open_to_more and _strains(fit, curve)}
    short |= {*_rippling(fit, frame, open_to_more)}
    sizes = tuple((variable, 2 * size + 1 if variable in short else size) for variable, size in formula.sizes)
    return with_sizes(formula, sizes) if short else None


def _strains(fit: Fit, curve: Curve) -> bool:
    """Whether its pieces are too long for how fast it bends, by enough to put the truth outside its bands."""
    solution, misfit = fit.solution, curve.spline.misfit
    gaps = np.abs(misfit @ solution.point.dense[curve.bends])
    at_knots = curve.spline.columns(curve.spline.knots)
    errors = np.linalg.norm((at_knots.T - at_knots.mean(axis=1))[1:-1] @ solution.root[curve.columns], axis=1)
    return bool((gaps > _VISIBLE_MISFIT * errors * math.sqrt(fit.scatter * fit.design.formula.dependence)).any())


def _rippling(fit: Fit, frame: ModelFrame, variables: Sequence[Variable]) -> list[Variable]:
    """Those along which the residuals rise and fall between the knots, in a way that the curve cannot even see."""
    edges = []
    for variable in variables:
        knots = fit.design.learned[variable.spline].knots  # type: ignore[index]
        edges.append(np.interp(np.arange(1, 4 * len(knots) - 4) / 4, np.arange(len(knots)), knots))

    def work(rows: Rows) -> tuple[Array, ...]:
        seen = fit.observe(rows)
        series = rows.repeated(np.array([seen.score, np.square(seen.score), fit.scatter * np.square(seen.roots)]))
        return tuple(
            totals_by(own.searchsorted(rows.evaluated(variable.expression)), series, len(own) + 1)
            for variable, own in zip(variables, edges)
        )

    def is_rippled(sums: Array, squares: Array, expected: Array) -> bool:
        variances = np.maximum(squares, expected)[used := expected > 0] * fit.design.formula.dependence
        return joint_p(float((np.square(sums[used]) / variances).sum()), int(used.sum()), math.inf) < 0.01

    found = frame.spaced(_LOOKED_AT, work)
    return [own for own, sums in zip(variables, found or ()) if is_rippled(*sums)]
