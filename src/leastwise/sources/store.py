"""Keep what was read once for later passes: in memory up to a budget, and past it in a temporary file."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from leastwise.errors import LeastwiseError

MEMORY_BUDGET = 48 << 20


class Store:
    """The file has no name, so nothing else can write to it and it goes however the process ends."""

    def __init__(self) -> None:
        self.lock, self.held, self.end = threading.Lock(), 0, 0
        self.file: IO[bytes] | None = None

    def has_room(self, size: int) -> bool:
        return self.held + size <= MEMORY_BUDGET

    def keep(self, value: Any) -> Iterable[Any]:
        """Something that gives `value` each time it is iterated."""
        buffers: list[pickle.PickleBuffer] = []
        buffers.append(pickle.PickleBuffer(pickle.dumps(value, 5, buffer_callback=buffers.append)))
        sizes = [buffer.raw().nbytes for buffer in buffers]
        with self.lock:
            self.held += sum(sizes)
            if self.held <= MEMORY_BUDGET:
                return [value]
            with writing_temporary():
                self.file = self.file or temporary_file(self)
                start = self.file.seek(self.end)
                self.file.writelines(buffer.raw() for buffer in buffers)
                self.file.flush()
                self.end = self.file.tell()
        return _Spilled(self, start, sizes)


@dataclass(frozen=True)
class _Spilled:
    store: Store
    start: int
    sizes: list[int]

    def __iter__(self) -> Iterator[Any]:
        buffers = [np.empty(size, np.uint8) for size in self.sizes]
        file: Any = self.store.file
        with self.store.lock:
            file.seek(self.start)
            for buffer in buffers:
                file.readinto(buffer)
        yield pickle.loads(buffers[-1].data, buffers=buffers[:-1])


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
