"""Stream a table through a model, keeping its columns and its order."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leastwise.api.result import Result
from leastwise.errors import LeastwiseError, Note
from leastwise.inference.predictions import Trouble
from leastwise.inference.scales import natural_scale, quantity
from leastwise.present.output import inert, replacing
from leastwise.present.text import aligned, figure, level_text, strict
from leastwise.sources import Block, Need, Table
from leastwise.wording import quoted

T = TypeVar("T")

# Text that loses nothing by becoming a number. An identifier such as 007 stays text.
_LOSSLESS = {
    pa.int64(): r"^(?:0|-?[1-9]\d{0,14}|NA|)$",
    pa.float64(): r"^(?:-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]?\d\d?)?|NA|)$",
}


class Scoring:
    def __init__(self, result: Result, table: Table, alpha: float) -> None:
        self.result, self.alpha, self.scale, self.trouble = result, alpha, natural_scale(result._fit), Trouble()
        self.inputs = table.columns(result._fit.design.formula.predictors)
        self.predictor, frame = result._predictor(
            table, self.scale, alpha, [Need(name, "cells") for name in self.inputs]
        )
        self.source, self.width = frame.source, self.predictor.width + len(self.inputs)
        prefix = ""
        while {prefix + name for name in result._table_columns} & {*self.inputs}:
            prefix += "predicted_"
        self.names = [*self.inputs, *(prefix + name for name in result._table_columns)]

    def notes(self) -> Iterator[Note]:
        yield from self.trouble.notes(self.result._fit, lambda: self.result._largest_leverage)
        if self.scale == "original":
            yield Note(
                f"Each estimate is the {quantity(self.result._fit, self.scale)}, which lies below the mean.",
                serious=True,
            )

    def _tables(self, finish: Callable[[Any], T]) -> Iterator[T]:
        """Each block's rows with their predictions, put through `finish` on the same thread."""

        def work(block: Block) -> tuple[T, Trouble]:
            columns, trouble = self.predictor(block)
            arrays = [
                *(block.cells[name] for name in self.inputs),
                *(pa.array(values, from_pandas=True) for values in columns.values()),
            ]
            return finish(pa.table(arrays, self.names)), trouble

        for finished, trouble in self.source.each(work, self.width):
            self.trouble += trouble
            yield finished

    def describe(self) -> str:
        fit, level = self.result._fit, level_text(self.alpha)
        (found,) = [
            dict(zip(self.result._table_columns, [*row.values()][len(self.inputs) :]))
            for table in self._tables(pa.Table.to_pylist)
            for row in table
        ]
        if found["estimate"] is None:
            raise LeastwiseError(
                " ".join(["There is no prediction for this case.", *map(str, self.notes())]) + " Check its values."
            )
        outcome = fit.design.formula.outcome
        unit = (
            ""
            if fit.model == "logit" or (outcome.expression.operands and self.scale != "original")
            else self.result._naming.unit(outcome.columns[0])
        )
        scale = min(found["se"] or 0, abs(found["estimate"]))
        rows = [[quantity(fit, self.scale), f"{figure(found['estimate'], scale)} {unit}"]]
        for kind, what in (("ci", "for that"), ("pi", "for one new row")):
            if found.get(f"{kind}_lower") is not None:
                rows.append(
                    [
                        f"{level} interval {what}",
                        f"{figure(found[f'{kind}_lower'], scale)} to {figure(found[f'{kind}_upper'], scale)} {unit}",
                    ]
                )
        return "\n".join(
            aligned(
                rows + [["This case lies outside the fitted data: it is extrapolated."]] * found["extrapolated"], left=2
            )
        )

    def write(self, path: str) -> None:
        if (suffix := Path(path).suffix.lower()) not in (".csv", ".tsv", ".parquet"):
            raise LeastwiseError(
                f"Cannot tell the format of {quoted(path, 200)}. End its name in .csv, .tsv or .parquet."
            )
        with replacing(path) as temporary, temporary.open("wb") as file:
            if suffix == ".parquet":
                self._write_parquet(file)
            else:
                self.write_csv(file, "\t" if suffix == ".tsv" else ",")

    def write_json(self, stream: IO[str]) -> None:
        separator = ""
        stream.write("[")
        for rows in self._tables(pa.Table.to_pylist):
            for row in rows:
                stream.write(f"{separator}\n{json.dumps(strict(row), allow_nan=False, default=str)}")
                separator = ","
        stream.write("\n]\n")

    def write_csv(self, stream: IO[bytes], delimiter: str = ",") -> None:
        terminal = stream.isatty()

        def encoded(table: Any) -> Any:
            buffer, columns = pa.BufferOutputStream(), [_csv_cells(column, terminal) for column in table.columns]
            pyarrow.csv.write_csv(
                pa.table(columns, table.column_names),
                buffer,
                pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter),
            )
            return buffer.getvalue()

        stream.write(encoded(pa.table([[name] for name in self.names], self.names)))
        for buffer in self._tables(encoded):
            stream.write(buffer)

    def _write_parquet(self, stream: IO[bytes]) -> None:
        import pyarrow.parquet as pq

        untyped = self.source.scan.untyped

        def types(block: Block) -> dict[str, list[Any]]:
            return {name: [_narrowest(cells) if untyped else cells.type] for name, cells in block.cells.items()}

        found = self.source.reduce(types, self.width) or {}
        kinds = [_common(set(found.get(name, []))) for name in self.inputs]
        schema = pa.schema(zip(self.names, kinds + [pa.float64()] * (len(self.names) - len(kinds) - 1) + [pa.bool_()]))

        def typed(table: Any) -> Any:
            columns = [
                pc.if_else(pc.match_substring_regex(cells, "^(?:NA)?$"), None, cells)
                if untyped and cells.type != kind
                else cells
                for cells, kind in zip(table.columns, schema.types)
            ]
            return pa.table(columns, self.names).cast(schema)

        with pq.ParquetWriter(
            stream,
            schema,
            use_dictionary=[name for name, kind in zip(self.names, schema.types) if not pa.types.is_floating(kind)],
        ) as writer:
            for table in self._tables(typed):
                writer.write_table(table)


def _csv_cells(column: Any, terminal: bool) -> Any:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if (
        pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_temporal(kind)
        or pa.types.is_boolean(kind)
    ):
        return column
    try:
        texts = column.cast(pa.string())
    except pa.ArrowException:
        texts = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    return inert(pc.replace_substring_regex(texts, r"\p{Cc}", " ") if terminal else texts)


def _narrowest(texts: Any) -> Any:
    if pc.all(pc.match_substring_regex(texts, "^(?:NA)?$")).as_py():
        return pa.null()
    return next(
        (kind for kind, pattern in _LOSSLESS.items() if pc.all(pc.match_substring_regex(texts, pattern)).as_py()),
        pa.string(),
    )


def _common(kinds: set[Any]) -> Any:
    kinds -= {pa.null()}
    if len(kinds) == 1:
        return kinds.pop()
    return (
        pa.float64()
        if kinds and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds)
        else pa.string()
    )
