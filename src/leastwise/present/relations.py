"""A sentence on how the outcome goes with each variable, built from the model's structure."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.diagnostics.checks import Checked
from leastwise.formula import Variable
from leastwise.inference.averages import MAX_CURVED_LEVELS, average, numeric_predictors
from leastwise.inference.scales import LOG_RATES
from leastwise.models.estimates import Estimates
from leastwise.models.families import GAUSSIAN
from leastwise.models.fit import Fit
from leastwise.models.posterior import Posterior
from leastwise.present.text import Naming, figure, level_text, share_text, short
from leastwise.sources.dates import date_text
from leastwise.wording import listed

_MOST_LEVELS = 6
_PLURALS = ("years", "months", "weeks", "days", "hours", "minutes", "seconds", "points")
_CAVEATS = {
    "linearity": " The linearity check shows that this is only an average, which does not hold throughout.",
    "influence": " This depends on very few rows: see the influence check.",
    "collinearity": " Its effect is hard to tell apart from those of the predictors that it overlaps with.",
}


def _all_alike(rows: np.ndarray) -> bool:
    return bool(np.abs(rows - rows[0]).max(initial=0) <= 1e-9 * np.abs(rows[0]).max(initial=0))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


@dataclass(frozen=True)
class Narrator:
    fit: Fit
    frame: ModelFrame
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

    def is_switch(self, name: str) -> bool:
        """Whether a numeric column is only a code for two states, such as 0 and 1."""
        low, high = self.fit.ranges[name]
        return high - low == 1 and bool(np.isin(self.checked.examination.sample.rows.values(name), (low, high)).all())

    def _partners(self, name: str, variables: Container[Variable]) -> list[str]:
        """The other columns that share a term with any of these variables of `name`."""
        terms = [
            term
            for term in self.fit.design.formula.terms_with(name)
            if any(v in variables and name in v.columns for v in term)
        ]
        return list(dict.fromkeys(c for term in terms for v in term for c in v.columns if c != name))

    def _rows(self, averaged_over: Sequence[str]) -> ModelFrame:
        """The sample serves where the answer is the same in every row."""
        return self.frame if averaged_over else self.checked.examination.sample.frame

    def sentences(self, name: str) -> Iterator[str]:
        design = self.fit.design
        if name in numeric_predictors(design):
            partners = self._partners(name, {*design.formula.variables} - {*design.structure.factors})
            yield self._framed(name, partners, self._slope(name, partners))
        for at, factor in enumerate(design.factors):
            if name == factor.variable.columns[0] and len(factor.levels) > 1:
                partners = [p for p in self._partners(name, {factor.variable}) if p not in factor.variable.columns]
                averaged = f"averaged over {self._labels(partners)}, and " * bool(partners)
                yield self._framed(name, partners, averaged + self._differences(at, self._rows(partners)))

    def _labels(self, names: Sequence[str]) -> str:
        return listed([self.naming.label(name) for name in names], 4)

    def _framed(self, name: str, partners: Sequence[str], statement: str) -> str:
        others = [other for other in self.fit.design.formula.predictors if other not in (name, *partners)]
        lead = f"with {self._labels(others) if len(others) <= 4 else 'the other predictors'} held equal, "
        return capitalised(lead * bool(others) + statement) + self._caveat(name)

    def _caveat(self, name: str) -> str:
        serious = self.checked.findings.having("matters")
        own = [_CAVEATS[found.name] for found in serious if name in found.variables and found.name in _CAVEATS]
        doubt = any(found.name in ("independence", "spread") for found in serious)
        return own[0] if own else " The interval is in doubt: see the checks." * doubt

    def _step(self, name: str) -> tuple[float, str]:
        """One unit, unless that is more than the whole range or too little to show in a percentage."""
        (low, high), label = self.fit.ranges[name], self.naming.label(name)
        if self.is_switch(name):
            return 1.0, f"{label} = {short(high)}, compared with {short(low)},"
        unit = "day" if self.fit.design.numbers[name].kind == "date" else self.naming.unit(name) or "unit"
        if 1 <= high - low <= (300 if self.log_rate or self.fit.model == "logit" else 1e6) or high == low:
            return 1.0, f"each extra {unit.removesuffix('s') if unit in _PLURALS else unit} of {label}"
        step = 10.0 ** math.floor(math.log10((high - low) / 4))
        return step, f"each extra {short(step)} {unit}{'s' * (unit in ('day', 'unit'))} of {label}"

    def _slope(self, name: str, partners: list[str]) -> str:
        label, typical, (step, change) = self.naming.label(name), self.typical(name), self._step(name)
        # The slope's own behaviour tells its form, however the formula spells it.
        probes = np.array([*typical, *self.fit.ranges[name]])
        slopes = np.array([self._slope_at(name, {name: value}, []).loading[0] for value in probes])
        cases, intro = list[tuple[str, dict[str, Any]]]([("", {})]), []
        if not _all_alike(slopes):
            if probes.min() > 0 and _all_alike(slopes * probes[:, None]):
                step, change, cases = typical[0] * math.log(1.1), f"10% more {label}", [("", {name: typical[0]})]
            else:
                cases = [(f" at {self.value_text(name, value, 3)}", {name: value}) for value in typical]
                intro = ["be curved"]
        if partners:
            intro.append(f"differ with {self._labels(partners)}")
            groups = self._cases(partners[0])
            if groups and len(groups) * len(cases) <= 9:
                cases = [(f"{where} {group}", at | held) for group, held in groups for where, at in cases]
        over = [partner for partner in partners if partner not in cases[0][1]]
        amounts = [self._slope_amount(name, step, at, over, len(cases) == 1) + where for where, at in cases]
        opening = f"the model lets the relation with {label} {' and '.join(intro)}: " * bool(intro)
        return (
            f"{opening}{f'averaged over {self._labels(over)}, ' * bool(over)}{change} goes with {'; '.join(amounts)}."
        )

    def _slope_at(self, name: str, at: Mapping[str, Any], over: Sequence[str]) -> Estimates:
        return average(self.fit, self._rows(over), GAUSSIAN, [name], [], at=at).slopes[name]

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

    def _slope_amount(self, name: str, step: float, at: Mapping[str, Any], over: Sequence[str], alone: bool) -> str:
        frame = self.checked.examination.sample.frame
        slope = self._slope_at(name, at, over)
        points = None
        if self.fit.model == "logit" and alone and not at:
            points = step * float(average(self.fit, frame, self.fit.family, [name], []).slopes[name].value[0])
            if self.is_switch(name):
                low, high = (
                    average(self.fit, frame, self.fit.family, at={name: end}).overall.value
                    for end in self.fit.ranges[name]
                )
                points = float(high[0] - low[0])
        return self._amount(slope.through(slope.value * step, np.array([step])), points, alone)

    def _differences(self, factor: int, frame: ModelFrame) -> str:
        found = self.fit.design.factors[factor]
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
            return (
                f"of the {len(levels):,} levels of {label}, the highest ({levels[high]}) goes with {gap} than the "
                f"lowest ({levels[low]}). Extremes picked from many are exaggerated by chance."
            )
        reference = 0 if found.variable.sum_coded else found.reference
        chances = None
        if self.fit.model == "logit" and len(levels) <= MAX_CURVED_LEVELS:
            chances = average(self.fit, frame, self.fit.family, [], [factor]).means[factor].value
        if not found.column:
            change = None if chances is None else chances[1] - chances[0]
            return f"having {label} goes with {self._amount(means[[1]] - means[[0]], change, True)}."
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
            text += (
                f", or a probability about {figure(abs(100 * points), None, 2)} percentage points "
                f"{'higher' if points >= 0 else 'lower'} on average"
            )
        return text
