"""What the families share: the options, the start, Newton's iteration, and the measures of the fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from leastwise.contract.model import MODELS, Fitted, Model
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned, learn
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.engine.climbing import SETTLED, SETTLED_AS_A_START, SETTLED_IF_LARGE, UnboundedError
from leastwise.engine.families import Distribution, Family, Local
from leastwise.engine.foregone import predicted_along, predicted_by_pairs
from leastwise.engine.links import LINKS, LOG, Link, LinkName
from leastwise.engine.newton import Newton, Optimum
from leastwise.engine.precision import solve_reliably
from leastwise.engine.rank import require_enough_rows
from leastwise.engine.separation import Separation, separation
from leastwise.engine.smoothing import ANY_DISPERSION, Dispersion, chosen_penalty
from leastwise.engine.solution import Point, Solution
from leastwise.engine.solve import Solved, solve
from leastwise.errors import ConstantOutcomeError, LeastwiseError, Note, SeparationError, require_choice
from leastwise.formula import Formula, with_exposure
from leastwise.models.deviances import deviance_measures, overall_wald
from leastwise.models.generalised.glm_fit import GlmFit
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Source
from leastwise.uncertainty.covariance import Covariance, joint_p
from leastwise.wording import listed

FamilyName = Literal["gaussian", "binomial", "poisson", "negbin", "gamma"]
_MOST_ROUNDS, _SETTLED_FREEDOM = 30, 1e-3
_SETTLED_IF_SMOOTH = 1e-11  # The penalty itself is known to fewer digits.
FAMILIES: dict[str, type[Glm]] = {}

AMBIGUOUS_WEIGHTS = (
    "Here they could mean things whose errors differ a hundredfold. Give freq_weights if a row counts identical "
    "rows, survey_weights if it stands for part of a population, or, in logit, trials if the outcome is k out of n."
)


class Outcomes(NamedTuple):
    """Totals under the weights, from the first pass."""

    weight: float
    total: float
    exposed: float  # Of e to the offset.
    fractions: int  # Rows whose count is no whole number.
    above_one: int

    @property
    def mean(self) -> float:
        return self.total / self.weight


class Sums(NamedTuple):
    """From the last pass."""

    pearson: float
    null_deviance: float  # Around the mean outcome.
    saturated: float  # The log-likelihood if every mean were its outcome.
    at_edge: float  # Rows whose mean has reached the end of its range.


@dataclass(frozen=True)
class Glm(Model):
    """A family gives its name with `family=`, which registers it."""

    fit_type: ClassVar[type[GlmFit]]
    family: ClassVar[str] = ""
    links: ClassVar[tuple[str, ...]] = ()  # The default first.
    distribution: ClassVar[Distribution]
    start_quality: ClassVar[int] = 1  # With a better start of its own, a table must be larger for a sample to pay.
    call, takes = "glm", frozenset({"absorbed", "smooths"})

    link: LinkName | None = None
    exposure: str | None = None

    def __init_subclass__(cls, name: str = "", family: str = "") -> None:
        super().__init_subclass__(name)
        if family:
            cls.family, FAMILIES[family] = family, cls

    @classmethod
    def meant_by(cls, options: dict[str, Any]) -> type[Model]:
        return cls

    @property
    def chosen_link(self) -> Link:
        return LINKS[self.link or self.links[0]]

    @property
    def options(self) -> dict[str, Any]:
        return ({"family": self.family} if self.name == "glm" else {}) | super().options

    @property
    def named_columns(self) -> dict[str, str]:
        return super().named_columns | ({} if self.exposure is None else {"exposure": self.exposure})

    @property
    def with_random_terms(self) -> dict[str, Any] | None:
        return None if self.distribution.estimates_dispersion else {"family": self.family} | self.options

    def validate(self) -> None:
        if not self.family:
            raise LeastwiseError(f"glm needs a family: {listed(list(FAMILIES), 6, 'or')}.")
        super().validate()
        require_choice(f"For the {self.family} family, link", self.link or self.links[0], self.links)
        if self.exposure and self.chosen_link.name not in ("log", "cloglog"):
            raise LeastwiseError(
                f'exposure multiplies a rate, which the {self.chosen_link.name} link does not have. Use link="log" or, '
                'for events, link="cloglog"; for k out of n, give trials.'
            )

    def prepared(self, formula: Formula) -> Formula:
        return with_exposure(super().prepared(formula), self.exposure)

    # What a family may add.

    def require_possible(self, rows: Rows) -> None:
        """Refuse outcomes that it cannot have."""

    def counts(self, rows: Rows) -> Array | None:
        """The outcomes, if they are meant to be whole numbers."""
        return None

    def own_notes(self, fit: GlmFit, outcomes: Outcomes) -> Iterator[Note]:
        return iter(())

    @property
    def plain_family(self) -> Family:
        """Before anything about it, such as theta, is estimated."""
        return Family(self.distribution, self.chosen_link)

    def family_for(self, formula: Formula) -> Family:
        return self.plain_family

    def newton(self, frame: ModelFrame, precise: bool) -> Newton:
        return Newton(frame, self.family_for(frame.design.formula), precise=precise)

    def dispersion_limits(self, learned: Learned) -> Dispersion:
        """For choosing smoothness. Overdispersion that was not allowed for would pass for a wiggly curve."""
        return ANY_DISPERSION if self.distribution.estimates_dispersion or learned.sums.fractions else (1.0, math.inf)

    def constants(self, rows: Rows, distribution: Distribution, mean: float) -> tuple[float, float]:
        """The deviance around one `mean`, and the saturated log-likelihood."""
        y, weights = rows.outcome, rows.row_weights
        return float(distribution.deviance(y, np.array(mean), np.array(1 - mean)) @ weights), 0.0

    def log_likelihood(self, learned: Learned, deviance: float, saturated: float) -> float:
        return math.nan if learned.sums.fractions else saturated - deviance / 2

    def unbounded(self, cause: Separation) -> str:
        return (
            f"The outcome is 0 in all the rows that are set apart by {cause.terms}{cause.levels}, so their rate is "
            "estimated as 0 and the coefficients would be infinite. Merge rare levels, leave those rows out, or remove "
            "the term."
        )

    # The fit.

    def learned(self, formula: Formula, source: Source, mask: Mask, **options: Any) -> tuple[Self, Learned]:
        """The first pass, whose sums are `Outcomes`; and this model with what that has settled, such as the event."""
        return self, self.learned_outcome(formula, source, mask, True, **options)

    def learned_outcome(
        self, formula: Formula, source: Source, mask: Mask, outcome: bool | Array, **options: Any
    ) -> Learned:
        saturates = not self.distribution.estimates_dispersion and (outcome is True or bool(mask.trials))
        ends = [end for end in self.chosen_link.reach if math.isfinite(end)]
        options.setdefault("may_saturate", saturates)
        has_prior = options.pop("has_prior", False)  # Then even no events at all say something.
        learned = learn(source, formula, mask, outcome, centre_outcome=False, also=self._totals, ends=ends, **options)
        learned = replace(learned, sums=Outcomes(*learned.sums.tolist()))
        if not has_prior:
            self.require_varied(learned)
        return learned

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        model, learned = self.learned(formula, source, mask)
        return model.fitted(learned, mask)

    def fitted(self, learned: Learned, mask: Mask) -> Fitted:
        formula, source = learned.frame.design.formula, learned.frame.source
        require_enough_rows(learned)

        def without(rows: Array) -> Fitted:
            return self.fit(formula, source, replace(mask, foregone=np.union1d(mask.foregone, rows)))

        if len(foregone := predicted_by_pairs(learned.frame, self.plain_family)):
            return without(foregone)
        penalty = self._first_penalty(learned) if formula.smooths else None
        frame, (linear, gram) = learned.frame, solve_reliably(learned.frame, learned.gram, 1e-9, penalty)
        newton = replace(self.newton(frame, gram.precise), tolerance=SETTLED if penalty is None else _SETTLED_IF_SMOOTH)
        try:
            newton, optimum = self.maximise(newton, linear, learned.sums)
            if formula.smooths:
                newton, optimum = self._smoothed(learned, newton, optimum)
        except UnboundedError as error:
            if len(foregone := predicted_along(frame, gram, error)):
                return without(foregone)
            cause = separation(frame, linear.solution, gram, error, partial(self._given, newton, learned.sums))
            advice = "Use fewer terms; or write ns(x, 3) for s(x), which bayes and Firth's penalty take."
            raise SeparationError(cause.describe(advice) if formula.smooths else self.unbounded(cause)) from None
        except SeparationError:
            if self.chosen_link.reach == self.distribution.support:
                raise
            raise self._at_the_edge() from None
        return self._described(learned, linear, newton, optimum), frame

    def require_varied(self, learned: Learned) -> None:
        outcomes, (low, high) = learned.sums, self.distribution.support
        if outcomes.total == low or outcomes.mean >= high * (1 - 1e-14):
            label = learned.frame.design.formula.outcome.label
            state = "has one class in the" if high == 1 else "is 0 in all the"
            raise ConstantOutcomeError(f"The outcome {label} {state} rows used. Check them.")

    def _totals(self, rows: Rows) -> Array:
        self.require_possible(rows)
        weights, counts = rows.row_weights, self.counts(rows)
        total = float(rows.size if rows.weights is None else weights.sum())
        exposed = total if rows.design.structure.offset is None else LOG.respond(np.asarray(rows.offset))[0] @ weights
        fractions = 0 if counts is None else _count_fractions(counts)
        above_one = np.count_nonzero(counts > 1) if counts is not None and rows.kinds.get("trials") is not None else 0
        return np.array([total, rows.outcome @ weights, exposed, fractions, above_one])

    def level(self, outcomes: Outcomes) -> float:
        """A constant that, with any offset, comes near the mean outcome."""
        with np.errstate(all="ignore"):
            level = float(self.chosen_link.of(np.array(outcomes.mean)))
        if not math.isfinite(level):
            raise LeastwiseError(f"The {self.chosen_link.name} link cannot give the outcome's mean. Use another link.")
        return level - (0 if self.chosen_link.has_unit else math.log(outcomes.exposed / outcomes.weight))

    def _given(self, newton: Newton, outcomes: Outcomes, like: Any, hypotheses: Array) -> Optimum:
        return newton.maximise_given(like, hypotheses, self.level(outcomes))

    def maximise(self, newton: Newton, linear: Solved, outcomes: Outcomes) -> tuple[Newton, Optimum]:
        """A large table starts from the fit to a sample of it, which spares most of the passes."""
        measuring = replace(newton, also=self.measuring(newton.family, outcomes))
        if not linear.solution.groups.size and (
            sample := newton.frame.thinned(self.start_quality if linear.solution.penalty is None else 1)
        ):
            try:
                near = self.climb(replace(newton, frame=sample, tolerance=SETTLED_AS_A_START), linear, outcomes)
            except LeastwiseError:
                pass
            else:
                start = linear.solution.at(newton.nearer(near, outcomes.weight / sample.total_weight()))
                with suppress(SeparationError):  # The usual start then finds the cause, or the maximum.
                    return newton, measuring.finished(
                        replace(measuring, tolerance=max(newton.tolerance, SETTLED_IF_LARGE)).maximise(start)
                    )
        return newton, measuring.finished(self.climb(measuring, linear, outcomes))

    def resumed(self, newton: Newton, start: Solution, outcomes: Outcomes) -> tuple[Newton, Optimum]:
        """`maximise`, from near its end."""
        measuring = replace(newton, also=self.measuring(newton.family, outcomes))
        return newton, measuring.finished(measuring.maximise(start))

    def _first_penalty(self, learned: Learned) -> Array:
        """That of least squares, at the weight of a row whose mean is the outcome's."""
        mean = np.array([learned.sums.mean])
        weight = self.plain_family.weights(mean, self.chosen_link.of(mean))[1][0]
        return np.asarray(weight * chosen_penalty(learned.gram, learned.frame.design, learned.nobs, ANY_DISPERSION))

    def _smoothed(self, learned: Learned, newton: Newton, optimum: Optimum) -> tuple[Newton, Optimum]:
        """REML on the last step's least squares, and then the fit under that penalty, in turn: as in mgcv's bam."""
        design, limits = learned.frame.design, self.dispersion_limits(learned)
        for _ in range(_MOST_ROUNDS):
            here = optimum.solution
            penalty = chosen_penalty(optimum.gram, design, learned.nobs, limits, here)
            step = solve(optimum.gram, design, here.groups, penalty, here.point.dense)
            if step and np.abs(step.solution.shrinkage - here.shrinkage).sum() < _SETTLED_FREEDOM:
                break
            is_short = (
                step and np.square(step.solution.point.dense) @ step.matrix.diagonal()[:-2] < 0.01 * learned.sums.weight
            )
            start = here.at(here.point + step.solution.point) if step and is_short else here
            newton, optimum = self.resumed(newton, replace(start, penalty=penalty), learned.sums)
        return newton, optimum

    def climb(self, newton: Newton, linear: Solved, outcomes: Outcomes) -> Optimum:
        """From the overall mean, with the regression on the outcomes' own links as the first step."""
        solution, design = linear.solution, linear.solution.design
        guess = newton.first_step(solution, outcomes.mean)
        if not design.structure.has_constant:
            return newton.maximise(solution.at(guess))
        start = solution.at(Point(design.constant * self.level(outcomes)))
        return newton.maximise(start, guess - start.point, _constant_pass(newton, self.level(outcomes))[0])

    def measuring(self, family: Family, outcomes: Outcomes) -> Any:
        return partial(self.sums, family, outcomes.mean)

    def sums(self, family: Family, mean: float, rows: Rows, local: Local) -> Array:
        fitted, (low, high) = local.mean, family.distribution.support
        squares = np.square(rows.outcome - fitted) / family.distribution.variance(
            fitted, np.maximum(1 - fitted, 1e-16) if high == 1 else fitted
        )
        at_edge: Any = 0
        if family.link.reach != (low, high):
            at_edge = np.count_nonzero(np.abs(fitted - low) < 1e-9 * abs(mean)) * (family.link.reach[0] < low)
            at_edge += np.count_nonzero(high - fitted < 1e-9)
        return np.array([rows.weighted(squares).sum(), *self.constants(rows, family.distribution, mean), at_edge])

    def _at_the_edge(self) -> SeparationError:
        return SeparationError(
            f"The fit did not converge: with the {self.chosen_link.name} link it runs into the edge of the possible "
            f'means, where its errors do not hold. Use link="{self.links[0]}", and effects() for differences.'
        )

    def final_sums(self, optimum: Optimum, outcomes: Outcomes) -> Sums:
        return Sums(*optimum.sums[:4].tolist())

    def own_measures(self, family: Family, sums: Sums, outcomes: Outcomes, df_resid: float) -> dict[str, float]:
        own = {"pearson_chi2": sums.pearson, "dispersion": sums.pearson / (df_resid or math.nan)}
        return own | self.outcome_measures(outcomes)

    def outcome_measures(self, outcomes: Outcomes) -> dict[str, float]:
        return {"outcome_mean": outcomes.mean, "fractions": int(outcomes.fractions)}

    def _described(self, learned: Learned, linear: Solved, newton: Newton, optimum: Optimum) -> GlmFit:
        solution, outcomes, sums = optimum.solution, learned.sums, self.final_sums(optimum, learned.sums)
        if sums.at_edge:
            raise self._at_the_edge()
        rank, null = solution.freedom, sums.null_deviance
        if solution.design.structure.offset is not None or not linear.spans_constant:
            null = _null_deviance(newton, self.level(outcomes) if linear.spans_constant else None)
        own, df_resid = self.own_measures(newton.family, sums, outcomes, learned.nobs - rank), learned.nobs - rank
        dispersion, df = 1.0, math.inf
        if self.distribution.estimates_dispersion:
            own["dispersion"] *= sums.pearson > 1e-14 * null  # Any less is the iteration's own error.
            dispersion, df = own["dispersion"], df_resid or math.nan
        deviance, df_model = max(optimum.deviance, 0.0), rank - linear.spans_constant
        df_model = len(solution.slopes) - solution.total_rank + rank if solution.design.absorbs else df_model
        llf = math.nan if learned.frame.mask.survey else self.log_likelihood(learned, deviance, sums.saturated)
        parameters = rank + math.isfinite(own.get("theta", math.inf))
        measures = deviance_measures(deviance, null, llf, parameters, df_model, learned.nobs, dispersion)
        measures |= {"llr_pvalue": joint_p(measures["llr"], df_model, df)} | own | {"objective": optimum.objective}
        covariance = Covariance.classical(dispersion, df, solution.groups)
        gram = optimum.gram
        fit = self.fit_type.of(learned, [solution], model=self, covariance=covariance, gram=gram, measures=measures)
        fit = replace(fit, notes=(*fit.notes, *self.own_notes(fit, outcomes))).with_its_errors(learned.frame)
        return (
            replace(fit, measures={**fit.measures, **overall_wald(fit)})
            if fit.needs_wald or fit.design.absorbs or solution.penalty is not None
            else fit
        )


