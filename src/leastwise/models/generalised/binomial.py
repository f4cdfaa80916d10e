"""Events: an outcome with two values, or k out of n."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import special

from leastwise.contract.answers import Answer
from leastwise.contract.effect_scale import ODDS, EffectScale
from leastwise.contract.fit import Capability, NameOf, Scale
from leastwise.contract.model import Fitted
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.engine.climbing import NOT_CONVERGED, UnboundedError
from leastwise.engine.estimates import Estimates
from leastwise.engine.families import Distribution, Family, Logistic, x_log_ratio
from leastwise.engine.links import Link
from leastwise.engine.newton import Newton, Optimum
from leastwise.engine.observed import Observed
from leastwise.engine.separation import Separation
from leastwise.engine.smoothing import Dispersion
from leastwise.engine.solution import Point, Solution
from leastwise.engine.solve import Solved
from leastwise.errors import LeastwiseError, Note, SeparationError
from leastwise.formula import COMPARISONS, Expression, Formula, with_exposure
from leastwise.models.deviances import MCFADDEN, deviance_lines, deviance_removed
from leastwise.models.generalised.events import binary_outcome, known_outcome
from leastwise.models.generalised.glm import AMBIGUOUS_WEIGHTS, Glm, Outcomes, Sums
from leastwise.models.generalised.glm_fit import GeneralisedResult, GlmFit, IntervalMethod
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.present.subject import Subject
from leastwise.sources import Need, Source
from leastwise.wording import counted, df_text, provided, significant

if TYPE_CHECKING:
    from pandas import DataFrame


FIRTH_ADVICE = "Pass firth=True (--firth on the command line) for finite estimates"
_FEW_FOR_A_LEVEL = 20  # Trials. The bias falls as one over their number: Neyman and Scott (1948), Econometrica 16.


class Proportion(Distribution):
    """The share of some trials that are events. The trials are its weight."""

    support, canonical = (0.0, 1.0), "logit"

    def variance(self, mean: Array, rest: Array) -> Array:
        return np.asarray(mean * rest)

    def variance_slope(self, mean: Array) -> Array:
        return np.asarray(1 - 2 * mean)

    def deviance(self, y: Array, mean: Array, rest: Array) -> Array:
        return np.asarray(2 * (x_log_ratio(y, mean) + x_log_ratio(1 - y, rest)))


@dataclass(frozen=True, kw_only=True)
class BinomialFit(GlmFit):
    outcome_kind = "event"

    model: Binomial

    @property
    def trials(self) -> Expression | None:
        return self.model.trials_of(self.design.formula)

    def can(self, capability: Capability) -> bool:
        return super().can(capability) and (capability != "intervals for a new row" or bool(self.trials))

    @property
    def can_be_overdispersed(self) -> bool:
        """A single trial's variance follows from its mean, whatever made it."""
        return bool(self.trials)

    @property
    def needs_wald(self) -> bool:
        return self.covariance.robust and bool(self.trials or self.model.survey_weights)

    @property
    def likelihood(self) -> tuple[object, ...]:
        return "binomial", self.model.event, self.model.firth

    def rescued(self, frame: ModelFrame, start: Solution, error: SeparationError) -> tuple[Solution, str]:
        if not self.family.is_canonical or not isinstance(error, UnboundedError) or self.design.absorbs:
            return super().rescued(frame, start, error)
        return replace(self.newton(frame), firth=True).maximise(
            start
        ).solution, "showed separation, and used Firth's method"

    def surprise(self, rows: Rows, seen: Observed) -> Array | None:
        if self.trials:
            return super().surprise(rows, seen)
        return np.asarray(np.exp(-self.family.deviance(rows.outcome, seen.left_out) / 2) / 2)

    def coded_outcome(self, source: Source) -> bool | Array:
        return True if self.trials else known_outcome(self.design.formula, source, self.model.event)

    @property
    def new_row_columns(self) -> tuple[str, ...]:
        return self.trials.columns if self.trials else ()

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        """For the share of a row's trials. Any extra variance counts as fewer trials."""
        from scipy import stats

        assert self.trials is not None
        if not {*self.trials.columns} <= rows.block.numbers.keys():
            return np.full(rows.size, np.nan), np.full(rows.size, np.nan)
        (mean, error), sizes = self.new_row_moments(linked), {name: rows.values(name) for name in self.trials.columns}
        known = np.isfinite(list(sizes.values())).all(axis=0)
        trials = np.full(rows.size, np.nan)
        trials[known] = rows.take(np.flatnonzero(known)).evaluated(self.trials)
        with np.errstate(all="ignore"):
            effective = np.rint(1 / (self.overdispersion / trials + error / (mean * (1 - mean)))).clip(1)
            lower, upper = (stats.binom.ppf(tail, effective, mean) / effective for tail in (alpha / 2, 1 - alpha / 2))
        return np.where(trials > 0, lower, np.nan), np.where(trials > 0, upper, np.nan)

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "calibration", *["dispersion"] * bool(self.trials), "independence", "influence"

    @property
    def title(self) -> str:
        named = {"logit": "Logistic regression", "probit": "Probit regression"}.get(self.family.link.name)
        return (named or super().title) + provided(self.model.firth, " (Firth)")

    @property
    def effect_scale(self) -> EffectScale:
        return {
            "logit": ODDS,
            "log": EffectScale("log probability", "risk ratio", "the probability of", unit=1.0),
            "identity": EffectScale("probability", unit=0.5),
        }.get(name := self.family.link.name) or EffectScale(name, averaged=True, unit=1.2)

    def told_outcome(self, name: NameOf = str) -> str:
        outcome = self.design.formula.outcome.expression
        return name(outcome) + provided(not outcome.operands and not self.trials, f" = {self.model.event}")

    @property
    def told_chance(self) -> tuple[str, Answer] | None:
        return ("", self.answers()[""]) if self.effect_scale.ratio else None

    def quantity(self, scale: Scale) -> str:
        return (
            f"share of trials that are {self.told_outcome()}"
            if self.trials
            else f"probability that {self.told_outcome()}"
        )

    @property
    def particulars(self) -> dict[str, Any]:
        return ({} if self.trials else {"event": self.model.event}) | (
            {} if self.model.name == "logit" else super().particulars
        )

    def setting(self) -> Iterator[str]:
        events = round(self.measures["events"])
        if self.trials:
            totals = provided(
                not self.model.survey_weights, f": {events:,} of {round(self.measures['trials']):,} in all"
            )
            yield f"{self.told_outcome()} counts the events in each row's trials{totals}."
        else:
            rows = provided(not self.model.survey_weights, f", in {counted(events, 'row')}")
            yield f"The event is {self.told_outcome()}{rows}."
        yield from super().setting()

    def measure_lines(self, unit: str) -> Iterator[str]:
        return super().measure_lines(unit) if self.trials else deviance_lines(self, MCFADDEN)

    def quality(self, subject: Subject) -> Iterator[str]:
        return deviance_removed(self, is_mcfaddens=not self.trials)

    def method(self) -> str:
        kind = "Firth's penalised" if self.model.firth else self.estimator
        return f"{kind} likelihood, with a {self.family.link.name} link"

    def remarks(self) -> Iterator[str]:
        if self.model.firth:
            yield "uses Firth's penalty"

    @property
    def table_note(self) -> str:
        return "Logistic coefficients are log odds." if self.family.is_canonical else super().table_note


