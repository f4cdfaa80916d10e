"""The likelihood of events and counts with random effects, by Laplace's approximation or adaptive quadrature.

With u the effects' mode and C their curvature there, Laplace's deviance is -2 ℓ(u) + |u|² + log|C|. Quadrature corrects
that for each group, from nodes around its mode: Pinheiro and Bates (1995), J. Comp. and Graphical Statistics 4, 12-35.
The gradient is exact. It follows each parameter through the mode and through the weights in C.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, SeparationError
from leastwise.models.mixed.arrangement import Arrangement
from leastwise.models.mixed.cells import ByGroup, Cells, random_columns
from leastwise.models.mixed.descent import Deviance, Place, approach, converging, finish
from leastwise.models.mixed.estimate import Estimate, RandomEffects, is_flat, near_minimum, require_distinct
from leastwise.models.mixed.factorisation import Factorisation
from leastwise.models.mixed.kernels import Events, Kernel, SpreadCounts, Terms
from leastwise.models.mixed.variances import Variances
from leastwise.numerics.doubledouble import Array, rounded, side_by_side

MAX_HELD_CELLS = 200_000_000  # Rows, times columns and the fit's own working.
_LARGEST_SD = 50  # On the link's scale, at which every group's mean is at an end of its range.
POINTS = (7, 11, 17, 27, 41, 61, 101)  # Tried in turn, until more change nothing.


class _Mode(NamedTuple):
    spherical: ByGroup
    eta: Array
    terms: Terms
    factorisation: Factorisation


class _Nodes(NamedTuple):
    """What quadrature adds to Laplace's approximation. The defaults add nothing."""

    score: Array  # Each row's, averaged over its group's effect.
    slopes: list[Array]  # Of the log-likelihood in each Λ, likewise.
    spread: float  # And in alpha.
    correction: float = 0.0
    of_curvature: Any = 1.0  # The deviance's slope in each group's log|C|, and in its mode.
    of_mode: Any = 0.0


