"""Standard errors that allow any dependence within clusters, of one column or of two."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.rows import Rows
from leastwise.engine.curves import curves_of
from leastwise.engine.estimates import Estimates
from leastwise.engine.groups import FactorEffects
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import SparseTally, cross_product, sparse
from leastwise.uncertainty.cluster_sums import ClusterSums, cluster_sums, largest_held
from leastwise.uncertainty.covariance import Covariance
from leastwise.uncertainty.few_clusters import Blocks, FewClusters
from leastwise.uncertainty.scores import Scored
from leastwise.wording import counted, listed, provided, quoted

_ALL_BLOCKS, _MOST_BLOCKS = 1 << 21, 1 << 25  # Cells.
_MOST_OWN = 500  # Held effects that CR2 takes as directions.


def clustered(
    fit: Scored, frame: ModelFrame, names: Sequence[str], cov: str, survey: bool
) -> tuple[Covariance, list[Note]]:
    """`cov` is "CR1" or "CR2". Any other is CR1, unless few clusters carry some coefficient."""
    return _Clustering(fit, frame, names, "CR1" if survey else cov, survey).estimate()


class _Clustering:
    """M is c Σ s s', over each cluster's total score s. For two columns it is the sum of theirs, less their cells'.

    CR1 has c = G/(G - 1) · (n - 1)/(n - k), or G/(G - 1) for a survey. CR2 adjusts each score instead.
    """

    def __init__(self, fit: Scored, frame: ModelFrame, names: Sequence[str], cov: str, survey: bool) -> None:
        self.fit, self.frame, self.cov, self.survey, self.is_two_way = fit, frame, cov, survey, len(names) > 1
        self.solution, self.design = solution, design = fit.solution, fit.solution.design
        reported = fit.solutions[0]
        # Beside many levels that are held by group, the intercept is only one more of them.
        wanted = [at for at, own in enumerate(design.columns) if own.term or solution.groups.size <= _MOST_OWN]
        bends = {at for curve in curves_of(design) for at in curve.bends}  # They are never read one by one.
        wanted = [at for at in wanted if at not in bends]
        self.columns = np.array([at for at in wanted if reported.kept[at] and reported.root[at].any()], np.intp)
        gradients = np.vstack([own.uncentred[self.columns, own.directions] for own in fit.solutions])
        self.columns = np.tile(self.columns, len(fit.solutions))
        self.gradients = gradients / np.linalg.norm(gradients, axis=1, keepdims=True)
        self.ways = [cluster_sums(fit, frame, name, self.gradients, self._enough) for name in names]
        if (fewest := min(self.ways, key=lambda way: way.count)).count < 2:
            raise LeastwiseError(
                f"Column {quoted(fewest.name)} puts all the rows in one cluster. Cluster by a column that varies."
            )
        self.count, factors = fewest.count, len(design.factors)
        main = [at for at, factor in enumerate(design.factors) if (factor.variable,) in design.terms]
        idle = {
            design.columns[at].term
            for at in range(len(design.columns))
            if reported.kept[at] and not reported.root[at].any()
        }
        main = [at for at in main if (design.factors[at].variable,) not in idle]  # Such as an instrument.
        inside = [at for at in (*main, *range(factors, factors + len(design.groupings))) if self._is_nested(at)]
        self.nested = {at for at in inside if at < factors}
        self.absorbed = [at - factors for at in inside if at >= factors]
        self.unseen = [] if design.absorbs else _columns_within(reported, self.nested)
        self.blind = np.linalg.qr(fit.directions_of(self.unseen))[0] if self.unseen else None
        self.largest_is_nested = bool(design.held) and largest_held(design) in inside
        self.blind_groups = bool(design.held) and (
            self.largest_is_nested or bool(self.absorbed) or self.is_two_way or self.ways[0].by_group is None
        )

    def _is_nested(self, at: int) -> bool:
        return any(way.within[at].all() for way in self.ways)

    def _enough(self, count: int) -> float:
        """Below so many carrying clusters, CR1's t test errs too often. The more lie idle, the more its df flatter it.

        Two ways of clustering, of which one is often short, keep CR1 unless most clusters are idle.
        """
        return max(min(count / 5, 50), min(count / 3, 20) if self.is_two_way else 20)

    def _is_few(self, way: ClusterSums) -> Array:
        """For each coefficient."""
        few = (way.carriers < self._enough(way.count)) & (way.carriers > 0)
        return np.asarray(few if self.blind is None else few & (np.abs(self.gradients @ self.blind).max(axis=1) < 1e-7))

    def _scale(self) -> float:
        """As in fixest, nested levels are left out of the count of coefficients."""
        design, fit = self.design, self.fit
        uncounted = sum(design.columns[at].feature == design.structure.one for at in self.unseen) - bool(self.unseen)
        if design.absorbs:
            uncounted = min(sum(design.groupings[at].size - 1 for at in self.absorbed), self.solution.groups.columns)
        elif self.largest_is_nested:
            uncounted += self.solution.groups.rank
        return self.count / (self.count - 1) * (fit.nobs - 1) / (fit.df_resid + max(uncounted, 0))

    def estimate(self) -> tuple[Covariance, list[Note]]:
        ways, scale, df = self.ways, self._scale(), self.count - 1
        counts = " and ".join([*(f"{way.count:,}" for way in ways[:-1]), counted(ways[-1].count, "cluster")])
        label = f"clustered by {' and '.join(way.name for way in ways)} ({counts})"
        if self.survey:  # A cluster whose rows were all dropped was still sampled.
            column = self.frame.source.categorical[ways[0].name]
            sampled = self.count if column.declared else len(column.levels)
            scale, df = sampled / (sampled - 1), max(self.count - self.solution.column_rank, 1)
            label = f"survey, {label}"
        few = list(map(self._is_few, ways))
        if self.cov == "CR2" or (self.cov != "CR1" and np.any(few)):
            covariance, scale = self._adjusted(f"{label[:-1]}, CR2)", few, scale), 1.0
        else:
            parts = [(np.sqrt(scale) * way.scores, self._own_errors(way, np.sqrt(scale))) for way in ways]
            covariance = self._assembled(Covariance(label, df, 0.0), parts)
        notes = list(self._notes(covariance, few))
        if len(ways) > 1:
            overlap = replace(covariance, directions=covariance.directions - scale * self._cells())
            variances = np.einsum("ij,ij->i", self.gradients @ overlap.directions, self.gradients)
            if (variances[self._seen(covariance)] > 0).all():
                return overlap, notes
            cause = "The usual two-way formula gives a negative variance here"
            notes.append(Note(f"{cause}, so the two ways' variances were added. That errs towards wider intervals."))
        return covariance, notes

    def _seen(self, covariance: Covariance) -> Array:
        return covariance.sees(Estimates.sure(np.zeros(len(self.gradients)), self.gradients))

    def _own_errors(self, way: ClusterSums, factor: float) -> Any:
        """Held effects by clusters."""
        if self.blind_groups or not isinstance(groups := self.solution.groups, FactorEffects):
            return None
        return (sparse().diags_array(factor * groups.variance) @ way.by_group.T).tocsr()

    def _assembled(self, covariance: Covariance, parts: Sequence[tuple[Array, Any]]) -> Any:
        """From each way's scores along the directions, and its errors in the held effects."""
        (scores, errors), meat = parts[0], sum(own.T @ own for own, _ in parts)
        covariance = replace(covariance, directions=meat, blind=self.blind, blind_groups=self.blind_groups)
        if errors is None:
            return covariance
        lone = np.zeros(errors.shape[0])
        if not isinstance(covariance, FewClusters) or not len(covariance.own):
            largest = largest_held(self.design)
            span = self.design.held[largest - len(self.design.factors) if self.design.absorbs else 0]
            # Each differs, so that two lone levels do not cancel in their contrast.
            lone[span] = self.ways[0].within[largest] * np.linspace(1, 2, span.stop - span.start) ** 0.5
        unseen = lone if self.cov != "CR1" and lone.any() else None
        # Where there are more clusters than effects, the product is smaller than its factors.
        cross, root = (errors @ scores, None) if len(scores) > len(lone) else (errors, scores)
        return replace(covariance, groups=(errors, errors), cross=cross, cross_root=root, unseen=unseen)

    def _crossing_effects(self, units: Array) -> tuple[Array, int]:
        """Of the held effects that cut across the clusters: those that CR2 follows, and a count of the others."""
        groups, largest = self.solution.groups, np.flatnonzero(units)
        nested = sum(size - 1 for at in self.absorbed if (size := self.design.groupings[at].size) != len(largest))
        if self.largest_is_nested:
            return largest[:0], max(groups.rank - len(largest) - nested, 0)
        can_follow = len(largest) <= _MOST_OWN and all(way.by_group is not None for way in self.ways)
        own = largest if groups.size and can_follow else largest[:0]
        return own, max(groups.rank - len(own) - nested, 0)

    def _adjusted(self, label: str, few: list[Array], scale: float) -> FewClusters:
        """CR2. What fitting the effects that it does not follow takes from the residuals is made up for on average."""
        groups, rank = self.solution.groups, self.solution.rank
        units = np.sqrt(np.atleast_1d(groups.variance_at(np.arange(groups.size))))
        own, others = self._crossing_effects(units)
        if self.cov == "CR2" and others:
            raise LeastwiseError('Too many levels cut across the clusters for cov="CR2". Leave cov out, or use "CR1".')
        factor, blocks, parts = np.sqrt(1 + others / self.fit.df_resid), [], []
        for way, is_few in zip(self.ways, few):
            chosen, errors = self._heaviest(way, is_few, rank + len(own)), self._own_errors(way, factor)
            scores = np.hstack([way.scores, way.by_group[:, own].toarray() * units[own]]) if len(own) else way.scores
            blocks.append(Blocks.of(self.fit, self.frame, way.name, chosen, own))
            adjusted = scores * np.sqrt(scale)
            adjusted[chosen] = factor * blocks[-1].restored(scores[chosen])
            if len(own) and errors is not None:
                placed = sparse().eye_array(groups.size, format="csr")[:, own]
                errors = placed @ sparse().csr_array((adjusted[:, rank:] * units[own]).T)
            parts.append((adjusted[:, :rank], errors))
        bare = FewClusters(label, self.count - 1, 0.0, blocks=tuple(map(tuple, blocks)), own=own, units=units[own])
        found: FewClusters = self._assembled(bare, parts)
        dfs = found.df_for(Estimates.sure(np.zeros(len(self.gradients)), self.gradients)[self._seen(found)])
        return replace(found, least_df=float(np.min(dfs, initial=found.df)))

    def _heaviest(self, way: ClusterSums, is_few: Array, width: int) -> Array:
        """The clusters to adjust: all, or where that is costly, those that have a real part in what few carry."""
        size = len(way.scores)
        if size * width**2 <= (_MOST_BLOCKS if self.cov == "CR2" else _ALL_BLOCKS):
            return np.arange(size)
        if self.cov == "CR2":
            raise LeastwiseError(
                f'cov="CR2" keeps {width:,} squared sums for each of {size:,} clusters, and the limit is '
                f"{_MOST_BLOCKS:,} in all. Leave cov out, which adjusts only the clusters that need it."
            )
        shares = way.shares[is_few].max(axis=0, initial=0)
        return np.argsort(-shares)[: min(np.count_nonzero(shares > 0.002), _MOST_BLOCKS // width**2)]

    def _cells(self) -> Array:
        """Σ s s' over the cells where two ways' clusters meet. Cameron, Gelbach and Miller (2011), JBES 29, 238-249."""
        fit, (first, second) = self.fit, (way.name for way in self.ways)
        size = len(self.ways[1].scores)
        require_small_table(min(fit.nobs, size * len(self.ways[0].scores)), "pairs of clusters", self.design)

        def work(rows: Rows) -> SparseTally:
            keys = rows.codes_of(first) * size + rows.codes_of(second)
            return SparseTally.of(keys, list(rows.repeated(fit.scores(rows))))

        return np.asarray(cross_product(np.array(self.frame.reduce(work, False, self.solution.rank).totals()[1])))

    def _notes(self, covariance: Covariance, few: list[Array]) -> Iterator[Note]:
        design, seen = self.design, self._seen(covariance)

        def named(which: Array) -> str:
            names = (design.columns[at].name or "The intercept" for at in self.columns[which])
            return listed(list(dict.fromkeys(names)), 4)

        if self.nested and not design.absorbs:
            labels = listed(sorted(design.factors[at].variable.label for at in self.nested))
            yield Note(f"The levels of {labels} lie within clusters, so they and the intercept have no standard error.")
        if (lone := np.any(few, axis=0) & ~seen).any():
            cause = "One cluster alone decides it, and a single cluster cannot show its own error"
            yield Note(f"No standard error for {named(lone)}. {cause}. It needs more such clusters.", serious=True)
        if (thin := np.any(few, axis=0) & seen).any():
            if isinstance(covariance, FewClusters):
                yield Note(
                    f"Few clusters carry {named(thin)}, so errors are CR2, each with its own degrees of freedom."
                )
            else:
                way_out = provided(not self.survey, " Leave cov out for errors that allow for that.")
                yield Note(f"Few clusters carry {named(thin)}, so these errors tend to be too small.{way_out}", True)
        if covariance.unseen is not None and design.eliminated is not None:
            factor = design.eliminated_factor
            codes = np.flatnonzero(covariance.unseen)
            levels = listed([quoted(factor.levels[code]) for code in codes[:3]], total=len(codes))
            yield Note(
                f"These levels of {factor.name} each lie within one cluster, and have no standard error: {levels}."
            )


def _columns_within(solution: Solution, nested: set[int]) -> list[int]:
    """The columns that nested levels span. Their scores add up to zero in each cluster, which shows no error."""
    design, structure = solution.design, solution.design.structure
    terms = [term for term in design.formula.terms if set() < {*structure.factors_of(term)} <= nested]
    numbers = {frozenset(structure.numbers_of(term)) for term in terms}
    return [
        at
        for at, column in enumerate(design.columns)
        if solution.kept[at]
        and solution.root[at].any()
        and {contrast.factor for contrast in column.contrasts} <= nested
        and frozenset(variable for variable, _ in column.numbers) in numbers
    ]
