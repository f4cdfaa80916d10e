"""Predictions for new rows, with their intervals and whether they lie outside the fitted data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Census
from leastwise.design.rows import Rows
from leastwise.errors import Note
from leastwise.inference.scales import response
from leastwise.models.covariance import Columns, require_alpha
from leastwise.models.fit import Fit
from leastwise.models.observed import FULL_LEVERAGE, observe
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.sources import Block
from leastwise.sources.dates import date_text
from leastwise.sources.gaps import is_gap_code, refuse_gap_codes
from leastwise.wording import counted, listed, quoted

# "Well outside" is this share of a variable's range beyond its end, or this many times the largest leverage.
_FAR_SHARE, _FAR_LEVERAGE = 0.25, 4.0


@dataclass(frozen=True)
class Trouble:
    """What a user must be told about some predictions."""

    counts: Counter[str] = field(default_factory=Counter)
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
        if count := self.counts["unseen"]:
            cause = f"a level that the fit never saw, such as {self.examples['unseen']}"
            yield Note(f"NaN for {counted(count, 'row')} with {cause}.", serious=True)
        if count := self.counts["inestimable"]:
            cause = "an empty cell, or values that break the relation among the aliased columns"
            yield Note(f"NaN for {counted(count, 'row')} that the fitted data cannot speak for: {cause}.", serious=True)
        if largest is None:
            return
        ending = "This is extrapolation, and the fitted relation may not hold there."
        outside = "Predicting well outside the data"
        if count := self.counts["far"]:
            yield Note(f"{outside} in {counted(count, 'row')}: {self.examples['far']}. {ending}", serious=True)
        elif self.leverage > _FAR_LEVERAGE * _typical_leverage(fit) and self.leverage > _FAR_LEVERAGE * largest():
            names = listed(fit.design.formula.predictors)
            yield Note(f"{outside}: no fitted row has such a combination of {names}. {ending}", serious=True)


def _typical_leverage(fit: Fit) -> float:
    """A floor under the largest leverage, which spares most calls a pass over the fitted rows."""
    one = fit.design.structure.one
    return fit.solution.rank / float(rounded(fit.gram.raw)[one, one])


def largest_leverage(fit: Fit, frame: ModelFrame) -> float:
    """Among rows of leverage below 1, and at weight 1, so that it measures position alone."""
    solution, family = fit.solution, fit.family

    def work(rows: Rows) -> list[float]:
        seen = observe(rows, solution, family, leverages=True)
        return [float(solution.spread(rows, seen.loading)[seen.leverage < FULL_LEVERAGE].max(initial=0))]

    return max(frame.reduce(work, extra_width=solution.rank)) or np.inf


def table_columns(fit: Fit) -> list[str]:
    for_a_new_row = [] if fit.binary else ["pi_lower", "pi_upper"]
    return ["estimate", "se", "ci_lower", "ci_upper", *for_a_new_row, "extrapolated"]


class Predictor:
    """Scores blocks of new rows. With `alpha` it gives the whole table, and otherwise the estimate alone."""

    def __init__(
        self, fit: Fit, frame: ModelFrame, scale: str, alpha: float | None = None, largest: float = np.inf
    ) -> None:
        if alpha is not None:
            require_alpha(alpha)
        self.fit, self.encoder, self.family = fit, frame.encoder, response(fit, scale)
        self.alpha, self.largest, self.levels = alpha, largest, frame.source.levels
        self.weights = fit.options.weights if fit.options.weights in frame.source.numbers else None
        self.width = frame.width() + fit.solution.rank + (400 if fit.model == "bayes" and alpha else 0)

    def __call__(self, block: Block) -> tuple[Columns, Trouble]:
        fit, solution = self.fit, self.fit.solution
        rows, census = self.encoder.encode(block)
        table, known = solution.project(rows, slice(solution.directions.stop)), solution.can_estimate(rows)
        eta = table[0] + fit.design.outcome_centre
        eta[~known] = np.nan
        mean, slope = self.family.respond(eta)
        spread = solution.spread(rows, table[solution.directions])
        outside, trouble = self._outside_ranges(rows, census)
        trouble += self._unseen(block, census)
        trouble += Trouble(Counter(inestimable=rows.size - int(known.sum())), {}, spread.max(initial=0, where=known))
        columns: Columns = {"estimate": mean}
        if self.alpha is not None:
            columns |= self._intervals(rows, slope, self.alpha)
            columns["extrapolated"] = outside | (spread > self.largest * (1 + 1e-9))
        if rows.kept is not None:
            for name, values in columns.items():
                columns[name] = np.full(block.size, False if values.dtype == bool else np.nan)
                columns[name][rows.kept] = values
        return columns, trouble

    def _unseen(self, block: Block, census: Census) -> Trouble:
        for name in census.by_column("unseen"):
            labels = [self.levels[name].levels[code] for code in np.unique(block.codes[name]) if code >= 0]
            label = labels[int(self.fit.design.factor_of(name).find(labels).argmin())]
            return Trouble(Counter(unseen=census["unseen"]), {"unseen": f"{quoted(label)} in {name}"})
        return Trouble()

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

    def _intervals(self, rows: Rows, slope: Array | None, alpha: float) -> Columns:
        """Found for the linear predictor and then carried across, so a probability's stay within 0 to 1."""
        fit, estimates = self.fit, self.fit.solution.at_rows(rows)
        ends = list(fit.covariance.interval(estimates, alpha))
        if not fit.binary:
            weights = rows.values(self.weights) if self.weights else np.nan if fit.options.weights else 1.0
            ends += fit.covariance.interval(estimates, alpha, fit.dispersion / np.where(weights > 0, weights, np.nan))
        se = fit.covariance.se(estimates) * (1 if slope is None else slope)
        return dict(zip(table_columns(fit)[1:], [se, *(self.family.respond(end)[0] for end in ends)]))
