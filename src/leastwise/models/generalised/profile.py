"""Profile-likelihood intervals: where holding a coefficient fixed costs a set amount of deviance."""

import math
from dataclasses import replace

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.engine.estimates import Estimates
from leastwise.engine.newton import Newton
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, warn
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Covariance
from leastwise.wording import provided


def profile_intervals(fit: Fit, newton: Newton, alpha: float) -> tuple[Array, Array]:
    if fit.covariance.robust:
        raise LeastwiseError(
            f'A profile interval would ignore the {fit.covariance.name} standard errors. Use method="wald".'
            + provided(not fit.model.cov and not fit.model.cluster, ' Or fit with cov="classical".')
        )
    design, critical = fit.design, Covariance.classical(1.0, math.inf).critical(alpha)
    if design.eliminated is not None:
        warn(f"The levels of {design.eliminated_factor.variable.label} are too many to profile, and are NaN.")
    ends = np.full((2, len(design.names)), np.nan)
    for at, column in enumerate(design.columns):
        if column.name and fit.solution.kept[at]:
            ends[:, design.names.index(column.name)] = [_end(fit, newton, at, side * critical) for side in (-1, 1)]
    return ends[0], ends[1]


def _end(fit: Fit, newton: Newton, column: int, target: float) -> float:
    """Secant steps on the signed root of the deviance, which is nearly straight in the coefficient."""
    estimate = fit.solution.dense_coefficients()[[column]]
    centre, se = float(estimate.value[0]), float(fit.covariance.se(estimate)[0])
    start, previous, offset = fit.solution, (0.0, 0.0), target * se
    for _ in range(40):

        def held(solution: Solution, value: float = centre + offset) -> Estimates:
            found = solution.dense_coefficients()[[column]]
            return replace(found, value=found.value - value)

        optimum = newton.within(held).maximise(start)
        root = math.copysign(math.sqrt(max(optimum.objective - fit.measures["objective"], 0) / fit.dispersion), target)
        slope = (root - previous[1]) / (offset - previous[0])
        better = offset + (target - root) / slope if slope > 0 else 2 * offset
        if abs(root - target) < 1e-6 or (abs(root - target) < 1e-4 and not previous[0]):
            return centre + better
        start, previous = optimum.solution, (offset, root)
        offset = offset * min(max(better / offset, 0.25), 3)
    return math.nan
