"""The fit of a mixed model of events or counts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.contract.answers import Answer
from leastwise.contract.effect_scale import EffectScale
from leastwise.contract.fit import Capability, Fit, NameOf, OutcomeKind, Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.diagnostics.findings import Finding
from leastwise.diagnostics.patterns import Residuals
from leastwise.engine.families import Family
from leastwise.engine.observed import Observed
from leastwise.engine.solution import Solution
from leastwise.models.generalised.glm_fit import GlmFit
from leastwise.models.generalised.poisson import Count, count_interval
from leastwise.models.mixed.group_checks import overdispersion
from leastwise.models.mixed.marginal import Marginal, averaged
from leastwise.models.mixed.mixed_fit import MixedFit
from leastwise.numerics.doubledouble import Array
from leastwise.present.subject import Subject
from leastwise.sources import Source
from leastwise.wording import listed, provided


@dataclass(frozen=True, kw_only=True)
class GeneralisedMixedFit(MixedFit):
    capabilities = frozenset({"tests", "intervals for a new row"})

    pooled: GlmFit  # Without the random terms. It reads the outcome, and has the words for it.
    log_variance: Array  # The gradient of the log of the rows' mean random variance.

    @property
    def outcome_kind(self) -> OutcomeKind:  # type: ignore[override]
        return self.pooled.outcome_kind

    def can(self, capability: Capability) -> bool:
        return super().can(capability) and (capability == "tests" or self.outcome_kind == "amount")

    @property
    def family(self) -> Family:
        family = self.pooled.family
        return replace(family, distribution=Count(self.measures["theta"])) if "theta" in self.measures else family

    @property
    def likelihood(self) -> tuple[object, ...]:
        return self.pooled.likelihood

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        start = linear.at(self.pooled.solution.point)
        found = self.model.integrated(frame, replace(self.pooled, solutions=(start,)), int(self.measures["points"]))
        return replace(self, solutions=(found.solution,), random=vars(found.effects)), ""

    def surprise(self, rows: Rows, seen: Observed) -> Array | None:
        return self.pooled.surprise(rows, seen)

    def answers(self, scale: Scale = "formula") -> dict[str, Answer]:
        plain, solution = super().answers(scale)[""], self.solution
        table = np.zeros(solution.table.shape)
        table[:, solution.directions] = np.outer(self.design.constant, self.log_variance)
        variance = Solution(self.design, table, solution.kept)
        return {"": Marginal((solution, variance), plain.link, plain.bounded, effects=self.effects)}

    def predictions(self, rows: Rows, scale: Scale = "formula") -> dict[str, Array]:
        own = self.at_groups(rows)
        return {"": averaged(self.family.link, self.solution.predictor(rows) + own.effect, own.spread)[0]}

    def predictor(self, rows: Rows) -> Array:
        return self.family.link.of(self.predictions(rows)[""])

    def intervals(self, rows: Rows, answer: Answer, alpha: float) -> dict[str, Array]:
        """The mean is that of the row's own group, so a new group's is less sure."""
        (linked, own), link, eta = (found := self.linked(rows)), answer.link, found[0].known
        whole = self.covariance.variance(linked) + own.doubt + own.spread
        over = own.spread * self.averages  # What is averaged over, and so is no doubt about the mean.
        reach = (se := np.sqrt(np.maximum(whole - over, 0))) * self.covariance.critical(alpha)
        lower, upper = (averaged(link, end, over)[0] for end in (eta - reach, eta + reach))
        ends = {"se": se * averaged(link, eta, own.spread)[1], "ci_lower": lower, "ci_upper": upper}
        if self.can("intervals for a new row"):
            mean = link.respond(eta + whole / 2)[0]
            variance = mean + np.square(mean) * (np.exp(whole) * (1 + 1 / self.measures.get("theta", math.inf)) - 1)
            ends["pi_lower"], ends["pi_upper"] = count_interval(mean, variance, alpha)
        return ends

    @property
    def checks(self) -> tuple[str, ...]:
        spread = ["dispersion"] * self.pooled.can_be_overdispersed
        return "linearity", *spread, "independence", "influence", "random_slopes", "random_effects"

    def own_findings(self, residuals: Residuals) -> Iterator[Finding]:
        yield from super().own_findings(residuals)
        if self.pooled.can_be_overdispersed:
            yield self.dispersion_finding(self.pearson_sums(residuals.sample.rows))

    def pearson_sums(self, rows: Rows) -> Array:
        seen = self.observe(rows, leverages=True)
        squares = np.square(seen.pearson)
        return np.array(
            [rows.repeated(own).sum() for own in (rows.ones, 1 - seen.leverage, squares, np.square(squares))]
        )

    def dispersion_finding(self, sums: Array) -> Finding:
        count, df, squares, fourths = sums.tolist()
        fix = (
            'family="negbin"'
            if self.model.family == "poisson"
            else "Add a column that numbers the rows, and (1 | row)."
        )
        df = max(df, 1)
        return overdispersion(squares / df, df, math.sqrt(max(fourths - squares**2 / count, 0)) / df, fix)

    @property
    def title(self) -> str:
        return self.pooled.title.replace("regression", "mixed model")

    @property
    def effect_scale(self) -> EffectScale:
        return self.pooled.effect_scale

    def coded_outcome(self, source: Source) -> bool | Array:
        return self.pooled.coded_outcome(source)

    def told_outcome(self, name: NameOf = str) -> str:
        return self.pooled.told_outcome(name)

    @property
    def told_chance(self) -> tuple[str, Answer] | None:
        return self.pooled.told_chance and ("", self.answers()[""])

    def quantity(self, scale: Scale) -> str:
        return self.pooled.quantity(scale)

    @property
    def particulars(self) -> dict[str, Any]:
        return self.pooled.particulars | super().particulars

    def setting(self) -> Iterator[str]:
        return self.pooled.setting()

    def quality(self, subject: Subject) -> Iterator[str]:
        yield from super().quality(subject)
        if self.outcome_kind == "event":
            groups = listed(self.design.grouping_labels)
            yield f"Odds ratios hold the effect of {groups} equal. Probabilities are averaged over the groups."

    def method(self) -> str:
        points = int(self.measures["points"])
        how = provided(points > 1, f"adaptive quadrature on {points} points") or "Laplace's approximation"
        return f"maximum likelihood with {how}, the {self.model.family} family and the {self.family.link.name} link"

    @property
    def table_note(self) -> str:
        return self.pooled.table_note
