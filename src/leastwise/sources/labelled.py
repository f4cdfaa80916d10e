"""Stata and SPSS files, with their value labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.sources.arrays import from_objects, standardise
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.files import File
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Batch, Scan, Table

try:
    import pyreadstat
except ImportError:
    raise LeastwiseError("Stata and SPSS files need pyreadstat. Install leastwise with its `stata` extra.") from None


class LabelledTable(Table):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options
        self.about = self._read(metadataonly=True)[1]
        self.header = Header(self.about.column_names, file.name, loose=True)

    def _read(self, **settings: Any) -> tuple[dict[str, Any], Any]:
        read = pyreadstat.read_sav if self.file.magic.startswith(b"$FL") else pyreadstat.read_dta
        try:
            columns, about = read(
                self.file.seekable(), output_format="dict", encoding=self.options.encoding, **settings
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise LeastwiseError(f"Cannot read {self.file.name}: {error}. Save it again, or pass encoding=.") from None
        return columns, about

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        names = {need: self.header.names[self.header.find(need.name)] for need in needs}
        columns, about = self._read(usecols=list(set(names.values())) or self.header.names[:1])
        arrays = {need: self._column(columns[name], name, need) for need, name in names.items()}
        scan = self.scan_stored(store, lambda batch: batch, [Batch(about.number_rows, arrays)])
        labels = {need.name: text for need, name in names.items() if (text := about.column_names_to_labels[name])}
        return replace(scan, labels=labels)

    def _column(self, values: Any, name: str, need: Need) -> Any:
        labels = self.about.variable_value_labels.get(name, {})
        present = sorted({value for value in values if value is not None and value == value}) if labels else []
        if labels and all(value in labels for value in present):
            if need.role != "number":
                position = {value: at for at, value in enumerate(present)}
                codes = pa.array([position.get(value) for value in values], pa.int32())
                texts = pa.array([labels[value] for value in present], pa.string())
                return standardise(pa.DictionaryArray.from_arrays(codes, texts), need, declared=True)
        elif labels:  # Such as 99 for "refused" among ages: a word among numbers, for the user to decide on.
            values = [labels.get(value, _whole_if_so(value)) for value in values]
        array = from_objects(values, need)
        if self.about.readstat_variable_types[name] == "float" and pa.types.is_floating(array.type):
            array = array.cast(pa.float32())
        return standardise(array, need)


def _whole_if_so(value: Any) -> Any:
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else value
