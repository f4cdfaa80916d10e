"""Numbers such as -999 that stand for a gap. One that repeats far from a column's other values is refused."""

import math
import shlex
from collections.abc import Mapping

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.sources.cells.dates import date_text
from leastwise.sources.columns import Block, Column
from leastwise.sources.source import Source
from leastwise.wording import counted, listed, quoted

_RUNS = [int(digit * size) for digit in "789" for size in range(2, 13)]  # 77, 88, 99, 777 and so on.
_NINES = [10**size - last for size in range(2, 10) for last in (2, 3, 4)]  # 98, 97, 96, 998 and so on.
_DECIMALS = np.array([99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 99999.9, 999.25, 99.999, 999.999, 9999.999])
_VAST = np.array([2**31 - 1, 2**31, 1e20, 1e30, 1e36, 9.96921e36, 9.969209968386869e36, 1e38, 3.4e38, 3.4028235e38])
_SIZES = [
    *_RUNS,
    *_NINES,
    9990,
    *(size for own in (_DECIMALS, _VAST) for size in (*own.tolist(), *own.astype("f4").tolist())),
]
_DATES = np.array(["0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-01-01", "9999-12-31"], "M8[D]")
_KNOWN = {
    "number": {*_SIZES, *(-size for size in _SIZES), -9, -1111, -6666, -666666666, -32768, 32767, 65535},
    "date": {*_DATES.astype(float).tolist()},
}

Range = tuple[float, float]


def is_gap_code(value: float, column: Column) -> bool:
    return (value // 1 if column.kind == "date" else value) in _KNOWN[column.kind]


def refuse_gap_codes(source: Source, ranges: Mapping[str, Range], fitted: Mapping[str, Range] = {}) -> None:
    """Only a column whose range ends at a code is looked at. For new rows, `fitted` holds ordinary values too."""
    for name, ends in ranges.items():
        column = source.numbers.get(name)
        if column is None or not any(is_gap_code(end, column) for end in ends):
            continue
        if source.table.options.speaks_for(name):
            continue

        def look(block: Block, name: str = name, column: Column = column) -> tuple[dict[float, int], list[float]]:
            """How often each code is there, and the ends of the other values."""
            values = block.numbers[name].astype(float)
            coded = np.isin(np.floor(values) if column.kind == "date" else values, [*_KNOWN[column.kind]])
            others = values[~coded & np.isfinite(values)]
            codes, counts = np.unique(values[coded], return_counts=True)
            return dict(zip(codes.tolist(), counts.tolist())), [others.min(), others.max()] if len(others) else []

        # A few rows usually show that the code has neighbours, which spares the pass.
        near = [*source.peek(look)[1], *fitted.get(name, ())]
        if not near or any(is_gap_code(end, column) and _is_far(end, near) for end in ends):
            counts, others = source.reduce(look, 4)
            _refuse_far(name, column, counts, [*others, *near])


def _is_far(code: float, others: list[float]) -> bool:
    """Further from the other values than they are from each other, or negative where they never are.

    Not the year 99 after 92 to 95, though.
    """
    low, high = min(others), max(others)
    return max(low - code, code - high) > max(high - low, abs(code) / 4) or (code <= -9 and low >= 0)


def _refuse_far(name: str, column: Column, counts: Mapping[float, int], others: list[float]) -> None:
    far = {code: count for code, count in sorted(counts.items()) if others and _is_far(code, others)}
    # One such value may be chance, unless it is as odd as the year 9999.
    if sum(far.values()) < 2 and not any(abs(code) > (7e5 if column.kind == "date" else 2e9) for code in far):
        return
    show = (lambda days: date_text(math.floor(days))) if column.kind == "date" else "{:.7g}".format
    codes = list(
        dict.fromkeys(
            show(code) if code % 1 or column.kind == "date" else repr(code).removesuffix(".0") for code in far
        )
    )
    words = [*(column.missing or ()), *codes]
    flags = " ".join(f"--missing-in {shlex.quote(f'{name}={word}')}" for word in words)
    stated = ", ".join(word if word in codes and column.kind != "date" else repr(word) for word in words)
    raise LeastwiseError(
        f"Column {quoted(name)} holds {listed(codes)} in {counted(sum(far.values()), 'row')}, far from its other "
        f"values ({show(min(others))} to {show(max(others))}). If that is a code for a missing value, pass "
        f"missing={{{name!r}: [{stated}]}} to lw.read ({flags} on the command line). If it is a real value, pass "
        f"missing={{{name!r}: []}} (--missing-in {shlex.quote(f'{name}=')})."
    )
