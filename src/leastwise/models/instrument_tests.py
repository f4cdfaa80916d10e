"""The regressions behind an instrumented fit, each under the covariance that was asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.observed import Observed, projected
from leastwise.engine.solution import Solution
from leastwise.engine.two_stage import TwoStages
from leastwise.errors import Note
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.anderson_rubin import AndersonRubin
from leastwise.uncertainty.covariance import Covariance, JointTest
from leastwise.uncertainty.sandwich import Sandwich


@dataclass(frozen=True)
class _Regression:
    """A `Scored` whose residual is `outcome` times the outcome, less the columns times `solution`'s coefficients."""

    solution: Solution  # Its directions give each row's pull.
    solutions: tuple[Solution, ...]  # And these give the coefficients that are reported.
    outcome: float
    gram: Gram
    nobs: int
    rss: float
    has_one_score: bool = True

    @property
    def df_resid(self) -> int:
        return self.nobs - self.solution.total_rank

    @property
    def scatter(self) -> float:
        return self.rss / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def covariance(self) -> Covariance:
        return Covariance.classical(
            self.scatter, self.df_resid if self.df_resid > 0 else math.nan, self.solution.groups
        )

    def observe(self, rows: Rows, leverages: bool = False) -> Observed:
        table = projected(rows, self.solution, leverages)
        residual = (
            rows.outcome - table[0]
            if self.outcome == 1
            else self.outcome * (rows.outcome - rows.offset) - table[0] + rows.offset
        )
        return Observed.of(rows, self.solution, table, table[0], residual, residual, None)

    def scores(self, rows: Rows) -> Array:
        seen = self.observe(rows, leverages=True)
        return np.asarray(seen.gradient * seen.score)

    def directions_of(self, columns: list[int]) -> Array:
        return np.asarray(np.linalg.pinv(self.solutions[0].root)[:, columns])


