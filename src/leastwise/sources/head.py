"""What the first rows of delimited text show: its delimiter, its layout and its decimal mark."""

import codecs
import re
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import clevercsv

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.layout import HEAD_ROWS, Layout, find_layout
from leastwise.sources.records import Dialect, Record, Text, count_lines, line_end
from leastwise.sources.settle import sole_mark
from leastwise.sources.spelling import loosely

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HEAD_BYTES, _HEAD_CELLS = 4 << 20, 200_000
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
    dialect = Dialect(options.delimiter or _find_delimiter(data[start:], known))
    head, cells = [], 0
    for record in islice(dialect.records(data, start), HEAD_ROWS + 30):
        head.append(record)
        if (cells := cells + len(record.cells)) > _HEAD_CELLS:
            break
    if named_rows := _has_row_names(data, head, dialect):
        head[0].cells.insert(0, "")
    lines = list(accumulate((count_lines(data[row.start : row.end]) for row in head), initial=1))
    layout = find_layout([row.cells for row in head], lines[:-1], known, options, text.file.name)
    if dialect.delimiter not in (",", "\t") and not options.delimiter:
        layout.notes.insert(0, Note(f"The columns of {text.file.name} were split at {_DELIMITERS[dialect.delimiter]}."))
    if named_rows:
        layout.notes.append(Note(f"The header of {text.file.name} is a cell short, so rows start with their names."))
    return Head(dialect, layout, head[layout.start - 1].end if layout.start else start)


def decimal_mark(head: Head, needs: Sequence[Need], fitted: str | None) -> str | None:
    """As far as the first rows show it: by the used columns, the delimiter, an earlier fit, or the rest."""
    layout = head.layout
    used = [layout.header.find(need.name) for need in needs if need.role in ("auto", "number")]
    if mark := _mark_in(layout, used):
        return mark
    if head.dialect.delimiter == "," and len(layout.numeric) > 1:
        return "."
    return fitted or _mark_in(layout, range(len(layout.numeric)))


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


def _find_delimiter(data: bytes, known: Sequence[str]) -> str:
    """Judged from the lines that start where the formula's columns are named, so that titles do not count."""
    lines = [line.decode(errors="replace") for line in re.split(rb"\r\n?|\n", data[: 1 << 20], maxsplit=HEAD_ROWS + 20)]
    wanted = [loosely(name) for name in known[:5]]
    named = (at for at, line in enumerate(map(loosely, lines[:HEAD_ROWS])) if all(name in line for name in wanted))
    start = next((at for at in named if wanted and not lines[at].startswith("#")), 0)
    if wanted and [loosely(line) for line in lines[start : start + 1]] == wanted and lines[1:2] != [""]:
        return "\t"  # One column, so a comma in it is a decimal mark.
    sample = "\n".join(line[:1000] for line in lines[start : start + 10]).replace("\0", "")
    dialect = clevercsv.Detector().detect(sample + "\n", delimiters=list(_DELIMITERS))
    return str(dialect.delimiter) if dialect and dialect.delimiter in _DELIMITERS else ","


def _mark_in(layout: Layout, columns: Sequence[int]) -> str | None:
    cells = {row[at] for row in layout.sample[:30] for at in columns[:50] if at < len(row) and layout.numeric[at]}
    return sole_mark([look for look, pattern in _TELLING.items() if any(map(pattern.fullmatch, cells))])
