"""What is asked of a table, and what comes back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from leastwise.sources.cells.spelling import loosely

Array: TypeAlias = NDArray[Any]
Role: TypeAlias = Literal["auto", "number", "levels", "cells"]

# Relative rounding of a stored number. A float64 has often been through 15 digits of text.
FLOAT_ROUNDING, INTEGER_ROUNDING = 2e-15, 2.0**-53


class Need(NamedTuple):
    """A column to read: as numbers, as levels, as whichever it holds, or as its untouched cells."""

    name: str
    role: Role


@dataclass(frozen=True)
class Column:
    """A column's settled type, and how its text was read."""

    kind: Literal["number", "date", "levels"]
    levels: tuple[str, ...] = ()
    declared: bool = False  # The data itself called it categorical.
    rounding: float = FLOAT_ROUNDING
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: tuple[str, ...] | None = None
    unit: str | None = None  # As the data states it, such as "kg", "%" or "UTC". Blank for none, and None if unknown.
    ordered: bool = False  # The data itself said that its levels run from lowest to highest.


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what is otherwise settled from the data. `leastwise.read` describes them."""

    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    header: int | Sequence[str] | None = None
    start: int | None = None
    totals: bool | None = None
    missing: tuple[str, ...] | None = None
    scheduler: str | None = None
    missing_in: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By column, in place of `missing`.
    keep_rows: bool = False  # For rows to predict, of which none may be dropped.

    def missing_for(self, name: str) -> tuple[str, ...] | None:
        """The words that stand for a gap in a column, or None for the usual ones."""
        own = self._missing_in(name)
        return self.missing if own is None else own

    def speaks_for(self, name: str) -> bool:
        """Whether the user has named all of this column's gaps, or said that there are none anywhere."""
        return self._missing_in(name) is not None or (self.missing is not None and not any(self.missing))

    def _missing_in(self, name: str) -> tuple[str, ...] | None:
        alike = (words for key, words in self.missing_in.items() if loosely(key) == loosely(name))
        return self.missing_in.get(name, next(alike, None))


@dataclass
class Block:
    """Consecutive rows, by column name. Missing is NaN among the numbers and -1 among the codes."""

    start: int
    size: int
    numbers: dict[str, Array] = field(default_factory=dict)
    codes: dict[str, Array] = field(default_factory=dict)
    cells: dict[str, Any] = field(default_factory=dict)
    step: int = 1

    def positions(self, rows: Array) -> Array:
        """Where these rows of the block stand in the whole table."""
        return np.asarray(self.start + self.step * rows)

    def take(self, rows: Array) -> Block:
        numbers, codes = ({name: part[name][rows] for name in part} for part in (self.numbers, self.codes))
        return Block(0, len(rows), numbers, codes)

    def overridden(self, setting: Block) -> Block:
        """With the columns that `setting` has, each of which may be a single value."""
        numbers, codes = (
            {name: np.full(self.size, part[name]) for name in part} for part in (setting.numbers, setting.codes)
        )
        return Block(self.start, self.size, self.numbers | numbers, self.codes | codes)

    @staticmethod
    def stacked(blocks: Sequence[Block]) -> Block:
        numbers = {name: np.concatenate([block.numbers[name] for block in blocks]) for name in blocks[0].numbers}
        codes = {name: np.concatenate([block.codes[name] for block in blocks]) for name in blocks[0].codes}
        return Block(0, sum(block.size for block in blocks), numbers, codes)

    def __getitem__(self, rows: slice) -> Block:
        span = range(self.size)[rows]
        numbers, codes, cells = ({name: part[name][rows] for name in part} for part in self._parts)
        return Block(self.start + span.start, len(span), numbers, codes, cells, span.step)

    @property
    def _parts(self) -> tuple[dict[str, Any], ...]:
        return self.numbers, self.codes, self.cells
