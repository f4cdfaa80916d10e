"""Covariances that do not assume equal, independent errors: HC0 to HC3, clusters, and Newey-West."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows
from leastwise.errors import Note
from leastwise.models.clusters import clustered
from leastwise.models.covariance import Covariance, diagonal_pair
from leastwise.models.fit import Fit
from leastwise.models.newey_west import lags_of, newey_west
from leastwise.models.observed import FULL_LEVERAGE, LoneRows, observe, scores_with_stand_ins
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.runs import Run, bartlett
from leastwise.numerics.sums import Tally
from leastwise.wording import listed, provided

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")


def with_covariance(fit: Fit, frame: ModelFrame, information: Array) -> Fit:
    """The fit with the covariance that its options ask for. `information` is `Solved.matrix`."""
    options = fit.options
    if (options.cov == "classical" and not options.cluster) or not fit.df_resid or not fit.dispersion:
        return fit
    if options.cluster:
        covariance, notes = clustered(fit, frame, options.cluster, information)
    else:
        covariance, lone = newey_west(fit, frame) if options.cov == "HAC" else _heteroskedastic(fit, frame)
        notes = [_note_on(lone, frame)] if lone.count else []
    return replace(fit, covariance=covariance, notes=(*fit.notes, *notes))


def _note_on(lone: LoneRows, frame: ModelFrame) -> Note:
    """Notes are saved and reported, so they never use the rows' own labels."""
    rows = listed(lone.positions.tolist(), total=lone.count) + provided(
        frame.source.has_own_labels, " (counting from 0)"
    )
    return Note(
        f"{'Row' if lone.count == 1 else 'Rows'} {rows}: leverage 1, as for the only row of a level, so the error's "
        "size is unseen. The pooled residual variance stands in for it. Only coefficients that rest on such a row are "
        "affected.",
        serious=True,
    )


def _heteroskedastic(fit: Fit, frame: ModelFrame) -> tuple[Covariance, LoneRows]:
    solution, family, dispersion, name = fit.solution, fit.family, fit.dispersion, fit.options.cov
    power = {"HC2": 1, "HC3": 2}.get(name, 0)

    def work(rows: Rows) -> tuple[Moments, LoneRows]:
        seen = observe(rows, solution, family, leverages=power > 0)
        scores, lone = scores_with_stand_ins(rows, seen, solution, family, dispersion)
        squares = np.square(scores)
        if power:
            squares /= (
                1 - (seen.leverage * (seen.leverage <= FULL_LEVERAGE) if lone.count else seen.leverage)
            ) ** power
        return Moments.of(rows, squares), lone

    moments, lone = frame.reduce(work, fit.gram.precise, solution.rank * bool(power))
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
    return Covariance(name, fit.covariance.df, scale * rounded(meat), levels, cross), lone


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
