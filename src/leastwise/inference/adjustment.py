"""Why a coefficient changes when other terms are added: each term's share of crude minus adjusted."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.engine.crude import Crude
from leastwise.engine.estimates import Estimates
from leastwise.errors import LeastwiseError, warn
from leastwise.formula import Term, coefficient_position, term_columns, term_label
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Columns, Covariance
from leastwise.wording import listed, provided


@dataclass(frozen=True)
class Split:
    name: str
    ends: Columns  # The crude coefficient, then the adjusted one.
    terms: list[str]
    shares: Columns


def adjusted_coefficient(fit: Fit, variable: str) -> tuple[Term, int]:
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
    if not term or term in fit.solution.groups.terms or not fit.coefficients.estimable[position]:
        raise LeastwiseError(
            f"{variable} is the intercept, aliased, or a level of a very large factor. Name another coefficient."
        )
    return term, next(at for at, column in enumerate(design.columns) if column.name == design.names[position])


def split_change(fit: Fit, frame: ModelFrame, variable: str, alpha: float) -> Split:
    """A share for each other term."""
    fit.require("sums of squares", "An adjustment")
    if fit.design.absorbs:
        raise LeastwiseError("An adjustment has no share for absorbed factors. Write them as terms, with C().")
    term, column = adjusted_coefficient(fit, variable)
    others = [other for other in fit.design.formula.terms if other and other != term]
    if not others:
        raise LeastwiseError(f"The model has no other term to adjust {variable} for. Add one to the formula.")
    if tied := [term_label(other) for other in others if term_columns(other) & term_columns(term)]:
        cause = f"{variable} is also in {listed(tied)}"
        warn(f"{cause}, so its coefficient and these shares depend on where zero is. See effects().")
    return _split(fit, frame, column, [[other] for other in others], alpha)


def can_split(fit: Fit) -> bool:
    return fit.can("sums of squares") and not fit.design.absorbs


def leading_split(fit: Fit, frame: ModelFrame, alpha: float) -> Split | None:
    """For the first term that is one plain coefficient, since users write their question first.

    Terms that share a column get one share, since their separate ones depend on where its zero is.
    """
    if not can_split(fit) or not 1 < len(fit.design.formula.predictors) <= 50 or not fit.dispersion > 0:
        return None
    groups = _connected([term for term in fit.design.formula.terms if term])
    for group in groups:
        if len(groups) > 1 and len(group) == len(group[0]) == len(fit.design.terms[group[0]]) == 1:
            with suppress(LeastwiseError):
                column = adjusted_coefficient(fit, term_label(group[0]))[1]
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


def _split(fit: Fit, frame: ModelFrame, column: int, sets: list[list[Term]], alpha: float) -> Split:
    """A share's variance is that of its coefficients, plus what sampling the predictors adds."""
    crude, adjusted = Crude(fit.solution, fit.gram, column), fit.solution.dense_coefficients()[[column]]
    shares, slope, df = crude.shares(fit.coefficients, sets), crude.slope(sets), max(fit.nobs - len(crude.inverse), 1)
    variances = fit.model.sandwich().variance_of_totals(fit, frame, slope.scores) * fit.nobs / df
    if not fit.covariance.robust:
        variances[0] = slope.squares / df
    ends = np.append(slope.value, adjusted.value), np.append(variances[0], fit.covariance.variance(adjusted))
    return Split(
        fit.design.columns[column].name,
        _table(fit, *ends, alpha),
        list(map(_group_label, sets)),
        _table(fit, shares.value, fit.covariance.variance(shares) + variances[1:], alpha),
    )


def _table(fit: Fit, values: Array, variances: Array, alpha: float) -> Columns:
    """Each value is taken as having an error of its own, on the fit's degrees of freedom."""
    errors = np.sqrt(np.maximum(variances, 0))[:, None]
    return Covariance.classical(1.0, fit.covariance.df).table(Estimates.sure(values, errors), alpha)
