"""Dask: its frames as one more table, and its scheduler as a runner of pieces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from leastwise.errors import LeastwiseError
from leastwise.parallel import merge_all
from leastwise.sources.cells.arrays import Batch, standardise
from leastwise.sources.columns import Need, ReadOptions
from leastwise.sources.formats.memory import from_pandas
from leastwise.sources.header import Header
from leastwise.sources.store import Store
from leastwise.sources.table import Scan, Table
from leastwise.wording import quoted

try:
    import dask
except ImportError:
    raise LeastwiseError("A cluster needs Dask. Install leastwise with its `dask` extra.") from None

_FAN_IN = 8


def run_on_dask(work: Callable[[int, Any], Any], pieces: Sequence[tuple[int, Any]], client: Any = None) -> Any:
    """The summaries are merged on the workers, as a tree that keeps their order."""
    shared = dask.delayed([work], traverse=False)  # Sent once, not once for each piece.
    results = [dask.delayed(_apply)(shared, number, _opaque(piece)) for number, piece in pieces]
    while len(results) > 1:
        results = [dask.delayed(merge_all)(results[at : at + _FAN_IN]) for at in range(0, len(results), _FAN_IN)]
    return results[0].compute(scheduler=client) if results else None


def _apply(work: list[Callable[[int, Any], Any]], number: int, piece: Any) -> Any:
    return work[0](number, piece)


def _opaque(piece: Any) -> Any:
    return piece if dask.is_dask_collection(piece) else dask.delayed(piece, traverse=False)


def run_at(address: str, work: Callable[[int, Any], Any], pieces: Sequence[tuple[int, Any]]) -> Any:
    """Connects for one pass, so that nothing outlives the cluster."""
    from distributed import Client

    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise LeastwiseError(
            f"No Dask scheduler answers at {quoted(address, 200)}: {error}. Check the address."
        ) from None
    with client:
        return run_on_dask(work, pieces, client)


class DaskTable(Table):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self.frame, self.options = frame.copy(), options
        self.header = Header([str(label) for label in frame.columns])

    def scan(self, needs: Sequence[Need], store: Store, mark: str | None) -> Scan:
        labels = {need: self.frame.columns[self.header.find(need.name)] for need in needs}
        used = self.frame[list(dict.fromkeys(labels.values()))]
        # Each partition finds its own order for categories that nobody declared.
        declared = {
            need for need, label in labels.items() if used.dtypes[label] == "category" and used[label].cat.known
        }
        build = dask.delayed(partial(Partition, labels=labels, declared=declared))
        return self.scan_in_place([build(partition) for partition in used.to_delayed()], run_on_dask)


@dataclass(frozen=True)
class Partition:
    frame: Any
    labels: dict[Need, Any]
    declared: set[Need]

    def __iter__(self) -> Iterator[Batch]:
        arrays = {need: from_pandas(self.frame[label], need) for need, label in self.labels.items()}
        yield Batch(len(self.frame), {need: standardise(arrays[need], need, need in self.declared) for need in arrays})


def lazy_frame(build: Callable[[int, Any], Any], pieces: Sequence[tuple[int, Any]], columns: dict[str, Any]) -> Any:
    """A Dask frame whose partitions are `build(number, piece)`."""
    import dask.dataframe

    shared = dask.delayed([build], traverse=False)
    parts = [dask.delayed(_apply)(shared, number, _opaque(piece)) for number, piece in pieces]
    return dask.dataframe.from_delayed(parts, meta=columns, verify_meta=False)
