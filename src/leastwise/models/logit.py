"""Logistic regression: which outcome is the event, a start for Newton's method, and who is to blame for separation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from leastwise.design.coding import level_key
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned
from leastwise.design.moments import Gram
from leastwise.errors import ConstantOutcomeError, LeastwiseError, Note, SeparationError, listed, quoted, suggestion
from leastwise.formula import Term, term_label
from leastwise.models.covariance import Covariance, joint_p
from leastwise.models.families import BINOMIAL
from leastwise.models.fit import Fit, Options, aliasing_notes, require_enough_rows
from leastwise.models.newton import Newton, Optimum, UnboundedError
from leastwise.models.ols import solve_reliably
from leastwise.models.sandwich import with_covariance
from leastwise.models.solution import Solution
from leastwise.models.solve import Solved
from leastwise.models.submodels import dropping, tested, without_levels
from leastwise.numerics.doubledouble import Array, rounded

_USUAL_PAIRS = ((0.0, 1.0), ("no", "yes"))
_MAX_SUSPECTS = 4


def code_outcome(name: str, levels: Sequence[str], present: Array, event: object) -> tuple[Array, str]:
    """The 0 or 1 that each level stands for, with NaN last for a missing one; and the event's label."""
    keys = [key.lower() if isinstance(key := level_key(level), str) else key for level in levels]
    labels = {key: level for key, level, found in reversed(list(zip(keys, levels, present))) if found}
    shown = listed([quoted(label) for label in reversed(labels.values())])
    if len(labels) != 2:
        advice = (
            "Make a column with two, or write a comparison such as I(y > 0)."
            if len(labels) > 2
            else "Check the rows used."
        )
        count = "is constant at" if len(labels) == 1 else f"has {len(labels):,} values:"
        raise LeastwiseError(f"A logistic model needs an outcome with two values, and {name} {count} {shown}. {advice}")
    if event is None:
        if (chosen := next((pair[1] for pair in _USUAL_PAIRS if labels.keys() == {*pair}), None)) is None:
            raise LeastwiseError(
                f"{name} has the values {shown}. Say which one to model with event= (--event on the command line)."
            )
    else:
        key = level_key(str(event).strip())
        chosen = key.lower() if isinstance(key, str) else key
        if chosen not in labels:
            raise LeastwiseError(
                f"event={event!r} is not a value of {name}. {suggestion(str(event), labels.values(), 'values')}"
            )
    return np.array([*(float(key == chosen) for key in keys), np.nan]), labels[chosen]


def fit_logit(learned: Learned, options: Options) -> Fit:
    frame, nobs = learned.frame, learned.census["kept"]
    design = frame.design
    require_enough_rows(design, learned.gram, nobs)
    linear, gram = solve_reliably(frame, learned.gram, 1e-9)
    one, y = design.structure.one, design.structure.outcome
    total, events = rounded(gram.raw)[one, [one, y]]
    if not 0 < events < total * (1 - 1e-14):
        raise ConstantOutcomeError(
            f"The outcome {design.formula.outcome.label} has one class in the rows used. Check them."
        )
    share = events / total if linear.spans_constant else 0.5
    null_deviance = -2 * (events * math.log(share) + (total - events) * math.log1p(-share))
    newton = Newton(frame, BINOMIAL, options.firth, gram.precise)
    try:
        optimum = _maximise(newton, linear, gram, null_deviance)
    except UnboundedError as error:
        raise SeparationError(_separation_message(newton, linear.solution, gram, error)) from None
    solution, deviance = optimum.solution, optimum.deviance
    rank = solution.total_rank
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
        "bic": deviance + math.log(nobs) * rank,
        "df_model": df_model,
        "events": float(events),
        "objective": optimum.objective,
    }
    notes = [*learned.notes, *aliasing_notes(solution)]
    if not options.firth and (rarer := min(events, total - events)) < 5 * df_model and not options.weights:
        notes.append(
            Note(
                f"The rarer outcome has only {rarer:.0f} rows for {df_model} slopes, "
                "so odds ratios may be exaggerated. firth=True reduces that bias."
            )
        )
    covariance = Covariance.classical(1.0, math.inf, solution.level_variance)
    fit = Fit(
        "logit",
        options,
        solution,
        covariance,
        optimum.gram,
        nobs,
        frame.source.size - nobs,
        measures,
        learned.ranges,
        tuple(notes),
    )
    return with_covariance(fit, frame, optimum.information.matrix)


