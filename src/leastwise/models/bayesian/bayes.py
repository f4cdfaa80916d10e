"""Bayesian linear regression. Given sigma the posterior is normal, so a quadrature over sigma gives it whole."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import special

from leastwise.contract.fit import Fit
from leastwise.contract.model import Fitted
from leastwise.design.learn import Learned, learn
from leastwise.design.masking import Mask
from leastwise.errors import LeastwiseError, Note, require_seed
from leastwise.formula import Formula, coefficient_position
from leastwise.inference.hypotheses import probability
from leastwise.models.bayesian.priors import DEFAULT_WIDTH, Priors, implied_priors, priors_for
from leastwise.models.generalised.by_family import ByFamily
from leastwise.models.ols import SATURATED, LinearFit, Ols
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.present.text import figure, with_unit
from leastwise.results.frames import pandas
from leastwise.results.result import Measure, Result
from leastwise.sources import Source
from leastwise.uncertainty.posterior import Posterior
from leastwise.uncertainty.sampled import Sampled
from leastwise.wording import listed

if TYPE_CHECKING:
    from pandas import DataFrame

_NODES = 65  # At least.
_CONFLICT = 2.576  # Standard deviations between a prior and the data: the two-sided 1% point.


@dataclass(frozen=True)
class Normal:
    """A normal prior for a coefficient, in the coefficient's own units."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        finite = all(isinstance(value, numbers.Real) and abs(value) < 1e150 for value in (self.mean, self.sd))
        if not (finite and self.sd > 1e-150):
            raise LeastwiseError(
                f"A prior needs a finite mean and a positive, finite sd, not {self.mean!r} and {self.sd!r}."
            )

    def __iter__(self) -> Iterator[float]:
        return iter((float(self.mean), float(self.sd)))


@dataclass(frozen=True, kw_only=True)
class WithPriors(Fit):
    """What every Bayesian fit says and draws."""

    model: Bayes
    covariance: Posterior | Sampled

    def given_priors(self) -> Iterator[str]:
        for name, (mean, sd) in self.model.priors.items():
            yield f"The prior for {name} was normal with mean {mean:g} and standard deviation {sd:g}."

    def remarks(self) -> Iterator[str]:
        yield "gives posterior means and standard deviations"
        yield from super().remarks()

    def beside(self, at: int) -> dict[str, tuple[float, float]]:
        found, alone = {"prior (sd)": tuple(self.covariance.priors[:, at])}, self.data_alone.coefficients[[at]]
        if self.data_alone is not self and not self.effect_scale.ratio:  # There is no room beside a column of ratios.
            found["data alone (se)"] = alone.known[0], self.data_alone.covariance.se(alone)[0]
        return found

    @property
    def own_plots(self) -> Mapping[str, Callable[[Any], Any]]:
        from leastwise.models.bayesian.prior_plot import posterior

        return {"posterior": lambda subject: posterior(subject, self.covariance, self.model.priors)}


@dataclass(frozen=True, kw_only=True)
class BayesFit(WithPriors, LinearFit):
    capabilities = frozenset({"intervals for a new row"})

    covariance: Posterior
    least_squares: LinearFit

    @property
    def data_alone(self) -> Fit:
        return self.least_squares

    @property
    def title(self) -> str:
        return "Bayesian linear regression"

    def method(self) -> str:
        return "Bayes' rule with normal errors, computing the posterior by quadrature"

    def method_details(self) -> Iterator[str]:
        yield from self.given_priors()
        yield (
            f"{'Other slopes' if self.model.priors else 'Slopes'} had normal priors with mean 0 and standard "
            f"deviation {DEFAULT_WIDTH} sd(y)/sd(x), and sigma an exponential prior with mean sd(y)."
        )

    def measure_lines(self, unit: str) -> Iterator[str]:
        m = self.measures
        sigma, doubt = with_unit(figure(m["sigma"], None, 4), unit), figure(m["sigma_sd"], None, 2)
        yield f"R² {m['rsquared']:.4f}; residual standard deviation {sigma} (posterior sd {doubt})"


