"""Find the Parquet files in a folder, and account for everything else that is in it."""

import os
from collections.abc import Iterator
from pathlib import Path

from leastwise.errors import LeastwiseError, Note
from leastwise.wording import counted, listed, quoted

# What marks a table whose folder also keeps the files of deleted and replaced rows, and a reader that minds that.
_VERSIONED = {
    "_delta_log": ("a Delta", "polars.scan_delta(path)"),
    "metadata/[v0-9][0-9]*.metadata.json*": ("an Iceberg", "polars.scan_iceberg(table)"),
    ".hoodie*": ("a Hudi", "the hudi package, through pyarrow.Table.from_batches(table.read_snapshot())"),
    "_spark_metadata": ("a Spark streaming", "Spark's own, through toArrow()"),
}
_BOOKKEEPING = ("_metadata", "_common_metadata", "_temporary", "__MACOSX")
_LEFTOVERS = (".bak", ".tmp", ".old", ".orig", ".part", ".partial", ".swp", ".crdownload", "~")


def parquet_files(folder: Path) -> tuple[list[Path], list[Note]]:
    """Known by their contents, whatever their names. Links are followed, and each file is taken once."""
    taken: dict[Path, Path] = {}
    skipped = []
    try:
        for path in sorted(_files(folder, ()), key=lambda path: path.resolve() != path):
            hidden = any(part[0] in "._" and "=" not in part for part in path.relative_to(folder).parts)
            if hidden and not (path.is_file() and _is_parquet(path, by_name=False)):
                continue
            unwanted = hidden or path.name.lower().endswith(_LEFTOVERS)
            if not unwanted and _is_parquet(path, by_name=True) and path.resolve() not in taken:
                taken[path.resolve()] = path
            elif path.stat().st_size:
                skipped.append(quoted(path.relative_to(folder), 100))
    except OSError as error:
        raise LeastwiseError(
            f"Cannot read {quoted(error.filename, 200)}: {error.strerror}. Mend or remove it, or give a list of files."
        ) from None
    if not taken:
        raise LeastwiseError(
            f"The folder {quoted(folder, 200)} holds no Parquet files. Give a file, or a list of files."
        )
    note = Note(
        f"Skipped {counted(len(skipped), 'file')} in {quoted(folder.name, 200)} as hidden, left over, repeated "
        f"or not Parquet: {listed(sorted(skipped))}. To choose for yourself, give a list of files.",
        serious=True,
    )
    order = sorted(taken.values(), key=lambda path: (path.parent, len(path.name), path.name))  # part.9, then part.10.
    return order, [note] if skipped else []


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A link back up.
        return
    _refuse_versioned(inner := real)
    while "=" in inner.name or inner.name == "data":  # It may be one part of a versioned table.
        if (inner := inner.parent) in above:
            break
        _refuse_versioned(inner)
    for path in folder.iterdir():
        if path.name not in _BOOKKEEPING:
            yield from _files(path, (*above, real)) if path.is_dir() else [path]


def _is_parquet(path: Path, by_name: bool) -> bool:
    """With `by_name`, a file that is named as one counts too, so that its damage is reported."""
    if by_name and {".parquet", ".parq", ".pq"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return path.suffix.lower() not in (".crc", ".md5", ".sha256", ".json")
    if os.path.exists(path) and not path.is_file():  # A pipe or a device, which may never answer.
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _refuse_versioned(folder: Path) -> None:
    for sign, (kind, reader) in _VERSIONED.items():
        if any(folder.glob(sign)):
            raise LeastwiseError(
                f"The folder {quoted(folder.name, 200)} is {kind} table, whose files also hold deleted and replaced "
                f"rows. Open it with a reader that gives an Arrow stream, such as {reader}, and pass that as the data."
            )
