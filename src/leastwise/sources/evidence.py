"""What a column's cells look like, gathered piece by piece so that its type can be settled from all of it."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.sources.arrays import Coded, Raw, to_numpy
from leastwise.sources.columns import FLOAT_ROUNDING, INTEGER_ROUNDING, Array, Need
from leastwise.sources.dates import SHORT_YEAR, VAGUE_CENTURY, VAGUE_ORDER, ZONE_NAME, read_dates
from leastwise.sources.numerals import CURRENCY, MEASURE, is_missing, is_number, matches
from leastwise.sources.spelling import TYPED

_SURELY_NUMERIC = 1000  # With this many distinct numbers and no word, a piece's texts are not kept as levels.
_FLOAT_ROUNDINGS = {2: 2.0**-10, 4: 2.0**-23}  # By size in bytes.
# Letters alone that are no gap, or a start that no number, date or error has.
_PLAIN_WORD = re.compile(
    r"(?i)(?!(?:na|nan|null|none|inf|infinity)$)[^\W\d]+$|(?!\w{0,2}[$/]|na|n[ou]|inf|err|usd|eur|gbp|chf|kr|zł|kč|"
    r"jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|dec|mon|tue|wed|thu|fri|sat|sun)[^\W\d]"
).match


class Sighting(NamedTuple):
    """How many cells have some look, and the first of them."""

    cells: int
    row: int
    text: str


@dataclass(frozen=True)
class Evidence:
    """Sightings are named:

    number, date, word: what a cell that is not missing can be read as. typed: it was not text at all.
    point, comma: a number that needs that decimal mark. vague point, vague comma: such as 1.234 or 1,234.
    day first, month first, vague date: likewise for dates.
    short year, vague century, vague order: dates whose year has two digits.
    error, measure, zone name: words that are a spreadsheet's error, a number with its unit, or a time in EST.
    percent, above one, currency X, not boolean: for columns that mix their notations.
    """

    seen: Mapping[str, Sighting] = field(default_factory=dict)
    texts: Any = None  # The distinct texts, unless there were too many numbers for them to be levels.
    declared: bool = False
    rounding: float = 0.0
    total: float = math.nan  # Of the numbers, where it was asked for and they were all typed.

    def then(self, later: Evidence, offset: int) -> Evidence:
        seen = dict(self.seen)
        for look, (cells, row, text) in later.seen.items():
            first = seen.get(look, Sighting(0, row + offset, text))
            seen[look] = Sighting(first.cells + cells, first.row, first.text)
        if self.texts is None or later.texts is None or self.texts.equals(later.texts):
            texts = later.texts if self.texts is None else self.texts
        else:
            texts = pc.unique(pa.concat_arrays([self.texts, later.texts]))
        rounding = max(self.rounding, later.rounding)
        return Evidence(seen, texts, self.declared or later.declared, rounding, self.total + later.total)

    def cells(self, look: str) -> int:
        return self.seen[look].cells if look in self.seen else 0


@dataclass(frozen=True)
class Survey:
    """The evidence on some consecutive pieces, and the rows in each."""

    sizes: tuple[int, ...]
    columns: dict[Need, Evidence]

    def locate(self, row: int) -> tuple[int, int]:
        """The piece that holds a row, and the row's place in it. Rows past the end start a further piece."""
        starts = list(accumulate(self.sizes, initial=0))
        piece = bisect_right(starts, row) - 1
        return piece, row - starts[piece]

    def __add__(self, later: Survey) -> Survey:
        offset = sum(self.sizes)
        columns = {need: found.then(later.columns[need], offset) for need, found in self.columns.items()}
        return Survey(self.sizes + later.sizes, columns)