@dataclass(frozen=True)
class Bayes(ByFamily):
    call = "bayes"
    fit_type: ClassVar[type[Fit]] = BayesFit
    refuses = dict.fromkeys(
        ("weights", "survey_weights", "cov", "lags", "cluster"),
        "Its posterior assumes equal, independent errors: use ols.",
    )
    advice = Ols.advice | {
        "spread": 'The posterior assumes one spread: compare with ols and cov="HC3".',
        "independence": 'The posterior assumes independent errors: compare with ols and cov="HAC".',
    }

    priors: Mapping[str, Any] = field(default_factory=dict)  # `Normal`s; once fitted, their means and spreads.
    seed: int = 0  # The gaussian family's posterior is exact, and needs none.

    def validate(self) -> None:
        super().validate()
        require_seed(self.seed)
        if not isinstance(self.priors, Mapping) or not all(isinstance(prior, Normal) for prior in self.priors.values()):
            raise LeastwiseError('priors maps coefficient names to priors, as in priors={"x": lw.Normal(0, 1)}.')

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        learned = learn(source, formula, mask, eliminate=False)
        data_alone = Ols(freq_weights=self.freq_weights).solved(learned)
        return _updated(data_alone, learned, self.with_named_priors(data_alone.design.names)), learned.frame

    def with_named_priors(self, names: Sequence[str]) -> Self:
        priors = {names[coefficient_position(name, names)]: tuple(prior) for name, prior in self.priors.items()}
        return replace(self, priors=priors)


def _updated(data_alone: LinearFit, learned: Learned, model: Bayes) -> BayesFit:
    rss = data_alone.measures["ssr"]
    if not rss and data_alone.df_resid:
        raise LeastwiseError(
            "The fit is perfect, so sigma has no proper posterior. Remove the term that restates the outcome."
        )
    design, raw, nobs = data_alone.design, rounded(data_alone.gram.raw), data_alone.nobs
    one, y = design.structure.one, design.structure.outcome
    if not (spread := math.sqrt(max(raw[y, y] - raw[one, y] ** 2 / nobs, 0) / (nobs - 1))):
        raise LeastwiseError("The outcome is constant, and the default priors are set by its spread. Check the column.")
    learned, middle = replace(learned, gram=data_alone.gram), design.outcome_centre + raw[one, y] / nobs
    priors = priors_for(data_alone.solution, learned, model.priors, middle, spread)
    posterior, shift = _posterior(data_alone, priors)
    sigma = float(posterior.masses @ posterior.sigmas)
    measures = {
        "sigma": sigma,
        "sigma_sd": math.sqrt(posterior.masses @ np.square(posterior.sigmas - sigma)),
        "rsquared": 1 - (rss + float(shift @ shift)) / (rss + data_alone.measures["ess"]),
    }
    changes: dict[str, Any] = {
        "model": model,
        "solutions": (data_alone.solution.moved(shift),),
        "covariance": replace(posterior, priors=implied_priors(data_alone.solution, priors, model.priors)),
        "measures": measures,
        "notes": (*(note for note in data_alone.notes if note is not SATURATED), *conflicts(data_alone, priors)),
    }
    return BayesFit(
        **{own.name: getattr(data_alone, own.name) for own in fields(Fit)} | changes, least_squares=data_alone
    )


