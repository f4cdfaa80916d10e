"""Newey and West's covariance: products of nearby rows' scores, under a triangle of weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.engine.groups import FactorEffects
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.runs import Run, bartlett, bartlett_between, bartlett_within
from leastwise.numerics.sums import indicators, sparse
from leastwise.uncertainty.covariance import MAX_JOINT, Covariance, Unread, diagonal_pair
from leastwise.uncertainty.scores import NO_LONE_ROWS, LoneRows, Scored, with_stand_ins
from leastwise.wording import counted


def lags_for(nobs: int, given: int | None) -> int:
    lags = int(4 * (nobs / 100) ** (2 / 9)) if given is None else given
    if lags >= nobs:
        raise LeastwiseError(f"lags={lags} reaches past the {nobs:,} rows. Use fewer lags.")
    return lags


def newey_west(fit: Scored, frame: ModelFrame, lags: int) -> tuple[Covariance, LoneRows]:
    """M is n / (n - k) times Σ (1 - |i - j| / (lags + 1))₊ sᵢ sⱼ', for the rows' scores s: Econometrica 55, 703-708.

    Past `MAX_JOINT` groups, the table between them would grow with rows times lags. Only its diagonal is kept.
    """
    solution, groups, size = fit.solution, fit.solution.groups, fit.solution.groups.size

    def kernel(run: Array) -> tuple[Any, ...]:
        """A column of `run` is a row's scores along the directions, then its own score and its level."""
        smooth, scores, levels = bartlett(run[:-2], lags), run[-2], run[-1].astype(np.intp)
        if not size:
            return (run[:-2] @ smooth.T,)
        among = (bartlett_between if size <= MAX_JOINT else bartlett_within)(scores, levels, size, lags)
        return run[:-2] @ smooth.T, indicators(levels, size, scores).T @ smooth.T, among

    def work(rows: Rows) -> tuple[Run, LoneRows]:
        if not fit.has_one_score:
            return Run.of(np.vstack([fit.scores(rows), rows.ones, rows.ones]), lags, kernel), NO_LONE_ROWS
        seen = fit.observe(rows, leverages=True)
        scores, lone = with_stand_ins(fit, rows, seen)
        return Run.of(
            np.vstack([seen.gradient * scores, scores, np.asarray(groups.codes(rows)) if size else rows.ones]),
            lags,
            kernel,
        ), lone

    scale, name = fit.nobs / fit.df_resid, f"Newey-West ({counted(lags, 'lag')})"
    run, lone = frame.reduce(work, extra_width=5 * solution.rank)
    meat, *rest = (scale * part for part in run.sums)
    meat = (meat + meat.T) / 2
    if not isinstance(groups, FactorEffects):
        return Covariance(name, fit.covariance.df, meat), lone
    variance = groups.variance
    cross = variance[:, None] * rest[0]
    if size <= MAX_JOINT:
        among = sparse().csr_array(variance[:, None] * rest[1]), sparse().diags_array(variance, format="csr")
        return Covariance(name, fit.covariance.df, meat, among, cross), lone
    among = diagonal_pair(rest[1] * variance**2)
    return Covariance(name, fit.covariance.df, meat, among, cross, between=_Between(fit, frame, lags, variance)), lone


@dataclass(frozen=True)
class _Between:
    """Finds the covariance of some combinations of level means, by a pass over the rows."""

    fit: Scored
    frame: ModelFrame
    lags: int
    variance: Array

    def __call__(self, combinations: Any) -> Array:
        fit, lags = self.fit, self.lags
        weights = (combinations @ sparse().diags_array(self.variance)).T.tocsr()

        def kernel(run: Array) -> tuple[Array]:
            return (run @ bartlett(run, lags).T,)

        def work(rows: Rows) -> Run:
            scores = with_stand_ins(fit, rows, fit.observe(rows))[0]
            return Run.of(weights[fit.solution.groups.codes(rows)].T.toarray() * scores, lags, kernel)

        total = self.frame.reduce(work, extra_width=5 * weights.shape[1]).sums[0]
        return np.asarray(total * fit.nobs / fit.df_resid)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the fit takes no rows along."""
        return Unread, ()
