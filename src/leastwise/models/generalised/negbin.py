"""Counts of variance μ + μ²/θ, with θ by maximum likelihood. See Lawless (1987), Canadian Journal of Statistics 15."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from leastwise.contract.fit import Fit
from leastwise.design.learn import Learned
from leastwise.design.rows import Rows
from leastwise.engine.families import Family, Local
from leastwise.engine.newton import Newton, Optimum
from leastwise.engine.smoothing import Dispersion
from leastwise.engine.solution import Solution
from leastwise.engine.solve import Solved
from leastwise.errors import LeastwiseError, Note, SeparationError
from leastwise.models.generalised.glm import Outcomes, Sums
from leastwise.models.generalised.glm_fit import GeneralisedResult, GlmFit
from leastwise.models.generalised.poisson import Count, CountFit, Poisson, tallied
from leastwise.numerics.doubledouble import Array
from leastwise.present.text import figure
from leastwise.results.result import Measure

_AS_POISSON = 1e6  # Past this many times the mean, θ changes nothing that can be measured.


@dataclass(frozen=True, kw_only=True)
class NegbinFit(CountFit):
    @property
    def family(self) -> Family:
        return Family(Count(self.measures["theta"]), self.model.chosen_link)

    @property
    def likelihood(self) -> tuple[object, ...]:
        return ("poisson",)  # Which is its limit, so their AICs can be compared.

    def gain_over(self, smaller: Fit) -> float:
        """Deviances under different θ cannot be compared."""
        alike = isinstance(smaller, NegbinFit) and not math.isnan(super().gain_over(smaller))
        return max(2 * (self.measures["llf"] - smaller.measures["llf"]), 0) if alike else math.nan

    @property
    def title(self) -> str:
        return super().title.replace("Negbin", "Negative binomial")

    def measure_lines(self, unit: str) -> Iterator[str]:
        yield from super().measure_lines(unit)
        if math.isfinite(theta := self.measures["theta"]):
            yield f"Theta {figure(theta, None, 4)}: the variance is the mean plus its square over theta"


@dataclass(frozen=True)
class Negbin(Poisson, name="negbin", family="negbin"):
    fit_type = NegbinFit
    advice = {}

    def require_varied(self, learned: Learned) -> None:
        super().require_varied(learned)
        if learned.sums.fractions:
            label = learned.frame.design.formula.outcome.label
            raise LeastwiseError(
                f"negbin takes counts, and {label} is not always a whole number. Use poisson, which takes any amount "
                "that is not negative; for a rate, give the count and exposure."
            )

    def maximise(self, newton: Newton, linear: Solved, outcomes: Outcomes) -> tuple[Newton, Optimum]:
        start = None
        if not linear.solution.groups.size and (sample := newton.frame.thinned()):
            with suppress(LeastwiseError):
                on_sample = replace(newton, frame=sample)
                found, near = self._alternate(
                    on_sample, self.climb(on_sample, linear, outcomes).solution, outcomes, 1e-3
                )
                newton, start = replace(newton, family=found.family), linear.solution.at(near.solution.point)
        return self.resumed(newton, start or self.climb(newton, linear, outcomes).solution, outcomes)

    def dispersion_limits(self, learned: Learned) -> Dispersion:
        return 1.0, 1.0

    def resumed(self, newton: Newton, start: Solution, outcomes: Outcomes) -> tuple[Newton, Optimum]:
        newton, optimum = self._alternate(newton, start, outcomes)
        return newton, replace(newton, also=self.measuring(newton.family, outcomes)).finished(optimum)

    def _alternate(
        self, newton: Newton, start: Solution, outcomes: Outcomes, tolerance: float = 1e-8
    ) -> tuple[Newton, Optimum]:
        """The coefficients at θ, and then a Newton step in log θ. The two are nearly independent, so few rounds do."""
        theta, tried_poisson, previous = _theta(newton.family), False, None
        for _ in range(200):
            family = Family(Count(theta), self.chosen_link)
            newton = replace(newton, family=family)
            optimum = replace(newton, also=partial(self._slopes, family, outcomes.mean)).maximise(start)
            start, (slope, curvature) = optimum.solution, optimum.sums[-2:].tolist()
            if theta == math.inf:
                if slope <= 0 or tried_poisson:
                    return newton, optimum
                theta, tried_poisson = curvature / slope, True
            else:
                if (
                    previous and abs(last := math.log(theta / previous[0])) < 0.1
                ):  # The secant allows for the coefficients.
                    curvature = min(max((previous[1] - slope) / last, curvature / 4), curvature)
                step = min(max(slope / curvature, -1.5), 1.5) if curvature > 0 else math.copysign(1, slope)
                if abs(step) < tolerance or abs(step * slope) < 1e-16:
                    return newton, optimum
                theta, previous = theta * math.exp(step), (theta, slope)
            theta = math.inf if theta > _AS_POISSON * max(outcomes.mean, 1) else theta
        raise SeparationError("The fit did not converge: theta does not settle. Use poisson, whose errors still hold.")

    def _slopes(self, family: Family, overall: float, rows: Rows, local: Local) -> Array:
        """The log-likelihood's slope and curvature in log θ; or, for Poisson's, in 1/θ at 0.

        In θ, the slope is Σ [ψ(y + θ) - ψ(θ) - log(1 + μ/θ) + (μ - y)/(μ + θ)].
        """
        theta, y, mean, weights = _theta(family), rows.outcome, local.mean, rows.row_weights
        if theta == math.inf:
            slopes = [(np.square(y - mean) - y) @ weights / 2, np.square(mean) @ weights / 2]
            return np.append(self.sums(family, overall, rows, local), slopes)
        (values, totals), inverse = tallied(rows), 1 / (mean + theta)
        if values is y or len(values) == rows.size:
            first = special.digamma(values + theta) - special.digamma(theta)
            second = special.zeta(2, theta) - special.zeta(2, values + theta)
        else:  # As sums, which keep their digits where θ is large.
            first, second = (np.append(0, np.cumsum((theta + values[:-1]) ** -power)) for power in (1, 2))
        excess = (mean - y) * inverse
        slope = theta * (first @ totals + (excess - np.log1p(mean / theta)) @ weights)
        return np.array([slope, theta**2 * (second @ totals + (excess - mean / theta) * inverse @ weights) - slope])

    def own_measures(self, family: Family, sums: Sums, outcomes: Outcomes, df_resid: float) -> dict[str, float]:
        return {"theta": _theta(family)} | super().own_measures(family, sums, outcomes, df_resid)

    def own_notes(self, fit: GlmFit, outcomes: Outcomes) -> Iterator[Note]:
        if fit.measures["theta"] == math.inf:
            yield Note(
                "The counts show no overdispersion, so theta is infinite and this is the Poisson fit.", code="pooled"
            )


def _theta(family: Family) -> float:
    assert isinstance(family.distribution, Count)
    return family.distribution.theta


class NegativeBinomialResult(GeneralisedResult, fit=NegbinFit):
    """A count's variance is its mean plus the mean's square over `theta`, which is infinite for Poisson's."""

    theta = Measure("theta")
