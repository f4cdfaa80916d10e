"""Stream a table through a model, keeping its columns and its order."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa

from leastwise.api.result import Result
from leastwise.errors import LeastwiseError, Note
from leastwise.inference.new_rows import frame_to_predict
from leastwise.inference.predictions import Predictor, Trouble, table_columns
from leastwise.inference.scales import natural_scale, quantity, untransformed
from leastwise.present.text import aligned, figure, level_text, with_unit
from leastwise.sources import Block, Need, Table
from leastwise.sources.arrays import to_arrow
from leastwise.wording import provided

T = TypeVar("T")


class Scoring:
    def __init__(self, result: Result, table: Table, alpha: float) -> None:
        self.result, self.fit, self.alpha, self.trouble = result, result._fit, alpha, Trouble()
        self.inputs, self.outputs = table.columns(self.fit.design.formula.predictors), table_columns(self.fit)
        cells = [Need(name, "cells") for name in self.inputs]
        frame = frame_to_predict(self.fit, result._naming.unit, table, intervals=True, also=cells)
        self.scale, self.frame, self.source = natural_scale(self.fit), frame, frame.source
        self.predictor = Predictor(self.fit, frame, self.scale, alpha, result._largest_leverage)
        self.width, prefix = self.predictor.width + len(self.inputs), ""
        while {prefix + name for name in self.outputs} & {*self.inputs}:
            prefix += "predicted_"
        self.names = [*self.inputs, *(prefix + name for name in self.outputs)]

    @property
    def dialect(self) -> tuple[str, str]:
        """The input's delimiter and decimal mark, which a program that reads it will expect of the output too."""
        return self.source.scan.dialect or (",", ".")

    def notes(self) -> Iterator[Note]:
        yield from self.trouble.notes(self.fit, lambda: self.result._largest_leverage)
        if self.scale == "original":
            yield Note(
                f"Each estimate is the {quantity(self.fit, self.scale)}, which lies below the mean.", serious=True
            )

    def tables(self, finish: Callable[[Any], T]) -> Iterator[T]:
        """Each block's rows with their predictions, put through `finish` on the same thread."""

        def work(block: Block) -> tuple[T, Trouble]:
            columns, trouble = self.predictor(block)
            arrays = [*(block.cells[name] for name in self.inputs), *map(to_arrow, columns.values())]
            return finish(pa.Table.from_arrays(arrays, self.names)), trouble

        for finished, trouble in self.source.each(work, self.width):
            self.trouble += trouble
            yield finished
        self.trouble.refuse_gap_codes(self.fit, self.frame)

    def describe(self) -> str:
        """The one case, for a person to read."""
        (row,) = chain(*self.tables(pa.Table.to_pylist))
        found = dict(zip(self.outputs, list(row.values())[len(self.inputs) :]))
        if found["estimate"] is None:
            causes = "".join(f" {note}" for note in self.notes())
            raise LeastwiseError(f"There is no prediction for this case.{causes} Check its values.")
        unit = provided(not self.fit.binary, self.result._naming.unit_of(untransformed(self.fit)))

        def shown(*names: str) -> str:
            precision = min(found["se"] or 0, abs(found["estimate"]))
            return with_unit(" to ".join(figure(found[name], precision) for name in names), unit)

        rows = [[quantity(self.fit, self.scale), shown("estimate")]]
        for kind, what in (("ci", "that"), ("pi", "one new row")):
            if found.get(f"{kind}_lower") is not None:
                rows.append([f"{level_text(self.alpha)} interval for {what}", shown(f"{kind}_lower", f"{kind}_upper")])
        if found["extrapolated"]:
            rows.append(["This case lies outside the fitted data: it is extrapolated."])
        return "\n".join(aligned(rows, left=2))
