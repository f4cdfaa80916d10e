"""The data with the fit drawn through it, and the prediction along each variable."""

from contextlib import suppress
from itertools import chain

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.inference.anova import ranked_predictors
from leastwise.inference.effects import no_variable
from leastwise.present.plots.along import Along
from leastwise.present.plots.canvas import Picture, label
from leastwise.present.subject import Subject
from leastwise.wording import listed, provided

_MOST_PANELS = 9


def fit(subject: Subject) -> Picture:
    picture, (panel,) = Picture.grid()
    along = Along(panel, subject, _chosen(subject), with_data=True)
    along.draw()
    remarks = [_held_text(subject, along)] if along.held else []
    if subject.fit.design.absorbs:
        remarks.insert(0, f"within {listed(subject.fit.design.grouping_labels)}")
    elif subject.fit.design.groupings:
        remarks.insert(0, "averaged over the groups")
    if not subject.examination.whole:
        remarks.append(f"a sample of the {subject.fit.nobs:,} rows, and the most extreme")
    remark = "; ".join(filter(None, [subject.fit.doubt_on_bands, *remarks]))
    title = f"The data and the fit{subject.with_intervals}{provided(remark, f' ({remark})')}"
    label(panel, title, along.title, _outcome_label(subject))
    return picture


def effects(subject: Subject) -> Picture:
    names = _drawable(subject)
    if not names:
        raise LeastwiseError("The model has no predictor to draw an effect of. Draw the fit instead.")
    others = provided(names[1:], ", the others at their median or commonest level")
    if subject.variable:
        names = [str(_chosen(subject))]
    elif len(names) > _MOST_PANELS:
        names = [name for name in ranked_predictors(subject.fit) if name in names][:_MOST_PANELS]
    picture, panels = Picture.multiples(len(names)) if len(names) > 1 else Picture.grid()
    for panel, name in zip(panels, names):
        along = Along(panel, subject, name, with_data=False)
        with suppress(LeastwiseError):  # A transform may be undefined between the values that the data has.
            along.draw()
        label(panel, "", along.title, _outcome_label(subject))
        if panel is not panels[0]:
            panel.sharey(panels[0])
    panels[0].autoscale(axis="y")
    doubt = provided(subject.fit.doubt_on_bands, f"; {subject.fit.doubt_on_bands}")
    title = f"The prediction along each variable{others}"
    title += provided(subject.with_intervals, f" ({subject.level} intervals{doubt})")
    picture.suptitle(title, fontsize=10.5, x=0.02, ha="left", wrap=True)
    return picture


def _drawable(subject: Subject) -> list[str]:
    """The predictors, less any that absorbed factors determine."""
    design, kept, formula = subject.fit.design, subject.fit.solution.kept, subject.formula
    return [
        name
        for name in formula.predictors
        if not design.absorbs or kept[design.columns_of(formula.terms_with(name))].any()
    ]


def _chosen(subject: Subject) -> str | None:
    """The variable asked for, or else the first numeric one that takes several values."""
    names, asked = _drawable(subject), subject.variable
    if asked in {*subject.formula.predictors} - {*names}:
        raise LeastwiseError(f"The absorbed factors determine {asked}, so it has no slope to draw. Name another.")
    if asked is not None and asked not in names:
        raise no_variable(subject.fit, asked)
    names = subject.fit.ranking or names
    numeric = (name for name in names if subject.fit.design.is_numeric(name))
    varied = (name for name in numeric if len(np.unique(subject.sample.rows.values(name))) > 2)
    return asked or next(chain(varied, names), None)


def _held_text(subject: Subject, along: Along) -> str:
    if len(along.held) > 3:
        return "other predictors at their median or commonest level"

    def value(name: str) -> str:
        if subject.fit.design.is_numeric(name):
            return subject.value_text(name, along.typical[name], 3)
        return str(subject.sample.frame.source.categorical[name].levels[along.typical[name]])

    what = "both are" if subject.fit.design.absorbs and not along.yes_or_no else "the fit is"
    return f"{what} for {listed([f'{subject.naming.label(name)} {value(name)}' for name in along.held])}"


def _outcome_label(subject: Subject) -> str:
    if subject.fit.outcome_kind != "amount":
        return f"probability of {subject.name}"
    outcome, formula = subject.fit.untransformed, subject.formula
    text = str(outcome) if outcome.operands else subject.naming.titled(str(outcome.value))
    if formula.exposure and formula.exposure not in formula.predictors:
        return f"{text} per unit of {subject.naming.label(formula.exposure)}"
    return text + provided(formula.offset, ", at the median offset")
