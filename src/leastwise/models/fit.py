"""A fitted model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from leastwise.design.design import Design
from leastwise.design.learn import Learned
from leastwise.design.moments import Gram
from leastwise.errors import Note
from leastwise.models.covariance import Covariance
from leastwise.models.estimates import Estimates
from leastwise.models.families import BINOMIAL, GAUSSIAN, Family
from leastwise.models.rank import aliasing_notes
from leastwise.models.solution import Solution

Model: TypeAlias = Literal["ols", "logit", "bayes"]


@dataclass(frozen=True)
class Options:
    """How a model was asked for, beyond its formula."""

    weights: str | None = None
    cov: str = "classical"
    lags: int | None = None
    cluster: str | None = None
    event: str | None = None
    firth: bool = False
    priors: Mapping[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Fit:
    model: Model
    options: Options
    solution: Solution
    covariance: Covariance
    gram: Gram  # Under the fitted weights.
    nobs: int
    dropped: int
    measures: Mapping[str, float]
    ranges: Mapping[str, tuple[float, float]]
    notes: tuple[Note, ...]
    least_squares: Fit | None = None  # For a Bayesian fit, what the data alone says.

    @staticmethod
    def of(
        model: Model,
        options: Options,
        learned: Learned,
        solution: Solution,
        covariance: Covariance,
        gram: Gram,
        measures: Mapping[str, float],
        notes: Iterable[Note],
    ) -> Fit:
        """With the rows' counts, ranges and notes filled in."""
        nobs, ranges = learned.nobs, learned.ranges
        dropped, notes = learned.frame.source.size - nobs, (*learned.notes, *aliasing_notes(solution), *notes)
        return Fit(model, options, solution, covariance, gram, nobs, dropped, measures, ranges, notes)

    @property
    def data_alone(self) -> Fit:
        """This fit, without any priors."""
        return self.least_squares or self

    @property
    def design(self) -> Design:
        return self.solution.design

    @property
    def binary(self) -> bool:
        return self.model == "logit"

    @property
    def family(self) -> Family:
        return BINOMIAL if self.binary else GAUSSIAN

    @property
    def df_resid(self) -> int:
        return self.nobs - self.solution.total_rank

    @property
    def spans_constant(self) -> bool:
        return self.data_alone.measures["df_model"] < self.solution.total_rank

    @property
    def dispersion(self) -> float:
        return 1.0 if self.binary else self.measures["sigma"] ** 2

    @cached_property
    def coefficients(self) -> Estimates:
        return self.solution.coefficients()
