"""What the results of every maximum-likelihood fit have in common."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.contract.fit import Scale
from leastwise.diagnostics.influence import influence
from leastwise.errors import MissingMemberError, announce
from leastwise.inference.anova import anova
from leastwise.inference.hypotheses import WaldTest, wald_test
from leastwise.inference.validation import Validation, cross_validate
from leastwise.numerics.doubledouble import Array
from leastwise.results.frames import pandas, per_row, table
from leastwise.results.result import Measure, Result

if TYPE_CHECKING:
    from pandas import DataFrame, Series


class LikelihoodResult(Result):
    llf, aic, bic, df_model = Measure("llf"), Measure("aic"), Measure("bic"), Measure("df_model")

    @property
    def deviance(self) -> float:
        """For least squares, the residual sum of squares."""
        return self._fit.deviance

    @property
    def null_deviance(self) -> float:
        """That of the model with no predictors."""
        return self._fit.null_deviance

    @property
    def absorbed_effects(self) -> dict[str, Series]:
        """For each absorbed factor, its levels' effects. Later factors are 0 at a connected set's first level."""
        design = self._fit.design
        if not design.absorbs:
            raise MissingMemberError("This fit absorbs no factor. Write them after a |, as in y ~ x | firm + year.")
        return {
            label: pandas().Series(own, pandas().Index(grouping.names("^"), name=label))
            for label, grouping, own in zip(
                design.grouping_labels, design.groupings, self._fit.solution.absorbed_effects()
            )
        }

    @property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return self._like_params(self._fit.covariance.table(self._estimates, 0.05)["statistic"])

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values for each coefficient being zero."""
        return self._like_params(self._fit.covariance.table(self._estimates, 0.05)["p"])

    def anova(self, type: int = 2) -> DataFrame:
        """Test each term: after those before it (type 1), those that do not hold it (2), or all the others (3)."""
        labels, columns = anova(self._fit, lambda: self._frame, type)
        return table(columns, labels)

    def test(self, *hypotheses: str) -> WaldTest:
        """A joint Wald test of statements such as "x1 = 2 * x2"."""
        return wald_test(self._fit, hypotheses)

    def influence(self) -> DataFrame:
        """Each row's leverage, externally studentized residual and Cook's distance."""
        self._fit.require("leverage", "influence")
        names = ["leverage", "studentized", "cooks"]
        return per_row(self._frame, partial(influence, self._fit), names, self._fit.solution.rank)

    def cross_validate(
        self, folds: int | str = 10, seed: int = 0, *, scale: Scale = "formula", groups: str | None = None
    ) -> Validation:
        """How well rows held out are predicted. `folds` is a count, "loo", or a column of labels.

        With a count, `groups` names a column whose groups are held out whole.
        """
        found = cross_validate(self._fit, self._frame, folds, seed, scale, groups=groups)
        announce(found.notes)
        return found

    def _ratios(self, kind: str, alpha: float, ends: tuple[Array, Array] | None = None) -> DataFrame:
        """The coefficients and their intervals, exponentiated. The tests stay those of the coefficients."""
        if not self._fit.effect_scale.ratio or (kind == "odds") != self._fit.effect_scale.ratio.startswith("odds"):
            raise MissingMemberError(f"With this link the coefficients give no {kind} ratios. Use effects().")
        found = self._fit.covariance.table(self._estimates, alpha)
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp([found["estimate"], *(ends or (found["ci_lower"], found["ci_upper"]))])
        return self._table(found | {"estimate": ratio, "se": found["se"] * ratio, "ci_lower": lower, "ci_upper": upper})
