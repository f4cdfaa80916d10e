"""Proportional odds: P(y > j) = F(x'β - θⱼ), for the logistic F. McCullagh (1980), JRSS B 42, 109-142.

Here η = x'β - θ₀ has an intercept, and the cuts are cⱼ = θⱼ - θ₀. A row of outcome j has a = cⱼ - η, b = cⱼ₋₁ - η and
the log-likelihood log F(a) + log F(-b) + log(1 - exp(b - a)), whose last part depends on the cuts alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leastwise.contract.answers import Answer, Share
from leastwise.contract.fit import NameOf, Parameters, Scale
from leastwise.design.coding import find_level
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.diagnostics.findings import Finding
from leastwise.diagnostics.patterns import Residuals
from leastwise.engine.climbing import REAL_GAIN, Progress
from leastwise.engine.estimates import Estimates
from leastwise.engine.links import LOGIT
from leastwise.engine.observed import Observed, projected
from leastwise.engine.solution import Solution
from leastwise.engine.vectors import VectorLikelihood
from leastwise.errors import LeastwiseError
from leastwise.formula import Formula
from leastwise.models.categories import CategoryFit, CategoryModel, CategoryResult
from leastwise.models.parallel_slopes import proportional_odds
from leastwise.numerics.doubledouble import Array
from leastwise.results.frames import table
from leastwise.sources import Column
from leastwise.sources.cells.spelling import level_key
from leastwise.wording import listed, quoted

if TYPE_CHECKING:
    from pandas import DataFrame, Series


def _tails(cuts: Array, y: Array, eta: Array) -> tuple[Array, Array, Array, Array]:
    """F(a) and F(-b), each followed by its slope. The missing cut of the first or last outcome gives 1."""
    ends = np.concatenate([[-np.inf], cuts, [np.inf]])
    return *LOGIT.respond(ends[1:].take(y) - eta), *LOGIT.respond(eta - ends[:-1].take(y))


class Cumulative(VectorLikelihood):
    @property
    def predictors(self) -> int:
        return 1

    def start(self) -> Array:
        thresholds = LOGIT.of(self.totals.cumsum()[:-1] / self.totals.sum())
        return np.append(-thresholds[0] * self.constant, thresholds[1:] - thresholds[0])

    def cuts(self, parameters: Array) -> Array:
        return np.concatenate([0 * parameters[:1], parameters[self.basis.rank :]])

    def summarise(self, point: Array, move: Array, raw: Array, rows: Rows) -> tuple[Progress, Any]:
        (eta, change), y, cuts, size = rows.times(raw), rows.outcome.astype(np.intp), self.cuts(point), len(self.totals)
        below, upper, above, lower = _tails(cuts, y, eta)
        with np.errstate(all="ignore"):
            between = np.concatenate([[0], np.log(-np.expm1(-np.diff(cuts))), [0]])
            deviance = -2 * float(rows.weighted(np.log(below * above) + between.take(y)).sum())
        reach = max(-change.min(), change.max()) + np.abs(self.cuts(move)).max()
        least, most, margin = -reach, reach, -math.inf
        if reach > REAL_GAIN / 2:  # A smaller move can prove nothing.
            gains = self._margins(self.cuts(move), y, change)
            least, most, margin = gains.min(), gains.max(), self._margins(cuts, y, eta - rows.offset).min()
        # A cut's score is what its outcome's rows lack of 1, less the same for the next outcome's.
        scores = (
            np.bincount(y, rows.weighted(1 - below), size)[:-1] - np.bincount(y, rows.weighted(1 - above), size)[1:]
        )
        upper, lower = rows.weighted(upper), rows.weighted(lower)
        crossed = tuple(rows.sums(upper * (y == cut) + lower * (y == cut + 1)) for cut in range(1, size - 1))
        curvatures = np.bincount(y, upper, size)[:-1] + np.bincount(y, lower, size)[1:]
        sums = Moments.of(rows, upper + lower), rows.sums(rows.weighted(below - above)), crossed, scores, curvatures
        return Progress(deviance, least, most, reach / (1 + max(np.abs(eta).max() - 30, 0)), margin), sums

    @staticmethod
    def _margins(cuts: Array, y: Array, eta: Array) -> Array:
        """a and -b, where a row has them."""
        has_upper, has_lower = y < len(cuts), y > 0
        return np.append(cuts[y[has_upper]] - eta[has_upper], eta[has_lower] - cuts[y[has_lower] - 1])

    def derivatives(self, point: Array, sums: Any) -> tuple[Array, Array]:
        moments, slopes, crossed, scores, curvatures = sums
        differences = np.diff(np.eye(len(scores)), axis=0)
        pull = 1 / np.expm1(np.diff(self.cuts(point)).clip(max=700))
        scores = scores + (self.totals[1:-1] * pull) @ differences
        among = np.diag(curvatures) + differences.T * (self.totals[1:-1] * pull * (1 + pull)) @ differences
        cross = -np.array([self.totals_of(own)[0] for own in crossed]).reshape(-1, self.basis.rank)
        information = np.block([[self.products(moments), cross.T], [cross, among[1:, 1:]]])
        return np.append(self.totals_of(slopes)[0], scores[1:]), information


@dataclass(frozen=True)
class Band(Share):
    """The chance of passing the cut below an outcome, less that of passing the cut above it."""

    signs: tuple[int, ...] = ()

    def respond(self, etas: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        """Two chances near 1 would cancel, so the difference is taken as a product."""
        found = [LOGIT.respond(sign * eta) for sign, eta in zip(self.signs, etas)]
        share = found[0][0] if len(found) == 1 else found[0][0] * found[1][0] * -np.expm1(etas[1] - etas[0])
        return share, [sign * slope for sign, (_, slope) in zip(self.signs, found)]

    def bend(self, etas: Sequence[Array], moves: Sequence[Array]) -> Sequence[Array]:
        found = map(LOGIT.respond, etas)
        return [sign * move * slope * (1 - 2 * chance) for sign, move, (chance, slope) in zip(self.signs, moves, found)]


@dataclass(frozen=True, kw_only=True)
class OrdinalFit(CategoryFit):
    cuts: Array  # Cuts by [estimate | directions]. The first is 0.

    @classmethod
    def state_at(cls, likelihood: Cumulative, table: Array) -> dict[str, Any]:
        return {"cuts": likelihood.cuts(table)}

    @property
    def further_gradients(self) -> Array:
        return self.cuts[1:, 1:]

    @cached_property
    def passing(self) -> list[Solution]:
        """For each cut, the log odds of lying above it."""
        solution = self.solution
        cuts = np.pad(self.cuts, ((0, 0), (0, solution.table.shape[1] - self.cuts.shape[1])))
        return [replace(solution, table=solution.table - np.outer(self.design.constant, cut)) for cut in cuts]

    @property
    def parameters(self) -> list[Parameters]:
        every, design = self.coefficients, self.design
        terms = {term: range(span.start - 1, span.stop - 1) for term, span in design.terms.items() if term}
        thresholds = Estimates(
            self.cuts[:, 0] - every.value[0], self.cuts[:, 1:] - every.gradient[0], every.null[[0] * len(self.cuts)]
        )
        return [
            Parameters("", design.names[1:], every[1:], terms),
            Parameters("Thresholds", [f"{low}|{high}" for low, high in pairwise(self.outcomes)], thresholds, {}),
        ]

    def answers(self, scale: Scale = "formula") -> dict[str, Answer]:
        self.require_scale(scale)
        found: dict[str, Answer] = {}
        for at, outcome in enumerate(self.outcomes):
            sides = {sign: self.passing[cut] for sign, cut in ((1, at - 1), (-1, at)) if 0 <= cut < len(self.cuts)}
            found[outcome] = Band(tuple(sides.values()), outcome=at, signs=tuple(sides))
        return found

    def observe(self, rows: Rows, leverages: bool = False) -> Observed:
        """The mean is that of the outcome's code. The score's variance is (1 - Σp³)/3."""
        table, cuts = projected(rows, self.solution, leverages), self.cuts[:, 0]
        below, _, above, _ = _tails(cuts, rows.outcome.astype(np.intp), table[0])
        passing = LOGIT.respond(table[0] - cuts[:, None])[0]
        cubes = (np.diff(passing, axis=0, prepend=1, append=0) ** 3).sum(axis=0)
        mean, weight = passing.sum(axis=0), np.maximum((1 + cubes) / 3, 1e-15)
        return Observed.of(rows, self.solution, table, mean, rows.outcome - mean, below - above, weight)

    def scores(self, rows: Rows) -> Array:
        table, y, cuts = projected(rows, self.solution, True), rows.outcome.astype(np.intp), self.cuts[:, 0]
        below, _, above, _ = _tails(cuts, y, table[0])
        pull = np.concatenate([[0], 1 / np.expm1(np.diff(cuts).clip(max=700)), [0]]).take(y)
        ends = np.pad(self.cuts[:, 1:], ((1, 1), (0, 0))).T
        return rows.each_weighted(
            table[1:] * (below - above) + ends[:, y + 1] * (1 - below + pull) - ends[:, y] * (1 - above + pull)
        )

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "proportional_odds", "independence"

    def own_findings(self, residuals: Residuals) -> Iterator[Finding]:
        yield proportional_odds(residuals, self.cuts[:, 0])

    @property
    def title(self) -> str:
        return "Ordinal regression"

    def told_outcome(self, name: NameOf = str) -> str:
        return f"a higher level of {name(self.design.formula.outcome.expression)}"

    @property
    def told_chance(self) -> tuple[str, Answer]:
        return f"{self.outcomes[-1]} (the highest)", self.answers()[self.outcomes[-1]]

    def setting(self) -> Iterator[str]:
        yield f"The order of {self.design.formula.outcome.label} is {' < '.join(self.outcomes)}."

    def method(self) -> str:
        return "maximum likelihood, with proportional odds"

    @property
    def table_note(self) -> str:
        return "Ordinal coefficients are log odds of a higher outcome."


@dataclass(frozen=True)
class Ordinal(CategoryModel, name="ordinal"):
    fit_type, likelihood_type = OrdinalFit, Cumulative

    order: Sequence[Any] | None = None

    def validate(self) -> None:
        super().validate()
        if self.order is not None and (isinstance(self.order, str | set | frozenset) or not np.iterable(self.order)):
            raise LeastwiseError('order lists the values from lowest to highest, as in order=["low", "mid", "high"].')

    def prepared(self, formula: Formula) -> Formula:
        if () not in formula.terms:
            raise LeastwiseError("In ordinal, the thresholds take the intercept's place. Drop the 0 or the - 1.")
        return super().prepared(formula)

    def arranged(self, name: str, levels: Sequence[str], column: Column) -> list[str]:
        if self.order is not None:
            found = list(filter(None, (find_level(value, levels) for value in self.order)))
            if lacking := [quoted(level) for level in levels if level not in found]:
                raise LeastwiseError(
                    f"order lacks {listed(lacking)}, which {name} has. List every value, or make it missing."
                )
            if len(found) > len(levels):
                raise LeastwiseError("order lists a value twice. List each once, from lowest to highest.")
            return found
        if not column.ordered and not any(isinstance(level_key(level), str) for level in levels):
            return sorted(levels, key=level_key)
        # Categories in the order of the alphabet were most likely never put in order.
        if column.ordered or len(levels) == 1 or (column.declared and list(column.levels) != sorted(column.levels)):
            return list(levels)
        raise LeastwiseError(
            f"{name} has the values {listed(list(map(quoted, levels)), 10)}, with no declared order. List them from "
            "lowest to highest in order= (--order on the command line)."
        )

    def resolved(self, outcomes: Sequence[str]) -> Self:
        return self if self.order is None else replace(self, order=tuple(map(str, self.order)))


class OrdinalResult(CategoryResult, fit=OrdinalFit):
    """A proportional-odds fit. `params` are the slopes, and a positive one goes with higher outcomes."""

    @property
    def thresholds(self) -> Series:
        """The cut points: the log odds of an outcome at or below one are the cut point less the predictor."""
        return self.threshold_table()["estimate"].rename(None)

    def threshold_table(self, alpha: float = 0.05) -> DataFrame:
        """The cut points with their errors and intervals."""
        cuts = self._fit.parameters[1]
        return table(self._fit.covariance.table(cuts.estimates, alpha), list(cuts.names))
