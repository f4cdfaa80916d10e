"""The parameters of the random effects' covariance: for each grouping Λ = TL, with L lower triangular.

T makes each term's columns orthonormal over the rows, so that no unit matters. L's entries may take either sign. A
variance of zero is then an ordinary minimum, and no bound is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from leastwise.design.design import Design
from leastwise.errors import LeastwiseError
from leastwise.models.mixed.cells import terms_by_grouping
from leastwise.numerics.doubledouble import Array

MAX_PARAMETERS = 120


def spans_of(design: Design, terms: Sequence[int]) -> list[slice]:
    """Where each of one grouping's terms lies among its columns."""
    return [slice(*ends) for ends in pairwise(accumulate((len(design.sides[at].columns) for at in terms), initial=0))]


class Variances:
    def __init__(self, design: Design, squares: Sequence[Array], floors: Sequence[float], least: float = 0.0) -> None:
        """`squares` has each grouping's mean zz'. At an L of `floors`, a typical group is shrunk by half.

        Starts count in floors, or in `least` where that is larger.
        """
        self.least = least
        self.whiteners, self.free, self.floors = list[Array](), list[Array](), floors
        for terms, square in zip(terms_by_grouping(design), squares):
            self.whiteners.append(np.zeros_like(square))
            self.free.append(np.eye(len(square), dtype=bool))
            for at, span in zip(terms, spans_of(design, terms)):
                term, own = design.formula.random[at], square[span, span]
                scale = np.sqrt(own.diagonal())
                if not scale.all() or np.linalg.eigvalsh(own / scale / scale[:, None])[0] < 1e-12:
                    raise LeastwiseError(f"A column of {term} is constant, or determined by its others. Remove it.")
                self.whiteners[-1][span, span] = (
                    np.linalg.inv(np.linalg.cholesky(own)).T if term.correlated else np.diag(1 / scale)
                )
                self.free[-1][span, span] |= np.tri(len(own), dtype=bool) & term.correlated
        self.spans = [slice(*ends) for ends in pairwise(accumulate((int(own.sum()) for own in self.free), initial=0))]
        self.count = self.spans[-1].stop
        if self.count > MAX_PARAMETERS:
            raise LeastwiseError(
                f"The random terms have {self.count:,} variances and covariances, and the limit is {MAX_PARAMETERS}. "
                "Write || for uncorrelated ones, or (1 | group/factor) in place of (factor | group)."
            )

    def triangles(self, point: Array) -> list[Array]:
        found = [np.zeros(free.shape) for free in self.free]
        for own, free, span in zip(found, self.free, self.spans):
            own[free] = point[span]
        return found

    def roots(self, point: Array) -> list[Array]:
        return list(map(np.matmul, self.whiteners, self.triangles(point)))

    def packed(self, triangles: Sequence[Array]) -> Array:
        return np.concatenate([own[free] for own, free in zip(triangles, self.free)])

    def gradient(self, slopes: Sequence[Array]) -> Array:
        """From the slopes in each Λ."""
        return self.packed([whitener.T @ own for whitener, own in zip(self.whiteners, slopes)])

    def start(self, size: float, lean: float = 0.0, tilt: float = 1.0) -> Array:
        """`lean` makes the effects correlated, and `tilt` makes every other one larger."""
        shapes = (
            np.diag(tilt ** (-1.0) ** np.arange(len(free))) + lean * np.tri(len(free), k=-1) for free in self.free
        )
        return self.packed([size * max(floor, self.least) * own for floor, own in zip(self.floors, shapes)])

    @property
    def has_rivals(self) -> bool:
        """Whether a grouping has effects that are held uncorrelated. Either may then explain what the two share."""
        return any((free != np.tri(len(free))).any() for free in self.free)

    def other_starts(self) -> list[Array]:
        found = [self.start(0.2), self.start(12.0)]
        if self.count > sum(map(len, self.free)):
            found += [self.start(1.5, lean) for lean in (1.5, -1.5)]
        return found + [self.start(3.0, tilt=tilt) for tilt in (8, 1 / 8) if self.has_rivals]

    def scales(self, point: Array) -> Array:
        """A change in each parameter that would matter."""
        triangles = self.triangles(point)
        return self.packed(
            [np.hypot(np.hypot(own, own.diagonal()[:, None]), floor / 2) for own, floor in zip(triangles, self.floors)]
        )

    def snapped(self, point: Array) -> list[Array]:
        """Each Λ, with any variance that is zero but for the iteration's error made exactly so."""
        found = []
        for own, free, floor in zip(self.triangles(point), self.free, self.floors):
            axes, sizes, back = np.linalg.svd(own)
            own = (axes * (sizes * (sizes > 1e-3 * floor))) @ back if sizes[-1] <= 1e-3 * floor else own
            found.append(own * (free | free.T) * (np.linalg.norm(own, axis=1, keepdims=True) > 1e-9 * floor))
        return list(map(np.matmul, self.whiteners, found))

    def scoring(
        self, point: Array, pulls: Sequence[Array], slopes: Sequence[Array], rows: float, reach: float
    ) -> tuple[Array, Array]:
        """Where Fisher's scoring in LL' leads, and its guess at the curvature in L. It takes the groups as independent.

        The scale is estimated from so many `rows`. No variance is multiplied by more than `reach`.
        """
        triangles, information = self.triangles(point), np.zeros((self.count,) * 2)
        gradient, traces, chain, moves, ridge = *np.zeros((2, self.count)), information.copy(), [], []
        for own, whitener, free, span, pull, slope in zip(
            triangles, self.whiteners, self.free, self.spans, pulls, slopes
        ):
            width, back = len(own), np.linalg.inv(own)
            each = (back.T @ (whitener.T @ pull.reshape(width, -1)).reshape(pull.shape)).reshape(width**2, -1)
            units = np.eye(width**2)[free.ravel()].reshape(-1, width, width)
            moves.append(np.maximum(units, units.swapaxes(1, 2)))
            flat, in_squares = moves[-1].reshape(len(units), -1), whitener.T @ slope @ back / 2
            products = (each @ each.T).reshape((width,) * 4).transpose(0, 2, 1, 3).reshape(width**2, -1)
            information[span, span], traces[span] = flat @ products @ flat.T, flat @ each.sum(axis=1)
            gradient[span], changes = flat @ in_squares.ravel(), units @ own.T
            chain[span, span] = (changes + changes.swapaxes(1, 2))[:, free].T
            ridge.append(2 * np.abs(in_squares.diagonal())[:, None] * np.ones(width))
        # With the scale free, the variances are less well known. The approximation must not overstate that.
        inverse = np.linalg.pinv(information, hermitian=True)
        information -= np.outer(traces, traces) / max(rows, 1.1 * float(traces @ inverse @ traces))
        step, onward = -np.linalg.pinv(information, hermitian=True) @ gradient, []
        for own, move, span in zip(triangles, moves, self.spans):
            back = np.linalg.inv(own)
            sizes, axes = np.linalg.eigh(back @ np.tensordot(step[span], move, 1) @ back.T)
            onward.append(own @ np.linalg.cholesky((axes * (1 + sizes).clip(0.05, reach)) @ axes.T))
        return self.packed(onward), chain.T @ information @ chain + np.diag(self.packed(ridge))
