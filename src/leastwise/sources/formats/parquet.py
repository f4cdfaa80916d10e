"""Parquet files. Small ones are read once; large ones are read again in each pass, a row group to a thread."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from leastwise.errors import LeastwiseError
from leastwise.parallel import Runner, run_here
from leastwise.sources.cells.arrays import Batch, column_of
from leastwise.sources.cells.evidence import Evidence, Survey, examine
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.formats.streams import arrow_batch
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table
from leastwise.wording import quoted

_BATCH_ROWS = 1 << 16


class ParquetTable(Table):
    def __init__(self, file: File, options: ReadOptions, folder: Path | None = None) -> None:
        self.file, self.options = file, options
        with _reading(file) as parquet:
            self.metadata, self.schema = parquet.metadata, parquet.schema_arrow
        # Spark and others store a partitioning column in folder names such as year=2020.
        parts = [part.split("=", 1) for part in file.path.parent.relative_to(folder).parts] if folder else []
        named = {
            unquote(part[0]): unquote(part[1]).replace("__HIVE_DEFAULT_PARTITION__", "") for part in parts if part[1:]
        }
        self.constants = {name: value for name, value in named.items() if name not in self.schema.names}
        stored = ["" if name.startswith("__index_level_") else name for name in self.schema.names]
        self.header = Header([*stored, *self.constants], file.name, loose=True)

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        columns = {need: [*self.schema.names, *self.constants][self.header.find(need.name)] for need in needs}
        whole = _RowGroup(self.file, None, columns, self.constants, self.schema.pandas_metadata is not None)
        if store.has_room(self.metadata.num_rows * len(needs) * 8) and not self.options.scheduler:
            scan = self.scan_stored(store, lambda batch: batch, whole)
        else:
            count = self.metadata.num_row_groups
            scan = self._scan_lazily([replace(whole, group=group) for group in range(count)] if count > 1 else [whole])
        stored = self.schema.pandas_metadata or {"columns": []}
        categorical = {column["name"] for column in stored["columns"] if column["pandas_type"] == "categorical"}
        for need, name in columns.items():
            if need.role == "auto" and name in categorical and "number" in scan.survey.columns[need].seen:
                raise LeastwiseError(
                    f"Column {quoted(name)} holds numbers that were saved as categories. "
                    f"Write C({need.name}) for a factor, or I({need.name}) for a slope."
                )
        return replace(scan, place=lambda row: f"row {row} (counting from 0) of {self.file.name}")

    def _scan_lazily(self, groups: list["_RowGroup"]) -> Scan:
        """The schema is evidence enough for numbers and dates, so only the other columns are read now."""
        evidence: dict[Need, Evidence] = {}
        runner: Runner = run_here
        if self.options.scheduler:
            from leastwise.sources.formats.on_dask import run_at

            runner = partial(run_at, self.options.scheduler)
        for need, name in groups[0].columns.items():
            kind = None if name in self.constants else column_of(self.schema.empty_table(), name).type
            if need.role == "cells":
                evidence[need] = Evidence()
            elif kind and need.role != "levels" and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
                evidence[need] = examine(pa.array([1]).cast(kind).to_numpy(), need, None)
        if others := {need: name for need, name in groups[0].columns.items() if need not in evidence}:
            evidence |= self.scan_in_place([replace(group, columns=others) for group in groups], runner).survey.columns
        sizes = tuple(self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups))
        return Scan(list(groups), Survey(sizes or (0,), evidence), str, borrowed=True, runner=runner)


@dataclass(frozen=True)
class _RowGroup:
    file: File
    group: int | None  # None for the whole file.
    columns: dict[Need, str]
    constants: dict[str, str]
    declared: bool

    def __iter__(self) -> Iterator[Batch]:
        stored = [name for name in dict.fromkeys(self.columns.values()) if name not in self.constants]
        with _reading(self.file) as parquet:
            groups = None if self.group is None else [self.group]
            empty = True
            for batch in parquet.iter_batches(_BATCH_ROWS, groups, stored, use_threads=groups is None):
                empty = False
                yield self._batch(batch)
            if empty:
                yield self._batch(pa.RecordBatch.from_pylist([], parquet.schema_arrow))

    def _batch(self, batch: Any) -> Batch:
        for name in self.constants.keys() & self.columns.values():
            batch = batch.append_column(name, pa.repeat(self.constants[name], batch.num_rows))
        return arrow_batch(batch, self.columns, self.declared)


@contextmanager
def _reading(file: File) -> Iterator[Any]:
    try:
        source = file.seekable()
        with pa.OSFile(os.fsencode(source)) if isinstance(source, str) else source as handle:
            yield pq.ParquetFile(
                handle,
                buffer_size=1 << 18,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # Spark's dates reach past 2262, where nanoseconds wrap round.
            )
    except (pa.ArrowException, OSError) as error:
        file.require_unchanged()
        raise LeastwiseError(
            f"The Parquet file {file.name} is damaged or cut off ({error}). Get a whole copy."
        ) from None
    file.require_unchanged()
