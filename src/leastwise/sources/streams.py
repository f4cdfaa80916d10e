"""Data that arrives as a stream of Arrow batches: DuckDB, lazy Polars, Arrow files and any other offer of one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.sources.arrays import standardise
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.header import Header
from leastwise.sources.memory import PIECE_ROWS
from leastwise.sources.store import Store
from leastwise.sources.table import Batch, Scan, Table


class StreamTable(Table):
    """A stream may be read only once, or differ on a second run, so all of it is kept."""

    def __init__(self, data: Any, options: ReadOptions, where: str = "the data", loose: bool = False) -> None:
        self.options, store = options, Store()
        try:
            reader = pa.RecordBatchReader.from_stream(data)
            self.chunks = [store.keep(table) for table in _gathered(reader)]
        except (pa.ArrowException, OSError) as error:
            raise LeastwiseError(f"Could not read {where} as a stream of rows: {error}") from None
        self.header = Header(reader.schema.names, where, loose)
        self.declared = reader.schema.pandas_metadata is not None or "duckdb" in type(data).__module__

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        positions = {need: self.header.find(need.name) for need in needs}
        return self.scan_stored(
            store, lambda chunk: arrow_batch(next(iter(chunk)), positions, self.declared), self.chunks
        )


class LazyPolarsTable(Table):
    """Only the needed columns are computed."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self.frame, self.options = frame, options
        self.header = Header(frame.collect_schema().names())

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        import polars

        query = self.frame.select(polars.nth(sorted({self.header.find(need.name) for need in needs}) or [0]))
        positions: dict[Need, int | str] = {need: need.name for need in needs}

        def tables() -> Iterator[Any]:
            yield query.clear().collect().to_arrow()
            yield from (frame.to_arrow() for frame in query.collect_batches(chunk_size=PIECE_ROWS // 2))

        try:
            return self.scan_stored(store, lambda table: arrow_batch(table, positions), tables())
        except polars.exceptions.PolarsError as error:
            raise LeastwiseError(f"Polars could not compute the lazy frame: {error}") from None


def arrow_batch(table: Any, positions: dict[Need, Any], declared: bool = False) -> Batch:
    return Batch(
        table.num_rows, {need: standardise(table.column(at), need, declared) for need, at in positions.items()}
    )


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
