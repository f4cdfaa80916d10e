"""A source seen through a design: the rows that a model is fitted to, and passes over them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.errors import RowsUnavailableError
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, Need, Source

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
            norms = np.sqrt(self.products.diagonal())
            probes = [self.design.structure.one, self.design.structure.outcome]
            if not (np.abs(sums - self.products[probes]) <= 1e-11 * norms[probes, None] * norms).all():
                raise RowsUnavailableError("The data was changed after the fit. Fit again, or fit to a copy.")

    def holding(self, block: Block) -> ModelFrame:
        """A frame of these fitted rows alone, in memory."""
        mask = Mask(self.mask.weights, self.mask.labels)
        return ModelFrame(self.source.holding(block), self.design, mask, self.outcome)

    def width(self, precise: bool = False) -> int:
        return self.design.structure.width * (8 if precise else 1)

    def source_codes(self, name: str) -> Array:
        """For each level of the factor on this column, a code that stands for it in the source."""
        levels = self.design.factor_of(name).find(self.source.levels[name].levels)
        known, first = np.unique(levels, return_index=True)
        return np.asarray(first[known >= 0])

    def setting(self, values: Mapping[str, Any]) -> Block:
        """Columns at numbers, or at levels given by their codes in the source, for `Block.overridden`."""
        setting = Block(0, 0)
        for name, value in values.items():
            if self.design.is_numeric(name):
                setting.numbers[name] = value
            else:
                setting.codes[name] = value
                if name in self.design.numbers:
                    setting.numbers[name] = self.source.level_numbers(name)[value]
        return setting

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
