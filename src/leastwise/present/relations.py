"""A sentence on how the outcome goes with each variable, built from the model's structure."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from leastwise.contract.answers import Answer, Through
from leastwise.contract.fit import Fit
from leastwise.design.coding import Factor
from leastwise.design.frame import ModelFrame
from leastwise.engine.curves import STRAIGHT, curves_of
from leastwise.engine.estimates import Estimates
from leastwise.formula import Expression, Formula, Variable, term_columns
from leastwise.inference.anova import ranked_predictors
from leastwise.inference.averages import average, has_effects, has_too_many_levels, numeric_predictors
from leastwise.numerics.doubledouble import Array
from leastwise.present.amounts import amount_text, points_text, size_text
from leastwise.present.shapes import shape_text
from leastwise.present.subject import Subject
from leastwise.present.text import capitalised, short
from leastwise.wording import counted, listed, provided

_MOST_LEVELS, _MOST_AMOUNTS = 6, 9  # In one sentence.
_STEEP = 0.7  # Log odds. Over a larger step, the change in probability is no longer the slope times the step.
_PLURALS = ("years", "months", "weeks", "days", "hours", "minutes", "seconds", "points")
_SHORT_TIMES = {"hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86_400}
_CAVEATS = {
    "linearity": " The linearity check shows that this is only an average, which does not hold throughout.",
    "influence": " This depends on very few rows: see the influence check.",
    "leverage": " This depends on very few rows: see the leverage check.",
    "proportional_odds": " This is only an average over the cuts: see the proportional_odds check.",
    "instruments": " This rests on doubtful instruments: see that check.",
    "collinearity": " Its effect is hard to tell apart from those of the predictors that it overlaps with.",
}


class _Case(NamedTuple):
    """Some columns held at a value, and the words that say so."""

    text: str
    held: dict[str, Any]


_ANYWHERE = _Case("", {})


def relations(subject: Subject, most: int) -> list[str]:
    """On the `most` variables that explain the most, in the formula's order."""
    names, parts = subject.formula.predictors, subject.parts[:_MOST_LEVELS]
    chosen = set(
        ranked_predictors(subject.fit)[:most] if len(names) > most or subject.fit.ranking is not None else names
    )
    sentences = [text for name in names if name in chosen for part in parts for text in _sentences(part, name)]
    if rest := len(names) - len(chosen):
        why = "explaining less" if subject.fit.ranking is None else "weighing less or nothing"
        sentences.append(f"Not described here: {counted(rest, 'other predictor')}, {why}.")
    if len(subject.parts) > len(parts):
        sentences.append(f"Not described here: {counted(len(subject.parts) - len(parts), 'other outcome')}.")
    return sentences


def _told(fit: Fit) -> Answer:
    """What amounts are changes in: the linear predictor, unless that means nothing to a reader."""
    return fit.answers()[""] if fit.effect_scale.averaged else Through.linear(fit.solution)


def _sentences(subject: Subject, name: str) -> Iterator[str]:
    design = subject.fit.design
    if name in numeric_predictors(design):
        uses = {variable for variable in design.formula.variables if name in variable.columns}
        partners = _partners(design.formula, uses - {*design.structure.factors}, [name])
        describe = _shape if any(_bends(subject.fit, variable) for variable in uses) else _slope
        yield _framed(subject, name, partners, describe(subject, name, partners))
    for at, factor in enumerate(design.factors):
        if name == factor.variable.columns[0] and has_effects(design, factor) and _can_describe(subject.fit, factor):
            partners = _partners(design.formula, {factor.variable}, factor.variable.columns)
            yield _framed(subject, name, partners, _differences(subject, at, partners))


def _can_describe(fit: Fit, factor: Factor) -> bool:
    """A comparison among the model's own numbers can be turned round only where its sides meet."""
    can_turn = not fit.design.is_tied(factor) or bool(factor.column or factor.threshold)
    return can_turn and not has_too_many_levels(fit.design, _told(fit), factor)


