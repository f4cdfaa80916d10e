"""Bring any library's array into one of two forms: a NumPy array of numbers or dates, or `Coded` text."""

from __future__ import annotations

import datetime
import decimal
import json
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.errors import LeastwiseError
from leastwise.sources.cells.spelling import TYPED
from leastwise.sources.columns import Array, Need
from leastwise.wording import quoted

_PERIOD = "pandas.period"


@dataclass(frozen=True)
class Coded:
    """Text as codes into an Arrow array of trimmed values, with -1 for an empty cell."""

    codes: Array
    values: Any
    declared: bool = False
    ordered: bool = False

    def spread(self, by_value: Array, empty: float) -> Array:
        """One entry for each cell, from one for each value."""
        return np.append(by_value, np.array(empty, by_value.dtype)).take(self.codes)


Raw: TypeAlias = Any  # An `Array` or `Coded`; for the role "cells", an Arrow array.


class Batch(NamedTuple):
    """Consecutive rows as a reader gives them."""

    size: int
    arrays: dict[Need, Raw]
    skipped: int = 0  # Lines among them that were comments or rules.


class Instants(np.ndarray):
    """Times that had a zone, in UTC."""


def to_numpy(array: Any, empty: float = np.nan) -> Array:
    """Arrow numbers or booleans, with `empty` for null. Arrow's own method would import pandas."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8()), 0).view(bool)
    validity, data = array.buffers()
    kind = "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    end = array.offset + len(array)
    values = np.frombuffer(data or b"", f"{kind}{array.type.byte_width}", end if len(array) else 0)[array.offset :]
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=end, bitorder="little")[array.offset :]
    return np.where(valid.view(bool), values, empty)


def to_arrow(values: Array | Sequence[str]) -> Any:
    """Floats with NaN as null, booleans, or some texts. `pa.array` would import pandas."""
    if not isinstance(values, np.ndarray):
        texts = [text.encode(errors="replace") for text in values]
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))
    if values.dtype == bool:
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, _bits(values)])
    numbers = pa.py_buffer(np.ascontiguousarray(values, float))
    return pa.Array.from_buffers(pa.float64(), len(values), [_bits(~np.isnan(values)), numbers])


def _bits(values: Array) -> Any:
    return pa.py_buffer(np.packbits(values, bitorder="little"))


def standardise(array: Any, need: Need, declared: bool = False) -> Raw:
    """The raw form of a NumPy or Arrow array. `declared` says that a dictionary's order was chosen."""
    if isinstance(array, np.ndarray):
        if need.role == "levels" and array.dtype.kind in "iub" and len(array) > 1000 and (coded := _small_codes(array)):
            return coded
        if array.dtype.kind in "fiuMm" and need.role in ("auto", "number") and array.dtype.isnative:
            return array
        array = _from_numpy(array, need)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if need.role == "cells":
        return array
    if getattr(array.type, "extension_name", "") == _PERIOD:
        return standardise(_period_starts(array.storage, array.type.__arrow_ext_serialize__()), need)
    if pa.types.is_dictionary(array.type):
        values = as_text(array.dictionary, need)
        codes = to_numpy(array.indices.cast(pa.int32()), -1)
        if values.null_count:
            codes = Coded(codes, values).spread(np.where(to_numpy(values.is_valid()), np.arange(len(values)), -1), -1)
            values = values.fill_null("")
        return Coded(codes, values, declared or array.type.ordered, array.type.ordered)
    if need.role != "levels" and (typed := _typed(array, need)) is not None:
        return typed
    try:
        return standardise(array.dictionary_encode(), need, pa.types.is_boolean(array.type))
    except pa.ArrowNotImplementedError:
        raise unusable(need, array.type) from None


def column_of(table: Any, at: int | str) -> Any:
    """A column of an Arrow table. Where pandas has not told Arrow of its periods, only the field shows one."""
    notes = table.schema.field(at).metadata or {}
    if notes.get(b"ARROW:extension:name") == _PERIOD.encode():
        return _period_starts(table.column(at), notes[b"ARROW:extension:metadata"])
    return table.column(at)


def _period_starts(ordinals: Any, description: bytes) -> Any:
    import pandas

    counts = np.asarray(ordinals.fill_null(pandas.NaT.value))
    return pa.array(pandas.PeriodIndex.from_ordinals(counts, freq=json.loads(description)["freq"]).to_timestamp())


def _small_codes(numbers: Array) -> Coded | None:
    """Whole numbers in a narrow range are their own codes, which is several times as fast as hashing them."""
    low, high = numbers.min().item(), numbers.max().item()
    if high - low > len(numbers) // 4 or high >= 2**63:
        return None
    codes = np.subtract(numbers, low, dtype=np.int64)
    present = np.bincount(codes) > 0 if high - low > 1 else np.ones(high - low + 1, bool)
    values = pa.array((np.flatnonzero(present) + low).astype(numbers.dtype.name))
    codes = codes.astype(np.int32) if present.all() else (present.cumsum() - 1).astype(np.int32).take(codes)
    return Coded(codes, as_text(values, Need("", "levels")), numbers.dtype.kind == "b")


