"""What a fit predicts for a row, as a function of its linear predictors, with the derivatives that errors need."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.links import IDENTITY, LOGIT, Link
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array

LOG_RATES = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}
UNDOABLE = (*LOG_RATES, "sqrt")


@dataclass(frozen=True)
class Answer(ABC):
    solutions: tuple[Solution, ...]  # The linear predictors that it depends on.
    link: Link  # The scale on which a row's interval is symmetric.
    bounded: Link | None = None  # The same for an average, if it must stay within bounds.
    draws: Array | None = None  # Raw columns by draws of the coefficients, if the answer is averaged over those.

    @property
    def is_linear(self) -> bool:
        return False

    @abstractmethod
    def respond(self, etas: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        """The answer, and its slope in each predictor."""

    @abstractmethod
    def bend(self, etas: Sequence[Array], moves: Sequence[Array]) -> Sequence[Array]:
        """How fast each slope changes as the predictors move at these rates."""

    @abstractmethod
    def linked(self, rows: Rows) -> Estimates:
        """Each row's answer on the scale of `link`."""

    @abstractmethod
    def observed(self, rows: Rows) -> Array:
        """The fitted rows' own outcomes, on the answer's scale."""

    def predictors(self, rows: Rows) -> list[Array]:
        return [solution.predictor(rows) + rows.design.outcome_centre for solution in self.solutions]

    def moves(self, rows: Rows, derivative: Rows) -> list[Array]:
        """The slope of each predictor, given that of the rows' columns."""
        return [solution.predictor(derivative) for solution in self.solutions]

    def __call__(self, rows: Rows) -> Array:
        return self.respond(self.predictors(rows))[0] if self.draws is None else self.over_draws(rows, np.mean)

    def over_draws(self, rows: Rows, summarise: Callable[..., Array]) -> Array:
        assert self.draws is not None
        parts = (rows.take(slice(at, at + 256)).times(self.draws) for at in range(0, max(rows.size, 1), 256))
        return np.concatenate([summarise(self.link.respond(eta)[0], axis=0) for eta in parts])


@dataclass(frozen=True)
class Through(Answer):
    """One linear predictor through a link."""

    @staticmethod
    def linear(solution: Solution) -> Through:
        return Through((solution,), IDENTITY)

    @property
    def is_linear(self) -> bool:
        return self.link.name == "identity"

    def respond(self, etas: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        mean, slope = self.link.respond(etas[0])
        return mean, [slope]

    def bend(self, etas: Sequence[Array], moves: Sequence[Array]) -> Sequence[Array]:
        mean, slope = self.link.respond(etas[0])
        return [moves[0] * slope * self.link.curvature(etas[0], mean)]

    def linked(self, rows: Rows) -> Estimates:
        return self.solutions[0].at_rows(rows)

    def observed(self, rows: Rows) -> Array:
        outcome = rows.outcome + rows.design.outcome_centre
        return self.link.unsmeared.respond(outcome)[0] if isinstance(self.link, Undo) else outcome


@dataclass(frozen=True)
class Share(Answer):
    """The probability of one of several outcomes. A model gives `respond` and `bend`."""

    link: Link = LOGIT
    bounded: Link | None = LOGIT
    outcome: int = 0

    def linked(self, rows: Rows) -> Estimates:
        share, slopes = self.respond(self.predictors(rows))
        share = share.clip(1e-300, 1 - 1e-16)
        odds, rate = LOGIT.of(share), 1 / (share * (1 - share))
        parts = [solution.at_rows(rows).through(odds, slope * rate) for solution, slope in zip(self.solutions, slopes)]
        null = np.abs([part.null for part in parts]).max(axis=0)
        return Estimates(odds, reduce(add, (part.gradient for part in parts)), null)

    def observed(self, rows: Rows) -> Array:
        return np.asarray(1.0 * (rows.outcome == self.outcome))


class Undo(Link):
    """Undoes a log or a square root. It keeps the order of values, so it carries a median, not a mean, across.

    A mean takes the `smear` too: the mean of e to a log's errors, or the mean square of a root's.
    See Duan (1983), JASA 78.
    """

    name = "median"

    def __init__(self, kind: str, smear: float | None = None) -> None:
        self.kind, self.smear = kind, float(kind != "sqrt") if smear is None else smear

    @property
    def unsmeared(self) -> Link:
        return Undo(self.kind)

    def of(self, mean: Array) -> Array:
        return np.asarray(getattr(np, self.kind)(mean))

    def respond(self, eta: Array) -> tuple[Array, Array]:
        if self.kind == "sqrt":
            root = np.maximum(eta, 0)
            return root * root + self.smear, 2 * root
        with np.errstate(over="ignore"):
            value = np.exp(eta * LOG_RATES[self.kind]) * self.smear
        return value - (self.kind == "log1p"), value * LOG_RATES[self.kind]

    def curvature(self, eta: Array, mean: Array) -> Array:
        return (
            np.maximum(mean - self.smear, 1e-300) ** -0.5
            if self.kind == "sqrt"
            else np.full(len(mean), LOG_RATES[self.kind])
        )


class LogOf(Link):
    """The log of another link's mean, whose slope in the log of a predictor is an elasticity."""

    name = "log of the mean"

    def __init__(self, inner: Link) -> None:
        self.inner = inner

    def of(self, mean: Array) -> Array:
        return self.inner.of(np.exp(mean))

    def respond(self, eta: Array) -> tuple[Array, Array]:
        mean, slope = self.inner.respond(eta)
        if (mean <= 0).any():
            raise LeastwiseError("An elasticity needs predictions above 0, and some are not. Model the outcome's log.")
        return np.log(mean), slope / mean

    def curvature(self, eta: Array, mean: Array) -> Array:
        mean, slope = self.inner.respond(eta)
        return np.asarray(self.inner.curvature(eta, mean) - slope / mean)
