"""Turn a column's raw arrays into numbers or level codes, once its type and format are settled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from leastwise.sources.arrays import Coded, Raw, to_numpy
from leastwise.sources.columns import Array, Column
from leastwise.sources.dates import days_since_1970, read_dates
from leastwise.sources.numerals import is_missing, matches, plain_float, read_numbers


@dataclass(frozen=True)
class Decoder:
    column: Column
    texts: Any = None  # For levels, every distinct text in the column.
    codes: Array | None = None  # The level of each of `texts`.

    def __call__(self, raw: Raw) -> Array:
        if self.codes is not None:
            return self._levels(raw, self.codes)
        values = raw.spread(self._parsed(raw.values), np.nan) if isinstance(raw, Coded) else raw
        if values.dtype.kind == "M":
            return days_since_1970(values)
        if stand_ins := [value for word in self.column.missing or () if (value := plain_float(word)) is not None]:
            return np.where(np.isin(values, np.array(stand_ins, np.result_type(values, 0.0))), np.nan, values)
        return values

    def _levels(self, raw: Raw, codes: Array) -> Array:
        if not isinstance(raw, Coded):  # A piece of nothing but gaps.
            return np.full(len(raw), -1, codes.dtype)
        same = raw.values.equals(self.texts)
        return raw.spread(codes if same else codes[to_numpy(pc.index_in(raw.values, self.texts))], -1)

    def _parsed(self, texts: Any) -> Array:
        if self.column.kind == "date":
            values = read_dates(texts, bool(self.column.dayfirst))
        else:
            values = read_numbers(texts, self.column.decimal or ".")
            values[matches(texts, "(?i)^true$")], values[matches(texts, "(?i)^false$")] = 1, 0
        return np.where(is_missing(texts, self.column.missing), np.nan, values)
