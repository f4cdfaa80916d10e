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
from leastwise.engine.groups import FactorEffects
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally, sparse
from leastwise.uncertainty.covariance import Covariance
from leastwise.uncertainty.scores import Scored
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
    by_group: Any  # Its levels by clusters, as a sparse matrix.
    clusters: int  # That have rows.
    nested: set[int]  # The factors whose levels each lie within one cluster.
    confined: dict[int, Array]  # For the others, the levels that do.


def clustered(fit: Scored, frame: ModelFrame, name: str, survey: bool) -> tuple[Covariance, list[Note]]:
    """M is c Σ s s', over each cluster's total score s. c is G/(G - 1) · (n - 1)/(n - k); for a survey, G/(G - 1)."""
    solution, design, groups = fit.solution, fit.solution.design, fit.solution.groups
    scores, by_group, count, nested, confined = _cluster_scores(fit, frame, name)
    if count < 2:
        raise LeastwiseError(
            f"Column {quoted(name)} puts all the rows in one cluster. Cluster by a column that varies."
        )
    unseen, blind_groups = _columns_within(solution, nested), design.eliminated in nested
    blind = np.linalg.qr(fit.directions_of(unseen))[0] if unseen else None
    # As in fixest, nested levels are left out of the count of coefficients.
    uncounted = sum(design.columns[at].feature == design.structure.one for at in unseen) - bool(unseen)
    uncounted += groups.rank if blind_groups else 0
    scale, df = count / (count - 1) * (fit.nobs - 1) / (fit.df_resid + max(uncounted, 0)), count - 1
    label = f"clustered by {name} ({counted(count, 'cluster')})"
    if survey:  # A cluster whose rows were all dropped was still sampled.
        column = frame.source.categorical[name]
        sampled = count if column.declared else len(column.levels)
        scale, df, label = sampled / (sampled - 1), max(count - solution.column_rank, 1), f"survey, {label}"

    within = cross = root = None
    if isinstance(groups, FactorEffects) and not blind_groups:
        scores += by_group.T @ groups.part(solution.directions)
        errors = sparse().diags_array(groups.variance) @ by_group
        within, cross, root = (scale * errors, errors), scale * errors, scores
        if len(scores) > groups.size:  # Then the product is smaller than its factors.
            cross, root = cross @ root, None
    covariance = Covariance(label, df, scale * scores.T @ scores, within, cross, blind, blind_groups, root)
    return covariance, list(_notes(design, nested, confined, count))


def _cluster_scores(fit: Scored, frame: ModelFrame, name: str) -> _Scores:
    solution, design = fit.solution, fit.solution.design
    size = len(frame.source.categorical[name].levels)
    require_small_table(
        size * (1 if fit.has_one_score else -(-solution.rank // len(design.columns))), f"clusters of {name}", design
    )
    main = {at for at, factor in enumerate(design.factors) if (factor.variable,) in design.terms}
    doubtful = {at for at in main if design.factors[at].column != name}

    def work(rows: Rows) -> tuple[Any, ...]:
        clusters, by_group = rows.codes_of(name), None
        homes = {at: _Homes.of(rows.codes[at], len(design.factors[at].levels), clusters) for at in doubtful}
        members = Tally.of(clusters, [rows.ones], size)
        if not fit.has_one_score:
            return Tally.of(clusters, list(rows.repeated(fit.scores(rows))), size), None, members, homes
        score = rows.repeated(fit.observe(rows).score)
        if design.eliminated in doubtful:
            by_group = sparse().csr_array((score, (rows.group_codes, clusters)), shape=(solution.groups.size, size))
        return rows.sums(score, clusters, size, groups=False), by_group, members, homes

    sums, by_group, members, homes = frame.reduce(work, extra_width=len(design.structure.features) + solution.rank)
    along = raw_sums(design, sums)[0] @ solution.raw[:, solution.directions] if fit.has_one_score else sums.totals().T
    confined = {at: np.flatnonzero(found.clusters >= 0) for at, found in homes.items() if _SEVERAL in found.clusters}
    return _Scores(along, by_group, int(np.count_nonzero(members.totals())), main - confined.keys(), confined)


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
