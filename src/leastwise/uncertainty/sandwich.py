"""Covariances that do not assume equal, independent errors. Each is I⁻¹ M I⁻¹ for the information I.

Along a solution's directions I is the identity, so only M is needed: the variance of the rows' total score.
See Zeileis (2006), Journal of Statistical Software 16(9).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.engine.groups import FactorEffects
from leastwise.engine.observed import FULL_LEVERAGE, Observed
from leastwise.engine.spreads import Spreads
from leastwise.errors import LeastwiseError, Note
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.runs import Run, bartlett
from leastwise.numerics.sums import Tally, cross_product, row_dots
from leastwise.uncertainty.clusters import clustered
from leastwise.uncertainty.covariance import Covariance, diagonal_pair
from leastwise.uncertainty.newey_west import lags_for, newey_west
from leastwise.uncertainty.scores import NO_LONE_ROWS, LoneRows, Scored, with_leverages, with_stand_ins
from leastwise.wording import listed, provided

CovName = Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "CR1", "CR2"]


@dataclass(frozen=True)
class Sandwich:
    """Which covariance is wanted."""

    cov: CovName
    lags: int | None = None
    clusters: tuple[str, ...] = ()
    survey: bool = False  # Then it is Lumley's linearisation, with each cluster or row as a sampling unit.
    guarded: bool = False  # Then it is the default for outcomes that may be overdispersed, whatever `cov` is.

    @property
    def is_classical(self) -> bool:
        return self.cov == "classical" and not self.clusters and not self.survey and not self.guarded

    def estimate(self, fit: Scored, frame: ModelFrame) -> tuple[Covariance, list[Note]]:
        return self.estimate_each([fit], frame)[0]

    def estimate_each(self, fits: Sequence[Scored], frame: ModelFrame) -> list[tuple[Covariance, list[Note]]]:
        """For several fits to the same rows. Those that take one pass over them share it."""
        if self.clusters or not fits:
            return [clustered(fit, frame, self.clusters, self.cov, self.survey) for fit in fits]
        if self.cov in _ADJUSTMENTS and fits[0].solution.groups.unseen is not None:
            raise LeastwiseError(
                f'The absorbed factors have too many levels for the leverages of {self.cov}. Use cov="HC1".'
            )
        if self.cov == "HAC":
            found = [newey_west(fit, frame, lags_for(fit.nobs, self.lags)) for fit in fits]
        else:
            meats = [self._meat(fit, frame) for fit in fits]
            sums = frame.reduce(lambda rows: tuple(own(rows) for own in meats), meats[0].precise, meats[0].width)
            found = [own.covariance(*totals) for own, totals in zip(meats, sums)]
        return [
            (replace(covariance, unseen=fit.solution.groups.unseen), [_note_on(lone, frame)] if lone.count else [])
            for fit, (covariance, lone) in zip(fits, found)
        ]

    def _meat(self, fit: Scored, frame: ModelFrame) -> _Meat:
        if self.guarded:
            return _Meat(
                fit, "robust", fit.df_resid, 1.0, partial(_guarded, fit.solution.freedom / fit.nobs, fit.scatter)
            )
        if self.survey:  # A row that was dropped was still sampled.
            return _Meat(fit, "survey", fit.df_resid, frame.source.size / (frame.source.size - 1), None)
        scale = fit.nobs / fit.df_resid if self.cov == "HC1" else 1.0
        return _Meat(fit, self.cov, fit.covariance.df, scale, _ADJUSTMENTS.get(self.cov))

    def variance_of_totals(self, fit: Scored, frame: ModelFrame, scores: Callable[[Rows], Array]) -> Array:
        """The variance of each series' total over the rows, allowing for the same dependence."""
        if self.clusters:  # For two ways, their sum errs on the large side.
            return np.asarray(sum(_between_clusters(frame, scores, name) for name in self.clusters))
        if self.cov != "HAC":
            return frame.reduce(lambda rows: np.asarray(rows.repeated(np.square(scores(rows))).sum(axis=1)))
        lags = lags_for(fit.nobs, self.lags)

        def kernel(run: Array) -> tuple[Array]:
            return (row_dots(run, bartlett(run, lags)),)

        return np.asarray(frame.reduce(lambda rows: Run.of(scores(rows), lags, kernel)).sums[0])


def _between_clusters(frame: ModelFrame, scores: Callable[[Rows], Array], name: str) -> Array:
    size = len(frame.source.categorical[name].levels)
    totals = frame.reduce(
        lambda rows: Tally.of(rows.codes_of(name), [rows.ones, *rows.repeated(scores(rows))], size)
    ).totals()
    count = np.count_nonzero(totals[0])
    return np.asarray(np.square(totals[1:]).sum(axis=1) * count / (count - 1))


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


class _Meat:
    """M is `scale` times Σ u² x x', for each row's score u, whose square may be adjusted."""

    def __init__(self, fit: Scored, name: str, df: float, scale: float, adjust: Adjustment | None) -> None:
        self.fit, self.name, self.df, self.scale, self.adjust = fit, name, df, scale, adjust
        self.spreads = Spreads(fit.solution) if adjust and fit.has_one_score else None
        self.precise = fit.gram.precise and fit.has_one_score
        self.width = (self.spreads.width if self.spreads else 0) if fit.has_one_score else fit.solution.rank

    def __call__(self, rows: Rows) -> tuple[Any, LoneRows]:
        fit = self.fit
        if not fit.has_one_score:
            return cross_product(fit.scores(rows), rows.product("copies")), NO_LONE_ROWS
        seen = with_leverages(fit, self.spreads, rows) if self.spreads else fit.observe(rows)
        scores, lone = with_stand_ins(fit, rows, seen)
        squares = np.square(scores)
        if self.adjust:
            leverage = seen.leverage * (seen.leverage <= FULL_LEVERAGE) if lone.count else seen.leverage
            squares = self.adjust(squares, leverage, seen)
        return Moments.of(rows, rows.repeated(squares)), lone

    def covariance(self, moments: Any, lone: LoneRows) -> tuple[Covariance, LoneRows]:
        solution, groups, scale = self.fit.solution, self.fit.solution.groups, self.scale
        if not self.fit.has_one_score:
            return Covariance(self.name, self.df, scale * moments), lone
        gram, root = moments.gram(solution.design, lenient=True), solution.raw[:, solution.directions]
        meat, one = root.T @ gram.raw @ root, solution.design.structure.one
        if gram.by_group is None or not isinstance(groups, FactorEffects):
            return Covariance(self.name, self.df, scale * rounded(meat)), lone
        # Within a group, a row's gradient is its own plus the group's `shift`.
        shift, totals = groups.part(solution.directions), gram.by_group[:, one, None]
        sums, unit = gram.by_group @ root, scale * groups.variance[:, None]
        cross = sums + gram.groups_times(shift, one)
        meat = rounded(meat + sums.T @ shift + shift.T @ cross)
        within = diagonal_pair(rounded(totals)[:, 0] * unit[:, 0] * groups.variance)
        covariance = Covariance(self.name, self.df, scale * meat, within, rounded(cross) * unit)
        if not gram.precise and groups.means is not None:  # On the raw columns it is as sparse as the data.
            covariance = replace(covariance, cross=(gram.by_group - totals * groups.means) * unit, cross_root=root)
        return covariance, lone
