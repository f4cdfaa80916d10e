"""Which variables matter most."""

import numpy as np

from leastwise.formula import term_columns
from leastwise.models.fit import Fit
from leastwise.models.submodels import estimable_part, projection, tested, without_levels


def unique_shares(fit: Fit) -> dict[str, float]:
    """The share of the variation that is lost by leaving each column out altogether, the largest first.

    For a logistic fit it is a share of the null deviance, by the quadratic approximation.
    """
    design, solution, shares = fit.design, fit.solution, {}
    total = fit.measures["null_deviance"] if fit.binary else fit.measures["ssr"] + fit.measures["ess"]
    for name in design.formula.predictors:
        terms = design.formula.terms_with(name)
        others = term_columns(*terms) - {name}
        if any({*design.formula.terms_with(other)} <= {*terms} for other in others):
            shares[name] = float("nan")  # It cannot be left out without taking another variable along.
        elif design.eliminated_term not in terms:
            columns = design.columns_of(terms)
            rows, level = np.eye(len(design.columns))[columns], np.flatnonzero(design.constant[columns])
            if len(level):  # The factor stands in for the intercept, which stays: its levels become equal, not zero.
                rows[level] -= rows[level[0]].copy()
                rows = np.delete(rows, level[0], axis=0)
            shares[name] = projection(tested(solution, estimable_part(solution, rows))) / total
        elif fit.binary:
            shares[name] = float("nan")
        else:
            shares[name] = max(without_levels(fit.gram, solution)[1] - fit.measures["ssr"], 0) / total
    return dict(sorted(shares.items(), key=lambda item: -item[1] if item[1] == item[1] else 0))
