"""A local file, or standard input, that can be opened again for each pass."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from leastwise.errors import LeastwiseError, RowsUnavailableError
from leastwise.sources.store import read_at, temporary_file, writing_temporary
from leastwise.wording import quoted

_UNPACKERS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}


def local_path(path: str | os.PathLike[str]) -> Path:
    """Absolute, with ~ for a home folder. `Path.expanduser` would fail on a name that only starts with one."""
    return Path(os.path.abspath(os.path.expanduser(path)))


class _Cursor(io.RawIOBase):
    """A reader with a position of its own in a shared file."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size, self.position = file, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = (0, self.position, self.size)[whence] + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self.size - self.position), 0)
        buffer[:count] = read_at(self.file, self.position, count)
        self.position += count
        return count


class File:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)
        self.name = "standard input" if path == "-" else quoted(self.path.name, 200)
        self.copy: IO[bytes] | None = None
        try:
            if path == "-":
                self._keep_copy(sys.stdin.buffer if sys.stdin else io.BytesIO())
            elif not self.path.is_file():  # A pipe, such as a shell's <(...), or nothing at all.
                with self.path.open("rb") as pipe:
                    self._keep_copy(pipe)
            self.size, self.stamp = self._status()
        except (OSError, ValueError) as error:
            if isinstance(error, LeastwiseError):
                raise
            raise LeastwiseError(
                f"Cannot read {quoted(path, 200)}: {getattr(error, 'strerror', error)}. Give the path of a local file."
            ) from None
        with self.open(unpack=False) as file:
            self.magic = file.read(16)
        self.unpacker = next((unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, self.magic)), None)
        if self.unpacker:
            with self.open() as file:
                self.magic = file.read(16)
        if not self.magic:
            raise LeastwiseError(f"There is nothing in {self.name}. Give a table with a header and rows.")

    def _keep_copy(self, stream: IO[bytes]) -> None:
        with writing_temporary():
            self.copy = temporary_file(self)
            shutil.copyfileobj(stream, self.copy)
            self.copy.flush()

    def _status(self) -> tuple[int, int]:
        status = os.fstat(self.copy.fileno()) if self.copy else self.path.stat()
        return status.st_size, status.st_mtime_ns

    def require_unchanged(self) -> None:
        try:
            unchanged = self._status() == (self.size, self.stamp)
        except OSError:
            unchanged = False
        if not unchanged:
            raise RowsUnavailableError(
                f"The file {self.name} changed or went missing after it was first read. Fit again once it holds still."
            )

    @contextmanager
    def open(self, unpack: bool = True) -> Iterator[IO[bytes]]:
        self.require_unchanged()
        with ExitStack() as stack:
            try:
                file: Any = io.BufferedReader(_Cursor(self.copy, self.size)) if self.copy else self.path.open("rb")
                stack.enter_context(file)
                yield stack.enter_context(self.unpacker(file)) if unpack and self.unpacker else file
            except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
                self.require_unchanged()
                cause = "it is cut off" if isinstance(error, EOFError) else getattr(error, "strerror", None) or error
                raise LeastwiseError(f"Cannot read {self.name}: {cause}. Get a whole, readable copy of it.") from None
        self.require_unchanged()

    def seekable(self) -> Any:
        """The contents for a library that seeks about in them: the path if it serves, or else the bytes."""
        self.require_unchanged()
        if not self.copy and not self.unpacker:
            return str(self.path)
        with self.open() as file:
            return io.BytesIO(file.read())
