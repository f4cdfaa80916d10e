"""Decide each column's type and format from the evidence, or refuse."""

import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.cells.decoding import Decoder
from leastwise.sources.cells.evidence import Evidence, looks
from leastwise.sources.cells.levels import find_levels
from leastwise.sources.cells.units import PER_CENT, PLAIN, same_unit
from leastwise.sources.columns import FLOAT_ROUNDING, Column, Need, ReadOptions
from leastwise.wording import listed, provided, quoted

_MARKS = {"point": ".", "comma": ","}
_KINDS = {"number": "number", "date": "date", "elapsed": "elapsed time"}
# Words that are really figures, what they are, and how to have them read.
_UNREAD = {
    "zone name": ("times with the name of a zone, which is not unique", "Write offsets, as in 09:30-05:00,"),
    "date-like": ("dates or times that cannot be read", "Write them as 2024-12-31 13:30, or elapsed times as 0:03:20,"),
    "measure": ("numbers with their unit", "Remove the units"),
    "notation": ("numbers in a notation that cannot be read", "Write them as plain numbers, such as -1100,"),
}


def sole_mark(seen: Collection[str]) -> str | None:
    """The decimal mark, if the sightings show one and not the other."""
    marks = [mark for look, mark in _MARKS.items() if look in seen]
    return marks[0] if len(marks) == 1 else None


def _as_missing(text: str, missing: tuple[str, ...] | None) -> str:
    words = ", ".join(map(quoted, (*(missing or ()), text)))
    return f"if it means a missing value, pass missing=[{words}] to lw.read (--missing on the command line)"


def _in_unit(unit: str) -> str:
    return "in per cent" if unit == PER_CENT else f"in {quoted(unit)}" if unit and unit != PLAIN else f"in {PLAIN}"


