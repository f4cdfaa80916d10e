"""Unordered outcomes: each has a linear predictor for its log odds against the reference, whose own is 0.

With probabilities p, the score of predictor j is X'(yⱼ - pⱼ), and the information between j and k is X' pⱼ(δⱼₖ - pₖ) X.
See Agresti (2013), Categorical Data Analysis, section 8.1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np

from leastwise.contract.answers import Answer, Share
from leastwise.contract.fit import NameOf, Parameters, Scale
from leastwise.design.coding import find_level
from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.engine.climbing import REAL_GAIN, Progress, approach
from leastwise.engine.observed import Observed, projected
from leastwise.engine.vectors import VectorLikelihood, VectorOptimum
from leastwise.errors import LeastwiseError
from leastwise.formula import Formula
from leastwise.models.categories import CategoryFit, CategoryModel, CategoryResult
from leastwise.numerics.doubledouble import Array
from leastwise.results.frames import pandas
from leastwise.sources import Column
from leastwise.wording import suggestion


def _chances(etas: Any) -> Array:
    """Outcomes by rows, the reference first."""
    odds = np.vstack([np.zeros_like(etas[0]), etas])
    odds -= odds.max(axis=0)
    np.exp(np.maximum(odds, -300, out=odds), out=odds)
    return np.asarray(np.divide(odds, odds.sum(axis=0), out=odds))


def _leads(etas: Array, own: Array) -> Array:
    """By how much each row's own outcome is ahead of each other one. `own` marks it, outcomes by rows."""
    every = np.vstack([np.zeros_like(etas[0]), etas])
    return np.asarray(((every * own).sum(axis=0) - every)[~own])


class Softmax(VectorLikelihood):
    @property
    def predictors(self) -> int:
        return len(self.totals) - 1

    def start(self) -> Array:
        return np.kron(np.log(self.totals[1:] / self.totals[0]), self.constant)

    def nearer(self, frame: ModelFrame, near: VectorOptimum, weight: float) -> Array:
        point, directions = near.table[:, 0], near.table[:, 1:]

        if not frame.source.is_at_hand:
            return point

        def along_at(place: Array) -> Array:
            work = partial(self._scores, self.raw_weights(point + directions @ place))
            return np.asarray(
                self._gradient(frame.reduce(work, False, 2 * self.predictors, False)) @ directions / weight
            )

        return np.asarray(point + directions @ approach(along_at, self.size, self.totals.sum() / weight / 4))

    def _scores(self, raw: Array, rows: Rows) -> tuple[Any, ...]:
        residuals = (rows.outcome == np.arange(1, len(self.totals))[:, None]) - _chances(rows.times(raw))[1:]
        return tuple(map(rows.sums, rows.weighted(residuals)))

    def _gradient(self, scores: Sequence[Any]) -> Array:
        return np.concatenate([self.totals_of(own)[0] for own in scores])

    def summarise(self, point: Array, move: Array, raw: Array, rows: Rows) -> tuple[Progress, Any]:
        etas, changes = np.split(rows.times(raw), 2)
        chances, own = _chances(etas), rows.outcome == np.arange(len(self.totals))[:, None]
        deviance = -2 * float(rows.weighted(np.log(np.einsum("ij,ij->j", chances, own))).sum())
        reach = max(-changes.min(), changes.max())
        least, most, margin = -reach, reach, -math.inf
        if reach > REAL_GAIN / 4:  # A smaller move can prove nothing.
            least, most, margin = (gains := _leads(changes, own)).min(), gains.max(), _leads(etas, own).min()
        scores = tuple(map(rows.sums, rows.weighted(own[1:] - chances[1:])))
        pairs = combinations_with_replacement(range(1, len(chances)), 2)
        blocks = tuple(
            Moments.of(rows, rows.weighted(chances[j] * (1 - chances[j] if j == k else chances[k]))) for j, k in pairs
        )
        return Progress(deviance, least, most, reach / (1 + max(np.abs(etas).max() - 30, 0)), margin), (scores, blocks)

    def derivatives(self, point: Array, sums: Any) -> tuple[Array, Array]:
        (scores, blocks), count, rank = sums, self.predictors, self.basis.rank
        information = np.zeros((count, rank, count, rank))
        for (j, k), moments in zip(combinations_with_replacement(range(count), 2), blocks):
            information[j, :, k] = information[k, :, j] = self.products(moments) * (1 if j == k else -1)
        return self._gradient(scores), information.reshape(count * rank, -1)


