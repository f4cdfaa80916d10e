"""What the models of an outcome with several values share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

import numpy as np

from leastwise.contract.effect_scale import ODDS, EffectScale
from leastwise.contract.fit import Fit, Scale
from leastwise.contract.model import Fitted, Model
from leastwise.design.coding import find_level
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import learn
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.design.structure import require_few_columns
from leastwise.engine.climbing import SETTLED_AS_A_START, SETTLED_IF_LARGE, UnboundedError
from leastwise.engine.precision import solve_reliably
from leastwise.engine.rank import require_enough_rows
from leastwise.engine.separation import separation
from leastwise.engine.solution import Solution
from leastwise.engine.vectors import VectorLikelihood, VectorOptimum
from leastwise.errors import ConstantOutcomeError, LeastwiseError, Note, SeparationError, require_choice
from leastwise.formula import Formula
from leastwise.models.deviances import (
    MCFADDEN,
    DevianceResult,
    deviance_lines,
    deviance_measures,
    deviance_removed,
    overall_wald,
)
from leastwise.models.generalised.events import levels_with_rows
from leastwise.models.generalised.glm import AMBIGUOUS_WEIGHTS
from leastwise.numerics.doubledouble import Array
from leastwise.present.subject import Subject
from leastwise.sources import Column, Need, Source
from leastwise.uncertainty.covariance import Covariance
from leastwise.wording import listed, quoted

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_OUTCOMES = 100


@dataclass(frozen=True, kw_only=True)
class CategoryFit(Fit):
    capabilities = frozenset({"tests"})
    outcome_kind = "category"

    model: CategoryModel
    outcomes: tuple[str, ...]  # In the order of their codes.
    basis: Solution  # The columns' own directions, in which the likelihood has its coordinates.
    totals: Array

    @classmethod
    def state_at(cls, likelihood: Any, table: Array) -> dict[str, Any]:
        """Its fields, besides the solutions, that follow from a table of parameters."""
        return {}

    @property
    def has_one_score(self) -> bool:
        return False

    @property
    def typical_leverage(self) -> float:
        return 0.0

    @property
    def spans_constant(self) -> bool:
        return self.design.structure.has_constant

    @property
    def further_gradients(self) -> Array:
        """Those of any parameters that belong to no column."""
        return np.zeros((0, self.solution.rank))

    def directions_of(self, columns: list[int]) -> Array:
        kept = self.solution.kept
        every = np.vstack([*(solution.root[kept] for solution in self.solutions), self.further_gradients])
        chosen = np.kron(np.eye(len(self.solutions)), np.eye(len(kept))[kept][:, columns])
        return np.linalg.solve(every, np.pad(chosen, ((0, len(every) - len(chosen)), (0, 0))))

    @property
    def likelihood(self) -> tuple[object, ...]:
        return self.model.name, self.outcomes

    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        if not len(hypotheses):
            return 0.0
        optimum = self.model.likelihood_type(self.basis, self.totals).maximise_given(frame(), hypotheses)
        return max(optimum.deviance - self.deviance, 0)

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        totals = frame.reduce(lambda rows: _totals(rows, len(self.outcomes)))
        if not totals.all():
            lacking = quoted(self.outcomes[int(totals.argmin())])
            raise LeastwiseError(
                f"One fold holds every row whose outcome is {lacking}. Merge that outcome with another."
            )
        likelihood, remark = self.model.likelihood_type(linear, totals), ""
        try:
            table = likelihood.maximise(frame).table
        except UnboundedError as error:
            table = np.column_stack([error.point, np.eye(len(error.point))])
            remark = "showed separation, and used the limits of their predictions"
        return replace(self, solutions=likelihood.solutions(table), **self.state_at(likelihood, table)), remark

    def coded_outcome(self, source: Source) -> Array:
        name = self.design.formula.outcome.columns[0]
        levels = levels_with_rows(source, name)
        if new := [quoted(level) for level in levels if find_level(level, self.outcomes) is None]:
            raise LeastwiseError(f"{name} has the value {listed(new, 3)}, which no fitted row had. Correct or drop it.")
        codes = {level: self.outcomes.index(str(find_level(level, self.outcomes))) for level in levels}
        return np.array([*(codes.get(level, np.nan) for level in source.categorical[name].levels), np.nan])

    def require_scale(self, scale: Scale) -> None:
        require_choice("scale", scale, get_args(Scale))

    @property
    def effect_scale(self) -> EffectScale:
        return ODDS

    @property
    def particulars(self) -> dict[str, Any]:
        return {"outcomes": list(self.outcomes)}

    def quantity(self, scale: Scale) -> str:
        return f"probability that {self.design.formula.outcome.label} ="

    def measure_lines(self, unit: str) -> Iterator[str]:
        return deviance_lines(self, MCFADDEN)

    def quality(self, subject: Subject) -> Iterator[str]:
        return deviance_removed(self, is_mcfaddens=True)


@dataclass(frozen=True)
class CategoryModel(Model):
    fit_type: ClassVar[type[CategoryFit]]
    likelihood_type: ClassVar[type[VectorLikelihood]]
    refuses = {"weights": AMBIGUOUS_WEIGHTS, "lags": 'Use cluster, or cov="HC1".'}
    advice = {"independence": "If the rows come in groups or periods, name them in cluster=."}

    @abstractmethod
    def arranged(self, name: str, levels: Sequence[str], column: Column) -> list[str]:
        """The outcome's levels in the order of their codes."""

    @abstractmethod
    def resolved(self, outcomes: Sequence[str]) -> Self:
        """With options that give this arrangement on any of the rows."""

    def validate(self) -> None:
        super().validate()
        if self.cov not in (None, "classical", "HC0", "HC1", "CR1", "CR2"):
            raise LeastwiseError(f'{self.name} has no cov={self.cov!r}. Use cov="HC1", or cluster.')

    def prepared(self, formula: Formula) -> Formula:
        if formula.outcome.expression.kind != "column" or formula.outcome.trials or formula.outcome.equals:
            raise LeastwiseError(
                f"The outcome of {self.name} is one column, not {formula.outcome.label}. Add it to the data."
            )
        return formula

    def outcome_needs(self, formula: Formula) -> Iterable[Need]:
        return [Need(formula.outcome.columns[0], "levels")]

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        name = formula.outcome.columns[0]
        levels, column = levels_with_rows(source, name), source.categorical[name]
        if len(levels) > MAX_OUTCOMES:
            raise LeastwiseError(
                f"{name} has {len(levels):,} values, and the limit is {MAX_OUTCOMES}. Merge some, or use ols."
            )
        outcomes = self.arranged(name, levels, column)
        size = len(outcomes)

        def coded() -> Array:
            codes = {level: float(code) for code, level in enumerate(outcomes)}
            return np.array([*(codes.get(level, np.nan) for level in column.levels), np.nan])

        learned = learn(source, formula, mask, coded(), False, False, also=lambda rows: _totals(rows, size))
        outcomes = [level for level, total in zip(outcomes, learned.sums) if total]
        totals = learned.sums[learned.sums > 0]
        if len(outcomes) < 2:
            raise ConstantOutcomeError(f"The outcome {name} has one class in the rows used. Check them.")
        require_enough_rows(learned)
        frame = replace(learned.frame, outcome=coded())
        (linear, gram) = solve_reliably(learned.frame, learned.gram, 1e-9)
        likelihood = self.likelihood_type(linear.solution, totals)
        require_few_columns(likelihood.predictors * linear.solution.rank, "Use fewer terms, or merge outcomes.")
        try:
            optimum = _maximised(likelihood, frame)
        except UnboundedError as error:
            cause = separation(
                frame,
                linear.solution,
                gram,
                error,
                lambda _, held: likelihood.maximise_given(frame, held),
                likelihood.points,
            )
            apart = None if cause.complete else likelihood.set_apart(error.direction)
            which = "" if apart is None else f"The outcome {quoted(outcomes[apart])} is set apart from the others. "
            raise SeparationError(
                cause.describe(f"{which}Merge rare levels or rare outcomes, or remove the term.")
            ) from None
        count, spans = likelihood.size, linear.spans_constant
        null = -2 * float(totals @ np.log(totals / totals.sum() if spans else np.full(len(totals), 1 / len(totals))))
        llf, df_model = math.nan if mask.survey else -optimum.deviance / 2, count - spans * (len(totals) - 1)
        fit = self.fit_type.of(
            learned,
            likelihood.solutions(optimum.table),
            _notes(outcomes, totals, df_model / likelihood.predictors, likelihood.predictors > 1 and not mask.survey),
            model=self.resolved(outcomes),
            covariance=Covariance.classical(1.0, math.inf),
            gram=gram,
            measures=deviance_measures(optimum.deviance, null, llf, count, df_model, learned.nobs),
            outcomes=tuple(outcomes),
            basis=linear.solution,
            totals=totals,
            **self.fit_type.state_at(likelihood, optimum.table),
        ).with_errors(frame, self.sandwich())
        return replace(fit, measures={**fit.measures, **overall_wald(fit)}) if fit.covariance.robust else fit, frame


