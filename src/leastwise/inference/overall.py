"""Wald's test that a model does no better than a constant, or than its absorbed factors alone."""

import math

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.engine.curves import hypotheses_on
from leastwise.engine.estimates import Estimates
from leastwise.engine.solution import Solution
from leastwise.engine.submodels import estimable_part, tested
from leastwise.numerics.doubledouble import rounded
from leastwise.uncertainty.covariance import JointTest


def overall_test(fit: Fit, spans_constant: bool) -> JointTest:
    if fit.solution.penalty is not None:
        terms = [term for term in fit.design.formula.terms if term]
        wanted = hypotheses_on(fit.solution, terms, np.eye(len(fit.design.columns)))
        whole = () in fit.design.terms and not fit.solution.groups.terms
        found = fit.covariance.test(tested(fit.solution, estimable_part(fit.solution, wanted)))
        return found if whole else found._replace(chi_square=math.nan)
    return fit.covariance.test(Estimates.stacked([_slopes(fit, own, spans_constant) for own in fit.solutions]))


def _slopes(fit: Fit, solution: Solution, spans_constant: bool) -> Estimates:
    design, estimates = solution.design, solution.coefficients()
    tested = np.flatnonzero(estimates.estimable)
    if not spans_constant or design.absorbs:
        return estimates[tested]
    if () in design.terms:
        return estimates[tested[1:]]
    # With no intercept, the constant is some combination of the columns: test all that is not along it.
    if design.structure.has_constant:
        along = design.constant
    else:
        along = solution.root @ (solution.root.T @ design.to_working(rounded(fit.gram.raw)[:, design.structure.one]))
    along = design.with_levels(design.uncentring @ along)
    pivot = tested[np.abs(along[tested]).argmax()]
    others, base = tested[tested != pivot], estimates[np.full(len(tested) - 1, pivot)]
    return estimates[others] - base.scaled(along[others] / along[pivot])
