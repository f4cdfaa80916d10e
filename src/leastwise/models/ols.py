"""Least squares, and the measures of its fit."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leastwise.design.learn import Learned
from leastwise.design.moments import Gram
from leastwise.errors import ConstantOutcomeError, Note
from leastwise.models.covariance import Covariance, joint_p
from leastwise.models.fit import Fit, Options
from leastwise.models.precision import solve_accurately
from leastwise.models.rank import require_enough_rows
from leastwise.models.sandwich import with_covariance
from leastwise.models.solve import Solved
from leastwise.numerics.doubledouble import Real, rounded

SATURATED = Note("There are as many coefficients as rows, so the fit is exact and no error can be estimated.", True)


def fit_ols(learned: Learned, options: Options) -> Fit:
    require_enough_rows(learned)
    solved, gram = solve_accurately(learned.frame, learned.gram, learned.nobs)
    solution, df_resid = solved.solution, learned.nobs - solved.solution.total_rank
    measures = _measures(learned, solved, _total_squares(learned, solved, gram))
    rss, df_model = measures["ssr"], int(measures["df_model"])
    variance = rss / df_resid if df_resid else math.nan
    classical = Covariance.classical(variance, df_resid or math.nan, solution.level_variance)
    fit = Fit.of("ols", options, learned, solution, classical, gram, measures, _notes(solved, df_resid, rss))
    fit = with_covariance(fit, learned.frame, solved.matrix)
    wald = math.nan
    if rss and df_model:
        wald = _robust_wald(fit, solved) if fit.covariance.robust else measures["ess"] / variance
    test = {"fvalue": wald / max(df_model, 1), "f_pvalue": joint_p(wald, df_model, fit.covariance.df)}
    return replace(fit, measures=measures | test)


def _total_squares(learned: Learned, solved: Solved, gram: Gram) -> Real:
    """What there is to explain: around the mean if the columns span a constant, and otherwise around zero."""
    design, raw = learned.frame.design, gram.raw
    one, y = design.structure.one, design.structure.outcome
    around_mean = raw[y, y] - raw[one, y] * raw[one, y] / raw[one, one]
    rounding = design.roundings[-1] ** 2 * rounded(raw)[one, one] + 1e-29 * rounded(raw)[y, y]
    if rounded(around_mean) <= rounding and (solved.spans_constant or not rounded(raw)[y, y]):
        raise ConstantOutcomeError(
            f"The outcome {design.formula.outcome.label} is constant in the {learned.nobs:,} rows used, "
            "so there is nothing to explain. Check that it is the column you meant."
        )
    return around_mean if solved.spans_constant else raw[y, y]


def _measures(learned: Learned, solved: Solved, total: Real) -> dict[str, float]:
    nobs, rank, tss = learned.nobs, solved.solution.total_rank, float(rounded(total))
    df_model, df_resid = rank - solved.spans_constant, nobs - rank
    rss = 0.0 if solved.exact or not df_resid else float(rounded(solved.rss))
    explained, llf = tss, math.nan
    if rss:
        explained = max(float(rounded(total - solved.rss)), 0.0) if df_model else 0.0
        llf = (learned.log_weights - nobs * (math.log(2 * math.pi * rss / nobs) + 1)) / 2
    variance = rss / df_resid if df_resid else math.nan
    return {
        "sigma": math.sqrt(variance),
        "rsquared": explained / tss,
        "rsquared_adj": 1 - variance / (tss / max(nobs - solved.spans_constant, 1)),
        "llf": llf,
        "aic": 2 * rank - 2 * llf,
        "bic": math.log(nobs) * rank - 2 * llf,
        "ssr": rss,
        "ess": explained,
        "df_model": df_model,
    }


def _notes(solved: Solved, df_resid: int, rss: float) -> Iterator[Note]:
    if not df_resid:
        yield SATURATED
    elif not rss:
        label = solved.solution.design.formula.outcome.label
        text = f"The fit is perfect: {label} is a function of the predictors, so tests have no meaning."
        yield Note(text, serious=True)
    if not solved.spans_constant:
        yield Note("The model has no intercept, so R² is uncentred and cannot be compared with the usual one.")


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
    along = estimates.loading @ (solution.root.T @ solved.matrix[:size, size])
    if solution.level_variance is not None:
        along[design.level_span] += estimates.levels[design.level_span] @ (solution.level_variance != 0)
    pivot = tested[np.abs(along[tested]).argmax()]
    others, base = tested[tested != pivot], estimates[np.full(len(tested) - 1, pivot)]
    ratio = along[others] / along[pivot]
    return fit.covariance.wald(estimates[others] - base.scaled(ratio))
