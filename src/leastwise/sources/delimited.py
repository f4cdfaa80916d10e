"""CSV and other delimited text: parsed once, in parallel, and only the needed columns."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import Any

import chardet
import clevercsv
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leastwise.errors import LeastwiseError, Note, RowError
from leastwise.sources import records
from leastwise.sources.arrays import standardise
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.layout import HEAD_ROWS, Layout, find_layout
from leastwise.sources.numerals import MISSING_NUMBERS
from leastwise.sources.records import Chunk, Dialect, Text, count_lines
from leastwise.sources.settle import sole_mark
from leastwise.sources.store import Store
from leastwise.sources.table import Batch, Header, Scan, Table, loosely
from leastwise.sources.totals import finish_scan
from leastwise.wording import quoted

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HEAD_BYTES, _TAIL_BYTES = 4 << 20, 4096
_TEXT = pa.dictionary(pa.int32(), pa.string())
# Numbers that can be read under one decimal mark only, and numbers that Arrow reads as they stand.
_TELLING = {
    look: re.compile(
        rf"\D{{0,4}}(?![1-9]\d{{0,2}}{mark}\d{{3}}\D*$)(?:\d*|"
        rf"\d{{1,3}}(?:{group}\d{{3}})+){mark}\d+(?:[eE][-+]?\d+)?\D{{0,4}}"
    )
    for look, mark, group in (("point", r"\.", ","), ("comma", ",", r"\."))
}
_PLAIN = {mark: re.compile(rf"[-+]?\d*(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?") for mark in ".,"}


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
        return self._head(known)[1].header

    def _head(self, known: Sequence[str]) -> tuple[Dialect, Layout, int]:
        """The dialect, the layout, and the offset of the first row of data."""
        with self.text.reading() as read:
            data = read(_HEAD_BYTES)
            if read(1):
                if not (end := records.line_end(data, len(data))):
                    raise LeastwiseError(
                        f"Line 1 of {self.file.name} is longer than the limit of {_HEAD_BYTES >> 20} MB for a "
                        "header. Put each row on a line of its own."
                    )
                data = data[:end]
        start = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
        dialect = Dialect(self.options.delimiter or _find_delimiter(data[start:], known))
        head, cells = [], 0
        for record in islice(dialect.records(data, start), HEAD_ROWS + 30):
            head.append(record)
            if (cells := cells + len(record.cells)) > 200_000:
                break
        lines = list(accumulate((count_lines(data[row.start : row.end]) for row in head), initial=1))
        layout = find_layout([row.cells for row in head], lines[:-1], known, self.options, self.file.name)
        return dialect, layout, head[layout.start - 1].end if layout.start else start

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        dialect, layout, offset = self._head(list(dict.fromkeys(need.name for need in needs)))
        used = [layout.header.find(need.name) for need in needs if need.role in ("auto", "number")]
        settled = self.options.decimal or _mark_in(layout, used)
        if dialect.delimiter == "," and len(layout.numeric) > 1:
            settled = settled or "."
        elif not settled:
            settled = mark or _mark_in(layout, range(len(layout.numeric)))
        assumed = settled or (None if dialect.delimiter == ";" else ".")

        def scan_body(needs: Sequence[Need], assumed: str | None = assumed) -> tuple[Scan, Any]:
            parser = _Parser.of(needs, dialect, layout, assumed, self.options.missing)
            with self.text.placing_errors():
                scan, last = self._scan_body(parser, layout, offset, store)
            return replace(scan, mark=settled, doubts_points=dialect.delimiter == ";", untyped=True), last

        scan, last = scan_body(needs)
        found = (scan.survey + last[1].survey(self.options.missing) if last else scan.survey).columns.values()
        against = "comma" if assumed == "." else "point"
        if assumed and any(
            against in column.seen and column.cells("number") > column.cells("word") for column in found
        ):
            scan, last = scan_body(needs, None)  # Numbers were parsed under a mark that a later row puts in doubt.
        scan.notes += self.notes
        if dialect.delimiter not in (",", "\t") and not self.options.delimiter:
            scan.notes.append(Note(f"The columns of {self.file.name} were split at {_DELIMITERS[dialect.delimiter]}."))
        return finish_scan(scan, last, layout, self.options, lambda others: scan_body(others)[0])

    def _scan_body(
        self, parser: _Parser, layout: Layout, offset: int, store: Store
    ) -> tuple[Scan, tuple[list[str], Batch] | None]:
        """Scan all but the last row, which may hold totals, and give that one apart."""
        spans, notes, last = list[tuple[int, int]](), list[Note](), list[tuple[list[str], Chunk]]()

        def chunks() -> Iterator[Chunk]:
            for chunk in self.text.chunks(offset, parser.dialect.boundary):
                if chunk.last:
                    start = parser.dialect.boundary(chunk.data, max(chunk.end - _TAIL_BYTES, 0))
                    tail = list(parser.dialect.records(chunk.data, start))
                    count, footnotes = layout.data_end([record.cells for record in tail])
                    notes.extend(footnotes)
                    chunk = chunk._replace(end=tail[count - 1].start if count else start)
                    if count:
                        row = chunk.data[chunk.end : tail[count - 1].end]
                        last.append((tail[count - 1].cells, Chunk(chunk.offset + chunk.end, row, len(row), True)))
                spans.append((chunk.offset, chunk.end))
                yield chunk

        if self.options.scheduler:
            from leastwise.sources.cluster import runner_at

            if not self.text.is_stored:
                raise LeastwiseError(
                    f"Workers cannot share {self.file.name}. Save it as uncompressed UTF-8, or as Parquet."
                )
            pieces = [_Span(self.file, chunk.offset, chunk.end, parser) for chunk in chunks()]
            scan = self.scan_in_place(pieces, runner_at(self.options.scheduler))
        else:
            total = self.file.size // self.text.chunk_bytes if self.text.is_stored else None
            scan = self.scan_stored(store, parser.parse, chunks(), total)
        spans += [(chunk.offset, chunk.end) for _, chunk in last]
        starts = list(accumulate(scan.survey.sizes, initial=0))

        def place(row: int) -> str:
            number = min(bisect_right(starts, row), len(spans)) - 1
            line, data = self.text.span(*spans[number])
            rows = (
                record
                for record in parser.dialect.records(data)
                if parser.is_row(data[record.start : record.end], record.cells)
            )
            record = next(islice(rows, row - starts[number], None), None)
            return self.text.place(line + count_lines(data[: record.start if record else 0]))

        return replace(scan, place=place, notes=notes), (last[0][0], parser.parse(last[0][1])) if last else None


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
class _Parser:
    dialect: Dialect
    width: int
    named: int  # Columns in the header. A delimiter at the end of each row makes the width one more.
    positions: dict[Need, int]
    plain: frozenset[int]  # Columns that Arrow can parse as numbers, going by the first rows.
    mark: str | None  # None if no decimal mark may be assumed.
    nulls: list[str]

    @staticmethod
    def of(
        needs: Sequence[Need], dialect: Dialect, layout: Layout, mark: str | None, missing: Sequence[str] | None
    ) -> _Parser:
        positions = {need: layout.header.find(need.name) for need in needs}
        words = ("", *(MISSING_NUMBERS if missing is None else missing))
        nulls = list({spelling for word in words for spelling in (word, word.lower(), word.upper())})
        sample, names = layout.sample[:30], layout.header.names
        plain = {
            at
            for at in set(positions.values())
            - {at for need, at in positions.items() if need.role in ("labels", "cells")}
            if mark and layout.numeric[at]
            if all(row[at] in nulls or _PLAIN[mark].fullmatch(row[at]) for row in sample[:-1] if at < len(row))
        }
        named = max((at + 1 for at, name in enumerate(names) if name), default=1)
        widths = {len(row) for row in sample[:3]} if all(not any(row[len(names) :]) for row in sample[:3]) else set()
        width = widths.pop() if len(widths) == 1 and len(sample) > 1 and min(widths) >= named else len(names)
        return _Parser(dialect, width, len(names), positions, frozenset(plain), mark, nulls)

    def is_row(self, text: bytes, cells: list[str]) -> bool:
        """A blank line is skipped, except in a table of one column, where it is an empty cell."""
        return self.width == 1 or any(cells) or (len(cells) == self.width and bool(text.strip(b"\r\n")))

    def parse(self, chunk: Chunk) -> Batch:
        try:
            data = self.dialect.tidied(chunk.data, chunk.end)
        except RowError as error:
            raise RowError(chunk.offset + error.position, error.message) from None
        for numbers in dict.fromkeys([self.plain, frozenset[int]()]):
            try:
                table = self._read(data, numbers)
            except pa.ArrowInvalid:
                continue
            spare = [table[str(at)].chunk(0).dictionary for at in range(self.named, self.width) if table.num_rows]
            if any(text.strip() for texts in spare for text in texts.to_pylist()):
                break
            return Batch(table.num_rows, {need: self._raw(table[str(at)], need) for need, at in self.positions.items()})
        raise self._fault(chunk)

    def _raw(self, cells: Any, need: Need) -> Any:
        """A column that is also wanted as its untouched cells arrives as text, and is usually plain numbers."""
        if need.role == "number" and cells.type == pa.string() and self.mark == ".":
            with suppress(pa.ArrowInvalid):
                cells = pc.if_else(pc.is_in(cells, pa.array(self.nulls)), None, cells).cast(pa.float64())
        return standardise(cells, need)

    def _read(self, data: bytes | memoryview, numbers: frozenset[int]) -> Any:
        cells = {at for need, at in self.positions.items() if need.role == "cells"}
        wanted = {*self.positions.values(), *range(self.named, self.width)} or {0}
        types = {str(at): pa.float64() if at in numbers else pa.string() if at in cells else _TEXT for at in wanted}
        if not len(data):
            return pa.Table.from_batches([], pa.schema(types))
        blank = f'{self.dialect.delimiter} \t"'
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(self.width)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=self.width > 1,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=self.nulls, decimal_point=self.mark or ".", include_columns=list(types)
            ),
        )

    def _fault(self, chunk: Chunk) -> RowError:
        data = chunk.data[: chunk.end]
        for start, end, cells in self.dialect.records(data):
            if any(cells) and (len(cells) != self.width or any(cells[self.named :])):
                cut = chunk.last and end == len(data) and len(cells) < self.width and not data.endswith((b"\n", b"\r"))
                advice = (
                    "The file looks cut off there: get a whole copy."
                    if cut
                    else "Correct the row, and put quotes round any value that holds the delimiter."
                )
                shown = quoted(data[start:end].decode(errors="replace").strip())
                count = f"{len(cells)} cells where the header has {self.named}"
                return RowError(chunk.offset + start, f"The row at @row has {count}: {shown}. {advice}")
            if any("\ufffd" in cells[at] for at in self.positions.values() if at < len(cells)):
                advice = "Save the file as UTF-8, or pass encoding= to lw.read (--encoding on the command line)."
                return RowError(
                    chunk.offset + start, f"The text at @row is not UTF-8, unlike the lines before. {advice}"
                )
        return RowError(chunk.offset, "The rows from @row on cannot be split into cells. Check their quotes.")


@dataclass(frozen=True)
class _Span:
    """A piece that a cluster's worker reads from the file for itself."""

    file: File
    offset: int
    size: int
    parser: _Parser

    def __iter__(self) -> Iterator[Batch]:
        with self.file.open() as stream:
            stream.seek(self.offset)
            data = stream.read(self.size)
        yield self.parser.parse(Chunk(self.offset, data, self.size, False))
