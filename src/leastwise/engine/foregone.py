"""Find the rows whose outcomes several absorbed factors predict perfectly between them, by their positions."""

from itertools import combinations

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.climbing import REAL_GAIN, UnboundedError
from leastwise.engine.families import Family
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import SparseTally, sparse

_NONE = np.zeros(0, np.int64)


def predicted_by_pairs(frame: ModelFrame, family: Family) -> Array:
    """Exact for two factors, and with no fit.

    Let a move add α to one factor's level and take β from the other's. A row that must not fall asks for α ≥ β, and one
    that must not rise for β ≥ α. Around a cycle of such arrows all are equal. Any row that is on no cycle can run off.
    """
    design = frame.design
    if not design.absorbs or len(design.held) < 2:
        return _NONE
    from scipy.sparse.csgraph import connected_components

    size, pairs = design.held[-1].stop, list(combinations(range(len(design.held)), 2))

    def levels(rows: Rows, pair: tuple[int, int]) -> list[Array]:
        return [rows.groups[at].astype(np.int64) + design.held[at].start for at in pair]

    def arrows(rows: Rows) -> tuple[SparseTally, ...]:
        stays_up, stays_down = (family.gains(rows.outcome, side * rows.ones) < 0 for side in (-1, 1))
        ends = (levels(rows, pair) for pair in pairs)
        return tuple(SparseTally.of(np.r_[(a * size + b)[stays_up], (b * size + a)[stays_down]]) for a, b in ends)

    parts: dict[tuple[int, int], Array] = {}
    for pair, tally in zip(pairs, frame.reduce(arrows)):
        keys, (counts,) = tally.totals()
        tails, heads = np.divmod(keys, size)
        part = connected_components(sparse().csr_array((counts, (tails, heads)), (size, size)), connection="strong")[1]
        if (part[tails] != part[heads]).any():
            parts[pair] = part

    def between_parts(rows: Rows) -> list[Array]:
        return [rows.positions[np.not_equal(*part[levels(rows, pair)])] for pair, part in parts.items()]

    return np.concatenate(frame.reduce(between_parts)) if parts else _NONE


def predicted_along(frame: ModelFrame, gram: Gram, error: UnboundedError) -> Array:
    """The rows that ran off in a fit, if it is absorbed factors alone that took them there."""
    design, direction = frame.design, error.direction
    if not design.absorbs or (np.abs(direction.dense) * np.sqrt(design.column_squares(gram.raw))).max() > 1e-4:
        return _NONE
    raw, groups = design.to_raw(direction.dense[:, None]), direction.groups[:, None]
    least = REAL_GAIN / 4  # A stride is four steps.
    return np.concatenate(frame.reduce(lambda rows: [rows.positions[np.abs(rows.times(raw, groups)[0]) > least]]))
