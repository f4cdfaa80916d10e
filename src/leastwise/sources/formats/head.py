"""What the first rows of delimited text show: its delimiter, its layout and its decimal mark."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import clevercsv

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.cells.settle import sole_mark
from leastwise.sources.cells.spelling import loosely
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.formats.records import Dialect, Record, Text, count_lines, line_end
from leastwise.sources.sheets.asides import MARK, is_marked, is_rule
from leastwise.sources.sheets.layout import Layout, find_layout, head_of

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HEAD_BYTES, _OUTLINE_BYTES = 4 << 20, 1 << 14
_QUOTED = rb'(?<![^,;|\s])"(?:[^"]++|"")*+"'  # Under any delimiter.
# Numbers that can be read under one decimal mark only. 1,234 is not one of them.
_TELLING = {
    look: re.compile(
        rf"\D{{0,4}}(?![1-9]\d{{0,2}}{mark}\d{{3}}\D*$)"
        rf"(?:\d*|\d{{1,3}}(?:{group}\d{{3}})+){mark}\d+(?:[eE][-+]?\d+)?\D{{0,4}}"
    )
    for look, mark, group in (("point", r"\.", ","), ("comma", ",", r"\."))
}


class Head(NamedTuple):
    dialect: Dialect
    layout: Layout
    offset: int  # Of the first row of data.


def _first_lines(text: Text) -> bytes:
    with text.reading() as read:
        data = read(_HEAD_BYTES)
        if not read(1):
            return data
    if not (end := line_end(data, len(data))):
        raise LeastwiseError(
            f"Line 1 of {text.file.name} is longer than the limit of {_HEAD_BYTES >> 20} MB for a header. "
            "Put each row on a line of its own."
        )
    return data[:end]


def read_head(text: Text, known: Sequence[str], options: ReadOptions) -> Head:
    data = _first_lines(text)
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    dialect = Dialect(options.delimiter or _find_delimiter(data[start:], known, options))
    head = list(_first_records(data, start, dialect, options))
    if named_rows := _has_row_names(data, head, dialect):
        head[0].cells.insert(0, "")
    lines = list(accumulate((count_lines(data[row.start : row.end]) for row in head), initial=1))
    layout = find_layout([row.cells for row in head], lines[:-1], known, options, text.file.name)
    if dialect.delimiter == " ":
        _refuse_mark_as_name(layout)
    if dialect.delimiter not in (",", "\t") and not options.delimiter:
        layout.notes.insert(0, Note(f"The columns of {text.file.name} were split at {_DELIMITERS[dialect.delimiter]}."))
    if named_rows:
        layout.notes.append(Note(f"The header of {text.file.name} is a cell short, so rows start with their names."))
    return Head(dialect, layout, head[layout.start - 1].end if layout.start else start)


def _first_records(data: bytes, start: int, dialect: Dialect, options: ReadOptions) -> Iterator[Record]:
    return (record for record, _ in head_of(((row, row.cells) for row in dialect.records(data, start)), options))


def _refuse_mark_as_name(layout: Layout) -> None:
    """Between spaces, a lone # names a column only if that one numbers the rows."""
    firsts, header = [row[0] for row in layout.sample[:3]], layout.header
    if MARK.fullmatch(header.names[0]) and firsts not in (["0", "1", "2"], ["1", "2", "3"]):
        raise LeastwiseError(
            f"The header of {header.where} is a comment, and has fewer names than the rows have cells. "
            "Name every column there, or pass header= to lw.read with a list of names."
        )


def shown_mark(head: Head) -> str | None:
    """The decimal mark that the first rows show, in any column."""
    return _mark_in(head.layout, [at for at, number in enumerate(head.layout.numeric) if number])


def decimal_mark(head: Head, needs: Sequence[Need], fitted: str | None) -> str | None:
    """As far as the first rows show it: by the used columns, the delimiter, an earlier fit, or the rest."""
    layout = head.layout
    used = [layout.header.find(need.name) for need in needs if need.role in ("auto", "number")]
    if mark := _mark_in(layout, used):
        return mark
    if head.dialect.delimiter == "," and len(layout.numeric) > 1:
        return "."
    return fitted or shown_mark(head)


def _has_row_names(data: bytes, head: list[Record], dialect: Dialect) -> bool:
    """As R's write.table saves them: quoted, distinct, and with no cell in a header that is all quoted."""
    if dialect.delimiter == ",":  # There the extra cell may come of a decimal comma.
        return False
    if len(head) < 3 or any(len(row.cells) != len(head[0].cells) + 1 for row in head[1:]):
        return False
    header = dialect.delimiter.join(f'"{name}"' for name in head[0].cells)
    quoted_names = {row.cells[0] for row in head[1:] if data.startswith(b'"', row.start)}
    ends_filled = any(row.cells[-1] for row in head[1:])
    return (
        data[head[0].start : head[0].end].strip() == header.encode()
        and len(quoted_names) == len(head) - 1
        and ends_filled
    )


def _find_delimiter(data: bytes, known: Sequence[str], options: ReadOptions) -> str:
    """CleverCSV chooses, among the delimiters that set the formula's columns apart, from the header down."""
    present = [delimiter for delimiter in _DELIMITERS if delimiter == "," or delimiter.encode() in data]
    headers = {delimiter: _naming(data, Dialect(delimiter), known, options) for delimiter in present}
    choices = [
        delimiter for delimiter, row in headers.items() if (len(row.cells) > 1 if row else not any(headers.values()))
    ]
    start = min((row.start for delimiter in choices if (row := headers[delimiter])), default=0)
    found = clevercsv.Detector().detect(_outline(data[start:]), delimiters=choices)
    return str(found.delimiter if found and found.delimiter in choices else [*choices, "\t"][0])


def _naming(data: bytes, dialect: Dialect, known: Sequence[str], options: ReadOptions) -> Record | None:
    """The first record that holds the known names, with one of several cells before one of a single cell."""
    wanted, lone = {*map(loosely, known[:5])}, None
    for row in _first_records(data, 0, dialect, options) if wanted else ():
        if wanted <= {*map(loosely, row.cells), loosely(MARK.sub("", row.cells[0], 1))}:
            if len(row.cells) > 1:
                return row
            lone = lone or row
    return lone


def _outline(data: bytes) -> str:
    """Ten lines of the table, without what could mislead: quoted text, comments, rules and padding.

    Tabs get a space after them, so that columns parted by both are seen to be parted by white space.
    """
    lines = (re.sub(_QUOTED, b"q", found[0]) for found in re.finditer(rb"(?:%s|[^\r\n])++" % _QUOTED, data))
    texts = (line[:_OUTLINE_BYTES].decode(errors="replace").replace("\0", "").strip(" ") for line in lines)
    rows = (text for text in texts if text and not is_marked([text]) and not is_rule([text]))
    return re.sub(r" *(\t+) *| +", r"\1 ", "".join(f"{row}\n" for row in islice(rows, 10))[:_OUTLINE_BYTES])


def _mark_in(layout: Layout, columns: Sequence[int]) -> str | None:
    cells = {row[at] for row in layout.sample[:30] for at in columns[:50] if at < len(row) and layout.numeric[at]}
    return sole_mark([look for look, pattern in _TELLING.items() if any(map(pattern.fullmatch, cells))])
