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
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, Need, Source

T = TypeVar("T")

_WORTH_THINNING, _MOST_THINNED = 100_000, 200_000  # Rows.


@dataclass(frozen=True)
class ModelFrame:
    source: Source
    design: Design
    mask: Mask
    outcome: bool | Array = True  # As `Encoder` takes it.
    only: Callable[[Rows], Rows] | None = None  # Picks some of the rows, such as a fold's.

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.design, self.source.categorical, self.mask, self.outcome)

    def reduce(
        self, summarise: Callable[[Rows], T], precise: bool = False, extra_width: int = 0, checked: bool = True
    ) -> T:
        """Merge the summaries of all the rows. `extra_width` is how many more numbers a row is worked into."""

        def work(block: Block) -> Any:
            return summarise(rows) if (rows := encode(block, precise)).size else None

        encode = self.reader
        summary: T = self.source.reduce(work, self.width(precise) + extra_width, checked)
        return summary

    @property
    def reader(self) -> Callable[..., Rows]:
        """Gives a block's rows that count. It holds no source, so that it can travel to workers."""
        encode, only = self.encoder, self.only
        return encode if only is None else lambda *arguments: only(encode(*arguments))

    def spaced(self, count: int, summarise: Callable[[Rows], T]) -> T | None:
        """`reduce` over about `count` evenly spaced rows, which are the same from every source."""
        encode, step = self.reader, self.source.size // count | 1

        def work(block: Block) -> Any:
            block = block[-block.start % step :: step]
            return summarise(rows) if block.size and (rows := encode(block)).size else None

        summary: T | None = self.source.reduce(work, max(self.width() // step, 1), checked=step == 1)
        return summary

    def holding(self, block: Block) -> ModelFrame:
        """A frame of these fitted rows alone, in memory."""
        mask = replace(self.mask, excluded=Mask().excluded, foregone=Mask().foregone, spotless=False)
        return ModelFrame(self.source.holding(block), self.design, mask, self.outcome)

    def thinned(self, reluctance: int = 1) -> ModelFrame | None:
        """A sample of a large table, on which an iteration can get near its end at little cost."""
        if self.source.size < _WORTH_THINNING * reluctance or self.only:
            return None
        step, encoder = max(15, self.source.size // _MOST_THINNED) | 1, self.encoder
        blocks = self.source.skim(lambda block: [encoder.select(block)[0].as_block()], step)
        return self.holding(Block.stacked(blocks))

    def total_weight(self) -> float:
        return self.reduce(lambda rows: float(rows.row_weights.sum()))

    def width(self, precise: bool = False) -> int:
        return self.design.structure.width * (8 if precise else 1)

    def source_codes(self, name: str) -> Array:
        """For each level of the factor on this column, a code that stands for it in the source."""
        levels = self.design.factor_of(name).find(self.source.categorical[name].levels)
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

    def with_levels(self, names: Sequence[str]) -> ModelFrame:
        """The same rows, with further columns read as levels."""
        if all(name in self.source.categorical for name in names):
            return self
        return replace(self, source=self.source.widened([Need(name, "levels") for name in names]))
