"""Instrumental variables, by two-stage least squares."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.model import Fitted, Model
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import learn, requiring
from leastwise.design.masking import Mask
from leastwise.design.moments import Moments
from leastwise.diagnostics.findings import SOME, Finding, nothing_seen
from leastwise.diagnostics.patterns import Residuals
from leastwise.engine.rank import require_enough_rows
from leastwise.engine.solution import Solution
from leastwise.engine.two_stage import TwoStages, narrowed, narrowed_gram, widened
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Formula, term_columns, term_label
from leastwise.inference.hypotheses import WaldTest
from leastwise.models.instrument_tests import Regressions
from leastwise.models.ols import AmountFit, total_squares, with_f_test
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.present.subject import Subject
from leastwise.present.text import figure, with_unit
from leastwise.results.frames import table
from leastwise.results.likelihood import LikelihoodResult
from leastwise.results.result import Measure
from leastwise.sources import Source
from leastwise.uncertainty.anderson_rubin import AndersonRubin
from leastwise.wording import listed, p_text, provided, significant

if TYPE_CHECKING:
    from pandas import DataFrame

_FIRST_STAGE = ("statistic", "p", "df", "df_resid", "conditional")


def _enough_strength(spare: float) -> float:
    """An F at which the usual 5% test errs less than 10% of the time: a line above Stock and Yogo's (2005) bars."""
    return 25 + 2.5 * spare


