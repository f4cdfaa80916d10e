"""What the results of every maximum-likelihood fit have in common."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from leastwise.diagnostics.influence import influence
from leastwise.engine.curves import curves_of
from leastwise.errors import MissingMemberError
from leastwise.formula import term_label
from leastwise.results.frames import pandas, per_row
from leastwise.results.result import Measure
from leastwise.results.testing import TestedResult

if TYPE_CHECKING:
    from pandas import DataFrame, Series


class LikelihoodResult(TestedResult):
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
    def edf(self) -> Series:
        """The effective degrees of freedom of each term with a smooth. A straight line has 1."""
        found: dict[str, float] = {}
        for curve in curves_of(self._fit.design):
            found[term_label(curve.term)] = found.get(term_label(curve.term), 0) + curve.edf(self._fit.solution)
        if not found:
            raise MissingMemberError("This fit has no smooth. Write one as s(x).")
        return pandas().Series(found, name="edf")

    def influence(self) -> DataFrame:
        """Each row's leverage, externally studentized residual and Cook's distance."""
        self._fit.require("leverage", "influence")
        names = ["leverage", "studentized", "cooks"]
        return per_row(self._frame, partial(influence, self._fit), names, self._fit.solution.rank)
