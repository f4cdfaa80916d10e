"""Notice that rows have changed between two passes, be it in one value or only in their order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64

from leastwise.errors import DataChangedError
from leastwise.sources.columns import Block

Checksums = dict[tuple[int, str, str], int]  # By piece, "numbers" or "codes", and column.


def summed(blocks: Iterable[Block], piece: int, found: Checksums) -> Iterator[Block]:
    """The blocks of a piece. At their end its checksums are in `found`, whatever size the blocks had."""
    hashes = defaultdict[tuple[int, str, str], xxh3_64](xxh3_64)
    for block in blocks:
        numbers = {name: np.ascontiguousarray(values) for name, values in block.numbers.items()}
        for part, columns in (("numbers", numbers), ("codes", block.codes)):
            for name, values in columns.items():
                hashes[piece, part, name].update(values.data)
        yield replace(block, numbers=numbers)
    found.update({key: hashed.intdigest() for key, hashed in hashes.items()})


def confirm(known: Checksums, found: Mapping[tuple[int, str, str], int]) -> None:
    """The first pass over a piece sets what later ones must find."""
    if any(known.setdefault(key, checksum) != checksum for key, checksum in found.items()):
        raise DataChangedError
