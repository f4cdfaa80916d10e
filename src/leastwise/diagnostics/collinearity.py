"""The finding on overlap among variables. The powers of one count together, and interactions are left aside."""

from itertools import chain

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.diagnostics.findings import STRONG, Finding
from leastwise.diagnostics.inflation import inflation_among
from leastwise.engine.submodels import dropping, projection
from leastwise.formula import Term, term_label
from leastwise.inference.anova import tested_in_all
from leastwise.uncertainty.covariance import joint_p
from leastwise.wording import listed, significant

_HIGH_INFLATION, _SOME_INFLATION = 10, 5
_PRECISE_ANYWAY = 10  # Standard errors from zero.
_CHEAP = 0.01  # The share by which leaving variables out may raise the unexplained variation, if it does so at all.
_MOST_DROPPED = 20

_Variables = dict[tuple[str, ...], list[Term]]  # The terms of each, by its columns.


def collinearity(fit: Fit) -> Finding:
    if aliased := _wholly_aliased(fit):
        return aliased
    variables = _variables(fit)
    inflation = _inflation(fit, variables)
    if not (high := [columns for columns in variables if inflation[columns] >= _SOME_INFLATION]):
        message = (
            "The predictors are distinct enough (variance inflation at most "
            f"{significant(max(inflation.values(), default=1))})."
        )
        return Finding("collinearity", "fine", message)
    worst, names = max(inflation.values()), tuple(chain(*high))
    seen = (
        f"{listed(names)} {'overlap' if len(names) > 1 else 'overlaps with the other predictors'} (variance "
        f"inflation up to {worst:,.0f}), which widens intervals up to {significant(worst**0.5)} times."
    )
    if not (vague := _vague(fit, variables, inflation)):
        return Finding("collinearity", "minor", f"{seen} The intervals shown already allow for it.", None, names)
    result = "Their separate effects are poorly known, though the overlap does predictions no harm."
    if not fit.dispersion > 0:
        return Finding(
            "collinearity", "matters", f"{seen} {result}", "Collect more rows, or leave one of them out.", names
        )
    if not (dropped := _dispensable(fit, variables, vague, inflation)):
        advice = "The fit needs them all, so keep them, and read their effects together rather than one by one."
        return Finding("collinearity", "matters", f"{seen} {result}", advice, names)
    columns = listed(list(chain(*dropped)))
    result += f" Leaving out {columns} costs the fit little, and credits that effect to the rest."
    return Finding(
        "collinearity",
        "matters",
        f"{seen} {result}",
        fit.design.formula.without(_terms_of(fit, variables, dropped)),
        names,
    )


def _wholly_aliased(fit: Fit) -> Finding | None:
    design, kept = fit.design, fit.solution.kept
    if kept.all():
        return None
    lost = [
        term for term in design.formula.terms if term and (own := design.columns_of([term])) and not kept[own].any()
    ]
    if not lost:
        return None
    cause = "wholly determined by the other terms, so the data cannot tell their effects apart"
    return Finding(
        "collinearity", "matters", f"{listed(list(map(term_label, lost)))}: {cause}.", design.formula.without(lost)
    )


def _variables(fit: Fit) -> _Variables:
    found: _Variables = {}
    for term in fit.design.formula.terms:
        if len(term) == 1 and term not in fit.solution.groups.terms:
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


def _dispensable(
    fit: Fit, variables: _Variables, vague: list[tuple[str, ...]], inflation: dict[tuple[str, ...], float]
) -> list[tuple[str, ...]]:
    """Those of the vague variables that can go, the least missed first, until the rest are distinct enough."""

    def cost(dropped: list[tuple[str, ...]]) -> tuple[float, int]:
        """A chi-square, and its degrees of freedom."""
        hypotheses = dropping(fit.solution, fit.design.columns_of(_terms_of(fit, variables, dropped)))
        return projection(tested_in_all(fit, hypotheses)) / (fit.scatter or 1), len(hypotheses) * len(fit.solutions)

    dropped: list[tuple[str, ...]] = []
    for columns in sorted(vague, key=lambda columns: cost([columns]))[:_MOST_DROPPED]:
        if inflation[columns] >= _HIGH_INFLATION:
            size, df = cost([*dropped, columns])
            if size < _CHEAP * fit.nobs or joint_p(size, df, fit.covariance.df) > STRONG:
                dropped.append(columns)
                inflation = _inflation(fit, {key: terms for key, terms in variables.items() if key not in dropped})
    return dropped


def _terms_of(fit: Fit, variables: _Variables, chosen: list[tuple[str, ...]]) -> list[Term]:
    """With the interactions that they are in."""
    own = {term[0] for columns in chosen for term in variables[columns]}
    return [term for term in fit.design.formula.terms if own & {*term}]
