"""Orthogonalise columns that are known only through their cross-products.

The last columns of the matrix are targets: they are regressed on the others and never serve as pivots.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.numerics.doubledouble import DD, Array, Real, sqrt

_PANEL = 48


@dataclass(frozen=True)
class Elimination:
    kept: Array  # Whether each pivot column adds a direction to those before it.
    root: Real  # Columns by directions: the combinations of the columns that are orthonormal.
    leftovers: Real  # For each column not kept, then each target: itself less its fit on the kept columns.
    remainders: Real  # Each target's squared distance from the kept columns.


def eliminate_fast(matrix: Array, pivots: int) -> Elimination | None:
    """In floats. Leaves out only columns of zeros, and gives None if others look dependent.

    With L L' the Cholesky factors of the pivots' block, the root is the transposed inverse of L.
    """
    kept = matrix.diagonal()[:pivots] > 0
    used, others = kept.nonzero()[0], np.concatenate([(~kept).nonzero()[0], np.arange(pivots, len(matrix))])
    scale = matrix.diagonal()[used, None] ** -0.5
    try:
        inverse = _invert_lower(np.linalg.cholesky(matrix[used[:, None], used] * scale * scale.T))
    except np.linalg.LinAlgError:
        return None
    root = np.zeros((len(matrix), len(used)))
    root[used] = inverse.T * scale
    coordinates = root.T @ matrix[:, pivots:]
    leftovers = np.zeros((len(matrix), len(others)))
    leftovers[:, pivots - len(used) :] = -root @ coordinates
    leftovers[others, np.arange(len(others))] = 1
    return Elimination(kept, root, leftovers, matrix.diagonal()[pivots:] - (coordinates**2).sum(axis=0))


def eliminate_precise(matrix: DD, pivots: int, noise: Array) -> Elimination:
    """In double-double, left to right. A column is left out when what remains of it is within rounding.

    `noise` is the norm of the rounding error in each column. A remainder inherits the noise of every
    column that went into it. This is a blocked LDL' factorisation: Golub and Van Loan, Matrix Computations, 4.2.
    """
    size = len(noise)
    scale = np.ldexp(1.0, -(np.frexp(matrix.hi.diagonal())[1] // 2))[:, None]  # Exact, and evens out the columns.
    even, noise = scale * scale.T, noise * scale[:, 0]
    # The matrix above, and below it each remainder as a combination of the original columns.
    work = DD(np.vstack([matrix.hi * even, np.eye(size)]), np.vstack([matrix.lo * even, np.zeros((size, size))]))
    kept = np.zeros(pivots, dtype=bool)
    for start in range(0, pivots, _PANEL):
        stop = start + _PANEL if start + _PANEL < pivots else size
        for j in range(start, min(stop, pivots)):
            kept[j] = work.hi[j, j] > np.square(work.hi[size:, j] * noise).sum()
            if kept[j]:
                live = slice(j + 1, size + j + 1)
                work[live, j + 1 : stop] -= work[live, j, None] * (work[j + 1 : stop, j] / work[j, j])
        if stop < size:
            panel, live = start + np.flatnonzero(kept[start:stop]), slice(stop, size + stop)
            work[live, stop:] -= work[live, panel] @ (work[stop:size, panel] / work[panel, panel]).T
    used, targets = np.flatnonzero(kept), np.arange(pivots, size)
    others = np.append(np.flatnonzero(~kept), targets)
    root = work[size:, used] / sqrt(work[used, used]) * scale
    leftovers = work[size:, others] * (scale / scale[others].T)
    remainders = work[targets, targets] * scale[pivots:, 0] ** -2
    return Elimination(kept, root, leftovers, remainders)


def row_triangle(rows: Array) -> Array:
    """The lower-triangular matrix whose rows have the same lengths and angles as `rows`."""
    return np.asarray(np.linalg.qr(rows.T, mode="r")).T


def inverse_roots(blocks: Array, least: float) -> tuple[Array, Array]:
    """For many small matrices LL', along the last axis: each L⁻¹, and its pivots, none less than `least`.

    Each step works on them all. It overwrites `blocks`.
    """
    inverse, pivots = np.zeros_like(blocks), np.empty(blocks.shape[1:])
    for at in range(len(blocks)):
        scale = 1 / np.sqrt(np.maximum(blocks[at, at], least, out=pivots[at]))
        inverse[at, at] = 1
        inverse[at, : at + 1] *= scale
        below = blocks[at + 1 :, at] * scale
        blocks[at + 1 :, at + 1 :] -= below[:, None] * below
        inverse[at + 1 :, : at + 1] -= below[:, None] * inverse[at, : at + 1]
    return inverse, pivots


def _invert_lower(lower: Array) -> Array:
    """By halves, which spares a general inverse's work on the zeros and SciPy's import."""
    if len(lower) <= 64:
        return np.linalg.inv(lower.T).T  # An upper triangle needs no row swaps, so its zeros stay exact.
    half = len(lower) // 2
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = _invert_lower(lower[:half, :half])
    inverse[half:, half:] = _invert_lower(lower[half:, half:])
    inverse[half:, :half] = -inverse[half:, half:] @ lower[half:, :half] @ inverse[:half, :half]
    return inverse
