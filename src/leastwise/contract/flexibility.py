"""Whether a fit's smooths have knots enough to follow the data."""

import math
from collections.abc import Sequence

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.design.knots import FIRST_SIZE
from leastwise.design.rows import Rows
from leastwise.design.structure import MAX_COLUMNS
from leastwise.engine.curves import Curve, curves_of
from leastwise.formula import Formula, Variable
from leastwise.formula.parser import with_sizes
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import totals_by
from leastwise.uncertainty.covariance import joint_p

_LOOKED_AT = 60_000  # Rows.
_VISIBLE_MISFIT = 0.1  # As a share of the curve's standard error.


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
    return bool((gaps > _VISIBLE_MISFIT * errors * math.sqrt(fit.scatter)).any())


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
        variances = np.maximum(squares, expected)[used := expected > 0]
        return joint_p(float((np.square(sums[used]) / variances).sum()), int(used.sum()), math.inf) < 0.01

    found = frame.spaced(_LOOKED_AT, work)
    return [own for own, sums in zip(variables, found or ()) if is_rippled(*sums)]
