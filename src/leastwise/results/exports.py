"""Stream scored rows out as CSV, Parquet or JSON."""

import json
import os
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leastwise.errors import announce, require_choice
from leastwise.present.json_form import strict
from leastwise.results.streaming import Scoring
from leastwise.sources import Block
from leastwise.sources.cells.arrays import to_arrow
from leastwise.sources.cells.numerals import matches
from leastwise.wording import provided
from leastwise.writing import format_of, inert, replacing

_GAP = "^(?:NA)?$"
# Text that loses nothing by becoming a number. An identifier such as 007 stays text.
_LOSSLESS = {
    pa.int64(): r"^(?:0|-?[1-9]\d{0,14}|NA|)$",
    pa.float64(): r"^(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]?\d\d?)?|NA|)$",
}


def export(scoring: Scoring, target: str | os.PathLike[str] | IO[bytes], form: str) -> None:
    require_choice("format", form, ("csv", "json"))
    if isinstance(target, str | os.PathLike):
        write_file(scoring, target)
    else:
        (write_json if form == "json" else write_csv)(scoring, target)
    announce(scoring.notes())


def write_file(scoring: Scoring, path: str | os.PathLike[str]) -> None:
    suffix = format_of(path, (".csv", ".tsv", ".parquet"))
    with replacing(path, scoring.source.table.paths) as temporary, temporary.open("wb") as file:
        if suffix == ".parquet":
            _write_parquet(scoring, file)
        else:
            write_csv(scoring, file, tabs=suffix == ".tsv")


def write_json(scoring: Scoring, stream: IO[bytes]) -> None:
    stream.write(b"[")
    for number, row in enumerate(chain.from_iterable(scoring.tables(pa.Table.to_pylist))):
        stream.write(f"{provided(number, ',')}\n{json.dumps(strict(row), allow_nan=False, default=str)}".encode())
    stream.write(b"\n]\n")


def write_csv(scoring: Scoring, stream: IO[bytes], tabs: bool | None = None) -> None:
    """In the input's dialect, except that a file's name decides on `tabs`, and nothing is lined up with spaces."""
    delimiter, mark = scoring.dialect
    if tabs:
        delimiter = "\t"
    elif delimiter == " " or (delimiter == "\t" and tabs is False):
        delimiter = ";" if mark == "," else ","
    terminal, options = stream.isatty(), pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)

    def encoded(table: Any) -> Any:
        buffer, columns = pa.BufferOutputStream(), [_csv_cells(column, terminal, mark) for column in table.columns]
        pyarrow.csv.write_csv(pa.Table.from_arrays(columns, table.column_names), buffer, options)
        return buffer.getvalue()

    stream.write(encoded(pa.Table.from_arrays([to_arrow([name]) for name in scoring.names], scoring.names)))
    for buffer in scoring.tables(encoded):
        stream.write(buffer)


def _csv_cells(column: Any, terminal: bool, mark: str) -> Any:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_floating(kind) and mark != ".":
        return pc.replace_substring(column.cast(pa.string()), ".", mark)
    if _is_number(kind) or pa.types.is_temporal(kind) or pa.types.is_boolean(kind):
        return column
    try:
        texts = column.cast(pa.string())
    except pa.ArrowException:
        texts = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    return inert(pc.replace_substring_regex(texts, r"\p{Cc}", " ") if terminal else texts)


def _write_parquet(scoring: Scoring, stream: IO[bytes]) -> None:
    """A text file's columns get the narrowest type that holds them whole, which takes a pass to find."""
    import pyarrow.parquet as pq

    untyped, mark = scoring.source.scan.dialect is not None, scoring.dialect[1]

    def pointed(texts: Any) -> Any:
        """With decimal commas, a point marks thousands or something else, and keeps the column as text."""
        return texts if mark == "." else pc.replace_substring(pc.replace_substring(texts, ".", "_"), ",", ".")

    def types(block: Block) -> dict[str, list[Any]]:
        return {name: [_narrowest(pointed(cells)) if untyped else cells.type] for name, cells in block.cells.items()}

    found = scoring.source.reduce(types, scoring.width) or {}
    kinds = [_common(set(found.get(name, []))) for name in scoring.inputs]
    kinds += [pa.bool_() if name == "extrapolated" else pa.float64() for name in scoring.outputs]
    schema = pa.schema(zip(scoring.names, kinds))

    def typed(table: Any) -> Any:
        columns = [
            pc.if_else(pc.match_substring_regex(cells, _GAP), None, pointed(cells))
            if untyped and cells.type != kind
            else cells
            for cells, kind in zip(table.columns, kinds)
        ]
        return pa.Table.from_arrays(columns, scoring.names).cast(schema)

    repetitive = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, schema, use_dictionary=repetitive) as writer:
        for table in scoring.tables(typed):
            writer.write_table(table)


def _narrowest(texts: Any) -> Any:
    patterns = {pa.null(): _GAP} | _LOSSLESS
    return next((kind for kind, pattern in patterns.items() if matches(texts, pattern).all()), pa.string())


def _common(kinds: set[Any]) -> Any:
    kinds -= {pa.null()}
    if len(kinds) == 1:
        return kinds.pop()
    return pa.float64() if kinds and all(map(_is_number, kinds)) else pa.string()


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))
