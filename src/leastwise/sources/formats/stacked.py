"""Several files as one table, one below the other."""

from collections.abc import Sequence
from dataclasses import replace

from leastwise.errors import LeastwiseError, Note
from leastwise.parallel import merge_all
from leastwise.sources.cells.evidence import Survey
from leastwise.sources.cells.units import same_unit
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table
from leastwise.wording import quoted


class StackedTable(Table):
    def __init__(self, tables: list[Table], options: ReadOptions, notes: Sequence[Note] = ()) -> None:
        self.tables, self.options, self.notes = tables, options, notes
        self.paths = [path for table in tables for path in table.paths]

    def header_for(self, known: Sequence[str]) -> Header:
        """The first file's. A column that only a later file has cannot be used, and is added so that `.` refuses."""
        first, *others = (table.header_for(known) for table in self.tables)
        later = dict.fromkeys(name for header in others for name in header.names if not first.candidates(name))
        return Header([*first.names, *later], first.where, loose=True)

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        scans = [table.scan(needs, store, mark) for table in self.tables]
        files = Survey(tuple(sum(scan.survey.sizes) for scan in scans), {})
        units: dict[str, str] = {}
        for name, unit in (pair for scan in scans for pair in scan.units.items()):
            if not same_unit(units.setdefault(name, unit), unit):
                raise LeastwiseError(
                    f"Column {quoted(name)} is in {quoted(units[name])} in one file and {quoted(unit)} in another. "
                    "Convert them to one unit."
                )

        def place(row: int) -> str:
            number, within = files.locate(row)
            return scans[number].place(within)

        marks = {scan.mark for scan in scans}
        return replace(
            scans[0],
            pieces=[piece for scan in scans for piece in scan.pieces],
            survey=merge_all(scan.survey for scan in scans),
            place=place,
            notes=[*self.notes, *dict.fromkeys(note for scan in scans for note in scan.notes)],
            units=units,
            borrowed=any(scan.borrowed for scan in scans),
            mark=marks.pop() if len(marks) == 1 else None,
            doubts_points=any(scan.doubts_points for scan in scans),
        )
