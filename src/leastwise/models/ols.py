"""Least squares."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.model import Fitted, Model
from leastwise.contract.single import SingleFit
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned, learn
from leastwise.design.masking import Mask
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.families import LINEAR, Family
from leastwise.engine.links import Link
from leastwise.engine.precision import solve_accurately
from leastwise.engine.rank import require_enough_rows
from leastwise.engine.smoothing import smoothed
from leastwise.engine.solution import Solution
from leastwise.engine.solve import Solved
from leastwise.engine.submodels import projection, tested
from leastwise.errors import ConstantOutcomeError, Note
from leastwise.formula import Formula
from leastwise.inference.adjustment import split_change
from leastwise.inference.overall import overall_test
from leastwise.numerics.doubledouble import Array, Real, rounded
from leastwise.present.steps import steps
from leastwise.present.subject import Subject
from leastwise.present.text import Shown, figure, share_text, with_unit
from leastwise.results.frames import table
from leastwise.results.likelihood import LikelihoodResult
from leastwise.results.result import Measure
from leastwise.sources import Source
from leastwise.uncertainty.covariance import Covariance, JointTest
from leastwise.wording import df_text, p_text, printable, provided

if TYPE_CHECKING:
    from pandas import DataFrame

F = TypeVar("F", bound=Fit)
SATURATED = Note("There are as many coefficients as rows, so the fit is exact and no error can be estimated.", True)


@dataclass(frozen=True, kw_only=True)
class AmountFit(SingleFit):
    """Of an amount that scatters by `sigma` around its linear predictor."""

    outcome_kind = "amount"

    @property
    def family(self) -> Family:
        return LINEAR

    @property
    def dispersion(self) -> float:
        return self.measures["sigma"] ** 2


@dataclass(frozen=True, kw_only=True)
class LinearFit(AmountFit):
    capabilities = frozenset({"tests", "leverage", "sums of squares", "intervals for a new row"})

    @property
    def deviance(self) -> float:
        return self.measures["ssr"]

    @property
    def uncounted_parameters(self) -> int:
        return 1

    @property
    def null_deviance(self) -> float:
        return self.measures["ssr"] + self.measures["ess"]

    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        return projection(tested(smaller, hypotheses)) + (
            0 if smaller is self.solution else max(rss - self.deviance, 0)
        )

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        return replace(self, solutions=(linear,)), ""

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        return link.carried(*self.covariance.interval(linked, alpha, self.dispersion / self.precision_of(rows)))

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "spread", "normality", "independence", "influence"

    @property
    def title(self) -> str:
        return "Linear regression"

    def method(self) -> str:
        if self.design.formula.smooths:
            return "penalised least squares"
        return f"{'weighted' if self.model.weights or self.model.survey_weights else 'ordinary'} least squares"

    def remarks(self) -> Iterator[str]:
        if not self.spans_constant:
            yield "has an uncentred R²"

    def measure_lines(self, unit: str) -> Iterator[str]:
        m = self.measures
        rsquared = f"{provided(not self.spans_constant, 'Uncentred ')}R² {m['rsquared']:.4f}"
        adjusted, sigma = figure(m["rsquared_adj"], 0.1, 4), with_unit(figure(m["sigma"], None, 4), unit)
        adjusted += f", within {m['rsquared_within']:.4f}" if m.get("rsquared_within", math.nan) >= 0 else ""
        left = df_text(self.df_resid, ",")
        yield f"{rsquared}, adjusted {adjusted}; residual standard deviation {sigma} on {left} df"
        df = df_text(m.get("f_df", self.covariance.df))
        test = f"F({m.get('tested_df', m['df_model'])}, {df}) = {figure(m['fvalue'], None, 4)}, {p_text(m['f_pvalue'])}"
        parts = {test: m["fvalue"], f"AIC {m['aic']:.1f}, BIC {m['bic']:.1f}": m["aic"]}
        if line := "; ".join(text for text, value in parts.items() if not math.isnan(value)):
            yield line

    def quality(self, subject: Subject) -> Iterator[str]:
        rsquared, rate = self.measures["rsquared"], self.effect_scale.log_rate
        what = subject.formula.outcome.label if rate else subject.outcome
        if rsquared < 0:
            yield f"Pulled by its priors, the model fits {what} worse than a plain average would."
        else:
            around = provided(not self.spans_constant, " around zero")
            yield f"The model accounts for {share_text(rsquared)} of the variation in {what}{around}."
        if (within := self.measures.get("rsquared_within", 0)) > 0:
            yield f"Of what the absorbed factors leave, the predictors account for {share_text(within)}."
        if (sigma := self.measures["sigma"]) > 0:
            size = f"about {with_unit(figure(sigma, None, 3, ','), subject.unit)}"
            if rate:
                size = f"a factor of about {figure(math.exp(min(sigma * rate, 700)))}"
            if subject.findings["spread"].verdict in ("matters", "minor"):
                size += ", though by more in some places than in others"
            row = f"A single row{provided(self.model.weights, ' of weight 1')}"
            yield f"{row} typically misses its prediction by {size}."
        if rate:
            yield f"Percentages describe the median {subject.outcome}, not its mean."


@dataclass(frozen=True)
class Ols(Model, name="ols"):
    fit_type, takes = LinearFit, frozenset({"absorbed", "smooths"})
    advice = {"two values": "Fit it with logit."}

    @property
    def with_random_terms(self) -> dict[str, Any] | None:
        return self.options

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        learned = learn(source, formula, mask)
        return self.solved(learned), learned.frame

    def solved(self, learned: Learned) -> LinearFit:
        require_enough_rows(learned)
        solver = smoothed if learned.frame.design.formula.smooths else solve_accurately
        solved, gram = solver(learned.frame, learned.gram, learned.nobs)
        solution, df_resid = solved.solution, learned.nobs - solved.solution.freedom
        measures = _measures(learned, solved, total_squares(learned, solved, gram))
        rss = measures["ssr"]
        variance = rss / df_resid if df_resid else math.nan
        classical = Covariance.classical(variance, df_resid or math.nan, solution.groups)
        notes = _notes(solved, df_resid, rss)
        fit = LinearFit.of(learned, [solution], notes, model=self, covariance=classical, gram=gram, measures=measures)
        return with_f_test(fit.with_errors(learned.frame, self.sandwich()), solved.spans_constant)


def with_f_test(fit: F, spans_constant: bool) -> F:
    m = fit.measures
    test = JointTest(math.nan, int(m["df_model"]), fit.covariance.df)
    if m["ssr"] and test.df:
        by_wald = fit.tests_by_wald or fit.design.absorbs
        test = overall_test(fit, spans_constant) if by_wald else test._replace(chi_square=m["ess"] / fit.dispersion)
    own_df = {"f_df": test.df_resid} if fit.covariance.has_own_df else {}
    own_df |= {} if fit.solution.penalty is None else {"tested_df": test.df}
    return replace(fit, measures={**m, "fvalue": test.chi_square / max(test.df, 1), "f_pvalue": test.p, **own_df})


def total_squares(learned: Learned, solved: Solved, gram: Gram) -> Real:
    """What there is to explain: around the mean if the columns span a constant, and otherwise around zero."""
    design, raw = learned.frame.design, gram.raw
    one, y = design.structure.one, design.structure.outcome
    around_mean = raw[y, y] - raw[one, y] * raw[one, y] / raw[one, one]
    rounding = design.roundings[-1] ** 2 * rounded(raw)[one, one] + 1e-29 * rounded(raw)[y, y]
    if rounded(around_mean) <= rounding and (solved.spans_constant or not rounded(raw)[y, y]):
        raise ConstantOutcomeError(
            f"The outcome {design.formula.outcome.label} is constant in the {learned.nobs:,} rows used, "
            "so there is nothing to explain. Check that it is the column you meant."
        )
    return around_mean if solved.spans_constant else raw[y, y]


def _measures(learned: Learned, solved: Solved, total: Real) -> dict[str, float]:
    nobs, rank, tss = learned.nobs, solved.solution.freedom, float(rounded(total))
    df_model, df_resid = rank - solved.spans_constant, nobs - rank
    rss = 0.0 if solved.exact or not df_resid else float(rounded(solved.rss))
    explained = (max(float(rounded(total - solved.rss)), 0.0) if df_model else 0.0) if rss else tss
    log_weights = learned.log_weights if rss and not learned.frame.mask.survey else math.nan
    found = measures_of_squares(rss, explained, nobs, rank, solved.spans_constant, log_weights)
    within = {}
    if learned.frame.design.absorbs:
        df_model = len(solved.solution.slopes) - solved.solution.total_rank + rank
        within["rsquared_within"] = (
            (1 - rss / left if (left := solved.matrix[-1, -1]) > 0 else math.nan) if df_model else 0.0
        )
    return within | {name: float(value) for name, value in found.items()} | {"df_model": df_model}


def measures_of_squares(
    rss: Any, explained: Any, nobs: Any, rank: float, constant: bool, log_weights: Any
) -> dict[str, Any]:
    """For one fit, or for arrays of them."""
    with np.errstate(all="ignore"):
        variance, tss = np.divide(rss, nobs - rank), rss + explained
        llf = (log_weights - nobs * (np.log(2 * math.pi * rss / nobs) + 1)) / 2
        return {
            "sigma": np.sqrt(variance),
            "rsquared": explained / tss,
            "rsquared_adj": 1 - variance / (tss / np.maximum(nobs - constant, 1)),
            "llf": llf,
            "aic": 2 * rank - 2 * llf,
            "bic": np.log(nobs) * rank - 2 * llf,
            "ssr": rss,
            "ess": explained,
        }


def _notes(solved: Solved, df_resid: float, rss: float) -> Iterator[Note]:
    if not df_resid:
        yield SATURATED
    elif not rss:
        label = solved.solution.design.formula.outcome.label
        text = f"The fit is perfect: {label} is a function of the predictors, so tests have no meaning."
        yield Note(text, serious=True)
    if not solved.spans_constant:
        yield Note("The model has no intercept, so R² is uncentred and cannot be compared with the usual one.")


@dataclass(frozen=True, repr=False)
class Adjustment:
    """A coefficient alone and in the model, and each other term's share of crude minus adjusted."""

    name: str
    crude: float
    adjusted: float
    shares: DataFrame | None
    estimates: DataFrame  # The crude and the adjusted coefficient, with their errors.

    def __repr__(self) -> str:
        ends = f"{printable(self.name)}: crude {self.crude:.6g}, adjusted {self.adjusted:.6g}."
        return (
            ends if self.shares is None else f"{ends} Shares of the difference:\n{self.shares.rename(index=printable)}"
        )


class LinearResult(LikelihoodResult, fit=LinearFit):
    """A least-squares fit. `sigma` is the residual standard deviation; the other figures are as in statsmodels."""

    sigma, rsquared, rsquared_adj = Measure("sigma"), Measure("rsquared"), Measure("rsquared_adj")
    fvalue, f_pvalue, ssr, ess = Measure("fvalue"), Measure("f_pvalue"), Measure("ssr"), Measure("ess")
    rsquared_within = Measure("rsquared_within")

    def adjustment(self, variable: str, *, alpha: float = 0.05) -> Adjustment:
        """How the other terms change the coefficient of `variable`, on the same rows."""
        split = split_change(self._fit, self._frame, variable, alpha)
        crude, adjusted = split.ends["estimate"].tolist()
        return Adjustment(
            split.name, crude, adjusted, table(split.shares, split.terms), table(split.ends, ["crude", "adjusted"])
        )

    def steps(self, alpha: float = 0.05) -> Shown:
        """A one-predictor fit worked by hand, from the means to the interval."""
        return steps(self._fit, self._frame, alpha)