@dataclass(frozen=True, kw_only=True)
class IvFit(AmountFit):
    capabilities = frozenset({"tests"})
    checks_overlap = False  # It would restate the first stage, and advise dropping what the instruments rely on.

    instrumented: tuple[str, ...]
    first_stage: Array  # Those columns by `_FIRST_STAGE`.
    wide: Design | None = field(default=None, metadata={"saved": False})

    @property
    def deviance(self) -> float:
        return self.measures["ssr"]

    @property
    def null_deviance(self) -> float:
        return math.nan

    @property
    def tests_by_wald(self) -> bool:
        return True

    @property
    def weak(self) -> list[int]:
        bar = _enough_strength(self.first_stage[0, 2] - len(self.instrumented))
        return np.flatnonzero(~(self.first_stage[:, -1] >= bar)).tolist()

    def own_test(self, smaller: Fit) -> tuple[float, float] | None:
        ours, theirs = self.design.formula, smaller.design.formula
        are_alike = (ours.instrumented, ours.instruments) == (theirs.instrumented, theirs.instruments)
        return None if are_alike else (math.nan, math.nan)

    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        raise LeastwiseError("Two-stage least squares has no deviance. Its terms are tested by their covariance.")

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        assert self.wide is not None
        wide = replace(frame, design=self.wide)
        stages = TwoStages(wide, wide.reduce(Moments.for_least_squares).gram(self.wide), self.design.formula)
        return replace(self, solutions=(stages.narrow_solution(self.design),)), ""

    @property
    def checks(self) -> tuple[str, ...]:
        return "instruments", "independence", "spread"

    def own_findings(self, residuals: Residuals) -> Iterator[Finding]:
        yield self.instruments_finding
        yield self._spread_finding(residuals)

    @property
    def instruments_finding(self) -> Finding:
        columns, p = tuple(term_columns(*self.design.formula.instrumented)), self.measures["overidentification_p"]
        each = [f"{significant(own[-1], 3)} for {name}" for name, own in zip(self.instrumented, self.first_stage)]
        strength = f"The first stage's {provided(each[1:], 'conditional ')}F is {listed(each)}"
        clash = f"The instruments disagree ({p_text(p)}): some reach the outcome another way, or the effect varies."
        if np.isnan(self.first_stage[:, -1]).any():
            cause = "as when each instrument's level lies within one cluster, so the usual intervals may mislead"
            text = f"Under these errors the instruments' strength cannot be measured, {cause}."
            return Finding("instruments", "matters", text, "Use fewer instruments, or other clusters.", columns)
        if self.weak:
            result = "The usual intervals and tests cannot be trusted."
            if isinstance(self.covariance, AndersonRubin):
                result = (
                    f"The usual interval would mislead, so that of {listed(self.instrumented)} is Anderson and "
                    "Rubin's, as is the p-value. It holds however weak they are. It is infinite if they cannot rule "
                    "out large effects, even where a small p-value rules out zero. "
                    "The estimate leans towards that of ols, and the other intervals are in doubt."
                )
            text = f"The instruments are weak. {strength}. {result}{provided(p < SOME, f' {clash}')}"
            return Finding("instruments", "matters", text, "Find stronger instruments, or drop the weakest.", columns)
        if p < SOME:
            fix = "Keep only the instruments that you can defend."
            return Finding("instruments", "matters" if p < 0.01 else "minor", f"{strength}. {clash}", fix, columns)
        return Finding("instruments", "fine", f"{strength}, which is strong. No test can show that they are valid.")

    def _spread_finding(self, residuals: Residuals) -> Finding:
        """The residuals go with the instrumented columns by design, so only the errors themselves can be compared."""
        if self.covariance.robust:
            return Finding("spread", "fine", "The robust standard errors allow for unequal spread.")
        sample, formula = residuals.sample, self.design.formula
        try:
            fits = [
                replace(self.model, cov=cov).fit(formula, sample.frame.source, sample.frame.mask)[0]
                for cov in ("HC1", "classical")
            ]
        except LeastwiseError:
            return Finding("spread", "unknown", "A sample of the rows cannot be fitted, to compare robust errors.")
        ratios = np.nan_to_num(np.divide(*(own.covariance.se(own.coefficients) for own in fits)))
        if ratios.max(initial=0) < 1.15 + 2.5 / math.sqrt(residuals.size):
            return nothing_seen(
                "spread", residuals.df, "Robust standard errors are no larger than chance would make them."
            )
        name, ratio = fits[0].design.names[ratios.argmax()], significant(ratios.max())
        text = f"Allowing for unequal spread makes the standard error of {name} {ratio} times as large."
        return Finding("spread", "matters", text, 'cov="HC1"', flags="--cov HC1")

    @property
    def title(self) -> str:
        return "Instrumental variables regression"

    def method(self) -> str:
        return "two-stage least squares"

    def setting(self) -> Iterator[str]:
        formula = self.design.formula
        yield f"Instrumented: {listed(self.instrumented)}, by {listed(list(map(term_label, formula.instruments)))}."

    def measure_lines(self, unit: str) -> Iterator[str]:
        m, sigma = self.measures, with_unit(figure(self.measures["sigma"], None, 4), unit)
        yield f"R² {m['rsquared']:.4f}; residual standard deviation {sigma} on {self.df_resid:,} df"
        for name, (statistic, p, *_, conditional) in zip(self.instrumented, self.first_stage):
            given = provided(self.instrumented[1:], f"; conditional F {figure(conditional, None, 4)}")
            yield f"First stage for {name}: F = {figure(statistic, None, 4)}, {p_text(p)}{given}"
        tests = {"Endogeneity": m["endogeneity_p"], "Over-identification": m["overidentification_p"]}
        if line := "; ".join(f"{name} {p_text(p)}" for name, p in tests.items() if not math.isnan(p)):
            yield line

    def quality(self, subject: Subject) -> Iterator[str]:
        if (p := self.measures["endogeneity_p"]) < subject.alpha:
            yield f"Ordinary least squares gives a different answer ({p_text(p)}), so the instruments matter."
        elif not math.isnan(p):
            yield f"Ordinary least squares gives no clearly different answer ({p_text(p)}), though that test is weak."

    @property
    def caveat(self) -> str:
        instruments = listed(list(map(term_label, self.design.formula.instruments)))
        return (
            f"These are effects of {listed(self.instrumented)} only if {instruments} can reach the outcome in no other "
            "way, which the data cannot show. They hold for those whom the instruments move."
        )

    def remarks(self) -> Iterator[str]:
        weakly = provided(self.weak, " weakly, so its stars are from Anderson and Rubin's test")
        yield f"instruments {listed(self.instrumented)}{weakly}"

    @property
    def doubt_on_bands(self) -> str:
        return provided(self.weak, "weak instruments may make them far too narrow")


