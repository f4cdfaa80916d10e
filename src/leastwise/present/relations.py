"""A sentence on how the outcome goes with each variable, built from the model's structure."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.expressions import monomials
from leastwise.diagnostics.checks import Checked
from leastwise.errors import listed
from leastwise.formula import Expression
from leastwise.inference.effects import MAX_CURVED_LEVELS, average, numeric_predictors
from leastwise.inference.importance import terms_with
from leastwise.inference.scales import LOG_RATES
from leastwise.models.bayes import Posterior
from leastwise.models.estimates import Estimates
from leastwise.models.families import GAUSSIAN
from leastwise.models.fit import Fit
from leastwise.present.text import Naming, figure, level_text, share_text, short
from leastwise.sources.dates import date_text

_MOST_LEVELS = 6


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class Narrator:
    fit: Fit
    checked: Checked
    naming: Naming
    alpha: float

    @property
    def log_rate(self) -> float | None:
        return LOG_RATES.get(self.fit.design.formula.outcome.expression.kind)

    @property
    def outcome(self) -> str:
        outcome = self.fit.design.formula.outcome
        inner = outcome.expression.operands[0] if self.log_rate else outcome.expression
        name = (
            self.naming.label(str(inner.value))
            if inner.kind == "column"
            else str(inner)
            if self.log_rate or self.fit.model == "logit"
            else outcome.label
        )
        if self.fit.model == "logit" and inner.kind == "column":
            return f"{name} = {self.fit.options.event}"
        return f"(1 + {name})" if outcome.expression.kind == "log1p" else name

    @property
    def unit(self) -> str:
        outcome = self.fit.design.formula.outcome.expression
        return self.naming.unit(str(outcome.value)) if outcome.kind == "column" else ""

    def value_text(self, name: str, value: float, digits: int = 6) -> str:
        if self.fit.design.numbers[name].kind == "date":
            return date_text(value)
        low, high = self.fit.ranges[name]
        digits += max(math.floor(math.log10(max(abs(value), 1e-300) / (high - low or 1))), 0)
        return f"{short(value, min(digits, 15))} {self.naming.unit(name)}".strip()

    def typical(self, name: str) -> list[float]:
        """Low, middle and high values that the data has."""
        values = np.quantile(self.checked.examination.sample.rows.values(name), [0.1, 0.5, 0.9], method="nearest")
        return list(dict.fromkeys(values.tolist() if values[0] < values[2] else self.fit.ranges[name]))

    def _is_switch(self, name: str) -> bool:
        """Whether a numeric column is only a code for two states, such as 0 and 1."""
        low, high = self.fit.ranges[name]
        return high - low == 1 and bool(np.isin(self.checked.examination.sample.rows.values(name), (low, high)).all())

    def sentences(self, name: str) -> Iterator[str]:
        design = self.fit.design
        terms = terms_with(self.fit, name)
        partners = list(dict.fromkeys(c for term in terms for v in term for c in v.columns if c != name))
        others = [self.naming.label(other) for other in design.formula.predictors if other != name]
        lead = (
            f"with {listed(others, 4) if len(others) <= 4 else 'the other predictors'} held equal, " if others else ""
        )
        if name in numeric_predictors(design):
            yield capitalised(lead + self._slope(name, partners)) + self._caveat(name)
        for at, factor in enumerate(design.factors):
            if name == factor.variable.columns[0] and len(factor.levels) > 1:
                crossed = (
                    f" These are averages over {listed([self.naming.label(p) for p in partners])}, on which they depend."
                    * bool(partners)
                )
                yield capitalised(lead + self._differences(at)) + crossed + self._caveat(name)

    def _caveat(self, name: str) -> str:
        found = {finding.name: finding for finding in self.checked.findings.having("matters")}
        if "linearity" in found and name in found["linearity"].variables:
            return " The linearity check shows that this is only an average, which does not hold throughout."
        if "influence" in found:
            return " This may rest on very few rows: see the influence check."
        if "collinearity" in found and name in found["collinearity"].variables:
            return " Its effect is hard to tell apart from those of the predictors that it overlaps with."
        return " The interval is in doubt: see the checks." if found.keys() & {"independence", "spread"} else ""

    def _slope(self, name: str, partners: list[str]) -> str:
        design, label, column = self.fit.design, self.naming.label(name), Expression("column", value=name)
        own = {
            (atom, power)
            for variable in design.formula.variables
            if variable not in design.structure.factor_at
            for monomial in monomials(variable)
            for atom, power in monomial.items()
            if name in atom.columns
        }
        atom, power = next(iter(own))
        simple, (low, high) = len(own) == 1 and power == 1 and atom.operands in ((), (column,)), self.fit.ranges[name]
        logged = simple and atom.kind in ("log", "log2", "log10")
        straight = simple and (
            atom.kind in ("column", "center", "scale", "standardize") or (atom.kind, atom.value) == ("poly", 1)
        )
        middle = self.typical(name)[len(self.typical(name)) // 2]
        if logged:
            step, change, held = middle * math.log(1.1), f"10% more {label}", {name: middle}
        else:
            # One unit, unless that is more than the whole range or too little to show in a percentage.
            relative = self.log_rate or self.fit.model == "logit"
            step = (
                1.0
                if 1 <= high - low <= (300 if relative else 1e6) or high == low
                else 10.0 ** math.floor(math.log10((high - low) / 4))
            )
            unit = "day" if design.numbers[name].kind == "date" else self.naming.unit(name) or "unit"
            amount = (
                re.sub(r"^(year|month|week|day|hour|minute|second|point)s$", r"\1", unit)
                if step == 1
                else f"{short(step)} {unit}{'s' * (unit in ('day', 'unit'))}"
            )
            change, held = f"each extra {amount} of {label}", {}
            if self._is_switch(name):
                change = f"{label} = {short(high)}, compared with {short(low)},"
        if not straight and not logged:
            cases = [(f"at {self.value_text(name, value, 3)}", {name: value}) for value in self.typical(name)]
            intro = f"the relation with {label} is curved"
        elif partners:
            cases, intro = (
                self._cases(partners[0]),
                f"the slope of {label} depends on {listed([self.naming.label(p) for p in partners])}",
            )
        else:
            cases, intro = [], ""
        if not cases:
            average_only = f"{intro}. Averaged over the rows, " if intro else ""
            return f"{average_only}{change} goes with {self._slope_amount(name, step, held, True)}."
        amounts = [f"{self._slope_amount(name, step, held | at, False)} {where}" for where, at in cases]
        return f"{intro}: {change} goes with {'; '.join(amounts)}."

    def _cases(self, partner: str) -> list[tuple[str, dict[str, Any]]]:
        label = self.naming.label(partner)
        if partner in self.fit.design.numbers:
            return [
                (f"where {label} is {self.value_text(partner, value, 3)}", {partner: value})
                for value in self.typical(partner)
            ]
        factor = next(factor for factor in self.fit.design.factors if factor.column == partner)
        if len(factor.levels) > _MOST_LEVELS:
            return []
        codes = factor.find(self.checked.examination.sample.frame.source.levels[partner].levels).tolist()
        return [(f"for {label} {level}", {partner: codes.index(at)}) for at, level in enumerate(factor.levels)]

    def _slope_amount(self, name: str, step: float, at: Mapping[str, Any], alone: bool) -> str:
        frame = self.checked.examination.sample.frame
        slope = average(self.fit, frame, GAUSSIAN, [name], [], at=at).slopes[name]
        points = None
        if self.fit.model == "logit" and alone and not at:
            points = step * float(average(self.fit, frame, self.fit.family, [name], []).slopes[name].value[0])
            if self._is_switch(name):
                low, high = (
                    average(self.fit, frame, self.fit.family, [], [], at={name: end}).overall
                    for end in self.fit.ranges[name]
                )
                points = float(high[0] - low[0])
        return self._amount(slope.through(slope.value * step, np.array([step])), points, alone)

    def _differences(self, factor: int) -> str:
        frame, found = self.checked.examination.sample.frame, self.fit.design.factors[factor]
        label, levels = (
            self.naming.label(found.column) if found.column else str(found.variable.expression),
            found.levels,
        )
        means = average(self.fit, frame, GAUSSIAN, [], [factor]).means[factor]
        if len(levels) > _MOST_LEVELS:
            if not means.estimable.any():
                return f"the {len(levels):,} levels of {label} cannot be compared, since they overlap with other terms."
            low, high = int(np.nanargmin(means.known)), int(np.nanargmax(means.known))
            gap = self._size(float(means.value[high] - means.value[low]), None)
            return f"of the {len(levels):,} levels of {label}, the highest ({levels[high]}) goes with {gap} than the lowest ({levels[low]}). Extremes picked from many are exaggerated by chance."
        reference = 0 if found.variable.sum_coded else found.reference
        chances = None
        if self.fit.model == "logit" and len(levels) <= MAX_CURVED_LEVELS:
            chances = average(self.fit, frame, self.fit.family, [], [factor]).means[factor].value
        parts = [
            f"{level} goes with "
            + self._amount(
                means[[at]] - means[[reference]],
                None if chances is None else chances[at] - chances[reference],
                len(levels) == 2,
            )
            for at, level in enumerate(levels)
            if at != reference
        ]
        return f"compared with {label} {levels[reference]}, {'; '.join(parts)}."

    def _scaled(self, value: float) -> float:
        """A difference on the formula's scale as the sentences give it: an odds ratio, a percentage, or itself."""
        if self.fit.model == "logit":
            return math.exp(min(value, 700))
        return 100 * math.expm1(min(value * self.log_rate, 700)) if self.log_rate else value

    def _size(self, value: float, scale: float | None) -> str:
        shown = self._scaled(value)
        if self.fit.model == "logit":
            return f"{figure(shown, scale)} times the odds of {self.outcome}"
        unit = "%" if self.log_rate else f" {self.unit}".rstrip()
        return f"{figure(abs(shown), scale, 3, ',')}{unit} {'higher' if shown >= 0 else 'lower'} {self.outcome}"

    def _amount(self, estimate: Estimates, points: float | None, alone: bool) -> str:
        if not estimate.estimable[0]:
            return f"a change in {self.outcome} that these data cannot estimate"
        value, (lower, upper) = (
            float(estimate.value[0]),
            (float(end[0]) for end in self.fit.covariance.interval(estimate, self.alpha)),
        )
        low, high = self._scaled(lower), self._scaled(upper)
        # Two digits of the interval's half-width, and no fewer than three of the figure itself where that is not tiny.
        scale = None if not high > low else min(5 * (high - low), max(abs(self._scaled(value)), (high - low) / 2))
        text = self._size(value, scale) + (
            " on average" if alone and self.fit.model != "logit" and not self.log_rate else ""
        )
        details = []
        if upper > lower:
            unit, either = "%" if self.log_rate else "", lower < 0 < upper
            if self.fit.model == "logit":
                ends = f"{figure(low, min(scale or low, low))} to {figure(high, scale)}"
            elif either:
                ends = f"{figure(-low, scale, 3, ',')}{unit} lower to {figure(high, scale, 3, ',')}{unit} higher"
            else:
                ends = " to ".join(f"{figure(end, scale, 3, ',')}{unit}" for end in sorted((abs(low), abs(high))))
            if isinstance(self.fit.covariance, Posterior):
                chance = float(self.fit.covariance.above_zero(estimate)[0])
                chance = min(chance if value >= 0 else 1 - chance, 1 - 1e-9)
                details = [
                    f"{level_text(self.alpha)} credible interval {ends}",
                    f"probability {share_text(chance)} that it is {'higher' if value >= 0 else 'lower'}",
                ]
            else:
                details = [
                    f"{level_text(self.alpha)} interval {ends}"
                    + (", so the direction is inconclusive" if either else "")
                ]
        text += f" ({', '.join(details)})" if details else ""
        if points is not None:
            text += f", or a probability about {figure(abs(100 * points), None, 2)} percentage points {'higher' if points >= 0 else 'lower'} on average"
        return text
