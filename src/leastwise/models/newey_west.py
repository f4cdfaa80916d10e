"""Newey and West's covariance: products of nearby rows' scores, under a triangle of weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.models.covariance import MAX_JOINT, Covariance, Unread, diagonal_pair
from leastwise.models.fit import Fit
from leastwise.models.observed import LoneRows, observe, scores_with_stand_ins
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.runs import Run, bartlett, bartlett_between, bartlett_within
from leastwise.numerics.sums import indicators, sparse
from leastwise.wording import counted


def lags_of(fit: Fit) -> int:
    lags = int(4 * (fit.nobs / 100) ** (2 / 9)) if fit.options.lags is None else fit.options.lags
    if lags >= fit.nobs:
        raise LeastwiseError(f"lags={lags} reaches past the {fit.nobs:,} rows. Use fewer lags.")
    return lags


def newey_west(fit: Fit, frame: ModelFrame) -> tuple[Covariance, LoneRows]:
    """Past `MAX_JOINT` levels, the table between levels would grow with rows times lags. Only its diagonal is kept."""
    solution, family, dispersion, lags = fit.solution, fit.family, fit.dispersion, lags_of(fit)
    size = 0 if solution.by_level is None else len(solution.by_level)

    def kernel(run: Array) -> tuple[Any, ...]:
        """A column of `run` is a row's scores along the directions, then its own score and its level."""
        smooth, scores, levels = bartlett(run[:-2], lags), run[-2], run[-1].astype(np.intp)
        if not size:
            return (run[:-2] @ smooth.T,)
        among = (bartlett_between if size <= MAX_JOINT else bartlett_within)(scores, levels, size, lags)
        return run[:-2] @ smooth.T, indicators(levels, size, scores).T @ smooth.T, among

    def work(rows: Rows) -> tuple[Run, LoneRows]:
        seen = observe(rows, solution, family, leverages=True)
        scores, lone = scores_with_stand_ins(rows, seen, solution, family, dispersion)
        return Run.of(
            np.vstack([seen.loading * scores, scores, rows.levels if size else rows.ones]), lags, kernel
        ), lone

    scale, name = fit.nobs / fit.df_resid, f"Newey-West ({counted(lags, 'lag')})"
    run, lone = frame.reduce(work, extra_width=5 * solution.rank)
    meat, *rest = (scale * part for part in run.sums)
    meat, variance = (meat + meat.T) / 2, solution.level_variance
    if variance is None:
        return Covariance(name, fit.covariance.df, meat), lone
    cross = variance[:, None] * rest[0]
    if size <= MAX_JOINT:
        levels = sparse().csr_array(variance[:, None] * rest[1]), sparse().diags_array(variance, format="csr")
        return Covariance(name, fit.covariance.df, meat, levels, cross), lone
    levels = diagonal_pair(rest[1] * variance**2)
    return Covariance(name, fit.covariance.df, meat, levels, cross, between=_Between(fit, frame)), lone


@dataclass(frozen=True)
class _Between:
    """Finds the covariance of some combinations of level means, by a pass over the rows."""

    fit: Fit
    frame: ModelFrame

    def __call__(self, combinations: Any) -> Array:
        fit = self.fit
        solution, family, dispersion, lags = fit.solution, fit.family, fit.dispersion, lags_of(fit)
        weights = (combinations @ sparse().diags_array(solution.level_variance)).T.tocsr()

        def kernel(run: Array) -> tuple[Array]:
            return (run @ bartlett(run, lags).T,)

        def work(rows: Rows) -> Run:
            scores = scores_with_stand_ins(rows, observe(rows, solution, family), solution, family, dispersion)[0]
            return Run.of(weights[rows.levels].T.toarray() * scores, lags, kernel)

        total = self.frame.reduce(work, extra_width=5 * weights.shape[1]).sums[0]
        return np.asarray(total * fit.nobs / fit.df_resid)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the fit takes no rows along."""
        return Unread, ()
