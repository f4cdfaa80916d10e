"""How far predictions are from the outcomes, as sums that merge. Each kind of outcome has its own measures."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.design.rows import Rows
from leastwise.engine.interior import pinball
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally
from leastwise.parallel import merge

_EXACT_AUC_ROWS, _AUC_BINS = 100_000, 1 << 16


@dataclass(frozen=True)
class Scores:
    rows: int
    sums: Array  # Under the weights: 1, and then what the scorer measures.
    ranks: Any = None  # What the AUC needs: the rows themselves, or their totals in bins.

    def __add__(self, other: Scores) -> Scores:
        return Scores(self.rows + other.rows, self.sums + other.sums, merge(self.ranks, other.ranks))


@dataclass(frozen=True)
class Scorer(ABC):
    fit: Fit
    scale: Scale

    @staticmethod
    def of(fit: Fit, scale: Scale = "formula") -> Scorer:
        fit.answers(scale)  # Refuses a scale that it lacks.
        kinds: dict[str, type[Scorer]] = {"amount": _Amounts, "event": _Events, "category": _Categories}
        return (kinds[fit.outcome_kind] if fit.share_below is None else _Percentiles)(fit, scale)

    def held_out(self, other: Fit, rows: Rows) -> Scores:
        """Of another fit's predictions, for the rows that it can speak for."""
        known = other.solution.can_estimate(rows)
        rows = rows if known.all() else rows.take(np.flatnonzero(known))
        return self._scores(other, rows, other.predictor(rows))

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


class _Amounts(Scorer):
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
    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores:
        answer = fit.answers(self.scale)[""]
        errors = answer.observed(rows) - answer.link.respond(eta + rows.design.outcome_centre)[0]
        return self._summed(rows, pinball(errors, fit.share_below or 0.5), (1 - np.sign(errors)) / 2, np.abs(errors))

    def measures(self, scores: Scores) -> dict[str, float]:
        return dict(zip(("pinball", "below", "mae"), (scores.sums[1:] / scores.sums[0]).tolist()))


class _Events(Scorer):
    """A proportion counts as the events and non-events that it is made of."""

    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores:
        link, y, weights = fit.answers()[""].link, rows.outcome, rows.row_weights
        chance = link.respond(eta)[0]
        chance, rest = (share.clip(1e-300, 1) for share in (chance, link.rest(eta, chance)))
        logs, rests = np.log(chance), np.log(rest)
        odds = logs - rests
        if self.fit.nobs <= _EXACT_AUC_ROWS:
            ranks: Any = [np.array([odds, y, weights])]
        else:
            bins = ((odds.clip(-16, 16) + 16) * ((_AUC_BINS - 1) / 32)).astype(np.intp)
            ranks = Tally.of(bins, [weights * y, weights * (1 - y)], _AUC_BINS)
        return self._summed(rows, -y * logs - (1 - y) * rests, y * rest**2 + (1 - y) * chance**2, ranks=ranks)

    def measures(self, scores: Scores) -> dict[str, float]:
        if isinstance(scores.ranks, list):
            odds, y, weights = np.hstack(scores.ranks)
            ties = np.unique(odds.round(10), return_inverse=True)[1]
            events, others = np.bincount(ties, weights * y), np.bincount(ties, weights * (1 - y))
        else:
            events, others = scores.ranks.totals()
        pairs = float(events.sum() * others.sum())
        auc = float(events @ (others.cumsum() - others / 2)) / pairs if pairs else math.nan
        return dict(zip(("log_loss", "brier"), (scores.sums[1:] / scores.sums[0]).tolist())) | {"auc": auc}


class _Categories(Scorer):
    def _scores(self, fit: Fit, rows: Rows, eta: Array) -> Scores:
        chances, own = np.array(list(fit.predictions(rows).values())), rows.outcome.astype(np.intp)
        chance = chances[own, np.arange(rows.size)]
        brier = np.square(chances).sum(axis=0) - 2 * chance + 1
        return self._summed(rows, -np.log(np.maximum(chance, 1e-300)), brier, 1.0 * (chances.argmax(axis=0) == own))

    def measures(self, scores: Scores) -> dict[str, float]:
        return dict(zip(("log_loss", "brier", "accuracy"), (scores.sums[1:] / scores.sums[0]).tolist()))
