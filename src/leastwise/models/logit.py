"""Logistic regression: a start for Newton's method, and the measures of the fit."""

import math

from leastwise.design.learn import Learned
from leastwise.errors import ConstantOutcomeError, Note
from leastwise.models.covariance import Covariance, joint_p
from leastwise.models.fit import Fit, Options
from leastwise.models.newton import Newton, Optimum, UnboundedError
from leastwise.models.precision import solve_reliably
from leastwise.models.rank import require_enough_rows
from leastwise.models.sandwich import with_covariance
from leastwise.models.separation import separation_error
from leastwise.models.solution import Point
from leastwise.models.solve import Solved
from leastwise.numerics.doubledouble import rounded


def fit_logit(learned: Learned, options: Options) -> Fit:
    require_enough_rows(learned)
    frame, structure = learned.frame, learned.frame.design.structure
    linear, gram = solve_reliably(frame, learned.gram, 1e-9)
    total, events = rounded(gram.raw)[structure.one, [structure.one, structure.outcome]].tolist()
    if not 0 < events < total * (1 - 1e-14):
        label = structure.formula.outcome.label
        raise ConstantOutcomeError(f"The outcome {label} has one class in the rows used. Check them.")
    share = events / total if linear.spans_constant else 0.5
    null_deviance = -2 * (events * math.log(share) + (total - events) * math.log1p(-share))
    newton = Newton(frame, options.firth, gram.precise)
    try:
        optimum = _maximise(newton, linear, total, events / total, null_deviance)
    except UnboundedError as error:
        raise separation_error(newton, linear.solution, gram, error) from None
    solution, deviance, rank = optimum.solution, optimum.deviance, optimum.solution.total_rank
    df_model = rank - linear.spans_constant
    measures = {
        "deviance": deviance,
        "null_deviance": null_deviance,
        "llf": -deviance / 2,
        "llnull": -null_deviance / 2,
        "prsquared": 1 - deviance / null_deviance,
        "llr": null_deviance - deviance,
        "llr_pvalue": joint_p(null_deviance - deviance, df_model, math.inf),
        "aic": deviance + 2 * rank,
        "bic": deviance + math.log(learned.nobs) * rank,
        "df_model": df_model,
        "events": events,
        "objective": optimum.objective,
    }
    notes = []
    if not options.firth and not options.weights and (rarer := min(events, total - events)) < 5 * df_model:
        cause = f"The rarer outcome has only {rarer:.0f} rows for {df_model} slopes"
        notes.append(Note(f"{cause}, so odds ratios may be exaggerated. firth=True reduces that bias."))
    covariance = Covariance.classical(1.0, math.inf, solution.level_variance)
    fit = Fit.of("logit", options, learned, solution, covariance, optimum.gram, measures, notes)
    return with_covariance(fit, frame, optimum.information.matrix)


def _maximise(newton: Newton, linear: Solved, total: float, share: float, null_deviance: float) -> Optimum:
    """Start at the overall rate, and try the discriminant function, which is the answer for normal predictors."""
    solution, design = linear.solution, linear.solution.design
    constant = Point(design.constant)
    start = solution.at(constant * math.log(share / (1 - share)))
    if newton.firth or not design.structure.has_constant:
        return newton.maximise(start)
    within = max(float(rounded(linear.rss)) / total, 0.3 * share * (1 - share))
    return newton.maximise(start, (solution.point - constant * share) * (1 / within), null_deviance)