@dataclass(frozen=True)
class Binomial(Glm, name="logit", family="binomial"):
    fit_type, distribution = BinomialFit, Proportion()
    start_quality = 4
    links = ("logit", "probit", "cloglog", "log", "identity")
    refuses = {"weights": AMBIGUOUS_WEIGHTS}

    event: str | None = None
    firth: bool = False
    trials: str | None = None

    @property
    def name(self) -> str:
        return "logit" if self.chosen_link.name == "logit" else "glm"

    @property
    def named_columns(self) -> dict[str, str]:
        return super().named_columns | ({} if self.trials is None else {"trials": self.trials})

    def validate(self) -> None:
        super().validate()
        if self.firth and self.name != "logit":
            raise LeastwiseError("Firth's penalty goes with the logit link. Drop firth, or drop link.")

    def trials_of(self, formula: Formula) -> Expression | None:
        return Expression("column", value=self.trials) if self.trials else formula.outcome.trials

    def family_for(self, formula: Formula) -> Family:
        if self.name == "logit" and not self.trials_of(formula):
            return Logistic(self.distribution)
        return self.plain_family

    def prepared(self, formula: Formula) -> Formula:
        outcome = formula.outcome
        if self.firth and formula.absorbed:
            raise LeastwiseError("Firth's penalty does not go with absorbed factors. Write them as terms, with C().")
        if self.firth and formula.smooths:
            raise LeastwiseError("Firth's penalty does not go with s(). Write a spline, such as ns(x, 4).")
        if self.trials and outcome.trials:
            raise LeastwiseError(f"{outcome.label} and trials each give the number of trials. Drop one.")
        if self.trials_of(formula) and self.event is not None:
            raise LeastwiseError(f"The events are those that {outcome.expression} counts. Drop event.")
        if not self.trials_of(formula) and outcome.expression.kind not in ("column", *COMPARISONS):
            raise LeastwiseError(
                f"The outcome {outcome.label} must be a column with two values, or a comparison such as I(y > 0). "
                "For k out of n, give trials."
            )
        return with_exposure(formula, self.exposure)

    def mask(self, formula: Formula) -> Mask:
        return replace(super().mask(formula), trials=self.trials_of(formula))

    def outcome_needs(self, formula: Formula) -> Iterable[Need]:
        if self.trials_of(formula) or formula.outcome.expression.operands:
            return super().outcome_needs(formula)
        return [Need(formula.outcome.columns[0], "levels")]

    def unpenalised(self) -> Self | None:
        return replace(self, firth=False) if self.firth else None

    def stated(self, formula: Formula) -> dict[str, Any]:
        implied = bool(formula.outcome.expression.operands or formula.outcome.equals)
        return {name: value for name, value in self.options.items() if name != "event" or not implied}

    def learned(self, formula: Formula, source: Source, mask: Mask, **options: Any) -> tuple[Self, Learned]:
        if mask.trials:
            return super().learned(formula, source, mask, **options)
        outcome, event = binary_outcome(formula, source, None if self.event is None else str(self.event))
        model = replace(self, event=event, firth=bool(self.firth))
        return model, model.learned_outcome(formula, source, mask, outcome, **options)

    def fitted(self, learned: Learned, mask: Mask) -> Fitted:
        try:
            return super().fitted(learned, mask)
        except SeparationError as error:
            if self.firth or mask.trials or self.name != "logit" or not str(error).startswith(NOT_CONVERGED):
                raise
            raise SeparationError(f"{NOT_CONVERGED}Remove a term, or pass firth=True.") from None

    def counts(self, rows: Rows) -> Array | None:
        return (rows.outcome * rows.kinds["trials"]).round(7) if "trials" in rows.kinds else None

    def require_varied(self, learned: Learned) -> None:
        super().require_varied(learned)
        if learned.sums.fractions and not learned.sums.above_one:
            name, trials = learned.frame.design.formula.outcome.expression, learned.frame.mask.trials
            raise LeastwiseError(
                f"{name} holds shares, and with trials it must count the events. Write I({name} * {trials})."
            )

    def dispersion_limits(self, learned: Learned) -> Dispersion:
        return super().dispersion_limits(learned) if learned.frame.mask.trials else (1.0, 1.0)

    def newton(self, frame: ModelFrame, precise: bool) -> Newton:
        return Newton(frame, self.family_for(frame.design.formula), self.firth, precise)

    def climb(self, newton: Newton, linear: Solved, outcomes: Outcomes) -> Optimum:
        """The first step is to the discriminant function, which is the answer for normal predictors."""
        solution, design, share = linear.solution, linear.solution.design, outcomes.mean
        start = solution.at(Point(design.constant * self.level(outcomes)))
        if self.firth or (self.name == "logit" and not design.structure.has_constant):
            return newton.maximise(start)
        if not isinstance(newton.family, Logistic) or design.structure.offset is not None:
            return super().climb(newton, linear, outcomes)
        within = max(float(rounded(linear.rss)) / outcomes.weight, 0.3 * share * (1 - share))
        step = (solution.point - Point(design.constant) * share) * (1 / within)
        return newton.maximise(start, step, _entropy(outcomes))

    def measuring(self, family: Family, outcomes: Outcomes) -> Any:
        return None if isinstance(family, Logistic) else super().measuring(family, outcomes)

    def final_sums(self, optimum: Optimum, outcomes: Outcomes) -> Sums:
        return (
            Sums(math.nan, _entropy(outcomes), 0.0, 0)
            if optimum.sums is None
            else super().final_sums(optimum, outcomes)
        )

    def constants(self, rows: Rows, distribution: Distribution, mean: float) -> tuple[float, float]:
        null, y = super().constants(rows, distribution, mean)[0], rows.outcome
        if (n := rows.kinds.get("trials")) is None:
            return null, 0.0
        ways = special.gammaln(n + 1) - special.gammaln(n * y + 1) - special.gammaln(n - n * y + 1)
        return null, float(rows.repeated(ways + special.xlogy(n * y, y) + special.xlogy(n - n * y, 1 - y)).sum())

    def own_measures(self, family: Family, sums: Sums, outcomes: Outcomes, df_resid: float) -> dict[str, float]:
        if self.event is None:
            return super().own_measures(family, sums, outcomes, df_resid)
        return self.outcome_measures(outcomes)

    def outcome_measures(self, outcomes: Outcomes) -> dict[str, float]:
        own = {"events": outcomes.total}
        if self.event is None:
            return own | {"trials": outcomes.weight} | super().outcome_measures(outcomes)
        return own if self.name == "logit" else own | {"outcome_mean": outcomes.mean}

    def own_notes(self, fit: GlmFit, outcomes: Outcomes) -> Iterator[Note]:
        rarer, slopes = min(outcomes.total, outcomes.weight - outcomes.total), fit.measures["df_model"]
        if fit.design.absorbs:
            if (each := outcomes.weight / (fit.solution.groups.columns + 1)) < _FEW_FOR_A_LEVEL:
                cause = f"There are only about {significant(each)} trials for each absorbed level"
                bias = f"which exaggerates the coefficients, by very roughly {1 / max(each - 1, 1):.0%}"
                yield Note(f"{cause}, {bias}. A random term, as in mixed, or ols does not.", serious=True)
        elif (
            self.name == "logit"
            and not self.firth
            and not self.survey_weights
            and fit.solution.penalty is None
            and rarer < 5 * slopes
        ):
            cause = f"The rarer outcome has only {rarer:.0f} rows for {df_text(slopes)} slopes"
            yield Note(f"{cause}, so odds ratios may be exaggerated. firth=True reduces that bias.", code="pooled")

    def unbounded(self, cause: Separation) -> str:
        how = FIRTH_ADVICE if self.name == "logit" else "Use logit with firth=True for finite estimates"
        return cause.describe(f"{how}, merge rare levels, or remove the term.")


def _entropy(outcomes: Outcomes) -> float:
    """The deviance of single trials around their mean."""
    return -2 * (
        outcomes.total * math.log(outcomes.mean) + (outcomes.weight - outcomes.total) * math.log1p(-outcomes.mean)
    )


class LogisticResult(GeneralisedResult, fit=BinomialFit):
    """A binomial fit. For single trials, `prsquared` is McFadden's."""

    _fit: BinomialFit

    @property
    def event(self) -> str:
        """The value of the outcome whose probability is modelled."""
        return str(self._fit.model.event or self._fit.told_outcome())

    def odds_ratios(self, alpha: float = 0.05, method: IntervalMethod = "wald") -> DataFrame:
        """The coefficients and their intervals as odds ratios. The tests are those of the coefficients."""
        return self._ratios("odds", alpha, self._ends(alpha, method))
