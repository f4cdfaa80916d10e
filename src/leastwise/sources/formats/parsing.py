"""Parse a chunk of delimited text with Arrow, or say what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leastwise.errors import RowError
from leastwise.sources.cells.arrays import Batch, standardise, to_arrow
from leastwise.sources.cells.numerals import MISSING_NUMBERS
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.formats.records import RECODE, Chunk, Dialect
from leastwise.sources.sheets.asides import START, Asides
from leastwise.sources.sheets.layout import Layout
from leastwise.wording import quoted

_TEXT = pa.dictionary(pa.int32(), pa.string())
_PLAIN = {mark: re.compile(rf"[-+]?\d*(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?") for mark in ".,"}  # As Arrow reads numbers.


@dataclass(frozen=True)
class ChunkParser:
    dialect: Dialect
    width: int
    named: int  # Columns in the header. A delimiter at the end of each row makes the width one more.
    positions: dict[Need, int]
    plain: frozenset[int]  # Columns that Arrow can parse as numbers, going by the first rows.
    mark: str | None  # None if no decimal mark may be assumed.
    nulls: list[str]
    own_gaps: frozenset[Need]  # Columns to which `nulls` do not apply.
    asides: Asides

    @staticmethod
    def of(
        needs: Sequence[Need], dialect: Dialect, layout: Layout, mark: str | None, options: ReadOptions
    ) -> ChunkParser:
        positions = {need: layout.header.find(need.name) for need in needs}
        words = ("", *(MISSING_NUMBERS if options.missing is None else options.missing))
        nulls = list({spelling for word in words for spelling in (word, word.lower(), word.upper())})

        def looks_plain(at: int) -> bool:
            cells = (row[at] for row in layout.sample[:30][:-1] if at < len(row))
            return bool(
                mark and layout.numeric[at] and all(cell in nulls or _PLAIN[mark].fullmatch(cell) for cell in cells)
            )

        own_gaps = frozenset(need for need in needs if options.missing_for(need.name) != options.missing)
        as_text = {at for need, at in positions.items() if need.role in ("levels", "cells") or need in own_gaps}
        plain = frozenset(filter(looks_plain, {*positions.values()} - as_text))
        width, named = _width(layout), len(layout.header.names)
        return ChunkParser(dialect, width, named, positions, plain, mark, nulls, own_gaps, layout.asides)

    def is_row(self, text: bytes, cells: list[str]) -> bool:
        """A blank line is skipped, except in a table of one column, where it is an empty cell."""
        if self._is_aside(text, cells):
            return False
        return self.width == 1 or any(cells) or (len(cells) == self.width and bool(text.strip(b"\r\n")))

    def _is_aside(self, text: bytes, cells: list[str]) -> bool:
        return bool(re.match(START, text)) and self.asides.holds(cells) and not {*cells} <= {*self.nulls}

    def parse(self, chunk: Chunk) -> Batch:
        """Comments and rules are rare, so they are looked for only after a sign of one, or a failure."""
        data = chunk.data
        marked = b"#" in data and (data.startswith(b"#") or b"\n#" in data or b"\r#" in data)
        if (self.asides.marks_are_data or not marked) and (batch := self._parsed(chunk, self.plain)):
            return batch
        chunk, skipped = self._without_asides(chunk)
        for numbers in dict.fromkeys([self.plain, frozenset[int]()] if marked or skipped else [frozenset[int]()]):
            if batch := self._parsed(chunk, numbers):
                return batch._replace(skipped=skipped)
        raise self._fault(chunk)

    def _without_asides(self, chunk: Chunk) -> tuple[Chunk, int]:
        """Each becomes blank lines, which keeps every offset. In a table of one column those would be cells."""
        data, parts, done = chunk.data[: chunk.end], [], 0
        for start, end, cells in self.dialect.starting(data, START):
            if self._is_aside(data[start:end], cells):
                parts += [data[done:start], b"\n" * (end - start) * (self.width > 1)]
                done = end
            elif self.asides.doubts(cells):
                advice = "If it is a comment, delete it; if it is data, put quotes round its first cell."
                raise RowError(
                    chunk.offset + start, f"The row at @row starts like a comment, but fits the table. {advice}"
                )
        data = b"".join([*parts, data[done:]])
        return chunk._replace(data=data, end=len(data)), len(parts) // 2

    def _parsed(self, chunk: Chunk, numbers: frozenset[int]) -> Batch | None:
        try:
            table = self._read(self.dialect.tidied(chunk.data, chunk.end), numbers)
        except RowError as error:
            raise RowError(chunk.offset + error.position, error.message) from None
        except pa.ArrowInvalid:
            return None
        spare = [table[str(at)].chunk(0).dictionary for at in range(self.named, self.width) if table.num_rows]
        if any(text.strip() for texts in spare for text in texts.to_pylist()):
            return None
        return Batch(table.num_rows, {need: self._raw(table[str(at)], need) for need, at in self.positions.items()})

    def _raw(self, cells: Any, need: Need) -> Any:
        """A column that is also wanted as its untouched cells arrives as text, and is usually plain numbers."""
        if need.role == "number" and cells.type == pa.string() and self.mark == "." and need not in self.own_gaps:
            with suppress(pa.ArrowInvalid):
                cells = pc.if_else(pc.is_in(cells, to_arrow(self.nulls)), pa.NA, cells).cast(pa.float64())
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
                advice = "Correct the row, and put quotes round any value that holds the delimiter."
                if chunk.last and end == len(data) and len(cells) < self.width and not data.endswith((b"\n", b"\r")):
                    advice = "The file looks cut off there: get a whole copy."
                elif len(cells) == self.named + 1:
                    advice += " If every row starts with a name of its own, give that column one in the header."
                elif self.dialect.delimiter == "\t" and len(data[start:end].split()) == self.width:
                    advice = "If spaces part the columns too, pass delimiter=' ' to lw.read (--delimiter ' ')."
                shown = quoted(data[start:end].decode(errors="replace").strip())
                count = f"{len(cells)} cells where the header has {self.named}"
                return RowError(chunk.offset + start, f"The row at @row has {count}: {shown}. {advice}")
            if any("\ufffd" in cells[at] for at in self.positions.values() if at < len(cells)):
                return RowError(
                    chunk.offset + start, f"The text at @row is not UTF-8, unlike the lines before. {RECODE}"
                )
        return RowError(chunk.offset, "The rows from @row on cannot be split into cells. Check their quotes.")


def _width(layout: Layout) -> int:
    """The header's; or the first rows', if they agree and differ from it only in blank cells at the end."""
    names, first = layout.header.names, layout.sample[:3]
    named = max((at + 1 for at, name in enumerate(names) if name), default=1)
    agreed = len(first) > 1 and len({len(row) for row in first}) == 1 and len(first[0]) >= named
    return len(first[0]) if agreed and not any(any(row[len(names) :]) for row in first) else len(names)
