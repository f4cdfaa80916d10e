"""Where each spline's knots go."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.expressions import evaluate
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Census
from leastwise.design.moments import Gram
from leastwise.design.order_statistics import Counted, exact_quantiles
from leastwise.design.rows import Rows
from leastwise.design.splines import Spline
from leastwise.design.structure import structure_of
from leastwise.errors import LeastwiseError
from leastwise.formula import Variable
from leastwise.formula.parser import with_sizes
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.sums import row_hash
from leastwise.sources import Block

FIRST_SIZE = 19  # Columns of a smooth, unless the rows are few.
_DISTINCT = 1 << 13  # Values that a smooth's knots are chosen among.


def with_knots(frame: ModelFrame) -> ModelFrame:
    """A smooth's size is known only now, so the design gets a new structure."""
    design, formula = frame.design, frame.design.formula
    splines = {variable: variable.spline for variable in formula.variables if variable.spline}
    if not splines:
        return frame
    smooths = [variable for variable in splines if variable.is_smooth]
    spread = dict(zip(smooths, _smooth_knots(frame, smooths))) if smooths else {}
    learned = dict(design.learned)
    for variable, spline in splines.items():
        learned[spline] = Spline(spline.value, spread[variable] if variable in spread else _r_knots(frame, variable))
    formula = with_sizes(formula, tuple((variable, len(knots) + 1) for variable, knots in spread.items()))
    structure = structure_of(formula, frozenset(frame.source.numbers))
    zeros = np.zeros(len(structure.atoms))
    return replace(frame, design=replace(design, structure=structure, learned=learned, centres=zeros, roundings=zeros))


def _values(encoder: Encoder, block: Block, variables: Sequence[Variable]) -> tuple[list[Array], Rows, Census]:
    rows, columns, census = encoder.select(block)
    with encoder.explaining(rows):
        return [evaluate(own.expression, columns, encoder.design.learned) for own in variables], rows, census


def _r_knots(frame: ModelFrame, variable: Variable) -> Array:
    """At quantiles of the values within the boundary, which is their range unless it was given."""
    basis = variable.basis
    assert basis
    encoder, count = frame.encoder, 0 if basis.knots else basis.size - (basis.degree if basis.kind == "bs" else 1)
    low, high = basis.boundary or (-math.inf, math.inf)

    def values_of(block: Block) -> Counted:
        (values,), rows, _ = _values(encoder, block, [variable])
        inside = (low <= values) & (values <= high)
        return values[inside], rows.kinds["copies"][inside] if "copies" in rows.kinds else None

    knots = exact_quantiles(frame, values_of, np.linspace(0, 1, count + 2).tolist())
    if np.isnan(knots).any():
        frame.source.reduce(lambda block: encoder.select(block)[2], frame.width()).require_rows(frame.design.formula)
        raise LeastwiseError(f"No row lies within the boundary of {variable.label}. Widen it.")
    low, high = basis.boundary or knots[[0, -1]]
    _require_varied(variable, low, high)
    inner = np.array(basis.knots) if basis.knots else knots[1:-1]
    if basis.knots and not low < inner[0] <= inner[-1] < high:
        raise LeastwiseError(
            f"The knots of {variable.label} must lie inside its boundary, {low:g} to {high:g}. "
            "Move them, or give Boundary.knots."
        )
    # As R does since version 4.3, a knot that ties have put on the boundary goes an eighth of the way to the next.
    inner = np.where(inner == low, low + (inner[inner > low].min(initial=high) - low) / 8, inner)
    inner = np.where(inner == high, high - (high - inner[inner < high].max(initial=low)) / 8, inner)
    return np.array([low, *inner, high])


def _require_varied(variable: Variable, low: float, high: float) -> None:
    if not low < high:
        raise LeastwiseError(f"{variable.expression} is constant in the rows used. Remove {variable.label}.")


@dataclass(frozen=True)
class _Distinct:
    """Some distinct values, with the least and the greatest. A hash picks them, so no order or repeat matters."""

    values: Array

    @staticmethod
    def of(values: Array) -> _Distinct:
        values = np.sort(values) + 0.0
        values = values[np.diff(values, prepend=-math.inf) > 0]
        if len(values) <= _DISTINCT:
            return _Distinct(values)
        draws = row_hash(values.view(np.uint64))
        draws[[0, -1]] = 0
        return _Distinct(values.compress(draws < np.partition(draws, _DISTINCT)[_DISTINCT]))

    def __add__(self, other: _Distinct) -> _Distinct:
        return _Distinct.of(np.append(self.values, other.values))


def _smooth_knots(frame: ModelFrame, smooths: Sequence[Variable]) -> Iterator[Array]:
    """Evenly among the distinct values, so that a heap at one value does not draw them all."""
    encoder, formula = frame.encoder, frame.design.formula

    def work(block: Block) -> tuple[tuple[_Distinct, ...], Census, int]:
        values, rows, census = _values(encoder, block, smooths)
        return tuple(map(_Distinct.of, values)), census, rows.count

    found, census, count = frame.source.reduce(work, frame.width())
    census.require_rows(frame.design.formula)
    for variable, distinct in zip(smooths, found):
        _require_varied(variable, *distinct.values[[0, -1]])
        size = formula.size_of(variable) or min(FIRST_SIZE, max(count // len(smooths) - 2, 3))
        yield np.quantile(distinct.values, np.linspace(0, 1, min(size - 1, len(distinct.values))))


def with_means(design: Design, gram: Gram) -> Design:
    """Each smooth's level is left to the terms below it, so they must be there."""
    structure, learned = design.structure, dict(design.learned)
    sums = rounded(gram.raw)[structure.one]
    for variable in design.formula.smooths:
        spline = variable.spline
        assert spline
        if not all(structure.centrable[atom] for atom in structure.splines[spline]):
            raise LeastwiseError(
                f"{variable.label} is a curve around a level that other terms give. Keep the intercept, and add by "
                "itself whatever it is crossed with, as in g + s(x):g."
            )
        features = [structure.feature_at.get(((atom, 1),)) for atom in structure.splines[spline]]
        if None not in features:
            learned[spline] = replace(learned[spline], means=sums[features] / sums[structure.one])
    return replace(design, learned=learned)
