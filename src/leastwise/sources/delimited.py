"""CSV and other delimited text: parsed once, in parallel, and only the needed columns."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from typing import NamedTuple

import chardet
import clevercsv

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.evidence import Survey
from leastwise.sources.files import File
from leastwise.sources.header import Header, loosely
from leastwise.sources.layout import HEAD_ROWS, Layout, find_layout
from leastwise.sources.parsing import ChunkParser
from leastwise.sources.records import Chunk, Dialect, Record, Text, count_lines, line_end
from leastwise.sources.settle import sole_mark
from leastwise.sources.store import Store
from leastwise.sources.table import Batch, Scan, Table
from leastwise.sources.totals import LastRow, finish_scan

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HEAD_BYTES, _HEAD_CELLS, _TAIL_BYTES = 4 << 20, 200_000, 4096
# Numbers that can be read under one decimal mark only. 1,234 is not one of them.
_TELLING = {
    look: re.compile(
        rf"\D{{0,4}}(?![1-9]\d{{0,2}}{mark}\d{{3}}\D*$)"
        rf"(?:\d*|\d{{1,3}}(?:{group}\d{{3}})+){mark}\d+(?:[eE][-+]?\d+)?\D{{0,4}}"
    )
    for look, mark, group in (("point", r"\.", ","), ("comma", ",", r"\."))
}


class _Head(NamedTuple):
    dialect: Dialect
    layout: Layout
    offset: int  # Of the first row of data.


class DelimitedTable(Table):
    may_have_totals = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options, self.notes = file, options, []
        encoding = options.encoding
        if encoding is None:
            with file.open() as stream:
                sample = stream.read(_HEAD_BYTES // 4)
            encoding = chardet.detect(sample, include_encodings=_ENCODINGS, max_bytes=len(sample))["encoding"]
            if encoding is None:
                raise LeastwiseError(f"{file.name} is not text or any known table format. Save it as CSV or Parquet.")
        self.text = Text(file, codecs.lookup(encoding).name.replace("ascii", "utf-8"))
        if not self.text.encoding.startswith("utf-8") and not options.encoding:
            self.notes.append(Note(f"The text of {file.name} was read as {self.text.encoding}."))

    def header_for(self, known: Sequence[str]) -> Header:
        return self._head(known).layout.header

    def _first_lines(self) -> bytes:
        with self.text.reading() as read:
            data = read(_HEAD_BYTES)
            if not read(1):
                return data
        if not (end := line_end(data, len(data))):
            raise LeastwiseError(
                f"Line 1 of {self.file.name} is longer than the limit of {_HEAD_BYTES >> 20} MB for a header. "
                "Put each row on a line of its own."
            )
        return data[:end]

    def _head(self, known: Sequence[str]) -> _Head:
        data = self._first_lines()
        start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        dialect = Dialect(self.options.delimiter or _find_delimiter(data[start:], known))
        head, cells = [], 0
        for record in islice(dialect.records(data, start), HEAD_ROWS + 30):
            head.append(record)
            if (cells := cells + len(record.cells)) > _HEAD_CELLS:
                break
        if _has_row_names(data, head, dialect):
            head[0].cells.insert(0, "")
        lines = list(accumulate((count_lines(data[row.start : row.end]) for row in head), initial=1))
        layout = find_layout([row.cells for row in head], lines[:-1], known, self.options, self.file.name)
        return _Head(dialect, layout, head[layout.start - 1].end if layout.start else start)

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        head = self._head(list(dict.fromkeys(need.name for need in needs)))
        delimiter, settled = head.dialect.delimiter, self._decimal_mark(head, needs, mark)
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
        if delimiter not in (",", "\t") and not self.options.delimiter:
            scan.notes.append(Note(f"The columns of {self.file.name} were split at {_DELIMITERS[delimiter]}."))
        return finish_scan(scan, last, head.layout, self.options, lambda others: scan_body(others)[0])

    def _decimal_mark(self, head: _Head, needs: Sequence[Need], fitted: str | None) -> str | None:
        """As far as the first rows show it: by the used columns, the delimiter, an earlier fit, or the rest."""
        layout = head.layout
        used = [layout.header.find(need.name) for need in needs if need.role in ("auto", "number")]
        if mark := self.options.decimal or _mark_in(layout, used):
            return mark
        if head.dialect.delimiter == "," and len(layout.numeric) > 1:
            return "."
        return fitted or _mark_in(layout, range(len(layout.numeric)))

    def _scan_body(self, parser: ChunkParser, head: _Head, store: Store) -> tuple[Scan, LastRow | None]:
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
        from leastwise.sources.cluster import runner_at

        if not self.text.is_stored:
            raise LeastwiseError(
                f"Workers cannot share {self.file.name}. Save it as uncompressed UTF-8, or as Parquet."
            )
        pieces = [_Span(self.file, chunk.offset, chunk.end, parser) for chunk in chunks]
        return self.scan_in_place(pieces, runner_at(self.options.scheduler))


def _has_row_names(data: bytes, head: list[Record], dialect: Dialect) -> bool:
    """As R's write.table saves them: quoted, distinct, and with no cell in a header that is all quoted."""
    if len(head) < 3 or any(len(row.cells) != len(head[0].cells) + 1 for row in head[1:]):
        return False
    header = dialect.delimiter.join(f'"{name}"' for name in head[0].cells)
    quoted_names = {row.cells[0] for row in head[1:] if data.startswith(b'"', row.start)}
    ends_filled = any(row.cells[-1] for row in head[1:])
    return (
        data[head[0].start : head[0].end].strip() == header.encode()
        and len(quoted_names) == len(head) - 1
        and ends_filled
    )


def _contradicts(survey: Survey, mark: str) -> bool:
    """Whether a later row puts in doubt the decimal mark that numbers were parsed under."""
    other = "comma" if mark == "." else "point"
    return any(other in found.seen and found.cells("number") > found.cells("word") for found in survey.columns.values())


def _find_delimiter(data: bytes, known: Sequence[str]) -> str:
    """Judged from the lines that start where the formula's columns are named, so that titles do not count."""
    lines = [line.decode(errors="replace") for line in re.split(rb"\r\n?|\n", data[: 1 << 20], maxsplit=HEAD_ROWS + 20)]
    wanted = [loosely(name) for name in known[:5]]
    named = (at for at, line in enumerate(map(loosely, lines[:HEAD_ROWS])) if all(name in line for name in wanted))
    start = next((at for at in named if wanted and not lines[at].startswith("#")), 0)
    if wanted and [loosely(line) for line in lines[start : start + 1]] == wanted and lines[1:2] != [""]:
        return "\t"  # One column, so a comma in it is a decimal mark.
    sample = "\n".join(line[:1000] for line in lines[start : start + 10]).replace("\0", "")
    dialect = clevercsv.Detector().detect(sample + "\n", delimiters=list(_DELIMITERS))
    return str(dialect.delimiter) if dialect and dialect.delimiter in _DELIMITERS else ","


def _mark_in(layout: Layout, columns: Sequence[int]) -> str | None:
    cells = {row[at] for row in layout.sample[:30] for at in columns[:50] if at < len(row) and layout.numeric[at]}
    return sole_mark([look for look, pattern in _TELLING.items() if any(map(pattern.fullmatch, cells))])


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
