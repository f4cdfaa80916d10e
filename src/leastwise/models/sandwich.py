"""Covariances that do not assume equal, independent errors: HC0 to HC3, clusters, and Newey-West."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.learn import require_small_table
from leastwise.design.moments import Moments
from leastwise.design.rows import Rows, raw_sums
from leastwise.errors import LeastwiseError, Note, counted, listed, quoted
from leastwise.models.covariance import Covariance, diagonal_pair
from leastwise.models.fit import FULL_LEVERAGE, Fit, observe
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.runs import Run, bartlett
from leastwise.numerics.sums import Tally, indicators, sparse

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC")
_FEW_CLUSTERS = 20


def with_covariance(fit: Fit, frame: ModelFrame, information: Array) -> Fit:
    """The fit with the covariance that its options ask for. `information` is `Solved.matrix`."""
    options = fit.options
    if (options.cov == "classical" and not options.cluster) or not fit.df_resid or not fit.dispersion:
        return fit
    if options.cluster:
        covariance, notes = _clustered(fit, frame, options.cluster, information)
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
            squares[full] = dispersion * (1 if seen.weight is None else seen.weight[full])
            squares /= (1 - seen.leverage) ** power
        elif len(full := np.flatnonzero(np.square(seen.residual) < 1e-14 * dispersion)):
            full = full[observe(rows.take(full), solution, family, leverages=True).leverage > FULL_LEVERAGE]
        return Moments.of(rows, squares), len(full), _First(rows.take(full[:6]).positions)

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
    notes = []
    if count:
        rows = listed([*map(str, frame.source.row_names(first.positions)), *[f"{count - 6:,} more"] * (count > 6)], 7)
        treatment = (
            "The pooled residual variance stands in for it" if power else f"{name} takes it as zero; HC3 does not"
        )
        text = (
            f"{'Row' if count == 1 else 'Rows'} {rows}: leverage 1, as for the only row of a level, "
            "so the error's size is unseen."
        )
        notes.append(Note(f"{text} {treatment}. Only coefficients that rest on such a row are affected.", serious=True))
    return Covariance(name, fit.covariance.df, scale * rounded(meat), levels, cross), notes


@dataclass(frozen=True)
class _First:
    positions: Array

    def __add__(self, later: _First) -> _First:
        return _First(np.append(self.positions, later.positions)[:6])


@dataclass(frozen=True)
class _Homes:
    """The cluster of each level of a factor (-1 until seen), or None once a level is seen in two."""

    clusters: Array | None

    @staticmethod
    def of(codes: Array, size: int, clusters: Array) -> _Homes:
        homes = np.full(size, -1)
        homes[codes] = clusters
        return _Homes(homes if (homes[codes] == clusters).all() else None)

    def __add__(self, other: _Homes) -> _Homes:
        a, b = self.clusters, other.clusters
        return _Homes(
            None if a is None or b is None or ((a != b) & (np.minimum(a, b) >= 0)).any() else np.maximum(a, b)
        )


def _clustered(fit: Fit, frame: ModelFrame, name: str, information: Array) -> tuple[Covariance, list[Note]]:
    solution, family, design = fit.solution, fit.family, fit.design
    size, eliminated = len(frame.source.levels[name].levels), design.eliminated
    require_small_table(size, f"clusters of {name}", design)
    main = [at for at, factor in enumerate(design.factors) if (factor.variable,) in design.terms]
    surely_nested = {at for at in main if design.factors[at].column == name}

    def work(rows: Rows) -> tuple[Any, ...]:
        clusters, score = rows.own(rows.block.codes[name]).astype(np.intp), observe(rows, solution, family).score
        homes = {
            at: _Homes.of(rows.codes[at], len(design.factors[at].levels), clusters)
            for at in main
            if at not in surely_nested
        }
        by_level = None
        if eliminated is not None and eliminated not in surely_nested:
            shape = (*design.cells((eliminated,)), size)
            by_level = sparse().csr_array((score, (rows.codes[eliminated], clusters)), shape=shape)
        return (
            rows.sums(score, clusters, size, levels=False),
            Tally.of(clusters, [rows.floats[-1]], size),
            homes,
            by_level,
        )

    tallies, members, homes, by_level = frame.reduce(work, extra_width=len(design.structure.features))
    count = int(np.count_nonzero(members.totals()))
    if count < 2:
        raise LeastwiseError(
            f"Column {quoted(name)} puts all the rows in one cluster. Cluster by a column that varies."
        )
    nested = surely_nested | {at for at, found in homes.items() if found.clusters is not None}
    variables = {design.factors[at].variable for at in nested}
    scores = raw_sums(design, tallies)[0] @ solution.raw[:, solution.directions]

    # Within its cluster, a nested level's scores add up to zero, which says nothing about its error.
    terms = [
        term for term in design.formula.terms if variables & {*term} and {*design.structure.factors_of(term)} <= nested
    ]
    numbers = {frozenset(design.structure.numbers_of(term)) for term in terms}
    unseen = [
        at
        for at, column in enumerate(design.columns)
        if solution.kept[at] and {c.factor for c in column.contrasts} <= nested
        if frozenset(variable for variable, _ in column.numbers) in numbers
    ]
    coordinates = rounded(solution.working)[:, solution.directions].T @ information[: len(solution.kept), unseen]
    blind = np.linalg.qr(coordinates)[0] if unseen else None
    uncounted = sum(design.columns[at].feature == design.structure.one for at in unseen) - bool(unseen)
    uncounted += (solution.total_rank - solution.rank) * (eliminated in nested)
    scale = count / (count - 1) * (fit.nobs - 1) / (fit.df_resid + max(uncounted, 0))

    levels = cross = None
    if solution.by_level is not None and solution.level_variance is not None and eliminated not in nested:
        scores += by_level.T @ solution.by_level[:, solution.directions]
        errors = sparse().diags_array(solution.level_variance) @ by_level
        levels, cross = (scale * errors, errors), scale * (errors @ scores)
    notes = []
    if nested:
        labels = listed(sorted(variable.label for variable in variables))
        notes.append(
            Note(f"The levels of {labels} lie within clusters, so they and the intercept have no standard error.")
        )
    if count < _FEW_CLUSTERS:
        notes.append(Note(f"With only {count} clusters, clustered standard errors tend to be too small.", serious=True))
    label = f"clustered by {name} ({counted(count, 'cluster')})"
    return Covariance(label, count - 1, scale * scores.T @ scores, levels, cross, blind, eliminated in nested), notes


def lags_of(fit: Fit) -> int:
    lags = int(4 * (fit.nobs / 100) ** (2 / 9)) if fit.options.lags is None else fit.options.lags
    if lags >= fit.nobs:
        raise LeastwiseError(f"lags={lags} reaches past the {fit.nobs:,} rows. Use fewer lags.")
    return lags


def _newey_west(fit: Fit, frame: ModelFrame) -> tuple[Covariance, list[Note]]:
    solution, family, eliminated, lags = fit.solution, fit.family, fit.design.eliminated, lags_of(fit)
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
        levels = seen.score if eliminated is None else rows.codes[eliminated]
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
        sums = frame.reduce(lambda rows: Tally.of(rows.own(rows.block.codes[name]), list(scores(rows)), size))
        return np.asarray(np.square(sums.totals()).sum(axis=1) * count / (count - 1))
    lags = lags_of(fit) if fit.options.cov == "HAC" else 0

    def kernel(run: Array) -> tuple[Array]:
        return (np.einsum("ij,ij->i", run, bartlett(run, lags) if lags else run),)

    return np.asarray(frame.reduce(lambda rows: Run.of(scores(rows), lags, kernel)).sums[0])
