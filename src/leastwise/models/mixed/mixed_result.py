"""The members that only a mixed model's result has."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from leastwise.models.mixed.mixed_fit import MixedFit
from leastwise.results.frames import pandas, table, text_index
from leastwise.results.likelihood import LikelihoodResult
from leastwise.results.result import Measure

if TYPE_CHECKING:
    from pandas import DataFrame, Series


class MixedResult(LikelihoodResult, fit=MixedFit):
    """`params` are the fixed effects. `icc` is the groups' share of the variance that those leave."""

    _fit: MixedFit
    sigma, theta, icc = Measure("sigma"), Measure("theta"), Measure("icc")
    rsquared_marginal, rsquared_conditional = Measure("rsquared_marginal"), Measure("rsquared_conditional")

    @property
    def points(self) -> int:
        """How many points of quadrature were used. 1 is Laplace's approximation."""
        return int(Measure("points").__get__(self, type(self)))

    @property
    def group_sd(self) -> Series:
        """The standard deviation of each random effect, by grouping and term."""
        every = self._fit.components
        index = pandas().MultiIndex.from_tuples(
            [(own.label, name) for own in every for name in own.names], names=["group", "term"]
        )
        return pandas().Series(np.concatenate([own.sd for own in every]), index)

    @property
    def group_corr(self) -> dict[str, DataFrame]:
        """For each grouping, the correlations of its effects."""
        return {
            own.label: pandas().DataFrame(own.correlation, text_index(own.names).view(), text_index(own.names).view())
            for own in self._fit.components
        }

    @property
    def random_effects(self) -> dict[str, DataFrame]:
        """For each grouping, how far each group is from the fixed effects, with a column for each term."""
        fit = self._fit
        return {
            own.label: table(
                dict(zip(own.names, own.uncentring @ modes[0])), pandas().Index(grouping.names(":"), name=own.label)
            )
            for own, grouping, modes in zip(fit.components, fit.design.groupings, fit.effects.modes)
        }

    def group_effects(self, alpha: float = 0.05) -> DataFrame:
        """The same with errors and intervals, in one table by grouping, term and level."""
        parts = {key: table(own).set_index("level") for key, own in self._fit.group_tables(alpha).items()}
        return pandas().concat(parts, names=["group", "term"])

    def odds_ratios(self, alpha: float = 0.05) -> DataFrame:
        """For the binomial family: the coefficients and their intervals as odds ratios, within a group."""
        return self._ratios("odds", alpha)

    def rate_ratios(self, alpha: float = 0.05) -> DataFrame:
        """For counts: the same as ratios of rates."""
        return self._ratios("rate", alpha)