class Regressions:
    """A *series* is a vector of weights on the working columns, the constant and the outcome."""

    def __init__(self, stages: TwoStages, frame: ModelFrame, nobs: int, sandwich: Sandwich) -> None:
        self.stages, self.frame, self.nobs, self.sandwich, self.matrix = stages, frame, nobs, sandwich, stages.matrix
        self.columns = np.eye(len(self.matrix))[stages.instrumented]
        self.residual = np.append(-stages.second.solution.point.dense, [0, 1])
        self.fitted = stages.projected(stages.own_root(stages.second.solution))

    def _regression(
        self, residual: Array, root: Array, reported: Solution | None = None, rss: float | None = None
    ) -> _Regression:
        stages = self.stages
        solution = stages.solution(-residual[:-2], root)
        if residual[-1] != 1 and solution.groups.size:  # Its effects would be those of the whole outcome.
            alone = stages.solution(0 * residual[:-2], root).point.groups
            groups = solution.groups.at(solution.point.groups + (residual[-1] - 1) * alone)
            solution = Solution(solution.design, solution.table, solution.kept, groups)
        rss = max(float(residual @ self.matrix @ residual), 0.0) if rss is None else rss
        return _Regression(solution, (reported or solution,), float(residual[-1]), stages.gram, self.nobs, rss)

    def _covariances(self, regressions: Sequence[_Regression]) -> list[tuple[Covariance, list[Note]]]:
        plain = [self.sandwich.is_classical or not own.scatter > 0 for own in regressions]
        robust = [own for own, is_plain in zip(regressions, plain) if not is_plain]
        found = iter(self.sandwich.estimate_each(robust, self.frame))
        return [(own.covariance, []) if is_plain else next(found) for own, is_plain in zip(regressions, plain)]

    def _on_instruments(self, series: Array) -> tuple[_Regression, Estimates]:
        """The regression of a series on all the exogenous columns, and its coefficients of the instruments."""
        root, chosen = self.stages.root, self.stages.instruments
        coefficients = root @ (root.T @ (self.matrix[:-2] @ series))
        found = self._regression(series - np.append(coefficients, [0, 0]), root)
        return found, Estimates.sure(coefficients[chosen], found.solution.root[chosen])

    def _with_further(self, root: Array, further: Array, residual: Array, refit: bool) -> tuple[_Regression, Estimates]:
        """Adds what is new in `further` columns to a regression's `root`, and gives their coefficients."""
        products = self.matrix[:-2, :-2]
        further = further / np.sqrt(np.einsum("ij,ij->j", further, products @ further) + 1e-300)
        further = further - root @ (root.T @ (products @ further))
        sizes, axes = np.linalg.eigh(further.T @ products @ further)
        further = further @ (axes[:, sizes > 1e-11] / np.sqrt(sizes[sizes > 1e-11]))
        values = further.T @ (self.matrix[:-2] @ residual)
        found = self._regression(residual - refit * np.append(further @ values, [0, 0]), np.hstack([root, further]))
        return found, Estimates.sure(values, np.eye(len(values), found.solution.rank, root.shape[1]))

    def _conditional(self, at: int) -> Array:
        """One instrumented column, less what the others' instruments explain: Sanderson and Windmeijer (2016)."""
        stages, others = self.stages, np.delete(self.columns, at, axis=0)
        coefficients = stages.root[stages.instruments]
        along = np.linalg.svd(coefficients, full_matrices=False)[2] @ stages.root.T @ self.matrix[:-2]
        return np.asarray(
            self.columns[at] - np.linalg.lstsq(along @ others.T, along @ self.columns[at], rcond=None)[0] @ others
        )

    def everything(self) -> tuple[Covariance, list[Note], Array, dict[str, JointTest]]:
        """The fit's covariance and notes; each column's first stage as F, p, df and conditional F; and the tests."""
        stages, count = self.stages, len(self.columns)
        ordinary, spare = stages.ordinary.solution, len(stages.instruments) - count
        main = self._regression(self.residual, self.fitted, stages.second.solution, stages.rss)
        conditional = list(map(self._conditional, range(count))) if count > 1 else []
        tested = list(map(self._on_instruments, [*self.columns, *conditional]))
        firsts = stages.projected(self.columns[:, :-2].T)
        tested.append(
            self._with_further(stages.own_root(ordinary), firsts, np.append(-ordinary.point.dense, [0, 1]), True)
        )
        tested += [self._with_further(self.fitted, stages.root, self.residual, False)] * bool(spare)
        (covariance, notes), *others = self._covariances([main, *(own for own, _ in tested)])
        tests = [
            own.test(estimates) if regression.rss else JointTest(math.inf, len(estimates), own.df)
            for (own, _), (regression, estimates) in zip(others, tested)
        ]
        strength = [test.chi_square / (spare + 1) for test in tests[len(conditional) : len(conditional) + count]]
        table = [(test.chi_square / test.df, test.p, test.df, test.df_resid, own) for test, own in zip(tests, strength)]
        found = {
            "endogeneity": tests[count + len(conditional)],
            "overidentification": tests[-1] if spare else JointTest(math.nan, 0, math.nan),
        }
        if spare and self.sandwich.is_classical:  # Sargan's.
            rows = self.nobs - stages.second.solution.groups.columns
            explained = float(np.square(tested[-1][1].value).sum())
            found["overidentification"] = JointTest(explained * rows / (stages.rss or math.nan), spare, math.inf)
        return covariance, notes, np.array(table), found

    def anderson_rubin(self, usual: Covariance, coefficients: Estimates) -> Covariance:
        """The covariance between two series follows from the variance of their sum."""
        errors = usual.se(coefficients)
        series = np.vstack([self.residual, self.columns * errors[:, None]])
        pairs = list(combinations(range(len(series)), 2))
        if not np.isfinite(series).all():
            return usual
        tested = list(map(self._on_instruments, [*series, *(series[i] + series[j] for i, j in pairs)]))
        found = [own for own, _ in self._covariances([regression for regression, _ in tested])]
        factor, df = found[0].joint_df(tested[0][1])
        each = np.array([own.matrix(estimates) for own, (_, estimates) in zip(found, tested)]) / factor
        blocks = np.zeros((len(series), len(series), *each.shape[1:]))
        blocks[np.diag_indices(len(series))] = each[: len(series)]
        for (i, j), both in zip(pairs, each[len(series) :]):
            blocks[i, j] = blocks[j, i] = (both - each[i] - each[j]) / 2
        if math.isnan(found[0].test(tested[0][1]).chi_square):
            return usual
        values = np.array([estimates.value for _, estimates in tested[: len(series)]])
        gradients = coefficients.gradient / errors[:, None]
        return AndersonRubin(
            usual.name, usual.df, math.nan, usual=usual, gradients=gradients, values=values, blocks=blocks, test_df=df
        )
