"""Read the rows to predict as the fitted ones were read."""

from collections.abc import Mapping, Sequence

from leastwise.design.frame import ModelFrame
from leastwise.design.needs import frame_for_new
from leastwise.errors import LeastwiseError, announce, warn
from leastwise.models.fit import Fit
from leastwise.sources import Need, Table
from leastwise.sources.numerals import currency_of
from leastwise.wording import quoted


def frame_to_predict(
    fit: Fit, units: Mapping[str, str], table: Table, intervals: bool, also: Sequence[Need] = ()
) -> ModelFrame:
    """New rows, with their weights if they have them and `intervals` need them. Warns of how they were read."""
    if intervals and (weights := fit.options.weights):
        if table.header_for(fit.design.formula.predictors).candidates(weights):
            also = [*also, Need(weights, "number")]
        elif not fit.binary:
            warn(f"The new rows have no {weights}, so prediction intervals are for a weight of 1.")
    frame = frame_for_new(fit.design, table, also)
    announce(frame.source.scan.notes)
    for name, unit in frame.source.scan.units.items():
        if name in fit.design.formula.predictors and units.get(name, unit) != unit:
            _compare_units(name, unit, units[name])
    return frame


def _compare_units(name: str, new: str, fitted: str) -> None:
    """The fit's unit may be the user's own words for it, so only two currencies are sure to differ."""
    clash = f"Column {quoted(name)} is in {quoted(new)} here, and was in {quoted(fitted)} at the fit."
    if (currency := currency_of(new)) is None:
        warn(f"{clash} Unless those are the same, convert it.")
    elif currency_of(fitted) not in (None, currency):
        raise LeastwiseError(f"{clash} Convert it.")
