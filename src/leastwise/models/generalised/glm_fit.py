"""What the families' fits and results share, and their allowance for overdispersion."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from scipy import special

from leastwise.contract.effect_scale import DIFFERENCE, EffectScale
from leastwise.contract.fit import Fit, OutcomeKind
from leastwise.contract.fitting import fit_source
from leastwise.contract.single import SingleFit
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import requiring
from leastwise.design.rows import Rows
from leastwise.diagnostics.findings import Finding, nothing_seen, verdict_on
from leastwise.diagnostics.patterns import Residuals
from leastwise.engine.estimates import Estimates
from leastwise.engine.families import Family
from leastwise.engine.links import LOG
from leastwise.engine.newton import Newton
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note, SeparationError, require_choice
from leastwise.formula import parse
from leastwise.inference.adjustment import adjusted_coefficient
from leastwise.models.deviances import DevianceResult, deviance_lines, deviance_removed
from leastwise.models.generalised.profile import profile_intervals
from leastwise.models.ols import Adjustment
from leastwise.numerics.doubledouble import Array
from leastwise.present.subject import Subject
from leastwise.present.text import capitalised, figure
from leastwise.results.frames import table
from leastwise.results.result import Measure
from leastwise.uncertainty.covariance import ESTIMATE_COLUMNS, Covariance
from leastwise.wording import df_text, p_text, provided, significant

if TYPE_CHECKING:
    from pandas import DataFrame

    from leastwise.models.generalised.glm import Glm

IntervalMethod = Literal["wald", "profile"]

_FEW_FOR_A_SANDWICH = 20  # Residual degrees of freedom.


@dataclass(frozen=True, kw_only=True)
class GlmFit(SingleFit):
    capabilities = frozenset({"tests", "leverage", "intervals for a new row"})
    outcome_kind: ClassVar[OutcomeKind] = "amount"

    model: Glm

    @property
    def family(self) -> Family:
        return self.model.family_for(self.design.formula)

    def newton(self, frame: ModelFrame) -> Newton:
        return replace(self.model.newton(frame, self.gram.precise), family=self.family)

    # The spread of the outcomes.

    @property
    def can_be_overdispersed(self) -> bool:
        return not self.estimates_dispersion

    @property
    def dispersion(self) -> float:
        return self.measures["dispersion"] if self.estimates_dispersion else 1.0

    @property
    def scatter(self) -> float:
        return self.measures["dispersion"] if self.df_resid and "dispersion" in self.measures else self.dispersion

    @property
    def overdispersion(self) -> float:
        """What a new row's variance is multiplied by: the scatter, where it differs by more than chance."""
        if not self.can_be_overdispersed or self.measures["fractions"]:
            return self.scatter
        return (
            self.scatter
            if self.df_resid and special.chdtrc(self.df_resid, self.measures["pearson_chi2"]) < 0.01
            else 1.0
        )

    def with_its_errors(self, frame: ModelFrame) -> Self:
        """Unless told otherwise, errors do not take a variance that follows from the mean on trust."""
        model = self.model
        if not self.can_be_overdispersed or model.cov or model.cluster or model.survey_weights:
            return self.with_errors(frame, model.sandwich())
        if not self.df_resid:
            text = "The model has a coefficient for each row, so its errors cannot allow for overdispersion."
            return replace(self, notes=(*self.notes, Note(text)))
        if self.solution.groups.unseen is not None:  # The leverages are not known, but their average is.
            return self.with_errors(frame, model.sandwich("HC1"))
        if self.df_resid >= _FEW_FOR_A_SANDWICH and self.scatter > 1e-12 * min(self.measures["outcome_mean"], 1):
            return self.with_errors(frame, replace(model.sandwich(), guarded=True))
        # So few rows can show one factor on the variance, but cannot show that it is below 1.
        scale = self.scatter if self.measures["fractions"] else max(self.scatter, 1.0)
        scaled = Covariance.classical(scale, self.df_resid, self.solution.groups)
        return replace(self, covariance=replace(scaled, name="scaled for overdispersion"))

    @property
    def needs_wald(self) -> bool:
        return self.covariance.robust

    def new_row_moments(self, linked: Estimates) -> tuple[Array, Array]:
        """The mean, and the variance that its own error adds."""
        mean, slope = self.family.link.respond(linked.known)
        (low, high), error = self.family.distribution.support, self.covariance.variance(linked) * np.square(slope)
        return np.where((low < mean) & (mean <= high), mean, np.nan), error

    def own_findings(self, residuals: Residuals) -> Iterator[Finding]:
        if "dispersion" in self.checks:
            yield self._dispersion_finding(residuals)

    def _dispersion_finding(self, residuals: Residuals) -> Finding:
        sample, due = residuals.sample, "the model assumes"
        squares = np.square(sample.rows.unsampled(sample.seen.pearson)) * residuals.size / max(residuals.df, 1)
        ratio, robust = float(squares.mean()), self.covariance.robust
        if self.measures["fractions"]:
            if robust:
                return Finding("dispersion", "fine", "The outcome is no count, and the errors do not treat it as one.")
            text = "The outcome is no count, so classical errors depend on its unit and mean nothing."
            return Finding("dispersion", "matters", text, 'cov="HC3"', flags="--cov HC3")
        # Small means give the squares a long tail, so the chi-square has a second opinion from their own spread.
        spread = squares.std() / math.sqrt(residuals.size) / max(ratio, 1) + 1e-300
        p = max(special.chdtrc(max(residuals.df, 1), ratio * residuals.df), special.ndtr((1 - ratio) / spread))
        if (verdict := verdict_on(p, ratio >= 1.2, ratio >= 1.1)) == "fine":
            return nothing_seen("dispersion", residuals.df, f"The outcomes vary no more than {due}.")
        seen = f"The outcomes are overdispersed: their variance is {significant(ratio)} times what {due} ({p_text(p)})."
        if robust:
            result = "The standard errors allow for this, but the AIC and the deviance do not."
            return Finding("dispersion", "minor", f"{seen} {result}", self.model.advice.get("dispersion"))
        result = f"Classical standard errors are too small, by a factor of about {significant(math.sqrt(ratio))}."
        return Finding("dispersion", verdict, f"{seen} {result}", 'cov="HC3"', flags="--cov HC3")

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "dispersion", "independence", "influence"

    # Other fits.

    @property
    def likelihood(self) -> tuple[object, ...]:
        return (self.model.family,)

    def gain_over(self, smaller: Fit) -> float:
        return (
            super().gain_over(smaller)
            if isinstance(smaller, GlmFit) and smaller.family.link.name == self.family.link.name
            else math.nan
        )

    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        mean, plain = self.measures.get("outcome_mean"), self.design.structure.offset is None
        level = float(self.family.link.of(np.array(mean))) if mean and (plain or self.family.link.has_unit) else 0.0
        optimum = self.newton(frame()).maximise_given(smaller, hypotheses, level)
        return max(optimum.objective - self.measures["objective"], 0)

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        start = linear.at(self.solution.point)
        try:
            return replace(self, solutions=(self.newton(frame).maximise(start).solution,)), ""
        except SeparationError as error:
            solution, remark = self.rescued(frame, start, error)
            return replace(self, solutions=(solution,)), remark

    def rescued(self, frame: ModelFrame, start: Solution, error: SeparationError) -> tuple[Solution, str]:
        """For a fold whose estimates are infinite. Its predictions still have their limits."""
        if (point := getattr(error, "point", None)) is None:
            raise error
        return start.at(point), "had infinite estimates, and used the limits of their predictions"

    # Words.

    @property
    def title(self) -> str:
        link = self.model.chosen_link.name
        return f"{capitalised(self.model.family)} regression{provided(link != self.model.links[0], f' ({link} link)')}"

    @property
    def effect_scale(self) -> EffectScale:
        link = self.family.link
        if link.name == LOG.name:
            return EffectScale("log mean", "ratio of means", "the mean")
        return EffectScale("inverse mean", averaged=True) if link.name == "inverse" else DIFFERENCE

    @property
    def particulars(self) -> dict[str, Any]:
        return {"family": self.model.family, "link": self.model.chosen_link.name}

    def setting(self) -> Iterator[str]:
        if exposure := self.design.formula.exposure:
            yield f"Rates are per unit of {exposure}."
        if self.can_be_overdispersed and self.covariance.robust and not self.model.cov:
            size = self.scatter if self.measures["fractions"] else round(self.scatter, 6)
            found = provided(self.df_resid, f" (the dispersion is {figure(size)})")
            classical = provided(not self.model.cluster and not self.model.survey_weights, '; cov="classical" does not')
            yield f"The errors allow for overdispersion{found}{classical}."

    def measure_lines(self, unit: str) -> Iterator[str]:
        yield from deviance_lines(self, "share of it removed")
        if self.estimates_dispersion:
            yield f"Dispersion {figure(self.dispersion, None, 4)} on {df_text(self.df_resid, ',')} df"

    def quality(self, subject: Subject) -> Iterator[str]:
        return deviance_removed(self, is_mcfaddens=False)

    @property
    def estimator(self) -> str:
        return "penalised" if self.design.formula.smooths else "maximum"

    def method(self) -> str:
        model = self.model
        return f"{self.estimator} likelihood, with the {model.family} family and the {model.chosen_link.name} link"

    @property
    def table_note(self) -> str:
        return f"{capitalised(self.model.family)} coefficients are on the {self.model.chosen_link.name} scale."

    def row_chance(self, rows: Rows, eta: Array, scale: float, family: Family) -> Array:
        """Of a deviance as large as each row's, at this dispersion."""
        deviances = np.square(rows.unsampled(np.sqrt(np.abs(rows.each_weighted(family.deviance(rows.outcome, eta))))))
        return np.asarray(2 * special.stdtr(max(self.df_resid - 1, 1), -np.sqrt(deviances / scale)))

    def surprise(self, rows: Rows, seen: Any) -> Array | None:
        if self.estimates_dispersion:
            return None
        return self.row_chance(rows, seen.predictor, max(self.scatter, self.deviance / self.df_resid, 1), self.family)


