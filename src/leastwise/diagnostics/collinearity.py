"""The finding on overlap among variables. The powers of one count together, and interactions are left aside."""

from itertools import chain

import numpy as np

from leastwise.design.design import Design
from leastwise.diagnostics.findings import Finding
from leastwise.diagnostics.inflation import inflation_among
from leastwise.formula import Term, term_label
from leastwise.models.fit import Fit
from leastwise.wording import listed

_HIGH_INFLATION, _SOME_INFLATION = 10, 5
_PRECISE_ANYWAY = 10  # Standard errors from zero.

_Variables = dict[tuple[str, ...], list[Term]]  # The terms of each, by its columns.


def collinearity(fit: Fit) -> Finding:
    if aliased := _wholly_aliased(fit):
        return aliased
    variables = _variables(fit.design)
    inflation = _inflation(fit, variables)
    if not (high := [columns for columns in variables if inflation[columns] >= _SOME_INFLATION]):
        message = (
            f"The predictors are distinct enough (variance inflation at most {max(inflation.values(), default=1):.2g})."
        )
        return Finding("collinearity", "fine", message)
    worst, names = max(inflation.values()), tuple(chain(*high))
    seen = (
        f"{listed(names)} {'overlap' if len(names) > 1 else 'overlaps with the other predictors'} (variance "
        f"inflation up to {worst:,.0f}), which widens intervals up to {worst**0.5:.2g} times."
    )
    if not _vague(fit, variables, inflation):
        return Finding("collinearity", "minor", f"{seen} The intervals shown already allow for it.", None, names)
    result = (
        "Their separate effects are poorly known, though predictions are unharmed. "
        "Dropping one credits its effect to the rest."
    )
    return Finding("collinearity", "matters", f"{seen} {result}", _thinned(fit, variables), names)


def _wholly_aliased(fit: Fit) -> Finding | None:
    design, kept = fit.design, fit.solution.kept
    if kept.all():
        return None
    lost = [term for term in design.formula.terms if (own := design.columns_of([term])) and not kept[own].any()]
    if not lost:
        return None
    cause = "wholly determined by the other terms, so the data cannot tell their effects apart"
    return Finding(
        "collinearity", "matters", f"{listed(list(map(term_label, lost)))}: {cause}.", design.formula.without(lost)
    )


def _variables(design: Design) -> _Variables:
    found: _Variables = {}
    for term in design.formula.terms:
        if len(term) == 1 and term != design.eliminated_term:
            found.setdefault(term[0].columns, []).append(term)

    def is_interaction(columns: tuple[str, ...]) -> bool:
        return len(columns) > 1 and all((name,) in found for name in columns)

    return {columns: terms for columns, terms in found.items() if not is_interaction(columns)}


def _inflation(fit: Fit, variables: _Variables) -> dict[tuple[str, ...], float]:
    return dict(zip(variables, np.nan_to_num(inflation_among(fit.solution, list(variables.values())), nan=1)))


def _vague(fit: Fit, variables: _Variables, inflation: dict[tuple[str, ...], float]) -> list[tuple[str, ...]]:
    """The variables whose effect is both much inflated and poorly known."""
    dense = fit.solution.dense_coefficients()
    with np.errstate(all="ignore"):
        strength = np.nan_to_num(np.abs(dense.known) / fit.covariance.se(dense))
    return [
        columns
        for columns, terms in variables.items()
        if inflation[columns] >= _HIGH_INFLATION and strength[fit.design.columns_of(terms)].max() < _PRECISE_ANYWAY
    ]


def _thinned(fit: Fit, variables: _Variables) -> str:
    remaining = dict(variables)
    while len(remaining) > 1 and len(variables) - len(remaining) < 20:
        found = np.array(list(_inflation(fit, remaining).values()))
        if found.max() < _HIGH_INFLATION:
            break
        del remaining[list(remaining)[np.flatnonzero(found >= max(found.max() / 2, _HIGH_INFLATION))[-1]]]
    dropped = {term[0] for columns in variables.keys() - remaining.keys() for term in variables[columns]}
    return fit.design.formula.without([term for term in fit.design.formula.terms if dropped & {*term}])
