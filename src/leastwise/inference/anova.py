"""What leaving terms out costs, and the table of tests by term."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from leastwise.design.coding import Factor, express
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.errors import require_choice, warn
from leastwise.formula import Term, term_label
from leastwise.inference.hypotheses import UNTESTABLE
from leastwise.models.covariance import Columns, joint_p
from leastwise.models.estimates import Estimates
from leastwise.models.fit import Fit
from leastwise.models.newton import Newton
from leastwise.models.solution import Solution
from leastwise.models.submodels import estimable_part, projection, tested, without_levels
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import indicators


@dataclass(frozen=True)
class Loss:
    """What leaving some terms out costs."""

    df: int
    deviance: float  # For least squares, the sum of squares.
    chi_square: float


def loss_without(fit: Fit, frame: Callable[[], ModelFrame], terms: Sequence[Term], coding: Array | None = None) -> Loss:
    """`coding` turns the coefficients into those whose terms are meant, if not these."""
    design, solution = fit.design, fit.solution
    if not terms:
        return Loss(0, 0.0, 0.0)
    wanted = (np.eye(len(design.columns)) if coding is None else coding)[design.columns_of(terms)]
    keeps_levels = design.eliminated_term is None or design.eliminated_term not in terms
    smaller, rss = (solution, 0.0) if keeps_levels else without_levels(fit.gram, solution)
    rows = estimable_part(smaller, wanted)
    df, classical = solution.total_rank - smaller.total_rank + len(rows), not fit.covariance.robust
    if not fit.binary:
        deviance = projection(tested(smaller, rows)) + (0 if keeps_levels else max(rss - fit.measures["ssr"], 0))
    elif classical:
        optimum = Newton.like(fit, frame()).maximise_given(smaller, rows)
        deviance = max(optimum.objective - fit.measures["objective"], 0)
    else:
        deviance = math.nan
    if classical:
        return Loss(df, deviance, deviance / fit.dispersion if fit.dispersion else math.nan)
    estimates = tested(solution, estimable_part(solution, wanted))
    if not keeps_levels:
        estimates = Estimates.stacked([estimates, _level_differences(solution)])
    return Loss(df, deviance, fit.covariance.wald(estimates) if len(estimates) == df else math.nan)


def _level_differences(solution: Solution) -> Estimates:
    assert solution.by_level is not None and solution.level_variance is not None
    codes = np.flatnonzero(solution.level_variance)
    table, levels = solution.by_level[codes], indicators(codes, len(solution.by_level))
    return Estimates.sure(table[:, 0], table[:, solution.directions], levels)


def anova(fit: Fit, frame: Callable[[], ModelFrame], kind: int) -> tuple[list[str], Columns]:
    require_choice("type", kind, (1, 2, 3))
    terms = [term for term in fit.design.formula.terms if term]
    coding = _sum_coding(fit.design) if kind == 3 else None
    loss = cache(lambda dropped: loss_without(fit, frame, dropped, coding))
    rows = []
    for at, term in enumerate(terms):
        # The terms that are left out on both sides of the comparison.
        absent = terms[at + 1 :] if kind == 1 else [other for other in terms if kind == 2 and {*term} < {*other}]
        with_term, without = loss(tuple(absent)), loss((term, *absent))
        df = without.df - with_term.df
        size = max(without.chi_square - with_term.chi_square, 0) if df else math.nan
        if df and math.isnan(size) and fit.dispersion > 0:
            warn(f"The test of {term_label(term)} {UNTESTABLE}")
        statistic = size if fit.binary else size / max(df, 1)
        deviance = max(without.deviance - with_term.deviance, 0) if df else 0.0
        rows.append((df, deviance, statistic, joint_p(size, df, fit.covariance.df)))
    name, measure = ("deviance", "deviance") if fit.binary else ("sum_sq", "ssr")
    rows.append((fit.df_resid, fit.measures[measure], math.nan, math.nan))
    return [*map(term_label, terms), "Residual"], dict(zip(("df", name, "statistic", "p"), map(np.array, zip(*rows))))


def _sum_coding(design: Design) -> Array:
    """The coefficients that Sum coding would give, from the actual ones. Type 3 tests are about those."""

    def sum_coded(factor: Factor) -> Factor:
        return Factor(replace(factor.variable, sum_coded=True, reference=None), factor.levels)

    factors = tuple(
        factor if at == design.eliminated else sum_coded(factor) for at, factor in enumerate(design.factors)
    )
    summed = replace(design, factors=factors, may_eliminate=design.eliminated is not None).columns
    coding = np.eye(len(design.columns))
    for numbers in {column.numbers for column in summed if column.contrasts}:
        same = [at for at, column in enumerate(summed) if column.numbers == numbers]
        targets = [design.columns[at].contrasts for at in same]
        coding[np.ix_(same, same)] = express(targets, [summed[at] for at in same], factors)
    return coding
