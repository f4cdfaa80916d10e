"""What every reader provides: column names, and a scan of the needed columns into pieces."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from leastwise.errors import Note
from leastwise.parallel import Runner, in_parallel, merge_all, run_here
from leastwise.sources.cells.arrays import Batch
from leastwise.sources.cells.evidence import Survey, examine
from leastwise.sources.columns import Array, Need, ReadOptions
from leastwise.sources.header import Header
from leastwise.sources.store import Store


def survey_of(batch: Batch, options: ReadOptions, totals: bool = False) -> Survey:
    found = {need: examine(raw, need, options.missing_for(need.name)) for need, raw in batch.arrays.items()}
    for need, raw in batch.arrays.items() if totals else ():
        if isinstance(raw, np.ndarray) and raw.dtype.kind == "f":
            found[need] = replace(found[need], total=finite_sum(raw))
    return Survey((batch.size,), found, batch.skipped)


def finite_sum(values: Array) -> float:
    with np.errstate(all="ignore"):
        return float(total if np.isfinite(total := values.sum()) else values[np.isfinite(values)].sum())


class Piece(Protocol):
    """A run of rows that one thread or worker reads, as often as needed."""

    def __iter__(self) -> Iterator[Batch]: ...


@dataclass
class Scan:
    pieces: list[Any]
    survey: Survey
    place: Callable[[int], str]  # Where a person would find the row at this position.
    notes: list[Note] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    labelled_values: dict[str, dict[str, Any]] = field(default_factory=dict)  # What each value label stands for.
    sheet: str | None = None  # The name of the one that was read.
    mark: str | None = None
    doubts_points: bool = False
    dialect: tuple[str, str] | None = None  # The delimiter and the decimal mark, if every cell is text.
    borrowed: bool = False  # Whether the pieces can still change, so that each pass must check them.
    runner: Runner = run_here


class Table(ABC):
    options: ReadOptions
    index: Any = None  # The rows' own labels, as a pandas index. Otherwise rows go by position, from 0.
    may_have_totals = False  # Then a scan adds up its columns while they are at hand.
    paths: Sequence[Path] = ()  # The files that it reads.

    header: Header

    def header_for(self, known: Sequence[str]) -> Header:
        """In a file laid out by hand, the header is the first row that holds the `known` columns."""
        return self.header

    def columns(self, known: Sequence[str]) -> list[str]:
        """Every column, each under a name that finds it even if its own is blank or repeated."""
        return self.header_for(known).handles

    def names(self, known: Sequence[str]) -> list[str]:
        """The columns, spelled as in `known` where they match. Refuses a known one that is not there."""
        header = self.header_for(known)
        spelling = {header.find(name): name for name in known}
        return [spelling.get(position, name) for position, name in enumerate(header.names) if name]

    @abstractmethod
    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        """Read the needed columns, into `store` if need be. `mark` is the decimal mark to assume if none shows."""

    def scan_stored(
        self, store: Store, read: Callable[[Any], Batch], chunks: Iterable[Any], total: int | None = None
    ) -> Scan:
        """Read each chunk in parallel, and keep its batch for later passes."""
        pieces, survey = [], None

        def work(chunk: Any) -> tuple[Piece, Survey]:
            batch = read(chunk)
            return store.keep(batch), survey_of(batch, self.options, self.may_have_totals)

        for piece, found in in_parallel(work, chunks, total):
            pieces.append(piece)
            survey = merge_all([survey, found])
        assert survey is not None, "every reader gives at least an empty chunk"
        return Scan(pieces, survey, numbered_row)

    def scan_in_place(self, pieces: list[Any], runner: Runner) -> Scan:
        """Survey pieces that can be read again from where they are."""
        options = self.options

        def work(_: int, piece: Piece) -> Survey:
            found: Survey = merge_all(survey_of(batch, options) for batch in piece)
            return replace(found, sizes=(sum(found.sizes),))

        return Scan(pieces, runner(work, list(enumerate(pieces))), numbered_row, borrowed=True, runner=runner)


def numbered_row(position: int) -> str:
    return f"row {position} (counting from 0)"
