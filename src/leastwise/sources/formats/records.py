"""Cut a stream of text into chunks of whole records, minding line breaks inside quotes."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.errors import LeastwiseError, RowError
from leastwise.parallel import cores
from leastwise.sources.files import File
from leastwise.wording import provided

CHUNK_BYTES = 7 << 20  # At most.
MAX_RECORD_BYTES = 16 << 20
RECODE = "Save the file as UTF-8, or pass encoding= to lw.read (--encoding on the command line)."
_UNCLOSED = "A quote opens at @row and is never closed. Close it, or double it if it is part of the text."


class Record(NamedTuple):
    start: int
    end: int
    cells: list[str]


class Chunk(NamedTuple):
    offset: int  # In the text as UTF-8.
    data: bytes
    end: int  # What follows belongs to the next chunk.
    last: bool


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def line_end(data: bytes, stop: int) -> int:
    """Just past the last line break before `stop`, or 0."""
    return data.rfind(b"\n", 0, stop) + 1 or data.rfind(b"\r", 0, max(stop - 1, 0)) + 1


@dataclass(frozen=True)
class Dialect:
    """A quote opens a cell only at the cell's start, so the inch mark in 5" is just text."""

    delimiter: str

    @cached_property
    def _parts(self) -> tuple[bytes, bytes]:
        """What parts two cells, and the padding that a cell may have. A space stands for any run of white space."""
        return (b" \t", b"") if self.delimiter == " " else (re.escape(self.delimiter).encode(), b" *+")

    @cached_property
    def _quoted(self) -> re.Pattern[bytes]:
        d, pad = self._parts
        return re.compile(rb'(?<![^%s\r\n])%s("(?:[^"]++|"")*+)("?)%s' % (d, pad, pad))

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        d, pad = self._parts
        lead, gap = (pad, d + b"|") if pad else (rb"[ \t]*+", rb"[ \t]++(?![\r\n]|\Z)|[ \t]*+")
        return re.compile(
            rb'%s(?:"((?:[^"]++|"")*+)"%s(?![^%s\r\n])|([^%s\r\n]*+))(?:%s(\r\n?|\n|\Z))' % (lead, pad, d, d, gap)
        )

    @property
    def borders(self) -> bytes:
        return f"{self.delimiter}\r\n".encode() + b"\t" * (self.delimiter == " ")

    def starting(self, data: bytes, start: bytes) -> Iterator[Record]:
        """The records that start with the pattern `start`."""
        pattern = rb"(?<![^\r\n])(?=%s)()" % start
        for found in re.finditer(pattern + b"|" + self._quoted.pattern if b'"' in data else pattern, data):
            if found[1] is not None:
                yield next(self.records(data, found.start()))

    def records(self, data: bytes, start: int = 0) -> Iterator[Record]:
        """Records with trimmed cells. Slow, and so only for the ends of a file and for finding a fault."""
        cells: list[str] = []
        for found in self._cell.finditer(data, start):
            if start == len(data):
                return
            cell = found[2] if found[1] is None else found[1].replace(b'""', b'"')
            cells.append(cell.decode(errors="replace").strip())
            if found[3] is not None:
                yield Record(start, found.end(), cells)
                start, cells = found.end(), []

    def regular_quotes(self, data: bytes, stop: int) -> np.ndarray | None:
        """The positions of the quotes, if they simply open and close cells in turn."""
        if data.find(b'"', 0, stop) < 0:
            return np.zeros(0, int)
        codes = np.frombuffer(data, np.uint8, stop)
        quotes, borders = np.flatnonzero(codes == ord('"')), np.zeros(256, bool)
        borders[list(self.borders + b'"')] = True
        opening, closing = codes.take(quotes[::2] - 1, mode="clip"), codes.take(quotes[1::2] + 1, mode="clip")
        return quotes if borders[opening].all() and borders[closing].all() else None

    def boundary(self, data: bytes, stop: int) -> int:
        """The end of the last whole record before `stop`, or 0."""
        end = line_end(data, stop)
        quotes = self.regular_quotes(data, end)
        if quotes is None:
            spans = self._quoted.finditer(data, 0, end)
            quotes = np.array([found.start(group) for found in spans for group in (1, 2) if found[group]])
        while (before := int(quotes.searchsorted(end))) % 2:
            end = line_end(data, int(quotes[before - 1]))
        return end

    def tidied(self, data: bytes, stop: int) -> bytes | memoryview:
        """The records as Arrow reads them rightly. It would lose the rows after an unclosed quote."""
        quotes = self.regular_quotes(data, stop)
        if self.delimiter != " " and quotes is not None and len(quotes) % 2 == 0:
            return memoryview(data)[:stop]

        def unpadded(found: re.Match[bytes]) -> bytes:
            ends_cell = data[found.end() : min(found.end() + 1, stop)] in self.borders
            if not found[2] or (not ends_cell and count_lines(found[1])):
                raise RowError(found.start(1), _UNCLOSED)
            return found[1] + found[2] if ends_cell else found[0]

        text = self._quoted.sub(unpadded, data[:stop])
        if self.delimiter == " ":  # Columns lined up with runs of white space.
            text = re.sub(rb'(?m)((?<!\S)"(?:[^"]++|"")*+")|^ +| +(?= |\r|$)', rb"\1", text.replace(b"\t", b" "))
        return text


