"""CR2, for quantities that few clusters carry: Bell and McCaffrey (2002), Survey Methodology 28, 169-181.

Along directions in which the information is the identity, let cluster g have the part B of it. Fitting shrinks the
cluster's score by (I - B)^½, so that is undone. Along an axis where B is 1, the score is zero whatever the errors were.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import cross_product, indicators
from leastwise.uncertainty.cluster_sums import Levers
from leastwise.uncertainty.covariance import Covariance
from leastwise.uncertainty.scores import Scored

LONE_SHARE = 0.05  # A quantity that owes more of its variance to what one cluster alone decides has no error.
_CELLS_AT_ONCE, _CELLS_FOR_EACH_ROW, _MOST_IN_A_TEST = 1 << 22, 20_000, 3_000


class Blocks(NamedTuple):
    """The part of the information that each of some clusters has. Those left out have too little to matter."""

    root: Array  # Of the whole information, which is nearly the identity.
    sizes: Array  # Clusters by axes: the eigenvalues, with 0 in place of 1.
    axes: Array  # Clusters by directions by axes.
    lone: Array  # Directions by the axes whose eigenvalue was 1.

    @staticmethod
    def of(fit: Scored, frame: ModelFrame, name: str, chosen: Array, own: Array) -> Blocks:
        """For the `chosen` clusters. The held effects in `own` count as further directions."""
        solution, count = fit.solution, len(chosen)
        levers, width = Levers(fit, np.eye(solution.rank)), solution.rank + len(own)
        places = np.full(len(frame.source.categorical[name].levels), count)
        places[chosen] = np.arange(count)

        def work(rows: Rows) -> Array:
            pulls, roots = levers(rows)
            if len(own):
                codes = solution.groups.codes(rows)
                pulls = np.vstack(
                    [pulls, (own[:, None] == codes) * (roots * np.sqrt(solution.groups.variance_at(codes)))]
                )
            return _products_by_key(pulls, places[rows.codes_of(name)], count + 1)

        products = frame.reduce(work, extra_width=2 * width)
        whole = products.sum(axis=0)
        if solution.penalty is not None:  # It is information that no cluster holds.
            whole[: solution.rank, : solution.rank] += solution.root.T @ solution.penalty @ solution.root
        sizes, axes = np.linalg.eigh(whole)
        roots = np.sqrt(np.maximum(sizes, 1e-12 * sizes[-1]))
        inverse = (axes / roots) @ axes.T
        sizes, each = np.linalg.eigh(inverse @ products[:-1] @ inverse)
        lone = sizes > 1 - 1e-8
        return Blocks((axes * roots) @ axes.T, np.where(lone, 0, sizes.clip(0)), each, each.transpose(1, 0, 2)[:, lone])

    def restored(self, scores: Array) -> Array:
        along = np.einsum("gij,gi->gj", self.axes, np.linalg.solve(self.root, scores.T).T) / np.sqrt(1 - self.sizes)
        return np.asarray(np.einsum("gij,gj->gi", self.axes, along) @ self.root)

    def lone_share(self, gradient: Array) -> Array:
        whitened = gradient @ self.root
        return np.asarray(np.square(whitened @ self.lone).sum(axis=1) / (np.square(whitened).sum(axis=1) + 1e-300))

    def _unit(self, gradient: Array) -> Array:
        """Directions by quantities, with only what clusters can show."""
        whitened = self.root @ gradient.T
        return np.asarray(whitened - self.lone @ (self.lone.T @ whitened))

    def _parts(self, contrasts: Array) -> tuple[Array, Array]:
        """Each cluster's B^½ c, along its axes; and B (I - B)^-½ c, by which its residuals lean on the others'."""
        along, sizes = self.axes.transpose(0, 2, 1) @ contrasts, self.sizes[:, :, None]
        return along * np.sqrt(sizes), self.axes @ (along * (sizes / np.sqrt(1 - sizes)))

    def df(self, gradient: Array) -> Array:
        """Satterthwaite's, for each quantity: the square of its estimated variance's mean, over half its variance."""
        step, found = max(_CELLS_AT_ONCE // max(self.axes[:, 0].size, self.root.size), 1), [np.zeros(0)]
        for start in range(0, len(gradient), step):
            contrasts = self._unit(gradient[start : start + step])
            own, leans = self._parts(contrasts / (np.linalg.norm(contrasts, axis=0) + 1e-300))
            between = leans.transpose(2, 1, 0) @ leans.transpose(2, 0, 1)
            within = np.square(np.square(own).sum(axis=1)) - np.square(np.square(leans).sum(axis=1))
            found.append(1 / np.maximum(within.sum(axis=0) + np.square(between).sum(axis=(1, 2)), 1e-300))
        return np.concatenate(found)

    def wishart_df(self, gradient: Array) -> float:
        """The same for several at once: Pustejovsky and Tipton (2018), JBES 36, 672-683."""
        count, width = gradient.shape
        if gradient.size > _MOST_IN_A_TEST:
            return float(self.df(gradient).min())
        own, leans = self._parts(np.linalg.qr(self._unit(gradient))[0])

        def spread(parts: Array) -> float:
            products = parts.transpose(0, 2, 1) @ parts
            return float(np.square(products).sum() + np.square(np.einsum("gii->g", products)).sum())

        between = cross_product(leans.reshape(len(leans), -1).T).reshape(width, count, width, count)
        total = spread(own) - spread(leans) + np.sum(between * (between + between.transpose(0, 3, 2, 1)))
        return float(count * (count + 1) / max(total, 1e-300))


def _products_by_key(rows: Array, keys: Array, size: int) -> Array:
    if 30 * len(rows) ** 2 * len(keys) < 1e5 * size:  # Many small products, which a loop would be slow at.
        columns = np.ascontiguousarray(rows.T)
        return np.stack([indicators(keys, size, own).T @ columns for own in rows], axis=1)
    found, rows = np.zeros((size, len(rows), len(rows))), rows.take(keys.argsort(), axis=1)
    for key, (start, stop) in enumerate(pairwise([0, *np.bincount(keys).cumsum().tolist()])):
        if stop > start:
            found[key] = rows[:, start:stop] @ rows[:, start:stop].T
    return found


@dataclass(frozen=True)
class FewClusters(Covariance, kind="few clusters"):
    has_own_df: ClassVar[bool] = True

    blocks: tuple[tuple[Array, ...], ...] = ()  # The fields of `Blocks`, for each way of clustering.
    own: Array = field(default_factory=lambda: np.zeros(0, np.intp))  # The held effects that count as directions.
    units: Array = field(default_factory=lambda: np.zeros(0))  # Their classical errors.
    least_df: float = 1.0  # Among the coefficients.

    def _gradient(self, estimates: Estimates) -> Array:
        shares = np.zeros((len(estimates), len(self.own)))
        if len(self.own) and estimates.groups is not None:
            shares = estimates.groups[:, self.own].toarray()
        return np.hstack([estimates.gradient, shares * self.units])

    def sees(self, estimates: Estimates) -> Array:
        shares = [Blocks(*own).lone_share(self._gradient(estimates)) for own in self.blocks]
        return np.asarray(super().sees(estimates) & (np.max(shares, axis=0) <= LONE_SHARE))

    def df_for(self, estimates: Estimates | None) -> Array | float:
        if estimates is None:
            return self.least_df
        found = [Blocks(*own).df(self._gradient(estimates)) for own in self.blocks]
        return np.asarray(np.min(found, axis=0).clip(1, self.df))

    def joint_df(self, estimates: Estimates) -> tuple[float, float]:
        """Hotelling's T², as an F."""
        df = min(self.df, *(Blocks(*own).wishart_df(self._gradient(estimates)) for own in self.blocks))
        return (df - len(estimates) + 1) / df, df - len(estimates) + 1

    def for_many_rows(self) -> Covariance:
        if sum(Blocks(*own).axes.size for own in self.blocks) <= _CELLS_FOR_EACH_ROW:
            return self
        bare = (Blocks(*own)._replace(sizes=own[1][:0], axes=own[2][:0]) for own in self.blocks)
        return replace(self, blocks=tuple(bare), df=self.least_df)