def _partners(formula: Formula, variables: set[Variable], own: Sequence[str]) -> list[str]:
    """The other columns that share a term with any of these variables."""
    return [name for name in term_columns(*(term for term in formula.terms if variables & {*term})) if name not in own]


def _labels(subject: Subject, names: Sequence[str]) -> str:
    return listed([subject.naming.label(name) for name in names], 4)


def _framed(subject: Subject, name: str, partners: Sequence[str], statement: str) -> str:
    """Says what is held equal, and any doubt that a check casts."""
    if others := [other for other in subject.formula.predictors if other not in (name, *partners)]:
        held = _labels(subject, others) if len(others) <= 4 else "the other predictors"
        statement = f"with {held} held equal, {statement}"
    if subject.fit.held_equal:
        statement = f"{subject.fit.held_equal}{' and' if others else ','} {statement}"
    serious = subject.findings.having("matters")
    caveats = [_CAVEATS[found.name] for found in serious if name in found.variables and found.name in _CAVEATS]
    if subject.with_intervals and any(
        found.name in ("independence", "spread", "dispersion", "random_slopes") for found in serious
    ):
        caveats.append(" The interval is in doubt: see the checks.")
    return capitalised(statement) + next(iter(caveats), "")


def _cases(subject: Subject, partner: str) -> list[_Case]:
    """A few values of a column to quote an amount at. There are none for a factor of many levels."""
    label = subject.naming.label(partner)
    if subject.fit.design.is_numeric(partner):
        if partner not in numeric_predictors(subject.fit.design) and subject.fit.design.is_date(partner):
            return []  # Three dates would stand for its seasons at random.
        values = subject.typical(partner)
        return [_Case(f" where {label} is {subject.value_text(partner, x, 3)}", {partner: x}) for x in values]
    if len(levels := (factor := subject.fit.design.factor_of(partner)).levels) > _MOST_LEVELS:
        return []
    if factor.variable.equals:
        text = factor.variable.equals[1]
        levels = (f"other than {text}", text)[:: 1 if factor.variable.equals[0] == "==" else -1]
    codes = subject.sample.frame.source_codes(partner).tolist()
    return [_Case(f" for {label} {level}", {partner: code}) for level, code in zip(levels, codes)]


def _averaged(subject: Subject, partners: Sequence[str], case: _Case) -> tuple[list[str], ModelFrame]:
    """The partners that are not held, and rows to average over. Without any, all rows agree, so the sample serves."""
    over = [partner for partner in partners if partner not in case.held]
    return over, subject.frame() if over or subject.scale.averaged else subject.sample.frame


def _bends(fit: Fit, variable: Variable) -> bool:
    if not variable.is_smooth:
        return variable.spline is not None
    return any(curve.edf(fit.solution) > STRAIGHT for curve in curves_of(fit.design) if curve.variable == variable)


def _shape(subject: Subject, name: str, partners: list[str]) -> str:
    label, cases = subject.naming.label(name), _cases(subject, partners[0]) if partners else []
    what = subject.changed if subject.scale.averaged or not subject.predictor else subject.predictor
    what = f"{provided(what != subject.outcome, 'the ')}{what}"
    if not partners:
        return f"{what} {shape_text(subject, name, {})}."
    others = partners[bool(cases) :]
    opening = f"the model lets the curve of {what} along {label} differ with {_labels(subject, partners)}"
    opening += provided(others, f", and it is told here at a typical {_labels(subject, others)}")
    shapes = (f"{case.text} it {shape_text(subject, name, case.held)}.".strip() for case in cases or [_ANYWHERE])
    return f"{opening}. {' '.join(map(capitalised, shapes))}"


