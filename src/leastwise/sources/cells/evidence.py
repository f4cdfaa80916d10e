"""What a column's cells look like, gathered piece by piece so that its type can be settled from all of it."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.sources.cells.arrays import Coded, Instants, Raw, to_arrow, to_numpy
from leastwise.sources.cells.dates import (
    DATE_LIKE,
    ELAPSED,
    SHORT_YEAR,
    VAGUE_CENTURY,
    VAGUE_ORDER,
    ZONE,
    ZONE_NAME,
    read_dates,
)
from leastwise.sources.cells.numerals import (
    CURRENCY,
    MEASURE,
    NOTATION,
    PLAIN_WORD,
    in_ascii,
    is_missing,
    is_number,
    matches,
)
from leastwise.sources.cells.spelling import TYPED
from leastwise.sources.columns import FLOAT_ROUNDING, INTEGER_ROUNDING, Array, Need

_SURELY_NUMERIC = 1000  # With this many distinct numbers and no word, a piece's texts are not kept as levels.
_FEW_TEXTS = 1000
_FLOAT_ROUNDINGS = {2: 2.0**-10, 4: 2.0**-23}  # By size in bytes.
_ERROR = r"^#[A-Z/0]+[!?]$|^Err:\d+$"
_UNREAD = {"zone name": ZONE_NAME, "measure": MEASURE, "date-like": DATE_LIKE, "notation": NOTATION}
UNCOMPUTED = "#a formula with no stored value"  # Stands in for such a cell of a workbook.


class Sighting(NamedTuple):
    """How many cells have some look, and the first of them."""

    cells: int
    row: int
    text: str


@dataclass(frozen=True)
class Evidence:
    """Sightings are named:

    number, date, elapsed, word: what a cell that is not missing can be read as. typed: it was not text at all.
    zoned, local: a date with a time zone, and one without.
    point, comma: a number that needs that decimal mark. vague point, vague comma: such as 1.234 or 1,234.
    day first, month first, vague date: likewise for dates.
    short year, vague century, vague order: dates whose year has two digits.
    error, uncomputed: words that are a spreadsheet's error, or stand for a formula with no value.
    measure, notation, date-like, zone name: words such as 39 mm, ▲1100, 113/01/02, or a time in EST.
    percent, above one, currency X, not boolean: for columns that mix their notations.
    """

    seen: Mapping[str, Sighting] = field(default_factory=dict)
    texts: Any = None  # The distinct texts, unless there were too many numbers for them to be levels.
    declared: bool = False
    rounding: float = 0.0
    total: float = math.nan  # Of the numbers, where it was asked for and they were all typed.
    ordered: bool = False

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
        return Evidence(
            seen,
            texts,
            self.declared or later.declared,
            rounding,
            self.total + later.total,
            self.ordered or later.ordered,
        )

    def cells(self, look: str) -> int:
        return self.seen[look].cells if look in self.seen else 0


@dataclass(frozen=True)
class Survey:
    """The evidence on some consecutive pieces, and the rows in each."""

    sizes: tuple[int, ...]
    columns: dict[Need, Evidence]
    skipped: int = 0  # Lines that were comments or rules.

    def locate(self, row: int) -> tuple[int, int]:
        """The piece that holds a row, and the row's place in it. Rows past the end start a further piece."""
        starts = list(accumulate(self.sizes, initial=0))
        piece = bisect_right(starts, row) - 1
        return piece, row - starts[piece]

    def __add__(self, later: Survey) -> Survey:
        offset = sum(self.sizes)
        columns = {need: found.then(later.columns[need], offset) for need, found in self.columns.items()}
        return Survey(self.sizes + later.sizes, columns, self.skipped + later.skipped)


def examine(raw: Raw, need: Need, missing: Sequence[str] | None) -> Evidence:
    if need.role == "cells":
        return Evidence()
    if not isinstance(raw, Coded):
        return _examine_typed(raw)
    as_levels, counts, seen = need.role == "levels" or (raw.declared and need.role == "auto"), None, {}
    for look, found in _level_looks(raw, missing) if as_levels else looks(raw.values, missing, need.role == "number"):
        counts = np.bincount(raw.codes + 1, minlength=len(raw.values) + 1)[1:] if counts is None else counts
        if cells := int(counts[found].sum()):
            row = 0 if raw.codes[0] >= 0 and found[raw.codes[0]] else int(raw.spread(found, False).argmax())
            seen[look] = Sighting(cells, row, raw.values[int(raw.codes[row])].as_py().removeprefix(TYPED))
    if as_levels:
        return Evidence(seen, raw.values, raw.declared, ordered=raw.ordered)
    if len(raw.values) > _SURELY_NUMERIC and "word" not in seen:
        return Evidence(seen | {"typed": Sighting(1, 0, "")}, None, False, FLOAT_ROUNDING)
    return Evidence(seen, raw.values, False, FLOAT_ROUNDING)


