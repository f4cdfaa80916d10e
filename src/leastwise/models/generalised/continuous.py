"""The gamma and the Gaussian families, which estimate their own spread."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from leastwise.contract.model import Model
from leastwise.design.learn import Learned
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.families import LINEAR, Distribution
from leastwise.engine.links import Link
from leastwise.errors import ConstantOutcomeError, Note, RowError
from leastwise.models.generalised.glm import Glm, Outcomes
from leastwise.models.generalised.glm_fit import GlmFit
from leastwise.models.ols import Ols
from leastwise.numerics.doubledouble import Array


class Positive(Distribution):
    """The gamma: its standard deviation is in proportion to its mean."""

    support, estimates_dispersion = (0.0, math.inf), True

    def variance(self, mean: Array, rest: Array) -> Array:
        return np.square(mean)

    def variance_slope(self, mean: Array) -> Array:
        return 2 * mean

    def deviance(self, y: Array, mean: Array, rest: Array) -> Array:
        return np.asarray(2 * ((y - mean) / mean - np.log(y / mean)))


@dataclass(frozen=True, kw_only=True)
class GammaFit(GlmFit):
    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "spread", "independence", "influence"

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        """From the gamma with a new row's mean and variance, at the tails that Student's t calls for."""
        mean, error = self.new_row_moments(linked)
        shape = 1 / np.maximum(self.dispersion / self.precision_of(rows) + error / np.square(mean), 1e-30)
        tail = special.ndtr(special.stdtrit(self.df_resid, alpha / 2))
        return special.gammaincinv(shape, tail) * mean / shape, special.gammainccinv(shape, tail) * mean / shape


@dataclass(frozen=True)
class Continuous(Glm):
    def require_varied(self, learned: Learned) -> None:
        label = learned.frame.design.formula.outcome.label
        if (ends := learned.ranges.get(label)) and ends[0] == ends[1]:
            raise ConstantOutcomeError(f"The outcome {label} is constant in the rows used. Check the column.")

    def own_notes(self, fit: GlmFit, outcomes: Outcomes) -> Iterator[Note]:
        if not fit.dispersion > 0:
            yield Note("The fit is perfect, so no error can be estimated and tests have no meaning.", serious=True)


@dataclass(frozen=True)
class Gamma(Continuous, family="gamma"):
    fit_type, distribution = GammaFit, Positive()
    links = ("log", "inverse", "identity")

    def require_possible(self, rows: Rows) -> None:
        if (y := rows.outcome).min() <= 0:
            row, label = int((y <= 0).argmax()), rows.design.formula.outcome.label
            cause = f"{label} is {y[row]:g} at @row, and the gamma family takes only outcomes above 0."
            raise RowError(int(rows.positions[row]), f"{cause} For amounts with zeros, use poisson.")

    def constants(self, rows: Rows, distribution: Distribution, mean: float) -> tuple[float, float]:
        return super().constants(rows, distribution, mean)[0], -float(np.log(rows.outcome) @ rows.row_weights)

    def log_likelihood(self, learned: Learned, deviance: float, saturated: float) -> float:
        """As in R: at the dispersion of the mean deviance."""
        weight = learned.sums.weight
        shape = weight / (deviance or math.nan)
        return float(weight * (shape * math.log(shape) - shape - special.gammaln(shape) - 0.5) + saturated)


@dataclass(frozen=True, kw_only=True)
class GaussianFit(GlmFit):
    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "spread", "normality", "independence", "influence"

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        mean, error = self.new_row_moments(linked)
        reach = self.covariance.critical(alpha) * np.sqrt(self.dispersion / self.precision_of(rows) + error)
        return mean - reach, mean + reach


@dataclass(frozen=True)
class Gaussian(Continuous, family="gaussian"):
    fit_type, distribution = GaussianFit, LINEAR.distribution
    links = ("identity", "log", "inverse")

    @classmethod
    def meant_by(cls, options: dict[str, Any]) -> type[Model]:
        """With its usual link, it is least squares."""
        if options.get("link", "identity") != "identity" or "exposure" in options:
            return cls
        options.pop("link", None)
        return Ols

    def log_likelihood(self, learned: Learned, deviance: float, saturated: float) -> float:
        variance = (deviance or math.nan) / learned.nobs
        return (learned.log_weights - learned.nobs * (math.log(2 * math.pi * variance) + 1)) / 2
