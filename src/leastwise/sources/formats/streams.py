"""Data that arrives as a stream of Arrow batches: DuckDB, lazy Polars, Arrow files and any other offer of one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.sources.cells.arrays import Batch, column_of, standardise
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.formats.memory import PIECE_ROWS, from_polars
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table

_POLARS_FAILED = "Polars could not compute the lazy frame"


class StreamTable(Table):
    """A stream may be read only once, or differ on a second run, so all of it is kept."""

    def __init__(self, data: Any, options: ReadOptions, where: str = "the data", loose: bool = False) -> None:
        self.options, store = options, Store()
        with _computing(f"Could not read {where} as a stream of rows"):
            reader = pa.RecordBatchReader.from_stream(data)
            self.chunks = [store.keep(table) for table in _gathered(reader)]
        self.header = Header(reader.schema.names, where, loose)
        self.declared = reader.schema.pandas_metadata is not None or "duckdb" in type(data).__module__

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        positions = {need: self.header.find(need.name) for need in needs}
        scan = self.scan_stored(
            store, lambda chunk: arrow_batch(next(iter(chunk)), positions, self.declared), self.chunks
        )
        return replace(scan, borrowed=True)


class LazyPolarsTable(Table):
    """Only the needed columns are computed."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self.frame, self.options = frame, options
        with _computing(_POLARS_FAILED):
            self.header = Header(frame.collect_schema().names())

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        import polars

        if [int(part) for part in polars.__version__.split(".")[:2]] < [
            1,
            37,
        ]:  # It would hide an error, and stop short.
            raise LeastwiseError("A lazy frame needs Polars 1.37 or later. Upgrade it, or call collect() first.")
        positions = {need: self.header.find(need.name) for need in needs}
        used = sorted({*positions.values()}) or [0]

        def frames() -> Iterator[Any]:
            with _computing(_POLARS_FAILED):
                query = self.frame.select(polars.nth(used))
                yield polars.DataFrame(schema=query.collect_schema())
                yield from query.collect_batches(chunk_size=PIECE_ROWS // 2)

        def read(frame: Any) -> Batch:
            arrays = {need: from_polars(frame.to_series(used.index(at)), need) for need, at in positions.items()}
            return Batch(frame.height, {need: standardise(array, need) for need, array in arrays.items()})

        return replace(self.scan_stored(store, read, frames()), borrowed=True)


@contextmanager
def _computing(failure: str) -> Iterator[None]:
    """Another library runs the user's query here. Each has errors of its own, and a panic in Rust is no `Exception`."""
    try:
        yield
    except (LeastwiseError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        raise LeastwiseError(f"{failure}: {error}") from None


def arrow_batch(table: Any, positions: dict[Need, Any], declared: bool = False) -> Batch:
    arrays = {need: standardise(column_of(table, at), need, declared) for need, at in positions.items()}
    return Batch(table.num_rows, arrays)


def _gathered(reader: Any) -> Iterable[Any]:
    """The stream as tables of a useful size, and at least one."""
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        size += batch.nbytes
        if size > 8 << 20:
            yield pa.Table.from_batches(batches)
            batches, size = [], 0
    yield pa.Table.from_batches(batches, reader.schema)


def open_arrow(file: File, options: ReadOptions) -> Table:
    with file.open() as stream:
        try:
            if file.magic.startswith(b"ARROW1"):
                whole = pa.ipc.open_file(stream)
                batches = map(whole.get_batch, range(whole.num_record_batches))
                reader = pa.RecordBatchReader.from_batches(whole.schema, batches)
            else:
                reader = pa.ipc.open_stream(stream)
        except pa.ArrowException as error:
            raise LeastwiseError(
                f"The Arrow file {file.name} is damaged or cut off ({error}). Get a whole copy."
            ) from None
        return StreamTable(reader, options, file.name, loose=True)
