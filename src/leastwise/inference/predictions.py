"""Predictions for new rows, with their intervals and whether they lie outside the fitted data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Census
from leastwise.design.needs import frame_for_new
from leastwise.design.rows import Rows
from leastwise.engine.spreads import Spreads
from leastwise.errors import Note, announce, require_alpha, warn
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, Column, Need, Table
from leastwise.sources.cells.dates import date_text
from leastwise.sources.cells.units import PLAIN
from leastwise.sources.gaps import is_gap_code, refuse_gap_codes
from leastwise.wording import counted, listed, provided, quoted

Key: TypeAlias = tuple[str, str]  # A quantity such as "se", and the outcome that it is for if there are several.

# "Well outside" is this share of a variable's range beyond its end, or this many times the largest leverage.
_FAR_SHARE, _FAR_LEVERAGE = 0.25, 4.0


@dataclass(frozen=True)
class Trouble:
    """What a user must be told about some predictions."""

    counts: Counter[Any] = field(default_factory=Counter)  # By reason; and for gaps, by it and their column too.
    examples: Mapping[str, str] = field(default_factory=dict)
    leverage: float = 0.0
    suspects: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # Ranges that end at a code for a gap.

    def __add__(self, other: Trouble) -> Trouble:
        examples = {**other.examples, **self.examples}
        leverage, suspects = max(self.leverage, other.leverage), {**other.suspects, **self.suspects}
        return Trouble(self.counts + other.counts, examples, leverage, suspects)

    def refuse_gap_codes(self, fit: Fit, frame: ModelFrame) -> None:
        refuse_gap_codes(frame.source, self.suspects, fit.ranges)

    def notes(self, fit: Fit, largest: Callable[[], float] | None) -> Iterator[Note]:
        """With `largest`, the largest fitted leverage, also say whether rows lie well outside the data."""
        if count := self.counts["missing"]:
            gaps = {key[1]: own for key, own in self.counts.most_common() if isinstance(key, tuple)}
            causes = listed([f"{name}: {own:,}" for name, own in gaps.items()])
            way_out = provided(gaps.keys() & {*fit.design.formula.predictors}, ' Fit with gaps="fill" to predict them.')
            yield Note(f"NaN for {counted(count, 'row')} with missing values ({causes}).{way_out}", serious=True)
        for reason, cause in (("undefined", "where {} is no finite number"), ("outside", "outside the breaks of {}")):
            if count := self.counts[reason]:
                yield Note(f"NaN for {counted(count, 'row')} {cause.format(self.examples[reason])}.", serious=True)
        if count := self.counts["unseen"]:
            cause = f"a level that the fit never saw, such as {self.examples['unseen']}"
            way_out = provided(" in " in self.examples["unseen"], " Fit with rare= to give new levels a prediction.")
            yield Note(f"NaN for {counted(count, 'row')} with {cause}.{way_out}", serious=True)
        if count := self.counts["inestimable"]:
            cause = provided(fit.design.absorbs, "absorbed levels that no rows link, ")
            cause += "an empty cell, or values that break the relation among the aliased columns"
            yield Note(f"NaN for {counted(count, 'row')} that the fitted data cannot speak for: {cause}.", serious=True)
        if count := self.counts["impossible"]:
            cause = "where the link gives a mean that the outcome cannot have. The family's usual link never does"
            yield Note(f"NaN for {counted(count, 'row')} {cause}.", serious=True)
        if (count := self.counts["errorless"]) and fit.design.absorbs:
            cause = "they rest on absorbed effects whose errors are not known: too many, or each within one cluster"
            yield Note(f"No intervals for {counted(count, 'row')}, as {cause}.", serious=True)
        if largest is None:
            return
        ending = "This is extrapolation, and the fitted relation may not hold there."
        outside = "Predicting well outside the data"
        if count := self.counts["far"]:
            yield Note(f"{outside} in {counted(count, 'row')}: {self.examples['far']}. {ending}", serious=True)
        elif self.leverage > _FAR_LEVERAGE * fit.typical_leverage and self.leverage > _FAR_LEVERAGE * largest():
            names = listed(fit.design.formula.predictors)
            yield Note(f"{outside}: no fitted row has such a combination of {names}. {ending}", serious=True)


def frame_to_predict(
    fit: Fit, unit_of: Callable[[str], str], table: Table, intervals: bool, also: Sequence[Need] = ()
) -> ModelFrame:
    """New rows, read as the fitted ones were, and with what else `intervals` need. Warns of how they were read."""
    for name in fit.new_row_columns if intervals else ():
        if table.header_for(fit.design.formula.asked_for).candidates(name):
            also = [*also, Need(name, "number")]
        else:
            warn(f"The new rows have no {name}, so their prediction intervals are NaN. Give it for each row.")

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


def largest_leverage(fit: Fit, frame: ModelFrame) -> float:
    """Among rows of leverage below 1, and at weight 1, so that it measures position alone."""

    spreads = Spreads(fit.solution)

    def work(rows: Rows) -> list[float]:
        spread = spreads(rows)
        usual = fit.observe(rows).with_spread(spread, exact=False).leverage < 1
        return [float(spread[usual].max(initial=0))]

    return max(frame.reduce(work, extra_width=spreads.width)) or np.inf


def table_keys(fit: Fit, intervals: bool) -> list[Key]:
    for_a_new_row = ["pi_lower", "pi_upper"] if fit.can("intervals for a new row") else []
    names = ["estimate", "se", "ci_lower", "ci_upper", *for_a_new_row] if intervals else ["estimate"]
    return [(name, outcome) for name in names for outcome in fit.answers()] + [("extrapolated", "")] * intervals


class Predictor:
    """Scores blocks of new rows. With `alpha` it gives the whole table, and otherwise the estimate alone."""

    def __init__(
        self, fit: Fit, frame: ModelFrame, scale: Scale, alpha: float | None = None, largest: float = np.inf
    ) -> None:
        if alpha is not None:
            require_alpha(alpha)
            if (covariance := fit.covariance.for_many_rows()) is not fit.covariance:
                fit = replace(fit, covariance=covariance)
        self.fit, self.encoder, self.scale, self.answers = fit, frame.encoder, scale, fit.answers(scale)
        self.alpha, self.largest, self.categorical = alpha, largest, frame.source.categorical
        self.keys = table_keys(fit, alpha is not None)
        self.width = frame.width() + fit.solution.rank * len(fit.solutions) + (fit.covariance.width if alpha else 0)

    def __call__(self, block: Block) -> tuple[dict[Key, Array], Trouble]:
        solution = self.fit.solution
        rows, census = self.encoder.encode(block)
        spread, known = solution.spread(rows, solution.project(rows, solution.directions)), solution.can_estimate(rows)
        outside, trouble = self._outside_ranges(rows, census)
        trouble += self.left_out(block, census)
        trouble += Trouble(Counter(inestimable=rows.size - int(known.sum())), {}, spread.max(initial=0, where=known))
        found = {}
        for outcome, mean in self.fit.predictions(rows, self.scale).items():
            if (bounds := self.answers[outcome].bounded) and bounds.reach != self.answers[outcome].link.reach:
                impossible = known & ((mean < bounds.reach[0]) | (mean > bounds.reach[1]))
                known, trouble = known & ~impossible, trouble + Trouble(Counter(impossible=int(impossible.sum())))
            found["estimate", outcome] = mean if known.all() else np.where(known, mean, np.nan)
        if self.alpha is not None:
            for outcome, answer in self.answers.items():
                for name, own in self.fit.intervals(rows, answer, self.alpha).items():
                    found[name, outcome] = own if known.all() else np.where(known, own, np.nan)
            trouble += Trouble(Counter(errorless=int(np.count_nonzero(known & np.isnan(found["se", outcome])))))
            found["extrapolated", ""] = outside | (spread > self.largest * (1 + 1e-9))
        columns = {key: found[key] for key in self.keys}
        if rows.kept is not None:
            for key, values in columns.items():
                columns[key] = np.full(block.size, False if values.dtype == bool else np.nan)
                columns[key][rows.kept] = values
        return columns, trouble

    def left_out(self, block: Block, census: Census) -> Trouble:
        """Each row that was not encoded, under its first reason."""
        if census["kept"] == block.size:
            return Trouble()
        counts = Counter[Any]({reason: census[reason] for reason in ("missing", "undefined", "outside")})
        counts["unseen"] = census["unseen"] + census["ungrouped"]
        counts.update({("missing", name): count for name, count in census.by_column("missing").items()})
        examples = {reason: name for reason in ("undefined", "outside") for name in list(census.by_column(reason))[:1]}
        for label in census.by_column("ungrouped"):
            examples["unseen"] = f"a new or left-out {label}"
        for name in list(census.by_column("unseen"))[:1]:
            examples["unseen"] = f"a new {name}"
            if name in block.codes:
                labels = [self.categorical[name].levels[code] for code in np.unique(block.codes[name]) if code >= 0]
                label = labels[int(self.fit.design.factor_of(name).find(labels).argmin())]
                examples["unseen"] = f"{quoted(label)} in {name}"
        return Trouble(counts, examples)

    def _outside_ranges(self, rows: Rows, census: Census) -> tuple[Array, Trouble]:
        """Which rows lie outside some variable's fitted range, and word of those that are well outside."""
        design, examples, suspects = self.fit.design, {}, {}
        outside, far = np.zeros(rows.size, bool), np.zeros(rows.size, bool)
        for name, least, most in zip(self.encoder.names, census.low.tolist(), census.high.tolist()):
            low, high = self.fit.ranges[name]
            if name in design.formula.predictors and (least < low or most > high):
                values, column = rows.values(name), design.numbers[name]
                if any(is_gap_code(end, column) for end in (least, most)):
                    suspects[name] = least, most
                beyond = np.maximum(low - values, values - high)
                outside |= beyond > column.rounding * max(-low, high)
                if (own := beyond > _FAR_SHARE * (high - low)).any():
                    far |= own
                    show = date_text if column.kind == "date" else "{:.10g}".format
                    worst = show(values[beyond.argmax()])
                    examples["far"] = f"{name} is {worst}, and the fitted rows run from {show(low)} to {show(high)}"
        return outside, Trouble(Counter(far=int(np.count_nonzero(far))), examples, 0.0, suspects)
