"""One pass for all that clustered errors need: each cluster's score, what lies within it, and what it carries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.crossings import largest_first
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.rows import Rows, raw_sums
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally
from leastwise.uncertainty.scores import Scored

_UNSEEN, _SEVERAL = -1, -2
_SCREENED_CELLS, _FEWEST_SCREENED = 1 << 19, 30_000


@dataclass(frozen=True)
class _Homes:
    """The cluster of each level of a factor, or else `_UNSEEN` or `_SEVERAL`."""

    clusters: Array

    @staticmethod
    def of(codes: Array, size: int, clusters: Array) -> _Homes:
        homes = np.full(size, _UNSEEN, np.int32)
        homes[codes] = clusters
        homes[codes[homes[codes] != clusters]] = _SEVERAL
        return _Homes(homes)

    def __add__(self, other: _Homes) -> _Homes:
        a, b = self.clusters, other.clusters
        return _Homes(np.where(a == _UNSEEN, b, np.where((b == _UNSEEN) | (a == b), a, _SEVERAL)))


class ClusterSums(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]  # Of the clusters that have rows.
    scores: Array  # Clusters by directions.
    by_group: Any  # The same by held effects, as a sparse matrix; or None if their errors are not wanted.
    within: list[Array]  # For each factor and then each grouping: whether each level lies within one cluster.
    shares: Array  # Quantities by clusters: how much of each one's information each cluster has.

    @property
    def carriers(self) -> Array:
        """For each quantity, how many equal clusters would carry it as these do."""
        return _carriers(self.shares)


def cluster_sums(
    fit: Scored, frame: ModelFrame, name: str, quantities: Array, enough: Callable[[int], float]
) -> ClusterSums:
    """`quantities` are the gradients whose carriers are wanted. A large table is screened on some of its rows.

    Where those show that there are `enough` for its count of clusters, that figure stands.
    """
    solution, design, groups = fit.solution, fit.solution.design, fit.solution.groups
    size, width = len(frame.source.categorical[name].levels), -(-solution.rank // len(design.columns))
    require_small_table(
        size * (1 if fit.has_one_score and not design.absorbs else width), f"clusters of {name}", design
    )
    columns = [*([factor.column] for factor in design.factors), *design.formula.groupings]
    sizes = [*(len(factor.levels) for factor in design.factors), *(own.size for own in design.groupings)]
    doubtful = [at for at, own in enumerate(columns) if name not in own]
    is_home = bool(design.held) and largest_held(design) not in doubtful
    # Summing the rows' own gradients is quicker than a table of levels by clusters, unless they are long.
    direct = not fit.has_one_score or (
        design.absorbs and (groups.unseen is not None or (is_home and solution.rank <= 32))
    )
    direct &= bool(solution.rank)
    tabled = not direct and bool(design.held) and (design.absorbs or not is_home)
    step = fit.nobs // max(_SCREENED_CELLS // max(len(quantities), 1), _FEWEST_SCREENED) | 1
    step = step if fit.has_one_score and not frame.mask.copies else 1
    levers = Levers(fit, quantities)

    def work(rows: Rows) -> tuple[Any, ...]:
        clusters, codes, by_group = rows.codes_of(name), [*rows.codes, *rows.groups], None
        homes = {at: _Homes.of(codes[at], sizes[at], clusters) for at in doubtful}
        if direct:
            sums: Any = Tally.of(clusters, list(rows.repeated(fit.scores(rows))), size)
        else:
            score = rows.repeated(fit.observe(rows).score)
            sums = rows.sums(score, clusters, size, False)
            by_group = rows.members(score, clusters, size) if tabled else None
        some = rows if step == 1 else rows.take(np.arange(-rows.block.start % step, rows.size, step))
        return sums, by_group, Tally.of(clusters, [rows.ones], size), homes, levers.squares(some, name, size)

    sums, by_group, members, homes, squares = frame.reduce(
        work, extra_width=len(design.structure.features) + solution.rank
    )
    scores = sums.totals().T if direct else raw_sums(design, sums)[0] @ solution.raw[:, solution.directions]
    if tabled:
        scores += by_group @ groups.part(solution.directions)
    shares = step * squares.totals() if squares else np.zeros((len(quantities), size))
    count = int(np.count_nonzero(members.totals()))
    if step > 1:
        # A tenth of the information may lie unseen in one cluster, which turns c carriers into c / (0.9² + 0.1² c).
        missed = np.abs(shares.sum(axis=1) / np.square(quantities).sum(axis=1) - 1)
        unsure = (missed > 0.1) | (_carriers(shares) < 1.1 * enough(count) * (0.81 + _carriers(shares) / 100))
        if unsure.any():
            again = Levers(fit, quantities[unsure])
            shares[unsure] = frame.reduce(lambda rows: again.squares(rows, name, size), False, unsure.sum()).totals()
    within = [homes[at].clusters != _SEVERAL if at in homes else np.ones(own, bool) for at, own in enumerate(sizes)]
    shares /= shares.sum(axis=1, keepdims=True) + 1e-300
    return ClusterSums(name, count, scores, by_group, within, shares)


def largest_held(design: Design) -> int:
    """Its place among the factors and then the groupings."""
    return len(design.factors) + largest_first(design)[0] if design.eliminated is None else design.eliminated


def _carriers(shares: Array) -> Array:
    return np.asarray(np.square(shares.sum(axis=1)) / (np.square(shares).sum(axis=1) + 1e-300))


class Levers:
    """How hard each row's error pulls on some quantities. The products of levers add up to the information.

    Where a row has several scores, their own products stand in for its information.
    """

    def __init__(self, fit: Scored, quantities: Array) -> None:
        solution, self.fit, self.quantities = fit.solution, fit, quantities
        self.raw = solution.raw[:, solution.directions] @ quantities.T
        self.shifts = None if (own := solution.groups.part(solution.directions)) is None else own @ quantities.T

    def __call__(self, rows: Rows) -> tuple[Array, Array]:
        """Quantities by rows, and the root of each row's weight."""
        roots = np.sqrt(rows.repeated(rows.ones))
        if not self.fit.has_one_score:
            return self.quantities @ self.fit.scores(rows) * roots, roots
        roots *= self.fit.observe(rows).roots
        return rows.times(self.raw, self.shifts) * roots, roots

    def squares(self, rows: Rows, name: str, size: int) -> Any:
        """A `Tally`, or None if there is nothing to sum."""
        if not rows.size or not len(self.quantities):
            return None
        series: Sequence[Array] = list(np.square(self(rows)[0]))
        return Tally.of(rows.codes_of(name), series, size)