def as_text(values: Any, need: Need) -> Any:
    """Distinct values as trimmed Arrow strings, spelled as Python would print them."""
    kind = values.type
    if pa.types.is_nested(kind):
        raise unusable(need, kind)
    if pa.types.is_floating(kind):
        return pa.array([None if value != value else TYPED + str(value + 0) for value in to_numpy(values)], pa.string())
    if pa.types.is_boolean(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return pa.array([_spelled(value, need) for value in _objects(values, need)], pa.string())
    try:
        text = values if kind == pa.string() else values.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise unusable(need, kind) from None
    return text if pa.types.is_integer(kind) else pc.utf8_trim_whitespace(text)


def _objects(values: Any, need: Need) -> list[Any]:
    is_date = pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)
    if is_date and is_endless(values.to_numpy(zero_copy_only=False)).any():
        raise LeastwiseError(f"Column {quoted(need.name)} holds an infinite date. Correct it, or make it missing.")
    try:
        return list(values.to_pylist())
    except (OverflowError, ValueError):  # Beyond Python's years, or its microseconds.
        return list(values.cast(pa.string()).to_pylist())


def is_endless(dates: Array) -> Array:
    """Databases store an infinite date as the largest number that its type holds."""
    ticks = np.abs(dates.view(np.int64))
    return np.asarray(ticks >= (2**31 - 1 if np.datetime_data(dates.dtype)[0] == "D" else 2**63 - 1))


def from_objects(cells: Any, need: Need) -> Any:
    """An Arrow array of Python objects. Cells of several types become text, to be settled like a file's."""
    try:
        array = pa.array(cells, from_pandas=True)
        # Arrow would make False into 0, cut a time of day off to match a plain date, and give a zone to any time.
        if pa.types.is_temporal(array.type):
            alike = len({(type(cell), getattr(cell, "tzinfo", None) is None) for cell in cells if cell is not None}) < 2
        else:
            alike = not pa.types.is_floating(array.type) or not {bool, np.bool_} & {*map(type, cells)}
        if alike:
            return array
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass
    return pa.array([_spelled(cell, need) for cell in cells], pa.string())


def _spelled(cell: Any, need: Need) -> str | None:
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, numbers.Real | decimal.Decimal) and not isinstance(cell, np.timedelta64):
        text = None if cell != cell else str(cell)
        return TYPED + text if text and need.role != "cells" and not isinstance(cell, bool) else text
    if type(cell).__name__ == "Period":
        cell = cell.to_timestamp()
    at_midnight = isinstance(cell, datetime.datetime) and cell.time() == datetime.time()
    if at_midnight and (cell.tzinfo is None or need.role == "levels"):
        return str(cell.date())
    if isinstance(cell, list | tuple | dict | set | np.ndarray | complex) and need.role != "cells":
        raise unusable(need, type(cell).__name__)
    return str(cell).encode(errors="replace").decode()


def _from_numpy(array: Array, need: Need) -> Any:
    if array.dtype.kind in "cV":
        raise unusable(need, array.dtype)
    if array.dtype == np.longdouble:
        array = array.astype(float)
    if array.dtype.kind in "OT":
        return from_objects(array.astype(object, copy=False), need)
    if array.dtype.kind in "Mm" and np.datetime_data(array.dtype)[0] not in ("s", "ms", "us", "ns"):
        array = array.astype(f"{array.dtype.kind}8[s]")
    return pa.array(array.astype(array.dtype.newbyteorder("="), copy=False), from_pandas=True)


def _typed(array: Any, need: Need) -> Array | None:
    kind = array.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return to_numpy(array)
    if pa.types.is_decimal(kind):
        return to_numpy(array.cast(pa.string()).cast(pa.float64()))  # The direct cast does not round correctly.
    if pa.types.is_null(kind) or (pa.types.is_boolean(kind) and need.role == "number"):
        return to_numpy(array.cast(pa.float64()))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
        values = np.asarray(array.to_numpy(zero_copy_only=False))
        return values.view(Instants) if getattr(kind, "tz", None) else values
    if pa.types.is_time(kind):  # The time since midnight.
        return _typed(array.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns")), need)
    return _interval(array, need) if pa.types.is_interval(kind) else None


def _interval(array: Any, need: Need) -> Array:
    parts = np.frombuffer(array.buffers()[1] or b"", [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    parts, valid = parts[array.offset : array.offset + len(array)], to_numpy(array.is_valid())
    if parts["months"][valid].any():
        raise LeastwiseError(
            f"Column {quoted(need.name)} holds intervals of months or years, which have no fixed length. "
            "Convert it to a number, as with date_diff('day', start, end) in SQL."
        )
    spans = parts["days"].astype("m8[D]") + (parts["nanoseconds"] // 1000).astype("m8[us]")
    return np.where(valid, spans, np.timedelta64("NaT"))


def unusable(need: Need, kind: object) -> LeastwiseError:
    return LeastwiseError(
        f"Column {quoted(need.name)} holds values of type {kind}. Convert it to numbers, dates or text, one to a row."
    )
