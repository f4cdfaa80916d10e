"""Changes that the fitted rows decide, and that new rows get too: gaps filled, and rare levels merged."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.errors import Note
from leastwise.sources import Block, Column
from leastwise.sources.cells.spelling import level_key
from leastwise.sources.columns import Array, Need
from leastwise.wording import listed, marker_of, quoted

OTHER, MISSING = "(other)", "(missing)"


class Relabelling(NamedTuple):
    kept: tuple[str, ...] | None = None  # The levels that stay themselves. None for all.
    other: str | None = None  # What any other becomes.
    gap: str | None = None  # And a gap.
    first: str | None = None

    def applied(self, levels: Sequence[str]) -> tuple[tuple[str, ...], Array]:
        """The new levels, and the new code for each old one. The last is for a gap."""
        known = {level_key(level) for level in self.kept or ()}
        labels = [level if self.kept is None or level_key(level) in known else self.other for level in levels]
        names = sorted(
            dict.fromkeys(filter(None, [*labels, self.gap])),
            key=lambda own: (own != self.first, own in (OTHER, MISSING)),
        )
        place = {name: at for at, name in enumerate(names)}
        return tuple(names), np.array([place.get(label or "", -1) for label in (*labels, self.gap)], np.int32)


@dataclass(frozen=True)
class Mending:
    medians: Mapping[str, float] = field(default_factory=dict)
    marked: tuple[str, ...] = ()  # The numbers that had gaps. Each gets a column of 0 and 1 that says where.
    factors: Mapping[str, Relabelling] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.medians or self.factors)

    @property
    def fills_gaps(self) -> bool:
        return bool(self.medians) or any(own.gap for own in self.factors.values())

    def applied(self, columns: Mapping[Need, Column]) -> tuple[dict[Need, Column], Callable[[Block], Block]]:
        """The columns as they become, and what makes a block so."""
        found, lookups = dict(columns), {}
        for need, column in columns.items():
            if column.kind == "levels" and need.name in self.factors:
                levels, lookups[need.name] = self.factors[need.name].applied(column.levels)
                found[need] = replace(column, levels=levels)
            elif column.kind != "levels" and need.name in self.marked:
                found[Need(marker_of(need.name), "number")] = Column("number")
        return found, partial(self._mended, lookups)

    def _mended(self, lookups: Mapping[str, Array], block: Block) -> Block:
        numbers = dict(block.numbers)
        for name in self.medians.keys() & block.numbers.keys():
            gaps = np.isnan(numbers[name])
            numbers[name] = np.where(gaps, self.medians[name], numbers[name]) if gaps.any() else numbers[name]
            numbers |= {marker_of(name): 1.0 * gaps} if name in self.marked else {}
        codes = block.codes | {name: lookup.take(block.codes[name]) for name, lookup in lookups.items()}
        return replace(block, numbers=dict(sorted(numbers.items())), codes=codes)

    def notes(self, used: Collection[str]) -> Iterator[Note]:
        if names := [name for name in self.marked if name in used]:
            yield Note(f"Gaps in {listed(names)} were filled with the median, and have a coefficient of their own.")
        if names := [name for name, own in self.factors.items() if own.gap == MISSING and name in used]:
            yield Note(f"Gaps in {listed(names)} are the level {MISSING}.")
        if names := [name for name, own in self.factors.items() if own.other == OTHER and name in used]:
            yield Note(f"The rare levels of {listed(names)} are merged as {OTHER}.")

    def strangers(self, columns: Mapping[str, Column]) -> Iterator[Note]:
        """Of new rows."""
        for name, own in self.factors.items():
            if own.kept and own.other != OTHER and name in columns:
                known = {level_key(level) for level in own.kept}
                if new := [quoted(level) for level in columns[name].levels if level_key(level) not in known]:
                    cause = f"The fit never saw {listed(new, 3)} in {name}, and had no rare levels there to learn from"
                    yield Note(f"{cause}. Such rows are predicted as its commonest, {quoted(own.other)}.", serious=True)
