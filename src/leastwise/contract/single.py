"""Most models have one linear predictor, and a `Family` that says what follows from it."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np

from leastwise.contract.answers import LOG_RATES, UNDOABLE, Answer, Through, Undo
from leastwise.contract.effect_scale import DIFFERENCE, EffectScale
from leastwise.contract.fit import Fit, Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.engine.families import Family
from leastwise.engine.links import LOG, LOGIT
from leastwise.engine.observed import Observed, observe
from leastwise.errors import LeastwiseError, require_choice
from leastwise.numerics.doubledouble import Array


@dataclass(frozen=True, kw_only=True)
class SingleFit(Fit):
    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    def estimates_dispersion(self) -> bool:
        return self.family.distribution.estimates_dispersion

    def observe(self, rows: Rows, leverages: bool = False) -> Observed:
        return observe(rows, self.solution, self.family, leverages)

    def row_deviances(self, rows: Rows, predictor: Array) -> Array:
        return self.family.deviance(rows.outcome, predictor)

    @property
    def transform(self) -> str | None:
        kind = self.design.formula.outcome.expression.kind
        return kind if kind in UNDOABLE and self.family.is_linear else None

    @property
    def new_row_columns(self) -> tuple[str, ...]:
        return (self.model.weights,) if self.model.weights else ()

    def precision_of(self, rows: Rows) -> Array | float:
        """Of new rows. NaN for those that do not say."""
        if not (name := self.model.weights):
            return 1.0
        return np.where(rows.values(name) > 0, rows.values(name), np.nan) if name in rows.block.numbers else np.nan

    def with_smear(self, frame: ModelFrame) -> Self:
        if not self.transform or self.share_below or self.design.sides or self.model.weights:
            return self
        return replace(self, measures={**self.measures, "smear": self.smear(frame)})

    def smear(self, frame: ModelFrame) -> float:
        def work(rows: Rows) -> Array:
            return np.asarray(np.array([self.smeared(self.observe(rows).residual), rows.ones]) @ rows.row_weights)

        return float(np.divide(*frame.reduce(work)))

    def smeared(self, errors: Array) -> Array:
        rate = LOG_RATES.get(str(self.transform))
        return np.asarray(np.exp(np.minimum(errors * rate, 600)) if rate else np.square(errors))

    def answers(self, scale: Scale = "formula") -> dict[str, Answer]:
        require_choice("scale", scale, get_args(Scale))
        outcome = self.design.formula.outcome
        if scale == "original" and self.transform:
            return {"": Through(self.solutions, Undo(self.transform))}
        if scale == "mean" and (self.transform or self.effect_scale.summary):
            if "smear" not in self.measures:
                raise LeastwiseError(
                    'scale="mean" is for a logged or rooted outcome of a fit that estimates a mean with one spread, '
                    "and not for one that an earlier release saved. For a mean in its own units, fit it with poisson."
                )
            return {"": Through(self.solutions, Undo(str(self.transform), self.measures["smear"]))}
        if scale != "formula" and outcome.expression.operands and self.outcome_kind == "amount":
            raise LeastwiseError(
                f'scale="{scale}" undoes a log or a square root in a linear model, and cannot undo {outcome.label}.'
            )
        bounded = {(0, 1): LOGIT, LOG.reach: LOG}.get(self.family.distribution.support)
        return {"": Through(self.solutions, self.family.link, bounded)}

    @property
    def effect_scale(self) -> EffectScale:
        return EffectScale(log_rate=rate) if (rate := LOG_RATES.get(self.transform or "")) else DIFFERENCE
