"""A fit with random terms. Its `solution` holds the fixed effects, so tests and effects are about all groups alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.single import SingleFit
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.diagnostics.findings import Finding
from leastwise.diagnostics.patterns import Residuals
from leastwise.engine.estimates import Estimates
from leastwise.engine.observed import Observed, observed_at, projected
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError
from leastwise.models.mixed.components import Component, at_the_edge, components
from leastwise.models.mixed.estimate import AtRows, RandomEffects
from leastwise.models.mixed.group_checks import outlying_group, random_slopes
from leastwise.numerics.doubledouble import Array
from leastwise.present.subject import Subject
from leastwise.present.text import figure, share_text, with_unit
from leastwise.uncertainty.covariance import Columns, Covariance, joint_p
from leastwise.wording import listed, provided

if TYPE_CHECKING:
    from leastwise.models.mixed.mixed_model import Mixed

_FEW_GROUPS = 5


@dataclass(frozen=True, kw_only=True)
class MixedFit(SingleFit):
    model: Mixed
    random: Mapping[str, Any]  # The fields of `RandomEffects`.
    averages: bool = field(default=False, metadata={"saved": False})  # Whether it predicts for no group in particular.

    @cached_property
    def effects(self) -> RandomEffects:
        return RandomEffects(**self.random)

    @cached_property
    def components(self) -> list[Component]:
        return list(components(self.design, self.effects))

    @property
    def for_average_group(self) -> Fit:
        return replace(self, averages=True)

    @property
    def clusters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(by[0] for by in self.design.formula.groupings))[:2]

    @property
    def df_resid(self) -> int:
        return self.nobs - self.solution.column_rank - int(self.measures["variance_parameters"])

    @property
    def spans_constant(self) -> bool:
        return self.measures["df_model"] < self.solution.column_rank

    def group_tables(self, alpha: float) -> dict[tuple[str, str], Columns]:
        """By grouping and term. The intervals allow for the error in the fixed effects, but not in the variances."""
        found, normal = {}, Covariance.classical(1.0, math.inf)
        for own, grouping, modes, blocks in zip(
            self.components, self.design.groupings, self.effects.modes, self.effects.own
        ):
            modes, levels = own.uncentring @ modes, grouping.names(":")
            variances = np.einsum("ij,jkg,ik->ig", own.uncentring, blocks, own.uncentring)
            errors = np.sqrt(variances.clip(0) + self.dispersion * np.square(modes[1:]).sum(axis=0))
            for name, value, se in zip(own.names, modes[0], errors):
                table = normal.table(Estimates.sure(value, se[:, None]), alpha)
                found[own.label, name] = {"level": levels} | {
                    key: table[key] for key in ("estimate", "se", "ci_lower", "ci_upper")
                }
        return found

    # Other fits.

    @property
    def tests_by_wald(self) -> bool:
        return True

    @property
    def null_deviance(self) -> float:
        return math.nan

    def gain_over(self, smaller: Fit) -> float:
        return max(2 * (self.measures["llf"] - smaller.measures["llf"]), 0)

    def own_test(self, smaller: Fit) -> tuple[float, float] | None:
        """The likelihood ratio. A variance of zero lies on the edge, so half the time it adds nothing.

        That is exact for one further variance, and conservative for more: Kodde and Palm (1986), Econometrica 54.
        """
        ours, theirs = _varying(self), _varying(smaller)
        more_spread = ("theta" in self.measures) - ("theta" in smaller.measures)
        if not theirs <= ours or more_spread < 0:
            return math.nan, math.nan
        gain, df = self.gain_over(smaller), _parameters(self) - _parameters(smaller)
        on_edge = any(len(own[1]) == 1 for own in ours - theirs) or more_spread
        fewer = joint_p(gain, df - 1, math.inf) if df > 1 else float(gain < 1e-8)
        return gain, (joint_p(gain, df, math.inf) + fewer) / 2 if on_edge else joint_p(gain, df, math.inf)

    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        raise LeastwiseError(
            "A mixed model's terms are tested by their covariance. For a likelihood ratio, use compare."
        )

    # The rows.

    def at_groups(self, rows: Rows, errors: bool = False) -> AtRows:
        new = replace(rows, groups=[np.full(rows.size, -1) for _ in rows.groups])
        return self.effects.at(new if self.averages else rows, errors)

    def observe(self, rows: Rows, leverages: bool = False) -> Observed:
        """Given the groups' effects."""
        table, own = projected(rows, self.solution, leverages), self.effects.at(rows, leverages)
        table[0] += own.effect
        table[1:] += own.gradient
        seen = observed_at(rows, self.solution, self.family, table)
        return seen._replace(leverage=seen.leverage + seen.weighted(own.doubt / self.dispersion)) if leverages else seen

    def linked(self, rows: Rows) -> tuple[Estimates, AtRows]:
        """Each row's linear predictor, with the error that the fixed effects give it."""
        fixed, own = self.solution.at_rows(rows), self.at_groups(rows, errors=True)
        return replace(fixed, value=fixed.value + own.effect, gradient=fixed.gradient + own.gradient.T), own

    # Checks.

    def own_findings(self, residuals: Residuals) -> Iterator[Finding]:
        yield random_slopes(residuals)
        sentences, simpler = at_the_edge(self.design, self.effects)
        few = [
            f"{own.label} has {grouping.size}"
            for own, grouping in zip(self.components, self.design.groupings)
            if grouping.size < _FEW_GROUPS
        ]
        if outlying := next(self._outlying_groups(), None):
            yield outlying
        elif sentences:
            yield Finding("random_effects", "minor", " ".join(sentences), self.model.simpler(simpler))
        elif few:
            text = f"A variance from so few groups is rough: {listed(few)}."
            yield Finding(
                "random_effects", "minor", text, "If those groups are all that matter, make them a term with C()."
            )
        else:
            yield Finding(
                "random_effects", "fine", "No group stands far out, no variance is zero, and no correlation is ±1."
            )

    def _outlying_groups(self) -> Iterator[Finding]:
        tables = self.group_tables(0.05)
        for own in self.components:
            for name, sd in zip(own.names, own.sd):
                table = tables[own.label, name]
                if found := outlying_group(
                    own.label, table["level"], name, table["estimate"], sd**2 - np.square(table["se"])
                ):
                    yield found

    # Words.

    @property
    def particulars(self) -> dict[str, Any]:
        groups = [
            {
                "group": own.label,
                "size": grouping.size,
                "terms": own.names,
                "sd": own.sd,
                "correlation": own.correlation,
            }
            for own, grouping in zip(self.components, self.design.groupings)
        ]
        return {"family": self.model.family, "groups": groups}

    def measure_lines(self, unit: str) -> Iterator[str]:
        m, unit = self.measures, provided(self.estimates_dispersion, unit)
        yield from (own.line(unit) for own in self.components)
        if "sigma" in m:
            yield f"Residual standard deviation {with_unit(figure(m['sigma'], None, 4), unit)}"
        if "theta" in m:
            theta = figure(m["theta"], None, 4)
            yield f"Theta {theta}: within groups, the variance is the mean plus its square over theta"
        shares = f"R² {m['rsquared_marginal']:.4f} marginal, {m['rsquared_conditional']:.4f} conditional"
        yield f"Intraclass correlation {m['icc']:.3f}; {shares}"
        kind = "REML log-likelihood" if self.model.is_restricted else "Log-likelihood"
        yield f"{kind} {m['llf']:.2f}; AIC {m['aic']:.1f}, BIC {m['bic']:.1f}"

    def quality(self, subject: Subject) -> Iterator[str]:
        what = f"the {subject.predictor}" if subject.predictor else subject.formula.outcome.label
        alone, both, icc = (
            share_text(self.measures[key]) for key in ("rsquared_marginal", "rsquared_conditional", "icc")
        )
        yield f"The predictors account for {alone} of the variation in {what}, and with the groups {both}."
        yield f"Of what the predictors leave, {icc} lies between the groups (the intraclass correlation)."
        for own in self.components:
            for name, sd in zip(own.names, own.sd):
                if sd and name != "Intercept" and name in self.design.names:
                    middle = self.coefficients.known[self.design.names.index(name)]
                    ends = " and ".join(figure(middle + side * 1.96 * sd, sd, 2) for side in (-1, 1))
                    yield f"From one {own.label} to another, the coefficient of {name} mostly lies between {ends}."
        yield from at_the_edge(self.design, self.effects)[0]
        if self.effect_scale.log_rate:
            yield f"Percentages describe the median {subject.outcome}, not its mean."

    def remarks(self) -> Iterator[str]:
        if self.model.is_restricted:
            yield "uses REML, so its AIC compares only models with the same fixed terms"

    @property
    def own_plots(self) -> Mapping[str, Callable[[Any], Any]]:
        return {"groups": self._groups_plot}

    def _groups_plot(self, subject: Subject) -> Any:
        from leastwise.present.plots.forest import across_groups

        what = subject.predictor or subject.outcome_title
        panels = [
            (f"By {group}", what if term == "Intercept" else f"slope of {term}", own["level"], own)
            for (group, term), own in self.group_tables(subject.alpha).items()
        ]
        return across_groups(
            f"Each group's distance from the average, shrunk for chance ({subject.level} intervals)", panels
        )


def _parameters(fit: Fit) -> int:
    return round(fit.measures["aic"] / 2 + fit.measures["llf"]) + fit.uncounted_parameters


def _varying(fit: Fit) -> set[tuple[frozenset[str], frozenset[Any]]]:
    """Each variance and covariance that a fit has, as its grouping and its one or two terms."""
    found = set()
    for own in fit.design.formula.random:
        terms: Sequence[Any] = list(map(frozenset, own.terms))
        pairs = [(term,) for term in terms] + (list(combinations(terms, 2)) if own.correlated else [])
        found |= {(frozenset(own.grouping), frozenset(pair)) for pair in pairs}
    return found