def _slope(subject: Subject, name: str, partners: list[str]) -> str:
    fit, label, typical = subject.fit, subject.naming.label(name), subject.typical(name)

    def slope(frame: ModelFrame, held: dict[str, Any], answer: Answer) -> Estimates:
        if answer.is_linear or not subject.is_switch(name):
            return average(fit, frame, answer, [name], at=held).slopes[name]
        low, high = (average(fit, frame, answer, at=held | {name: end}).overall for end in fit.ranges[name])
        return high - low

    # The slope's own behaviour tells its form, however the formula spells it.
    probes = np.array([*typical, *fit.ranges[name]])
    probed = Estimates.stacked([slope(subject.sample.frame, {name: x}, Through.linear(fit.solution)) for x in probes])
    step, change = _step(subject, name, float(np.abs(probed.value).max()))
    cases, forms, opening = [_ANYWHERE], [], ""
    form = probed.value[:, None] if fit.covariance.withheld else probed.gradient
    if any(own.is_smooth and own.expression == Expression("column", value=name) for own in subject.formula.variables):
        opening = "" if partners else f"the curve in {label} comes out as a straight line: "
    elif not _all_alike(form):
        if probes.min() > 0 and _all_alike(form * probes[:, None]):
            step, change, cases = typical[0] * math.log(1.1), f"10% more {label}", [_Case("", {name: typical[0]})]
        else:
            cases = [_Case(f" at {subject.value_text(name, x, 3)}", {name: x}) for x in typical]
            forms.append("be curved")
    if partners:
        forms.append(f"differ with {_labels(subject, partners)}")
        if 0 < len(groups := _cases(subject, partners[0])) * len(cases) <= _MOST_AMOUNTS:
            cases = [_Case(case.text + group.text, case.held | group.held) for group in groups for case in cases]
    over, frame = _averaged(subject, partners, cases[0])
    amounts = "; ".join(
        amount_text(subject, slope(frame, case.held, _told(fit)).scaled(np.array([step])), len(cases) == 1) + case.text
        for case in cases
    )
    if (chance := fit.told_chance) and cases == [_ANYWHERE] and probed.estimable.all():
        amounts += _slope_in_points(subject, chance, name, step, probed.value[0])
    opening += provided(forms, f"the model lets the relation with {label} {' and '.join(forms)}: ")
    return f"{opening}{provided(over, f'averaged over {_labels(subject, over)}, ')}{change} goes with {amounts}."


def _all_alike(rows: Array) -> bool:
    return bool(np.abs(rows - rows[0]).max(initial=0) <= 1e-9 * np.abs(rows[0]).max(initial=0))


def _step(subject: Subject, name: str, slope: float) -> tuple[float, str]:
    """One unit, unless that is more than the whole range or does too little to be read. And its words."""
    (low, high), label, curved = subject.fit.ranges[name], subject.naming.label(name), subject.scale.predictor
    if subject.is_switch(name):
        return 1.0, f"having {label} = {short(high)}, compared with {short(low)},"
    unit = "day" if subject.fit.design.is_date(name) else subject.naming.unit(name) or "unit"
    if unit == "days" and _SHORT_TIMES["second"] < high - low < 1:  # An elapsed time.
        return next((step, f"each extra {word} of {label}") for word, step in _SHORT_TIMES.items() if step < high - low)
    widest = 300 if subject.log_rate or curved or slope < 0.01 else 1e6
    if 1 <= high - low <= widest or high == low:
        return 1.0, f"each extra {unit.removesuffix('s') if unit in _PLURALS else unit} of {label}"
    step = 10.0 ** math.floor(math.log10((high - low) / 4))
    if subject.scale.ratio and step * slope > 2 * _STEEP and step != 10:
        step /= 10
    return step, f"each extra {short(step)} {unit}{provided(unit in ('day', 'unit'), 's')} of {label}"


