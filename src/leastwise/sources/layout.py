"""Find the table in a sheet as people lay it out: titles, header, units, rows, totals and footnotes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from leastwise.errors import LeastwiseError, Note, counted, listed, quoted
from leastwise.sources.arrays import Coded
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.numerals import MISSING_NUMBERS, read_numbers
from leastwise.sources.settle import sole_mark
from leastwise.sources.table import Batch, Header, Scan

HEAD_ROWS = 100  # The header must lie within these; the rows after it show what the columns hold.
MAX_COLUMNS = 100_000

_GAPS = {word.lower() for word in MISSING_NUMBERS}
_FIGURE = re.compile(
    r"[^\w\s]{0,2}\s*(?:[A-Z]{0,2}\$|USD|EUR|GBP|CHF|kr)?\s*\d[\d\s.,'’:/eETZ+-]*(?:\W{0,2}|[A-Z]{3}|kr|zł|Kč)"
)
_TOTAL = re.compile(
    r"(?i)\W*(?:(?:grand|overall|column) )?"
    r"(?:total[se]?|totaal|totalt|totaux|sum|summe|summa|suma|somme|soma|gesamt\w*|insgesamt|all|overall|"
    r"合計|合计|總計|总计|総計|합계|итого|всего|razem|σ|∑)\b.{0,20}"
)
_REMARK = re.compile(
    r"(?i)[#*†‡©]|\(?(?:source|note|quelle|export|generated|data|total rows)s?\b.*[: ]|[^,;\d]{2,20}: "
)
_UNIT = re.compile(r"[(\[].{1,30}[)\]]|(?![<>~≈≤≥#?])(?:1/)?[^\d\s]\S{0,14}(?: \S{1,12}){0,2}")
_KNOWN_UNIT = re.compile(
    r"(?i)[(\[].+[)\]]|.*[%‰°$€£¥²³µμ].*|\w+ ?/ ?\w\w.*|\w\w+/\w+|[kmcdnuMG]?(?:m|g|s|l|w|wh|j|pa|hz|v|mol|cal|b)[23]?|"
    r"(?:year|yr|month|week|day|hour|hr|min|minute|sec|second|lb|gram|metre|meter|inch|mile|dollar|euro|unit|point)s?|"
    r"h|d|k|t|ft|in|oz|mi|mph|mpg|hp|rpm|bpm|ppm|psi|bar|mmhg|ha|usd|eur|gbp|count|percent|坪|元|歲"
)


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date. Layout needs no more than the look."""
    return _FIGURE.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in _GAPS and not is_figure(cell)


@dataclass(frozen=True)
class Layout:
    header: Header
    start: int  # The first row of data, among the rows given.
    sample: list[list[str]]  # The first rows of data.
    numeric: list[bool]  # Whether each column mostly holds figures there.
    units: dict[int, str]
    notes: list[Note]

    def is_footnote(self, row: Sequence[str], after_gap: bool) -> bool:
        """Whether a row at the end is prose, rather than a row of data that is incomplete or cut off."""
        filled = [cell for cell in row if cell]
        if len(self.numeric) == 1 and not self.numeric[0]:
            return False
        if len(row) == len(self.numeric) and any(is_figure(c) for c, number in zip(row, self.numeric) if number):
            return False
        if any(other[0].startswith(filled[0]) and other[0] != filled[0] for other in self.sample) or not _is_word(
            filled[0]
        ):
            return False
        return (
            after_gap
            or bool(_REMARK.match(filled[0]))
            or (len(filled) == 1 and " " in filled[0] and len(self.numeric) > 1)
        )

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
            end -= 1
        return end, [
            Note(f"Skipped {counted(len(remarks), 'footnote')} below the table: {listed(remarks, 2)}.")
        ] * bool(remarks)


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
    numeric = [sum(map(is_figure, cells)) >= max(sum(map(_is_word, cells)), 1) for cells in columns]
    units = _units(sample[0], numeric) if len(sample) > 1 else {}
    if units:
        start, sample = body[0][0] + 1, sample[1:]
        notes.append(
            Note(f"Line {lines[start - 1]} of {where} was read as units: {listed([*dict.fromkeys(units.values())])}.")
        )
    return Layout(header, start, sample, numeric, units, notes)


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
    distinct = len(set(units.values())) > 1 and len(units) == len(cells)
    if not distinct and not any(_KNOWN_UNIT.fullmatch(cell) for cell in units.values()):
        return {}
    return {at: cell[1:-1] if cell[0] in "([" else cell for at, cell in units.items()}


