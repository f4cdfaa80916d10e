"""A fit as sentences and plots see it: with its rows and checks, and what to call things."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leastwise.contract.effect_scale import EffectScale
from leastwise.contract.fit import Fit
from leastwise.design.frame import ModelFrame
from leastwise.diagnostics.checks import Checked
from leastwise.diagnostics.findings import Findings
from leastwise.diagnostics.sample import Examination, Sample
from leastwise.formula import Formula
from leastwise.present.text import Naming, level_text, short, with_unit
from leastwise.sources.cells.dates import date_text
from leastwise.wording import provided


@dataclass(frozen=True)
class Subject:
    """The rows and checks are behind functions, since some plots need neither and a loaded model has neither."""

    fit: Fit
    naming: Naming
    alpha: float
    frame: Callable[[], ModelFrame]
    checked: Callable[[], Checked]
    variable: str | None = None  # The one that a plot was asked for.

    @property
    def formula(self) -> Formula:
        return self.fit.design.formula

    @property
    def findings(self) -> Findings:
        return self.checked().findings

    @property
    def examination(self) -> Examination:
        return self.checked().examination

    @property
    def sample(self) -> Sample:
        return self.examination.sample

    @property
    def level(self) -> str:
        return level_text(self.alpha)

    @property
    def with_intervals(self) -> str:
        """For a plot's title."""
        return provided(not self.fit.covariance.withheld, f", with {self.level} intervals")

    @property
    def parts(self) -> list["Subject"]:
        """One for each linear predictor."""
        return [replace(self, fit=part) for part in self.fit.parts]

    @property
    def scale(self) -> EffectScale:
        return self.fit.effect_scale

    @property
    def log_rate(self) -> float:
        """For a logged outcome, the natural log of the base."""
        return self.scale.log_rate

    @property
    def name(self) -> str:
        """The outcome, for a title."""
        several = self.fit.outcome_kind == "category"
        return self.naming.of(self.formula.outcome.expression) if several else self.outcome

    @property
    def changed(self) -> str:
        """What a difference is a difference in."""
        if self.fit.outcome_kind == "event":
            return f"probability of {self.outcome}"
        return f"{self.scale.summary} {self.outcome}".lstrip()

    @property
    def predictor(self) -> str:
        """What the linear predictor is, where that is not the outcome's mean. Otherwise blank."""
        return self.scale.predictor and f"{self.scale.predictor} of {self.outcome}"

    @property
    def outcome(self) -> str:
        """What changes are changes in. A log's are percentages of what was logged."""
        outcome = self.formula.outcome
        if told := self.fit.told_outcome(self.naming.of):
            return told
        if self.log_rate:
            name = self.naming.of(self.fit.untransformed)
            return f"(1 + {name})" if outcome.expression.kind == "log1p" else name
        return outcome.label if outcome.expression.operands else self.naming.label(outcome.columns[0])

    @property
    def unit(self) -> str:
        """The outcome's, on the formula's scale."""
        return self.naming.unit_of(self.formula.outcome.expression) if self.fit.outcome_kind == "amount" else ""

    @property
    def outcome_title(self) -> str:
        """For an axis on the formula's scale."""
        outcome = self.formula.outcome
        return outcome.label if outcome.expression.operands else self.naming.titled(outcome.columns[0])

    def value_text(self, name: str, value: float, digits: int) -> str:
        """`digits` count from the size of the column's range, so that a year keeps all four."""
        if self.fit.design.is_date(name):
            return date_text(value)
        low, high = self.fit.ranges[name]
        digits += max(math.floor(math.log10(max(abs(value), 1e-300) / (high - low or 1))), 0)
        return with_unit(short(value, min(digits, 15)), self.naming.unit(name))

    def typical(self, name: str) -> list[float]:
        """Low, middle and high values that the data has."""
        values = np.quantile(self.sample.rows.values(name), [0.1, 0.5, 0.9], method="nearest")
        return list(dict.fromkeys(values.tolist() if values[0] < values[2] else self.fit.ranges[name]))

    def is_switch(self, name: str) -> bool:
        """Whether a numeric column is only a code for two states, such as 0 and 1."""
        low, high = self.fit.ranges[name]
        return high - low == 1 and bool(np.isin(self.sample.rows.values(name), (low, high)).all())
