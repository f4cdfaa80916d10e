"""Bayesian logistic and Poisson regression."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scipy import special

from leastwise.models.bayesian.bayes import BayesianResult

if TYPE_CHECKING:
    from pandas import DataFrame

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from leastwise.contract.answers import Answer
from leastwise.contract.fit import Capability, Fit, Scale
from leastwise.contract.model import MODELS, Fitted
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.diagnostics.findings import Finding
from leastwise.diagnostics.patterns import Residuals
from leastwise.engine.estimates import Estimates
from leastwise.engine.links import Link
from leastwise.engine.precision import solve_reliably
from leastwise.engine.rank import require_enough_rows
from leastwise.engine.sampling import draw, matched
from leastwise.engine.solution import Point, Solution
from leastwise.errors import LeastwiseError, Note, SeparationError
from leastwise.formula import Formula
from leastwise.models.bayesian.bayes import Bayes, WithPriors, conflicts
from leastwise.models.bayesian.density import LogDensity, peak
from leastwise.models.bayesian.priors import DEFAULT_WIDTH, implied_priors, priors_for
from leastwise.models.generalised.by_family import FamilyFit
from leastwise.models.generalised.glm import Glm
from leastwise.models.generalised.poisson import count_interval
from leastwise.numerics.doubledouble import Array
from leastwise.present.subject import Subject
from leastwise.sources import Source
from leastwise.uncertainty.sampled import Sampled
from leastwise.wording import significant

MAX_SAMPLED = 200  # Coefficients.
_FEW_ROWS = 2_000  # Past so many, an average over the rows is taken at a quarter of the draws.


@dataclass(frozen=True, kw_only=True)
class SampledFit(WithPriors, FamilyFit):
    capabilities = frozenset({"intervals for a new row"})

    model: SampledBayes
    covariance: Sampled
    alone: Fit | None  # By maximum likelihood, if that has a maximum.
    sampler: str

    @property
    def data_alone(self) -> Fit:
        return self.alone or self

    def can(self, capability: Capability) -> bool:
        return super().can(capability) and self.outcome_kind == "amount"

    @property
    def null_deviance(self) -> float:
        return math.nan

    @property
    def tells_shares(self) -> bool:  # type: ignore[override]
        return self.alone is not None

    @cached_property
    def _raw_draws(self) -> Array:
        """Raw columns by draws."""
        places, solution = self.covariance.places, self.solution
        if self.nobs > _FEW_ROWS:
            places = matched(places[: len(places) // 4], np.asarray(self.covariance.directions))
        return np.asarray(solution.raw[:, :1] + solution.raw[:, solution.directions] @ places.T)

    def answers(self, scale: Scale = "formula") -> dict[str, Answer]:
        plain = super().answers(scale)[""]
        return {"": replace(plain, draws=self._raw_draws) if len(self.covariance.places) else plain}

    def predictor(self, rows: Rows) -> Array:
        return self.family.link.of(self.predictions(rows)[""])

    def intervals(self, rows: Rows, answer: Answer, alpha: float) -> dict[str, Array]:
        found = super().intervals(rows, answer, alpha)
        return found if answer.draws is None else found | {"se": answer.over_draws(rows, np.std)}

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        """Where the rate is well known, the negative binomial with the predictive mean and variance serves."""
        spread = self.covariance.variance(linked)
        mean = link.respond(linked.known + spread.clip(max=1) / 2)[0]
        lower, upper = count_interval(mean, mean + np.square(mean) * np.expm1(spread.clip(max=1)), alpha)
        for part in np.array_split(wide := np.flatnonzero(spread > 0.03), len(wide) // 1000 + 1):
            rates = link.respond(self.covariance.spaced(linked[part], 200))[0].clip(max=1e12)
            lower[part], upper[part] = (_mixture_quantile(rates, share) for share in (alpha / 2, 1 - alpha / 2))
        return lower, upper

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        raise LeastwiseError("The outcomes are separated, so there is no fit without priors to validate.")

    @property
    def checks(self) -> tuple[str, ...]:
        return self.ordinary.checks

    def own_findings(self, residuals: Residuals) -> Iterator[Finding]:
        for found in self.alone.own_findings(residuals) if self.alone else ():
            text = found.message.replace("Classical standard errors", "The posterior's spreads")
            yield replace(found, message=text, fix=found.fix and self.model.advice["dispersion"], flags="")

    @property
    def title(self) -> str:
        return f"Bayesian {self.ordinary_title}"

    def method(self) -> str:
        return f"Bayes' rule with the {self.model.family} likelihood, computing the posterior by {self.sampler}"

    def method_details(self) -> Iterator[str]:
        yield from self.given_priors()
        slopes = "Other slopes" if self.model.priors else "Slopes"
        yield f"{slopes} had normal priors with mean 0 and standard deviation {DEFAULT_WIDTH}/sd(x)."

    def measure_lines(self, unit: str) -> Iterator[str]:
        yield f"Posterior by {self.sampler}; seed {self.model.seed}"

    def quality(self, subject: Subject) -> Iterator[str]:
        return self.alone.quality(subject) if self.alone else iter(())


@dataclass(frozen=True)
class SampledBayes(Bayes):
    fit_type = SampledFit
    refuses = dict.fromkeys(Bayes.refuses, "Its posterior assumes independent rows: use logit or poisson.")
    advice = {
        "dispersion": "Compare with poisson or logit, whose errors allow for it.",
        "independence": "The posterior assumes independent rows: compare with mixed, or with a fit that takes cluster.",
    }

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        ordinary, learned = cast(Glm, self.ordinary.plain()).learned(
            formula, source, mask, eliminate=False, has_prior=True
        )
        require_enough_rows(learned)
        if learned.sums.fractions:
            raise LeastwiseError(
                f"bayes takes counts, and {formula.outcome.label} is not always a whole number. Use {ordinary.name}."
            )
        frame, linear = learned.frame, solve_reliably(learned.frame, learned.gram, 1e-7)[0].solution
        if not 0 < linear.rank <= MAX_SAMPLED:
            raise LeastwiseError(
                f"The model has {linear.rank:,} coefficients, and this family of bayes takes from 1 to {MAX_SAMPLED}. "
                "Use fewer terms, or ridge, or a random term in mixed."
            )
        model = replace(self.with_named_priors(frame.design.names), event=getattr(ordinary, "event", None))
        outcomes, is_logistic = learned.sums, self.family == "binomial"
        is_constant = not 0 < outcomes.total < (outcomes.weight if is_logistic else math.inf)
        level = ordinary.level(outcomes._replace(total=abs(outcomes.total - 0.5)) if is_constant else outcomes)
        # Even odds are the same in any unit. A rate is not, so its prior is centred on the overall one.
        priors_at = partial(
            priors_for, learned=learned, given=model.priors, middle=0.0 if is_logistic else level, unit=1.0
        )
        start = linear.at(Point(frame.design.constant * level))
        top = peak(frame, ordinary.family_for(formula), start, priors_at(linear.at_zero()))
        priors, reported = priors_at(top), top.coefficients()
        drawn = draw(LogDensity(frame, top, is_logistic, priors), self.seed, reported.gradient[reported.estimable])
        implied = implied_priors(top, priors, model.priors)
        try:
            alone: Fit | None = None if is_constant else ordinary.fitted(learned, mask)[0]
        except SeparationError:
            alone = None
        fit = SampledFit.of(
            learned,
            [top.moved(drawn.mean)],
            _notes(alone, alone and priors_at(alone.solution)),
            model=model,
            covariance=Sampled("posterior", math.inf, drawn.covariance, places=drawn.places, priors=implied),
            gram=learned.gram,
            measures=ordinary.outcome_measures(learned.sums)
            | {"df_model": linear.rank - frame.design.structure.has_constant},
            alone=alone,
            sampler=drawn.method,
        )
        return fit, frame


def _mixture_quantile(rates: Array, share: float) -> Array:
    """Of a count whose rate is any of a row's, by bisection."""
    low, high = np.full(len(rates), -1.0), np.ceil(2 * rates.max(axis=1, initial=0) + 50)
    while (high - low > np.maximum(1, 1e-4 * high)).any():
        middle = np.ceil((low + high) / 2)
        enough = special.pdtr(middle[:, None], rates).mean(axis=1) >= share
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.asarray(high)


