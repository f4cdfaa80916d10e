"""Which variables matter most."""

from leastwise.formula import Term
from leastwise.inference.hypotheses import projection
from leastwise.models.fit import Fit
from leastwise.models.submodels import dropping, tested, without_levels


def terms_with(fit: Fit, name: str) -> list[Term]:
    return [term for term in fit.design.formula.terms if any(name in variable.columns for variable in term)]


def unique_shares(fit: Fit) -> dict[str, float]:
    """The share of the variation that is lost by leaving each column out altogether, the largest first.

    For a logistic fit it is a share of the null deviance, by the quadratic approximation.
    """
    design, solution, shares = fit.design, fit.solution, {}
    total = fit.measures["null_deviance"] if fit.model == "logit" else fit.measures["ssr"] + fit.measures["ess"]
    for name in design.formula.predictors:
        terms = terms_with(fit, name)
        if design.eliminated_term not in terms:
            shares[name] = projection(tested(solution, dropping(solution, design.columns_of(terms)))) / total
        elif fit.model == "logit":
            shares[name] = float("nan")
        else:
            shares[name] = max(without_levels(fit.gram, solution)[1] - fit.measures["ssr"], 0) / total
    return dict(sorted(shares.items(), key=lambda item: -item[1] if item[1] == item[1] else 0))