def _posterior(fit: Fit, priors: Priors) -> tuple[Posterior, Array]:
    """The posterior around its mean, and how far along the directions that mean lies from least squares."""
    rss, scale = fit.measures["ssr"], priors.unit
    # In units of the prior's standard deviations, and turned so that both prior and likelihood are diagonal.
    left, sharpness, axes = np.linalg.svd(priors.quantities.gradient / priors.spreads[:, None])
    gap = left.T @ ((priors.means - priors.quantities.value) / priors.spreads)

    def log_density(log_sigma: Array) -> Array:
        variance = np.exp(2 * log_sigma)
        total = 1 + np.multiply.outer(variance, np.square(sharpness))
        evidence = (np.log(total) + np.square(gap) / total).sum(axis=1) + rss / variance
        return np.asarray((1 - fit.df_resid) * log_sigma - evidence / 2 - np.exp(log_sigma) / scale)

    lowest = math.log(rss / fit.nobs) / 2 - 3 if rss else math.log(scale) - 30
    nodes = _quadrature(log_density, lowest, math.log(scale) + 30)
    masses, sigmas = special.softmax(log_density(nodes)), np.exp(nodes)
    variances = np.square(sigmas)[:, None] / (1 + np.square(np.multiply.outer(sigmas, sharpness)))
    shifts = variances * sharpness * gap
    shift = masses @ shifts
    offsets = shifts - shift
    covariance = axes.T @ (np.diag(masses @ variances) + (offsets.T * masses) @ offsets) @ axes
    posterior = Posterior(
        "posterior",
        math.inf,
        covariance,
        axes=axes.T,
        masses=masses,
        sigmas=sigmas,
        offsets=offsets,
        variances=variances,
    )
    return posterior, axes.T @ shift


def conflicts(fit: Fit, priors: Priors) -> Iterator[Note]:
    spreads = np.hypot(priors.spreads, fit.covariance.se(priors.quantities))
    far = np.abs(priors.means - priors.quantities.value) > _CONFLICT * spreads
    if names := np.array(fit.design.names)[fit.solution.kept][far].tolist():
        yield Note(
            f"The prior and the data conflict over {listed(names)}: the posterior is a compromise that neither "
            "supports. Check the prior's units, or widen it.",
            serious=True,
        )


def _quadrature(log_density: Callable[[Array], Array], low: float, high: float) -> Array:
    """Evenly spaced nodes over all the mass. For a smooth density the plain sum then converges very fast."""
    for _ in range(12):
        grid = np.linspace(low, high, 257)
        heights = log_density(grid)
        inside = np.flatnonzero(heights > heights.max() - 32)
        low, high = grid[max(inside[0] - 1, 0)], grid[min(inside[-1] + 1, 256)]
        if inside[-1] - inside[0] > 128:
            break
    # A prior in conflict with the data can make two narrow peaks far apart, so the sharpest bend sets the spacing.
    bend = np.abs(np.diff(heights, 2))[(heights > heights.max() - 12)[1:-1]].max(initial=0) / (grid[1] - grid[0]) ** 2
    nodes = np.linspace(low, high, int(np.clip((high - low) * math.sqrt(bend) * 1.5, _NODES, 20_000)))
    heights = log_density(nodes)
    return np.asarray(nodes[heights > heights.max() - 40])


class BayesianResult(Result, fit=WithPriors):
    """A Bayesian fit. `params`, `bse` and `conf_int()` are the posterior's mean, spread and interval."""

    _fit: WithPriors
    sigma, rsquared = Measure("sigma"), Measure("rsquared")

    @property
    def priors(self) -> DataFrame:
        """The mean and standard deviation that the priors give each coefficient."""
        return self._table(dict(zip(("mean", "sd"), self._fit.covariance.priors.copy())))

    def probability(self, statement: str) -> float:
        """The posterior probability of a statement such as "x > 0", "a > 2 * b" or "0 < x < 1"."""
        return probability(self._fit, statement)

    def draws(self, n: int, seed: int = 0) -> DataFrame:
        """Independent draws from the posterior: a column for each coefficient, and for an amount one for sigma."""
        if not all(isinstance(value, int | np.integer) and value >= 0 for value in (n, seed)):
            raise LeastwiseError(f"n and seed must be whole numbers, 0 or more, not {n!r} and {seed!r}.")
        values, names = self._fit.covariance.draws(self._fit.coefficients, n, seed), self._fit.design.names
        return pandas().DataFrame(
            values, columns=[*names, "(sigma)" if "sigma" in names else "sigma"][: values.shape[1]]
        )
