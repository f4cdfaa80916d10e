"""Change a variable, predict, and average over the fitted rows, with exact gradients for the errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from typing import Any, TypeAlias

import numpy as np

from leastwise.design.coding import Factor
from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows, raw_sums
from leastwise.design.structure import Group
from leastwise.errors import LeastwiseError
from leastwise.models.estimates import Estimates
from leastwise.models.families import Family
from leastwise.models.fit import Fit
from leastwise.models.solution import Solution
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally, indicators, sparse
from leastwise.sources import Block
from leastwise.sources.parallel import merge
from leastwise.wording import listed

MAX_GROUPS = 10_000
MAX_CURVED_LEVELS = 200  # On a scale that is not linear, each level costs a prediction for every row.

# A quantity's total in each group, and its gradient as sums of raw columns. On a linear scale the gradient says it all.
_Total: TypeAlias = tuple[Tally | None, dict[Group, Any]]


@dataclass(frozen=True)
class Averages:
    """For each group that has rows: some columns' average slopes, and the mean at each level of some factors."""

    groups: list[tuple[str, ...]]
    slopes: dict[str, Estimates]
    at_levels: dict[int, Callable[[Array], Estimates]]  # Level by level, and within a level group by group.
    overall: Estimates  # The mean prediction.
    sizes: dict[int, int]  # Of each factor.

    def means(self, factor: int) -> Estimates:
        return self.at_levels[factor](np.arange(self.sizes[factor]))


def numeric_predictors(design: Design) -> list[str]:
    used = {name for atom in design.structure.atoms[:-1] for name in atom.columns}
    return [name for name in design.formula.predictors if name in used and design.is_numeric(name)]


def has_too_many_levels(design: Design, family: Family, factor: Factor) -> bool:
    return len(factor.levels) > MAX_CURVED_LEVELS and _takes_a_prediction_per_level(design, family, factor)


def _takes_a_prediction_per_level(design: Design, family: Family, factor: Factor) -> bool:
    return not family.linear or design.is_tied(factor)


def average(
    fit: Fit,
    frame: ModelFrame,
    family: Family,
    names: Sequence[str] = (),
    factors: Sequence[int] = (),
    by: Sequence[str] = (),
    at: Mapping[str, Any] = {},
) -> Averages:
    """One pass. `at` holds columns at a number, or at a level given by its code in the source."""
    design, frame = fit.design, frame.with_labels(by)
    labels = [frame.source.levels[name].levels for name in by]
    shape = tuple(map(len, labels))
    if (size := prod(shape)) > MAX_GROUPS:
        raise LeastwiseError(
            f"by= makes {size:,} groups, and the limit is {MAX_GROUPS:,}. Use at= for a numeric column."
        )
    require_small_table(size * max([1, *design.cells(tuple(factors))]), "groups and levels", design)
    encoder = Encoder(design, frame.source.levels, Mask(), frame.outcome)
    one_by_one = [factor for factor in factors if _takes_a_prediction_per_level(design, family, design.factors[factor])]
    settings = {factor: _level_settings(frame, design.factors[factor]) for factor in one_by_one}
    work = _Pass(fit.solution, family, encoder, names, settings, by, shape, frame.setting(at) if at else None)
    if (found := frame.reduce(work, extra_width=2 * len(design.structure.features))) is None:
        raise LeastwiseError(f"No fitted row has a value of {listed(by)}. Group by another column.")
    sizes, overall, slopes, levels = found
    all_counts = sizes.totals()[0]
    present = np.flatnonzero(all_counts)
    counts = all_counts[present]

    def mean_gradient(total: _Total) -> tuple[Array, Any]:
        raw, by_level = raw_sums(design, total[1])
        shares = None if by_level is None else sparse().diags_array(1 / counts) @ by_level[present]
        return raw[present] / counts[:, None], shares

    def mean(total: _Total, span: float = 1.0) -> Estimates:
        """Whether a slope is estimable is judged by what it would do over its column's `span`."""
        found = fit.solution.at_sums(*mean_gradient(total))
        value = found.value if total[0] is None else total[0].totals()[0][present] / counts
        return replace(found, value=value, drift=found.drift * span)

    def at_levels(factor: int) -> Callable[[Array], Estimates]:
        if factor not in levels:
            return partial(_linear_means, fit, factor, *mean_gradient(overall))
        return lambda chosen: Estimates.stacked([mean(levels[factor][level]) for level in chosen])

    groups = list(product(*labels))
    return Averages(
        [groups[key] for key in present],
        {name: mean(slopes[name], float(np.ptp(fit.ranges[name])) or 1.0) for name in names},
        {factor: at_levels(factor) for factor in factors},
        mean(overall),
        {factor: len(design.factors[factor].levels) for factor in factors},
    )