@dataclass(frozen=True)
class Choice(Share):
    def _gaps(self, chances: Array) -> Array:
        """The slopes of the probability's log."""
        return np.asarray((np.arange(1, len(chances)) == self.outcome)[:, None] - chances[1:])

    def respond(self, etas: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        chances = _chances(etas)
        return chances[self.outcome], list(chances[self.outcome] * self._gaps(chances))

    def bend(self, etas: Sequence[Array], moves: Sequence[Array]) -> Sequence[Array]:
        chances, every = _chances(etas), np.vstack([np.zeros_like(moves[0]), moves])
        relative = every - (chances * every).sum(axis=0)
        return list(chances[self.outcome] * (self._gaps(chances) * relative[self.outcome] - (chances * relative)[1:]))


@dataclass(frozen=True, kw_only=True)
class MultinomialFit(CategoryFit):
    @property
    def parameters(self) -> list[Parameters]:
        names, terms = self.design.names, self.design.terms
        return [
            Parameters(f"{outcome} against {self.outcomes[0]}", names, solution.coefficients(), terms, f"{outcome}:")
            for outcome, solution in zip(self.outcomes[1:], self.solutions)
        ]

    def answers(self, scale: Scale = "formula") -> dict[str, Answer]:
        self.require_scale(scale)
        return {outcome: Choice(self.solutions, outcome=at) for at, outcome in enumerate(self.outcomes)}

    def predictions(self, rows: Rows, scale: Scale = "formula") -> dict[str, Array]:
        return dict(zip(self.outcomes, _chances([solution.predictor(rows) for solution in self.solutions])))

    def observe(self, rows: Rows, leverages: bool = False) -> Observed:
        chance = self.predictions(rows)[self.outcomes[self.part + 1]]
        residual, weight = (rows.outcome == self.part + 1) - chance, np.maximum(chance * (1 - chance), 1e-15)
        return Observed.of(
            rows, self.solution, projected(rows, self.solution, leverages), chance, residual, residual, weight
        )

    def scores(self, rows: Rows) -> Array:
        chances, total = list(self.predictions(rows).values()), np.zeros((self.solution.rank, rows.size))
        for at, solution in enumerate(self.solutions, 1):
            total += solution.project(rows, solution.directions) * ((rows.outcome == at) - chances[at])
        return rows.each_weighted(total)

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "independence"

    @property
    def title(self) -> str:
        return "Multinomial regression"

    def told_outcome(self, name: NameOf = str) -> str:
        column = name(self.design.formula.outcome.expression)
        return f"{column} {self.outcomes[self.part + 1]} rather than {self.outcomes[0]}"

    @property
    def told_chance(self) -> tuple[str, Answer]:
        return (outcome := self.outcomes[self.part + 1]), self.answers()[outcome]

    def setting(self) -> Iterator[str]:
        yield f"Each value of {self.design.formula.outcome.label} is compared with {self.outcomes[0]}."

    def method(self) -> str:
        return "maximum likelihood, with a logit for each outcome against the reference"

    @property
    def table_note(self) -> str:
        return f"Multinomial coefficients are log odds against {self.outcomes[0]}."


@dataclass(frozen=True)
class Multinomial(CategoryModel, name="multinomial"):
    fit_type, likelihood_type = MultinomialFit, Softmax

    @property
    def references(self) -> Any:
        """Here, a level alone is the outcome's."""
        return self.reference if isinstance(self.reference, Mapping) else {}

    @property
    def outcome_reference(self) -> Any:
        return None if isinstance(self.reference, Mapping) else self.reference

    def prepared(self, formula: Formula) -> Formula:
        if formula.offset:
            raise LeastwiseError("multinomial has a predictor for each outcome, so an offset is ambiguous. Drop it.")
        return super().prepared(formula)

    def arranged(self, name: str, levels: Sequence[str], column: Column) -> list[str]:
        if self.outcome_reference is None:
            return list(levels)
        if (first := find_level(self.outcome_reference, levels)) is None:
            hint = suggestion(str(self.outcome_reference), levels, "values")
            raise LeastwiseError(f"reference={self.outcome_reference!r} is not a value of {name}. {hint}")
        return [first, *(level for level in levels if level != first)]

    def resolved(self, outcomes: Sequence[str]) -> Self:
        if self.outcome_reference is not None and find_level(self.outcome_reference, outcomes) is None:
            raise LeastwiseError(f"No row that is used has the reference {self.outcome_reference!r}. Choose another.")
        return self if self.outcome_reference is None else replace(self, reference=outcomes[0])


class MultinomialResult(CategoryResult, fit=MultinomialFit):
    """`params` and `bse` have a column for each outcome but the reference. Tables are indexed by outcome and term."""

    @property
    def reference(self) -> str:
        return self._fit.outcomes[0]

    def _like_params(self, values: Array) -> Any:
        others = list(self._fit.outcomes[1:])
        return pandas().DataFrame(values.reshape(len(others), -1).T, self._fit.design.names, others)

    def _index(self) -> Any:
        return pandas().MultiIndex.from_product(
            [self._fit.outcomes[1:], self._fit.design.names], names=["outcome", "term"]
        )