def _level_looks(raw: Coded, missing: Sequence[str] | None) -> Iterator[tuple[str, Array]]:
    """Any text will do for a level, except what a spreadsheet leaves where it has no value."""
    if not raw.declared and to_numpy(pc.or_(pc.starts_with(raw.values, "#"), pc.starts_with(raw.values, "Err:"))).any():
        yield from _faults(raw.values, ~is_missing(raw.values, missing))


def _faults(texts: Any, among: Array) -> Iterator[tuple[str, Array]]:
    yield "error", among & matches(texts, _ERROR)
    yield "uncomputed", among & matches(texts, f"^{UNCOMPUTED}$")


def _examine_typed(array: Array) -> Evidence:
    # A piece with nothing but gaps has whatever type its library guessed, which is no evidence.
    if not len(array) or (array[0] != array[0] and (array != array).all()):
        return Evidence()
    kind, sighting = array.dtype.kind, Sighting(len(array), 0, "")
    rounding = _FLOAT_ROUNDINGS.get(array.itemsize, FLOAT_ROUNDING) if kind == "f" else INTEGER_ROUNDING
    names = {"M": ("date", "zoned" if isinstance(array, Instants) else "local"), "m": ("elapsed",)}.get(
        kind, ("number",)
    )
    return Evidence(dict.fromkeys((*names, "typed"), sighting), rounding=rounding)


def looks(texts: Any, missing: Sequence[str] | None, booleans: bool = False) -> Iterator[tuple[str, Array]]:
    """Each look that some of the texts have, and which they are."""
    if len(texts) < 50 and not booleans and missing is None and all(map(PLAIN_WORD.fullmatch, texts.to_pylist())):
        yield "word", np.ones(len(texts), bool)
    elif 0 < len(texts) < _FEW_TEXTS and sum(map(len, spelled := texts.to_pylist())) < 50 * _FEW_TEXTS:
        places = {text: at for at, text in enumerate(sorted(set(spelled)))}
        order = [places[text] for text in spelled]
        for look, found in _remembered(tuple(places), None if missing is None else tuple(missing), booleans):
            yield look, found[order]
    else:
        yield from _looks(texts, missing, booleans)


@lru_cache(maxsize=64)
def _remembered(texts: tuple[str, ...], missing: tuple[str, ...] | None, booleans: bool) -> list[tuple[str, Array]]:
    """Every piece of a factor has the same few texts, and compiling the patterns takes far longer than reading it."""
    return [(look, found.copy()) for look, found in _looks(to_arrow(texts), missing, booleans)]


def _looks(texts: Any, missing: Sequence[str] | None, booleans: bool) -> Iterator[tuple[str, Array]]:
    rest, texts = ~is_missing(texts, missing), in_ascii(texts)
    if has_figures := matches(texts, r"\d|(?i:inf)").any():
        point, comma = is_number(texts, ".") & rest, is_number(texts, ",") & rest
        if (number := point | comma).any():
            yield from _number_looks(texts, point, comma)
            rest &= ~number
        if rest.any():
            yield from _time_looks(texts, rest)
    yield "word", rest
    if rest.any():
        yield from _faults(texts, rest)
    if rest.any() and has_figures:
        unnamed = rest.copy()
        for look, pattern in _UNREAD.items():
            yield look, (found := unnamed & matches(texts, pattern))
            unnamed &= ~found
    if booleans:
        yield "not boolean", rest & ~matches(texts, "(?i)^(?:true|false)$")


def _time_looks(texts: Any, rest: Array) -> Iterator[tuple[str, Array]]:
    """Also takes the dates and elapsed times out of `rest`."""
    by_day, by_month = (np.where(rest, read_dates(texts, dayfirst), np.nan) for dayfirst in (True, False))
    day, month = ~np.isnan(by_day), ~np.isnan(by_month)
    if (date := day | month).any():
        yield from (("date", date), ("day first", day & ~month), ("month first", month & ~day))
        yield "vague date", day & month & (by_day != by_month)
        for look, pattern in (
            ("short year", SHORT_YEAR),
            ("vague century", VAGUE_CENTURY),
            ("vague order", VAGUE_ORDER),
        ):
            yield look, date & matches(texts, pattern)
        zoned = matches(texts, ZONE)
        yield from (("zoned", date & zoned), ("local", date & ~zoned))
    yield "elapsed", (elapsed := rest & matches(texts, ELAPSED))
    rest &= ~(date | elapsed)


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
