"""Find the table in a sheet as people lay it out: titles, header, units, rows and footnotes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.cells.spelling import loosely
from leastwise.sources.columns import ReadOptions
from leastwise.sources.header import Header
from leastwise.sources.sheets.asides import MARK, Asides, is_marked, is_rule
from leastwise.sources.sheets.figures import is_figure, is_word, wordiness
from leastwise.sources.sheets.subheadings import is_subheading, units_in
from leastwise.wording import counted, listed

Row = TypeVar("Row")

HEAD_ROWS = (
    100  # The header must lie within these, not counting comments; the rows after it show what the columns hold.
)
MAX_COLUMNS = 100_000
_HEAD_CELLS = 200_000

_REMARK = re.compile(
    r"(?i)[#*†‡©※＊]|```|(?:exported|generated|printed)\b|[(（]?(?:(?:source|note|quelle|fuente|fonte|nota|bron)s?|"
    r"источник|примечание|[注註]釈?|[备備][注註考]|[说說]明|出[典所]|(?:[资資]料|[数數][据據])?[来來]源|資料|자료|출처|주)"
    r"(?: ?\d+)?[:.：)）]"
)


def head_of(rows: Iterable[tuple[Row, list[str]]], options: ReadOptions) -> Iterator[tuple[Row, list[str]]]:
    """The rows that the layout is found from. Each is anything, with its cells."""
    stated = max(options.header if isinstance(options.header, int) else 0, options.start or 0)
    left, cells, preamble = stated + HEAD_ROWS + 30, 0, True
    for number, row in enumerate(rows):
        yield row
        preamble &= is_marked(row[1]) or not any(row[1])
        left, cells = left - (not preamble or number > 5000), cells + len(row[1]) * (number >= stated)
        if not left or cells > _HEAD_CELLS:
            return


@dataclass(frozen=True)
class Layout:
    header: Header
    start: int  # The first row of data, among the rows given.
    sample: list[list[str]]  # The first rows of data.
    numeric: list[bool]  # Whether each column mostly holds figures there.
    asides: Asides
    units: dict[int, str]
    notes: list[Note]
    keeps_rows: bool  # Whether anything that could be a row must be taken for one.

    def is_footnote(self, row: Sequence[str], after_gap: bool) -> bool:
        """Whether a row at the end is prose, rather than a row of data that is incomplete or cut off."""
        if self.asides.holds(row):
            return True
        filled, whole = [cell for cell in row if cell], len(row) == len(self.numeric)
        figures = any(is_figure(cell) for cell, number in zip(row, self.numeric) if number)
        if (whole and figures) or self.numeric == [False] or not is_word(filled[0]):
            return False
        firsts = {other[0] for other in self.sample if len(other) == len(self.numeric) and any(other[1:])} - {filled[0]}
        if _REMARK.match(filled[0]) and not any(map(_REMARK.match, firsts if len(filled) > 1 and whole else ())):
            return True
        if whole and (self.keeps_rows or len(filled) > 1):
            return False
        prose = wordiness(filled[0]) > max(map(wordiness, firsts), default=0)
        return (after_gap and not figures) or (prose and (after_gap or (len(filled) == 1 and len(self.numeric) > 1)))

    def data_end(self, tail: Sequence[Sequence[str]]) -> tuple[int, list[Note]]:
        """How many of the last rows are data, and a note on the footnotes. They may be private, so it quotes none."""
        gaps = [at for at, row in enumerate(tail) if not any(row) or is_rule(row)]
        end, remarks = len(tail), 0
        while end:
            row = tail[end - 1]
            if any(row):
                block = max((at for at in gaps if at < end), default=None)
                after_gap = block is not None and all(self.is_footnote(r, True) for r in tail[block + 1 : end])
                if not self.is_footnote(row, after_gap):
                    break
                remarks += not is_rule(row)
            elif self.keeps_rows and not remarks and len(row) == len(self.numeric) > 1:
                break
            end -= 1
        return end, [Note(f"Skipped {counted(remarks, 'footnote')} below the table.")] if remarks else []


def find_layout(
    rows: list[list[str]], lines: Sequence[int], known: Sequence[str], options: ReadOptions, where: str
) -> Layout:
    """`rows` are the first rows as trimmed text, and `lines` their numbers as a person counts them."""
    if max(map(len, rows), default=0) > MAX_COLUMNS:
        raise LeastwiseError(f"There are more than {MAX_COLUMNS:,} columns in {where}. Save only those that you need.")
    first = None if options.start is None else _row_at("start", options.start, lines, where)
    notes = []
    if options.header is None or isinstance(options.header, int):
        at, names = _header_row(rows, lines, known, options.header, first, where)
        header, start = Header(names, f"{where} (header at line {lines[at]})", loose=True), at + 1
        if titles := sum(map(any, rows[:at])):
            notes.append(Note(f"Skipped {counted(titles, 'line')} above the header of {where}."))
    else:
        header, start = Header(list(options.header), "the names given as header", loose=True), 0
    if first is not None and first < start:
        raise LeastwiseError(f"start={options.start} is not below the header of {where}. Lines count from 1.")
    body = [row for row in rows[start if first is None else first :] if any(row) and not is_rule(row)]
    unmarked = [row for row in body if not is_marked(row)]
    marks_are_data = 2 * len(unmarked) < sum(len(row) == len(header.names) for row in body)
    sample = (body if marks_are_data else unmarked)[:30]
    columns = [[row[at] for row in sample if at < len(row)] for at in range(len(header.names))]
    numeric = [sum(map(is_figure, cells)) >= max(sum(map(is_word, cells)), 1) for cells in columns]
    asides = Asides(numeric, any(is_marked(row) and row[0] != header.names[0] for row in rows[:start]), marks_are_data)
    under = [at for at in range(start, len(rows) if first is None else first) if any(rows[at])]
    units: dict[int, str] = {}
    for place, at in enumerate(under if first is not None else under[:-1]):
        if not units and not asides.holds(rows[at]) and (units := units_in(rows[at], numeric)):
            notes.append(
                Note(f"Line {lines[at]} of {where} was read as units: {listed([*dict.fromkeys(units.values())])}.")
            )
        elif first is None and not asides.holds(rows[at]):
            if place > 3 or not is_subheading(rows[at], [rows[at] for at in under[place + 1 :]], header.names, numeric):
                break
            notes.append(Note(f"Line {lines[at]} of {where} was read as part of the header."))
        start = at + 1
    start = start if first is None else first
    sample = [row for row in rows[start:] if any(row) and not asides.holds(row)]
    return Layout(header, start, sample, numeric, asides, units, notes, options.keep_rows)


def _row_at(option: str, line: int, lines: Sequence[int], where: str) -> int:
    if line not in lines:
        raise LeastwiseError(f"{option}={line} is not a line that starts a row of {where}. Lines count from 1.")
    return lines.index(line)


def _header_row(
    rows: list[list[str]], lines: Sequence[int], known: Sequence[str], line: int | None, first: int | None, where: str
) -> tuple[int, list[str]]:
    """Its place, and the names in it. The row `first`, if given, is known to be data."""
    plain = [row for row in rows[first:] if any(row) and not is_marked(row) and not is_rule(row)]
    if not (plain := plain or [row for row in rows if any(row)]):
        raise LeastwiseError(f"There is no table in {where}. Give one with a header and rows.")
    width, usual = (_commonest(map(count, plain)) for count in (len, lambda row: sum(map(bool, row))))
    if line is not None:
        return (at := _row_at("header", line, lines, where)), _unmarked(rows[at], width, known)
    ranks: dict[int, tuple[int, ...]] = {}
    for at, row in enumerate(rows[:first] or rows):
        names = _unmarked(row, width, known)
        filled, header = sum(map(bool, names)), Header(names, loose=True)
        if not filled or is_rule(row):
            continue
        # A title that is one column's name is no header when the rows below are wider.
        wide = filled > 1 or usual == 1 or len(row) == len(rows[min(at + 1, len(rows) - 1)]) == 2
        found = sum(bool(header.candidates(name)) for name in known) * wide
        fits, has_figures = len(names) == width, any(map(is_figure, names))
        if fits and has_figures and not is_marked(row) and known and max(ranks.values(), default=(0,))[0] == len(known):
            break  # The data has begun.
        # Of lines that name as many columns, a title or a comment may do so in passing. Comments end with the header.
        whole, is_comment = filled >= usual - (usual > 2), is_marked(row) and names[0] != "#"
        ranks[at] = (
            found,
            fits if found else whole and not has_figures,
            whole,
            not is_comment,
            at if is_comment else -at,
        )
        if ranks[at][:4] == (len(known), True, True, True):
            break
    best = max(ranks, key=ranks.__getitem__, default=0)
    if not ranks.get(best, (0,))[0]:  # With no name to go by, it is the first full row, or a comment just above it.
        full = next((at for at, rank in ranks.items() if rank[2] and rank[3]), best)
        above = max((at for at in ranks if at < full), default=full)
        best = above if any(map(is_figure, rows[full])) and is_marked(rows[above]) and ranks[above][1] else full
    return best, _unmarked(rows[best], width, known)


def _commonest(counts: Iterable[int]) -> int:
    """Of equals, the last."""
    return Counter(reversed(list(counts))).most_common(1)[0][0]


def _unmarked(row: list[str], width: int, known: Sequence[str]) -> list[str]:
    """A header without the mark that makes it a comment. A column may also be called # or `# of visits`."""
    if not row or not (mark := MARK.match(row[0])):
        return row
    if not (rest := row[0][mark.end() :]):
        return row[1:] if len(row) > width else row
    wanted = {*map(loosely, known)}
    return [rest, *row[1:]] if loosely(rest) in wanted - {*map(loosely, row)} else row
