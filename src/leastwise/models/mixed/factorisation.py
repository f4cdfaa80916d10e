"""The key step of every mixed model: factor C = Λ'Z'WZΛ + I, where ΛΛ' is the covariance of the random effects.

The first grouping's block of C is a small matrix LL' for each group, and all are factored at once. With B its block
against the other groupings, and F = L⁻¹B, their own block less F'F leaves S. That is dense where groupings cross, and
falls into many small blocks where they nest. Gradients and variances need C⁻¹ only where two effects meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.models.mixed.arrangement import Arrangement, picked
from leastwise.models.mixed.cells import ByGroup, Cells, each_product, each_times
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.elimination import inverse_roots
from leastwise.numerics.sums import sparse, totals_by


class Factorisation:
    def __init__(self, arrangement: Arrangement, cells: Cells, roots: Sequence[Array]) -> None:
        """`cells` is Z'WZ, and `roots` has each grouping's Λ."""
        self.arrangement, self.cells, self.roots = arrangement, cells, roots
        rooted = cells.turned([root.T for root in roots])
        for own in rooted.own:
            own += np.eye(len(own))[:, :, None]
        self.inverse_root, pivots = inverse_roots(rooted.own[arrangement.first], 1.0)
        self.log_determinant = float(np.log(pivots).sum())
        if arrangement.others:
            shrunk = each_times(self.inverse_root.take(arrangement.group, axis=-1), arrangement.entries(rooted))
            self.shrunk, self.tables = shrunk, list(map(arrangement.table, shrunk))
            self.overlaps = list(map(arrangement.overlap, shrunk, self.tables))
            self.others, log_determinant = _inverse_by_sets(
                arrangement.remainder(rooted, self.overlaps), arrangement.sets
            )
            self.log_determinant += log_determinant

    def solve(self, right: ByGroup) -> ByGroup:
        """C⁻¹ times some columns."""
        arrangement = self.arrangement
        first, others = each_times(self.inverse_root, right[arrangement.first]), np.zeros(0)
        if arrangement.others:
            taken = sum(table.T @ first[:, at].T for at, table in enumerate(self.tables))
            others = self.others @ (arrangement.joined(right) - taken)
            first -= np.stack([(table @ others).T for table in self.tables], axis=1)
        return arrangement.split(each_times(self.inverse_root.swapaxes(0, 1), first), others)

    @cached_property
    def inverse(self) -> Cells:
        """With G = FS⁻¹, the first grouping has L⁻ᵀ(I + GF')L⁻¹, and -L⁻ᵀG against the others."""
        arrangement, back = self.arrangement, self.inverse_root.swapaxes(0, 1)
        if not arrangement.others:
            return Cells([each_product(back, self.inverse_root)], {}, {})
        leaning = np.array([own.sampled(self.others) for own in self.overlaps])
        middle = (
            totals_by(arrangement.group, leaning[:, None] * self.shrunk, arrangement.count)
            + np.eye(len(back))[:, :, None]
        )
        own = {at: picked(self.others, *where) for at, where in zip(arrangement.others, arrangement.own_places)}
        own[arrangement.first] = each_product(each_product(back, middle), self.inverse_root)
        between = arrangement.as_cells(-each_times(back.take(arrangement.group, axis=-1), leaning))
        between |= {
            pair: picked(self.others, *where) for pair, where in zip(arrangement.among, arrangement.cell_places)
        }
        return Cells(
            [own[at] for at in range(len(own))], self.cells.keys, {pair: between[pair] for pair in self.cells.keys}
        )

    @cached_property
    def pulls(self) -> list[Array]:
        """Half the slope of the log determinant in each group's Λ: its block of Z'WZΛC⁻¹."""
        return self.cells.own_blocks_of(self.roots, self.inverse)

    def variances(self) -> Cells:
        """ΛC⁻¹Λ', the covariance of the effects given the rows."""
        return self.inverse.turned(self.roots)


def _inverse_by_sets(matrix: Any, sets: list[Array] | None) -> tuple[Any, float]:
    """With the log determinant. It overwrites a dense `matrix`."""
    if sets is None:
        from scipy.linalg import lapack

        factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        total, lower = 2 * np.log(factor.diagonal()).sum(), lapack.dpotri(factor, overwrite_c=True)[0].T
        for start in range(0, len(lower), 64):  # In strips, which stay in the cache.
            strip, rest = slice(start, start + 64), slice(start + 64, None)
            lower[strip, rest] = lower[rest, strip].T
            lower[strip, strip] += np.tril(lower[strip, strip], -1).T
        return lower, float(total)
    places = [np.broadcast_arrays(own[:, :, None], own[:, None]) for own in sets]
    blocks = [picked(matrix, *where) for where in places]
    values = np.concatenate(list(map(np.linalg.inv, blocks)), axis=None)
    ends = tuple(np.concatenate([pair[side] for pair in places], axis=None) for side in (0, 1))
    total = sum(np.linalg.slogdet(own)[1].sum() for own in blocks)
    return sparse().csr_array((values, ends), matrix.shape), float(total)
