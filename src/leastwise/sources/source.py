"""Typed columns of a table, handed out in blocks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from leastwise.errors import DataChangedError, LeastwiseError, RowError, RowsUnavailableError
from leastwise.parallel import in_parallel, merge_all, run_here, run_in_turn
from leastwise.sources.cells.arrays import Coded, to_arrow
from leastwise.sources.cells.decoding import Decoder
from leastwise.sources.cells.evidence import Survey
from leastwise.sources.cells.settle import Settler
from leastwise.sources.cells.spelling import loosely, plain_float
from leastwise.sources.checksums import Checksums, confirm, summed
from leastwise.sources.columns import Array, Block, Column, Need
from leastwise.sources.mending import Mending
from leastwise.sources.store import Store
from leastwise.sources.table import Piece, Scan, Table, numbered_row
from leastwise.wording import listed, quoted

T = TypeVar("T")

BLOCK_CELLS = 1000 << 10  # Numbers in a block: within the cache, yet enough that threads seldom wait for the GIL.
_FEWEST_SKIMMED = 12  # Pieces.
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
    settler = Settler(scan.survey.columns, table.options, scan.place, scan.mark, scan.doubts_points, scan.units)
    decoders = {need: settler.decoder(need, like.get(need.name)) for need in unique if need.role != "cells"}
    scan.notes += settler.all_notes()
    scan.borrowed &= not table.options.keep_rows  # Rows to predict are read once.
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
        self.mending = Mending()
        self._describe({need: decoder.column for need, decoder in decoders.items()})
        self.reader = _Reader(decoders, list(accumulate(scan.survey.sizes, initial=0)), scan.borrowed)
        self.checksums: Checksums = {}
        self.names_rows = table.index is not None  # Whether rows go by the labels of an index.
        self.size = self.reader.starts[-1]
        self.pieces = [(number, piece) for number, piece in enumerate(scan.pieces) if scan.survey.sizes[number]]

    def _describe(self, columns: dict[Need, Column]) -> None:
        self.columns = columns
        self.numbers = {need.name: column for need, column in columns.items() if column.kind != "levels"}
        self.categorical = {need.name: column for need, column in columns.items() if column.kind == "levels"}

    def mended(self, mending: Mending) -> Source:
        if not mending:
            return self
        source, (columns, mend) = copy.copy(self), mending.applied(self.columns)
        source.mending, source.reader, source.checksums = mending, replace(self.reader, mend=mend), {}
        source._describe(columns)
        return source

    def _copied(self, scan: Scan, index: Any, columns: Mapping[Need, Column]) -> Source:
        """Over blocks that came from this one, and so need no decoding or mending."""
        source = Source(_Detached(index), scan, {need: Decoder(column) for need, column in columns.items()})
        source.mending = self.mending
        return source

    @property
    def remote(self) -> bool:
        return self.scan.runner is not run_here

    def widened(self, needs: Iterable[Need]) -> Source:
        """The same rows with more columns."""
        source = select(self.table, [*self.scan.survey.columns, *needs]).mended(self.mending)
        if source.size != self.size or any(
            source.categorical[name].levels != own.levels for name, own in self.categorical.items()
        ):
            raise DataChangedError
        if self.remote:  # Its pieces are the same.
            source.checksums.update(self.checksums)
        elif not self.table.paths:
            confirm(self._whole_checksums(), source._whole_checksums())
        return source

    def _whole_checksums(self) -> Checksums:
        found: Checksums = {}
        for _ in summed(self.each(lambda block: block, 1), 0, found):
            pass
        return found

    def holding(self, block: Block, index: Any = None) -> Source:
        """A source of the same columns with only these rows, in memory and apart from the table."""
        scan = Scan([[block]], Survey((block.size,), {}), numbered_row, labelled_values=self.scan.labelled_values)
        return self._copied(scan, index, self.columns)

    def part(self, block: Block, positions: Array, index: Any = None) -> Source:
        """`holding` for the rows at these positions, which its errors name as this source would."""
        source, place = self.holding(block, index), self.scan.place
        source.scan = replace(source.scan, place=lambda at: place(int(positions[at])))
        return source

    def portable(self) -> Source:
        """All the rows in memory, without the categories and index levels that a frame inherits from a larger one."""
        block, columns = self.whole(), {}
        for need, column in self.columns.items():
            if column.levels:
                counts = np.bincount(block.codes[need.name].astype(np.intp) + 1, minlength=len(column.levels) + 1)[1:]
                column = replace(
                    column, levels=tuple(name if count else "" for name, count in zip(column.levels, counts))
                )
            columns[need] = column
        used = {need.name: {*column.levels} for need, column in columns.items() if column.levels}
        scan = self.holding(block).scan
        labels = {
            name: {label: own[label] for label in used.get(name, set()) & own.keys()}
            for name, own in scan.labelled_values.items()
        }
        return self._copied(replace(scan, labelled_values=labels), _own_labels(self.table.index), columns)

    @property
    def has_own_labels(self) -> bool:
        """Whether the rows' labels say anything that their positions do not."""
        index = self.table.index
        return index is not None and not (index.dtype.kind in "iu" and np.array_equal(index, np.arange(self.size)))

    def anonymous(self) -> Source:
        """The same rows, named by position alone, for what is made to be shared."""
        source = copy.copy(self)
        source.names_rows, source.scan = False, replace(self.scan, place=numbered_row)
        return source

    @property
    def threaded(self) -> bool:
        """A small file has two pieces, its last row being one, and is no work for threads."""
        return len(self.pieces) > 1 and self.size > BLOCK_ROWS[0]

    def reduce(self, summarise: Callable[[Block], T], width: int, checked: bool = True) -> T:
        """Summarise every block and merge the summaries in row order. `width` is the numbers worked on per row.

        Unless it is `checked` for changes in the data, no answer may rest on it.
        """
        reader, run = self.reader, self.scan.runner if self.remote or self.threaded else run_in_turn

        def work(number: int, piece: Piece) -> tuple[T, Checksums]:
            found: Checksums = {}
            return merge_all(map(summarise, reader.blocks(number, piece, width, found if checked else None))), found

        with self.placing_errors():
            summary, found = run(work, self.pieces) or (None, {})
        if checked:
            confirm(self.checksums, found)
        return cast(T, summary)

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

    @property
    def is_at_hand(self) -> bool:
        """Whether a pass costs little beyond its arithmetic."""
        return not self.remote and not self.table.paths

    def skim(self, summarise: Callable[[Block], T], step: int) -> T:
        """Like `reduce`, over about one row in `step`. It does not look for changes, so no answer may rest on it."""
        # Where reading is most of the cost, whole pieces are passed over.
        reader, stride = self.reader, 1 if self.is_at_hand else max(min(step, len(self.pieces) // _FEWEST_SKIMMED), 1)
        step = step // stride | 1

        def work(number: int, piece: Piece) -> Any:
            return merge_all(summarise(block[::step]) for block in reader.batches(number, piece))

        with self.placing_errors():
            summary: T = self.scan.runner(work, self.pieces[::stride])
        return summary

    def each(self, work: Callable[[Block], T], width: int) -> Iterator[T]:
        """The result of `work` on every block, in row order."""
        found: Checksums = {}
        blocks = (block for piece in self.pieces for block in self.reader.blocks(*piece, width, found))
        with self.placing_errors():
            yield from (in_parallel if self.size > BLOCK_ROWS[0] else map)(work, blocks)
        confirm(self.checksums, found)

    def whole(self) -> Block:
        """All the rows in one block, for a source that is known to be small."""
        return Block.stacked(list(self.each(lambda block: block, 1)))

    def level_numbers(self, name: str) -> Array:
        """For a column that was read both as levels and as numbers, the number of each level."""
        levels = self.categorical[name].levels
        if values := self.scan.labelled_values.get(name):
            return np.array([values.get(level, plain_float(level)) for level in levels], float)
        return Decoder(self.numbers[name])(Coded(np.arange(len(levels)), to_arrow(levels)))

    def row_names(self, positions: Array) -> list[Any]:
        """What `exclude` calls these rows: their labels in a pandas frame, and otherwise their positions."""
        return list((self.table.index[positions] if self.names_rows else positions).tolist())

    def exclusion(self, positions: Array) -> str:
        """What to give `exclude` to leave these rows out."""
        names = self.row_names(positions)
        return f"data.index[{names}]" if self.has_own_labels and not self.names_rows else str(names)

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


def _own_labels(index: Any) -> Any:
    if index is None or (isinstance(index.dtype, np.dtype) and index.nlevels == 1):
        return index
    import pandas

    return pandas.Index(index.tolist()).set_names(index.names)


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
    borrowed: bool
    mend: Callable[[Block], Block] | None = None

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
                yield self.mend(block) if self.mend else block
        if start != self.starts[number + 1]:
            raise DataChangedError

    def blocks(self, number: int, piece: Piece, width: int, found: Checksums | None) -> Iterator[Block]:
        """Puts the checksums of a piece that could have changed into `found`."""
        blocks = self._cut(number, piece, width)
        return summed(blocks, number, found) if self.borrowed and found is not None else blocks

    def _cut(self, number: int, piece: Piece, width: int) -> Iterator[Block]:
        most = min(max(BLOCK_CELLS // width, BLOCK_ROWS[0]), BLOCK_ROWS[1])
        for whole in self.batches(number, piece):
            size = -(-whole.size // -(-whole.size // most))
            yield from [whole] if size == whole.size else (whole[at : at + size] for at in range(0, whole.size, size))
