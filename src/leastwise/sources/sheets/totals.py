"""Decide whether a file's last row holds totals."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.cells.arrays import Batch, Coded, to_arrow
from leastwise.sources.cells.numerals import in_ascii, read_numbers
from leastwise.sources.cells.settle import sole_mark
from leastwise.sources.cells.spelling import plain_float
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.sheets.figures import is_figure, is_word
from leastwise.sources.sheets.layout import Layout
from leastwise.sources.table import Scan, finite_sum, survey_of
from leastwise.wording import quoted

_TOTAL = re.compile(
    r"(?i)\W*(?:(?:grand|overall|column|sub)[ -]?)?"
    r"(?:total[se]?|totaal|totalt|totaux|sum|summe|summa|suma|somme|soma|gesamt\w*|insgesamt|all|overall|"
    r"合計|合计|總計|总计|総計|합계|итого|всего|razem|σ|∑)\b.*"
)
_OTHER_SUMMARY = re.compile(r"(?i)(?:average|avg|mean|median|minimum|maximum|count|std\.? ?dev)\W*")
_WAYS_OUT = (
    "Pass totals=True to lw.read to leave it out or totals=False to keep it "
    "(--totals or --no-totals on the command line)."
)


class LastRow(NamedTuple):
    cells: Sequence[str]
    batch: Batch


def finish_scan(
    body: Scan, last: LastRow | None, layout: Layout, options: ReadOptions, rescan: Callable[[list[Need]], Scan]
) -> Scan:
    """Add the layout's findings to the scan of all but the last row, and that row too unless it holds totals.

    `rescan` reads other columns of the same rows.
    """
    names = {layout.header.find(need.name): need.name for need in body.survey.columns}
    units = {names[at]: layout.units[at] for at in names.keys() & layout.units}
    scan = replace(body, notes=body.notes + layout.notes, units=units)
    if last is None:
        return scan
    cells, batch = last
    undecided = options.totals is None and not options.keep_rows
    if options.totals or (undecided and _holds_totals(cells, scan, layout, rescan)):
        scan.notes.append(Note(f"Left out the totals row at {scan.place(sum(scan.survey.sizes))}."))
        return scan
    return replace(scan, pieces=[*scan.pieces, [batch]], survey=scan.survey + survey_of(batch, options))


def _holds_totals(cells: Sequence[str], scan: Scan, layout: Layout, rescan: Callable[[list[Need]], Scan]) -> bool:
    rows = sum(scan.survey.sizes)
    words = [cell for cell in cells if is_word(cell)]
    strange = bool(words) and words[0].lower() not in {cell.lower() for row in layout.sample[:rows] for cell in row}
    if rows >= 2 and strange and all(map(_OTHER_SUMMARY.fullmatch, words)):
        raise LeastwiseError(
            f"The last row, {scan.place(rows)}, is labelled {quoted(words[0])} and looks like a summary of the others. "
            "Delete all such rows from the file; or, if it is data, pass totals=False to lw.read (--no-totals)."
        )
    if rows < 2 or not all(map(_TOTAL.fullmatch, words)):
        return False
    figures = {at: cell for at, cell in enumerate(cells[: len(layout.numeric)]) if is_figure(cell)}
    if strange and not figures and any(layout.numeric):  # Its formulas were never computed.
        return True
    used = {layout.header.find(need.name) for need in scan.survey.columns if need.role in ("auto", "number")}
    matching = _matching_sums(scan, layout, figures, bool(words))
    has_text = any(
        is_word(cell) for row in layout.sample[:rows] for cell, number in zip(row, layout.numeric) if not number
    )
    if matching < 2 and (matching or words or has_text):
        others = [layout.header.names[at] for at in figures.keys() - used if layout.numeric[at]]
        if needs := [Need(name, "number") for name in others if name and len(layout.header.candidates(name)) == 1]:
            matching += _matching_sums(rescan(needs), layout, figures, bool(words))
    if matching >= 2 and not (words or has_text):
        raise LeastwiseError(
            f"The last row, {scan.place(rows)}, matches the sums of the rows above, and no label says whether it is a "
            f"totals row. {_WAYS_OUT}"
        )
    if matching == 1 and words:
        raise LeastwiseError(
            f"The last row, {scan.place(rows)}, is labelled {quoted(words[0])}, but only one column matches the sum of "
            f"the rows above. {_WAYS_OUT}"
        )
    if not matching and strange:
        raise LeastwiseError(
            f"The last row, {scan.place(rows)}, is labelled {quoted(words[0])}, but does not hold the sums of the rows "
            f"above. {_WAYS_OUT}"
        )
    return matching >= 2


def _matching_sums(scan: Scan, layout: Layout, figures: dict[int, str], labelled: bool) -> int:
    """How many of the scanned columns add up to their figure in the last row, to within its rounding."""
    needs = [n for n in scan.survey.columns if n.role in ("auto", "number") and layout.header.find(n.name) in figures]
    marks = [sole_mark(scan.survey.columns[need].seen) or scan.mark or "." for need in needs]

    def column_sums(_: int, piece: list[Batch]) -> np.ndarray:
        sums = np.zeros(len(needs))
        for batch in piece:
            for at, (raw, mark) in enumerate(zip(map(batch.arrays.__getitem__, needs), marks)):
                raw = raw.spread(read_numbers(in_ascii(raw.values), mark), np.nan) if isinstance(raw, Coded) else raw
                if raw.dtype.kind not in "Mm":
                    sums[at] += finite_sum(raw)
        return sums

    sums = [scan.survey.columns[need].total for need in needs]
    if np.isnan(sums).any():
        sums = scan.runner(column_sums, list(enumerate(scan.pieces)))
    matching = 0
    for need, mark, total in zip(needs, marks, sums):
        cell = figures[layout.header.find(need.name)]
        if mark != "." or (stated := plain_float(cell)) is None:  # The short way spares compiling the patterns.
            stated = float(read_numbers(in_ascii(to_arrow([cell])), mark)[0])
        decimals = len(re.sub(r"\D", "", cell.partition(mark)[2])) + 2 * ("%" in cell)
        # A sheet adds unrounded values and shows rounded ones.
        slack = 10.0**-decimals * np.sqrt(sum(scan.survey.sizes)) if labelled or decimals else 0
        matching += bool(stated != 0 and abs(total - stated) <= min(slack, 0.005 * abs(stated)) + 1e-9 * abs(stated))
    return matching
