"""Standard errors that allow any dependence within clusters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.rows import Rows, raw_sums
from leastwise.errors import LeastwiseError, Note
from leastwise.models.covariance import Covariance
from leastwise.models.fit import Fit
from leastwise.models.observed import observe
from leastwise.models.solution import Solution
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally, sparse
from leastwise.wording import counted, listed, quoted

_FEW_CLUSTERS = 20
_UNSEEN, _SEVERAL = -1, -2


@dataclass(frozen=True)
class _Homes:
    """The cluster of each level of a factor, or else `_UNSEEN` or `_SEVERAL`."""

    clusters: Array

    @staticmethod
    def of(codes: Array, size: int, clusters: Array) -> _Homes:
        homes = np.full(size, _UNSEEN)
        homes[codes] = clusters
        homes[codes[homes[codes] != clusters]] = _SEVERAL
        return _Homes(homes)

    def __add__(self, other: _Homes) -> _Homes:
        a, b = self.clusters, other.clusters
        return _Homes(np.where(a == _UNSEEN, b, np.where((b == _UNSEEN) | (a == b), a, _SEVERAL)))


class _Scores(NamedTuple):
    along: Array  # Clusters by directions, without the eliminated factor's part.
    by_level: Any  # Its levels by clusters, as a sparse matrix.
    clusters: int  # That have rows.
    nested: set[int]  # The factors whose levels each lie within one cluster.
    confined: dict[int, Array]  # For the others, the levels that do.


def clustered(fit: Fit, frame: ModelFrame, name: str, information: Array) -> tuple[Covariance, list[Note]]:
    solution, design = fit.solution, fit.design
    scores, by_level, count, nested, confined = _cluster_scores(fit, frame, name)
    if count < 2:
        raise LeastwiseError(
            f"Column {quoted(name)} puts all the rows in one cluster. Cluster by a column that varies."
        )
    unseen, blind_levels = _columns_within(solution, nested), design.eliminated in nested
    blind = np.linalg.qr(solution.root.T @ information[: len(solution.kept), unseen])[0] if unseen else None
    # As in fixest, nested levels are left out of the count of coefficients.
    uncounted = sum(design.columns[at].feature == design.structure.one for at in unseen) - bool(unseen)
    uncounted += solution.total_rank - solution.rank if blind_levels else 0
    scale = count / (count - 1) * (fit.nobs - 1) / (fit.df_resid + max(uncounted, 0))

    levels = cross = None
    if solution.by_level is not None and solution.level_variance is not None and not blind_levels:
        scores += by_level.T @ solution.by_level[:, solution.directions]
        errors = sparse().diags_array(solution.level_variance) @ by_level
        levels, cross = (scale * errors, errors), scale * (errors @ scores)
    label = f"clustered by {name} ({counted(count, 'cluster')})"
    covariance = Covariance(label, count - 1, scale * scores.T @ scores, levels, cross, blind, blind_levels)
    return covariance, list(_notes(design, nested, confined, count))


def _cluster_scores(fit: Fit, frame: ModelFrame, name: str) -> _Scores:
    solution, family, design = fit.solution, fit.family, fit.design
    size = len(frame.source.levels[name].levels)
    require_small_table(size, f"clusters of {name}", design)
    main = {at for at, factor in enumerate(design.factors) if (factor.variable,) in design.terms}
    doubtful = {at for at in main if design.factors[at].column != name}

    def work(rows: Rows) -> tuple[Any, ...]:
        clusters, score = rows.labels(name), observe(rows, solution, family).score
        homes = {at: _Homes.of(rows.codes[at], len(design.factors[at].levels), clusters) for at in doubtful}
        by_level = None
        if design.eliminated in doubtful:
            shape = (len(design.eliminated_factor.levels), size)
            by_level = sparse().csr_array((score, (rows.levels, clusters)), shape=shape)
        members = Tally.of(clusters, [rows.ones], size)
        return rows.sums(score, clusters, size, levels=False), by_level, members, homes

    tallies, by_level, members, homes = frame.reduce(work, extra_width=len(design.structure.features))
    along = raw_sums(design, tallies)[0] @ solution.raw[:, solution.directions]
    confined = {at: np.flatnonzero(found.clusters >= 0) for at, found in homes.items() if _SEVERAL in found.clusters}
    return _Scores(along, by_level, int(np.count_nonzero(members.totals())), main - confined.keys(), confined)


def _columns_within(solution: Solution, nested: set[int]) -> list[int]:
    """The columns that nested levels span. Their scores add up to zero in each cluster, which shows no error."""
    design, structure = solution.design, solution.design.structure
    terms = [term for term in design.formula.terms if set() < {*structure.factors_of(term)} <= nested]
    numbers = {frozenset(structure.numbers_of(term)) for term in terms}
    return [
        at
        for at, column in enumerate(design.columns)
        if solution.kept[at]
        and {contrast.factor for contrast in column.contrasts} <= nested
        and frozenset(variable for variable, _ in column.numbers) in numbers
    ]


def _notes(design: Design, nested: set[int], confined: dict[int, Array], count: int) -> Iterator[Note]:
    if nested:
        labels = listed(sorted(design.factors[at].variable.label for at in nested))
        yield Note(f"The levels of {labels} lie within clusters, so they and the intercept have no standard error.")
    for at, codes in confined.items():
        if len(codes):
            factor = design.factors[at]
            levels = listed([quoted(factor.levels[code]) for code in codes[:3]], total=len(codes))
            cause = f"Each of these levels of {factor.name} lies within one cluster: {levels}."
            yield Note(f"{cause} Standard errors of comparisons with them are too small to be used.", serious=True)
    if count < _FEW_CLUSTERS:
        yield Note(f"With only {count} clusters, clustered standard errors tend to be too small.", serious=True)
