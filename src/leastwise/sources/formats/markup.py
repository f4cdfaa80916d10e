"""What a workbook's XML says that calamine leaves out: formulas with no value, ODS's merged cells, and true sizes."""

import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

Cell = tuple[int, int]  # Row and column, from 0.

_TAG = rb"<(?:\w+:)?"
_FILLED = re.compile(_TAG + rb'c (?:[^>]* )?r="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>(?!\s*</)')
_FORMULA = re.compile(
    _TAG + rb"c( [^>]*)?>\s*" + _TAG + rb"f\b(?:[^>]*/>|[^>]*>[^<]*</[^>]*>)\s*(?:" + _TAG + rb"v\b[^>]*>([^<]*))?"
)
_TABLE, _OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{part}:1.0}}" for part in ("table", "office"))


@dataclass
class Markup:
    """Of one sheet."""

    extent: int = 0  # At least the cells from A1 to the last row and column that hold something.
    uncomputed: list[Cell] = field(default_factory=list)
    merges: list[tuple[Cell, Cell]] | None = None  # None where calamine can list them.


def excel_markup(archive: zipfile.ZipFile, sheet: str, most_cells: int) -> Markup:
    book = archive.read("xl/workbook.xml")
    links = {
        link.get("Id"): link.get("Target", "")
        for link in ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    }
    (entry,) = (entry for entry in ElementTree.fromstring(book).iterfind(".//{*}sheet") if entry.get("name") == sheet)
    (target,) = (links[value] for name, value in entry.items() if name.endswith("}id"))
    xml = archive.read(posixpath.normpath(posixpath.join("/xl", target))[1:])
    formulas = _FORMULA.findall(xml) if re.search(rb"f(?:>| t=)", xml) else []
    # XlsxWriter stores 0 for every formula, and asks for all of them to be computed on opening.
    zeros = b'fullCalcOnLoad="1"' in book and 2 * sum(value in (b"0", b"") for _, value in formulas) >= len(formulas)
    empty = (cell for cell, value in formulas if (zeros and value == b"0" if value else b't="str"' not in cell))
    places = (re.search(rb' r="([A-Z]+)(\d+)"', cell) for cell in empty)
    return Markup(_extent(xml, most_cells), [(int(at[2]) - 1, _column(at[1]) - 1) for at in places if at])


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**at for at, letter in enumerate(letters[::-1]))


def _extent(xml: bytes, enough: int) -> int:
    """A quick bound, unless that is more than `enough`. The stated range counts cells that are only formatted."""
    last = re.search(rb'\d+(?=")', xml[xml.rfind(b' r="') :][:20])
    bound = int(last[0]) * (16_384 if re.search(rb' r="[A-Z]{2}', xml) else 26) if last else 0
    if bound <= enough:
        return bound
    rows, columns = 0, set()
    for found in _FILLED.finditer(xml):
        rows = max(rows, int(found[2]))
        columns.add(found[1])
    return rows * max(map(_column, columns), default=0)


def open_document_markup(archive: zipfile.ZipFile) -> dict[str, Markup]:
    sheets, sheet = {}, _OpenSheet()
    with archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag == f"{_TABLE}table-row":
                sheet.add(element)
                element.clear()
            elif element.tag == f"{_TABLE}table":
                merges = [((top, column), (bottom, column)) for (top, column), bottom in sheet.bottoms.items()]
                sheets[element.get(f"{_TABLE}name", "")] = Markup(sheet.height * sheet.width, sheet.uncomputed, merges)
                sheet = _OpenSheet()
    return sheets


class _OpenSheet:
    def __init__(self) -> None:
        self.row = self.height = self.width = 0
        self.uncomputed: list[Cell] = []
        self.bottoms: dict[Cell, int] = {}  # The last row of each merged cell.
        self.tops: dict[int, int] = {}  # The first row of each column's latest one.

    def add(self, row: Any) -> None:
        repeats, column = _count(row, "rows-repeated"), 0
        for cell in row:
            filled = len(cell) or any(name.startswith(_OFFICE) and "type" not in name for name in cell.attrib)
            formula = cell.get(f"{_TABLE}formula")
            if (
                (filled or formula) and cell.tag == f"{_TABLE}table-cell" and column in self.tops
            ):  # pandas overstates its spans.
                above = self.tops.pop(column), column
                self.bottoms[above] = min(self.bottoms[above], self.row - 1)
            if below := _count(cell, "rows-spanned") - 1:
                self.tops[column], self.bottoms[self.row, column] = self.row, self.row + below
            if formula and not filled:
                self.uncomputed.append((self.row, column))
            column += _count(cell, "columns-repeated")
            if filled:
                self.height, self.width = self.row + repeats, max(self.width, column)
        self.row += repeats


def _count(element: Any, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
