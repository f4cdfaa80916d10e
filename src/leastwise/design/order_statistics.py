"""Exact quantiles of something about each row, in bounded memory.

A pass keeps the values that lie in a window. Where they are too many it counts them in bins instead, and the next
pass has the right bin as its window. The bins divide the floats' bits, so four passes settle any table.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.numerics.doubledouble import Array
from leastwise.parallel import merge, merge_all
from leastwise.sources import Block, Source

_MOST_HELD, _BIN_BITS = 1 << 21, 16

Ends: TypeAlias = tuple[float, float]
Counted: TypeAlias = tuple[Array, Array | None]  # Values, and how many times each counts.
EVERYTHING = (-math.inf, math.inf)


def exact_quantiles(
    frame: ModelFrame, values_of: Callable[[Block], Counted], shares: Sequence[float], near: Ends = EVERYTHING
) -> Array:
    """As R's and NumPy's defaults give them. A good guess at where they lie spares work; a bad one costs a pass."""
    return quantiles_of_each(frame.source, frame.width(), [values_of], shares, near)[0]


def quantiles_of_each(
    source: Source,
    width: int,
    series: Sequence[Callable[[Block], Counted]],
    shares: Sequence[float],
    near: Ends = EVERYTHING,
) -> list[Array]:
    """The same for several series, in the same passes. One without values gets NaN."""

    def look(wanted: list[tuple[int, Ends]]) -> dict[tuple[int, Ends], _Window]:
        def work(block: Block) -> tuple[_Window, ...]:
            values = {at: series[at](block) for at in dict(wanted)}
            return tuple(_Window.of(*values[at], ends, _MOST_HELD // len(wanted)) for at, ends in wanted)

        return dict(zip(wanted, source.reduce(work, width)))

    windows = look([(at, near) for at in range(len(series))])
    totals = [own.total for own in windows.values()]
    places = [np.multiply(shares, max(math.floor(total + 1e-6) - 1, 0)) for total in totals]
    ranks = [
        (at, side(place))
        for at, own in enumerate(places)
        if totals[at]
        for place in own
        for side in (math.floor, math.ceil)
    ]
    ends = {(at, rank): windows[at, near].narrowed(rank) for at, rank in ranks}
    while wide := list({(at, own): None for (at, _), own in ends.items() if own[0] < own[1]}):
        windows = look(wide)
        ends |= {
            (at, rank): windows[at, own].narrowed(rank) for (at, rank), own in ends.items() if (at, own) in windows
        }

    def between(at: int, place: float) -> float:
        low, high = (ends.get((at, side(place)), (math.nan,))[0] for side in (math.floor, math.ceil))
        return low + (high - low) * (place % 1)

    return [np.array([between(at, place) for place in own.tolist()]) for at, own in enumerate(places)]


def _keys(values: Any) -> Array:
    """Whole numbers in the order of some floats. Given those, it gives the floats' bits back."""
    bits = np.asarray(values).view(np.int64)
    return np.asarray(bits ^ ((bits >> 63) & (2**63 - 1)))


@dataclass(frozen=True)
class _Window:
    ends: Ends
    most: int  # Values to hold.
    total: float
    below: float
    held: tuple[Counted, ...]
    bins: Array | None = None

    @staticmethod
    def of(values: Array, counts: Array | None, ends: Ends, most: int) -> _Window:
        under = values < ends[0]
        inside = np.flatnonzero(~under & (values <= ends[1]))
        total, below = (len(values), np.count_nonzero(under)) if counts is None else (counts.sum(), counts @ under)
        held = values[inside] + 0.0, None if counts is None else counts[inside]
        return _Window(ends, most, float(total), float(below), (held,))

    def __add__(self, other: _Window) -> _Window:
        held, bins = self.held + other.held, merge(self.bins, other.bins)
        if bins is not None or sum(len(values) for values, _ in held) > self.most:
            held, bins = (), merge_all([bins, *starmap(self._binned, held)])
        return _Window(self.ends, self.most, self.total + other.total, self.below + other.below, held, bins)

    @property
    def _grid(self) -> tuple[int, int, int]:
        """The keys of the ends, and how many bits a bin leaves out."""
        low, high = _keys(np.add(self.ends, 0.0)).tolist()
        return low, high, max((high - low).bit_length() - _BIN_BITS, 0)

    def _binned(self, values: Array, counts: Array | None) -> Array:
        low, _, shift = self._grid
        return np.bincount((_keys(values) >> shift) - (low >> shift), counts, 2**_BIN_BITS + 1)

    @cached_property
    def _running(self) -> tuple[Array, Array]:
        """The held values in order, and the count up to each of them, or up to each bin."""
        if self.bins is not None:
            return self.bins, self.bins.cumsum()
        values = np.concatenate([values for values, _ in self.held])
        if self.held[0][1] is None:
            return np.sort(values), np.arange(1, len(values) + 1)
        order = values.argsort()
        return values[order], np.concatenate([counts for _, counts in self.held])[order].cumsum()

    def narrowed(self, rank: int) -> Ends:
        """Where the value lies that has `rank` others before it."""
        if rank < self.below:
            return -math.inf, math.nextafter(self.ends[0], -math.inf)
        values, running = self._running
        if (at := int(running.searchsorted(running.dtype.type(rank - self.below), "right"))) == len(running):
            return math.nextafter(self.ends[1], math.inf), math.inf
        if self.bins is None:
            return float(values[at]), float(values[at])
        low, high, shift = self._grid
        start = ((low >> shift) + at) << shift
        first, last = _keys([max(start, low), min(start + (1 << shift) - 1, high)]).view(float).tolist()
        return first, last
