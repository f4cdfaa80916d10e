"""The three kinds of result. Each has only the methods that mean something for its model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.api.labelled import pandas, per_row, table
from leastwise.api.result import Measure, Result
from leastwise.diagnostics.influence import influence
from leastwise.errors import LeastwiseError, announce, require_choice
from leastwise.inference.adjustment import split_change
from leastwise.inference.anova import anova
from leastwise.inference.hypotheses import WaldTest, probability, wald_test
from leastwise.inference.profile import profile_intervals
from leastwise.inference.validation import LinearValidation, LogisticValidation, cross_validate
from leastwise.models.posterior import Posterior
from leastwise.numerics.doubledouble import Array
from leastwise.present.steps import steps
from leastwise.present.text import Shown
from leastwise.wording import printable

if TYPE_CHECKING:
    from pandas import DataFrame, Series


@dataclass(frozen=True, repr=False)
class Adjustment:
    """A coefficient alone and in the model, and each other term's share of crude minus adjusted."""

    name: str
    crude: float
    adjusted: float
    shares: DataFrame
    estimates: DataFrame  # The crude and the adjusted coefficient, with their errors.

    def __repr__(self) -> str:
        return (
            f"{printable(self.name)}: crude {self.crude:.6g}, adjusted {self.adjusted:.6g}. "
            f"Shares of the difference:\n{self.shares.rename(index=printable)}"
        )


class _LikelihoodResult(Result):
    llf, aic, bic, df_model = Measure("llf"), Measure("aic"), Measure("bic"), Measure("df_model")

    @property
    def tvalues(self) -> Series:
        """Each coefficient over its standard error."""
        return self._series(self._fit.covariance.table(self._fit.coefficients, 0.05)["statistic"])

    @property
    def pvalues(self) -> Series:
        """Two-sided p-values for each coefficient being zero."""
        return self._series(self._fit.covariance.table(self._fit.coefficients, 0.05)["p"])

    def anova(self, type: int = 2) -> DataFrame:
        """Test each term: after those before it (type 1), those that do not hold it (2), or all the others (3)."""
        labels, columns = anova(self._fit, lambda: self._frame, type)
        return table(columns, labels)

    def test(self, *hypotheses: str) -> WaldTest:
        """A joint Wald test of statements such as "x1 = 2 * x2"."""
        return wald_test(self._fit, hypotheses)

    def influence(self) -> DataFrame:
        """Each row's leverage, externally studentized residual and Cook's distance."""
        names = ["leverage", "studentized", "cooks"]
        return per_row(self._frame, partial(influence, self._fit), names, self._fit.solution.rank)

    def _validated(self, folds: int | str, seed: int, scale: str) -> Any:
        found = cross_validate(self._fit, self._frame, folds, seed, scale)
        announce(found.notes)
        return found


class LinearResult(_LikelihoodResult):
    """A least-squares fit. `sigma` is the residual standard deviation; the other figures are as in statsmodels."""

    sigma, rsquared, rsquared_adj = Measure("sigma"), Measure("rsquared"), Measure("rsquared_adj")
    fvalue, f_pvalue, ssr, ess = Measure("fvalue"), Measure("f_pvalue"), Measure("ssr"), Measure("ess")

    def cross_validate(self, folds: int | str = 10, seed: int = 0, *, scale: str = "formula") -> LinearValidation:
        """The errors on rows held out. `folds` is a count, "loo", or a column of labels."""
        found: LinearValidation = self._validated(folds, seed, scale)
        return found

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


class LogisticResult(_LikelihoodResult):
    """A logistic fit. `prsquared` is McFadden's; `llr` compares it with the model of no predictors."""

    deviance, null_deviance, llnull = Measure("deviance"), Measure("null_deviance"), Measure("llnull")
    prsquared, llr, llr_pvalue = Measure("prsquared"), Measure("llr"), Measure("llr_pvalue")

    @property
    def event(self) -> str:
        """The value of the outcome whose probability is modelled."""
        return str(self._fit.options.event)

    def _ends(self, alpha: float, method: str) -> tuple[Array, Array]:
        require_choice("method", method, ("wald", "profile"))
        if method == "wald":
            return self._fit.covariance.interval(self._fit.coefficients, alpha)
        return profile_intervals(self._fit, self._frame, alpha)

    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> DataFrame:
        """The coefficients' intervals, by Wald's method or the profile likelihood, in columns 0 and 1."""
        return self._intervals(self._ends(alpha, method))

    def odds_ratios(self, alpha: float = 0.05, method: str = "wald") -> DataFrame:
        """The coefficients and their intervals as odds ratios. The tests are those of the coefficients."""
        found = self._fit.covariance.table(self._fit.coefficients, alpha)
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp([found["estimate"], *self._ends(alpha, method)])
        return self._table(found | {"estimate": ratio, "se": found["se"] * ratio, "ci_lower": lower, "ci_upper": upper})

    def cross_validate(self, folds: int | str = 10, seed: int = 0) -> LogisticValidation:
        """Log loss, Brier score and AUC on rows held out. `folds` is a count, "loo", or a column of labels."""
        found: LogisticValidation = self._validated(folds, seed, "formula")
        return found


class BayesianResult(Result):
    """A Bayesian linear fit. `params`, `bse` and `conf_int()` are the posterior's mean, spread and interval."""

    sigma, rsquared = Measure("sigma"), Measure("rsquared")

    @property
    def _posterior(self) -> Posterior:
        assert isinstance(self._fit.covariance, Posterior)
        return self._fit.covariance

    @property
    def priors(self) -> DataFrame:
        """The mean and standard deviation that the priors give each coefficient."""
        return self._table(dict(zip(("mean", "sd"), self._posterior.priors.copy())))

    def probability(self, statement: str) -> float:
        """The posterior probability of a statement such as "x > 0", "a > 2 * b" or "0 < x < 1"."""
        return probability(self._fit, self._posterior, statement)

    def draws(self, n: int, seed: int = 0) -> DataFrame:
        """Independent draws from the posterior: a column for each coefficient, and one for sigma."""
        if not all(isinstance(value, int | np.integer) and value >= 0 for value in (n, seed)):
            raise LeastwiseError(f"n and seed must be whole numbers, 0 or more, not {n!r} and {seed!r}.")
        values, sigmas = self._posterior.draws(self._fit.coefficients, n, seed)
        names = self._fit.design.names
        return pandas().DataFrame(
            np.column_stack([values, sigmas]), columns=[*names, "(sigma)" if "sigma" in names else "sigma"]
        )


RESULTS: dict[str, type[Result]] = {"ols": LinearResult, "logit": LogisticResult, "bayes": BayesianResult}
