"""CSV and other delimited text: parsed once, in parallel, and only the needed columns."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import chardet

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.cells.arrays import Batch
from leastwise.sources.cells.evidence import Survey
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.formats.head import Head, decimal_mark, read_head, shown_mark
from leastwise.sources.formats.parsing import ChunkParser
from leastwise.sources.formats.records import Chunk, Text, count_lines
from leastwise.sources.header import Header
from leastwise.sources.sheets.totals import LastRow, finish_scan
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table, survey_of
from leastwise.wording import counted

# Unicode, and what Excel saves in the West, China, Taiwan, Japan and Korea.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030", "cp950", "cp932", "cp949")
_BEYOND_ASCII = re.compile(rb"(?s)(?:[\x80-\xff]|\0[^\0]\0)(?:.?[\0\x80-\xff])*+[@-~]*")
_ENCODING_BYTES, _ENCODING_WORDS, _TAIL_BYTES = 1 << 20, 5000, 4096


class DelimitedTable(Table):
    may_have_totals = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        with file.open() as stream:
            sample = stream.read(_ENCODING_BYTES)
        # Figures and repeats say nothing of an encoding, and would drown the few words that do.
        words = islice(_BEYOND_ASCII.finditer(sample), _ENCODING_WORDS)
        self.words = b" ".join(dict.fromkeys(sample[max(word.start() - 1, 0) : word.end()] for word in words))

    def _head(self, known: Sequence[str]) -> Head:
        self.text = Text(self.file, codecs.lookup(self.options.encoding or self._encoding(known)).name)
        head = read_head(self.text, known, self.options)
        head.layout.header.advice = self.text.advice
        if self.text.advice and not self.options.encoding:
            head.layout.notes.append(Note(f"The text of {self.file.name} was read as {self.text.encoding}."))
        return head

    def _encoding(self, known: Sequence[str]) -> str:
        """chardet chooses, among the encodings in which the formula's own words are there to be found."""
        words = re.findall(r"[^\0-\x7f]+", " ".join(known))
        fitting = [name for name in _ENCODINGS if all(word.encode(name, "replace") in self.words for word in words)]
        signs = not re.search(rb"[^\0-\x7f\xa3\xb0-\xb3\xb5]|[\x80-\xff]{2}", self.words)  # As in °C, µg or £.
        choices = (
            _ENCODINGS[:6] if signs and "cp1252" in fitting else [*_ENCODINGS[:5], *fitting] if fitting else _ENCODINGS
        )
        if (encoding := chardet.detect(self.words, include_encodings=choices)["encoding"]) is None:
            raise LeastwiseError(f"{self.file.name} is not text or any known table format. Save it as CSV or Parquet.")
        return str(encoding)

    def header_for(self, known: Sequence[str]) -> Header:
        return self._head(known).layout.header

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        head = self._head(list(dict.fromkeys(need.name for need in needs)))
        delimiter, settled = head.dialect.delimiter, self.options.decimal or decimal_mark(head, needs, mark)
        shown = self.options.decimal or shown_mark(head) or settled or "."
        assumed = settled or (None if delimiter == ";" else ".")

        def scan_body(needs: Sequence[Need], assumed: str | None = assumed) -> tuple[Scan, LastRow | None]:
            parser = ChunkParser.of(needs, head.dialect, head.layout, assumed, self.options)
            with self.text.placing_errors():
                scan, last = self._scan_body(parser, head, store)
            return replace(scan, mark=settled, doubts_points=delimiter == ";", dialect=(delimiter, shown)), last

        scan, last = scan_body(needs)
        if assumed and _contradicts(
            scan.survey + survey_of(last.batch, self.options) if last else scan.survey, assumed
        ):
            scan, last = scan_body(needs, None)
        if skipped := scan.survey.skipped:
            scan.notes.append(Note(f"Skipped {counted(skipped, 'line')} of comments or rules among the rows."))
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
        from leastwise.sources.formats.on_dask import run_at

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
