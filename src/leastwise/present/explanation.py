"""The whole account of a fit in sentences."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.formula import term_label
from leastwise.inference.adjustment import Split, leading_split
from leastwise.inference.averages import average, numeric_predictors
from leastwise.inference.importance import unique_shares
from leastwise.models.families import GAUSSIAN
from leastwise.present.relations import Narrator
from leastwise.present.text import Shown, figure, html_paragraphs, share_text
from leastwise.wording import counted, listed, printable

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
        sections = [
            part for part in (self.trust, self.relations, self.adjustment, self.model, self.minor, self.limits) if part
        ]
        text = "\n\n".join("\n".join(map(printable, part)) for part in sections)
        return Shown(text, html_paragraphs(" ".join(part) for part in sections))


def relations(narrator: Narrator, most: int) -> list[str]:
    """On the `most` variables that explain the most, in the formula's order."""
    fit = narrator.fit
    names = fit.design.formula.predictors
    chosen = set(list(unique_shares(fit.data_alone))[:most] if len(names) > most else names)
    sentences = [sentence for name in names if name in chosen for sentence in narrator.sentences(name)]
    return sentences + [f"Not described here: {counted(len(names) - most, 'other predictor')}, explaining less."] * (
        len(names) > most
    )


def explain(narrator: Narrator, standardized: bool = False) -> Explanation:
    split = leading_split(narrator.fit, narrator.frame, narrator.alpha)
    model = [
        *_equation(narrator),
        *_quality(narrator),
        *_importance(narrator),
        *(_standardized(narrator) if standardized else ()),
    ]
    minor = [f"A minor point on {found.name}: {found.advice}" for found in narrator.checked.findings.having("minor")]
    limits = [*_intercept(narrator), *_limits(narrator)]
    trust, adjustment = list(_trust(narrator)), list(_adjustment(narrator, split))
    return Explanation(trust, relations(narrator, MOST_VARIABLES), model, adjustment, limits, minor, split)


def _trust(narrator: Narrator) -> Iterator[str]:
    findings = narrator.checked.findings
    yield from (note.text for note in narrator.fit.notes if note.serious)
    if serious := findings.having("matters"):
        yield (
            f"Read this with caution: the {listed([found.name for found in serious])} "
            f"{'check finds a problem that matters' if len(serious) == 1 else 'checks find problems that matter'}."
        )
        yield from (found.advice for found in serious)
    elif len(unknown := findings.having("unknown")) > 1:
        yield (
            "No check finds a problem that matters, "
            f"but these data cannot show {listed([found.name for found in unknown], 6, 'or')}."
        )
    else:
        yield "No check finds a problem that matters."


def _adjustment(narrator: Narrator, split: Split | None) -> Iterator[str]:
    if split is None:
        return
    (crude, adjusted), shares, se = (
        split.ends["estimate"],
        split.shares["estimate"],
        float(np.nanmax([0, *split.ends["se"]])),
    )
    scale, top = min(10 * se, max(abs(crude), abs(adjusted))), int(np.abs(shares).argmax())
    start = (
        f"On its own, {split.name} has the coefficient {figure(crude, scale)}; adjusted for the other terms, "
        f"{figure(adjusted, scale)}."
    )
    gap, term = crude - adjusted, split.terms[top]
    if abs(gap) < 0.05 * abs(crude):
        yield f"{start} Adjustment changes it little" + (
            ", as the other terms' pulls cancel." if abs(shares[top]) > 0.1 * abs(crude) else "."
        )
        return
    start += " Adjustment reverses its sign." * bool(crude * adjusted < 0)
    if len(shares) == 1:
        yield f"{start} The difference of {figure(abs(gap), scale)} is due to {term}."
    else:
        yield (
            f"{start} The largest part is due to {term}, "
            f"which {'lowers' if shares[top] > 0 else 'raises'} it by {figure(abs(shares[top]), scale)}."
        )


def _equation(narrator: Narrator) -> Iterator[str]:
    fit, parts = narrator.fit, []
    values, se = fit.coefficients.known, np.sqrt(fit.covariance.variance(fit.coefficients))
    rows, structure = narrator.checked.examination.sample.rows, fit.design.structure
    atoms = [float(np.abs(rows.evaluated(atom)).max()) for atom in structure.atoms[:-1]]
    reach = {
        c.name: math.prod(atoms[atom] ** power for atom, power in structure.features[c.feature])
        for c in fit.design.columns
    }
    for term, span in fit.design.terms.items():
        if len(span) > 12:
            parts.append(f"+ (one of {len(span):,} values for {term_label(term)})")
        for at in span if len(span) <= 12 else ():
            if not np.isnan(values[at]):
                # Enough digits for the equation to predict to within a hundredth of the scatter.
                enough = 10 * math.sqrt(fit.dispersion) / (reach.get(fit.design.names[at]) or 1)
                size = figure(abs(values[at]), min(abs(values[at]), 10 * se[at], enough) if se[at] > 0 else 0, 4)
                parts.append(
                    f"{'-' if values[at] < 0 else '+'} {size}" + (f" × {fit.design.names[at]}" if term else "")
                )
    right = " ".join(parts[:25] + ["+ ..."] * (len(parts) > 25)).removeprefix("+ ")
    left = f"log odds of {narrator.outcome}" if fit.model == "logit" else fit.design.formula.outcome.label
    yield (
        "The fitted equation is: "
        f"{left}{' is' if fit.model == 'logit' else ' ='} {'-' + right[2:] if right.startswith('- ') else right}."
    )


