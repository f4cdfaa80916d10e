"""Write a file whole or not at all, and keep users' text from running in a spreadsheet."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from leastwise.errors import LeastwiseError
from leastwise.sources.files import local_path as local_path
from leastwise.wording import listed, quoted

# A spreadsheet runs a cell that starts so, unless it is just a number.
_RUNS = r"^\s*[=+@-]|^[\t\r]"
_NUMBER = r"^\s*(?:[+-]\p{Sc}?[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?%?|[+-][.,][0-9]+|-)\s*$"

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")


def format_of(path: str | os.PathLike[str], suffixes: Sequence[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise LeastwiseError(
            f"Cannot tell the format of {quoted(path, 200)}. End its name in {listed(suffixes, 6, 'or')}."
        )
    return suffix


def refuse_overwriting(path: str | os.PathLike[str], inputs: Iterable[Path]) -> None:
    path = os.path.expanduser(path)
    if os.path.exists(path) and any(other.exists() and other.samefile(path) for other in inputs):
        raise LeastwiseError(f"Writing {quoted(path, 200)} would overwrite the input. Choose another name.")


@contextmanager
def replacing(path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Gives a temporary path to write, which takes the place of `path` only on success."""
    refuse_overwriting(path, inputs)
    target = local_path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise LeastwiseError(f"{quoted(path, 200)} is a folder or a device. Give the name of a file.")
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise LeastwiseError(
            f"Cannot write {quoted(path, 200)}: {error.strerror or error}. Check the folder and the free space."
        ) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def inert(texts: Any) -> Any:
    """Arrow strings, with an apostrophe before any that a spreadsheet would run as a formula."""
    with suppress(pa.ArrowInvalid):  # A column of plain numbers is safe, and far quicker to tell so.
        for part in (texts[:20], texts):
            part.cast(pa.float64())
        return texts
    risky = pc.and_not(pc.match_substring_regex(texts, _RUNS), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts) if pc.any(risky).as_py() else texts