@dataclass
class Settler:
    evidence: Mapping[Need, Evidence]
    options: ReadOptions
    place: Callable[[int], str]
    mark: str | None  # The decimal mark that the rest of the file points to.
    doubts_points: bool  # Whether 1.234 alone may be thousands, as in a file with semicolons.
    units: dict[str, str]  # By column, as the file's layout states them. Those that the cells show are added.
    notes: list[Note] = field(default_factory=list)
    with_na: list[str] = field(default_factory=list)  # Text columns in which NA was taken for a gap.

    def all_notes(self) -> list[Note]:
        notes = list(dict.fromkeys(self.notes))
        if names := self.with_na:
            text = (
                f"'NA' in the text column{provided(names[1:], 's')} {listed(list(map(quoted, names)))} was read as "
                f"missing. If it is a real level, pass missing={{{names[0]!r}: []}} to lw.read "
                f"(--missing-in {shlex.quote(names[0] + '=')} on the command line)."
            )
            notes.append(Note(text, serious=True, code="NA as a gap"))
        return notes

    def decoder(self, need: Need, like: Column | None) -> Decoder:
        """`like` is the column as a model was fitted to it: the same type is required, and its formats are assumed."""
        found, missing = self.evidence[need], self.options.missing_for(need.name)
        if "uncomputed" in found.seen:
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds a formula with no stored value at "
                f"{self.place(found.seen['uncomputed'].row)}. Have a spreadsheet program recalculate it, and save it."
            )
        if need.role != "levels":
            self._refuse_unread(need, found)
        if need.role == "levels" or (need.role == "auto" and self.holds_levels(found, missing)):
            return self._levels(need, found, missing)
        kind = max(_KINDS, key=found.cells)
        if like and (like.kind == "date") != (kind == "date"):
            kind = like.kind
        self._refuse_strays(need, found, kind, missing)
        column = Column(
            "date" if kind == "date" else "number", rounding=found.rounding or FLOAT_ROUNDING, missing=missing
        )
        if kind == "date":
            return Decoder(
                replace(column, dayfirst=self._dayfirst(need, found, like), unit=self._zone(need, found, like))
            )
        return Decoder(replace(column, decimal=self._decimal(need, found, like), unit=self._unit(need, found, like)))

    def _refuse_unread(self, need: Need, found: Evidence) -> None:
        unread = {look: found.cells(look) for look in _UNREAD if look in found.seen}
        words, figures = found.cells("word"), sum(map(found.cells, _KINDS))
        if 2 * sum(unread.values()) > words and 10 * words > figures:  # Fewer are strays, which may also be gaps.
            look = max(unread, key=unread.__getitem__)
            what, remedy = _UNREAD[look]
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds {what}, such as {self._example(found, look)}. "
                f"{remedy} for a slope, or write C({need.name}) in the formula if the values are categories."
            )

    @staticmethod
    def holds_levels(found: Evidence, missing: tuple[str, ...] | None) -> bool:
        """Words must outnumber numbers and times, both in cells and in distinct values."""
        if "typed" in found.seen or found.declared or "word" not in found.seen:
            return found.declared and "typed" not in found.seen
        if not (values := sum(map(found.cells, _KINDS))):
            return True
        if "error" in found.seen:
            return False
        distinct = {look: int(which.sum()) for look, which in looks(found.texts, missing)}
        return found.cells("word") > values and distinct["word"] > sum(distinct.get(kind, 0) for kind in _KINDS)

    def _levels(self, need: Need, found: Evidence, missing: tuple[str, ...] | None) -> Decoder:
        if found.texts is None:
            return Decoder(Column("levels", missing=missing), None, np.zeros(0, np.int8))
        if "error" in found.seen:
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds the spreadsheet error {self._example(found, 'error')}. "
                f"Correct it; or, {_as_missing(found.seen['error'].text, missing)}."
            )
        # New rows are matched to the fit's levels, which may tell two spellings apart.
        mark = self.options.decimal or self.mark or (None if self.doubts_points else ".")
        levels = find_levels(found.texts, found.declared, missing, not self.options.keep_rows, mark)
        if levels.dropped_na:
            self.with_na.append(need.name)
        if levels.merged:
            spellings = " and ".join(map(quoted, levels.merged))
            self.notes.append(Note(f"In {quoted(need.name)}, spellings such as {spellings} were read as one level."))
        return Decoder(
            Column("levels", levels.names, found.declared, missing=missing, ordered=found.ordered),
            found.texts,
            levels.codes,
        )

    def _example(self, found: Evidence, look: str) -> str:
        _, row, text = found.seen[look]
        typed = {"elapsed": "an elapsed time", "zoned": "a time with a zone", "local": "a time without one"}
        return f"{quoted(text) if text else typed.get(look, f'a {look}')} at {self.place(row)}"

    def _refuse_strays(self, need: Need, found: Evidence, kind: str, missing: tuple[str, ...] | None) -> None:
        name, what = quoted(need.name), f"{_KINDS[kind]}s"
        if found.declared:
            raise LeastwiseError(
                f"Column {name} holds {what} in one part of the data, and categories in another. "
                f"Write C({need.name}) for a factor, or I({need.name}) for a slope."
            )
        word = "not boolean" if need.role == "number" and kind not in found.seen else "word"
        if not (strays := [look for look in (word, *_KINDS) if look != kind and look in found.seen]):
            return
        example, (_, row, text) = self._example(found, strays[0]), found.seen[strays[0]]
        if not text:
            raise LeastwiseError(f"Column {name} must hold {what}, but it holds {example}. Convert it to {what}.")
        if kind not in found.seen:
            raise LeastwiseError(
                f"Column {name} must hold {what} here, but it holds {example}. Use a column of {what}. "
                "A column of categories can be a predictor as it stands, and an outcome with two goes to logit."
            )
        heading = "; or, if it is part of the header, pass start= (--start) with the first line of data"
        raise LeastwiseError(
            f"Column {name} holds {what}, but also {example}. Correct it; or, {_as_missing(text, missing)}; or, if the "
            f"values are categories, write C({need.name}) in the formula"
            f"{provided(row < 3 and self.place(row).startswith('line'), heading)}."
        )

    def _zone(self, need: Need, found: Evidence, like: Column | None) -> str | None:
        self._refuse_mixture(need, found, "times with a zone and times without", "zoned", "local")
        look, zone = ("zoned", "UTC") if "zoned" in found.seen else ("local", "")
        if look not in found.seen:
            return None
        if like and like.unit not in (None, zone):
            fitted, remedy = ("had none", "Drop the zone") if zone else ("had a zone", "Give the zone or the offset")
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds {self._example(found, look)}, but the fitted times {fitted}, so the "
                f"two may be hours apart. {remedy}, as in 2024-12-31 13:30{provided(not zone, '+01:00')}."
            )
        return zone

    def _unit(self, need: Need, found: Evidence, like: Column | None) -> str:
        """The unit that the data states. In new rows it must be the fit's."""
        if currencies := [look for look in found.seen if look.startswith("currency ")]:
            self._refuse_mixture(need, found, "currencies", currencies[0], next(iter(currencies[1:]), ""))
            self.units.setdefault(need.name, currencies[0].removeprefix("currency "))
        if "elapsed" in found.seen:
            self.units[need.name] = "days"
            self.notes.append(Note(f"{quoted(need.name)} is an elapsed time, and counts in days: an hour is 1/24."))
        unit = PER_CENT if "percent" in found.seen else self.units.get(need.name, "")
        # A unit that the fit never knew is no clash, unless it changes what the figures count.
        fitted = like.unit if like else None
        rescaled = "elapsed" in found.seen or (fitted == PLAIN and unit == PER_CENT)
        if unit and fitted is not None and (rescaled or fitted not in ("", PLAIN)) and not same_unit(unit, fitted):
            now, then = map(_in_unit, (unit, fitted))
            raise LeastwiseError(
                f"Column {quoted(need.name)} is {now} here, and was {then} at the fit. Convert it; or, if those are "
                "the same, give plain numbers with no unit."
            )
        return unit

    def _refuse_mixture(self, need: Need, found: Evidence, what: str, first: str, second: str) -> None:
        if first in found.seen and second in found.seen:
            raise LeastwiseError(
                f"Column {quoted(need.name)} mixes {what}: {self._example(found, first)} and "
                f"{self._example(found, second)}. Write every value in the same way."
            )

    def _decimal(self, need: Need, found: Evidence, like: Column | None) -> str | None:
        given, seen = self.options.decimal, found.seen
        self._refuse_mixture(need, found, "decimal points and decimal commas", "point", "comma")
        self._refuse_mixture(need, found, "percentages and plain numbers", "percent", "above one")
        if given and (own := sole_mark(seen)) and own != given:
            example = self._example(found, "point" if own == "." else "comma")
            raise LeastwiseError(f"Column {quoted(need.name)} holds {example}, which does not fit decimal='{given}'.")
        mark = given or sole_mark(seen) or self._mark_elsewhere or (like.decimal if like else None)
        doubtful = ("vague comma", "vague point") if self.doubts_points else ("vague comma",)
        vague = [look for look in doubtful if look in seen]
        if vague and not mark:
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds {self._example(found, vague[0])}, and nothing in the data settles "
                "whether that marks decimals or thousands. Pass decimal='.' or decimal=',' to lw.read "
                "(--decimal on the command line)."
            )
        if mark and not given and (grouped := "vague comma" if mark == "." else "vague point") in seen:
            example = quoted(seen[grouped].text)
            self.notes.append(Note(f"In {quoted(need.name)}, {example} and the like were read as thousands."))
        if mark == "," and not given:
            self.notes.append(Note("Numbers were read with a decimal comma."))
        if "percent" in seen:
            self.notes.append(Note(f"Percentages in {quoted(need.name)} were read as fractions: 45% is 0.45."))
        return mark

    @cached_property
    def _mark_elsewhere(self) -> str | None:
        numeric = (found for found in self.evidence.values() if found.cells("number") > found.cells("word"))
        seen = {look for found in numeric for look in _MARKS if look in found.seen}
        return sole_mark(seen) if seen else self.mark

    def _dayfirst(self, need: Need, found: Evidence, like: Column | None) -> bool | None:
        self._refuse_mixture(need, found, "day-first and month-first dates", "day first", "month first")
        given, own = self.options.dayfirst, next((k for k in ("day first", "month first") if k in found.seen), None)
        if given is not None and own and given != (own == "day first"):
            example = self._example(found, own)
            raise LeastwiseError(f"Column {quoted(need.name)} holds {example}, which does not fit dayfirst={given}.")
        dayfirst = own == "day first" if own else like.dayfirst if like and given is None else given
        doubts = {"vague century": "century is not clear."}
        if given is None and not like:
            doubts["vague order"] = "year may come first. If it comes last, pass dayfirst=True to lw.read."
        for look, doubt in doubts.items():
            if look in found.seen:
                cause = f"Column {quoted(need.name)} holds {self._example(found, look)}, whose {doubt}"
                raise LeastwiseError(f"{cause} Years of four digits settle it.")
        if "short year" in found.seen:
            self.notes.append(Note(f"Two-digit years in {quoted(need.name)} were read as 1969 to 2039."))
        if dayfirst is None and "vague date" in found.seen:
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds {self._example(found, 'vague date')}, and no date in it settles "
                "whether the day or the month comes first. Pass dayfirst=True or False to lw.read "
                "(--dayfirst or --monthfirst on the command line)."
            )
        if own and given is None:
            self.notes.append(Note(f"Dates in {quoted(need.name)} were read {own}."))
        return dayfirst
