"""The fitted equation, and what its intercept means."""

import math
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from leastwise.formula import Expression, term_label
from leastwise.present.subject import Subject
from leastwise.present.text import figure, with_unit
from leastwise.wording import listed, provided

_MOST_IN_A_TERM, _MOST_PARTS = 12, 25


def equation(subject: Subject) -> str:
    parts = list(islice(_parts(subject), _MOST_PARTS + 1))
    if len(parts) > _MOST_PARTS:
        parts[-1] = "+ ..."
    right = re.sub("^- ", "-", " ".join(parts).removeprefix("+ "))
    left = f"{subject.predictor} is" if subject.predictor else f"{subject.formula.outcome.label} ="
    return f"The fitted equation is: {left} {right}."


def _parts(subject: Subject) -> Iterator[str]:
    """With enough digits for the equation to predict to within a hundredth of the scatter."""
    fit, design = subject.fit, subject.fit.design
    own, reaches = fit.slopes[fit.part], _reaches(subject)
    values, errors = own.estimates.known, fit.covariance.se(own.estimates)
    for term, span in own.terms.items():
        if any(variable.spline for variable in term):
            yield f"+ (the curve {term_label(term)})"
            continue
        if len(span) > _MOST_IN_A_TERM:
            yield f"+ (one of {len(span):,} values for {term_label(term)})"
            continue
        for at in span:
            name, value, se = own.names[at], values[at], errors[at]
            if not np.isnan(value) and (value or not fit.covariance.withheld):
                enough = 10 * math.sqrt(fit.dispersion) / (reaches.get(name) or 1)
                size = figure(
                    abs(value),
                    min(abs(value), 10 * se, enough) if se > 0 else None if fit.covariance.withheld else 0,
                    4,
                )
                yield f"{'-' if value < 0 else '+'} {size}{provided(term, f' × {name}')}"
    for label in design.grouping_labels:
        yield f"+ (the effect of {label})"
    if design.formula.offset:
        yield f"+ {design.formula.offset}"
    for further in fit.parameters[len(fit.solutions) :]:
        yield f"- (one of the {further.heading.lower()})"


def _reaches(subject: Subject) -> dict[str, float]:
    """How large each column gets."""
    design, rows = subject.fit.design, subject.sample.rows
    atoms = [
        1.0 if atom.kind == "basis" else float(np.abs(rows.evaluated(atom)).max())
        for atom in design.structure.predictor_atoms
    ]
    return {
        column.name: math.prod(atoms[atom] ** power for atom, power in design.structure.features[column.feature])
        for column in design.columns
    }


def intercept_meaning(subject: Subject) -> str:
    fit, naming = subject.fit, subject.naming
    conditions = dict(_at_zero(subject, atom) for atom in fit.design.structure.predictor_atoms)
    if outside := [condition for condition, is_seen in conditions.items() if not is_seen]:
        return (
            f"The intercept is the prediction where {listed(outside, 3)}, which lies outside the data, "
            "so it has no meaning by itself."
        )
    if fit.design.formula.every_level and fit.design.factors:
        return "Every level has a coefficient of its own, so the intercept is only what those are added to."
    for factor in fit.design.factors:
        level = "averaged over its levels" if factor.variable.sum_coded else factor.levels[factor.reference]
        conditions[f"{naming.label(factor.name)} is {level}"] = True
    what = (
        f"{subject.scale.summary or 'average'} {subject.formula.outcome.label if subject.log_rate else subject.outcome}"
    )
    if subject.predictor:
        what = subject.predictor
    if offset := subject.formula.offset:
        conditions[f"{subject.formula.exposure} is 1" if not subject.formula.offsets else f"{offset} is 0"] = True
    value = fit.coefficients.known[0]
    shown = with_unit(figure(value, None, 4 if abs(value) >= 100 else 3), provided(not subject.predictor, subject.unit))
    return f"The intercept, {shown}, is the {what}{provided(conditions, f' where {listed(list(conditions), 5)}')}."


def _at_zero(subject: Subject, atom: Expression) -> tuple[str, bool]:
    """What it means for an atom to be zero, and whether that lies within the data."""
    if atom.kind == "basis":
        spline, name = subject.fit.design.learned[atom.operands[0]], subject.naming.of(atom.operands[0].operands[0])
        if spline.basis.kind == "s":
            return f"the curve in {name} is at its {'start' if spline.means is None else 'average'}", True
        return f"{name} is {'at its least' if spline.basis.boundary is None else 'at its lower boundary'}", True
    if atom.kind == "poly":
        return "the polynomial terms are 0", True
    if atom.kind in ("center", "scale", "standardize"):
        return f"{subject.naming.of(atom.operands[0])} is at its average", True
    values = subject.sample.rows.evaluated(atom) if atom.operands else np.array(subject.fit.ranges[str(atom.value)])
    return f"{subject.naming.of(atom)} is 0", bool(values.min() <= 0 <= values.max())