def _level_settings(frame: ModelFrame, factor: Factor) -> Sequence[Block | None]:
    """What else is set for each level. A comparison's two sides are compared where they meet."""
    if not frame.design.is_tied(factor):
        return [None] * len(factor.levels)
    if factor.column:
        return [frame.setting({factor.column: code}) for code in frame.source_codes(factor.column)]
    return [frame.setting(factor.threshold)] * 2


@dataclass(frozen=True)
class _Pass:
    """Sums, within each group: the rows, their predictions, each name's slope, and the predictions at each level."""

    solution: Solution
    family: Family
    encoder: Encoder
    names: Sequence[str]
    factors: Mapping[int, Sequence[Block | None]]
    by: Sequence[str]
    shape: tuple[int, ...]
    setting: Block | None

    def __call__(self, rows: Rows) -> tuple[Any, ...] | None:
        rows, keys = self._grouped(rows)
        if not rows.size:
            return None
        rows = self._set(rows, self.setting)
        mean, slope = self._respond(rows)
        slopes = {name: self._slope(rows, keys, name, mean, slope) for name in self.names}
        levels = {factor: self._at_levels(rows, keys, factor) for factor in self.factors}
        return self._sum(rows.ones, keys), self._prediction(rows, keys, mean, slope), slopes, levels

    def _grouped(self, rows: Rows) -> tuple[Rows, Array | None]:
        """The rows that have a group, and its number."""
        if not self.by:
            return rows, None
        codes = np.array([rows.labels(name) for name in self.by])
        labelled = np.flatnonzero((codes >= 0).all(axis=0))
        return rows.take(labelled), np.ravel_multi_index(tuple(codes[:, labelled]), self.shape)

    def _set(self, rows: Rows, setting: Block | None) -> Rows:
        return rows if setting is None else self.encoder(rows.as_block().overridden(setting))

    def _respond(self, rows: Rows) -> tuple[Array | None, Any]:
        if self.family.linear:
            return None, rows.ones
        return self.family.respond(self.solution.predictor(rows) + rows.design.outcome_centre)

    def _sum(self, values: Array, keys: Array | None) -> Tally:
        return Tally(1, values.sum().reshape(1, 1)) if keys is None else Tally.of(keys, [values], prod(self.shape))

    def _prediction(self, rows: Rows, keys: Array | None, mean: Array | None, slope: Array) -> _Total:
        return None if mean is None else self._sum(mean, keys), rows.sums(slope, keys, prod(self.shape))

    def _at_levels(self, rows: Rows, keys: Array | None, factor: int) -> tuple[_Total, ...]:
        changed = (self._set(rows, also).at_level(factor, level) for level, also in enumerate(self.factors[factor]))
        return tuple(self._prediction(rows, keys, *self._respond(rows)) for rows in changed)

    def _slope(self, rows: Rows, keys: Array | None, name: str, mean: Array | None, slope: Array) -> _Total:
        derivative, size = self.encoder.slopes(rows, name), prod(self.shape)
        gradient = derivative.sums(slope, keys, size)
        if mean is None or self.family.curvature is None:
            return None, gradient
        change = self.solution.predictor(derivative) * slope
        return self._sum(change, keys), merge(gradient, rows.sums(change * self.family.curvature(mean), keys, size))


def _linear_means(fit: Fit, factor: int, raw: Array, levels: Any, chosen: Array) -> Estimates:
    """In a linear model, setting a factor only moves each average from all its cells into one level's."""
    design, groups = fit.design, len(raw)
    count, size = len(chosen), len(design.factors[factor].levels)
    moved = np.tile(raw, (count, 1, 1))
    for group, span in design.groups.items():
        if factor in group:
            cells, axis = design.cells(group), group.index(factor)
            totals = raw[:, span].reshape(groups, -1, *cells).sum(axis=2 + axis, keepdims=True)
            shape = (count, 1, 1, *(size if at == axis else 1 for at in range(len(cells))))
            moved[:, :, span] = (np.equal.outer(chosen, np.arange(size)).reshape(shape) * totals).reshape(
                count, groups, -1
            )
    if factor == design.eliminated:
        shares = indicators(np.repeat(chosen, groups), size)
    else:
        shares = None if levels is None else levels[np.tile(np.arange(groups), count)]
    return fit.solution.at_sums(moved.reshape(count * groups, -1), shares)
