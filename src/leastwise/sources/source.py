"""Typed columns of a table, handed out in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NoReturn, TypeVar

import numpy as np

from leastwise.errors import LeastwiseError, RowError, RowsUnavailableError
from leastwise.sources.arrays import Coded, to_arrow
from leastwise.sources.columns import Array, Block, Column, Need
from leastwise.sources.decoding import Decoder
from leastwise.sources.parallel import in_parallel, merge_all, run_here, run_in_turn
from leastwise.sources.settle import Settler
from leastwise.sources.spelling import loosely
from leastwise.sources.store import Store
from leastwise.sources.table import Piece, Scan, Table, numbered_row
from leastwise.wording import listed, quoted

T = TypeVar("T")

BLOCK_CELLS = 1000 << 10  # Numbers in a block: within the cache, yet enough that threads seldom wait for the GIL.
BLOCK_ROWS = (2048, 65_536)  # The least and the most.
_PEEK_ROWS = 400


def select(table: Table, needs: Iterable[Need], like: Mapping[str, Column] | None = None) -> Source:
    """Read the needed columns of `table`. `like` gives the columns of a fit, whose formats are then assumed."""
    wanted = dict.fromkeys(needs)
    unique = [need for need in wanted if not (need.role == "auto" and Need(need.name, "number") in wanted)]
    like = like or {}
    if table.options.missing_in and not table.options.keep_rows:
        _require_gap_columns(table, [need.name for need in unique])
    scan = table.scan(unique, Store(), next((column.decimal for column in like.values() if column.decimal), None))
    settler = Settler(scan.survey.columns, table.options, scan.place, scan.mark, scan.doubts_points)
    decoders = {need: settler.decoder(need, like.get(need.name)) for need in unique if need.role != "cells"}
    scan.notes += settler.all_notes()
    scan.units = settler.currencies | scan.units
    return Source(table, scan, decoders)


def _require_gap_columns(table: Table, used: list[str]) -> None:
    """Each column that `missing` names must exist, and must not pass for another one."""
    header, stated = table.header_for(used), table.options.missing_in
    for key in stated:
        position = header.find(key)
        for name in used:
            if name not in stated and loosely(name) == loosely(key) and header.find(name) != position:
                raise LeastwiseError(
                    f"missing= names {quoted(key)}, which is too like {quoted(name)}. Give words for both."
                )


class Source:
    def __init__(self, table: Table, scan: Scan, decoders: dict[Need, Decoder]) -> None:
        self.table, self.scan = table, scan
        columns = [(need.name, decoder.column) for need, decoder in decoders.items()]
        self.numbers = {name: column for name, column in columns if column.kind != "levels"}
        self.levels = {name: column for name, column in columns if column.kind == "levels"}
        self.reader = _Reader(decoders, list(accumulate(scan.survey.sizes, initial=0)))
        self.size = self.reader.starts[-1]
        self.pieces = [(number, piece) for number, piece in enumerate(scan.pieces) if scan.survey.sizes[number]]

    @property
    def remote(self) -> bool:
        return self.scan.runner is not run_here

    def widened(self, needs: Iterable[Need]) -> Source:
        """The same rows with more columns."""
        source = select(self.table, [*self.scan.survey.columns, *needs])
        if source.size != self.size:
            raise RowsUnavailableError("The data changed after the fit. Fit again on data that holds still.")
        return source

    def holding(self, block: Block, index: Any = None) -> Source:
        """A source of the same columns with only these rows, in memory and apart from the table."""
        survey = replace(self.scan.survey, sizes=(block.size,))
        scan = replace(self.scan, pieces=[[block]], survey=survey, place=numbered_row, runner=run_here, notes=[])
        return Source(_Detached(index), scan, self.reader.decoders)

    @property
    def threaded(self) -> bool:
        """A small file has two pieces, its last row being one, and is no work for threads."""
        return len(self.pieces) > 1 and self.size > BLOCK_ROWS[0]

    def reduce(self, summarise: Callable[[Block], T], width: int) -> T:
        """Summarise every block and merge the summaries in row order. `width` is the numbers worked on per row."""
        blocks = self.reader.blocks
        run = self.scan.runner if self.remote or self.threaded else run_in_turn
        with self.placing_errors():
            summary: T = run(lambda at, piece: merge_all(map(summarise, blocks(at, piece, width))), self.pieces)
        return summary

    def peek(self, summarise: Callable[[Block], T]) -> T:
        """Like `reduce`, over a few hundred rows from the start, middle and end."""
        reader, count = self.reader, len(self.pieces)

        def work(number: int, piece: Piece) -> T:
            block = next(reader.batches(number, piece))
            return summarise(block[:: -(-block.size // _PEEK_ROWS) | 1])

        some = [self.pieces[position] for position in sorted({0, count // 2, count - 1})]
        with self.placing_errors():
            summary: T = (self.scan.runner if self.remote else run_in_turn)(work, some)
        return summary

    def each(self, work: Callable[[Block], T], width: int) -> Iterator[T]:
        """The result of `work` on every block, in row order."""
        blocks = (block for piece in self.pieces for block in self.reader.blocks(*piece, width))
        with self.placing_errors():
            yield from (in_parallel if self.size > BLOCK_ROWS[0] else map)(work, blocks)

    def whole(self) -> Block:
        """All the rows in one block, for a source that is known to be small."""
        return Block.stacked(list(self.each(lambda block: block, 1)))

    def level_numbers(self, name: str) -> Array:
        """For a column that was read both as labels and as numbers, the number of each label."""
        levels = self.levels[name].levels
        return Decoder(self.numbers[name])(Coded(np.arange(len(levels)), to_arrow(levels)))

    def row_names(self, positions: Array) -> list[Any]:
        """What `exclude` calls these rows: their labels in a pandas frame, and otherwise their positions."""
        return list((positions if self.table.index is None else self.table.index[positions]).tolist())

    def positions_of(self, rows: Sequence[Any]) -> Array:
        index = self.table.index
        if any(isinstance(row, bool | np.bool_) for row in rows):
            raise LeastwiseError("exclude lists rows, and takes no mask. For a pandas frame, pass frame.index[mask].")
        if index is None:
            found = [[row] if isinstance(row, int | np.integer) and 0 <= row < self.size else [-1] for row in rows]
        elif index.is_unique:
            found = index.get_indexer(list(rows))[:, None].tolist()
        else:
            found = [index.get_indexer_for([row]).tolist() for row in rows]
        if unknown := [repr(row) for row, at in zip(rows, found) if at == [-1]]:
            naming = f"positions from 0 to {self.size - 1:,}" if index is None else "labels of the frame's index"
            raise LeastwiseError(f"exclude names no row of the data with {listed(unknown)}. It takes {naming}.")
        if shared := [repr(row) for row, at in zip(rows, found) if len(at) > 1]:
            raise LeastwiseError(
                f"Several rows have the label {listed(shared)}. Call reset_index() on the frame first."
            )
        return np.unique(np.array(found, dtype=np.int64))

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise LeastwiseError(error.message.replace("@row", self.scan.place(error.position), 1)) from None


class _Detached(Table):
    def __init__(self, index: Any) -> None:
        self.index = index

    def header_for(self, known: Sequence[str]) -> NoReturn:
        raise RowsUnavailableError("This copy of the result holds only the columns that the model uses. Fit it again.")

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> NoReturn:
        self.header_for([])


@dataclass(frozen=True)
class _Reader:
    """The part of a source that travels to a cluster's workers."""

    decoders: dict[Need, Decoder]
    starts: list[int]

    def batches(self, number: int, piece: Piece) -> Iterator[Block]:
        start = self.starts[number]
        for batch in piece:
            if isinstance(batch, Block):
                block = batch
            else:
                block = Block(start, batch.size)
                for need, raw in batch.arrays.items():
                    if decoder := self.decoders.get(need):
                        (block.numbers if decoder.codes is None else block.codes)[need.name] = decoder(raw)
                    else:
                        block.cells[need.name] = raw
                if isinstance(piece, list):  # It stays in memory, so decode it only once.
                    piece[0] = block
            start += block.size
            if block.size:
                yield block
        if start != self.starts[number + 1]:
            raise RowsUnavailableError(
                "The data changed between two passes over it. Fit again on data that holds still."
            )

    def blocks(self, number: int, piece: Piece, width: int) -> Iterator[Block]:
        most = min(max(BLOCK_CELLS // width, BLOCK_ROWS[0]), BLOCK_ROWS[1])
        for whole in self.batches(number, piece):
            size = -(-whole.size // -(-whole.size // most))
            yield from [whole] if size == whole.size else (whole[at : at + size] for at in range(0, whole.size, size))
