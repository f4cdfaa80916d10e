"""Least squares for each of many groups, from one pass for their sums and one solve for them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.rows import Rows
from leastwise.engine.precision import TOLERANCE
from leastwise.engine.solve import SUM_ROUNDING
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.elimination import inverse_roots
from leastwise.numerics.sums import Tally, product_tally, symmetric

# Fitting the whitened columns again leaves the root of the first error. Past this, a group needs the precise pass.
_MOST_REFINED = 1e10


class Batch(NamedTuple):
    """Groups run along the last axis."""

    solved: Array  # Whether each is, to the usual accuracy. The others' figures mean nothing.
    table: Array  # [β | R], as in a `Solution`.
    rss: Array
    tss: Array
    nobs: Array
    weight: Array
    log_weights: Array


def columns_of(rows: Rows) -> list[Array]:
    """The working columns, of which the first is the intercept, and the outcome less any offset."""
    design, outcome = rows.design, rows.outcome if rows.design.structure.offset is None else rows.outcome - rows.offset
    if design.factors:
        return [*rows.times(design.to_raw(np.eye(len(design.columns)))), outcome]
    return [*(rows.floats[column.feature] for column in design.columns), outcome]


def batch_sums(rows: Rows, keys: Array, size: int) -> tuple[Tally, Tally | None]:
    require_small_table(size * rows.design.raw_size * 4, "groups and columns", rows.design)
    columns = columns_of(rows)
    products = product_tally(keys, list(map(rows.weighted, columns)), columns, size)
    if rows.weights is None:
        return products, None
    return products, Tally.of(
        keys, [rows.repeated(rows.ones), rows.repeated(np.log(rows.each_weighted(rows.ones)))], size
    )


def solve_batch(frame: ModelFrame, sums: tuple[Tally, Tally | None], keys_of: Callable[[Rows], Array]) -> Batch:
    width = len(frame.design.columns) + 1
    products = symmetric(sums[0], width)
    weight = products[0, 0]
    nobs, log_weights = sums[1].totals() if sums[1] else (weight, 0 * weight)
    with np.errstate(all="ignore"):
        inverse, inflation = _whitening(products)
        usable = (nobs >= width) & (inflation < _MOST_REFINED)
        if len(rough := np.flatnonzero(usable & (SUM_ROUNDING * inflation > TOLERANCE / 10))):
            inverse[..., rough] = _refined(frame, inverse[..., rough], rough, keys_of, len(weight))
        # What is left of the outcome, and what each direction after the intercept's takes from it.
        rss, along = inverse[-1, -1] ** -2, np.zeros((width - 1, len(weight)))
        coefficients = -inverse[-1, :-1] / inverse[-1, -1]
        for at in reversed(range(1, width - 1)):
            along[at] = (coefficients[at] - np.einsum("ig,ig->g", inverse[:-1, at], along)) / inverse[at, at]
        table = np.concatenate([coefficients[:, None], inverse[:-1, :-1].swapaxes(0, 1)], axis=1)
        tss = rss + np.square(along).sum(axis=0)
        return Batch(usable, np.where(usable, table, 0), rss, tss, nobs, weight, log_weights)


def _whitening(products: Array) -> tuple[Array, Array]:
    """L⁻¹, and by how much it magnifies the sums' rounding."""
    norms = np.sqrt(np.einsum("iig->ig", products))
    inverse = inverse_roots(products / norms / norms[:, None], 1e-30)[0]
    return inverse / norms, np.square(inverse).sum(axis=1).max(axis=0)


def _refined(frame: ModelFrame, inverse: Array, groups: Array, keys_of: Callable[[Rows], Array], size: int) -> Array:
    """Cholesky QR, twice: Yamamoto and others (2015), Electronic Transactions on Numerical Analysis 44, 306-326."""
    places = np.full(size, -1)
    places[groups] = np.arange(len(groups))

    def work(rows: Rows) -> Tally:
        rows = rows.take(np.flatnonzero(places[keys_of(rows)] >= 0))
        columns, keys = columns_of(rows), places[keys_of(rows)]
        whitened = [
            np.asarray(sum(own.take(keys) * x for own, x in zip(row[: at + 1], columns)))
            for at, row in enumerate(inverse)
        ]
        return product_tally(keys, list(map(rows.weighted, whitened)), whitened, len(groups))

    again = _whitening(symmetric(frame.reduce(work, extra_width=len(inverse) ** 2 // 2), len(inverse)))[0]
    return np.asarray(np.einsum("ijg,jkg->ikg", again, inverse))
