"""The whole account of a fit in sentences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.contract.answers import Through
from leastwise.inference.adjustment import Split, leading_split
from leastwise.inference.anova import unique_shares
from leastwise.inference.averages import average, numeric_predictors
from leastwise.present.equation import equation, intercept_meaning
from leastwise.present.relations import relations
from leastwise.present.subject import Subject
from leastwise.present.summary import warnings_besides
from leastwise.present.text import Shown, figure, html_paragraphs, share_text
from leastwise.wording import listed, printable, provided

MOST_VARIABLES = 8


@dataclass(frozen=True)
class Explanation:
    trust: list[str]
    relations: list[str]
    model: list[str]
    adjustment: list[str]
    limits: list[str]
    minor: list[str]
    split: Split | None

    def shown(self) -> Shown:
        sections = list(
            filter(None, (self.trust, self.relations, self.adjustment, self.model, self.minor, self.limits))
        )
        text = "\n\n".join("\n".join(map(printable, part)) for part in sections)
        return Shown(
            text,
            html_paragraphs(own for part in sections for own in (part if part is self.relations else [" ".join(part)])),
        )


def explain(subject: Subject, standardized: bool = False) -> Explanation:
    split = leading_split(subject.fit, subject.frame(), subject.alpha)
    model = [*map(equation, subject.parts[:MOST_VARIABLES]), *subject.fit.quality(subject), *_importance(subject)]
    if standardized:
        model += [text for part in subject.parts for text in _standardized(part)]
    return Explanation(
        trust=list(_trust(subject)),
        relations=relations(subject, MOST_VARIABLES),
        model=model,
        adjustment=[_adjustment(split)] if split else [],
        limits=list(_limits(subject)),
        minor=[f"A minor point on {found.name}: {found.advice}" for found in subject.findings.having("minor")],
        split=split,
    )


def _trust(subject: Subject) -> Iterator[str]:
    yield from (note.text for note in warnings_besides(subject.fit, subject.findings))
    if serious := subject.findings.having("matters"):
        verdict = "check finds a problem that matters" if len(serious) == 1 else "checks find problems that matter"
        yield f"Read this with caution: the {listed([found.name for found in serious])} {verdict}."
        yield from (found.advice for found in serious)
    else:
        unknown = [found.name for found in subject.findings.having("unknown")]
        but = provided(len(unknown) > 1, f", but these data cannot show {listed(unknown, 6, 'or')}")
        yield f"No check finds a problem that matters{but}."


def _adjustment(split: Split) -> str:
    """Shares keep the sign that they have in the table and the chart: that of crude less adjusted."""
    (crude, adjusted), shares = split.ends["estimate"], split.shares["estimate"]
    scale = min(10 * float(np.nanmax([0, *split.ends["se"]])), max(abs(crude), abs(adjusted)))
    gap, top = crude - adjusted, int(np.abs(shares).argmax())
    start = (
        f"On its own, {split.name} has the coefficient {figure(crude, scale)}; adjusted for the other terms, "
        f"{figure(adjusted, scale)}."
    )
    if abs(gap) < 0.05 * abs(crude):
        cancel = provided(abs(shares[top]) > 0.1 * abs(crude), ", as the other terms' pulls cancel")
        return f"{start} Adjustment changes it little{cancel}."
    start += provided(crude * adjusted < 0, " Adjustment reverses its sign.")
    if len(shares) == 1:
        return f"{start} The difference of {figure(gap, scale)} is due to {split.terms[top]}."
    part = f"the largest part, {figure(shares[top], scale)}, is due to {split.terms[top]}"
    rest = provided(abs(shares[top]) > abs(gap), "; the rest pulls the other way")
    return f"{start} Of the difference of {figure(gap, scale)}, {part}{rest}."


def _importance(subject: Subject) -> Iterator[str]:
    if len(subject.formula.predictors) < 2 or not subject.fit.tells_shares:
        return
    exact = subject.fit.data_alone.can("sums of squares")
    known = [(name, share) for name, share in unique_shares(subject.fit.data_alone).items() if not math.isnan(share)]
    if shares := [
        f"{subject.naming.label(name)} {share_text(min(share, 1))}" for name, share in known[:MOST_VARIABLES]
    ]:
        what = "The share of the variation" if exact else "Roughly, the share of the deviance"
        yield f"{what} that each variable alone explains, beyond the others: {', '.join(shares)}."


def _standardized(subject: Subject) -> Iterator[str]:
    fit, rows = subject.fit, subject.sample.rows
    slopes = average(
        fit, subject.sample.frame, Through.linear(fit.solution), numeric_predictors(fit.design)[:30]
    ).slopes
    unit, what = rows.outcome.std(ddof=1), "standard deviations of the outcome"
    if subject.predictor:
        unit, what = 1.0, subject.predictor if len(fit.solutions) > 1 else subject.scale.predictor
    sizes = {name: slope.known[0] * rows.values(name).std(ddof=1) / unit for name, slope in slopes.items()}
    if shown := ", ".join(f"{subject.naming.label(name)} {figure(size)}" for name, size in sizes.items()):
        yield f"Standardised effects, in {what} for one standard deviation of each variable: {shown}."


def _limits(subject: Subject) -> Iterator[str]:
    fit, predictors = subject.fit, subject.formula.predictors
    if fit.slopes[0].terms.get(()):
        yield from dict.fromkeys(map(intercept_meaning, subject.parts[:MOST_VARIABLES]))

    def extent(name: str) -> str:
        low, high = (subject.value_text(name, end, 4) for end in fit.ranges[name])
        return f"{subject.naming.label(name)} from {low} to {high}"

    if numeric := [name for name in predictors if name in fit.design.numbers and not subject.is_switch(name)]:
        rest = provided(len(numeric) > 6, ", and likewise for the rest")
        yield f"Predict only within the data: {listed(list(map(extent, numeric[:6])))}{rest}."
    if predictors:
        yield fit.caveat
