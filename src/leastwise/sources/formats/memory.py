"""Tables that are already in memory: pandas, Polars and Arrow tables, and dicts of columns."""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.parallel import cores, in_parallel, merge_all
from leastwise.sources.cells.arrays import Batch, column_of, from_objects, standardise, unusable
from leastwise.sources.cells.evidence import Survey
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table, numbered_row, survey_of
from leastwise.wording import listed, quoted

PIECE_ROWS = 1 << 18
_WORTH_A_THREAD = 1 << 17  # Cells.
_WORTH_A_COPY = 1 << 18


class _MemoryTable(Table):
    size: int
    declared = False  # Whether the order of a dictionary's values was chosen.

    @abstractmethod
    def column(self, position: int, need: Need) -> Any:
        """A NumPy or Arrow array."""

    def place(self, position: int) -> str:
        if self.index is None:
            return numbered_row(position)
        return f"row {self.index[position : position + 1].tolist()[0]!r}"

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        columns = {need: self.column(self.header.find(need.name), need) for need in needs}
        cells = self.size * max(len(needs), 4)
        if cells <= _WORTH_A_COPY:  # A larger table is not copied, and later passes check it instead.
            columns |= {need: array.copy() for need, array in columns.items() if isinstance(array, np.ndarray)}

        def read(bounds: tuple[int, int]) -> tuple[Any, Survey]:
            rows = slice(*bounds)
            arrays = {need: standardise(array[rows], need, self.declared) for need, array in columns.items()}
            batch = Batch(rows.stop - rows.start, arrays)
            return [batch], survey_of(batch, self.options)

        # As many pieces for each thread, of a size that is worth one.
        threads = cores() if cells > _WORTH_A_THREAD else 1
        count = max(min(threads * -(-self.size // (threads * PIECE_ROWS)), cells // _WORTH_A_THREAD), 1)
        bounds = list(pairwise(self.size * part // count for part in range(count + 1)))
        laborious = any(need.role == "levels" or not isinstance(columns[need], np.ndarray) for need in needs)
        pieces, surveys = zip(*(in_parallel if laborious else map)(read, bounds))
        borrowed = cells > _WORTH_A_COPY or any(map(_shares_numbers, columns.values()))
        return Scan(list(pieces), merge_all(surveys), self.place, borrowed=borrowed)


def _shares_numbers(array: Any) -> bool:
    """Arrow's numbers may be a view of a NumPy array, which its owner can change."""
    return not isinstance(array, np.ndarray) and pa.types.is_primitive(array.type)


class PandasTable(_MemoryTable):
    declared = True

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        # The shallow copy makes pandas copy a column before it changes it, except through a raw array.
        self.frame, self.options = frame.copy(deep=False), options
        self.index, self.size = self.frame.index, len(frame)
        self.labels = frame.columns.tolist()
        self.header = Header([str(label) for label in self.labels])

    def column(self, position: int, need: Need) -> Any:
        return from_pandas(self.frame[self.labels[position]], need)


class ArrowTable(_MemoryTable):
    def __init__(self, table: Any, options: ReadOptions) -> None:
        self.table, self.options, self.size = table, options, table.num_rows
        self.header, self.declared = Header(table.column_names), table.schema.pandas_metadata is not None

    def column(self, position: int, need: Need) -> Any:
        return column_of(self.table, position)


class PolarsTable(_MemoryTable):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self.frame, self.options = frame.clone(), options
        self.header, self.size = Header(frame.columns), frame.height

    def column(self, position: int, need: Need) -> Any:
        return from_polars(self.frame.to_series(position), need)


class DictTable(_MemoryTable):
    """Columns by name. A single value stands for every row."""

    declared = True

    def __init__(self, columns: Mapping[Any, Any], options: ReadOptions) -> None:
        self.options, self.header = options, Header([str(name) for name in columns])
        self.arrays = [_snapshot(values) for values in columns.values()]
        sizes = {name: len(values) for name, values in zip(columns, self.arrays) if not _is_single(values)}
        self.size = max(sizes.values(), default=1)
        if len(set(sizes.values())) > 1:
            lengths = listed([f"{quoted(name)} has {size:,}" for name, size in sizes.items()], 12)
            raise LeastwiseError(f"The columns differ in length: {lengths}. Give one value for each row.")
        if indexes := [values.index for values in self.arrays if _is_pandas(values, "Series")]:
            self.index = indexes[0]
            if not all(index.equals(self.index) for index in indexes):
                raise LeastwiseError("The Series have different indexes. Line them up with pd.DataFrame(data) first.")

    def column(self, position: int, need: Need) -> Any:
        values = self.arrays[position]
        if _is_pandas(values, "Series"):
            return from_pandas(values, need)
        if type(values).__module__.startswith("polars") and not _is_single(values):
            return from_polars(values, need)
        if _is_single(values):
            values = [values[()] if isinstance(values, np.ndarray) else values] * self.size
        if isinstance(values, list):
            plain = all(type(value) in (float, int) and abs(value) < 2**53 for value in values)
            return np.array(values) if plain else from_objects(values, need)
        if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
            return pa.chunked_array(values) if hasattr(values, "__arrow_c_stream__") else pa.array(values)
        if np.ndim(values) != 1:
            raise LeastwiseError(
                f"Column {quoted(need.name)} has shape {np.shape(values)}. Give one value for each row."
            )
        return pa.array(values) if np.ma.isMaskedArray(values) else np.asarray(values)


def from_pandas(series: Any, need: Need) -> Any:
    """A NumPy or Arrow array of a pandas column, shared with it where possible."""
    kind = type(dtype := series.dtype).__name__
    if isinstance(dtype, np.dtype) or kind == "SparseDtype":
        return np.asarray(series.values)
    if kind == "PeriodDtype":
        return series.dt.to_timestamp().to_numpy()
    if kind == "IntervalDtype":
        series, kind = series.astype("category"), "CategoricalDtype"
    if kind == "CategoricalDtype":
        codes, levels = series.array.codes, series.dtype.categories
        values = pa.array(levels if levels.dtype.kind in "biufM" or levels.dtype == "str" else levels.map(str))
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        return pa.DictionaryArray.from_arrays(
            pa.array(codes.astype(np.int32), mask=codes < 0), values, ordered=series.dtype.ordered, safe=False
        )
    return series.array.__arrow_array__() if hasattr(series.array, "__arrow_array__") else pa.array(series)


def from_polars(series: Any, need: Need) -> Any:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
        return from_objects(series.to_list(), need)
    if type(series.dtype).__name__ == "Enum":  # Not every release tells Arrow that its order was chosen.
        return pa.DictionaryArray.from_arrays(
            series.to_physical().to_arrow(), series.dtype.categories.to_arrow(), ordered=True
        )
    try:
        return column_of(pa.table(series.to_frame()), 0)
    except pa.ArrowException:
        raise unusable(need, series.dtype) from None


def _is_pandas(value: Any, *kinds: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def _is_single(values: Any) -> bool:
    return isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0


def _snapshot(values: Any) -> Any:
    if isinstance(values, set | frozenset | Mapping):
        raise LeastwiseError(f"A column must be a list or an array in row order, not a {type(values).__name__}.")
    if _is_pandas(values, "Series", "Index", "Categorical") or type(values).__module__.startswith("pandas.arrays"):
        return sys.modules["pandas"].Series(values)
    return list(values) if isinstance(values, list | tuple | range | Iterator) else values
