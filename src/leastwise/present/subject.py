"""A fit as sentences and plots see it: with its rows and checks, and what to call things."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.diagnostics.checks import Checked
from leastwise.diagnostics.findings import Findings
from leastwise.diagnostics.sample import Examination, Sample
from leastwise.formula import Formula
from leastwise.inference.scales import LOG_RATES, event, untransformed
from leastwise.models.fit import Fit
from leastwise.present.text import Naming, level_text, short, with_unit
from leastwise.sources.dates import date_text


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
    def log_rate(self) -> float | None:
        """For a logged outcome, the natural log of the base."""
        return LOG_RATES.get(self.formula.outcome.expression.kind)

    @property
    def outcome(self) -> str:
        """What changes are changes in. A log's are percentages of what was logged."""
        outcome = self.formula.outcome
        if self.fit.binary:
            return event(self.fit, self.naming.of)
        if self.log_rate:
            name = self.naming.of(untransformed(self.fit))
            return f"(1 + {name})" if outcome.expression.kind == "log1p" else name
        return outcome.label if outcome.expression.operands else self.naming.label(outcome.columns[0])

    @property
    def unit(self) -> str:
        """The outcome's, on the formula's scale."""
        return self.naming.unit_of(self.formula.outcome.expression)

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
