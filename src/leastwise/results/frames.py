"""Arrays as pandas objects, or as lazy Dask frames where the rows are on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.sources import Block
from leastwise.sources.checksums import Checksums, confirm
from leastwise.uncertainty.covariance import Columns


def pandas() -> Any:
    import pandas

    return pandas


def text_index(names: Sequence[str]) -> Any:
    return (_remembered_index if len(names) < 100 else _remembered_index.__wrapped__)(tuple(names))


@lru_cache(maxsize=64)
def _remembered_index(names: tuple[str, ...]) -> Any:
    """Making an index, and its first look-up, cost a tenth of a small fit."""
    return pandas().Index(names, dtype="str")


def table(columns: dict[Any, Any], index: Any = None, heading: str | None = None) -> Any:
    """`heading` says what the figures are, where that could be mistaken."""
    frame = pandas().DataFrame(columns, index=index, copy=False)
    if heading:
        frame.columns.name = frame.attrs["quantity"] = heading
    return frame


def joined(parts: Sequence[dict[Any, Any]], names: Sequence[Any]) -> dict[Any, Any]:
    if len(parts) == 1:
        return {name: parts[0][name] for name in names}
    return {name: np.concatenate([part[name] for part in parts]) if parts else np.zeros(0) for name in names}


def per_row(frame: ModelFrame, compute: Callable[[Rows], Columns], names: Sequence[str], extra_width: int = 0) -> Any:
    """A table with a row for each fitted row."""
    source, encoder, width = frame.source, frame.encoder, frame.width() + extra_width

    def work(block: Block) -> Columns:
        rows = encoder(block)
        return compute(rows) | {"": rows.positions}

    def labelled(parts: Sequence[Columns], index: Any, start: int) -> Any:
        columns = joined(parts, [*names, ""])
        positions = columns.pop("")
        if index is None:
            return table(columns, positions)
        return table(columns, index if len(index) == len(positions) else index[positions - start])

    if not source.remote:
        index = source.table.index
        parts = list(source.each(work, width))
        return labelled(parts, pandas().RangeIndex(source.size) if index is None else index, 0)
    from leastwise.sources.formats.on_dask import lazy_frame

    reader, known = source.reader, source.checksums

    def partition(number: int, piece: Any) -> Any:
        index = piece.frame.index if hasattr(piece, "frame") else None
        found: Checksums = {}
        parts = [work(block) for block in reader.blocks(number, piece, width, found)]
        confirm(known, found)
        return labelled(parts, index, reader.starts[number])

    return lazy_frame(partition, source.pieces, dict.fromkeys(names, "f8"))