def _count_fractions(counts: Array) -> int:
    doubtful = counts[counts != np.rint(counts)]
    return int(np.count_nonzero(np.abs(doubtful - np.rint(doubtful)) > 1e-12 * doubtful))


def _constant_pass(newton: Newton, level: float) -> tuple[float, float]:
    """The deviance where the predictor is `level` and any offset, and Newton's step from there."""
    family = newton.family

    def work(rows: Rows) -> Array:
        with np.errstate(all="ignore"):
            local = family.local(rows.outcome, level * rows.ones + rows.offset, expected=False)
            return np.array(
                [own @ rows.row_weights for own in (local.deviance, local.weight * local.step, local.weight)]
            )

    deviance, slope, curvature = newton.frame.reduce(work).tolist()
    return deviance, slope / curvature if curvature else math.nan


def _null_deviance(newton: Newton, level: float | None) -> float:
    """With only the offset, and the best constant if there is a `level` to start from."""
    if level is None:
        return _constant_pass(newton, 0.0)[0]
    for _ in range(100):
        deviance, step = _constant_pass(newton, level)
        if not abs(step) > 1e-7 * (abs(level) if newton.family.link.has_unit else 1):
            return deviance
        level += step if newton.family.link.has_unit else min(max(step, -2), 2)
    return math.nan


def _chosen_by_family(options: dict[str, Any]) -> type[Model]:
    if "family" not in options:
        return Glm
    require_choice("family", family := options.pop("family"), list(FAMILIES))
    return FAMILIES[family].meant_by(options)


MODELS["glm"] = _chosen_by_family
