"""How far predictions are from the outcomes, as sums that merge."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.rows import Rows
from leastwise.models.families import Family
from leastwise.models.fit import Fit
from leastwise.models.observed import observe
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally
from leastwise.sources.parallel import merge

_EXACT_AUC_ROWS, _AUC_BINS = 100_000, 1 << 16


@dataclass(frozen=True)
class Scores:
    sums: Array  # The rows; then under the weights: 1, the squared error, the loss, the outcome and its square.
    ranks: Any  # What the AUC needs: the rows themselves, or their totals in bins.

    def __add__(self, other: Scores) -> Scores:
        return Scores(self.sums + other.sums, merge(self.ranks, other.ranks))

    @property
    def rows(self) -> int:
        return int(self.sums[0])


class Scorer:
    """Sums up how far linear predictors are from the outcomes, on the scale of `family`."""

    def __init__(self, fit: Fit, family: Family) -> None:
        self.solution, self.fitted, self.family = fit.solution, fit.family, family
        self.binary, self.exact = fit.binary, fit.nobs <= _EXACT_AUC_ROWS

    def __call__(self, rows: Rows, eta: Array) -> Scores:
        y, weights = rows.outcome, rows.row_weights
        if np.isnan(eta.sum()):
            y, weights, eta = (values[~np.isnan(eta)] for values in (y, weights, eta))
        if self.binary:
            error, loss = y - self.family.respond(eta)[0], self.family.deviance(y, eta) / 2
            ranks = [np.array([eta, y, weights])] if self.exact else _binned(eta, y, weights)
        else:
            if self.family is not self.fitted:
                centre = np.full(1, self.solution.design.outcome_centre)
                origin = self.family.respond(centre)[0]
                y, eta = (self.family.respond(values + centre)[0] - origin for values in (y, eta))
            error, ranks = y - eta, None
            loss = np.abs(error)
        weighted = weights * y
        sums = len(y), weights.sum(), (error * error) @ weights, loss @ weights, weighted.sum(), weighted @ y
        return Scores(np.array(sums), ranks)

    def left_out(self, rows: Rows) -> Scores:
        """Of each row's prediction from a fit without it."""
        return self(rows, observe(rows, self.solution, self.fitted, leverages=True).left_out)

    def measures(self, scores: Scores) -> dict[str, float]:
        _, weight, squares, loss, first, second = scores.sums.tolist()
        if self.binary:
            return {"log_loss": loss / weight, "brier": squares / weight, "auc": self._auc(scores.ranks)}
        spread = second - first * first / weight
        rsquared = 1 - squares / spread if spread > 0 else math.nan
        return {"rmse": math.sqrt(squares / weight), "mae": loss / weight, "rsquared": rsquared}

    def _auc(self, ranks: Any) -> float:
        if self.exact:
            eta, y, weights = np.hstack(ranks)
            ties = np.unique(eta.round(10), return_inverse=True)[1]
            events, others = np.bincount(ties, weights * y), np.bincount(ties, weights * (1 - y))
        else:
            events, others = ranks.totals()
        pairs = float(events.sum() * others.sum())
        return float(events @ (others.cumsum() - others / 2)) / pairs if pairs else math.nan


def _binned(eta: Array, y: Array, weights: Array) -> Tally:
    bins = ((eta.clip(-16, 16) + 16) * ((_AUC_BINS - 1) / 32)).astype(np.intp)
    return Tally.of(bins, [weights * y, weights * (1 - y)], _AUC_BINS)
