"""Frames, files and clusters as partitions of blocks of typed columns, with one `reduce`. Knows no statistics.

`open_table` finds the reader for some data. A `Table` is scanned once for the columns that are needed, which
gathers evidence on what they hold. `select` settles their types from it and gives a `Source` to reduce over.
"""

from leastwise.sources.columns import Block, Column, Need, ReadOptions
from leastwise.sources.header import Header, MissingColumnError
from leastwise.sources.opening import DataFile, open_new_rows, open_table
from leastwise.sources.source import Source, select
from leastwise.sources.table import Table

__all__ = [
    "Block",
    "Column",
    "DataFile",
    "Header",
    "MissingColumnError",
    "Need",
    "ReadOptions",
    "Source",
    "Table",
    "open_new_rows",
    "open_table",
    "select",
]
