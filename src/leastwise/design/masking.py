"""Which rows count, and the tally of those that do not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Expression, Formula
from leastwise.numerics.doubledouble import Array
from leastwise.wording import counted, listed, provided

# A reason to leave rows out, some columns, and which rows for each.
Fault: TypeAlias = tuple[str, Sequence[str], Array]


@dataclass(frozen=True)
class Mask:
    """What decides whether a row counts, besides the formula's own columns."""

    weights: str | None = None  # Precisions; or, if `survey` is not 0, what the rows stand for in a population.
    survey: float = 0.0  # What gives such weights a mean of 1.
    copies: str | None = None  # How many identical rows each one stands for.
    trials: Expression | None = None  # What the outcome is a count out of.
    required: tuple[str, ...] = ()  # Further columns of levels that must not be missing.
    excluded: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # Sorted positions.
    present: tuple[str, ...] = ()  # And further columns of numbers that must not be missing.
    foregone: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # Rows that groups predict perfectly.
    lenient: bool = False  # For new rows: one that a transform cannot take is left out, and stops nothing.
    spotless: bool = False  # A pass has found no other row to leave out, so later ones need not look.

    @property
    def weight_columns(self) -> list[str]:
        return [name for name in (self.weights, self.copies) if name]

    @property
    def numbers(self) -> list[str]:
        return [*self.weight_columns, *(self.trials.columns if self.trials else ()), *self.present]


@dataclass(frozen=True)
class Census:
    """How many rows were kept and why the others were not, and the range of each numeric column."""

    counts: Counter[tuple[str, str]]  # By what happened, and the column that caused it or "".
    low: Array
    high: Array

    def __add__(self, other: Census) -> Census:
        return Census(self.counts + other.counts, np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def __getitem__(self, what: str) -> int:
        return self.counts[what, ""]

    def by_column(self, what: str) -> dict[str, int]:
        """The worst first."""
        return {name: count for (reason, name), count in self.counts.most_common() if reason == what and name and count}

    def notes(self, formula: Formula) -> Iterator[Note]:
        if missing := self["missing"]:
            total = self["kept"] + missing
            causes = listed([f"{name}: {count:,}" for name, count in self.by_column("missing").items()])
            text = f"Dropped {missing:,} of {counted(total, 'row')} for missing values ({causes})."
            others = sum(count for name, count in self.by_column("missing").items() if name not in formula.predictors)
            text += provided(missing > others, ' gaps="fill" (--gaps fill) keeps rows that lack a predictor.')
            yield Note(text, serious=missing > total / 4)
        for label, count in self.by_column("outside").items():
            cause = f"Dropped {counted(count, 'row')} outside the breaks of {label}"
            yield Note(f"{cause}. To keep them, add -Inf or Inf to the breaks.", serious=True)
        if self["weightless"]:
            yield Note(f"Left out {counted(self['weightless'], 'row')} of weight 0.")
        if self["untried"]:
            yield Note(f"Left out {counted(self['untried'], 'row')} with no trials or no exposure.")
        if count := self["foregone"] + self["ungrouped"]:
            text = f"Left out {counted(count, 'row')} that the absorbed factors predict perfectly"
            cause = "such as a row alone in its level"
            yield Note(f"{text}, {cause}. They say nothing of the slopes.", serious=count > self["kept"])
        if self["excluded"]:
            yield Note(f"Excluded {counted(self['excluded'], 'row')} as asked.")

    def require_rows(self, formula: Formula) -> None:
        if not self["kept"]:
            raise LeastwiseError(
                f"No rows are left to fit. {' '.join(map(str, self.notes(formula)))} Check those columns."
            )


def tally_faults(faults: Iterable[Fault], size: int) -> tuple[Array | None, Counter[tuple[str, str]]]:
    """The rows that remain (None for all), and the counts of a `Census`. A row is dropped for its first fault."""
    counts: Counter[tuple[str, str]] = Counter()
    dropped, total = None, 0
    for reason, names, rows in faults:
        for name, own in zip(names, rows):
            counts[reason, name] += int(np.count_nonzero(own))
        dropped = rows.any(axis=0) if dropped is None else dropped | rows.any(axis=0)
        before, total = total, int(np.count_nonzero(dropped))
        counts[reason, ""] += total - before
    counts["kept", ""] = size - total
    return None if dropped is None else np.flatnonzero(~dropped), counts
