"""Keep what was read once for later passes: in memory up to a budget, and past it in a temporary file."""

import mmap
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from leastwise.errors import LeastwiseError
from leastwise.sources.cells.arrays import Batch, Coded

MEMORY_BUDGET = 48 << 20
_ALIGNMENT = 64


class Store:
    """The file has no name, so nothing else can write to it and it goes however the process ends.

    It holds bare numbers and Arrow streams. How they fit together stays in memory.
    """

    def __init__(self) -> None:
        self.lock, self.held = threading.Lock(), 0
        self.file: IO[bytes] | None = None

    def has_room(self, size: int) -> bool:
        return self.held + size <= MEMORY_BUDGET

    def keep(self, value: Any) -> Iterable[Any]:
        """Something that gives `value`, a `Batch` or an Arrow table, each time it is iterated."""
        sizes: list[int] = []
        _with_arrays(value, lambda array: sizes.append(array.nbytes))
        with self.lock:
            self.held += sum(sizes)
            if self.held <= MEMORY_BUDGET:
                return [value]
            with writing_temporary():
                file = self.file = self.file or temporary_file(self)
                start = file.tell()
                outline = _with_arrays(value, lambda array: _write(array, file, start))
                file.flush()
                return _Spilled(self, start, file.tell() - start, outline)


def _with_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with each array in it changed."""
    if isinstance(value, Batch):
        return value._replace(arrays={need: _with_arrays(raw, change) for need, raw in value.arrays.items()})
    if isinstance(value, Coded):
        return replace(value, codes=change(value.codes), values=change(value.values))
    return change(value)


def _write(array: Any, file: IO[bytes], origin: int) -> Callable[[memoryview], Any]:
    """Gives what finds the array again, in the bytes from `origin` on."""
    if isinstance(array, np.ndarray):
        data, dtype = np.ascontiguousarray(array).view(np.uint8).data, array.dtype
    else:
        whole, sink, dtype = isinstance(array, pa.Table), pa.BufferOutputStream(), None
        table = array if whole else pa.Table.from_arrays([array], [""])
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        data = memoryview(sink.getvalue())
    span = slice(file.tell() - origin, file.tell() - origin + len(data))
    file.writelines([data, bytes(-len(data) % _ALIGNMENT)])

    def find(stored: memoryview) -> Any:
        if dtype is not None:
            return np.frombuffer(stored[span], dtype)
        table = pa.ipc.open_stream(stored[span]).read_all()
        return table if whole else table.column(0).combine_chunks()

    return find


@dataclass(frozen=True)
class _Spilled:
    store: Store
    start: int
    size: int
    outline: Any

    def __iter__(self) -> Iterator[Any]:
        assert self.store.file is not None
        stored = read_at(self.store.file, self.start, self.size)
        yield _with_arrays(self.outline, lambda find: find(stored))


def read_at(file: IO[bytes], start: int, size: int) -> memoryview:
    """By position, since threads and forked processes all share the file's one offset."""
    if not size:
        return memoryview(b"")
    skipped = start % mmap.ALLOCATIONGRANULARITY
    mapped = mmap.mmap(file.fileno(), skipped + size, access=mmap.ACCESS_READ, offset=start - skipped)
    return memoryview(mapped)[skipped:]


def temporary_file(owner: object) -> IO[bytes]:
    """A nameless file that lasts as long as `owner`."""
    file = tempfile.TemporaryFile(prefix="leastwise-")  # noqa: SIM115

    def close() -> None:
        with suppress(OSError):  # On a full disk, the last flush fails too.
            file.close()

    weakref.finalize(owner, close)
    return file


@contextmanager
def writing_temporary() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LeastwiseError(
            f"The data is too large to hold in memory, and a temporary file for it could not be written: "
            f"{error.strerror or error}. Free some disk space, or point TMPDIR at a disk that has some."
        ) from None
