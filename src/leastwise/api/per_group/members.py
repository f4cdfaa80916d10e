"""The groups of a table: which rows each has, and its value in the type that the data gave it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.design.grouping import Grouping
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import SparseTally
from leastwise.results.frames import pandas
from leastwise.sources import Block, Column, Need, Source, select

MAX_HELD_CELLS = 1 << 26  # Rows times columns, of the groups that are fitted one by one.

# Each type's reader, and how a text file must spell it to lose nothing by being read so. 007 stays text.
_TYPES: dict[str, tuple[Callable[[str], Any], str]] = {
    "int": (int, r"0|-?[1-9]\d*"),
    "float": (float, r"-?(0|[1-9]\d{0,14})(\.\d+)?"),
    "bool": ("True".__eq__, "True|False"),
    "date": (date.fromisoformat, r"\d{4}-\d\d-\d\d"),
    "datetime": (datetime.fromisoformat, r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?"),
    "text": (str, "(?s).*"),
}
_IN_ARROW = {
    "int": pa.types.is_integer,
    "float": pa.types.is_floating,
    "bool": pa.types.is_boolean,
    "date": pa.types.is_date,
    "datetime": pa.types.is_timestamp,
}


def type_of(source: Source, name: str) -> str:
    levels, kinds = source.categorical[name].levels, list(_TYPES)
    if not re.match("[-0-9]|True|False", levels[0]):
        return "text"
    if source.scan.dialect is None:
        stored = select(source.table, [Need(name, "cells")]).peek(lambda block: [block.cells[name].type])[0]
        stored = stored.value_type if pa.types.is_dictionary(stored) else stored
        if typed := [kind for kind, is_kind in _IN_ARROW.items() if is_kind(stored)]:
            return f"{typed[0]} {getattr(stored, 'tz', None) or ''}".strip()
        kinds = kinds if source.table.paths and not source.table.paths[0].name.endswith(".parquet") else []
    for kind in kinds:
        with suppress(ValueError):
            is_spelled_so = all(map(re.compile(_TYPES[kind][1]).fullmatch, levels))
            if is_spelled_so and len({*typed_levels(kind, levels)}) == len(levels):
                return kind
    return "text"


def typed_levels(kind: str, levels: Iterable[str]) -> list[Any]:
    kind, _, zone = kind.partition(" ")
    return [pandas().Timestamp(level, tz=zone) for level in levels] if zone else list(map(_TYPES[kind][0], levels))


def groups_of(source: Source, by: tuple[str, ...]) -> Grouping:
    every = Grouping.of(by, [source.categorical[name].levels for name in by])
    if not every.size:
        raise LeastwiseError(f"No row has a value of {' and '.join(by)}. Group by another column.")
    if len(by) == 1:
        return every
    find = finder(every, source.categorical)
    keys = source.reduce(lambda block: SparseTally.of(find(block)), len(by)).totals()[0]
    return replace(every, keys=keys[keys >= 0])


def finder(grouping: Grouping, columns: Mapping[str, Column]) -> Callable[[Block], Array]:
    """Gives each row's group, or -1."""
    lookups = [factor.lookup(columns) for factor in grouping.factors]
    return lambda block: grouping.find([factor.codes(own, block) for factor, own in zip(grouping.factors, lookups)])


def by_key(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each key of 0 or more, and its places."""
    order = np.flatnonzero(keys >= 0)
    order = order[keys[order].argsort(kind="stable")]
    present, starts = np.unique(keys[order], return_index=True)
    return zip(present.tolist(), np.split(order, starts[1:]))


def rows_of(source: Source, grouping: Grouping, wanted: Array) -> Iterator[tuple[int, Block | None, Array]]:
    """Each wanted group that has rows, those rows and their positions. None for one that is too large to hold."""
    find, most = finder(grouping, source.categorical), MAX_HELD_CELLS // len(source.reader.decoders)
    rounds = np.zeros(len(wanted), np.intp)
    if source.size > most and len(wanted):
        sizes = source.reduce(lambda block: np.bincount(find(block) + 1, minlength=grouping.size + 1), 1)[1:][wanted]
        yield from ((int(group), None, np.zeros(0)) for group in wanted[sizes > most])
        wanted, rounds = wanted[sizes <= most], sizes[sizes <= most].cumsum() // most
    for _, places in by_key(rounds):
        is_wanted = np.zeros(grouping.size + 1, bool)
        is_wanted[wanted[places]] = True

        def work(block: Block, is_wanted: Array = is_wanted) -> list[tuple[Block, Array]]:
            return [(block.take(rows := np.flatnonzero(is_wanted[find(block)])), block.positions(rows))]

        blocks, positions = zip(*source.reduce(work, 1))
        whole, every = Block.stacked(blocks), np.concatenate(positions)
        yield from ((group, whole.take(rows), every[rows]) for group, rows in by_key(find(whole)))
