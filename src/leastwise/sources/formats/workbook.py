"""Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.cells.arrays import Batch, from_objects, standardise
from leastwise.sources.cells.evidence import UNCOMPUTED
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.formats.markup import Markup, excel_markup, open_document_markup
from leastwise.sources.header import Header
from leastwise.sources.sheets.layout import HEAD_ROWS, Layout, find_layout, head_of
from leastwise.sources.sheets.totals import LastRow, finish_scan
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table
from leastwise.wording import counted, listed, quoted, suggestion

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000
_DURATION = re.compile(r"(-?)PT(\d{1,8})H(\d\d?)M(\d\d?(?:\.\d+)?)S")  # How calamine leaves ODS's past 24 hours.


class WorkbookTable(Table):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self.members: list[str] = []
        if file.magic.startswith(b"PK"):
            with self._archive() as archive:
                self.members, size = archive.namelist(), sum(member.file_size for member in archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                raise self._too_large(f"unpacks to {size >> 20:,} MB, and the limit is {MAX_UNPACKED_BYTES >> 20:,} MB")

    @contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        with self._reading(), zipfile.ZipFile(self.file.seekable()) as archive:
            yield archive

    @cached_property
    def _open_document(self) -> dict[str, Markup]:
        if "content.xml" not in self.members:
            return {}
        with self._archive() as archive:
            return {name: self._small(markup) for name, markup in open_document_markup(archive).items()}

    def _markup(self, sheet: str) -> Markup:
        if "xl/workbook.xml" not in self.members:
            return self._open_document.get(sheet, Markup())
        with self._archive() as archive:
            return self._small(excel_markup(archive, sheet, MAX_CELLS))

    def _small(self, markup: Markup) -> Markup:
        """One stray cell far away would have all those before it laid out in memory."""
        if markup.extent > MAX_CELLS:
            raise self._too_large(f"has a sheet that spans {markup.extent:,} cells, and the limit is {MAX_CELLS:,}")
        return markup

    def _too_large(self, cause: str) -> LeastwiseError:
        return LeastwiseError(f"The workbook {self.file.name} {cause}. Save the table alone as CSV.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, KeyError, OSError) as error:
            raise LeastwiseError(
                f"Cannot read {self.file.name} as a workbook ({error}). If it is damaged or locked, save it again; "
                "if it is an archive, unpack it."
            ) from None

    def header_for(self, known: Sequence[str]) -> Header:
        return self._find_sheet(known)[1].header

    def _find_sheet(self, known: Sequence[str]) -> tuple[Any, Layout, Markup]:
        """The sheet asked for, or else the one that holds the known columns."""
        markups = dict(self._open_document)  # Calamine lays out all of such a file as it opens it.
        with self._reading(), self.file.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
            candidates = []
            for name in self._sheet_names(book):
                markup = markups[name] = self._markup(name)
                sheet = book.get_sheet_by_name(name, load_merged_cells=markup.merges is None)
                first = sheet.to_python(False, 10 * HEAD_ROWS + (self.options.start or 0), preserve_errors=True)
                head = [cells for _, cells in head_of(enumerate(map(_texts, first)), self.options)]
                if any(map(any, head)):
                    where = f"sheet {quoted(name)} of {self.file.name}"
                    layout = find_layout(head, range(1, len(head) + 1), known, self.options, where)
                    candidates.append((sum(bool(layout.header.candidates(column)) for column in known), sheet, layout))
        if not candidates:
            raise LeastwiseError(f"There is no table in {self.file.name}. Give a sheet with a header and rows.")
        most = max(found for found, _, _ in candidates)
        best = [(sheet, layout) for found, sheet, layout in candidates if found == most]
        best = [pair for pair in best if pair[1].sample and any(pair[1].numeric)] or best
        if len(best) > 1 and most == len(known):
            raise LeastwiseError(
                f"The sheets {listed([quoted(sheet.name) for sheet, _ in best])} of {self.file.name} all hold these "
                "columns. Choose one by passing sheet= to lw.read (--sheet on the command line)."
            )
        if len(book.sheet_names) > 1 and self.options.sheet is None:
            best[0][1].notes.insert(0, Note(f"Read sheet {quoted(best[0][0].name)} of {self.file.name}."))
        return *best[0], markups[best[0][0].name]

    def _sheet_names(self, book: CalamineWorkbook) -> list[str]:
        wanted, sheets = self.options.sheet, [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        if wanted is None:
            return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names
        if isinstance(wanted, int) and 0 <= wanted < len(names):
            return [names[wanted]]
        if str(wanted) not in names:
            raise LeastwiseError(
                f"There is no sheet {wanted!r} in {self.file.name}. {suggestion(str(wanted), names, 'sheets')}"
            )
        return [str(wanted)]

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        sheet, layout, markup = self._find_sheet(list(dict.fromkeys(need.name for need in needs)))
        rows = sheet.to_python(False, preserve_errors=True)
        for row, column in markup.uncomputed:
            rows += ([] for _ in range(row + 1 - len(rows)))
            rows[row] += [""] * (column + 1 - len(rows[row]))
            rows[row][column] = UNCOMPUTED
        merges = sheet.merged_cell_ranges if markup.merges is None else markup.merges
        if filled := _fill_merged(rows, merges or [], layout.start):
            layout.notes.append(Note(f"Merged cells were repeated in {counted(filled, 'row')} that they span."))
        del rows[: layout.start]
        while rows and not any(cell != "" for cell in rows[-1]):
            rows.pop()
        tail = [_texts(row) for row in rows[-HEAD_ROWS:]]
        count, footnotes = layout.data_end(tail)
        del rows[len(rows) - len(tail) + count :]

        def batch(rows: list[list[Any]], needs: Sequence[Need]) -> Batch:
            columns = {need: layout.header.find(need.name) for need in needs}
            cells = {need: [_value(row[at]) if at < len(row) else None for row in rows] for need, at in columns.items()}
            return Batch(len(rows), {need: standardise(_array(cells[need], need), need) for need in needs})

        def scan_body(needs: Sequence[Need]) -> Scan:
            scan = self.scan_stored(store, lambda part: batch(part, needs), [rows[:-1]])
            where = f"sheet {quoted(sheet.name)} of {self.file.name}"
            scan = replace(scan, notes=list(footnotes), sheet=sheet.name)
            return replace(scan, place=lambda row: f"line {layout.start + row + 1} of {where}")

        last = LastRow(_texts(rows[-1], ""), batch(rows[-1:], needs)) if rows else None
        return finish_scan(scan_body(needs), last, layout, self.options, scan_body)


def _fill_merged(rows: list[list[Any]], merges: list[Any], start: int) -> int:
    """Repeat a cell in the rows below that it spans, and count those. A row with nothing of its own is no row."""
    filled = set()
    for (top, left), (bottom, _) in merges:
        for at in range(top + 1, min(bottom + 1, len(rows))) if top >= start else ():
            if left < len(rows[at]) and any(cell != "" for cell in rows[at]):
                rows[at][left] = rows[top][left]
                filled.add(at)
    return len(filled)


def _array(cells: list[Any], need: Need) -> Any:
    """TRUE and FALSE go as words, to be weighed against the whole column as a text file's would be."""
    words = need.role != "cells" and bool in map(type, cells)
    return from_objects([str(cell) if isinstance(cell, bool) else cell for cell in cells] if words else cells, need)


def _value(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    if isinstance(cell, str) and (span := _DURATION.fullmatch(cell)):
        return (-1 if span[1] else 1) * timedelta(hours=int(span[2]), minutes=int(span[3]), seconds=float(span[4]))
    return cell.value if isinstance(cell, CellError) else None if cell == "" else cell


def _texts(row: Sequence[Any], uncomputed: str = "0") -> list[str]:
    """To find the layout by. A formula with no value still fills its cell."""
    values = (uncomputed if cell is UNCOMPUTED else _value(cell) for cell in row)
    return ["" if value is None else str(value).strip() for value in values]
