"""JSON lines: one object on each line."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from leastwise.errors import RowError
from leastwise.sources.cells.arrays import Batch, from_objects, standardise
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.formats.records import Chunk, Text, line_end
from leastwise.sources.formats.streams import arrow_batch
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table

_SAMPLE_LINES = 1000


class JsonLinesTable(Table):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.options, self.text = options, Text(file, options.encoding or "utf-8")
        self.start = len(codecs.BOM_UTF8) if file.magic.startswith(codecs.BOM_UTF8) else 0
        self.kinds: dict[str, set[type]] = {}
        self._learn(_SAMPLE_LINES)

    def _learn(self, lines: int | None) -> None:
        """Find the keys, and the types of their values, in the first `lines`."""
        with self.text.placing_errors():
            rows = (row for chunk in self.text.chunks(self.start, line_end) for row in _objects(chunk))
            for row in islice(rows, lines):
                for key, value in row.items():
                    self.kinds.setdefault(key, set()).add(type(value))
        self.header = Header(list(self.kinds), self.text.file.name, loose=True)

    def _keys(self, names: Sequence[str]) -> list[str]:
        if not all(map(self.header.candidates, names)):  # A key may first appear late.
            self._learn(None)
        return [self.header.names[self.header.find(name)] for name in names]

    def header_for(self, known: Sequence[str]) -> Header:
        self._keys(known)
        return self.header

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        keys, spans = dict(zip(needs, self._keys([need.name for need in needs]))), {}
        exact = {key for need, key in keys.items() if need.role in ("levels", "cells")}
        schema = pa.schema({key: _arrow_type(self.kinds[key], key in exact) for key in keys.values()})

        def read(chunk: Chunk) -> Batch:
            spans[chunk.offset] = chunk.end
            with suppress(pa.ArrowException):  # A value of another type, which the slow way can read or name.
                table = pyarrow.json.read_json(
                    pa.BufferReader(pa.py_buffer(chunk.data)[: chunk.end]),
                    pyarrow.json.ReadOptions(use_threads=False, block_size=chunk.end + 1),
                    pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
                )
                return arrow_batch(table, keys)
            rows = list(_objects(chunk))
            cells = {need: from_objects([row.get(key) for row in rows], need) for need, key in keys.items()}
            return Batch(len(rows), {need: standardise(array, need) for need, array in cells.items()})

        with self.text.placing_errors():
            scan = self.scan_stored(store, read, self.text.chunks(self.start, line_end))

        def place(row: int) -> str:
            number, within = scan.survey.locate(row)
            line, data = self.text.span(*sorted(spans.items())[number])
            filled = (at for at, text in enumerate(data.split(b"\n")) if text.strip())
            return self.text.place(line + next(islice(filled, within, None), 0))

        return replace(scan, place=place)


def _arrow_type(kinds: set[type], exact: bool) -> Any:
    kinds = kinds - {type(None)}
    if kinds == {bool}:
        return pa.bool_()
    return (pa.int64() if exact and kinds == {int} else pa.float64()) if kinds <= {int, float} else pa.string()


def _objects(chunk: Chunk) -> Iterator[dict[str, Any]]:
    offset = chunk.offset
    for line in io.BytesIO(chunk.data[: chunk.end]):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                advice = 'Write one on each line: {"x": 1}.'
                raise RowError(offset, f"The text at @row is not one whole JSON object. {advice}")
            yield row
        offset += len(line)
