"""Fit every group: by one batch where least squares allows, and otherwise one by one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from leastwise.api.per_group.members import MAX_HELD_CELLS, finder, groups_of, rows_of, type_of
from leastwise.contract.fit import Fit
from leastwise.contract.fitting import fit_source
from leastwise.contract.model import Fitted, Model
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.grouping import Grouping
from leastwise.design.learn import learn
from leastwise.design.masking import Mask
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.design.structure import structure_of
from leastwise.engine.batches import Batch, batch_sums, solve_batch
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Formula, Variable
from leastwise.inference.hypotheses import all_parameters
from leastwise.models.ols import LinearFit, Ols, measures_of_squares
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, Source
from leastwise.sources.gaps import refuse_gap_codes
from leastwise.uncertainty.covariance import Covariance
from leastwise.wording import counted, listed


@dataclass(frozen=True)
class GroupRows:
    """What it takes to fit any one group again."""

    model: Model
    formula: Formula
    source: Source
    mask: Mask
    grouping: Grouping

    def fitted(self, block: Block | None, positions: Array, index: Any = None) -> Fitted:
        if block is None:
            raise LeastwiseError(
                f"It is past the limit of {MAX_HELD_CELLS:,} cells for a group that is fitted by itself. Fit it alone."
            )
        mask = replace(self.mask, excluded=np.flatnonzero(np.isin(positions, self.mask.excluded)))
        return fit_source(self.model, self.formula, self.source.part(block, positions, index), mask)

    def keys_of(self, rows: Rows) -> Array:
        return self.grouping.find([rows.codes_of(factor.name) for factor in self.grouping.factors])


@dataclass
class GroupFits:
    model: Model
    grouping: Grouping
    types: tuple[str, ...]  # Of the columns that make the groups.
    notes: list[Note]
    design: Design | None = None  # The batch's.
    batch: Batch | None = None
    ranges: dict[str, Array] = field(default_factory=dict)  # By column: its least and greatest, or those by groups.
    singles: dict[int, Fit] = field(default_factory=dict)
    failed: dict[int, str] = field(default_factory=dict)

    @cached_property
    def batched(self) -> Array:
        return np.flatnonzero(self.batch.solved) if self.batch else np.zeros(0, np.intp)

    @cached_property
    def fitted(self) -> Array:
        return np.sort(np.array([*self.singles], np.intp).tolist() + self.batched.tolist())

    @cached_property
    def batch_measures(self) -> dict[str, Array]:
        assert self.batch
        batch, rank = self.batch, len(self.batch.table)
        found = measures_of_squares(batch.rss, batch.tss - batch.rss, batch.nobs, rank, True, batch.log_weights)
        with np.errstate(all="ignore"):
            fvalue = found["ess"] / (rank - 1 or np.nan) / np.square(found["sigma"])
        tests = {"fvalue": fvalue, "f_pvalue": special.fdtrc(rank - 1, batch.nobs - rank, fvalue)}
        return found | {"df_model": np.full(len(fvalue), rank - 1)} | tests

    def __getitem__(self, group: int) -> Fit:
        if group in self.singles:
            return self.singles[group]
        assert self.batch and self.design
        table = self.batch.table[..., group]
        nobs = int(self.batch.nobs[group])
        raw = np.zeros((self.design.raw_size,) * 2)
        measures = {name: own[group].item() for name, own in self.batch_measures.items()}
        raw[self.design.structure.one, self.design.structure.one] = self.batch.weight[group]
        return LinearFit(
            model=self.model,
            solutions=(Solution(self.design, table, np.ones(len(table), bool)),),
            covariance=Covariance.classical(measures["sigma"] ** 2, nobs - len(table)),
            gram=Gram(raw),
            nobs=nobs,
            dropped=0,
            measures=measures,
            ranges={
                name: tuple((own if own.ndim == 1 else own[:, group]).tolist()) for name, own in self.ranges.items()
            },
            notes=(),
        )

    @property
    def example(self) -> Fit:
        """One that stands for them all in reading new rows. It has the batch's design, and the whole table's ranges."""
        if not len(self.batched):
            return self[int(self.fitted[0])]
        ranges = {name: (float(np.min(own[0])), float(np.max(own[1]))) for name, own in self.ranges.items()}
        return replace(self[int(self.batched[0])], ranges=ranges)

    @cached_property
    def references(self) -> dict[Variable, str]:
        """Each factor's reference level in the batch, or else its commonest among the groups."""
        votes = Counter[tuple[Variable, str]]()
        singles = [(fit.design, 1) for fit in self.singles.values()]
        for design, count in [(self.design, len(singles) + 1), *singles]:
            for factor in design.factors if design else ():
                votes[factor.variable, factor.levels[factor.reference]] += count
        return dict(pair for pair, _ in reversed(votes.most_common()))

    def names_in(self, fit: Fit) -> list[str]:
        """A coefficient that is measured from another level than the usual says so, and gets a name apart."""
        design, names = fit.design, list(all_parameters(fit)[0])
        for factor in design.factors:
            if (level := factor.levels[factor.reference]) != self.references[factor.variable]:
                holding = [{*term} for term in design.formula.terms if factor.variable in term]
                start = 0
                for own in fit.parameters:
                    for term, span in (own.terms or {(): range(len(own.names))}).items():
                        for at in span if any({*term} <= other for other in holding) else ():
                            names[start + at] += f" (from {factor.name} {level})"
                    start += len(own.names)
        return names

    def find_ranges(self, rows: GroupRows) -> None:
        """Each batched group's own. It takes a pass, so it waits until they are needed."""
        if not self.design or all(own.ndim == 2 for own in self.ranges.values()):
            return
        names, size = list(self.ranges), self.grouping.size

        def work(own: Rows) -> _Extremes:
            found, keys = np.full((len(names), 2, size), np.inf), rows.keys_of(own)
            for (low, high), name in zip(found, names):
                np.minimum.at(low, keys, own.values(name))
                np.minimum.at(high, keys, -own.values(name))
            return _Extremes(found)

        found = ModelFrame(rows.source, self.design, rows.mask).reduce(work).least
        self.ranges = dict(zip(names, found * np.array([[1], [-1]])))


