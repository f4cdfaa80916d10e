"""Rows made ready for very many passes: held if they are few enough, and otherwise read again each time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.numerics.doubledouble import Array
from leastwise.parallel import in_parallel, merge_all

MOST_HELD_CELLS = 30_000_000

C = TypeVar("C", bound=tuple[Array, ...])  # A named tuple of arrays, each with the rows along its last axis.


class Chunks(Generic[C]):
    def __init__(self, frame: ModelFrame, read: Callable[[Rows], C], width: int, rows: int) -> None:
        """`width` is how many numbers a row is read into, and a held chunk has at most so many `rows`."""
        self.frame, self.read, self.width, self.held = frame, read, width, list[C]()
        if frame.source.size * width <= MOST_HELD_CELLS:
            parts = frame.reduce(lambda own: [read(own)], extra_width=width)
            whole = [np.concatenate(own, axis=-1) if parts[1:] else own[0] for own in zip(*parts)]
            count = -(-len(whole[-1]) // rows)
            self.held = [
                type(parts[0])(*map(np.ascontiguousarray, own))
                for own in zip(*(np.array_split(own, count, axis=-1) for own in whole))
            ]

    def reduce(self, work: Callable[[C], Any]) -> Any:
        if self.held:
            return merge_all(in_parallel(work, self.held))
        read = self.read
        return self.frame.reduce(lambda rows: work(read(rows)), extra_width=2 * self.width + 60)
