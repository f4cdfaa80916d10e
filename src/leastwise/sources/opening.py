"""Choose the reader for whatever was given as data. A reader is imported only when its format turns up."""

import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.memory import ArrowTable, DictTable, PandasTable, PolarsTable
from leastwise.sources.parallel import merge_all
from leastwise.sources.store import Store
from leastwise.sources.streams import LazyPolarsTable, StreamTable
from leastwise.sources.table import Header, Scan, Table
from leastwise.wording import quoted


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
        return (
            _open_folder(Path(data), options) if data != "" and os.path.isdir(data) else _open_file(File(data), options)
        )
    if isinstance(data, Mapping):
        return DictTable(data, options)
    if isinstance(data, list | tuple) and data:
        if all(isinstance(item, str | os.PathLike) for item in data):
            return _Stacked([open_table(item, options) for item in data], options)
        if all(isinstance(item, Mapping) for item in data):
            names = dict.fromkeys(name for row in data for name in row)
            return DictTable({name: [row.get(name) for row in data] for name in names}, options)
    if "polars.DataFrame" in kinds or "polars.LazyFrame" in kinds:
        return PolarsTable(data, options) if "polars.DataFrame" in kinds else LazyPolarsTable(data, options)
    if "dask.DataFrame" in kinds:
        from leastwise.sources.cluster import DaskTable

        return DaskTable(data, options)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(data, options)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return DictTable({name: data[name] for name in data.dtype.names}, options)
    if hasattr(data, "__arrow_c_stream__") and not kinds & {"pandas.Series", "polars.Series"}:
        return StreamTable(data, options)
    raise LeastwiseError(
        f"The data is a {type(data).__name__}, which is not a table with named columns. Give a path, a list of paths, "
        "a pandas, Polars, Dask or Arrow table, or a dict of columns."
    )


def open_new_rows(data: Any) -> Table:
    """Rows to predict. None is dropped unasked."""
    data, options = (data.data, data.options) if isinstance(data, DataFile) else (data, ReadOptions())
    return open_table(data, replace(options, keep_rows=True))


def _open_file(file: File, options: ReadOptions, folder: Path | None = None) -> Table:
    table = _reader_for(file, options, folder)
    table.paths = [Path("/dev/stdin") if file.name == "standard input" else file.path]
    return table


def _reader_for(file: File, options: ReadOptions, folder: Path | None) -> Table:
    if file.magic.startswith(b"PAR1") and not file.magic[4:5].isalnum():
        from leastwise.sources.parquet import ParquetTable

        return ParquetTable(file, options, folder)
    if file.magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from leastwise.sources.workbook import WorkbookTable

        return WorkbookTable(file, options)
    if file.magic.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return _open_arrow(file, options)
    if file.magic.startswith((b"$FL2", b"$FL3", b"<stata_dta>")) or file.path.suffix.lower() == ".dta":
        from leastwise.sources.labelled import LabelledTable

        return LabelledTable(file, options)
    if file.magic.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{") or file.path.suffix.lower() in (".json", ".jsonl"):
        from leastwise.sources.jsonlines import JsonLinesTable

        return JsonLinesTable(file, options)
    from leastwise.sources.delimited import DelimitedTable

    return DelimitedTable(file, options)


def _open_arrow(file: File, options: ReadOptions) -> Table:
    with file.open() as stream:
        try:
            if file.magic.startswith(b"ARROW1"):
                whole = pa.ipc.open_file(stream)
                reader = pa.RecordBatchReader.from_batches(
                    whole.schema, map(whole.get_batch, range(whole.num_record_batches))
                )
            else:
                reader = pa.ipc.open_stream(stream)
        except pa.ArrowException as error:
            raise LeastwiseError(
                f"The Arrow file {file.name} is damaged or cut off ({error}). Get a whole copy."
            ) from None
        return StreamTable(reader, options, file.name, loose=True)


def _open_folder(folder: Path, options: ReadOptions) -> Table:
    folder = Path(os.path.abspath(folder))
    visible = (
        path for path in folder.rglob("*") if not any(part[0] in "._" for part in path.relative_to(folder).parts)
    )
    paths = [path for path in visible if path.suffix.lower() in (".parquet", ".parq", ".pq") and path.is_file()]
    if not paths:
        raise LeastwiseError(
            f"The folder {quoted(folder, 200)} holds no Parquet files. Give a file, or a list of files."
        )
    paths.sort(key=lambda path: (path.parent, len(path.name), path.name))  # So that part.10 follows part.9.
    return _Stacked([_open_file(File(path), options, folder) for path in paths], options)


class _Stacked(Table):
    """Several files, one below the other."""

    def __init__(self, tables: list[Table], options: ReadOptions) -> None:
        self.tables, self.options = tables, options
        self.paths = [path for table in tables for path in table.paths]

    def header_for(self, known: Sequence[str]) -> Header:
        """The first file's. A column that only a later file has cannot be used, and is added so that `.` refuses."""
        first, *others = (table.header_for(known) for table in self.tables)
        later = dict.fromkeys(name for header in others for name in header.names if not first.candidates(name))
        return Header([*first.names, *later], first.where, loose=True)

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        scans = [table.scan(needs, store, mark) for table in self.tables]
        starts = list(accumulate((sum(scan.survey.sizes) for scan in scans), initial=0))
        units: dict[str, str] = {}
        for name, unit in (pair for scan in scans for pair in scan.units.items()):
            if units.setdefault(name, unit) != unit:
                raise LeastwiseError(
                    f"Column {quoted(name)} is in {quoted(units[name])} in one file and {quoted(unit)} in another. "
                    "Convert them to one unit."
                )

        def place(row: int) -> str:
            number = bisect_right(starts, row) - 1
            return scans[number].place(row - starts[number])

        marks = {scan.mark for scan in scans}
        return replace(
            scans[0],
            pieces=[piece for scan in scans for piece in scan.pieces],
            survey=merge_all(scan.survey for scan in scans),
            place=place,
            notes=list(dict.fromkeys(note for scan in scans for note in scan.notes)),
            units=units,
            mark=marks.pop() if len(marks) == 1 else None,
            doubts_points=any(scan.doubts_points for scan in scans),
        )
