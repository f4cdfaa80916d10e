"""Minimise a quadratic with the elastic net's penalty, exactly.

Once it is known which coefficients are not zero, and their signs, they solve a linear system. So a guess at those is
solved for and corrected until it holds, which from a nearby answer takes one or two solves.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from leastwise.numerics.doubledouble import Array

TIE_BREAK = 1e-10  # A ridge that shares a coefficient among equal columns, and keeps the systems definite.
_BOLD_GUESSES = 12


class Quadratic:
    """b'Hb / 2 - c'b + l1 Σ|b| + l2 Σb² / 2, for standardised columns. `matrix` is H, and `pull` is c."""

    def __init__(self, matrix: Array) -> None:
        from scipy.linalg.lapack import dposv

        self.matrix, self._dposv = matrix, dposv
        self.unit = float(matrix.diagonal().max(initial=0)) or 1.0

    def minimum(self, pull: Array, l1: float, l2: float, start: Array) -> Array:
        if not l1:
            sizes, axes = self._axes
            return np.asarray(axes @ (pull @ axes / (sizes + max(l2, 1e-13 * self.unit))))
        l2, found = max(l2, TIE_BREAK * self.unit), start
        bar, signs = l1 * (1 + 1e-14), np.sign(start)
        slope = pull - self.matrix @ start
        for guess in range(_BOLD_GUESSES):
            # Every wrong sign goes and every column that pulls too hard comes, all at once.
            kept, entering = signs * (found * signs > 0), (np.abs(slope) > bar) > (signs != 0)
            joining, staying = np.count_nonzero(entering), np.count_nonzero(kept)
            if guess and not joining and staying == np.count_nonzero(signs):
                return found
            if joining > 20 + staying:
                break
            signs = kept + np.sign(slope) * entering
            found = self._solved(pull - l1 * signs, l2, signs)
            slope = pull - self.matrix @ found
        return self._carefully(pull, l1, l2, start, bar)

    def _carefully(self, pull: Array, l1: float, l2: float, found: Array, bar: float) -> Array:
        """No step raises the objective, so this cannot circle: Lawson and Hanson (1974), chapter 23."""
        signs = np.sign(found)
        for _ in range(10 * len(pull) + 10):
            before = found
            while (wrong := (aim := self._solved(pull - l1 * signs, l2, signs)) * signs < 0).any():
                shares = np.where(wrong, found / np.where(wrong, found - aim, 1), np.inf)
                found = found + shares.min() * (aim - found)
                signs = np.where(shares > shares.min(), signs, 0)
                found *= signs != 0
            found, slope = aim, pull - self.matrix @ aim
            excess = (np.abs(slope) - bar) * (aim == 0)
            if excess.max(initial=0) <= 0 or (_ and np.array_equal(found, before)):
                break
            signs = np.sign(aim)
            entering = np.argsort(-excess)[: min(np.count_nonzero(excess > 0), 5 + np.count_nonzero(aim) // 4)]
            signs[entering] = np.sign(slope[entering])
        return found

    def _solved(self, pull: Array, l2: float, signs: Array) -> Array:
        found, active = np.zeros(len(pull)), signs.nonzero()[0]
        while len(active):
            block = self.matrix.take(active, 0).take(active, 1)
            block.ravel()[:: len(active) + 1] += l2
            _, found[active], failed = self._dposv(block.T, pull[active], lower=1, overwrite_a=1)
            if not failed:
                break
            l2 *= 100  # Rounding has made columns that are all but equal look worse than that.
        return found

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        sizes, axes = np.linalg.eigh(self.matrix)
        real = sizes > 1e-13 * sizes.max(initial=0)
        return sizes[real], axes[:, real]
