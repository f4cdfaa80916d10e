"""Why a coefficient changes when other terms are added: Gelbach's exact split of crude minus adjusted.

A term's share is the sum, over its columns, of the column's coefficient in the whole model times the variable's
coefficient in the crude regression of that column.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, warn
from leastwise.formula import Term, coefficient_position, term_columns, term_label
from leastwise.models.covariance import Columns, Covariance
from leastwise.models.estimates import Estimates
from leastwise.models.fit import Fit
from leastwise.models.sandwich import variance_of_totals
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.wording import listed, provided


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
    """A share for each other term."""
    term, column = _find(fit, variable)
    others = [other for other in fit.design.formula.terms if other and other != term]
    if not others:
        raise LeastwiseError(f"The model has no other term to adjust {variable} for. Add one to the formula.")
    if tied := [term_label(other) for other in others if term_columns(other) & term_columns(term)]:
        cause = f"{variable} is also in {listed(tied)}"
        warn(f"{cause}, so its coefficient and these shares depend on where zero is. See effects().")
    return _split(fit, frame, column, [[other] for other in others], alpha)


def leading_split(fit: Fit, frame: ModelFrame, alpha: float) -> Split | None:
    """For the first term that is one plain coefficient, since users write their question first.

    Terms that share a column get one share, since their separate ones depend on where its zero is.
    """
    if fit.model != "ols" or not 1 < len(fit.design.formula.predictors) <= 50 or not fit.dispersion > 0:
        return None
    groups = _connected([term for term in fit.design.formula.terms if term])
    for group in groups:
        if len(groups) > 1 and len(group) == len(group[0]) == len(fit.design.terms[group[0]]) == 1:
            with suppress(LeastwiseError):
                column = _find(fit, term_label(group[0]))[1]
                return _split(fit, frame, column, [other for other in groups if other is not group], alpha)
    return None


def _connected(terms: list[Term]) -> list[list[Term]]:
    groups: list[list[Term]] = []
    for term in terms:
        touching = [group for group in groups if any(term_columns(term) & term_columns(other) for other in group)]
        joined = sorted([term, *chain(*touching)], key=terms.index)
        groups = [joined, *(group for group in groups if group not in touching)]
    return sorted(groups, key=lambda group: terms.index(group[0]))


def _group_label(group: list[Term]) -> str:
    columns = list(term_columns(*group))
    return term_label(group[0]) if len(group) == 1 else listed(columns, 3) + provided(columns[1:], " together")


class _Crude:
    """The model of one column's term alone, on the same rows. All that it holds is weights on the raw columns."""

    def __init__(self, fit: Fit, column: int) -> None:
        design, one = fit.design, fit.design.structure.one
        self.products = rounded(fit.gram.raw)
        self.columns = design.to_raw(np.linalg.inv(design.uncentring))  # The user's.
        siblings = design.columns_of([design.columns[column].term])
        own = [column, *(at for at in siblings if at != column and fit.solution.kept[at])]
        self.basis = self.columns[:, own].copy()
        if design.structure.has_constant:  # The crude model's intercept takes up any constant in the columns.
            self.columns[one] = self.basis[one] = 0
            if not design.constant[own].any():
                self.basis = np.column_stack([self.basis, np.eye(design.raw_size)[one]])
        self.inverse = np.linalg.inv(self.basis.T @ self.products @ self.basis)
        self.probe = self.basis @ self.inverse[0]  # A column's weighted product with it is its crude coefficient.


def _split(fit: Fit, frame: ModelFrame, column: int, groups: list[list[Term]], alpha: float) -> Split:
    crude, adjusted = _Crude(fit, column), fit.solution.dense_coefficients()[[column]]
    shares = _shares(fit, crude, groups)
    slope, variances = _crude_slope(fit, frame, crude, groups)
    ends = np.append(slope, adjusted.value), np.append(variances[0], fit.covariance.variance(adjusted))
    return Split(
        fit.design.columns[column].name,
        _table(fit, *ends, alpha),
        list(map(_group_label, groups)),
        _table(fit, shares.value, fit.covariance.variance(shares) + variances[1:], alpha),
    )


def _shares(fit: Fit, crude: _Crude, groups: list[list[Term]]) -> Estimates:
    """Each group's coefficients, times the crude coefficient of their columns."""
    design, coefficients = fit.design, fit.coefficients
    weights = (crude.columns.T @ (crude.products @ crude.probe))[[bool(column.name) for column in design.columns]]
    if fit.gram.by_level is not None:
        weights = np.insert(weights, design.level_place, (rounded(fit.gram.by_level) @ crude.probe)[design.level_codes])
    weights[~coefficients.estimable] = 0
    members = ([at for term in group for at in design.terms[term]] for group in groups)
    return Estimates.stacked([coefficients[own].combined(weights[None, own]) for own in members])


def _crude_slope(fit: Fit, frame: ModelFrame, crude: _Crude, groups: list[list[Term]]) -> tuple[float, Array]:
    """The crude coefficient; and its variance, then what sampling the predictors adds to each share's.

    A share is also the crude coefficient of that group's part of the fit, and varies as such.
    """
    design, theta = fit.design, fit.solution.uncentred[:, 0]
    outcome = np.eye(design.raw_size)[design.structure.outcome]
    parts = np.column_stack([outcome, *(crude.columns[:, at] @ theta[at] for at in map(design.columns_of, groups))])
    totals, level_parts = crude.products @ parts, None
    if fit.gram.by_level is not None:
        holders = [False, *(design.eliminated_term in group for group in groups)]
        level_parts = np.outer(theta[len(design.columns) :], holders)
        totals += rounded(fit.gram.by_level).T @ level_parts
    residuals, probe = parts - crude.basis @ (crude.inverse @ (crude.basis.T @ totals)), crude.probe

    def scores(rows: Rows) -> Array:
        return np.asarray(rows.times(residuals, level_parts) * rows.weighted(rows.times(probe[:, None])[0]))

    df = max(fit.nobs - len(crude.inverse), 1)
    variances = variance_of_totals(fit, frame, scores) * fit.nobs / df
    if not fit.covariance.robust:
        variances[0] = crude.inverse[0, 0] * (residuals[:, 0] @ crude.products @ residuals[:, 0]) / df
    return float(probe @ totals[:, 0]), variances


def _table(fit: Fit, values: Array, variances: Array, alpha: float) -> Columns:
    """Each value is taken as having an error of its own, on the fit's degrees of freedom."""
    errors = np.sqrt(np.maximum(variances, 0))[:, None]
    return Covariance.classical(1.0, fit.covariance.df, None).table(Estimates.sure(values, errors), alpha)
