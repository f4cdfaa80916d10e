"""The key step of every mixed model: factor C = Λ'Z'WZΛ + I, where ΛΛ' is the covariance of the random effects.

The first grouping's block of C is a small matrix LL' for each group, and all are factored at once. With B its block of
Z'WZ against the other groupings, and F = L⁻¹Λ'B, those are left with T = Z'WZ - F'F, and C with S = Λ'TΛ + I. That is
dense where groupings cross, and falls into many small blocks where they nest.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from leastwise.models.mixed.arrangement import Arrangement, picked
from leastwise.models.mixed.cells import ByGroup, Cells
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.elimination import inverse_roots
from leastwise.numerics.sums import sparse


def each_times(matrices: Array, vectors: Array) -> Array:
    """k by k by groups, times any columns by k by groups."""
    return np.asarray(matrices[0] * vectors if len(matrices) == 1 else np.einsum("ijg,...jg->...ig", matrices, vectors))


def _product(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ijg,jkg->ikg", left, right))


class Factorisation:
    def __init__(self, arrangement: Arrangement, cells: Cells, roots: Sequence[Array]) -> None:
        """`roots` has each grouping's Λ."""
        self.arrangement, self.cells, self.roots = arrangement, cells, roots
        root, self.own = roots[arrangement.first], cells.own[arrangement.first]
        width = len(root)
        blocks = root.T @ (root.T @ self.own.reshape(width, -1)).reshape(self.own.shape) + np.eye(width)[:, :, None]
        self.inverse_root, pivots = inverse_roots(blocks, 1.0)
        self.log_determinant = float(np.log(pivots).sum())
        self.shrinker = root @ self.inverse_root  # L⁻¹Λ'
        if not arrangement.others:
            return
        self.entries = arrangement.entries(cells)
        self.shrunk = each_times(self.shrinker.take(arrangement.group, axis=-1), self.entries)
        self.tables = list(map(arrangement.table, self.shrunk))
        self.root = arrangement.square([roots[at][:, :, None] for at in arrangement.others], [])
        whole = arrangement.square(
            [cells.own[at] for at in arrangement.others], [cells.between[pair] for pair in arrangement.among]
        )
        taken = reduce(add, (table.T @ table for table in self.tables))
        if arrangement.sets is None and not arrangement.is_small:
            whole, taken = whole.toarray(), taken.toarray().T
        self.left = whole - taken
        self.rooted = self.root.T @ self.left  # Λ'T
        self.inverse, log_determinant = _inverse_by_sets(self.root.T @ self.rooted.T, arrangement.sets)
        self.log_determinant += log_determinant

    def solve(self, right: ByGroup) -> ByGroup:
        """C⁻¹ times some columns."""
        arrangement = self.arrangement
        first, others = each_times(self.inverse_root, right[arrangement.first]), np.zeros(0)
        if arrangement.others:
            taken = sum(table.T @ first[:, at].T for at, table in enumerate(self.tables))
            others = self.inverse @ (arrangement.joined(right) - self.root.T @ taken)
            first -= np.stack([(table @ (self.root @ others)).T for table in self.tables], axis=1)
        return arrangement.split(each_times(self.inverse_root.swapaxes(0, 1), first), others)

    def unexplained(self, sums: ByGroup, effects: ByGroup) -> ByGroup:
        """Z'W times some columns, less Z'WZ times their effects."""
        arrangement, at = self.arrangement, self.arrangement.first
        first, others = sums[at] - each_times(self.own, effects[at]), np.zeros(0)
        if arrangement.others:
            joined = arrangement.joined(effects)
            first -= np.stack([(arrangement.table(own) @ joined).T for own in self.entries], axis=1)
            shrunk = each_times(self.shrinker, sums[at])
            others = arrangement.joined(sums) - self.left @ joined
            others -= sum(table.T @ shrunk[:, row].T for row, table in enumerate(self.tables))
        return arrangement.split(first, others)

    @cached_property
    def _others_variance(self) -> Any:
        """ΛS⁻¹Λ'"""
        return self.root @ (self.root @ self.inverse).T

    @cached_property
    def _leaning(self) -> tuple[Array, Array]:
        """F times that, at the entries; and for each group, I + F ΛS⁻¹Λ' F'."""
        unit = np.eye(len(self.own))[:, :, None]
        if not self.arrangement.others:
            return np.zeros(0), unit
        leaning = np.array([self.arrangement.sampled(table, self._others_variance) for table in self.tables])
        return leaning, unit + self.arrangement.by_group(leaning[:, None] * self.shrunk)

    @cached_property
    def pulls(self) -> list[Array]:
        """Half the slope of the log determinant in each group's Λ, as k by k by groups: blocks of Z'WZΛC⁻¹."""
        arrangement, (leaning, widened) = self.arrangement, self._leaning
        first, found = _product(self.own, self.shrinker.swapaxes(0, 1)), {}
        if arrangement.others:
            first = _product(first, widened) - arrangement.by_group(self.entries[:, None] * leaning)
            for at, (rows, columns) in zip(arrangement.others, arrangement.own_places):
                found[at] = _blocks_of_product(self.rooted, self.inverse, rows, columns)
        found[arrangement.first] = _product(first, self.inverse_root)
        return [found[at] for at in range(len(found))]

    def variances(self) -> Cells:
        """ΛC⁻¹Λ', the covariance of the effects given the rows, where two of them meet."""
        arrangement, (leaning, widened), back = self.arrangement, self._leaning, self.shrinker.swapaxes(0, 1)
        own, between = {arrangement.first: _product(_product(back, widened), self.shrinker)}, {}
        if arrangement.others:
            between = arrangement.as_cells(-each_times(back.take(arrangement.group, axis=-1), leaning))
            own |= {
                at: picked(self._others_variance, *where)
                for at, where in zip(arrangement.others, arrangement.own_places)
            }
            between |= {
                pair: picked(self._others_variance, *where)
                for pair, where in zip(arrangement.among, arrangement.cell_places)
            }
        return Cells(
            [own[at] for at in range(len(own))], self.cells.keys, {pair: between[pair] for pair in self.cells.keys}
        )


