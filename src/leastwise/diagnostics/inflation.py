"""Variance inflation, generalised to terms of several columns (Fox and Monette)."""

from collections.abc import Sequence

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.engine.solution import Solution
from leastwise.engine.submodels import without_groups
from leastwise.formula import Term
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.elimination import row_triangle


def _log_volume(rows: Array) -> float:
    """The log determinant of `rows @ rows.T`."""
    return float(2 * np.log(np.abs(row_triangle(rows).diagonal())).sum()) if len(rows) else 0.0


def _slopes(solution: Solution, centred: bool) -> tuple[list[Term], Array]:
    """The term of each slope, and a root of the slopes' cross-products, which their covariance is the inverse of."""
    columns, slopes = solution.design.columns, solution.slopes
    gradient = (rounded(solution.table) if centred else solution.uncentred)[slopes, solution.directions]
    norms = np.linalg.norm(gradient, axis=1, keepdims=True)
    return [columns[at].term for at in slopes], np.linalg.inv(row_triangle(gradient / norms).T) / norms


def inflation_by_term(fit: Fit) -> dict[Term, float]:
    solution, grouped = fit.solution, fit.solution.groups.terms
    terms, products = _slopes(solution, centred=False)
    covariance = np.linalg.inv(products).T if terms else products
    apart = products
    if grouped and terms:
        smaller = without_groups(fit.gram, solution)[0]
        apart = _slopes(smaller, centred=False)[1][solution.kept[smaller.slopes]]
    found = {}
    for term in filter(None, fit.design.formula.terms):
        own = [at for at, other in enumerate(terms) if other == term or term in grouped]
        log = _log_volume(covariance[own]) + _log_volume(apart[own])
        found[term] = float(np.exp(min(log, 709))) if own or term in grouped else np.nan
    return found


def inflation_among(solution: Solution, groups: Sequence[Sequence[Term]]) -> list[float]:
    """Of each group of terms by the other groups alone, for one column's worth of it."""
    terms, products = _slopes(solution, centred=True)
    group_of = {term: at for at, group in enumerate(groups) for term in group}
    owners = np.array([group_of.get(term, -1) for term in terms], int)
    products, owners = products[owners >= 0], owners[owners >= 0]
    if not len(owners):
        return [np.nan] * len(groups)
    products = row_triangle(products / np.linalg.norm(products, axis=1, keepdims=True))
    covariance = np.linalg.inv(products).T
    logs = [
        (_log_volume(products[owners == at]) + _log_volume(covariance[owners == at]), (owners == at).sum())
        for at in range(len(groups))
    ]
    return [float(np.exp(log / size)) if size else np.nan for log, size in logs]
