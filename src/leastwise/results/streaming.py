"""Stream a table through a model, keeping its columns and its order."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa

from leastwise.contract.fit import Fit
from leastwise.errors import LeastwiseError, Note
from leastwise.inference.predictions import Predictor, Trouble, frame_to_predict, table_keys
from leastwise.present.text import Naming, aligned, figure, level_text, with_unit
from leastwise.sources import Block, Need, Table
from leastwise.sources.cells.arrays import to_arrow
from leastwise.wording import provided

T = TypeVar("T")


class Scoring:
    def __init__(
        self,
        fit: Fit,
        naming: Naming,
        table: Table,
        alpha: float,
        by: Sequence[str],
        predictor: Callable[..., Predictor],
    ) -> None:
        """`predictor` makes one for a frame, a scale and `alpha`, and reads the columns `by` too."""
        self.fit, self.naming, self.alpha, self.trouble = fit, naming, alpha, Trouble()
        self.inputs, self.keys = table.columns(fit.design.formula.asked_for), table_keys(fit, intervals=True)
        self.outputs = ["_".join(filter(None, key)) for key in self.keys]
        cells = [*(Need(name, "cells") for name in self.inputs), *(Need(name, "levels") for name in by)]
        frame = frame_to_predict(self.fit, naming.unit, table, intervals=True, also=cells)
        self.scale, self.frame, self.source = fit.natural_scale, frame, frame.source
        self.predictor = predictor(frame, self.scale, alpha)
        self.width, prefix = self.predictor.width + len(self.inputs), ""
        while {prefix + name for name in self.outputs} & {*self.inputs}:
            prefix += "predicted_"
        self.names = [*self.inputs, *(prefix + name for name in self.outputs)]

    @property
    def dialect(self) -> tuple[str, str]:
        """The input's delimiter and decimal mark, which a program that reads it will expect of the output too."""
        return self.source.scan.dialect or (",", ".")

    def notes(self) -> Iterator[Note]:
        yield from self.trouble.notes(self.fit, lambda: self.predictor.largest)
        if self.scale == "original":
            yield Note(
                f"Each estimate is the {self.fit.quantity(self.scale)}, which lies below the mean.", serious=True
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
        if self.source.size != 1:
            raise LeastwiseError(f"A case is one row, and this is {self.source.size:,}. Use prediction_table.")
        (row,) = chain(*self.tables(pa.Table.to_pylist))
        found = dict(zip(self.keys, list(row.values())[len(self.inputs) :]))
        if found[self.keys[0]] is None:
            causes = "".join(f" {note}" for note in self.notes())
            raise LeastwiseError(f"There is no prediction for this case.{causes} Check its values.")
        unit, rows = provided(self.fit.outcome_kind == "amount", self.naming.unit_of(self.fit.untransformed)), []

        def shown(outcome: str, *names: str) -> str:
            precision = min(found["se", outcome] or 0, abs(found["estimate", outcome]))
            return with_unit(" to ".join(figure(found[name, outcome], precision) for name in names), unit)

        for outcome in self.fit.answers():
            rows.append([f"{self.fit.quantity(self.scale)} {outcome}".rstrip(), shown(outcome, "estimate")])
            for kind, what in (("ci", "that"), ("pi", "one new row")):
                if found.get((f"{kind}_lower", outcome)) is not None:
                    ends = shown(outcome, f"{kind}_lower", f"{kind}_upper")
                    rows.append([f"{level_text(self.alpha)} interval for {what}", ends])
        if found["extrapolated", ""]:
            rows.append(["This case lies outside the fitted data: it is extrapolated."])
        return "\n".join(aligned(rows, left=2))