def _inverse_by_sets(matrix: Any, sets: list[Array] | None) -> tuple[Any, float]:
    """Of the identity plus `matrix`, with the log determinant."""
    if sets is None:
        from scipy.linalg import lapack

        matrix.flat[:: len(matrix) + 1] += 1
        factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        total, upper = 2 * np.log(factor.diagonal()).sum(), lapack.dpotri(factor, overwrite_c=True)[0]
        whole = np.add(upper, upper.T, order="C")
        whole.flat[:: len(whole) + 1] /= 2
        return whole, float(total)
    places = [np.broadcast_arrays(own[:, :, None], own[:, None]) for own in sets]
    blocks = [picked(matrix, *where) + np.eye(where[0].shape[1]) for where in places]
    values = np.concatenate(list(map(np.linalg.inv, blocks)), axis=None)
    ends = tuple(np.concatenate([pair[side] for pair in places], axis=None) for side in (0, 1))
    return sparse().csr_array((values, ends), matrix.shape), float(
        sum(np.linalg.slogdet(own)[1].sum() for own in blocks)
    )


def _blocks_of_product(left: Any, right: Any, rows: Array, columns: Array) -> Array:
    """Of left' right, at the places of one grouping's own blocks."""
    width, start, stop = len(rows), rows[0, 0, 0], rows[-1, -1, -1] + 1
    if not isinstance(left, np.ndarray):
        return picked(left.T @ right, rows, columns)
    a, b = (own[:, start:stop].reshape(len(own), -1, width) for own in (left, right))
    return np.array([[np.einsum("mg,mg->g", a[:, :, i], b[:, :, j]) for j in range(width)] for i in range(width)])
