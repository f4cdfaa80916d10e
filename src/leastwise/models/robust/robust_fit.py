"""What the fits that bound each row's pull have in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned, learn
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.engine.observed import Observed, projected
from leastwise.engine.precision import solve_reliably
from leastwise.engine.rank import require_enough_rows
from leastwise.engine.solution import Solution
from leastwise.engine.solve import Solved
from leastwise.errors import ConstantOutcomeError, LeastwiseError
from leastwise.formula import Formula
from leastwise.inference.overall import overall_test
from leastwise.models.ols import AmountFit, F
from leastwise.numerics.doubledouble import Array
from leastwise.present.text import figure
from leastwise.sources import Source
from leastwise.wording import df_text, p_text


@dataclass(frozen=True, kw_only=True)
class RobustFit(AmountFit):
    """Its directions are those of least squares, and each row's score is scaled to act as a residual does there.

    So the checks, and the middle of any sandwich, are those of least squares on such residuals.
    """

    tells_shares = False

    @abstractmethod
    def pull(self, rows: Rows, residuals: Array, predictor: Array) -> Array:
        """The slope of each row's loss, over the loss's mean curvature."""

    def observe(self, rows: Rows, leverages: bool = False) -> Observed:
        table = projected(rows, self.solution, leverages)
        residuals = rows.outcome - table[0]
        pull = self.pull(rows, residuals, table[0])
        return Observed.of(rows, self.solution, table, table[0], residuals, pull, rows.ones)

    def with_curvature(self, curvature: Array) -> Self:
        """With errors that allow for a `curvature` that differs from row to row. Were it even, it would be I."""
        middle, inverse = self.covariance.directions, np.linalg.inv(curvature)
        return replace(self, covariance=replace(self.covariance, directions=np.dot(inverse, middle) @ inverse))

    @property
    def dispersion(self) -> float:
        return self.measures["pull_variance"]

    @property
    def tests_by_wald(self) -> bool:
        return True

    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        return math.nan

    def test_line(self) -> Iterator[str]:
        m = self.measures
        if m["fvalue"] >= 0:
            df = df_text(m.get("f_df", self.covariance.df))
            yield f"Wald test F({m['df_model']}, {df}) = {figure(m['fvalue'], None, 4)}, {p_text(m['f_pvalue'])}"


def least_squares_start(source: Source, formula: Formula, mask: Mask) -> tuple[Learned, Solved]:
    """The outcome is not centred, since a wild one could set the centre and so cost the others their digits."""
    learned = learn(source, formula, mask, eliminate=False, centre_outcome=False)
    require_enough_rows(learned)
    solved, gram = solve_reliably(learned.frame, learned.gram, 1e-7)
    label = formula.outcome.label
    if len({*learned.ranges.get(label, (0, 1))}) == 1:
        raise ConstantOutcomeError(f"The outcome {label} is constant in the rows used. Check the column.")
    if learned.nobs <= solved.solution.rank or not solved.solution.rank:
        raise LeastwiseError("The model needs a column that varies, and more rows than coefficients. Change its terms.")
    return replace(learned, gram=gram), solved


def with_overall_test(fit: F) -> F:
    test = overall_test(fit, fit.spans_constant)
    own_df = {"f_df": test.df_resid} if fit.covariance.has_own_df else {}
    found = {"fvalue": test.chi_square / (test.df or math.nan), "f_pvalue": test.p, **own_df}
    return replace(fit, measures={**fit.measures, **found})