class Integrated(Deviance):
    """Its parameters are the variances', the moves of the fixed effects from the pooled fit, and any √alpha."""

    def __init__(self, frame: ModelFrame, pooled: Solution, kernel: type[Kernel], theta: float) -> None:
        design, self.pooled, self.points = frame.design, pooled, 1
        width = pooled.rank + sum(len(side.columns) + 1 for side in design.sides) + 12
        if frame.source.size * width > MAX_HELD_CELLS:
            raise LeastwiseError(
                f"A mixed model of events or counts holds its rows in memory, and {frame.source.size:,} of this width "
                f"are past the limit of {MAX_HELD_CELLS:,} numbers. Give cluster to logit or poisson, which take any."
            )

        def work(rows: Rows) -> list[list[Array]]:
            own = pooled.project(rows, slice(pooled.directions.stop))
            return [[rows.outcome.copy(), rows.row_weights, own, *random_columns(rows), *rows.groups]]

        y, weights, own, *rest = map(side_by_side, zip(*frame.reduce(work, extra_width=pooled.rank)))
        self.kernel, self.size = kernel(y, None if (weights == 1).all() else weights), len(y)
        self.z, self.codes = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        self.is_plain = [bool((z == 1).all()) for z in self.z]
        self.sizes = [grouping.size for grouping in design.groupings]
        self.has_alpha = isinstance(self.kernel, SpreadCounts)
        information = float(self.kernel.terms(own[0], 1 / theta).weight.sum())
        self.moves = math.sqrt(information) * np.eye(pooled.rank)  # Along its directions, for columns of mean square 1.
        # Large counts magnify the rounding in the predictor.
        self.nudge = max(self.nudge, math.sqrt(1e-14 * information / min(self.sizes)))
        self.tolerance = 1e-10 * min(1e3 * min(self.sizes) / information, 1)
        self.start, self.x = own[0], self.moves @ own[1:]
        pairs = list(combinations(range(len(self.z)), 2))
        found = [np.unique(self.codes[a] * self.sizes[b] + self.codes[b], return_inverse=True) for a, b in pairs]
        self.keys, self.cell = (dict(zip(pairs, (own[side] for own in found))) for side in (0, 1))
        squares = self._cells(weights)
        require_distinct(design, squares)
        if isinstance(self.kernel, Events):
            self._require_both_outcomes(design.grouping_labels, y)
        floors = [min(math.sqrt(size / information), 0.5) for size in self.sizes]
        self.variances = Variances(design, [own.sum(axis=-1) / weights.sum() for own in squares.own], floors, 0.2)
        self.arrangement = Arrangement(squares)
        self.fixed = slice(self.variances.count, self.variances.count + pooled.rank)
        self.alpha_floor = (1 + float(y.mean())) ** -0.5
        self.others = np.append(np.zeros(pooled.rank), [math.hypot(theta**-0.5, self.alpha_floor) / 2] * self.has_alpha)

    def _require_both_outcomes(self, labels: Sequence[str], y: Array) -> None:
        for label, codes, size in zip(labels, self.codes, self.sizes):
            if not (np.bincount(codes, y, size) * np.bincount(codes, 1 - y, size)).any():
                raise SeparationError(
                    f"The outcome never varies within a group of {label}, so that variance would be infinite. "
                    "Fit one row for each group with logit."
                )

    # Products with Z.

    def _sums(self, values: Array) -> ByGroup:
        return [
            np.array([np.bincount(codes, values if plain else values * own, size) for own in z])[None]
            for z, plain, codes, size in zip(self.z, self.is_plain, self.codes, self.sizes)
        ]

    def _spread(self, roots: Sequence[Array], spherical: ByGroup) -> Array:
        total: Any = None
        for z, plain, codes, root, own in zip(self.z, self.is_plain, self.codes, roots, spherical):
            for column, effects in zip(z, root @ own[0]):
                part = effects.take(codes) if plain else effects.take(codes) * column
                total = part if total is None else np.add(total, part, out=total)
        return np.asarray(total)

    def _cells(self, weights: Array) -> Cells:
        def products(a: int, b: int, keys: Array, size: int) -> Array:
            left = [weights] if self.is_plain[a] else self.z[a] * weights
            return np.array(
                [[np.bincount(keys, x if self.is_plain[b] else x * z, size) for z in self.z[b]] for x in left]
            )

        own = [products(at, at, *where) for at, where in enumerate(zip(self.codes, self.sizes))]
        return Cells(
            own, self.keys, {pair: products(*pair, self.cell[pair], len(keys)) for pair, keys in self.keys.items()}
        )

    def _alpha(self, point: Array) -> float:
        return float(point[-1] ** 2 * (abs(point[-1]) > 1e-9)) if self.has_alpha else 0.0

    def _mode(self, point: Array, roots: list[Array], spherical: ByGroup | None) -> _Mode:
        """Newton's method. No third derivative exceeds the second, so a move of m cut to log(1 + m) always gains."""
        spherical = spherical or [np.zeros((1, len(z), size)) for z, size in zip(self.z, self.sizes)]
        eta, alpha = self.start + point[self.fixed] @ self.x + self._spread(roots, spherical), self._alpha(point)
        before = math.inf
        for _ in range(500):
            terms = self.kernel.terms(eta, alpha)
            factorisation = Factorisation(self.arrangement, self._cells(terms.weight), roots)
            pulls = [root.T @ s - u for root, s, u in zip(roots, self._sums(terms.score), spherical)]
            size = _largest(step := factorisation.solve(pulls))
            # Once rounding takes over, small steps stop shrinking.
            if size < self.tolerance or before / 2 <= size < 1e-7 * (1 + _largest(spherical)):
                return _Mode(spherical, eta, terms, factorisation)
            before = size
            move = self._spread(roots, step)
            if not math.isfinite(reach := max(move.max(), -move.min())):
                break
            length = math.log1p(reach) / reach if reach > 1 else 1.0
            spherical = [u + length * own for u, own in zip(spherical, step)]
            eta += move if length == 1 else length * move
        raise np.linalg.LinAlgError

    def _at_mode(self, mode: _Mode, sums: ByGroup, alpha: float) -> _Nodes:
        spread = float(self.kernel.slope(mode.terms, alpha).sum()) if isinstance(self.kernel, SpreadCounts) else 0.0
        return _Nodes(mode.terms.score, [s[0] @ u[0].T for s, u in zip(sums, mode.spherical)], spread)

    def _at_nodes(self, mode: _Mode, logs: Array, alpha: float) -> _Nodes:
        kernel, (codes,), (size,), root = self.kernel, self.codes, self.sizes, mode.factorisation.roots[0][0, 0]
        centre, width = mode.spherical[0][0, 0], mode.factorisation.inverse_root[0, 0]
        stride, peak = (root * width).take(codes) * self.z[0][0], np.bincount(codes, logs, size) - centre**2 / 2
        totals, score = np.zeros((5, size)), np.zeros(self.size)
        for node, mass in zip(*np.polynomial.hermite_e.hermegauss(self.points)):
            effect, terms = centre + width * node, kernel.terms(eta := mode.eta + stride * node, alpha)
            height = np.bincount(codes, kernel.log_likelihood(eta, terms, alpha), size) - effect**2 / 2 - peak
            share, pull = np.exp(height + node**2 / 2 + math.log(mass)), self._sums(terms.score)[0][0, 0]
            spread = (
                np.bincount(codes, kernel.slope(terms, alpha), size) if isinstance(kernel, SpreadCounts) else 0 * pull
            )
            slope = root * pull - effect
            totals += share * np.array([np.ones(size), pull * effect, spread, slope * width * node, slope])
            score += share.take(codes) * terms.score
        by_root, by_alpha, by_width, by_centre = totals[1:] / totals[0]
        correction = -2 * float(np.log(totals[0] / math.sqrt(2 * math.pi)).sum())
        score /= totals[0].take(codes)
        return _Nodes(score, [by_root.sum().reshape(1, 1)], by_alpha.sum(), correction, 1 + by_width, -2 * by_centre)

    def __call__(self, point: Array, near: Place | None) -> Place:
        kernel, roots, alpha = self.kernel, self.variances.roots(point), self._alpha(point)
        mode = self._mode(point, roots, near and near.state.spherical)
        terms, factorisation, sums = mode.terms, mode.factorisation, self._sums(mode.terms.score)
        logs = kernel.log_likelihood(mode.eta, terms, alpha)
        nodes = self._at_mode(mode, sums, alpha) if self.points == 1 else self._at_nodes(mode, logs, alpha)
        deviance = -2 * logs.sum() + sum(np.square(u).sum() for u in mode.spherical) + factorisation.log_determinant
        # A row's predictor moves its weight, and so log|C|. The mode then gives way.
        doubt = self._doubt(factorisation, nodes.of_curvature)
        direct = doubt * terms.weight * kernel.bend(terms, alpha)
        giving = factorisation.solve([root.T @ own + nodes.of_mode for root, own in zip(roots, self._sums(direct))])
        given = self._spread(roots, giving)
        direct -= terms.weight * given
        slopes = [
            2 * (pull * nodes.of_curvature).sum(axis=-1) - 2 * own + through[0] @ u[0].T + s[0] @ v[0].T
            for pull, own, through, u, s, v in zip(
                factorisation.pulls, nodes.slopes, self._sums(direct), mode.spherical, sums, giving
            )
        ]
        gradient = [self.variances.gradient(slopes), self.x @ (direct - 2 * nodes.score)]
        if isinstance(kernel, SpreadCounts):
            (constant, slope), (of_score, of_weight) = kernel.constant(alpha), kernel.other_slopes(terms, alpha)
            deviance -= 2 * constant
            gradient.append([2 * point[-1] * (doubt @ of_weight + given @ of_score - 2 * (slope + nodes.spread))])
        return Place(point, float(deviance + nodes.correction), np.concatenate(gradient), slopes, mode)

    def _doubt(self, factorisation: Factorisation, factors: Any) -> Array:
        """The variance of each row's random part, times its group's factor."""
        cells = factorisation.variances()
        if self.is_plain == [True]:
            return np.asarray((cells.own[0][0, 0] * factors).take(self.codes[0]))
        scaled = Cells([own * factors for own in cells.own], cells.keys, cells.between)
        return scaled.forms(self.z, self.codes, self.cell)

    def _responses(self, mode: _Mode) -> tuple[ByGroup, Array]:
        """How far the spherical effects give way to each fixed effect, and the information that is then left."""
        weighted, roots = self.x * mode.terms.weight, mode.factorisation.roots
        right = [root.T @ np.concatenate(own) for root, own in zip(roots, zip(*map(self._sums, weighted)))]
        giving = mode.factorisation.solve(right)
        taken = sum(a.reshape(len(a), -1) @ b.reshape(len(b), -1).T for a, b in zip(right, giving))
        return giving, weighted @ self.x.T - taken

    def scoring(self, place: Place) -> tuple[Array, Array]:
        mode, count, point = place.state, self.variances.count, place.point
        hessian = np.zeros((len(point),) * 2)
        onward, hessian[:count, :count] = self.variances.scoring(
            point, mode.factorisation.pulls, place.slopes, math.inf, 6
        )
        hessian[self.fixed, self.fixed] = 2 * self._responses(mode)[1]
        if isinstance(self.kernel, SpreadCounts):
            hessian[-1, -1] = 8 * np.square(point[-1] * self.kernel.slope(mode.terms, self._alpha(point))).sum()
            hessian[-1, -1] += abs(place.gradient[-1] / point[-1]) if abs(point[-1]) > 1e-9 else 1.0
        others = point[count:] - np.linalg.solve(hessian[count:, count:], place.gradient[count:])
        return np.append(onward, others), hessian

    def has_run_off(self, place: Place) -> bool:
        return bool(np.abs(place.point[: self.variances.count]).max() > _LARGEST_SD)

    def _evened(self, place: Place) -> Place:
        """Turn the fixed columns so that all are as well known as the worst. Groups hide some far more than others."""
        sizes, axes = np.linalg.eigh(self._responses(place.state)[1])
        if not len(sizes) or not 0 < sizes[0] < sizes[-1] / 1e3:
            return place
        turn, point = axes * np.sqrt(sizes[0] / sizes), place.point.copy()
        self.x = turn.T @ self.x
        self.moves = self.moves @ turn
        point[self.fixed] = np.linalg.solve(turn, point[self.fixed])
        return self(point, place)

    def scales(self, point: Array) -> Array:
        spread = [math.hypot(point[-1], self.alpha_floor / 2)] * self.has_alpha
        return np.concatenate([self.variances.scales(point), np.ones(self.pooled.rank), spread])

    def _with_enough_points(self, place: Place) -> Place:
        """Until the next number of points would move no estimate by a thousandth of its error."""
        self.points = POINTS[0]
        place = approach(self, place.point, near=place)
        inverse = np.linalg.pinv(self.scoring(place)[1], hermitian=True)
        for points in POINTS[1:]:
            self.points, before = points, place
            place = self(before.point, before)
            change = place.gradient - before.gradient
            if change @ inverse @ change < 1e-6 and abs(place.deviance - before.deviance) < 1e-4 + 1e-8 * self.size:
                break
            place = approach(self, place.point, False, place)
        return place

    @converging()
    def estimate(self, points: int | None, constant: float) -> Estimate:
        """`constant` is what the log-likelihood has besides the kernel's terms."""
        place = near_minimum(self, self.others, self.sizes, self.size <= 5_000 and self.arrangement.size <= 300)
        place = self._evened(place)
        if points is None and self.variances.count == 1:
            place = self._with_enough_points(place)
        elif points and points > 1:
            self.points = points
            place = approach(self, place.point, near=place)
        minimum, pooled, count = finish(self, place), self.pooled, self.variances.count
        point, roots = minimum.place.point, self.variances.snapped(minimum.place.point)
        mode = self._mode(point, roots, minimum.place.state.spherical)
        moved, root = pooled.moved(self.moves @ point[self.fixed]), minimum.root[self.fixed]
        if np.linalg.matrix_rank(root) < pooled.rank or self.has_run_off(minimum.place):
            raise SeparationError(
                "The fit did not converge: within the groups, the predictors separate the outcomes, so a coefficient "
                "or a variance grows without end. Remove a term, or simplify the random terms."
            )
        table = rounded(moved.table)
        table = np.hstack([table[:, :1], pooled.root @ self.moves @ root, table[:, pooled.aliases]])
        shifts = (np.tensordot(-root.T, own, 1) for own in self._responses(mode)[0])
        modes = [own @ np.concatenate([u, shift]) for own, u, shift in zip(roots, mode.spherical, shifts)]
        variance = float(np.square(point[:count]).sum()) * any(map(np.any, roots))
        effects = RandomEffects.of(mode.factorisation, modes, 1.0)
        alpha = self._alpha(point) * (abs(point[-1]) > 1e-3 * self.alpha_floor)
        measures = {"llf": constant - minimum.place.deviance / 2, "group_variance": variance, "points": self.points}
        measures["variance_parameters"] = count + self.has_alpha
        if self.has_alpha:
            measures["theta"] = 1 / alpha if alpha else math.inf
        slopes = 2 * point[:count] @ minimum.root[:count] / (variance or math.inf)
        return Estimate(Solution(pooled.design, table, pooled.kept), effects, measures, slopes, is_flat(minimum, roots))


def _largest(effects: ByGroup) -> float:
    return float(max(np.abs(own).max() for own in effects))
