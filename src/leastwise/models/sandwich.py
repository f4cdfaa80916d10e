"""Covariances that do not assume equal, independent errors: HC0 to HC3, clusters, and Newey-West."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note
from leastwise.models.clusters import clustered
from leastwise.models.covariance import Covariance, diagonal_pair
from leastwise.models.fit import Fit
from leastwise.models.observed import FULL_LEVERAGE, observe
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.runs import Run, bartlett
from leastwise.numerics.sums import Tally, indicators, sparse
from leastwise.wording import counted, listed

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")
_ROWS_NAMED = 6


def with_covariance(fit: Fit, frame: ModelFrame, information: Array) -> Fit:
    """The fit with the covariance that its options ask for. `information` is `Solved.matrix`."""
    options = fit.options
    if (options.cov == "classical" and not options.cluster) or not fit.df_resid or not fit.dispersion:
        return fit
    if options.cluster:
        covariance, notes = clustered(fit, frame, options.cluster, information)
    else:
        covariance, notes = _newey_west(fit, frame) if options.cov == "HAC" else _heteroskedastic(fit, frame)
    return replace(fit, covariance=covariance, notes=(*fit.notes, *notes))


def _heteroskedastic(fit: Fit, frame: ModelFrame) -> tuple[Covariance, list[Note]]:
    solution, family, dispersion, name = fit.solution, fit.family, fit.dispersion, fit.options.cov
    power = {"HC2": 1, "HC3": 2}.get(name, 0)

    def work(rows: Rows) -> tuple[Moments, int, _First]:
        seen = observe(rows, solution, family, leverages=power > 0)
        squares = np.square(seen.score)
        if power:
            full = np.flatnonzero(seen.leverage > FULL_LEVERAGE)
            seen.leverage[full] = 0
            squares[full] = dispersion if seen.weight is None else dispersion * seen.weight[full]
            squares /= (1 - seen.leverage) ** power
        elif len(full := np.flatnonzero(np.square(seen.residual) < 1e-14 * dispersion)):
            full = full[observe(rows.take(full), solution, family, leverages=True).leverage > FULL_LEVERAGE]
        return Moments.of(rows, squares), len(full), _First(rows.take(full[:_ROWS_NAMED]).positions)

    moments, count, first = frame.reduce(work, fit.gram.precise, solution.rank * bool(power))
    gram, root = moments.gram(fit.design), solution.raw[:, solution.directions]
    scale = fit.nobs / fit.df_resid if name == "HC1" else 1.0
    meat, levels, cross = root.T @ gram.raw @ root, None, None
    if gram.by_level is not None and solution.by_level is not None and solution.level_variance is not None:
        shift, totals = solution.by_level[:, solution.directions], gram.by_level[:, fit.design.structure.one, None]
        sums = gram.by_level @ root
        cross = sums + totals * shift
        meat = meat + sums.T @ shift + shift.T @ cross
        levels = diagonal_pair(scale * rounded(totals)[:, 0] * solution.level_variance**2)
        cross = scale * rounded(cross) * solution.level_variance[:, None]
    covariance = Covariance(name, fit.covariance.df, scale * rounded(meat), levels, cross)
    if not count:
        return covariance, []
    rows = listed(frame.source.row_names(first.positions), total=count)
    treatment = "The pooled residual variance stands in for it" if power else f"{name} takes it as zero; HC3 does not"
    text = (
        f"{'Row' if count == 1 else 'Rows'} {rows}: leverage 1, as for the only row of a level, so the error's size "
        f"is unseen. {treatment}. Only coefficients that rest on such a row are affected."
    )
    return covariance, [Note(text, serious=True)]


@dataclass(frozen=True)
class _First:
    positions: Array

    def __add__(self, later: _First) -> _First:
        return _First(np.append(self.positions, later.positions)[:_ROWS_NAMED])


def lags_of(fit: Fit) -> int:
    lags = int(4 * (fit.nobs / 100) ** (2 / 9)) if fit.options.lags is None else fit.options.lags
    if lags >= fit.nobs:
        raise LeastwiseError(f"lags={lags} reaches past the {fit.nobs:,} rows. Use fewer lags.")
    return lags


def _newey_west(fit: Fit, frame: ModelFrame) -> tuple[Covariance, list[Note]]:
    solution, family, lags = fit.solution, fit.family, lags_of(fit)
    size = 0 if solution.by_level is None else len(solution.by_level)

    def kernel(run: Array) -> tuple[Any, ...]:
        """A column of `run` is a row's scores along the directions, then its own score and its level."""
        length, smooth = run.shape[1], bartlett(run[:-2], lags)
        if not size:
            return (run[:-2] @ smooth.T,)
        members, offsets = indicators(run[-1].astype(np.intp), size, run[-2]), np.arange(-lags, lags + 1)
        offsets = offsets[np.abs(offsets) < max(length, 1)]
        band = sparse().diags_array(1 - np.abs(offsets) / (lags + 1), offsets=offsets, shape=(length, length))
        return run[:-2] @ smooth.T, members.T @ smooth.T, members.T @ (band @ members)

    def work(rows: Rows) -> Run:
        seen = observe(rows, solution, family, leverages=True)
        levels = rows.levels if size else seen.score
        return Run.of(np.vstack([seen.loading * seen.score, seen.score, levels]), lags, kernel)

    scale = fit.nobs / fit.df_resid
    meat, *rest = (scale * part for part in frame.reduce(work, extra_width=5 * solution.rank).sums)
    levels = cross = None
    if solution.level_variance is not None:
        variance = sparse().diags_array(solution.level_variance, format="csr")
        levels, cross = ((variance @ rest[1]).tocsr(), variance), variance @ rest[0]
    return Covariance(f"Newey-West ({counted(lags, 'lag')})", fit.covariance.df, (meat + meat.T) / 2, levels, cross), []


def variance_of_totals(fit: Fit, frame: ModelFrame, scores: Callable[[Rows], Array]) -> Array:
    """The variance of each series' total over the rows, allowing for the dependence that the fit allows for."""
    if name := fit.options.cluster:
        size, count = len(frame.source.levels[name].levels), fit.covariance.df + 1
        sums = frame.reduce(lambda rows: Tally.of(rows.labels(name), list(scores(rows)), size))
        return np.asarray(np.square(sums.totals()).sum(axis=1) * count / (count - 1))
    lags = lags_of(fit) if fit.options.cov == "HAC" else 0

    def kernel(run: Array) -> tuple[Array]:
        return (np.einsum("ij,ij->i", run, bartlett(run, lags) if lags else run),)

    return np.asarray(frame.reduce(lambda rows: Run.of(scores(rows), lags, kernel)).sums[0])
