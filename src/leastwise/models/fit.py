"""A fitted model, and what it says about each fitted row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note, listed
from leastwise.formula import term_label
from leastwise.models.covariance import Covariance
from leastwise.models.estimates import Estimates
from leastwise.models.families import BINOMIAL, GAUSSIAN, Family
from leastwise.models.solution import Solution
from leastwise.numerics.doubledouble import Array, rounded

FULL_LEVERAGE = 1 - 1e-8  # A row above this is fitted exactly whatever its outcome.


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
    model: Literal["ols", "logit", "bayes"]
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

    @property
    def design(self) -> Design:
        return self.solution.design

    @property
    def family(self) -> Family:
        return BINOMIAL if self.model == "logit" else GAUSSIAN

    @property
    def df_resid(self) -> int:
        return self.nobs - self.solution.total_rank

    @property
    def dispersion(self) -> float:
        return 1.0 if self.model == "logit" else self.measures["sigma"] ** 2

    @cached_property
    def coefficients(self) -> Estimates:
        return self.solution.coefficients()


class Observed(NamedTuple):
    """Each row under a solution. Predictor and mean are less the outcome's centre."""

    predictor: Array
    mean: Array
    residual: Array
    score: Array  # The residual times the row's own weight.
    weight: Array | None  # Its own weight times the slope of the mean.
    loading: Array  # On the directions; empty unless leverages were asked for.
    leverage: Array


def observe(rows: Rows, solution: Solution, family: Family, leverages: bool = False) -> Observed:
    table = solution.project(rows, slice(solution.directions.stop if leverages else 1))
    mean, slope = family.respond(table[0])
    residual = rows.outcome - mean
    weight = rows.weights if slope is None else slope if rows.weights is None else slope * rows.weights
    leverage = solution.spread(rows, table[1:]) if leverages else np.zeros(0)
    if leverages and weight is not None:
        leverage *= weight
    score = residual if rows.weights is None else residual * rows.weights
    return Observed(table[0], mean, residual, score, weight, table[1:], leverage)


def require_enough_rows(design: Design, gram: Gram, nobs: int) -> None:
    """Columns of empty cells do not count, since they are simply aliased."""
    if design.terms[design.formula.terms[-1]].stop <= nobs:
        return
    empty = design.to_working(rounded(gram.raw).diagonal()[:, None], absolute=True)[:, 0] == 0
    count = len(design.names) - sum(bool(column.contrasts) for column, zero in zip(design.columns, empty) if zero)
    if count > nobs:
        term, span = max(design.terms.items(), key=lambda item: len(item[1]))
        blame = (
            f" {term_label(term)} alone has {len(span):,}, so it may be an identifier."
            if len(span) > nobs / 2 > 2
            else ""
        )
        raise LeastwiseError(
            f"The model has {count:,} coefficients and there are only {nobs:,} rows.{blame} Use fewer terms, "
            "or more rows."
        )


def aliasing_notes(solution: Solution) -> Iterator[Note]:
    design, aliased = solution.design, np.flatnonzero(~solution.kept)
    if not len(aliased):
        return
    names = [design.columns[at].name for at in aliased]
    size = len(solution.kept)
    null = rounded(solution.working)[:, solution.directions.stop :]
    typical = 1 / np.maximum(np.abs(rounded(solution.working)[:, solution.directions]).max(axis=1, initial=0), 1e-300)
    share = np.abs(null[:size]) * np.where(solution.kept, typical, 0)[:, None]
    partners = [design.columns[at].term for at in np.flatnonzero((share > 1e-7 * share.max(axis=0)).any(axis=1))]
    if solution.by_level is not None and np.abs(solution.by_level[:, solution.directions.stop :]).max() > 1:
        partners.append(design.eliminated_term or ())
    others = [term_label(term) for term in dict.fromkeys(partners) if term]
    cause = f"determined by {listed(others)}" if others else "constant in these rows, or an empty cell"
    yield Note(
        f"{listed(names)} cannot be estimated and {'is' if len(names) == 1 else 'are'} NaN (aliased): "
        f"{'it is' if len(names) == 1 else 'each is'} {cause}. The other coefficients are those of the model without "
        f"{'it' if len(names) == 1 else 'them'}.",
        serious=True,
    )