def examine(raw: Raw, need: Need, missing: Sequence[str] | None) -> Evidence:
    if need.role == "cells":
        return Evidence()
    if not isinstance(raw, Coded):
        return _examine_typed(raw)
    if need.role == "labels" or (raw.declared and need.role == "auto"):
        return Evidence({}, raw.values, raw.declared)
    counts, seen = np.bincount(raw.codes + 1, minlength=len(raw.values) + 1)[1:], {}
    for look, found in looks(raw.values, missing, need.role == "number"):
        if cells := int(counts[found].sum()):
            row = 0 if raw.codes[0] >= 0 and found[raw.codes[0]] else int(raw.spread(found, False).argmax())
            seen[look] = Sighting(cells, row, raw.values[int(raw.codes[row])].as_py().removeprefix(TYPED))
    if len(raw.values) > _SURELY_NUMERIC and "word" not in seen:
        return Evidence(seen | {"typed": Sighting(1, 0, "")}, None, False, FLOAT_ROUNDING)
    return Evidence(seen, raw.values, False, FLOAT_ROUNDING)


def _examine_typed(array: Array) -> Evidence:
    # A piece with nothing but gaps has whatever type its library guessed, which is no evidence.
    if not len(array) or (array[0] != array[0] and (array != array).all()):
        return Evidence()
    kind, sighting = array.dtype.kind, Sighting(len(array), 0, "")
    rounding = _FLOAT_ROUNDINGS.get(array.itemsize, FLOAT_ROUNDING) if kind == "f" else INTEGER_ROUNDING
    return Evidence({"date" if kind == "M" else "number": sighting, "typed": sighting}, rounding=rounding)


def looks(texts: Any, missing: Sequence[str] | None, booleans: bool = False) -> Iterator[tuple[str, Array]]:
    """Each look that some of the texts have, and which they are."""
    if len(texts) < 50 and not booleans and missing is None and all(map(_PLAIN_WORD, texts.to_pylist())):
        yield "word", np.ones(len(texts), bool)  # The usual factor, spared the cost of compiling patterns.
        return
    rest = ~is_missing(texts, missing)
    if matches(texts, r"\d|(?i:inf)").any():
        point, comma = is_number(texts, ".") & rest, is_number(texts, ",") & rest
        if (number := point | comma).any():
            yield from _number_looks(texts, point, comma)
            rest &= ~number
        if rest.any():
            yield "short year", rest & matches(texts, SHORT_YEAR)
            yield "vague century", rest & matches(texts, VAGUE_CENTURY)
            by_day, by_month = (np.where(rest, read_dates(texts, dayfirst), np.nan) for dayfirst in (True, False))
            day, month = ~np.isnan(by_day), ~np.isnan(by_month)
            yield from (("date", day | month), ("day first", day & ~month), ("month first", month & ~day))
            yield "vague date", day & month & (by_day != by_month)
            yield "vague order", (day | month) & matches(texts, VAGUE_ORDER)
            rest &= ~(day | month)
            yield "zone name", rest & matches(texts, ZONE_NAME)
    yield "word", rest
    yield "measure", rest & matches(texts, MEASURE)
    yield "error", rest & matches(texts, r"^#[A-Z/0]+[!?]$|^Err:\d+$")
    if booleans:
        yield "not boolean", rest & ~matches(texts, "(?i)^(?:true|false)$")


def _number_looks(texts: Any, point: Array, comma: Array) -> Iterator[tuple[str, Array]]:
    number, either = point | comma, point & comma & ~matches(texts, TYPED)
    yield from (("number", number), ("point", point & ~comma), ("comma", comma & ~point))
    yield from (("vague point", either & matches(texts, r"\.")), ("vague comma", either & matches(texts, ",")))
    percent = matches(texts, "%")
    yield "percent", number & percent
    yield "above one", number & ~percent & ~matches(texts, r"^\D?(?:[0.,]|1(?:[.,]0*)?$)")
    if (money := number & matches(texts, CURRENCY)).any():
        signs = pc.struct_field(pc.extract_regex(texts, f"(?P<sign>{CURRENCY})"), 0)
        for sign in pc.unique(signs).drop_null().to_pylist():
            yield f"currency {sign}", money & to_numpy(pc.equal(signs, sign))
