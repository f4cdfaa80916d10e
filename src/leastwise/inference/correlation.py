"""Pearson's or Spearman's correlation for every pair of columns, each on the rows where both are present."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from leastwise.errors import LeastwiseError, Note, RowError, require_alpha, require_choice
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import cross_product
from leastwise.sources import Block, Need, Source, Table, select
from leastwise.sources.gaps import refuse_gap_codes
from leastwise.uncertainty.covariance import Columns
from leastwise.wording import listed, quoted

MAX_COLUMNS, MAX_RANKED = 2_000, 100_000_000


def correlate(table: Table, columns: Sequence[str] | None, alpha: float, method: str) -> tuple[Columns, list[Note]]:
    require_alpha(alpha)
    require_choice("method", method, ("pearson", "spearman"))
    asked = list(dict.fromkeys(table.names([]) if columns is None else columns))
    if len(asked) > MAX_COLUMNS:
        raise LeastwiseError(
            f"That is {len(asked):,} columns, and the limit is {MAX_COLUMNS:,}. Name the ones you need."
        )
    source = select(table, [Need(name, "auto" if columns is None else "number") for name in asked])
    names = [name for name in asked if name in source.numbers]
    if len(names) < 2 or not source.size:
        raise LeastwiseError(
            f"A correlation needs two numeric columns with rows. There are {len(names)} among {listed(asked)}."
        )

    x, y = np.triu_indices(len(names), 1)
    (count, sums, squares, products), ends = _pair_sums(source, names)
    refuse_gap_codes(source, dict(zip(names, zip(np.fmin.reduce(ends).tolist(), np.fmax.reduce(ends).tolist()))))
    with np.errstate(all="ignore"):
        spread = squares - sums * sums / count
        spread[spread <= 1e-12 * squares] = np.nan
        r = ((products - sums * sums.T / count) / np.sqrt(spread) / np.sqrt(spread.T))[x, y].clip(-1, 1)
        r = r if method == "pearson" else _of_ranks(source, names, x, y)
        tests = _tested(r, count[x, y], alpha, 1.0 if method == "pearson" else 1 + r * r / 2)
    notes = [note for note in source.scan.notes if columns is not None or note.code != "NA as a gap"]
    if undefined := [f"{names[a]} with {names[b]}" for a, b in zip(x[np.isnan(r)], y[np.isnan(r)])]:
        cause = "one of the two is constant on the rows that they share"
        notes.append(Note(f"NaN for {listed(undefined, 3)}: {cause}.", serious=True))
    return {"x": [names[at] for at in x], "y": [names[at] for at in y]} | tests, notes


def _tested(r: Array, n: Array, alpha: float, widening: Array | float) -> Columns:
    """By Student's t, with Fisher's interval. For ranks its variance is wider: Bonett and Wright (2000)."""
    df = np.where(n > 2, n - 2, np.nan)
    p = 2 * special.stdtr(df, -np.abs(r) * np.sqrt(df / (1 - r * r)))
    reach = -special.ndtri(alpha / 2) * np.sqrt(widening / np.where(n > 3, n - 3, np.nan))
    lower, upper = np.tanh(np.arctanh(r) - reach), np.tanh(np.arctanh(r) + reach)
    return {"nobs": n.astype(int), "estimate": r, "p": p, "ci_lower": lower, "ci_upper": upper}


def _of_ranks(source: Source, names: Sequence[str], x: Array, y: Array) -> Array:
    from scipy.stats import rankdata

    if source.size * len(names) > MAX_RANKED:
        raise LeastwiseError(
            f"Ranking holds its columns in memory, up to {MAX_RANKED:,} cells. Use fewer, or a sample."
        )
    whole = source.whole().numbers
    values = np.array([whole[name] for name in names], float)
    found, known = np.corrcoef(rankdata(values, axis=1))[x, y], ~np.isnan(values)
    for at in np.flatnonzero(~known.all(axis=1)[x] | ~known.all(axis=1)[y]):  # Such a pair is ranked on its own rows.
        pair = values[[x[at], y[at]]][:, known[x[at]] & known[y[at]]]
        found[at] = np.corrcoef(rankdata(pair, axis=1))[0, 1] if pair.shape[1] > 1 else np.nan
    return np.asarray(found)


def _pair_sums(source: Source, names: Sequence[str]) -> tuple[Array, list[Array]]:
    """Four matrices, each over the rows that a pair shares: their count, and the sums of x, of x² and of xy.

    And each block's least and greatest values.
    """

    def values_of(block: Block) -> Array:
        values = np.ones((len(names) + 1, block.size))
        np.concatenate([block.numbers[name] for name in names], out=values[:-1].reshape(-1), casting="unsafe")
        return values

    glimpse = np.hstack(source.peek(lambda block: [values_of(block)[:-1]]))
    glimpse = np.sort(np.where(np.isfinite(glimpse), glimpse, np.nan))
    medians = np.nan_to_num(np.take_along_axis(glimpse, np.isfinite(glimpse).sum(axis=1, keepdims=True) // 2, axis=1))

    def work(block: Block) -> tuple[Array, list[Array]]:
        values = values_of(block)
        ends = [extreme.reduce(values[:-1], axis=1) for extreme in (np.fmin, np.fmax)]
        return sums_of(block, values), ends

    def sums_of(block: Block, values: Array) -> Array:
        values[:-1] -= medians
        with np.errstate(all="ignore"):
            products = cross_product(values)
        if np.isfinite(products).all():
            sums, squares = products[:-1, -1:], products.diagonal()[:-1, None]
            return np.array(np.broadcast_arrays(block.size, sums, squares, products[:-1, :-1]))
        if (huge := np.argwhere(np.abs(values) > 1e100)).size:
            cause = f"Column {quoted(names[huge[0, 0]])} holds an infinite or huge value"
            raise RowError(block.start + int(huge[0, 1]), f"{cause} at @row. Correct it.")
        present = 1.0 * ~np.isnan(values[:-1])
        values = np.nan_to_num(values[:-1], copy=False)
        return np.array(
            [cross_product(present), values @ present.T, np.square(values) @ present.T, cross_product(values)]
        )

    return source.reduce(work, len(names))