@dataclass(frozen=True)
class Text:
    """A file's text as UTF-8."""

    file: File
    encoding: str

    @property
    def is_stored(self) -> bool:
        """Whether offsets in the text are offsets in a file that others can open."""
        return self.encoding.startswith("utf-8") and not self.file.unpacker and not self.file.copy

    @property
    def chunk_bytes(self) -> int:
        """Large chunks parse faster, but every thread needs a few, and all of those are in memory at once."""
        share = min(self.file.size * (4 if self.file.unpacker else 1) // 4, 2 * CHUNK_BYTES) // cores()
        return min(max(share, CHUNK_BYTES // 8), CHUNK_BYTES)

    @contextmanager
    def reading(self) -> Iterator[Callable[[int], bytes]]:
        with self.file.open() as stream:
            if self.encoding.startswith("utf-8"):
                yield stream.read
                return
            text = io.TextIOWrapper(stream, self.encoding, newline="")
            try:
                yield lambda size: text.read(size).encode()
            except UnicodeError:
                cause = f"The text of {self.file.name} is not all {self.encoding}, or is cut off."
                raise LeastwiseError(f"{cause} {RECODE}") from None

    def chunks(self, offset: int, boundary: Callable[[bytes, int], int]) -> Iterator[Chunk]:
        """The text from `offset` on. The last chunk is never a short one, so it holds all of any footnotes."""
        size = self.chunk_bytes
        with self.reading() as read:
            data = b""
            while len(data) <= offset and (more := read(size)):
                data += more
            data, ahead = data[offset:], read(size)
            while len(ahead) >= size // 16:
                if end := boundary(data, len(data)):
                    yield Chunk(offset, data, end, False)
                elif len(data) > MAX_RECORD_BYTES:
                    raise RowError(
                        offset,
                        f"The row at @row is longer than the limit of {MAX_RECORD_BYTES >> 20} MB, or a quote in it is "
                        "never closed. Close the quote, or put each row on a line of its own.",
                    )
                offset, data, ahead = offset + end, data[end:] + ahead, read(size)
            data += ahead
            yield Chunk(offset, data, len(data), True)

    def span(self, offset: int, size: int) -> tuple[int, bytes]:
        """The number of the line at `offset`, and `size` bytes from there. Lines are counted only for a message."""
        line, data = 1, b""
        with self.reading() as read:
            while len(data) < offset + size and (more := read(CHUNK_BYTES)):
                done = line_end(data, min(offset, len(data)))
                line, offset, data = line + count_lines(data[:done]), offset - done, data[done:] + more
        return line + count_lines(data[:offset]), data[offset : offset + size]

    @property
    def advice(self) -> str:
        """For a column that is not found, which the wrong encoding could explain."""
        guessed = not self.encoding.startswith("utf-8")
        return provided(guessed, f" The text was read as {self.encoding}. If its names look wrong: {RECODE}")

    def place(self, line: int) -> str:
        return f"line {line} of {self.file.name}"

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Here a `RowError`'s position is an offset in the text."""
        try:
            yield
        except RowError as error:
            place = self.place(self.span(error.position, 1)[0])
            raise LeastwiseError(error.message.replace("@row", place, 1)) from None