@dataclass(frozen=True)
class _Extremes:
    least: Array

    def __add__(self, other: _Extremes) -> _Extremes:
        return _Extremes(np.minimum(self.least, other.least))


def fit_groups(
    model: Model, formula: Formula, source: Source, excluded: Array, by: tuple[str, ...]
) -> tuple[GroupFits, GroupRows]:
    mask, grouping = model.mask(formula), groups_of(source, by)
    rows = GroupRows(model, formula, source, replace(mask, required=(*mask.required, *by), excluded=excluded), grouping)
    found = GroupFits(model, grouping, tuple(type_of(source, name) for name in by), list(source.scan.notes))
    if not _fit_batch(found, rows):
        find = finder(grouping, source.categorical)
        if lost := source.reduce(lambda block: int(np.count_nonzero(find(block) < 0)), 1):
            found.notes.append(Note(f"Dropped {counted(lost, 'row')} with no {listed(by, 6, 'or')}."))
    for group, block, positions in rows_of(source, grouping, np.setdiff1d(np.arange(grouping.size), found.batched)):
        try:
            found.singles[group] = rows.fitted(block, positions)[0]
        except LeastwiseError as error:
            found.failed[group] = str(error)
    outcomes = max((list(fit.answers()) for fit in found.singles.values()), key=len, default=[])
    for group in [group for group, fit in found.singles.items() if list(fit.answers()) != outcomes]:
        found.failed[group] = (
            f"It has only the outcomes {listed(list(found.singles.pop(group).answers()))}. Fit it alone."
        )
    if not len(found.fitted):
        raise LeastwiseError(f"No group could be fitted. {next(iter(found.failed.values()), 'None has any rows.')}")
    ends: list[Any] = [found.ranges, *(fit.ranges for fit in found.singles.values())]
    refuse_gap_codes(source, {name: _widest([own[name] for own in ends if name in own]) for name in ends[-1]})
    found.notes += _warnings(found)
    return found, rows


def _widest(ranges: list[Any]) -> tuple[float, float]:
    return float(np.min(ranges)), float(np.max(ranges))


def _fit_batch(found: GroupFits, rows: GroupRows) -> bool:
    """Only where each group's design would be the same as the whole table's, and its errors need no further pass."""
    model, formula = rows.model, rows.formula
    if (
        not isinstance(model, Ols)
        or not model.sandwich().is_classical
        or not formula.is_plain
        or () not in formula.terms
    ):
        return False
    if (structure := structure_of(formula, frozenset(rows.source.numbers))).to_learn or structure.splines:
        return False
    try:
        learned = learn(
            rows.source,
            formula,
            rows.mask,
            eliminate=False,
            also=lambda own: batch_sums(own, rows.keys_of(own), rows.grouping.size),
        )
    except LeastwiseError:  # The cause may lie in one group.
        return False
    found.design, found.batch = learned.frame.design, solve_batch(learned.frame, learned.sums, rows.keys_of)
    found.notes, found.ranges = learned.notes, {name: np.array(own) for name, own in learned.ranges.items()}
    return True


def _warnings(found: GroupFits) -> Iterator[Note]:
    def name(group: int) -> str:
        return found.grouping.keeping(np.arange(found.grouping.size) == group).names(", ")[0]

    if found.failed:
        first, count = min(found.failed), counted(len(found.failed), "group")
        yield Note(f"{count} could not be fitted: see failed. For {name(first)}: {found.failed[first]}", serious=True)
    alarms = {group: [note for note in fit.notes if note.serious] for group, fit in found.singles.items()}
    if noted := [group for group, own in alarms.items() if own]:
        lead = f"The fit has a warning in {counted(len(noted), 'group')}: see each one's notes."
        yield Note(f"{lead} For {name(noted[0])}: {alarms[noted[0]][0].text}", serious=True)
