"""A source seen through a design: the rows that a model is fitted to, and passes over them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encoder import Encoder, Mask
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, RowsUnavailableError
from leastwise.formula import Formula, parse, point_at
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, MissingColumnError, Need, Source, Table, select

T = TypeVar("T")


@dataclass(frozen=True)
class ModelFrame:
    source: Source
    design: Design
    mask: Mask
    outcome: bool | Array = True  # As `Encoder` takes it.
    only: Callable[[Rows], Array] | None = None  # Picks some of the rows, such as a fold's.
    products: Array | None = None  # The features' cross-products at the fit, if passes are to be checked against them.

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.design, self.source.levels, self.mask, self.outcome)

    def reduce(self, summarise: Callable[[Rows], T], precise: bool = False, extra_width: int = 0) -> T:
        """Merge the summaries of all the rows. `extra_width` is how many more numbers a row is worked into."""
        encode, only, guarded = self.encoder, self.only, self.products is not None

        def work(block: Block) -> Any:
            rows = encode(block, precise)
            sums = witness(rows) if guarded else None
            rows = rows if only is None else rows.take(np.flatnonzero(only(rows)))
            return summarise(rows) if rows.size else None, sums

        summary: T
        summary, sums = self.source.reduce(work, self.width(precise) + extra_width)
        self.require_unchanged(sums)
        return summary

    def require_unchanged(self, sums: Array) -> None:
        """Compare a pass's `witness` with the fit's own sums. A change too small to show there moves no result."""
        if self.products is not None:
            norms, probes = (
                np.sqrt(self.products.diagonal()),
                [self.design.structure.one, self.design.structure.outcome],
            )
            if not (np.abs(sums - self.products[probes]) <= 1e-11 * norms[probes, None] * norms).all():
                raise RowsUnavailableError("The data was changed after the fit. Fit again, or fit to a copy.")

    def holding(self, block: Block) -> ModelFrame:
        """A frame of these fitted rows alone, in memory."""
        mask = Mask(self.mask.weights, self.mask.labels)
        return ModelFrame(self.source.holding(block), self.design, mask, self.outcome)

    def width(self, precise: bool = False) -> int:
        return self.design.structure.width * (8 if precise else 1)

    def with_labels(self, names: Sequence[str]) -> ModelFrame:
        """The same rows, with further columns read as labels."""
        if all(name in self.source.levels for name in names):
            return self
        return replace(self, source=self.source.widened([Need(name, "labels") for name in names]))


def witness(rows: Rows) -> Array:
    """Each feature's weighted sum, alone and times the outcome."""
    weights = rows.row_weights
    with np.errstate(all="ignore"):
        return np.array([rows.floats @ weights, rows.floats @ (weights * rows.outcome)])


def read_formula(text: str, table: Table, reserved: Sequence[str]) -> Formula:
    """Parse a formula, with `.` standing for the columns other than the outcome's and the `reserved` ones."""
    if not isinstance(text, str):
        raise LeastwiseError(f'The formula comes first and is text, such as "y ~ x", not a {type(text).__name__}.')
    formula = parse(text)
    if formula.dot is None and not formula.idle_removals:
        return formula
    removed = [name for term in formula.idle_removals for variable in term for name in variable.columns]
    known = [
        name for name in dict.fromkeys([*formula.outcome.columns, *formula.predictors, *removed, *reserved]) if name
    ]
    try:
        names = table.names(known)
    except MissingColumnError as error:
        raise point_at(text, error.name, error.message) from None
    if formula.dot is None:
        return formula
    if not (others := tuple(name for name in names if name not in (*formula.outcome.columns, *reserved))):
        raise LeastwiseError("The . in the formula stands for the other columns, and there are none. Write ~ 1.")
    return parse(text, others)


def predictor_needs(formula: Formula) -> Iterable[Need]:
    for variable in formula.variables:
        bare = variable.expression.kind == "column" and variable.kind != "number"
        for name in variable.columns:
            yield Need(name, "number" if not bare else "auto" if variable.kind == "auto" else "labels")


def select_for(formula: Formula, table: Table, needs: Iterable[Need], like: Any = None) -> Source:
    try:
        return select(table, needs, like)
    except MissingColumnError as error:
        raise point_at(formula.text, error.name, error.message) from None


def frame_for_new(design: Design, table: Table, also: Iterable[Need] = ()) -> ModelFrame:
    """New rows, read with the column types and formats of the fit."""
    labelled = [factor.column for factor in design.factors if factor.column]
    numeric = [name for name in design.formula.predictors if name in design.numbers]
    needs = [*(Need(name, "number") for name in numeric), *(Need(name, "labels") for name in labelled), *also]
    source = select_for(design.formula, table, needs, {**design.labels, **design.numbers})
    return ModelFrame(source, design, Mask(), outcome=False)


def row_hash(positions: Array, seed: int = 0) -> Array:
    """A well-mixed 64-bit number for each row, which does not depend on how the rows are partitioned."""
    mixed = (positions.astype(np.uint64) + np.uint64((seed * 0xD1B54A32D192ED03 + 1) % 2**64)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))