def _totals(rows: Rows, size: int) -> Array:
    return np.bincount(rows.outcome.astype(np.intp), rows.weights, size).astype(float)


def _maximised(likelihood: VectorLikelihood, frame: ModelFrame) -> VectorOptimum:
    """A large table starts from the fit to a sample of it, which spares most of the passes."""
    if sample := frame.thinned():
        with suppress(SeparationError):  # The usual start then finds the cause, or the maximum.
            totals = sample.reduce(lambda rows: _totals(rows, len(likelihood.totals)))
            if totals is not None and totals.all():
                near = replace(likelihood, totals=totals, tolerance=SETTLED_AS_A_START).maximise(sample)
                return replace(likelihood, tolerance=SETTLED_IF_LARGE).maximise(
                    frame, likelihood.nearer(frame, near, likelihood.totals.sum() / totals.sum())
                )
    return likelihood.maximise(frame)


def _notes(outcomes: Sequence[str], totals: Array, slopes: float, each_has_its_own: bool) -> Iterator[Note]:
    if each_has_its_own and (rare := [quoted(level) for level, total in zip(outcomes, totals) if total < 5 * slopes]):
        yield Note(f"There are under five rows for each slope of {listed(rare)}, so odds ratios may be exaggerated.")


class CategoryResult(DevianceResult):
    _fit: CategoryFit

    @property
    def outcomes(self) -> list[str]:
        """The outcome's values, in the order of the columns of `predict`."""
        return list(self._fit.answers())

    def conf_int(self, alpha: float = 0.05, method: Literal["wald"] = "wald") -> DataFrame:
        """The coefficients' intervals, in columns 0 and 1."""
        require_choice(f"For {self._fit.model.name}, method", method, ("wald",))
        return super().conf_int(alpha)

    def odds_ratios(self, alpha: float = 0.05) -> DataFrame:
        """The coefficients and their intervals as odds ratios. The tests are those of the coefficients."""
        return self._ratios("odds", alpha)
