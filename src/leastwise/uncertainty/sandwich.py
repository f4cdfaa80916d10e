"""Covariances that do not assume equal, independent errors. Each is I⁻¹ M I⁻¹ for the information I.

Along a solution's directions I is the identity, so only M is needed: the variance of the rows' total score.
See Zeileis (2006), Journal of Statistical Software 16(9).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.engine.groups import FactorEffects
from leastwise.engine.observed import FULL_LEVERAGE, Observed
from leastwise.engine.spreads import Spreads
from leastwise.errors import Note
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.runs import Run, bartlett
from leastwise.numerics.sums import Tally, cross_product, row_dots
from leastwise.uncertainty.clusters import clustered
from leastwise.uncertainty.covariance import Covariance, diagonal_pair
from leastwise.uncertainty.newey_west import lags_for, newey_west
from leastwise.uncertainty.scores import NO_LONE_ROWS, LoneRows, Scored, with_leverages, with_stand_ins
from leastwise.wording import listed, provided

CovName = Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC"]


@dataclass(frozen=True)
class Sandwich:
    """Which covariance is wanted."""

    cov: CovName
    lags: int | None = None
    cluster: str | None = None
    survey: bool = False  # Then it is Lumley's linearisation, with each cluster or row as a sampling unit.
    guarded: bool = False  # Then it is the default for outcomes that may be overdispersed, whatever `cov` is.

    @property
    def is_classical(self) -> bool:
        return self.cov == "classical" and not self.cluster and not self.survey and not self.guarded

    def estimate(self, fit: Scored, frame: ModelFrame) -> tuple[Covariance, list[Note]]:
        if self.cluster:
            return clustered(fit, frame, self.cluster, self.survey)
        if self.cov == "HAC":
            covariance, lone = newey_west(fit, frame, lags_for(fit.nobs, self.lags))
        elif self.guarded:
            adjust = partial(_guarded, fit.solution.total_rank / fit.nobs, fit.scatter)
            covariance, lone = _heteroskedastic(fit, frame, adjust, 1.0)
            covariance = replace(covariance, name="robust", df=fit.df_resid)
        elif self.survey:  # A row that was dropped was still sampled.
            sampled = frame.source.size
            covariance, lone = _heteroskedastic(fit, frame, None, sampled / (sampled - 1))
            covariance = replace(covariance, name="survey", df=fit.df_resid)
        else:
            scale = fit.nobs / fit.df_resid if self.cov == "HC1" else 1.0
            covariance, lone = _heteroskedastic(fit, frame, _ADJUSTMENTS.get(self.cov), scale)
            covariance = replace(covariance, name=self.cov)
        return covariance, [_note_on(lone, frame)] if lone.count else []

    def variance_of_totals(self, fit: Scored, frame: ModelFrame, scores: Callable[[Rows], Array]) -> Array:
        """The variance of each series' total over the rows, allowing for the same dependence."""
        if name := self.cluster:
            size = len(frame.source.categorical[name].levels)
            totals = frame.reduce(
                lambda rows: Tally.of(rows.codes_of(name), [rows.ones, *rows.repeated(scores(rows))], size)
            ).totals()
            count = np.count_nonzero(totals[0])
            return np.asarray(np.square(totals[1:]).sum(axis=1) * count / (count - 1))
        if self.cov != "HAC":
            return frame.reduce(lambda rows: np.asarray(rows.repeated(np.square(scores(rows))).sum(axis=1)))
        lags = lags_for(fit.nobs, self.lags)

        def kernel(run: Array) -> tuple[Array]:
            return (row_dots(run, bartlett(run, lags)),)

        return np.asarray(frame.reduce(lambda rows: Run.of(scores(rows), lags, kernel)).sums[0])


def _note_on(lone: LoneRows, frame: ModelFrame) -> Note:
    """Notes are saved and reported, so they never use the rows' own labels."""
    counting = provided(frame.source.has_own_labels, " (counting from 0)")
    return Note(
        f"{'Row' if lone.count == 1 else 'Rows'} {listed(lone.positions.tolist(), total=lone.count)}{counting}: "
        "leverage 1, as for the only row of a level, so the error's size is unseen. The pooled residual variance "
        "stands in for it. Only coefficients that rest on such a row are affected.",
        serious=True,
    )


Adjustment = Callable[[Array, Array, Observed], Array]  # Of the squared scores, given the leverages.
_ADJUSTMENTS: dict[str, Adjustment] = {
    "HC2": lambda squares, leverage, _: squares / (1 - leverage),
    "HC3": lambda squares, leverage, _: squares / np.square(1 - leverage),
}


def _guarded(average: float, scatter: float, squares: Array, leverage: Array, seen: Observed) -> Array:
    """HC2, with more for a row of above the average leverage, in the manner of Cribari-Neto's HC4.

    With 50 overdispersed counts, HC3 covers too seldom if a few rows stand out and too often if the columns are many.
    The few counts of a small level may tie and show no error at all, so the pooled spread gives a floor.
    """
    excess = np.maximum(leverage - average, 0)
    floor = seen.weighted(np.minimum(2 * np.maximum(excess, np.square(leverage)), 1) * scatter)
    return np.asarray(np.maximum(squares / ((1 - leverage) * np.square(1 - excess)), floor))


def _heteroskedastic(
    fit: Scored, frame: ModelFrame, adjust: Adjustment | None, scale: float
) -> tuple[Covariance, LoneRows]:
    """M is `scale` times Σ u² x x', for each row's score u, whose square may be adjusted."""
    solution, groups = fit.solution, fit.solution.groups
    if not fit.has_one_score:
        meat = frame.reduce(lambda rows: cross_product(fit.scores(rows), rows.product("copies")), False, solution.rank)
        return Covariance("", fit.covariance.df, scale * meat), NO_LONE_ROWS

    spreads = Spreads(solution) if adjust else None

    def work(rows: Rows) -> tuple[Moments, LoneRows]:
        seen = with_leverages(fit, spreads, rows) if spreads else fit.observe(rows)
        scores, lone = with_stand_ins(fit, rows, seen)
        squares = np.square(scores)
        if adjust:
            leverage = seen.leverage * (seen.leverage <= FULL_LEVERAGE) if lone.count else seen.leverage
            squares = adjust(squares, leverage, seen)
        return Moments.of(rows, rows.repeated(squares)), lone

    moments, lone = frame.reduce(work, fit.gram.precise, spreads.width if spreads else 0)
    gram, root = moments.gram(solution.design, lenient=True), solution.raw[:, solution.directions]
    meat = root.T @ gram.raw @ root
    if gram.by_group is None or not isinstance(groups, FactorEffects):
        return Covariance("", fit.covariance.df, scale * rounded(meat)), lone
    # Within a group, a row's gradient is its own plus the group's `shift`.
    shift, totals = groups.part(solution.directions), gram.by_group[:, solution.design.structure.one, None]
    sums, unit = gram.by_group @ root, scale * groups.variance[:, None]
    cross = sums + totals * shift
    meat = rounded(meat + sums.T @ shift + shift.T @ cross)
    within = diagonal_pair(rounded(totals)[:, 0] * unit[:, 0] * groups.variance)
    covariance = Covariance("", fit.covariance.df, scale * meat, within, rounded(cross) * unit)
    if not gram.precise:  # On the raw columns it is as sparse as the data, and so cheaper to save.
        covariance = replace(covariance, cross=(gram.by_group - totals * groups.means) * unit, cross_root=root)
    return covariance, lone
