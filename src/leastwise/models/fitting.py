"""From a formula, a table and options to a `Fit` and the frame of its rows."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.learn import learn
from leastwise.design.masking import Mask
from leastwise.design.needs import predictor_needs, read_formula, select_for
from leastwise.errors import LeastwiseError, require_choice
from leastwise.formula import COMPARISONS, Formula, coefficient_position
from leastwise.models.bayes import fit_bayes
from leastwise.models.events import binary_outcome
from leastwise.models.fit import Fit, Options
from leastwise.models.logit import fit_logit
from leastwise.models.ols import fit_ols
from leastwise.models.sandwich import COVARIANCES
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Need, Source, Table
from leastwise.sources.gaps import refuse_gap_codes
from leastwise.sources.parallel import one_blas_thread

_SMALL_SOLVE = 300  # Columns, not counting the largest factor's.

Fitted: TypeAlias = tuple[Fit, ModelFrame]


def fit_table(model: str, texts: Sequence[str], table: Table, options: Options, exclude: Any = None) -> list[Fitted]:
    """A fit for each formula, from one reading of the table."""
    _require_valid(options)
    reserved = [name for name in (options.weights, options.cluster) if name]
    formulas = [read_formula(text, table, reserved) for text in texts]
    mask = Mask(options.weights, labels=(options.cluster,) if options.cluster else ())
    source = select_for(formulas, table, [need for formula in formulas for need in needs_of(model, formula, mask)])
    if exclude is not None:
        single = isinstance(exclude, str | tuple) and table.index is not None and exclude in table.index
        rows = [exclude] if single or isinstance(exclude, str) or not isinstance(exclude, Iterable) else list(exclude)
        mask = replace(mask, excluded=source.positions_of(rows))
    fitted = [fit_source(model, formula, source, mask, options) for formula in formulas]
    refuse_gap_codes(source, {name: ends for fit, _ in fitted for name, ends in fit.ranges.items()})
    return fitted


def needs_of(model: str, formula: Formula, mask: Mask) -> list[Need]:
    outcome = formula.outcome
    if model == "logit" and outcome.expression.kind not in ("column", *COMPARISONS):
        raise LeastwiseError(
            f"The outcome {outcome.label} must be a column with two values, or a comparison such as I(y > 0)."
        )
    labelled = model == "logit" and outcome.expression.kind == "column"
    return [
        *(Need(name, "labels" if labelled else "number") for name in outcome.columns),
        *predictor_needs(formula),
        *(Need(name, "number") for name in [mask.weights] if name),
        *(Need(name, "labels") for name in mask.labels),
    ]


def fit_source(model: str, formula: Formula, source: Source, mask: Mask, options: Options) -> Fitted:
    # BLAS's own threads gain little on a small solve, and then spin against the pool's in the next pass.
    columns = len(formula.terms) + sum(sorted(len(column.levels) for column in source.levels.values())[:-1])
    with one_blas_thread() if source.threaded and columns < _SMALL_SOLVE else nullcontext():
        return _fit(model, formula, source, mask, options)


def refit_without(fit: Fit, frame: ModelFrame, positions: Array) -> Fitted:
    mask = replace(frame.mask, excluded=np.union1d(frame.mask.excluded, positions))
    return fit_source(fit.model, fit.design.formula, frame.source, mask, fit.options)


def _fit(model: str, formula: Formula, source: Source, mask: Mask, options: Options) -> Fitted:
    if model == "logit":
        outcome, event = binary_outcome(formula, source, options.event)
        learned = learn(source, formula, mask, outcome, centre_outcome=False)
        return fit_logit(learned, replace(options, event=event)), learned.frame
    learned = learn(source, formula, mask, eliminate=model != "bayes")
    fit = fit_ols(learned, options)
    if model == "bayes":
        names = fit.design.names
        priors = {names[coefficient_position(name, names)]: prior for name, prior in options.priors.items()}
        fit = fit_bayes(fit, learned.frame, replace(options, priors=priors))
    return fit, learned.frame


def _require_valid(options: Options) -> None:
    for option, name in (("weights", options.weights), ("cluster", options.cluster)):
        if name is not None and not (isinstance(name, str) and name):
            raise LeastwiseError(
                f"{option} takes the name of one column, not a {type(name).__name__}. Add it to the data."
            )
    require_choice("cov", options.cov, COVARIANCES)
    if options.cluster and options.cov != "classical":
        raise LeastwiseError(f"cluster and cov={options.cov!r} each choose the standard errors. Give one of them.")
    if options.lags is not None:
        if options.cov != "HAC":
            raise LeastwiseError('lags belongs to Newey-West standard errors. Add cov="HAC", or drop lags.')
        if isinstance(options.lags, bool) or not isinstance(options.lags, int | np.integer) or options.lags < 0:
            raise LeastwiseError(f"lags must be a whole number, 0 or more, not {options.lags!r}.")