def finish_scan(
    body: Scan,
    last: tuple[Sequence[str], Batch] | None,
    layout: Layout,
    options: ReadOptions,
    rescan: Callable[[list[Need]], Scan],
) -> Scan:
    """Add the layout's findings to the scan of all but the last row, and that row too unless it holds totals.

    `rescan` reads other columns of the same rows.
    """
    names = {layout.header.find(need.name): need.name for need in body.survey.columns}
    scan = replace(
        body, notes=body.notes + layout.notes, units={names[at]: layout.units[at] for at in names.keys() & layout.units}
    )
    if last is None:
        return scan
    cells, batch = last
    if options.totals is None:
        if _holds_totals(cells, scan, layout, rescan):
            scan.notes.append(Note(f"Left out the totals row at {scan.place(sum(scan.survey.sizes))}."))
            return scan
    elif options.totals:
        return scan
    return replace(scan, pieces=[*scan.pieces, [batch]], survey=scan.survey + batch.survey(options.missing))


def _holds_totals(cells: Sequence[str], scan: Scan, layout: Layout, rescan: Callable[[list[Need]], Scan]) -> bool:
    rows = sum(scan.survey.sizes)
    words = [cell for cell in cells if _is_word(cell)]
    if rows < 2 or not all(_TOTAL.fullmatch(word) for word in words):
        return False
    figures = {at: cell for at, cell in enumerate(cells[: len(layout.numeric)]) if is_figure(cell)}
    used = {
        at
        for need in scan.survey.columns
        if need.role in ("auto", "number")
        if (at := layout.header.find(need.name)) in figures
    }
    matching = _matching_sums(scan, layout, figures, bool(words))
    has_text = any(
        _is_word(cell) for row in layout.sample[:rows] for cell, number in zip(row, layout.numeric) if not number
    )
    if matching < 2 and (matching or words or has_text):
        others = [layout.header.names[at] for at in figures.keys() - used if layout.numeric[at]]
        if needs := [Need(name, "number") for name in others if name and len(layout.header.candidates(name)) == 1]:
            matching += _matching_sums(rescan(needs), layout, figures, bool(words))
    if matching >= 2 and not (words or has_text):
        raise LeastwiseError(
            f"The last row, {scan.place(rows)}, matches the sums of the rows above, and no label says whether it is a "
            "totals row. Pass totals=True to lw.read to leave it out or totals=False to keep it "
            "(--totals or --no-totals on the command line)."
        )
    if matching == 1 and words:
        raise LeastwiseError(
            f"The last row, {scan.place(rows)}, is labelled {quoted(words[0])}, but only one column matches the sum of "
            "the rows above. Pass totals=True to lw.read to leave it out or totals=False to keep it "
            "(--totals or --no-totals on the command line)."
        )
    if (
        not matching
        and words
        and words[0].lower() not in {cell.lower() for row in layout.sample[:rows] for cell in row}
    ):
        text = (
            f"The last row is labelled {quoted(words[0])} but does not hold the sums of the rows above, so it was kept."
        )
        scan.notes.append(Note(f"{text} Pass totals=True to lw.read (--totals) to leave it out.", serious=True))
    return matching >= 2


def _matching_sums(scan: Scan, layout: Layout, figures: dict[int, str], labelled: bool) -> int:
    """How many of the scanned columns add up to their figure in the last row, to within its rounding."""
    needs = [n for n in scan.survey.columns if n.role in ("auto", "number") and layout.header.find(n.name) in figures]
    marks = [sole_mark(scan.survey.columns[need].seen) or scan.mark or "." for need in needs]

    def column_sums(_: int, piece: list[Batch]) -> np.ndarray:
        sums = np.zeros(len(needs))
        for batch in piece:
            for at, (raw, mark) in enumerate(zip(map(batch.arrays.__getitem__, needs), marks)):
                raw = raw.spread(read_numbers(raw.values, mark), np.nan) if isinstance(raw, Coded) else raw
                if raw.dtype.kind != "M":
                    sums[at] += total if np.isfinite(total := raw.sum()) else raw[np.isfinite(raw)].sum()
        return sums

    with np.errstate(all="ignore"):
        sums = scan.runner(column_sums, list(enumerate(scan.pieces))) if needs else []
    matching = 0
    for need, mark, total in zip(needs, marks, sums):
        cell = figures[layout.header.find(need.name)]
        stated = read_numbers(pa.array([cell]), mark)[0]
        decimals = len(re.sub(r"\D", "", cell.partition(mark)[2])) + 2 * ("%" in cell)
        # A sheet adds unrounded values and shows rounded ones.
        slack = 10.0**-decimals * np.sqrt(sum(scan.survey.sizes)) if labelled or decimals else 0
        matching += bool(stated != 0 and abs(total - stated) <= min(slack, 0.005 * abs(stated)) + 1e-9 * abs(stated))
    return matching
