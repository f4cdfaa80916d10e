"""Stata and SPSS files, with their value labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.errors import LeastwiseError, Note
from leastwise.sources.cells.arrays import Batch, Raw, from_objects, standardise
from leastwise.sources.cells.spelling import clean_level, plain_float
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table
from leastwise.wording import listed, quoted

try:
    import pyreadstat
except ImportError:
    raise LeastwiseError("Stata and SPSS files need pyreadstat. Install leastwise with its `stata` extra.") from None

_SPSS_ELAPSED = re.compile(r"[DM]?TIME[\d.]*")  # In seconds. pyreadstat would start again at 24 hours.


class LabelledTable(Table):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self.about = self._read(metadataonly=True)[1]
        self.header = Header(self.about.column_names, file.name, loose=True)

    def _read(self, **settings: Any) -> tuple[dict[str, Any], Any]:
        read = pyreadstat.read_sav if self.file.magic.startswith(b"$FL") else pyreadstat.read_dta
        try:
            with self.file.open() as stream:
                columns, about = read(stream, output_format="dict", encoding=self.options.encoding, **settings)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError) as error:
            raise LeastwiseError(f"Cannot read {self.file.name}: {error}. Save it again, or pass encoding=.") from None
        return columns, about

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        names = {need: self.header.names[self.header.find(need.name)] for need in needs}
        elapsed = [name for name in set(names.values()) if _SPSS_ELAPSED.fullmatch(self._format(name))]
        columns, about = self._read(usecols=list(set(names.values()) - {*elapsed}) or self.header.names[:1])
        if elapsed:
            seconds = self._read(usecols=elapsed, disable_datetime_conversion=True)[0]
            columns |= {name: (np.array(seconds[name], float) * 1e6).round().astype("m8[us]") for name in elapsed}
        notes: list[Note] = []
        arrays = {need: self._column(columns[name], name, need, notes) for need, name in names.items()}
        scan = self.scan_stored(store, lambda batch: batch, [Batch(about.number_rows, arrays)])
        labels = {need.name: text for need, name in names.items() if (text := self.about.column_names_to_labels[name])}
        values = {
            need.name: {clean_level(label.strip()): value for value, label in self._labels(name).items()}
            for need, name in names.items()
        }
        return replace(scan, labels=labels, labelled_values=values, notes=notes)

    def _format(self, name: str) -> str:
        return str(self.about.original_variable_types[name])

    def _labels(self, name: str) -> dict[Any, str]:
        return {
            value: label for value, label in self.about.variable_value_labels.get(name, {}).items() if label.strip()
        }

    def _column(self, values: Any, name: str, need: Need, notes: list[Note]) -> Raw:
        if isinstance(values, np.ndarray) and values.dtype.kind == "m":
            return standardise(values, need)
        if labels := self._labels(name):
            words = self.options.missing_for(need.name) or ()
            gaps = {value for value, label in labels.items() if label in words} | {*map(plain_float, words)}
            values = [None if value in gaps or value != value else value for value in values]
            present = sorted({*values} - {None})
            wholly = all(value in labels or isinstance(value, str) for value in present)
            if need.role == "levels" or (wholly and need.role != "number"):
                return _factor(values, present, labels, need)
            if not wholly:
                notes += _counted_as_numbers(
                    need, [f"{at:g} is {quoted(labels[at])}" for at in present if at in labels]
                )
        array = from_objects(values, need)
        if self.about.readstat_variable_types[name] == "float" and pa.types.is_floating(array.type):
            array = array.cast(pa.float32())
        return standardise(array, need)


def _factor(values: list[Any], present: list[Any], labels: dict[Any, str], need: Need) -> Raw:
    """In the order of the values. One that has no label is its own."""
    position = {value: at for at, value in enumerate(present)}
    texts = pa.array([labels.get(value, str(value).removesuffix(".0")) for value in present], pa.string())
    codes = pa.array([position.get(value) for value in values], pa.int32())
    return standardise(pa.DictionaryArray.from_arrays(codes, texts), need, declared=True)


def _counted_as_numbers(need: Need, labelled: list[str]) -> list[Note]:
    text = (
        f"Only some values of {quoted(need.name)} have a label ({listed(labelled, 4)}), so all count as numbers. "
        "If one means a gap, name it in missing=."
    )
    return [Note(text)] if labelled else []
