"""The linear mixed model, from sums by group. After one pass, its deviance never touches a row."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError
from leastwise.models.mixed.arrangement import Arrangement
from leastwise.models.mixed.cells import ByGroup, laid_out
from leastwise.models.mixed.descent import Deviance, Place, converging, finish
from leastwise.models.mixed.estimate import Estimate, RandomEffects, is_flat, near_minimum, require_distinct
from leastwise.models.mixed.factorisation import Factorisation
from leastwise.models.mixed.variances import Variances
from leastwise.numerics.doubledouble import Array


class _State(NamedTuple):
    factorisation: Factorisation
    spherical: ByGroup  # C⁻¹Λ'Z'W times each column.
    root: Array  # Of (X'V⁻¹X)⁻¹.
    residual: Array  # As weights on the columns.
    variance: float


class Profiled(Deviance):
    """With β and σ profiled out. Its columns are the least-squares directions, and then that fit's residual."""

    def __init__(self, linear: Solution, sums: Any, rss: float, rows: int, weight: float, reml: bool) -> None:
        design = linear.design
        residual = np.eye(design.raw_size)[design.structure.outcome] - linear.raw[:, 0]
        self.cells, self.right = laid_out(design, sums, np.column_stack([linear.raw[:, linear.directions], residual]))
        self.linear, self.reml, self.rss, self.arrangement = linear, reml, rss, Arrangement(self.cells)
        self.products, self.df = np.diag([*[1.0] * linear.rank, rss]), rows - linear.rank * reml
        require_distinct(design, self.cells)
        floors = [math.sqrt(own.size / weight) for own in design.groupings]
        self.variances = Variances(design, [own.sum(axis=-1) / weight for own in self.cells.own], floors)

    def state(self, roots: list[Array]) -> tuple[_State, float]:
        """And the deviance: log|C| + ν (1 + log 2πσ²), plus log|X'V⁻¹X| for REML."""
        factorisation = Factorisation(self.arrangement, self.cells, roots)
        right = [root.T @ own for root, own in zip(roots, self.right)]
        spherical = factorisation.solve(right)
        left = self.products - sum(a.reshape(len(a), -1) @ b.reshape(len(b), -1).T for a, b in zip(right, spherical))
        factor = np.linalg.cholesky(left)
        inverse, variance = np.linalg.inv(factor).T, factor[-1, -1] ** 2 / self.df
        deviance = factorisation.log_determinant + self.df * (1 + math.log(2 * math.pi * variance))
        deviance += 2 * np.log(factor.diagonal()[:-1]).sum() * self.reml
        return _State(factorisation, spherical, inverse[:-1, :-1], inverse[:, -1] * factor[-1, -1], variance), deviance

    def __call__(self, point: Array, near: Place | None) -> Place:
        state, deviance = self.state(roots := self.variances.roots(point))
        mixing = state.residual[None] / math.sqrt(state.variance)
        if self.reml:
            mixing = np.vstack([mixing, np.column_stack([state.root.T, np.zeros(len(state.root))])])
        right, spherical = ([np.tensordot(mixing, own, 1) for own in parts] for parts in (self.right, state.spherical))
        left = map(np.subtract, right, self.cells.times(list(map(np.matmul, roots, spherical))))
        slopes = [
            2 * (pull.sum(axis=-1) - (a @ b.swapaxes(1, 2)).sum(axis=0))
            for pull, a, b in zip(state.factorisation.pulls, left, spherical)
        ]
        return Place(point, deviance, self.variances.gradient(slopes), slopes, state)

    def scoring(self, place: Place) -> tuple[Array, Array]:
        return self.variances.scoring(place.point, place.state.factorisation.pulls, place.slopes, self.df, 1e4)

    def has_run_off(self, place: Place) -> bool:
        return bool(place.state.variance * self.df < 1e-11 * self.rss)

    def kept(self, place: Place) -> Array:
        """The covariance of the fixed effects."""
        return np.asarray(place.state.variance * place.state.root @ place.state.root.T)

    @converging()
    def estimate(self, log_weights: float) -> Estimate:
        linear, design = self.linear, self.linear.design
        near = near_minimum(self, (), [own.size for own in design.groupings], self.arrangement.size <= 300)
        if self.has_run_off(near):
            raise LeastwiseError(
                f"{design.formula.outcome.label} does not vary within the groups, beyond what the model fits exactly, "
                "so there is no residual variance. Fit one row for each group with ols."
            )
        minimum = finish(self, near)
        state = minimum.place.state
        deviance = minimum.place.deviance
        roots = self.variances.snapped(minimum.place.point)
        if not all(map(np.array_equal, roots, state.factorisation.roots)):
            state, deviance = self.state(roots)
        solution = linear.moved(-state.residual[:-1])
        solution.table[:, solution.directions] = solution.table[:, solution.directions] @ state.root
        mixing = np.vstack([state.residual, np.column_stack([-state.root.T, np.zeros(linear.rank)])])
        modes = [root @ np.tensordot(mixing, own, 1) for root, own in zip(roots, state.spherical)]
        # How the covariance moves, in its own units, with each independent error in the variances; σ's is apart.
        back = np.linalg.inv(state.root) / math.sqrt(state.variance)
        slopes = np.array([back @ (other - minimum.base) @ back.T / nudge for nudge, other in minimum.nearby])
        slopes = np.vstack([np.tensordot(minimum.root.T, slopes, 1), [math.sqrt(2 / self.df) * np.eye(linear.rank)]])
        if self.reml:  # The criterion is customarily that of the user's columns.
            deviance -= 2 * np.linalg.slogdet(linear.root[linear.kept])[1]
        measures = {
            "llf": (log_weights - deviance) / 2,
            "sigma": math.sqrt(state.variance),
            "group_variance": state.variance
            * sum(float(np.square(np.linalg.solve(t, root)).sum()) for t, root in zip(self.variances.whiteners, roots)),
            "variance_parameters": self.variances.count + 1,
        }
        effects = RandomEffects.of(state.factorisation, modes, state.variance)
        return Estimate(solution, effects, measures, slopes, is_flat(minimum, roots))
