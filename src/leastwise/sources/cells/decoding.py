"""Turn a column's raw arrays into numbers or level codes, once its type and format are settled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.errors import DataChangedError
from leastwise.sources.cells.arrays import Coded, Raw, to_arrow, to_numpy
from leastwise.sources.cells.dates import in_days, read_dates, read_elapsed
from leastwise.sources.cells.numerals import in_ascii, is_missing, matches, read_numbers
from leastwise.sources.cells.spelling import plain_float
from leastwise.sources.columns import Array, Column

_MANY_TEXTS = 10_000


def _as_integers(texts: Any) -> Array | None:
    try:
        return None if texts.null_count else to_numpy(texts.cast(pa.int64()))
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class Decoder:
    column: Column
    texts: Any = None  # For levels, every distinct text in the column.
    codes: Array | None = None  # The level of each of `texts`.

    def __call__(self, raw: Raw) -> Array:
        if self.codes is not None:
            return self._levels(raw, self.codes)
        values = raw.spread(self._parsed(raw.values), np.nan) if isinstance(raw, Coded) else raw
        if values.dtype.kind in "Mm":
            values = in_days(values)
        if self.column.kind == "date" and self.column.missing:
            gaps = read_dates(to_arrow(self.column.missing), bool(self.column.dayfirst))
            return np.where(np.isin(np.floor(values), gaps), np.nan, values)
        if stand_ins := [
            value
            for word in self.column.missing or ()
            if (value := plain_float(word.replace(self.column.decimal or ".", "."))) is not None
        ]:
            return np.where(np.isin(values, np.array(stand_ins, np.result_type(values, 0.0))), np.nan, values)
        return values

    @cached_property
    def _integers(self) -> tuple[Array, Array] | None:
        """Many texts that are distinct whole numbers, in order, and their places. That spares hashing them anew."""
        if self.texts is None or len(self.texts) < _MANY_TEXTS or (values := _as_integers(self.texts)) is None:
            return None
        order = values.argsort()
        return (values[order], order) if np.diff(values[order]).all() else None

    def _levels(self, raw: Raw, codes: Array) -> Array:
        if not isinstance(raw, Coded):  # A piece of nothing but gaps.
            return np.full(len(raw), -1, codes.dtype)
        if raw.values.equals(self.texts):
            return raw.spread(codes, -1)
        if self._integers and (own := _as_integers(raw.values)) is not None and len(own):
            known, order = self._integers
            if np.array_equal(known.take(at := known.searchsorted(own), mode="clip"), own):
                return raw.spread(codes[order[at]], -1)
        if self.texts is None or (places := pc.index_in(raw.values, self.texts)).null_count:
            if (raw.codes < 0).all():
                return np.full(len(raw.codes), -1, codes.dtype)
            raise DataChangedError
        return raw.spread(codes[to_numpy(places)], -1)

    def _parsed(self, texts: Any) -> Array:
        gaps, texts = is_missing(texts, self.column.missing), in_ascii(texts)
        if self.column.kind == "date":
            values = read_dates(texts, bool(self.column.dayfirst))
        else:
            values = read_numbers(texts, self.column.decimal or ".")
            if self.column.unit == "days":
                values = np.where(np.isnan(values), read_elapsed(texts), values)
            values[matches(texts, "(?i)^true$")], values[matches(texts, "(?i)^false$")] = 1, 0
        return np.where(gaps, np.nan, values)