def _slope_in_points(subject: Subject, chance: tuple[str, Answer], name: str, step: float, slope: float) -> str:
    fit, frame, (of, answer) = subject.fit, subject.sample.frame, chance
    if subject.is_switch(name):
        low, high = (average(fit, frame, answer, at={name: end}).overall.value[0] for end in fit.ranges[name])
        return points_text(high - low, of)
    rate = average(fit, frame, answer, [name]).slopes[name].value[0]
    return points_text(step * rate, of) + provided(step * abs(slope) > _STEEP, ", going by its slope")


def _differences(subject: Subject, at: int, partners: list[str]) -> str:
    fit, factor = subject.fit, subject.fit.design.factors[at]
    label, cases = subject.naming.of(factor.variable.expression), _factor_cases(subject, factor, partners)
    if factor.variable.equals:
        label += f" {'=' if factor.variable.equals[0] == '==' else 'other than'} {factor.variable.equals[1]}"
    elif not factor.column and not factor.is_comparison:
        of = subject.naming.of(factor.variable.expression.operands[0])
        label = of if factor.variable.expression.kind == "cut" else factor.variable.expression.kind
    over, frame = _averaged(subject, partners, cases[0])
    opening = provided(
        cases[0].held, f"the model lets the relation with {label} differ with {_labels(subject, partners)}: "
    )
    opening += provided(over, f"averaged over {_labels(subject, over)}, {provided(not factor.is_comparison, 'and ')}")
    means = [average(fit, frame, _told(fit), factors=[at], at=case.held).means(at) for case in cases]
    if len(factor.levels) > _MOST_LEVELS:
        return opening + _extreme_levels(subject, label, factor.levels, means[0])
    chances, of = None, ""
    if fit.told_chance and cases == [_ANYWHERE]:
        of, answer = fit.told_chance
        chances = average(fit, frame, answer, factors=[at]).means(at).value

    def amounts(level: int) -> str:
        gaps = [found[[level]] - found[[factor.baseline]] for found in means]
        alone = len(factor.levels) == 2 and len(cases) == 1
        text = listed([amount_text(subject, gap, alone) + case.text for gap, case in zip(gaps, cases)], _MOST_AMOUNTS)
        if chances is not None and gaps[0].estimable[0]:
            text += points_text(chances[level] - chances[factor.baseline], of)
        return text

    if factor.is_comparison:
        for name, value in factor.threshold.items() if fit.design.is_tied(factor) else ():
            opening += f"right where {subject.naming.label(name)} is {subject.value_text(name, value, 6)}, "
        return f"{opening}having {label} goes with {amounts(1)}."
    parts = [
        f"{name} goes with {amounts(level)}" for level, name in enumerate(factor.levels) if level != factor.baseline
    ]
    return f"{opening}compared with {label} {factor.levels[factor.baseline]}, {'; '.join(parts)}."


def _factor_cases(subject: Subject, factor: Factor, partners: list[str]) -> list[_Case]:
    """An interaction is spelled out once: in a number's sentence, or else in that of the first of two factors."""
    order = subject.formula.predictors
    later = order[order.index(factor.variable.columns[0]) + 1 :]
    partner = next((name for name in partners if name in later and not subject.fit.design.is_numeric(name)), None)
    cases = _cases(subject, partner) if partner and len(factor.levels) <= _MOST_LEVELS else []
    return cases if 0 < len(cases) * (len(factor.levels) - 1) <= _MOST_AMOUNTS else [_ANYWHERE]


def _extreme_levels(subject: Subject, label: str, levels: Sequence[str], means: Estimates) -> str:
    many = f"the {len(levels):,} levels of {label}"
    if not means.estimable.any():
        return f"{many} cannot be compared, since they overlap with other terms."
    low, high = int(np.nanargmin(means.known)), int(np.nanargmax(means.known))
    gap = size_text(subject, float(means.value[high] - means.value[low]))
    return (
        f"of {many}, the highest ({levels[high]}) goes with {gap} compared with the lowest ({levels[low]}). "
        "Extremes picked from many are exaggerated by chance."
    )
