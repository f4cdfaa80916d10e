"""The linear mixed model's fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.contract.answers import Answer
from leastwise.contract.fit import Fit, Scale
from leastwise.contract.model import Model
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.models.mixed.cells import sums_by_group
from leastwise.models.mixed.mixed_fit import MixedFit
from leastwise.models.mixed.reml import Profiled
from leastwise.models.ols import AmountFit
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import critical_value


@dataclass(frozen=True, kw_only=True)
class LinearMixedFit(MixedFit, AmountFit):
    capabilities = frozenset({"tests", "intervals for a new row"})

    @property
    def residual_squares(self) -> float:
        return self.dispersion * self.df_resid

    @property
    def likelihood(self) -> tuple[object, ...]:
        return (self.model.pooled.name,)

    def comparable_with(self, others: Sequence[Fit]) -> tuple[Model, str] | None:
        def is_alike(other: Fit) -> bool:
            same = (other.design.names, other.design.formula.outcome) == (
                self.design.names,
                self.design.formula.outcome,
            )
            return same and isinstance(other, MixedFit) and other.model.is_restricted

        if not self.model.is_restricted or all(map(is_alike, others)):
            return None
        text = "REML compares only REML fits with the same fixed terms, so these were refitted by maximum likelihood."
        return replace(self.model, reml=False), text

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        def work(rows: Rows) -> tuple[Any, float, int, float]:
            squares = rows.weighted(np.square(rows.outcome - linear.predictor(rows))).sum()
            return sums_by_group(rows), float(squares), rows.count, float(rows.row_weights.sum())

        found = Profiled(linear, *frame.reduce(work), self.model.is_restricted).estimate(0.0)
        return replace(self, solutions=(found.solution,), random=vars(found.effects)), ""

    def predictor(self, rows: Rows) -> Array:
        return np.asarray(self.solution.predictor(rows) + self.at_groups(rows).effect)

    def predictions(self, rows: Rows, scale: Scale = "formula") -> dict[str, Array]:
        return {"": self.answers(scale)[""].link.respond(self.predictor(rows) + self.design.outcome_centre)[0]}

    def intervals(self, rows: Rows, answer: Answer, alpha: float) -> dict[str, Array]:
        """The mean is that of the row's own group, so a new group's is less sure."""
        linked, own = self.linked(rows)
        variance, df = self.covariance.variance(linked) + own.doubt, self.covariance.df_for(self.solution.at_rows(rows))
        noise = self.dispersion / self.precision_of(rows)
        whole = variance + own.spread + noise
        mixed_df = 1 / (np.square(1 - noise / whole) / df + np.square(noise / whole) / max(self.df_resid, 1))
        variance += own.spread * (not self.averages)
        found = {"se": np.sqrt(variance) * np.abs(answer.link.respond(linked.known)[1])}
        for kind, reach in (
            ("ci", critical_value(alpha, df) * np.sqrt(variance)),
            ("pi", critical_value(alpha, mixed_df) * np.sqrt(whole)),
        ):
            found[f"{kind}_lower"], found[f"{kind}_upper"] = answer.link.carried(
                linked.known - reach, linked.known + reach
            )
        return found

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "spread", "normality", "independence", "influence", "random_slopes", "random_effects"

    @property
    def title(self) -> str:
        return "Linear mixed model"

    def method(self) -> str:
        return "restricted maximum likelihood (REML)" if self.model.is_restricted else "maximum likelihood"
