"""Decide each column's type and format from the evidence, or refuse."""

import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.arrays import to_numpy
from leastwise.sources.columns import FLOAT_ROUNDING, Column, Need, ReadOptions
from leastwise.sources.decoding import Decoder
from leastwise.sources.evidence import Evidence, looks
from leastwise.sources.numerals import MISSING_LEVELS, is_missing, is_number, matches, read_numbers
from leastwise.sources.spelling import clean_level
from leastwise.wording import listed, printable, provided, quoted

_MARKS = {"point": ".", "comma": ","}


def sole_mark(seen: Collection[str]) -> str | None:
    """The decimal mark, if the sightings show one and not the other."""
    marks = [mark for look, mark in _MARKS.items() if look in seen]
    return marks[0] if len(marks) == 1 else None


@dataclass
class Settler:
    evidence: Mapping[Need, Evidence]
    options: ReadOptions
    place: Callable[[int], str]
    mark: str | None  # The decimal mark that the rest of the file points to.
    doubts_points: bool  # Whether 1.234 alone may be thousands, as in a file with semicolons.
    notes: list[Note] = field(default_factory=list)
    currencies: dict[str, str] = field(default_factory=dict)  # By column.
    with_na: list[str] = field(default_factory=list)  # Text columns in which NA was taken for a gap.

    def all_notes(self) -> list[Note]:
        notes = list(dict.fromkeys(self.notes))
        if names := self.with_na:
            text = (
                f"'NA' in the text column{provided(names[1:], 's')} {listed(list(map(quoted, names)))} was read as "
                f"missing. If it is a real level, pass missing={{{names[0]!r}: []}} to lw.read "
                f"(--missing-in {printable(shlex.quote(names[0] + '='))} on the command line)."
            )
            notes.append(Note(text, serious=True))
        return notes

    def decoder(self, need: Need, like: Column | None) -> Decoder:
        """`like` is the column as a model was fitted to it: the same type is required, and its formats are assumed."""
        found, missing = self.evidence[need], self.options.missing_for(need.name)
        if need.role != "labels" and 2 * found.cells("measure") > found.cells("word") + found.cells("number"):
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds numbers with their unit, such as {self._example(found, 'measure')}. "
                f"Remove the units for a slope, or write C({need.name}) in the formula if the values are categories."
            )
        if need.role != "labels" and 2 * found.cells("zone name") > found.cells("word"):
            raise LeastwiseError(
                f"Column {quoted(need.name)} holds times with the name of a zone, such as "
                f"{self._example(found, 'zone name')}, and such names are not unique. Write offsets, as in 09:30-05:00."
            )
        if need.role == "labels" or (need.role == "auto" and self.holds_levels(found, missing)):
            return self._levels(need, found, missing)
        kind = like.kind if like else "date" if found.cells("date") > found.cells("number") else "number"
        self._refuse_strays(need, found, kind)
        rounding = found.rounding or FLOAT_ROUNDING
        if kind == "date":
            return Decoder(
                Column("date", rounding=rounding, dayfirst=self._dayfirst(need, found, like), missing=missing)
            )
        return Decoder(Column("number", rounding=rounding, decimal=self._decimal(need, found, like), missing=missing))

    @staticmethod
    def holds_levels(found: Evidence, missing: tuple[str, ...] | None) -> bool:
        """Words must outnumber numbers and dates, both in cells and in distinct values."""
        if "typed" in found.seen or found.declared or "word" not in found.seen:
            return found.declared and "typed" not in found.seen
        if not (values := found.cells("number") + found.cells("date")):
            return True
        if "error" in found.seen:
            return False
        distinct = {look: int(which.sum()) for look, which in looks(found.texts, missing)}
        return found.cells("word") > values and distinct["word"] > distinct.get("number", 0) + distinct.get("date", 0)

    def _levels(self, need: Need, found: Evidence, missing: tuple[str, ...] | None) -> Decoder:
        if found.texts is None:
            return Decoder(Column("levels", missing=missing), None, np.zeros(0, np.int8))
        labels = [clean_level(text) for text in found.texts.to_pylist()]
        values = self._numeric_labels(found.texts, missing) if need.role == "labels" and not found.declared else None
        if values is not None:
            levels = list(dict.fromkeys(labels[i] for i in values))
        else:
            gaps = {"", *(missing if missing is not None else () if found.declared else MISSING_LEVELS)}
            levels = [label for label in dict.fromkeys(labels) if label not in gaps]
            if not found.declared or set(levels) == {"False", "True"}:
                levels.sort()
            if missing is None and "NA" in gaps and "NA" in labels:
                self.with_na.append(need.name)
        position = dict(zip(levels, range(len(levels))))
        codes = np.array([position.get(label, -1) for label in labels], np.min_scalar_type(-len(levels) - 1))
        return Decoder(Column("levels", tuple(levels), found.declared, missing=missing), found.texts, codes)

    @staticmethod
    def _numeric_labels(texts: Any, missing: tuple[str, ...] | None) -> list[int] | None:
        """If the labels are all numbers or gaps, the positions of the numbers from least to greatest."""
        if matches(texts, r"^(?:0|-?[1-9]\d{0,17})$").all() and missing is None:
            return list(np.argsort(to_numpy(texts.cast("int64"))).tolist())
        present = ~is_missing(texts, missing)
        for mark in _MARKS.values():
            if present.any() and is_number(texts, mark)[present].all():
                order = np.lexsort((to_numpy(pc.rank(texts)), read_numbers(texts, mark)))
                return list(order[present[order]].tolist())
        return None

    def _example(self, found: Evidence, look: str) -> str:
        _, row, text = found.seen[look]
        return f"{quoted(text) if text else f'a {look}'} at {self.place(row)}"

    def _refuse_strays(self, need: Need, found: Evidence, kind: str) -> None:
        name, other = quoted(need.name), "number" if kind == "date" else "date"
        word = "not boolean" if need.role == "number" and kind not in found.seen else "word"
        if not (strays := [look for look in (word, other) if look in found.seen]):
            return
        example, text = self._example(found, strays[0]), found.seen[strays[0]].text
        if not text:
            raise LeastwiseError(
                f"Column {name} must hold {kind}s, but it holds {example}. Convert the column to {kind}s."
            )
        if kind not in found.seen:
            raise LeastwiseError(
                f"Column {name} must hold {kind}s here, but it holds {example}. Use a column of {kind}s. "
                "A column of categories can be a predictor as it stands, and an outcome with two goes to logit."
            )
        raise LeastwiseError(
            f"Column {name} holds {kind}s, but also {example}. Correct it; or, if it means a missing value, pass "
            f"missing=[{quoted(text)}] to lw.read (--missing on the command line); or, if the values are "
            f"categories, write C({need.name}) in the formula."
        )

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
        if currencies := [look for look in seen if look.startswith("currency ")]:
            self._refuse_mixture(need, found, "currencies", currencies[0], next(iter(currencies[1:]), ""))
            self.currencies[need.name] = currencies[0].removeprefix("currency ")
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
            example = self._example(found, grouped)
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
