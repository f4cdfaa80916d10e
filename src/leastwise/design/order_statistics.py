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
from leastwise.sources import Block

_MOST_HELD, _BIN_BITS = 1 << 21, 16

Ends: TypeAlias = tuple[float, float]
Counted: TypeAlias = tuple[Array, Array | None]  # Values, and how many times each counts.
EVERYTHING = (-math.inf, math.inf)


def exact_quantiles(
    frame: ModelFrame, values_of: Callable[[Block], Counted], shares: Sequence[float], near: Ends = EVERYTHING
) -> Array:
    """As R's and NumPy's defaults give them. A good guess at where they lie spares work, and a bad one costs a pass."""
    (first,) = _look(frame, values_of, [near])
    if not first.total:
        return np.full(len(shares), np.nan)
    places = np.multiply(shares, max(math.floor(first.total + 1e-6) - 1, 0))
    ends = {rank: first.narrowed(rank) for place in places for rank in (math.floor(place), math.ceil(place))}
    while wide := list({own: None for own in ends.values() if own[0] < own[1]}):
        windows = dict(zip(wide, _look(frame, values_of, wide)))
        ends = {rank: windows[own].narrowed(rank) if own in windows else own for rank, own in ends.items()}
    low, high = (np.array([ends[int(rank)][0] for rank in side(places)]) for side in (np.floor, np.ceil))
    return np.asarray(low + (high - low) * (places % 1))


def _look(frame: ModelFrame, values_of: Callable[[Block], Counted], windows: list[Ends]) -> tuple[_Window, ...]:
    def work(block: Block) -> tuple[_Window, ...]:
        values, counts = values_of(block)
        return tuple(_Window.of(values, counts, ends, _MOST_HELD // len(windows)) for ends in windows)

    return frame.source.reduce(work, frame.width())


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
