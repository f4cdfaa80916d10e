"""What leaving terms out costs: the table of tests by term, and which variables matter most."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.engine.curves import Curve, hypotheses_on
from leastwise.engine.estimates import Estimates
from leastwise.engine.solution import Solution
from leastwise.engine.submodels import estimable_part, group_differences, projection, tested, without_groups
from leastwise.errors import require_choice, warn
from leastwise.formula import Term, term_columns, term_label
from leastwise.inference.hypotheses import UNTESTABLE
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Columns, Covariance, JointTest, joint_p


@dataclass(frozen=True)
class Loss:
    """What leaving some terms out costs."""

    df: int
    deviance: float  # For least squares, the sum of squares.
    chi_square: float
    estimates: Estimates | None = None  # What is tested, if that is by Wald's test.

    def beyond(self, smaller: "Loss", covariance: Covariance) -> JointTest:
        """The test of what these terms add to the `smaller` set's loss."""
        df, ours, theirs = self.df - smaller.df, self.estimates, smaller.estimates
        size = max(self.chi_square - smaller.chi_square, 0) if df else math.nan
        if ours is None or math.isnan(size) or type(covariance) is Covariance:
            return JointTest(size, df, covariance.df)
        if theirs is not None:  # The combinations that are uncorrelated with the others.
            across = covariance.matrix(Estimates.stacked([theirs, ours]))[: len(theirs), len(theirs) :]
            ours = ours.combined(np.linalg.svd(across)[2][len(theirs) :])
        return covariance.test(ours)


def loss_without(fit: Fit, frame: Callable[[], ModelFrame], terms: Sequence[Term], coding: Array | None = None) -> Loss:
    """`coding` turns the coefficients into those whose terms are meant, if not these."""
    design, solution = fit.design, fit.solution
    if not terms:
        return Loss(0, 0.0, 0.0)
    wanted = hypotheses_on(solution, terms, np.eye(len(design.columns)) if coding is None else coding)
    smaller, rss = _without(fit, terms)
    rows = estimable_part(smaller, wanted)
    df, deviance = solution.total_rank - smaller.total_rank + len(rows) * len(fit.solutions), math.nan
    if not fit.tests_by_wald or fit.can("sums of squares"):
        deviance = fit.loss_from(frame, smaller, rows, rss)
    if not fit.tests_by_wald:
        return Loss(df, deviance, deviance / fit.dispersion if fit.dispersion else math.nan)
    estimates = tested_in_all(fit, estimable_part(solution, wanted))
    if smaller is not solution:
        estimates = Estimates.stacked([estimates, group_differences(solution)])
    return Loss(df, deviance, fit.covariance.wald(estimates) if len(estimates) == df else math.nan, estimates)


def _without(fit: Fit, terms: Sequence[Term]) -> tuple[Solution, float]:
    """The solution; or, if its groups are among the terms, that without them and its residual sum of squares."""
    if {*terms} & {*fit.solution.groups.terms}:
        return without_groups(fit.gram, fit.solution)
    return fit.solution, math.nan


def curve_test(fit: Fit, curves: Sequence[Curve]) -> JointTest:
    """Of some smooth curves being flat."""
    hypotheses = np.vstack([curve.hypotheses(fit.solution) for curve in curves])
    return fit.covariance.test(tested(fit.solution, hypotheses))


def tested_in_all(fit: Fit, hypotheses: Array) -> Estimates:
    """Testable hypotheses about the columns, in each linear predictor."""
    return Estimates.stacked([tested(solution, hypotheses) for solution in fit.solutions])


def unique_shares(fit: Fit) -> dict[str, float]:
    """The share of the null deviance that is lost by leaving each column out altogether, the largest first.

    It is exact for least squares, and otherwise by the quadratic approximation.
    """
    design, shares, total = fit.design, {}, (fit.null_deviance if fit.tells_shares else 1.0) or math.nan
    for name in design.formula.predictors:
        terms = design.formula.terms_with(name)
        others = term_columns(*terms) - {name}
        if any({*design.formula.terms_with(other)} <= {*terms} for other in others):
            shares[name] = math.nan  # It cannot be left out without taking another variable along.
        elif not {*terms} & {*fit.solution.groups.terms}:
            columns = design.columns_of(terms)
            rows, level = np.eye(len(design.columns))[columns], np.flatnonzero(design.constant[columns])
            if len(level):  # The factor stands in for the intercept, which stays: its levels become equal, not zero.
                rows[level] -= rows[level[0]].copy()
                rows = np.delete(rows, level[0], axis=0)
            shares[name] = projection(tested_in_all(fit, estimable_part(fit.solution, rows))) / total
        else:
            exact = fit.can("sums of squares")
            shares[name] = max(_without(fit, terms)[1] - fit.deviance, 0) / total if exact else math.nan
    return dict(sorted(shares.items(), key=lambda item: -item[1] if item[1] == item[1] else 0))


def ranked_predictors(fit: Fit) -> list[str]:
    return list(unique_shares(fit.data_alone)) if fit.ranking is None else fit.ranking


def anova(fit: Fit, frame: Callable[[], ModelFrame], kind: int) -> tuple[list[str], Columns]:
    fit.require("tests", "anova")
    require_choice("type", kind, (1, 2, 3))
    terms = [term for term in fit.design.formula.terms if term]
    coding = fit.design.sum_coding() if kind == 3 else None
    loss = cache(lambda dropped: loss_without(fit, frame, dropped, coding))
    rows: list[tuple[float, ...]] = []
    for at, term in enumerate(terms):
        # The terms that are left out on both sides of the comparison.
        absent = terms[at + 1 :] if kind == 1 else [other for other in terms if kind == 2 and {*term} < {*other}]
        with_term, without = loss(tuple(absent)), loss((term, *absent))
        size, df, df_resid = without.beyond(with_term, fit.covariance)
        if df and math.isnan(size) and fit.dispersion > 0:
            warn(f"The test of {term_label(term)} {UNTESTABLE}")
        statistic = size / max(df, 1) if fit.estimates_dispersion else size
        deviance = max(without.deviance - with_term.deviance, 0) if df else 0.0
        rows.append((df, deviance, statistic, joint_p(size, df, df_resid), df_resid))
    name = "sum_sq" if fit.can("sums of squares") else "deviance"
    rows.append((fit.df_resid, fit.deviance, math.nan, math.nan, math.nan))
    headings = ("df", name, "statistic", "p", *["df_resid"] * fit.covariance.has_own_df)
    columns = dict(zip(headings, map(np.array, zip(*rows))))
    if name == "sum_sq":
        with np.errstate(invalid="ignore"):
            columns["partial_eta_sq"] = np.append(columns[name][:-1] / (columns[name][:-1] + fit.deviance), math.nan)
    return [*map(term_label, terms), "Residual"], columns
