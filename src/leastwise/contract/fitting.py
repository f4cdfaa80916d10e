"""From a model, a formula and a table to a `Fit` and the frame of its rows."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.flexibility import smooth_fit
from leastwise.contract.model import Fitted, Model
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.design.messy import mending_for
from leastwise.design.needs import predictor_needs, read_formula, select_for
from leastwise.formula import Formula
from leastwise.formula.parser import with_markers
from leastwise.numerics.doubledouble import Array
from leastwise.parallel import one_blas_thread
from leastwise.sources import Need, Source, Table
from leastwise.sources.gaps import refuse_gap_codes

_SMALL_SOLVE = 300  # Columns, not counting the largest factor's.


def prepare(
    model: Model, texts: Sequence[str], table: Table, exclude: Any = None, by: Sequence[str] = ()
) -> tuple[list[Formula], Source, Array]:
    """The formulas, one reading of their columns and of those in `by`, and the positions to leave out."""
    reserved, wishes = [*model.named_columns.values(), *by], model.wishes
    formulas = [model.prepared(read_formula(text, table, reserved)) for text in texts]
    for formula in formulas:
        (model.for_comparing(formula) if formulas[1:] else model).require_suitable(formula)
    needs = [need for formula in formulas for need in _needs(model, formula)]
    source = select_for(formulas, table, [*needs, *(Need(name, "levels") for name in by)])
    excluded = Mask().excluded
    if exclude is not None:
        single = isinstance(exclude, str | tuple) and table.index is not None and exclude in table.index
        rows = [exclude] if single or isinstance(exclude, str) or not isinstance(exclude, Iterable) else list(exclude)
        excluded = source.positions_of(rows)
    mask = replace(model.mask(formulas[0]), excluded=excluded)
    source = source.mended(mending_for(formulas, source, replace(mask, required=(*mask.required, *by)), wishes))
    return [with_markers(formula, source.mending.marked) for formula in formulas], source, excluded


def fit_table(model: Model, texts: Sequence[str], table: Table, exclude: Any = None) -> list[Fitted]:
    """A fit for each formula."""
    formulas, source, excluded = prepare(model, texts, table, exclude)
    fitted = [
        fit_source(model.for_comparing(f), f, source, replace(model.mask(f), excluded=excluded)) for f in formulas
    ]
    refuse_gap_codes(source, {name: ends for fit, _ in fitted for name, ends in fit.ranges.items()})
    return fitted


def _needs(model: Model, formula: Formula) -> list[Need]:
    mask = model.mask(formula)
    return [
        *model.outcome_needs(formula),
        *predictor_needs(formula),
        *(Need(name, "number") for name in mask.numbers),
        *(Need(name, "levels") for name in mask.required),
    ]


def fit_source(model: Model, formula: Formula, source: Source, mask: Mask) -> Fitted:
    # BLAS's own threads gain little on a small solve, and then spin against the pool's in the next pass.
    columns = len(formula.terms) + sum(sorted(len(column.levels) for column in source.categorical.values())[:-1])
    with one_blas_thread() if source.threaded and columns < _SMALL_SOLVE else nullcontext():
        formula = with_markers(model.prepared(formula), source.mending.marked)
        if not formula.smooths:
            return model.fit(formula, source, mask)
        is_dependent = bool(model.clusters) or model.cov == "HAC"
        return smooth_fit(lambda own: model.fit(own, source, mask), formula, is_dependent, source.size)


def refit_without(fit: Fit, frame: ModelFrame, positions: Array) -> Fitted:
    mask = replace(frame.mask, excluded=np.union1d(frame.mask.excluded, positions))
    return fit_source(fit.model, fit.design.formula, frame.source, mask)
