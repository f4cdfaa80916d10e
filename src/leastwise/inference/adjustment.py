"""Why a coefficient changes when other terms are added: Gelbach's exact split of crude minus adjusted."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, warn
from leastwise.formula import Term, coefficient_position, term_label
from leastwise.inference.importance import terms_with
from leastwise.models.covariance import Columns, Covariance
from leastwise.models.estimates import Estimates
from leastwise.models.fit import Fit
from leastwise.models.sandwich import variance_of_totals
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.wording import listed


@dataclass(frozen=True)
class Split:
    name: str
    ends: Columns  # The crude coefficient, then the adjusted one.
    terms: list[str]
    shares: Columns


def _find(fit: Fit, variable: str) -> tuple[Term, int]:
    """The term, and the position among the design's columns of the coefficient meant."""
    design = fit.design
    alone = [term for term in design.formula.terms if len(term) == 1]
    named = [t for t in alone if t[0].label == variable] or [t for t in alone if t[0].columns == (variable,)]
    if named and len(span := design.terms[named[0]]) != 1:
        raise LeastwiseError(
            f"{variable} has {len(span)} coefficients. Name one: "
            f"{listed(design.names[span.start : span.stop], 4, 'or')}."
        )
    position = design.terms[named[0]].start if named else coefficient_position(variable, design.names)
    term = next(term for term, span in design.terms.items() if position in span)
    if not term or term == design.eliminated_term or not fit.coefficients.estimable[position]:
        raise LeastwiseError(
            f"{variable} is the intercept, aliased, or a level of a very large factor. Name another coefficient."
        )
    return term, next(at for at, column in enumerate(design.columns) if column.name == design.names[position])


def split_change(fit: Fit, frame: ModelFrame, variable: str, alpha: float) -> Split:
    design, solution = fit.design, fit.solution
    term, column = _find(fit, variable)
    others = [other for other in design.formula.terms if other and other != term]
    if not others:
        raise LeastwiseError(f"The model has no other term to adjust {variable} for. Add one to the formula.")
    if tied := [
        term_label(other)
        for other in others
        if {n for v in other for n in v.columns} & {n for v in term for n in v.columns}
    ]:
        warn(
            f"{variable} is also in {listed(tied)}, so its coefficient and these shares depend on where zero is. "
            "See effects()."
        )
    raw, one, y = rounded(fit.gram.raw), design.structure.one, design.structure.outcome
    by_level = None if fit.gram.by_level is None else rounded(fit.gram.by_level)

    # The user's columns as weights on the raw ones. The crude model's intercept takes up any constant in them.
    columns = design.to_raw(np.linalg.inv(design.uncentring))
    own = [column, *(at for at in design.columns_of([term]) if at != column and solution.kept[at])]
    crude = columns[:, own].copy()
    if design.structure.has_constant:
        columns[one] = crude[one] = 0
        if not design.constant[own].any():
            crude = np.column_stack([crude, np.eye(len(raw))[one]])
    inverse = np.linalg.inv(crude.T @ raw @ crude)
    probe = crude @ inverse[0]  # Its weighted product with any column is that column's crude coefficient.

    response = columns.T @ (raw @ probe)
    weights = np.insert(
        response[[bool(c.name) for c in design.columns]], design.level_place, _level_response(fit, by_level, probe)
    )
    coefficients = fit.coefficients
    weights[~coefficients.estimable] = 0
    shares = Estimates.stacked(
        [coefficients[_span(fit, other)].combined(weights[None, _span(fit, other)]) for other in others]
    )

    # Each share is also the crude coefficient of that term's part of the fit, and varies as such with the predictors.
    theta = solution.uncentred[:, 0]
    parts = np.column_stack(
        [np.eye(len(raw))[y], *(columns[:, at] @ theta[at] for at in (design.columns_of([t]) for t in others))]
    )
    totals, level_parts = raw @ parts, None
    if by_level is not None and design.eliminated_term:
        level_parts = np.outer(
            theta[len(solution.kept) :], [False, *(other == design.eliminated_term for other in others)]
        )
        totals += by_level.T @ level_parts
    residuals = parts - crude @ (inverse @ (crude.T @ totals))

    def scores(rows: Rows) -> Array:
        lever = rows.times(probe[:, None])[0] * (1 if rows.weights is None else rows.weights)
        return np.asarray(rows.times(residuals, level_parts) * lever)

    variances = variance_of_totals(fit, frame, scores) * fit.nobs / max(fit.nobs - len(inverse), 1)
    if fit.covariance.name == "classical":
        variances[0] = inverse[0, 0] * (residuals[:, 0] @ raw @ residuals[:, 0]) / (fit.nobs - len(inverse))
    adjusted = solution.dense_coefficients()[[column]]
    slope = float(probe @ totals[:, 0])
    ends = _table(
        fit, np.array([slope, adjusted.value[0]]), np.append(variances[0], fit.covariance.variance(adjusted)), alpha
    )
    table = _table(fit, shares.value, fit.covariance.variance(shares) + variances[1:], alpha)
    return Split(design.columns[column].name, ends, list(map(term_label, others)), table)


def leading_split(fit: Fit, frame: ModelFrame, alpha: float) -> Split | None:
    """For the first term that is one plain coefficient, since users write their question first."""
    if fit.model == "ols" and 1 < len(fit.design.formula.predictors) <= 50 and fit.dispersion > 0:
        for term, span in fit.design.terms.items():
            if len(term) == len(span) == 1 and all(terms_with(fit, name) == [term] for name in term[0].columns):
                with suppress(LeastwiseError):
                    return split_change(fit, frame, term[0].label, alpha)
    return None


def _span(fit: Fit, term: Term) -> slice:
    return slice(fit.design.terms[term].start, fit.design.terms[term].stop)


def _level_response(fit: Fit, by_level: Array | None, probe: Array) -> Array:
    design = fit.design
    if by_level is None:
        return np.zeros(0)
    return np.delete(
        by_level @ probe, [] if design.levels_are_means else design.factors[design.eliminated or 0].reference
    )


def _table(fit: Fit, values: Array, variances: Array, alpha: float) -> Columns:
    estimates = Estimates(values, np.sqrt(variances)[:, None], np.zeros((len(values), 0)))
    return Covariance("", fit.covariance.df, 1.0).table(estimates, alpha)