class GeneralisedResult(DevianceResult, fit=GlmFit):
    """A generalised linear fit. `dispersion` is Pearson's chi-square over the residual degrees of freedom."""

    _fit: GlmFit
    dispersion, pearson_chi2 = Measure("dispersion"), Measure("pearson_chi2")

    def _ends(self, alpha: float, method: IntervalMethod) -> tuple[Array, Array]:
        require_choice("method", method, ("wald", "profile"))
        if method == "wald":
            return self._fit.covariance.interval(self._fit.coefficients, alpha)
        return profile_intervals(self._fit, self._fit.newton(self._frame), alpha)

    def conf_int(self, alpha: float = 0.05, method: IntervalMethod = "wald") -> DataFrame:
        """The coefficients' intervals, by Wald's method or the profile likelihood, in columns 0 and 1."""
        return self._intervals(self._ends(alpha, method))

    def adjustment(self, variable: str, *, alpha: float = 0.05) -> Adjustment:
        """The coefficient of `variable` alone and in the model, on the same rows. The link gives no exact `shares`.

        An odds ratio moves away from 1 when any strong predictor is added, even one that confounds nothing.
        """
        fit, frame = self._fit, self._frame
        term, column = adjusted_coefficient(fit, variable)
        name, formula = fit.design.columns[column].name, fit.design.formula
        alone = parse(replace(formula, absorbed=()).rewritten(((), term)))
        crude = fit_source(fit.model, alone, frame.source, requiring(frame.mask, frame.source, formula.inputs))[0]
        if name not in crude.design.names:
            raise LeastwiseError(f"{name} has no coefficient by itself. Name a term that is in no interaction.")
        ends = [own.covariance.table(own.coefficients[[own.design.names.index(name)]], alpha) for own in (crude, fit)]
        estimates = {key: np.append(ends[0][key], ends[1][key]) for key in ESTIMATE_COLUMNS}
        before, after = estimates["estimate"].tolist()
        return Adjustment(name, before, after, None, table(estimates, ["crude", "adjusted"]))

    def rate_ratios(self, alpha: float = 0.05, method: IntervalMethod = "wald") -> DataFrame:
        """With the log link: the coefficients and their intervals as ratios of rates, means or risks."""
        return self._ratios("rate", alpha, self._ends(alpha, method))