def _notes(alone: Any, priors: Any) -> Iterator[Note]:
    if alone is None:
        cause = "The outcomes are separated or constant, so the data give some coefficients a sign and no size"
        yield Note(f"{cause}. Their sizes come from the priors: try others, to see what rests on them.", serious=True)
        return
    yield from conflicts(alone, priors)
    if alone.can_be_overdispersed and (ratio := alone.overdispersion) > 1.2:
        cause = f"The outcomes vary {significant(ratio)} times as much as the posterior assumes"
        advice = f"Compare with {alone.model.name}, whose errors allow for it."
        yield Note(f"{cause}, so its intervals are too narrow. {advice}", serious=True, code="dispersion")


MODELS["bayes"] = lambda options: Bayes if options.get("family", "gaussian") == "gaussian" else SampledBayes


class GeneralisedBayesianResult(BayesianResult, fit=SampledFit):
    """A Bayesian fit of events or counts. Predictions and effects are averaged over the posterior."""

    def odds_ratios(self, alpha: float = 0.05) -> DataFrame:
        """For the binomial family: the posterior means and their intervals, as odds ratios."""
        return self._ratios("odds", alpha)

    def rate_ratios(self, alpha: float = 0.05) -> DataFrame:
        """For the Poisson family: the same, as rate ratios."""
        return self._ratios("rate", alpha)
