"""Find the table in a sheet as people lay it out: titles, header, units, rows and footnotes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.columns import ReadOptions
from leastwise.sources.header import Header
from leastwise.sources.numerals import MISSING_NUMBERS
from leastwise.wording import counted, listed, quoted

HEAD_ROWS = 100  # The header must lie within these; the rows after it show what the columns hold.
MAX_COLUMNS = 100_000

_GAPS = {word.lower() for word in MISSING_NUMBERS}
_FIGURE = re.compile(
    r"[^\w\s]{0,2}\s*(?:[A-Z]{0,2}\$|USD|EUR|GBP|CHF|kr)?\s*\d[\d\s.,'’:/eETZ+-]*(?:\W{0,2}|[A-Z]{3}|kr|zł|Kč)"
)
_REMARK = re.compile(r"(?i)[#*†‡©]|```|\(?(?:source|note|quelle)s?(?: \d+)?[:.]|(?:exported|generated|printed)\b")
_UNIT = re.compile(r"[(\[].{1,30}[)\]]|(?![<>~≈≤≥#?])(?:1/)?[^\d\s]\S{0,14}(?: \S{1,12}){0,2}")
_KNOWN_UNIT = re.compile(
    r"(?i)[(\[].+[)\]]|.*[%‰°$€£¥²³µμ].*|\w+ ?/ ?\w\w.*|\w\w+/\w+|[kmcdnuMG]?(?:m|g|s|l|w|wh|j|pa|hz|v|mol|cal|b)[23]?|"
    r"(?:year|yr|month|week|day|hour|hr|min|minute|sec|second|lb|gram|metre|meter|inch|mile|dollar|euro|unit|point)s?|"
    r"h|d|k|t|ft|in|oz|mi|mph|mpg|hp|rpm|bpm|ppm|psi|bar|mmhg|ha|usd|eur|gbp|count|percent|坪|元|歲"
)


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date. Layout needs no more than the look."""
    return _FIGURE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return cell.lower() not in _GAPS and not is_figure(cell)


@dataclass(frozen=True)
class Layout:
    header: Header
    start: int  # The first row of data, among the rows given.
    sample: list[list[str]]  # The first rows of data.
    numeric: list[bool]  # Whether each column mostly holds figures there.
    units: dict[int, str]
    notes: list[Note]
    keeps_rows: bool  # Whether anything that could be a row must be taken for one.

    def is_footnote(self, row: Sequence[str], after_gap: bool) -> bool:
        """Whether a row at the end is prose, rather than a row of data that is incomplete or cut off."""
        filled, whole = [cell for cell in row if cell], len(row) == len(self.numeric)
        figures = any(is_figure(cell) for cell, number in zip(row, self.numeric) if number)
        if (whole and figures) or self.numeric == [False] or not is_word(filled[0]):
            return False
        firsts = {other[0] for other in self.sample if len(other) == len(self.numeric)} - {filled[0]}
        if _REMARK.match(filled[0]) and not any(map(_REMARK.match, firsts if len(filled) > 1 and whole else ())):
            return True
        if whole and (self.keeps_rows or len(filled) > 1):
            return False
        prose = filled[0].count(" ") > max((first.count(" ") for first in firsts), default=0)
        return (after_gap and not figures) or (prose and (after_gap or (len(filled) == 1 and len(self.numeric) > 1)))

    def data_end(self, tail: Sequence[Sequence[str]]) -> tuple[int, list[Note]]:
        """How many of the last rows are data, and a note on the footnotes after them."""
        gaps = [at for at, row in enumerate(tail) if not any(row)]
        end, remarks = len(tail), list[str]()
        while end:
            row = tail[end - 1]
            if any(row):
                block = max((at for at in gaps if at < end), default=None)
                after_gap = block is not None and all(self.is_footnote(r, True) for r in tail[block + 1 : end])
                if not self.is_footnote(row, after_gap):
                    break
                remarks.insert(0, quoted(next(cell for cell in row if cell)))
            elif self.keeps_rows and not remarks and len(row) == len(self.numeric) > 1:
                break
            end -= 1
        note = Note(f"Skipped {counted(len(remarks), 'footnote')} below the table: {listed(remarks, 2)}.")
        return end, [note] if remarks else []


def find_layout(
    rows: list[list[str]], lines: Sequence[int], known: Sequence[str], options: ReadOptions, where: str
) -> Layout:
    """`rows` are the first rows as trimmed text, and `lines` their numbers as a person counts them."""
    if max(map(len, rows), default=0) > MAX_COLUMNS:
        raise LeastwiseError(f"There are more than {MAX_COLUMNS:,} columns in {where}. Save only those that you need.")
    notes = []
    if options.header is None or isinstance(options.header, int):
        at = _header_row(rows, lines, known, options.header, where)
        header, start = Header(rows[at], f"{where} (header at line {lines[at]})", loose=True), at + 1
        if titles := sum(map(any, rows[:at])):
            notes.append(Note(f"Skipped {counted(titles, 'line')} above the header of {where}."))
    else:
        header, start = Header(list(options.header), "the names given as header", loose=True), 0
    width = len(header.names)
    body = [(at, row) for at, row in enumerate(rows[start:], start) if any(row)]
    sample = [row for _, row in body]
    columns = [[row[at] for row in sample[:30] if at < len(row)] for at in range(width)]
    numeric = [sum(map(is_figure, cells)) >= max(sum(map(is_word, cells)), 1) for cells in columns]
    units = _units(sample[0], numeric) if len(sample) > 1 else {}
    if units:
        start, sample = body[0][0] + 1, sample[1:]
        notes.append(
            Note(f"Line {lines[start - 1]} of {where} was read as units: {listed([*dict.fromkeys(units.values())])}.")
        )
    return Layout(header, start, sample, numeric, units, notes, options.keep_rows)


def _header_row(rows: list[list[str]], lines: Sequence[int], known: Sequence[str], line: int | None, where: str) -> int:
    if line is not None:
        if line not in lines:
            raise LeastwiseError(f"header={line} is not a line near the top of {where}. Lines count from 1.")
        return lines.index(line)
    filled = [sum(map(bool, row)) for row in rows[:HEAD_ROWS]]
    if not any(filled):
        raise LeastwiseError(f"There is no table in {where}. Give one with a header and rows.")
    usual = Counter(count for count in reversed(filled) if count).most_common(1)[0][0]
    best, most = next(at for at, count in enumerate(filled) if count >= usual - (usual > 2)), 0
    for at, row in enumerate(rows[:HEAD_ROWS]):
        # A title that is one column's name is no header when the rows below are wider.
        if known and (filled[at] > 1 or usual == 1 or len(row) == len(rows[min(at + 1, len(rows) - 1)]) == 2):
            header = Header(row, loose=True)
            if (found := sum(bool(header.candidates(name)) for name in known)) == len(known):
                return at
            best, most = (at, found) if found > most else (best, most)
    return best


def _units(row: Sequence[str], numeric: Sequence[bool]) -> dict[int, str]:
    """The units in a row under the header. A first row of data with stray words in it must not pass for one."""
    cells = {at: cell for at, cell in enumerate(row[: len(numeric)]) if cell.lower() not in _GAPS}
    units = {at: cell for at, cell in cells.items() if numeric[at]}
    if not all(_UNIT.fullmatch(cell) for cell in cells.values()):
        return {}
    if not any(_KNOWN_UNIT.fullmatch(cell) for cell in units.values()):
        return {}
    return {at: cell[1:-1] if cell[0] in "([" else cell for at, cell in units.items()}
