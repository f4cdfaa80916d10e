"""Solve for the effects of several factors at once, from the tables of how their levels meet.

The largest factor's block of Z'WZ is a diagonal D, and is eliminated. With B its tables against the other factors and
C those factors' own block, what is left is S = C - B'D⁻¹B. A small S is inverted. A large one is not formed:
conjugate gradients solve it, for all the columns together. See Abowd, Creecy and Kramarz (2002), Census TP-2002-06.
"""

from __future__ import annotations

import itertools
from functools import cached_property
from itertools import accumulate, combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.crossings import Crossings, is_small, largest_first
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import sparse

_TOLERANCE = 1e-13  # Of the residual, against the column's own sums.
_LEAST_SIZE = 1e-4  # Against its squares. Past that, steps would chase the sums' rounding along the null space.
_FIRST_PROBES, _MOST_PROBE_CELLS = 2, 1 << 24


class Links(NamedTuple):
    """What follows from which levels meet, whatever their weights."""

    rank: int
    sets: Array  # The connected set that each level is in.
    null: Array  # Effects by a few random moves that change no fitted row.


class Absorption:
    def __init__(self, crossings: Crossings, weights: Array) -> None:
        design = crossings.design
        first, *others = largest_first(design)
        self.crossings, self.order, self.weights = crossings, [first, *others], weights
        self.first, self.is_small = design.held[first], is_small(design)
        self.rest = np.concatenate([np.arange(0), *(np.r_[design.held[at]] for at in others)])
        self.variance = np.divide(1, own := weights[self.first], out=np.zeros(len(own)), where=own > 0)
        ends = accumulate((design.groupings[at].size for at in others), initial=0)
        self.spans = dict(zip(others, (slice(*pair) for pair in pairwise(ends))))
        self.between = {(a, b): crossings.table(a, b) for a, b in combinations(others, 2)}
        # The smallest factors come last, and their tables are dense. Their columns of B'D⁻¹B are worked out once.
        tables = [crossings.table(first, at) for at in others]
        dense, thin = ([own for own in tables if isinstance(own, np.ndarray) == kind] for kind in (True, False))
        self.dense = dense[0] if len(dense) == 1 else np.hstack([np.zeros((len(own), 0)), *dense])
        self.thin: Any = sparse().hstack(thin, format="csr") if thin else None
        self.seeds = itertools.count(1)
        self.cut = len(self.rest) - self.dense.shape[1]
        self.overlap = self._gathered(self.dense * self.variance[:, None])

    def _gathered(self, values: Array) -> Array:
        """B' times columns over the largest factor."""
        return np.vstack([*([] if self.thin is None else [self.thin.T @ values]), self.dense.T @ values])

    def extended(self, effects: Array) -> Array:
        """The others' effects, with those of the largest factor that best cancel them."""
        met = self.dense @ effects[self.cut :]
        if self.thin is not None:
            met += self.thin @ effects[: self.cut]
        met *= -self.variance[:, None]
        whole = np.empty((len(self.weights), effects.shape[1]))
        whole[self.first], whole[self.rest] = met, effects
        return whole

    def _times(self, effects: Array) -> Array:
        """S times the others' effects."""
        cut = self.cut
        total: Array = self.weights[self.rest, None] * effects - self.overlap @ effects[cut:]
        for (a, b), table in self.between.items():
            total[self.spans[a]] += table @ effects[self.spans[b]]
            total[self.spans[b]] += table.T @ effects[self.spans[a]]
        if self.thin is not None:
            total[:cut] -= self._joined(effects[:cut])
            total[cut:] -= self.overlap[:cut].T @ effects[:cut]
        return total

    @cached_property
    def _joined(self) -> Any:
        """Multiplies by B'D⁻¹B for the sparse tables. That is formed only if it is about as sparse as they are."""
        thin, met = self.thin, np.diff(self.thin.indptr).astype(float)
        scaled = sparse().diags_array(self.variance) @ thin
        if met @ met < 10 * met.sum():
            return (thin.T @ scaled).tocsr().__matmul__
        return lambda effects: thin.T @ (scaled @ effects)

    @cached_property
    def _scale(self) -> Array:
        """One over the diagonal of S; or 0 for a level that the largest factor determines."""
        diagonal = (weights := self.weights[self.rest]).copy()
        diagonal[self.cut :] -= self.overlap[self.cut :].diagonal()
        if self.thin is not None:
            diagonal[: self.cut] -= self.thin.power(2).T @ self.variance
        return np.asarray(np.divide(1, diagonal, out=np.zeros(len(weights)), where=diagonal > 1e-13 * weights))

    @cached_property
    def root(self) -> Array:
        """For a small S: effects by orthonormal directions, so that its inverse is the root times its transpose."""
        if not self.is_small:
            return np.zeros((len(self.rest), 0))
        scale = np.sqrt(self._scale)[:, None]
        sizes, axes = np.linalg.eigh(scale * self._times(np.eye(len(scale))) * scale.T)
        real = sizes > 1e-13 * max(1e3, (self.weights[self.rest] * self._scale).max(initial=0))
        return np.asarray(scale * axes[:, real] / np.sqrt(sizes[real]))

    def solve(self, sums: Array, squares: Array | float = 0.0) -> Array:
        """Effects, for columns of sums by level. `squares` are the columns' own, where their sums may cancel."""
        means = sums[self.first] * self.variance[:, None]
        sizes = np.einsum("ij,ij,i->j", sums, sums, 1 / np.where(self.weights > 0, self.weights, np.inf))
        effects = self.extended(
            self._solved(sums[self.rest] - self._gathered(means), np.maximum(sizes, _LEAST_SIZE * squares))
        )
        effects[self.first] += means
        return effects

    def _solved(self, right: Array, sizes: Array) -> Array:
        if self.is_small:
            return np.asarray(self.root @ (self.root.T @ right))
        scale, found = self._scale[:, None], np.zeros_like(right)
        live, effects, residual, step = np.arange(right.shape[1]), found.copy(), right.copy(), right * scale
        squares, limits = np.einsum("ij,ij->j", residual, step), _TOLERANCE**2 * sizes
        for _ in range(1000 + 20 * len(right)):
            image = self._times(step)
            curvature = np.einsum("ij,ij->j", step, image)
            # A step with next to no curvature is rounding that lies along the null space.
            flat = curvature <= 1e-14 * np.einsum("ij,ij,i->j", step, step, self.weights[self.rest])
            if not (going := (squares > limits[live]) & ~flat).all():
                found[:, live] = effects
                if not going.any():
                    return found
                live, squares, curvature = live[going], squares[going], curvature[going]
                effects, residual, step, image = (own.compress(going, 1) for own in (effects, residual, step, image))
            effects += step * (length := squares / curvature)
            residual -= image * length
            before, squares = squares, np.einsum("ij,ij->j", residual, scaled := residual * scale)
            step = scaled + step * (squares / before)
        raise LeastwiseError("The absorbed factors are too weakly linked to be told apart. Absorb fewer of them.")

    def probe(self, count: int, seed: int = 0) -> Array:
        return np.random.default_rng(seed).standard_normal((len(self.rest), count))

    def _null(self, count: int) -> Array:
        """Random effects, less the part of them that the rows can see."""
        moves = self.probe(count, next(self.seeds))
        return moves - self._solved(self._times(moves), self.weights[self.rest] @ np.square(moves))

    def _sets(self, others: list[int]) -> tuple[int, Array]:
        """The connected sets among the levels of the largest factor and some others, and how many have rows."""
        from scipy.sparse.csgraph import connected_components

        spans, first = self.crossings.design.held, self.order[0]
        tables = [sparse().csr_array(self.crossings.table(first, at)) for at in others]
        graph = sparse().hstack([sparse().csr_array((len(self.variance),) * 2), *tables], format="csr")
        graph.resize(graph.shape[1], graph.shape[1])
        labels, sets = connected_components(graph, directed=False)[1], np.zeros(len(self.weights), np.intp)
        sets[np.r_[(self.first, *(spans[at] for at in others))]] = labels
        return int(np.count_nonzero(np.bincount(labels[: len(self.variance)], self.variance))), sets

    def links(self) -> Links:
        """Two factors lose a degree of freedom for each connected set. What others lose shows in the null space."""
        own, others = int(np.count_nonzero(self.variance)), self.order[1:]
        null = self._null(_FIRST_PROBES + max(len(others) - 1, 0))
        if not others:
            return Links(own, np.zeros(len(self.weights), np.intp), self.extended(null))
        count, sets = self._sets(others[:1])
        rank = self.root.shape[1]
        if not self.is_small:
            rank = int(np.count_nonzero(self.weights[self.rest])) - count - self._lost(null)
        sets = self._sets(others)[1] if count > 1 and others[1:] else sets * (count > 1)
        return Links(own + rank, sets, self.extended(null[:, :_FIRST_PROBES]))

    def _lost(self, null: Array) -> int:
        """What the factors after the second lose. Past the limit it is too low, which errs towards wider intervals."""
        further = np.flatnonzero(self.weights[self.rest])
        further = further[further >= self.spans[self.order[1]].stop]
        if (lost := _rank(null[further])) < null.shape[1]:
            return lost
        # Each probe costs a solve. Most are spared by counting each factor's connected sets with the largest outright.
        labels = np.zeros(len(self.rest), np.intp)
        for at in self.order[2:]:
            labels[self.spans[at]] = self._sets([at])[1][self.crossings.design.held[at]] + at * len(self.weights)
        _, firsts, sets = np.unique(labels[further], return_index=True, return_inverse=True)
        while (lost := _rank(null[further] - null[further[firsts[sets]]])) == null.shape[1]:
            if 2 * null.size > _MOST_PROBE_CELLS:
                break
            null = np.hstack([null, self._null(null.shape[1])])
        return len(firsts) + lost


def _rank(columns: Array) -> int:
    return int(np.count_nonzero(np.linalg.svd(columns, compute_uv=False) > 1e-7)) if columns.size else 0
