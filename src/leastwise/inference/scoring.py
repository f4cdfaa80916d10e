"""How far predictions are from the outcomes, as sums that merge. Each kind of outcome has its own measures."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.order_statistics import Counted, exact_quantiles
from leastwise.design.rows import Rows
from leastwise.engine.interior import pinball
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally
from leastwise.parallel import merge
from leastwise.sources import Block

_EXACT_AUC_ROWS, _AUC_BINS = 100_000, 1 << 16


@dataclass(frozen=True)
class Scores:
    rows: int
    sums: Array  # Under the weights: 1, and then what the scorer measures.
    ranks: Any = None  # What the AUC needs: the rows themselves, or their totals in bins.

    def __add__(self, other: Scores) -> Scores:
        return Scores(self.rows + other.rows, self.sums + other.sums, merge(self.ranks, other.ranks))

    def ranked(self) -> Array:
        """The distinct log odds that were predicted, in order, and how many events and other rows had each."""
        if not isinstance(self.ranks, list):
            found = np.vstack([np.linspace(-16, 16, _AUC_BINS), self.ranks.totals()])
            return np.asarray(found[:, found[1:].any(axis=0)])
        odds, y, weights = np.hstack(self.ranks)
        distinct, ties = np.unique(odds.round(10), return_inverse=True)
        return np.array([distinct, np.bincount(ties, weights * y), np.bincount(ties, weights * (1 - y))])


@dataclass(frozen=True)
class Scorer(ABC):
    fit: Fit
    scale: Scale
    rows: int  # At most, that it will score.

    @staticmethod
    def of(fit: Fit, scale: Scale = "formula", rows: int | None = None) -> Scorer:
        fit.answers(scale)  # Refuses a scale that it lacks.
        kinds: dict[str, type[Scorer]] = {"amount": _Amounts, "event": _Events, "category": _Categories}
        return (kinds[fit.outcome_kind] if fit.share_below is None else _Percentiles)(
            fit, scale, fit.nobs if rows is None else rows
        )

    def held_out(self, other: Fit, rows: Rows) -> Scores:
        """Of another fit's predictions, for the rows that it can speak for."""
        rows = estimable_rows(other, rows)
        return self._scores(other, rows, other.predictor(rows))

    def of_a_constant(self, frame: ModelFrame) -> dict[str, float]:
        """The measures of predicting these rows' own average, for those that the fit can speak for."""
        fit, answers = self.fit, list(self.fit.answers(self.scale).values())

        def totals(rows: Rows) -> Array:
            rows = estimable_rows(fit, rows)
            return np.asarray(np.array([*(answer.observed(rows) for answer in answers), rows.ones]) @ rows.row_weights)

        *sums, weight = frame.reduce(totals)
        means = np.array(sums) / weight
        return self.measures(frame.reduce(lambda rows: self._constant(estimable_rows(fit, rows), means)))

    @abstractmethod
    def _constant(self, rows: Rows, means: Array) -> Scores: ...

    def left_out(self, rows: Rows) -> Scores:
        """Of each row's prediction from a fit without it."""
        eta = self.fit.observe(rows, leverages=True).left_out
        if np.isnan(eta.sum()):
            rows, eta = rows.take(known := np.flatnonzero(~np.isnan(eta))), eta[known]
        return self._scores(self.fit, rows, eta)

    @abstractmethod
    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores: ...

    @abstractmethod
    def measures(self, scores: Scores) -> dict[str, float]:
        """The first is the one to compare models by."""

    @staticmethod
    def _summed(rows: Rows, *series: Array, ranks: Any = None) -> Scores:
        weights = rows.row_weights
        return Scores(rows.count, np.array([weights.sum(), *(values @ weights for values in series)]), ranks)


def estimable_rows(fit: Fit, rows: Rows) -> Rows:
    known = fit.solution.can_estimate(rows)
    return rows if known.all() else rows.take(np.flatnonzero(known))


