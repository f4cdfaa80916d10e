"""Settle which groups there are: those that have rows, less any that an absorbed factor predicts perfectly."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.grouping import Grouping
from leastwise.design.rows import Rows
from leastwise.numerics.sums import SparseTally, Tally

# Leaving a row out can strand another. Those still left after this many rounds change no slope.
_MOST_ROUNDS = 20


def with_combinations(frame: ModelFrame) -> ModelFrame:
    """Of a grouping by several columns, keep the combinations that occur. It takes a pass over their codes."""
    groupings, encoder = frame.design.groupings, frame.encoder
    if not (several := [at for at, grouping in enumerate(groupings) if len(grouping.factors) > 1]):
        return frame

    def keys_in(rows: Rows) -> dict[int, SparseTally]:
        return {at: SparseTally.of(rows.groups[at]) for at in several}

    found = frame.source.reduce(lambda block: keys_in(encoder.select(block)[0]), frame.width())
    return _regrouped(
        frame, [replace(g, keys=found[at].totals()[0]) if at in found else g for at, g in enumerate(groupings)]
    )


def attendance(ends: Sequence[float], rows: Rows) -> tuple[Tally, ...]:
    """For each grouping: each group's rows, and those whose outcome is not at each of the `ends` of its range."""
    series = [rows.repeated(rows.ones), *(1.0 * (rows.outcome != end) for end in ends)]
    return tuple(Tally.of(codes, series, own.size) for codes, own in zip(rows.groups, rows.design.groupings))


def with_informative_groups(frame: ModelFrame, tallies: Sequence[Tally] | None, ends: Sequence[float]) -> ModelFrame:
    for _ in range(_MOST_ROUNDS):
        totals = [tally.totals() for tally in tallies or ()]
        kept = [(own[0] > 1) & own.all(axis=0) if frame.design.absorbs else own[0] > 0 for own in totals]
        if all(map(np.all, kept)):
            break
        frame = _regrouped(frame, list(map(Grouping.keeping, frame.design.groupings, kept)))
        if not any(own[0] @ ~mask for own, mask in zip(totals, kept)):
            break
        tallies = frame.reduce(partial(attendance, ends))
    return frame


def _regrouped(frame: ModelFrame, groupings: Sequence[Grouping]) -> ModelFrame:
    return replace(frame, design=replace(frame.design, groupings=tuple(groupings)))