@dataclass(frozen=True)
class Iv(Model, name="iv"):
    fit_type, takes = IvFit, frozenset({"absorbed", "instrumented"})

    def require_suitable(self, formula: Formula) -> None:
        super().require_suitable(formula)
        if not formula.instrumented:
            raise LeastwiseError(
                'iv needs instruments. Write "y ~ w | x ~ z", where z instruments x; with no w, write 1.'
            )
        suspect = {term[0].columns[0] for term in formula.instrumented if len(term_columns(term)) == 1}
        for term in (*formula.terms, *formula.instruments):
            if term not in formula.instrumented and (shared := suspect & term_columns(term)):
                cause = f"{term_label(term)} is taken as exogenous, and it holds {min(shared)}, which is instrumented."
                raise LeastwiseError(f"{cause} Instrument it too, as in y ~ w | x + x:w ~ z + z:w.")

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        wide, uncentred = widened(formula, frozenset(source.numbers))
        learned = learn(source, wide, mask, eliminate=False, uncentred=uncentred)
        require_enough_rows(learned)
        stages, design = TwoStages(learned.frame, learned.gram, formula), narrowed(learned.frame.design, formula)
        solution = stages.narrow_solution(design)
        regressions = Regressions(stages, learned.frame, learned.nobs, self.sandwich())
        total = float(rounded(total_squares(learned, stages.ordinary, stages.gram)))
        spans_constant = stages.ordinary.spans_constant
        covariance, notes, first_stage, tests = regressions.everything()
        if idle := [learned.frame.design.columns[at].name for at in stages.idle]:
            notes.append(Note(f"Not used as instruments, being determined by the other terms: {listed(idle)}.", True))
        df_resid = learned.nobs - solution.total_rank
        measures = {
            "ssr": stages.rss,
            "sigma": math.sqrt(stages.rss / (df_resid or math.nan)),
            "rsquared": 1 - stages.rss / total,
        }
        measures["df_model"] = len(solution.slopes) if design.absorbs else solution.rank - spans_constant
        measures |= {"rsquared_within": 1 - stages.rss / (stages.matrix[-1, -1] or math.nan)} if design.absorbs else {}
        measures |= dict.fromkeys(("llf", "aic", "bic"), math.nan)
        for name, test in tests.items():
            measures |= {
                name: test.chi_square,
                f"{name}_df": test.df,
                f"{name}_df_resid": test.df_resid,
                f"{name}_p": test.p,
            }
        fit = IvFit.of(
            learned,
            [solution],
            notes,
            model=self,
            covariance=covariance,
            gram=narrowed_gram(stages.gram, learned.frame.design, design),
            measures=measures,
            instrumented=tuple(design.columns[at].name for at in stages.instrumented),
            first_stage=first_stage,
            wide=learned.frame.design,
        )
        if fit.weak and stages.rss:
            suspect = solution.dense_coefficients()[stages.instrumented]
            fit = replace(fit, covariance=regressions.anderson_rubin(covariance, suspect))
            fit = replace(fit, notes=(*fit.notes, Note(fit.instruments_finding.message, True, "instruments")))
        mask = requiring(learned.frame.mask, source, list(term_columns(*formula.instruments)))
        return with_f_test(fit, spans_constant), replace(learned.frame, design=design, mask=mask)


class InstrumentedResult(LikelihoodResult, fit=IvFit):
    """A two-stage least-squares fit. Its `rsquared` can be negative, and it has no likelihood."""

    _fit: IvFit
    sigma, rsquared, rsquared_within, ssr = map(Measure, ("sigma", "rsquared", "rsquared_within", "ssr"))
    fvalue, f_pvalue = Measure("fvalue"), Measure("f_pvalue")

    @property
    def first_stage(self) -> DataFrame:
        """For each instrumented column, the F test of the instruments. `conditional` allows for the other columns."""
        return table(dict(zip(_FIRST_STAGE, self._fit.first_stage.T.copy())), list(self._fit.instrumented))

    def _test(self, name: str, hypothesis: str) -> WaldTest:
        size, df, df_resid, p = (self._fit.measures[name + own] for own in ("", "_df", "_df_resid", "_p"))
        if name == "endogeneity":
            return WaldTest((hypothesis,), size / (df or math.nan), p, int(df), df_resid, "F")
        return WaldTest((hypothesis,), size, p, int(df), df_resid, "chi-square", "robust errors")

    @property
    def endogeneity(self) -> WaldTest:
        """Wu and Hausman's test that ordinary least squares would have served."""
        return self._test("endogeneity", f"{listed(self._fit.instrumented)} exogenous")

    @property
    def overidentification(self) -> WaldTest:
        """Sargan's test that the instruments agree, or Hansen's under robust errors. NaN without a spare one."""
        return self._test("overidentification", "the instruments agree")
