"""Read the rows to predict as the fitted ones were read."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from leastwise.design.frame import ModelFrame
from leastwise.design.needs import frame_for_new
from leastwise.errors import announce, warn
from leastwise.models.fit import Fit
from leastwise.sources import Column, Need, Table
from leastwise.sources.units import PLAIN


def frame_to_predict(
    fit: Fit, unit_of: Callable[[str], str], table: Table, intervals: bool, also: Sequence[Need] = ()
) -> ModelFrame:
    """New rows, with their weights if they have them and `intervals` need them. Warns of how they were read."""
    if intervals and (weights := fit.options.weights):
        if table.header_for(fit.design.formula.predictors).candidates(weights):
            also = [*also, Need(weights, "number")]
        elif not fit.binary:
            warn(f"The new rows have no {weights}, so their prediction intervals are NaN. Give each row its weight.")

    def with_unit(name: str, column: Column) -> Column:
        """What the data stated, or else what the user or the column's name did."""
        if column.kind != "number" or column.unit:
            return column
        if column.unit is not None and not unit_of(name) and max(map(abs, fit.ranges[name])) > 1:
            return replace(column, unit=PLAIN)
        return replace(column, unit=unit_of(name) or column.unit)

    like = {name: with_unit(name, column) for name, column in fit.design.formats.items()}
    frame = frame_for_new(fit.design, table, like, also)
    announce(frame.source.scan.notes)
    return frame
