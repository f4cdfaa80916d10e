"""A fitted model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from leastwise.design.design import Design
from leastwise.design.learn import Learned
from leastwise.design.moments import Gram
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Term, term_label
from leastwise.models.covariance import Covariance
from leastwise.models.estimates import Estimates
from leastwise.models.families import BINOMIAL, GAUSSIAN, Family
from leastwise.models.solution import Solution
from leastwise.numerics.doubledouble import rounded
from leastwise.wording import listed, provided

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
        dropped, notes = learned.frame.source.size - nobs, (*learned.notes, *_aliasing_notes(solution), *notes)
        return Fit(model, options, solution, covariance, gram, nobs, dropped, measures, ranges, notes)

    @property
    def data_alone(self) -> Fit:
        """This fit, without any priors."""
        return self.least_squares or self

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
    def spans_constant(self) -> bool:
        return self.data_alone.measures["df_model"] < self.solution.total_rank

    @property
    def dispersion(self) -> float:
        return 1.0 if self.model == "logit" else self.measures["sigma"] ** 2

    @cached_property
    def coefficients(self) -> Estimates:
        return self.solution.coefficients()


def require_enough_rows(learned: Learned) -> None:
    """Columns of empty cells do not count, since they are simply aliased."""
    design, nobs = learned.frame.design, learned.nobs
    if design.terms[design.formula.terms[-1]].stop <= nobs:
        return
    squares = design.column_squares(learned.gram.raw)
    empty = sum(bool(column.contrasts) for column, square in zip(design.columns, squares) if not square)
    if (count := len(design.names) - empty) > nobs:
        term, span = max(design.terms.items(), key=lambda item: len(item[1]))
        blame = f" {term_label(term)} alone has {len(span):,}, so it may be an identifier."
        raise LeastwiseError(
            f"The model has {count:,} coefficients and there are only {nobs:,} rows."
            f"{provided(len(span) > nobs / 2 > 2, blame)} Use fewer terms, or more rows."
        )


def _aliasing_notes(solution: Solution) -> Iterator[Note]:
    if solution.kept.all():
        return
    names = [solution.design.columns[at].name for at in np.flatnonzero(~solution.kept)]
    others = [term_label(term) for term in _determining_terms(solution) if term]
    cause = f"determined by {listed(others)}" if others else "constant in these rows, or an empty cell"
    are, each, them = ("is", "it", "it") if len(names) == 1 else ("are", "each", "them")
    yield Note(
        f"{listed(names)} cannot be estimated and {are} NaN (aliased): {each} is {cause}. "
        f"The other coefficients are those of the model without {them}.",
        serious=True,
    )


def _determining_terms(solution: Solution) -> list[Term | None]:
    """Those that have a real part in some aliased direction."""
    typical = 1 / np.maximum(np.abs(solution.root).max(axis=1, initial=0), 1e-300)
    share = np.abs(rounded(solution.working)[:, solution.aliases]) * np.where(solution.kept, typical, 0)[:, None]
    involved = np.flatnonzero((share > 1e-7 * share.max(axis=0)).any(axis=1))
    terms: list[Term | None] = [solution.design.columns[at].term for at in involved]
    if solution.by_level is not None and np.abs(solution.by_level[:, solution.aliases]).max() > 1:
        terms.append(solution.design.eliminated_term)
    return list(dict.fromkeys(terms))