def _quality(narrator: Narrator) -> Iterator[str]:
    fit, m = narrator.fit, narrator.fit.measures
    if fit.model == "logit":
        yield (
            f"The model removes {share_text(m['prsquared'])} of the deviance (McFadden's pseudo-R², "
            "which runs lower than an ordinary R²)."
        )
        return
    plain = fit.data_alone
    around = "" if plain.measures["df_model"] < plain.solution.total_rank else " around zero"
    what = fit.design.formula.outcome.label if narrator.log_rate else narrator.outcome
    if m["rsquared"] < 0:
        yield f"Pulled by its priors, the model fits {what} worse than a plain average would."
    else:
        yield f"The model accounts for {share_text(m['rsquared'])} of the variation in {what}{around}."
    if m["sigma"] > 0:
        if narrator.log_rate:
            size = f"a factor of about {figure(float(np.exp(min(m['sigma'] * narrator.log_rate, 700))))}"
        else:
            size = f"about {figure(m['sigma'], None, 3, ',')} {narrator.unit}".strip()
        uneven = ", though by more in some places than in others" * (
            narrator.checked.findings["spread"].verdict in ("matters", "minor")
        )
        yield (
            f"A single row{' of weight 1' * bool(fit.options.weights)} typically misses its prediction by "
            f"{size}{uneven}."
        )
    if narrator.log_rate:
        yield f"Percentages describe the median {narrator.outcome}, not its mean."


def _importance(narrator: Narrator) -> Iterator[str]:
    fit = narrator.fit.data_alone
    if len(fit.design.formula.predictors) > 1:
        shares = [
            f"{narrator.naming.label(name)} {share_text(min(share, 1))}"
            for name, share in unique_shares(fit).items()
            if share == share
        ]
        what = "Roughly, the share of the deviance" if fit.model == "logit" else "The share of the variation"
        if shares:
            yield f"{what} that each variable alone explains, beyond the others: {', '.join(shares[:MOST_VARIABLES])}."


def _standardized(narrator: Narrator) -> Iterator[str]:
    fit, sample = narrator.fit, narrator.checked.examination.sample
    names = numeric_predictors(fit.design)[:30]
    slopes = average(fit, sample.frame, GAUSSIAN, names, []).slopes
    unit, what = (
        (1.0, "log odds")
        if fit.model == "logit"
        else (sample.rows.outcome.std(ddof=1), "standard deviations of the outcome")
    )
    sizes = [
        (
            f"{narrator.naming.label(name)} "
            f"{figure(slopes[name].known[0] * sample.rows.values(name).std(ddof=1) / unit, None, 3)}"
        )
        for name in names
    ]
    if sizes:
        yield f"Standardised effects, in {what} for one standard deviation of each variable: {', '.join(sizes)}."


def _intercept(narrator: Narrator) -> Iterator[str]:
    fit, design = narrator.fit, narrator.fit.design
    if () not in design.terms:
        return
    rows, structure = narrator.checked.examination.sample.rows, design.structure
    outside, at_zero = list[str](), list[str]()
    for atom in structure.atoms[:-1]:
        label = narrator.naming.label(str(atom.value)) if atom.kind == "column" else str(atom)
        if atom.kind in ("center", "scale", "standardize", "poly"):
            inner = atom.operands[0]
            at_zero.append(
                f"{narrator.naming.label(str(inner.value)) if inner.kind == 'column' else inner} is at its average"
                if atom.kind != "poly"
                else "the polynomial terms are 0"
            )
            continue
        if atom.kind == "column":
            low, high = fit.ranges[str(atom.value)]
        else:
            values = rows.evaluated(atom)
            low, high = values.min(), values.max()
        (at_zero if low <= 0 <= high else outside).append(f"{label} is 0")
    if outside:
        yield (
            f"The intercept is the prediction where {listed(outside, 3)}, which lies outside the data, "
            "so it has no meaning by itself."
        )
        return
    at_zero += [
        f"{narrator.naming.label(f.column or f.variable.label)} is "
        + ("averaged over its levels" if f.variable.sum_coded else f.levels[f.reference])
        for f in design.factors
    ]
    what = (
        f"log odds of {narrator.outcome}"
        if fit.model == "logit"
        else f"average {design.formula.outcome.label if narrator.log_rate else narrator.outcome}"
    )
    value = (
        f"{figure(fit.coefficients.known[0], None, 4 if abs(fit.coefficients.known[0]) >= 100 else 3)} {narrator.unit}"
    ).strip()
    yield f"The intercept, {value}, is the {what}" + (
        f" where {listed(list(dict.fromkeys(at_zero)), 5)}." if at_zero else "."
    )


def _limits(narrator: Narrator) -> Iterator[str]:
    fit = narrator.fit
    numeric = [
        name for name in fit.design.formula.predictors if name in fit.design.numbers and not narrator.is_switch(name)
    ]
    ranges = [
        (
            f"{narrator.naming.label(name)} from "
            f"{' to '.join(narrator.value_text(name, end, 4) for end in fit.ranges[name])}"
        )
        for name in numeric[:6]
    ]
    if ranges:
        yield f"Predict only within the data: {listed(ranges)}{', and likewise for the rest' * (len(numeric) > 6)}."
    if fit.design.formula.predictors:
        yield (
            "Association is not causation: unless the predictors were assigned at random, "
            "something left out of the model may lie behind these results."
        )