def _maximise(newton: Newton, linear: Solved, gram: Gram, null_deviance: float) -> Optimum:
    """Start at the overall rate, and try the discriminant function, which is the answer for normal predictors."""
    solution, design = linear.solution, linear.solution.design
    total, events = rounded(gram.raw)[design.structure.one, [design.structure.one, design.structure.outcome]]
    share = events / total
    start = solution.point(math.log(share / (1 - share)) * design.constant, np.zeros(1))
    if newton.firth or not design.structure.has_constant:
        return newton.maximise(start)
    within = max(float(rounded(linear.rss)) / total, 0.3 * share * (1 - share))
    levels = None if solution.by_level is None else solution.by_level[:, 0] / within
    step = solution.point((rounded(solution.working)[:, 0] - share * design.constant) / within, levels)
    return newton.maximise(start, step, null_deviance)


def refit(
    newton: Newton, gram: Gram, start: Solution, hypotheses: Callable[[Solution], Array], levels: bool = True
) -> Optimum:
    """The best model that meets some testable hypotheses, with or without the eliminated factor."""
    if not levels:
        start = without_levels(gram, start)[0].point(0.0, None)
    rows = hypotheses(start)
    origin = start.point(0.0, np.zeros(1))
    return newton.within(lambda solution: tested(solution, rows)).maximise(origin)


def newton_for(fit: Fit, frame: ModelFrame) -> Newton:
    return Newton(frame, fit.family, fit.options.firth, fit.gram.precise)


def _separation_message(newton: Newton, solution: Solution, gram: Gram, error: UnboundedError) -> str:
    design, direction = solution.design, error.direction
    sizes = np.sqrt(design.to_working(rounded(gram.raw).diagonal()[:, None], absolute=True)[:, 0])
    pull = np.abs(rounded(direction.working)[:, 0]) * sizes
    by_term = {term: float(pull[design.columns_of([term])].max(initial=0)) for term in design.formula.terms if term}
    if direction.by_level is not None and design.eliminated_term:
        by_term[design.eliminated_term] = float(np.abs(direction.by_level[:, 0]).max() * sizes.max())
    suspects = sorted((t for t in by_term if by_term[t] > 1e-5 * max(by_term.values())), key=lambda t: -by_term[t])
    # Where the outcomes are split cleanly, innocent terms ride along. Keep the fewest that separate by themselves.
    for count in range(1, min(len(suspects), _MAX_SUSPECTS + 1)):
        if found := _separates(replace(newton), solution, gram, suspects[:count]):
            suspects, error = suspects[:count], found
            break
    kind, rows = ("Complete", "every row") if error.complete else ("Quasi-complete", "some rows")
    return (
        f"{kind} separation: "
        f"{listed([term_label(term) for term in suspects])} predicts the outcome perfectly in {rows}, "
        "so the likelihood has no maximum and the coefficients would be infinite. Pass firth=True (--firth on the "
        "command line) for finite estimates, merge rare levels, or remove the term."
    )


def _separates(newton: Newton, solution: Solution, gram: Gram, terms: list[Term]) -> UnboundedError | None:
    design = solution.design
    others = design.columns_of([term for term in design.formula.terms if term and term not in terms])
    try:
        refit(newton, gram, solution, lambda start: dropping(start, others), design.eliminated_term in (None, *terms))
    except UnboundedError as error:
        return error
    except LeastwiseError:
        pass
    return None
