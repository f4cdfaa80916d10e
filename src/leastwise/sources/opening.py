"""Choose the reader for whatever was given as data. A reader is imported only when its format turns up."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.sources.cells.numerals import MISSING_NUMBERS
from leastwise.sources.columns import Column, ReadOptions
from leastwise.sources.files import File, local_path
from leastwise.sources.formats.folders import parquet_files
from leastwise.sources.formats.memory import ArrowTable, DictTable, PandasTable, PolarsTable
from leastwise.sources.formats.stacked import StackedTable
from leastwise.sources.formats.streams import LazyPolarsTable, StreamTable, open_arrow
from leastwise.sources.table import Table


@dataclass(frozen=True)
class DataFile:
    """Data with options for reading it, as `leastwise.read` returns."""

    data: Any
    options: ReadOptions


def open_table(data: Any, options: ReadOptions = ReadOptions()) -> Table:  # noqa: B008
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(data).__mro__}
    if "pandas.DataFrame" in kinds:
        return PandasTable(data, options)
    if isinstance(data, Table):
        return data
    if isinstance(data, DataFile):
        return open_table(data.data, data.options)
    if isinstance(data, str | os.PathLike):
        is_folder = data != "" and os.path.isdir(path := local_path(data))
        return _open_folder(path, options) if is_folder else _open_file(File(data), options)
    if isinstance(data, Mapping):
        return DictTable(data, options)
    if isinstance(data, list | tuple) and data:
        if all(isinstance(item, str | os.PathLike) for item in data):
            return StackedTable([open_table(item, options) for item in data], options)
        if all(isinstance(item, Mapping) for item in data):
            names = dict.fromkeys(name for row in data for name in row)
            return DictTable({name: [row.get(name) for row in data] for name in names}, options)
    if "polars.DataFrame" in kinds:
        return PolarsTable(data, options)
    if "polars.LazyFrame" in kinds:
        return LazyPolarsTable(data, options)
    if "dask.DataFrame" in kinds:
        from leastwise.sources.formats.on_dask import DaskTable

        return DaskTable(data, options)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(data, options)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return DictTable({name: data[name] for name in data.dtype.names}, options)
    if hasattr(type(data), "__arrow_c_stream__") and not kinds & {"pandas.Series", "polars.Series"}:
        return StreamTable(data, options)
    raise LeastwiseError(
        f"The data is a {type(data).__name__}, which is not a table with named columns. Give a path, a list of paths, "
        "a pandas, Polars, Dask or Arrow table, or a dict of columns."
    )


def columns_of_array(values: Any) -> dict[str, Any]:
    values = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if values.ndim not in (1, 2) or not values.size:
        raise LeastwiseError(f"X has the shape {values.shape}. Give rows by columns.")
    return {f"x{at}": column for at, column in enumerate(values.reshape(len(values), -1).T)}


def open_new_rows(data: Any, like: Mapping[str, Column]) -> Table:
    """Rows to predict. None is dropped unasked, and by default the fit's words for a gap hold here too."""
    data, options = (data.data, data.options) if isinstance(data, DataFile) else (data, ReadOptions())
    if isinstance(data, np.ndarray) and not data.dtype.names and "x0" in like:  # As a fit to arrays names them.
        count = sum(f"x{at}" in like for at in range(len(like)))
        data = columns_of_array(data[None] if data.ndim == 1 and count > 1 else data)
        if len(data) != count:
            raise LeastwiseError(f"The array has {len(data)} columns, and the fit has {count}. Give the same ones.")
    fitted = {
        name: column.missing if column.kind == "levels" else (*column.missing, *MISSING_NUMBERS)
        for name, column in like.items()
        if column.missing is not None
    }
    missing_in = {**(fitted if options.missing is None else {}), **options.missing_in}
    return open_table(data, replace(options, keep_rows=True, missing_in=missing_in))


def _open_file(file: File, options: ReadOptions, folder: Path | None = None) -> Table:
    table = _reader_for(file, options, folder)
    table.paths = [Path("/dev/stdin") if file.name == "standard input" else file.path]
    return table


def _reader_for(file: File, options: ReadOptions, folder: Path | None) -> Table:
    if folder or (file.magic.startswith(b"PAR1") and not file.magic[4:5].isalnum()):
        from leastwise.sources.formats.parquet import ParquetTable

        return ParquetTable(file, options, folder)
    if file.magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from leastwise.sources.formats.workbook import WorkbookTable

        return WorkbookTable(file, options)
    if file.magic.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return open_arrow(file, options)
    if file.magic.startswith((b"$FL2", b"$FL3", b"<stata_dta>")) or file.path.suffix.lower() == ".dta":
        from leastwise.sources.formats.labelled import LabelledTable

        return LabelledTable(file, options)
    if file.magic.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{") or file.path.suffix.lower() in (".json", ".jsonl"):
        from leastwise.sources.formats.jsonlines import JsonLinesTable

        return JsonLinesTable(file, options)
    from leastwise.sources.formats.delimited import DelimitedTable

    return DelimitedTable(file, options)


def _open_folder(folder: Path, options: ReadOptions) -> Table:
    paths, notes = parquet_files(folder)
    return StackedTable([_open_file(File(path), options, folder) for path in paths], options, notes)
