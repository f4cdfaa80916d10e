"""Least squares: the fast pass, and one more only where its rounding would show."""

import math
from dataclasses import replace

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.errors import ConstantOutcomeError, Note
from leastwise.models.covariance import Covariance, joint_p
from leastwise.models.fit import Fit, Options, aliasing_notes, require_enough_rows
from leastwise.models.sandwich import with_covariance
from leastwise.models.solve import SUM_ROUNDING, Solved, solve
from leastwise.numerics.doubledouble import rounded

TOLERANCE = 2e-11
# On a small table the precise pass costs next to nothing, so more is asked of the fast one.
_SMALL_TOLERANCE, _SMALL_CELLS = 4e-13, 20_000
SATURATED = Note("There are as many coefficients as rows, so the fit is exact and no error can be estimated.", True)


def fit_ols(learned: Learned, options: Options) -> Fit:
    frame, nobs = learned.frame, learned.census["kept"]
    design = frame.design
    require_enough_rows(design, learned.gram, nobs)
    solved, gram = _solve_accurately(frame, learned.gram, nobs)
    solution, one, y = solved.solution, design.structure.one, design.structure.outcome
    label, df_resid = design.formula.outcome.label, nobs - solution.total_rank
    centred = gram.raw[y, y] - gram.raw[one, y] * gram.raw[one, y] / gram.raw[one, one]
    rounding = design.roundings[-1] ** 2 * rounded(gram.raw)[one, one] + 1e-29 * rounded(gram.raw)[y, y]
    if rounded(centred) <= rounding and (solved.spans_constant or not rounded(gram.raw)[y, y]):
        raise ConstantOutcomeError(
            f"The outcome {label} is constant in the {nobs:,} rows used, so there is nothing to explain. "
            "Check that it is the column you meant."
        )
    total = centred if solved.spans_constant else gram.raw[y, y]
    rss = 0.0 if solved.exact or not df_resid else float(rounded(solved.rss))
    df_model, tss = solution.total_rank - solved.spans_constant, float(rounded(total))
    explained = tss if not rss else max(float(rounded(total - solved.rss)), 0.0) if df_model else 0.0
    variance = rss / df_resid if df_resid else math.nan
    llf = (learned.log_weights - nobs * (math.log(2 * math.pi * rss / nobs) + 1)) / 2 if rss else math.nan
    measures = {
        "sigma": math.sqrt(variance),
        "rsquared": explained / tss,
        "rsquared_adj": 1 - variance / (tss / max(nobs - solved.spans_constant, 1)),
        "llf": llf,
        "aic": 2 * solution.total_rank - 2 * llf,
        "bic": math.log(nobs) * solution.total_rank - 2 * llf,
        "ssr": rss,
        "ess": explained,
        "df_model": df_model,
    }
    notes = [*learned.notes, *aliasing_notes(solution)]
    if not df_resid:
        notes.append(SATURATED)
    elif not rss:
        notes.append(
            Note(f"The fit is perfect: {label} is a function of the predictors, so tests have no meaning.", True)
        )
    if not solved.spans_constant:
        notes.append(Note("The model has no intercept, so R² is uncentred and cannot be compared with the usual one."))
    covariance = Covariance.classical(variance, df_resid or math.nan, solution.level_variance)
    fit = Fit(
        "ols",
        options,
        solution,
        covariance,
        gram,
        nobs,
        frame.source.size - nobs,
        measures,
        learned.ranges,
        tuple(notes),
    )
    fit = with_covariance(fit, frame, solved.matrix)
    statistic = (
        (explained / variance if fit.covariance is covariance else _robust_wald(fit, solved))
        if rss and df_model
        else math.nan
    )
    measures |= {"fvalue": statistic / max(df_model, 1), "f_pvalue": joint_p(statistic, df_model, fit.covariance.df)}
    return fit


def _robust_wald(fit: Fit, solved: Solved) -> float:
    """That every coefficient is zero, apart from a constant."""
    design, estimates = fit.design, fit.coefficients
    tested = np.flatnonzero(estimates.estimable)
    if not solved.spans_constant:
        return fit.covariance.wald(estimates[tested])
    if () in design.terms:
        return fit.covariance.wald(estimates[tested[1:]])
    # With no intercept, the constant is some combination of the columns: test all that is not along it.
    solution, size = fit.solution, len(design.columns)
    along = estimates.loading @ (rounded(solution.working)[:, solution.directions].T @ solved.matrix[:size, size])
    along[design.level_span] += (
        1 if design.eliminated is None else estimates.levels[design.level_span] @ (solution.level_variance != 0)
    )
    pivot = tested[np.abs(along[tested]).argmax()]
    others, base = tested[tested != pivot], estimates[np.full(len(tested) - 1, pivot)]
    ratio = along[others] / along[pivot]
    return fit.covariance.wald(estimates[others] - base.through(base.value * ratio, ratio))


def precise_gram(frame: ModelFrame) -> Gram:
    return frame.reduce(lambda rows: Moments.of(rows, rows.weights), precise=True).gram(frame.design)


def solve_reliably(frame: ModelFrame, gram: Gram, tolerance: float = TOLERANCE) -> tuple[Solved, Gram]:
    """Solve `gram`, or the precise pass if the columns are too nearly dependent for it."""
    solved = solve(gram, frame.design)
    if solved is None or (not gram.precise and SUM_ROUNDING * solved.inflation > tolerance):
        return solve_reliably(frame, precise_gram(frame))
    return solved, gram


def _solve_accurately(frame: ModelFrame, gram: Gram, nobs: int) -> tuple[Solved, Gram]:
    small = nobs * frame.design.raw_size <= _SMALL_CELLS
    tolerance = _SMALL_TOLERANCE if small else TOLERANCE
    solved, gram = solve_reliably(frame, gram, tolerance)
    if gram.precise:
        return solved, gram
    solution = solved.solution
    if SUM_ROUNDING * solved.cancelled < tolerance * solved.rss:
        table = solution.uncentred[: len(solution.kept)]
        se = np.sqrt(np.square(table[:, solution.directions]).sum(axis=1) * solved.rss / nobs)
        yardstick = np.maximum(np.abs(table[:, 0]), se)
        if (solved.coefficient_errors(nobs) <= tolerance * yardstick).all():
            return solved, gram
    if not small and solved.rss > 1e-9 * solved.cancelled:
        # The columns are sound and the outcome is closely fitted: regressing the residuals restores the digits.
        def residual_moments(rows: Rows) -> Moments:
            rows.features[rows.design.structure.outcome] -= solution.predictor(rows)
            return Moments.of(rows, rows.weights)

        design = frame.design
        if step := solve(frame.reduce(residual_moments).gram(design), design):
            return replace(solved, solution=step.solution.as_step_from(solution), rss=step.rss, exact=step.exact), gram
    return solve_reliably(frame, precise_gram(frame))
