"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.arrays import from_objects, standardise
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.header import Header
from leastwise.sources.layout import HEAD_ROWS, Layout, find_layout
from leastwise.sources.store import Store
from leastwise.sources.table import Batch, Scan, Table
from leastwise.sources.totals import LastRow, finish_scan
from leastwise.wording import counted, listed, quoted, suggestion

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000


class WorkbookTable(Table):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self.has_merges = True  # Calamine cannot give an OpenDocument file's.
        if file.magic.startswith(b"PK"):
            with self._reading(), zipfile.ZipFile(file.seekable()) as archive:
                self._require_small(archive)
                self.has_merges = "content.xml" not in archive.namelist()

    def _require_small(self, archive: zipfile.ZipFile) -> None:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise self._too_large(f"unpacks to {size >> 20:,} MB, and the limit is {MAX_UNPACKED_BYTES >> 20:,} MB")
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            if (cells := _extent(archive, name)) > MAX_CELLS:
                raise self._too_large(f"has a sheet that spans {cells:,} cells, and the limit is {MAX_CELLS:,}")

    def _too_large(self, cause: str) -> LeastwiseError:
        return LeastwiseError(f"The workbook {self.file.name} {cause}. Save the table alone as CSV.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (CalamineError, zipfile.BadZipFile, OSError) as error:
            raise LeastwiseError(
                f"Cannot read {self.file.name} as a workbook ({error}). If it is damaged or locked, save it again; "
                "if it is an archive, unpack it."
            ) from None

    def header_for(self, known: Sequence[str]) -> Header:
        return self._find_sheet(known)[1].header

    def _find_sheet(self, known: Sequence[str]) -> tuple[Any, Layout]:
        """The sheet asked for, or else the one that holds the known columns."""
        with self._reading(), self.file.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
            candidates = []
            for name in self._sheet_names(book):
                sheet = book.get_sheet_by_name(name, load_merged_cells=self.has_merges)
                head = [_texts(row) for row in sheet.to_python(False, HEAD_ROWS + 30, preserve_errors=True)]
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
        return best[0]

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
        sheet, layout = self._find_sheet(list(dict.fromkeys(need.name for need in needs)))
        rows = sheet.to_python(False, preserve_errors=True)
        if self.has_merges and (filled := _fill_merged(rows, sheet.merged_cell_ranges, layout.start)):
            layout.notes.append(Note(f"Merged cells were repeated in {counted(filled, 'row')} that they span."))
        del rows[: layout.start]
        while rows and not any(cell != "" for cell in rows[-1]):
            rows.pop()
        tail = [_texts(row) for row in rows[-HEAD_ROWS:]]
        count, footnotes = layout.data_end(tail)
        del rows[len(rows) - len(tail) + count :]

        def batch(rows: list[list[Any]], needs: Sequence[Need]) -> Batch:
            columns = {need: layout.header.find(need.name) for need in needs}
            cells = {
                need: from_objects([_value(row[at]) if at < len(row) else None for row in rows], need)
                for need, at in columns.items()
            }
            return Batch(len(rows), {need: standardise(array, need) for need, array in cells.items()})

        def scan_body(needs: Sequence[Need]) -> Scan:
            scan = self.scan_stored(store, lambda part: batch(part, needs), [rows[:-1]])
            where = f"sheet {quoted(sheet.name)} of {self.file.name}"
            return replace(scan, place=lambda row: f"line {layout.start + row + 1} of {where}", notes=list(footnotes))

        last = LastRow(_texts(rows[-1]), batch(rows[-1:], needs)) if rows else None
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


def _value(cell: Any) -> Any:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
    return cell.value if isinstance(cell, CellError) else None if cell == "" else cell


def _texts(row: Sequence[Any]) -> list[str]:
    return ["" if (value := _value(cell)) is None else str(value).strip() for cell in row]


def _extent(archive: zipfile.ZipFile, name: str) -> int:
    """The cells that a sheet says it spans. One stray cell far away would have them all laid out in memory."""
    with archive.open(name) as sheet:
        found = re.search(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"', sheet.read(4096))
    return sum((letter - 64) * 26**at for at, letter in enumerate(found[1][::-1])) * int(found[2]) if found else 0
