"""`read`: data with its options stated outright."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from leastwise.errors import LeastwiseError, require_choice
from leastwise.sources import DataFile, ReadOptions


def read(
    path: Any,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    header: int | Sequence[str] | None = None,
    start: int | None = None,
    totals: bool | None = None,
    missing: Iterable[object] | Mapping[str, Iterable[object]] | None = None,
    scheduler: str | None = None,
) -> DataFile:
    """A file or a frame as `data`, with what is otherwise settled from its contents stated outright.

    `sheet` is a name, or a position from 0. `header` is the header's line, from 1, or the names for a file
    that has none. `start` is the first line of data. `totals` says whether the last row holds totals. `missing`
    replaces the words and codes that stand for a missing value: everywhere, or as a dict for some columns alone.
    `scheduler` is the address of a Dask cluster whose workers read the file.
    """
    require_choice("decimal", decimal, (None, ".", ","))
    require_choice("dayfirst", dayfirst, (None, True, False))
    require_choice("totals", totals, (None, True, False))
    _require_encoding(encoding)
    if start is not None and type(start) is not int:
        raise LeastwiseError(f"start is the line where the data starts, counting from 1, not {start!r}.")
    everywhere, by_column = (None, missing) if isinstance(missing, Mapping) else (missing, {})
    options = ReadOptions(
        sheet=sheet,
        encoding=encoding,
        delimiter=_delimiter(delimiter),
        decimal=decimal,
        dayfirst=dayfirst,
        header=_header(header),
        start=start,
        totals=totals,
        missing=None if everywhere is None else _words(everywhere),
        missing_in={str(name): _words(words) for name, words in by_column.items()},
        scheduler=scheduler,
    )
    return DataFile(path, options)


def _require_encoding(encoding: Any) -> None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise LeastwiseError(
            f"There is no text encoding {encoding!r}. Common ones are 'utf-8', 'cp1252' and 'utf-16'."
        ) from None


def _delimiter(given: Any) -> str | None:
    if given in ("\\t", "tab"):
        return "\t"
    if given is None or (isinstance(given, str) and len(given) == 1 and given.isascii() and given not in '"\r\n\0'):
        return given
    raise LeastwiseError(f"delimiter must be one plain character, such as ';', not {given!r}.")


def _header(given: Any) -> int | tuple[str, ...] | None:
    if given is None or type(given) is int:
        return given
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise LeastwiseError(
            f"header is a line number from 1, or a list of names for a file without one, not {given!r}."
        )
    return tuple(map(str, given))


def _words(given: Any) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(str(word).strip() for word in (given if several else [given]))
