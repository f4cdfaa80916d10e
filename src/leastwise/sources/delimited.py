"""CSV and other delimited text: parsed once, in parallel, and only the needed columns."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import chardet

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.evidence import Survey
from leastwise.sources.files import File
from leastwise.sources.head import Head, decimal_mark, read_head
from leastwise.sources.header import Header
from leastwise.sources.parsing import ChunkParser
from leastwise.sources.records import Chunk, Text, count_lines
from leastwise.sources.store import Store
from leastwise.sources.table import Batch, Scan, Table
from leastwise.sources.totals import LastRow, finish_scan

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")

_ENCODING_BYTES, _TAIL_BYTES = 1 << 20, 4096


class DelimitedTable(Table):
    may_have_totals = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options, self.notes = file, options, []
        encoding = options.encoding
        if encoding is None:
            with file.open() as stream:
                sample = stream.read(_ENCODING_BYTES)
            # Plain ASCII is no evidence of an encoding, and chardet would spend 50 ms on guessing its language.
            sample = b"" if sample.isascii() and b"\0" not in sample else sample
            encoding = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=_ENCODING_BYTES)["encoding"]
            if encoding is None:
                raise LeastwiseError(f"{file.name} is not text or any known table format. Save it as CSV or Parquet.")
        self.text = Text(file, codecs.lookup(encoding).name.replace("ascii", "utf-8"))
        if not self.text.encoding.startswith("utf-8") and not options.encoding:
            self.notes.append(Note(f"The text of {file.name} was read as {self.text.encoding}."))

    def header_for(self, known: Sequence[str]) -> Header:
        return read_head(self.text, known, self.options).layout.header

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        head = read_head(self.text, list(dict.fromkeys(need.name for need in needs)), self.options)
        delimiter, settled = head.dialect.delimiter, self.options.decimal or decimal_mark(head, needs, mark)
        assumed = settled or (None if delimiter == ";" else ".")

        def scan_body(needs: Sequence[Need], assumed: str | None = assumed) -> tuple[Scan, LastRow | None]:
            parser = ChunkParser.of(needs, head.dialect, head.layout, assumed, self.options)
            with self.text.placing_errors():
                scan, last = self._scan_body(parser, head, store)
            return replace(scan, mark=settled, doubts_points=delimiter == ";", untyped=True), last

        scan, last = scan_body(needs)
        if assumed and _contradicts(scan.survey + last.batch.survey(self.options) if last else scan.survey, assumed):
            scan, last = scan_body(needs, None)
        scan.notes += self.notes
        return finish_scan(scan, last, head.layout, self.options, lambda others: scan_body(others)[0])

    def _scan_body(self, parser: ChunkParser, head: Head, store: Store) -> tuple[Scan, LastRow | None]:
        """Scan all but the last row, which may hold totals, and give that one apart."""
        spans, notes, last = list[tuple[int, int]](), list[Note](), list[tuple[list[str], Chunk]]()

        def chunks() -> Iterator[Chunk]:
            for chunk in self.text.chunks(head.offset, head.dialect.boundary):
                if chunk.last:
                    start = head.dialect.boundary(chunk.data, max(chunk.end - _TAIL_BYTES, 0))
                    tail = list(head.dialect.records(chunk.data, start))
                    count, footnotes = head.layout.data_end([record.cells for record in tail])
                    notes.extend(footnotes)
                    if count:
                        start, end, cells = tail[count - 1]
                        last.append((cells, Chunk(chunk.offset + start, chunk.data[start:end], end - start, True)))
                    chunk = chunk._replace(end=start)
                spans.append((chunk.offset, chunk.end))
                yield chunk

        scan = self._scan_chunks(parser, chunks(), store)
        spans += [(chunk.offset, chunk.end) for _, chunk in last]
        place = partial(self._place, parser, spans, scan.survey)
        return replace(scan, place=place, notes=notes), next((LastRow(c, parser.parse(row)) for c, row in last), None)

    def _place(self, parser: ChunkParser, spans: list[tuple[int, int]], survey: Survey, row: int) -> str:
        number, within = survey.locate(row)
        line, data = self.text.span(*spans[number])
        starts = (start for start, end, cells in parser.dialect.records(data) if parser.is_row(data[start:end], cells))
        return self.text.place(line + count_lines(data[: next(islice(starts, within, None), 0)]))

    def _scan_chunks(self, parser: ChunkParser, chunks: Iterator[Chunk], store: Store) -> Scan:
        if not self.options.scheduler:
            total = self.file.size // self.text.chunk_bytes if self.text.is_stored else None
            return self.scan_stored(store, parser.parse, chunks, total)
        from leastwise.sources.cluster import run_at

        if not self.text.is_stored:
            raise LeastwiseError(
                f"Workers cannot share {self.file.name}. Save it as uncompressed UTF-8, or as Parquet."
            )
        pieces = [_Span(self.file, chunk.offset, chunk.end, parser) for chunk in chunks]
        return self.scan_in_place(pieces, partial(run_at, self.options.scheduler))


def _contradicts(survey: Survey, mark: str) -> bool:
    """Whether a later row puts in doubt the decimal mark that numbers were parsed under."""
    other = "comma" if mark == "." else "point"
    return any(other in found.seen and found.cells("number") > found.cells("word") for found in survey.columns.values())


@dataclass(frozen=True)
class _Span:
    """A piece that a cluster's worker reads from the file for itself."""

    file: File
    offset: int
    size: int
    parser: ChunkParser

    def __iter__(self) -> Iterator[Batch]:
        with self.file.open() as stream:
            stream.seek(self.offset)
            data = stream.read(self.size)
        yield self.parser.parse(Chunk(self.offset, data, self.size, False))