class _Amounts(Scorer):
    def _constant(self, rows: Rows, means: Array) -> Scores:
        y = self.fit.answers(self.scale)[""].observed(rows) - means[0]
        return self._summed(rows, np.square(y), np.abs(y), y, np.square(y))

    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores:
        answer, y = fit.answers(self.scale)[""], rows.outcome
        if not answer.is_linear:  # Both are taken from near their middle, which keeps the digits of their spread.
            centre = np.full(1, rows.design.outcome_centre)
            origin = answer.link.respond(centre)[0] if centre else fit.measures.get("outcome_mean", 0.0)
            y, eta = answer.observed(rows) - origin, answer.link.respond(eta + centre)[0] - origin
        return self._summed(rows, np.square(y - eta), np.abs(y - eta), y, np.square(y))

    def measures(self, scores: Scores) -> dict[str, float]:
        squares, loss, first, second = (scores.sums[1:] / scores.sums[0]).tolist()
        rsquared = 1 - squares / spread if (spread := second - first * first) > 0 else math.nan
        return {"rmse": math.sqrt(squares), "mae": loss, "rsquared": rsquared}


class _Percentiles(Scorer):
    def of_a_constant(self, frame: ModelFrame) -> dict[str, float]:
        """Their own quantile, that is."""
        fit, answer, read = self.fit, self.fit.answers(self.scale)[""], frame.reader

        def outcomes(block: Block) -> Counted:
            rows = estimable_rows(fit, read(block))
            return answer.observed(rows), rows.weights

        level = exact_quantiles(frame, outcomes, [fit.share_below or 0.5])
        return self.measures(frame.reduce(lambda rows: self._constant(estimable_rows(fit, rows), level)))

    def _constant(self, rows: Rows, means: Array) -> Scores:
        return self._of_errors(rows, self.fit.answers(self.scale)[""].observed(rows) - means[0])

    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores:
        answer = fit.answers(self.scale)[""]
        return self._of_errors(rows, answer.observed(rows) - answer.link.respond(eta + rows.design.outcome_centre)[0])

    def _of_errors(self, rows: Rows, errors: Array) -> Scores:
        return self._summed(
            rows, pinball(errors, self.fit.share_below or 0.5), (1 - np.sign(errors)) / 2, np.abs(errors)
        )

    def measures(self, scores: Scores) -> dict[str, float]:
        return dict(zip(("pinball", "below", "mae"), (scores.sums[1:] / scores.sums[0]).tolist()))


class _Events(Scorer):
    """A proportion counts as the events and non-events that it is made of."""

    def _constant(self, rows: Rows, means: Array) -> Scores:
        return self._of_chances(rows, means[0] * rows.ones, (1 - means[0]) * rows.ones)

    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores:
        link = fit.answers()[""].link
        return self._of_chances(rows, chance := link.respond(eta)[0], link.rest(eta, chance))

    def _of_chances(self, rows: Rows, chance: Array, rest: Array) -> Scores:
        y, weights, chance, rest = rows.outcome, rows.row_weights, chance.clip(1e-300, 1), rest.clip(1e-300, 1)
        logs, rests = np.log(chance), np.log(rest)
        odds = logs - rests
        if self.rows <= _EXACT_AUC_ROWS:
            ranks: Any = [np.array([odds, y, weights])]
        else:
            bins = ((odds.clip(-16, 16) + 16) * ((_AUC_BINS - 1) / 32)).astype(np.intp)
            ranks = Tally.of(bins, [weights * y, weights * (1 - y)], _AUC_BINS)
        return self._summed(rows, -y * logs - (1 - y) * rests, y * rest**2 + (1 - y) * chance**2, ranks=ranks)

    def measures(self, scores: Scores) -> dict[str, float]:
        own = dict(zip(("log_loss", "brier"), (scores.sums[1:] / scores.sums[0]).tolist()))
        return own | {"auc": area_under(scores.ranked())}


def area_under(ranked: Array) -> float:
    _, events, others = ranked
    pairs = float(events.sum() * others.sum())
    return float(events @ (others.cumsum() - others / 2)) / pairs if pairs else math.nan


class _Categories(Scorer):
    def _constant(self, rows: Rows, means: Array) -> Scores:
        return self._of_chances(rows, np.outer(means, rows.ones))

    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores:
        return self._of_chances(rows, np.array(list(fit.predictions(rows).values())))

    def _of_chances(self, rows: Rows, chances: Array) -> Scores:
        own = rows.outcome.astype(np.intp)
        chance = chances[own, np.arange(rows.size)]
        brier = np.square(chances).sum(axis=0) - 2 * chance + 1
        return self._summed(rows, -np.log(np.maximum(chance, 1e-300)), brier, 1.0 * (chances.argmax(axis=0) == own))

    def measures(self, scores: Scores) -> dict[str, float]:
        return dict(zip(("log_loss", "brier", "accuracy"), (scores.sums[1:] / scores.sums[0]).tolist()))
