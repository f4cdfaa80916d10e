"""Change a variable, predict, and average over the fitted rows, with exact gradients for the errors.

For an answer a(η) of the linear predictors η, an average Σ a / n has the gradient Σ (∂a/∂η) x / n. An average slope
in v is Σ (∂a/∂η) (dη/dv) / n, and has the gradient Σ [(∂a/∂η) dx/dv + (∂²a/∂η²) (dη/dv) x] / n.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from math import prod
from operator import add
from typing import Any, TypeAlias

import numpy as np

from leastwise.contract.answers import Answer
from leastwise.contract.fit import Fit
from leastwise.design.coding import Factor
from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows, raw_sums
from leastwise.design.structure import Group
from leastwise.engine.estimates import Estimates
from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally, indicators, sparse
from leastwise.parallel import merge
from leastwise.sources import Block
from leastwise.wording import listed

MAX_GROUPS = 10_000
MAX_CURVED_LEVELS = 200  # On a scale that is not linear, each level costs a prediction for every row.

# A quantity's total in each group, and its gradient as sums of raw columns for each predictor.
# On a linear scale the gradient says it all.
_Total: TypeAlias = tuple[Tally | None, tuple[dict[Group, Any], ...]]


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
    used = {name for atom in design.structure.predictor_atoms for name in atom.columns}
    used -= {*design.formula.group_columns} if design.absorbs else set()
    return [name for name in design.formula.predictors if name in used and design.is_numeric(name)]


def has_effects(design: Design, factor: Factor) -> bool:
    """A column that also names groups cannot be changed while their effects are held."""
    if factor.variable.equals and not design.factor_of(str(factor.column)).is_comparison:
        return False  # The column's own levels tell it.
    return len(factor.levels) > 1 and not (design.absorbs and factor.column in design.formula.group_columns)


def has_too_many_levels(design: Design, answer: Answer, factor: Factor) -> bool:
    return len(factor.levels) > MAX_CURVED_LEVELS and _takes_a_prediction_per_level(design, answer, factor)


def _takes_a_prediction_per_level(design: Design, answer: Answer, factor: Factor) -> bool:
    return not answer.is_linear or design.is_tied(factor)


def average(
    fit: Fit,
    frame: ModelFrame,
    answer: Answer,
    names: Sequence[str] = (),
    factors: Sequence[int] = (),
    by: Sequence[str] = (),
    at: Mapping[str, Any] = {},
    is_relative: bool = False,
) -> Averages:
    """One pass. `at` holds columns at a number, or at a level given by its code in the source.

    If it `is_relative`, slopes are in the logs of the columns.
    """
    design, frame = fit.design, frame.with_levels(by)
    labels = [frame.source.categorical[name].levels for name in by]
    shape = tuple(map(len, labels))
    if (size := prod(shape)) > MAX_GROUPS:
        raise LeastwiseError(
            f"by= makes {size:,} groups, and the limit is {MAX_GROUPS:,}. Use at= for a numeric column."
        )
    require_small_table(size * max([1, *design.cells(tuple(factors))]), "groups and levels", design)
    encoder = Encoder(design, frame.source.categorical, Mask(), frame.outcome)
    one_by_one = [factor for factor in factors if _takes_a_prediction_per_level(design, answer, design.factors[factor])]
    settings = {factor: _level_settings(frame, design.factors[factor]) for factor in one_by_one}
    drawn = 0 if answer.draws is None else answer.draws.shape[1]
    work = _Pass(answer, encoder, names, settings, by, shape, frame.setting(at) if at else None, is_relative)
    if (found := frame.reduce(work, extra_width=2 * len(design.structure.features) + drawn)) is None:
        raise LeastwiseError(f"No fitted row has a value of {listed(by)}. Group by another column.")
    sizes, overall, slopes, levels = found
    all_counts = sizes.totals()[0]
    present = np.flatnonzero(all_counts)
    counts = all_counts[present]

    def mean_gradient(sums: dict[Group, Any]) -> tuple[Array, Any]:
        raw, by_group = raw_sums(design, sums)
        shares = None if by_group is None else sparse().diags_array(1 / counts) @ by_group[present]
        return raw[present] / counts[:, None], shares

    def mean(total: _Total, span: float = 1.0) -> Estimates:
        """Whether a slope is estimable is judged by what it would do over its column's `span`."""
        parts = [solution.at_sums(*mean_gradient(sums)) for solution, sums in zip(answer.solutions, total[1])]
        found = reduce(add, parts)
        values = found.value[None] if total[0] is None else total[0].totals()[:, present] / counts
        value = values.mean(axis=0)
        found = replace(found, gradient=(values - value).T) if drawn else found
        return replace(found, value=value, null=np.hstack([part.null for part in parts]) * span)

    def at_levels(factor: int) -> Callable[[Array], Estimates]:
        if factor not in levels:
            return partial(answer.solutions[0].at_levels, factor, *mean_gradient(overall[1][0]))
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

    answer: Answer
    encoder: Encoder
    names: Sequence[str]
    factors: Mapping[int, Sequence[Block | None]]
    by: Sequence[str]
    shape: tuple[int, ...]
    setting: Block | None
    is_relative: bool

    def __call__(self, rows: Rows) -> tuple[Any, ...] | None:
        rows, keys = self._grouped(rows)
        if not rows.size:
            return None
        sums = _Sums(self.answer, keys, prod(self.shape), rows.shares)
        rows = self._set(rows, self.setting)
        etas, mean, slopes = sums.respond(rows)
        changes = {name: sums.slope(rows, self._derivative(rows, name), etas, slopes) for name in self.names}
        levels = {factor: self._at_levels(rows, sums, factor) for factor in self.factors}
        return sums.total(rows.ones), sums.prediction(rows, mean, slopes), changes, levels

    def _derivative(self, rows: Rows, name: str) -> Rows:
        found = self.encoder.slopes(rows, name)
        return replace(found, features=found.features * rows.values(name)) if self.is_relative else found

    def _grouped(self, rows: Rows) -> tuple[Rows, Array | None]:
        """The rows that have a group, and its number."""
        if not self.by:
            return rows, None
        codes = np.array([rows.codes_of(name) for name in self.by])
        labelled = np.flatnonzero((codes >= 0).all(axis=0))
        return rows.take(labelled), np.ravel_multi_index(tuple(codes[:, labelled]), self.shape)

    def _set(self, rows: Rows, setting: Block | None) -> Rows:
        return rows if setting is None else self.encoder(rows.as_block().overridden(setting))

    def _at_levels(self, rows: Rows, sums: "_Sums", factor: int) -> tuple[_Total, ...]:
        changed = (self._set(rows, also).at_level(factor, level) for level, also in enumerate(self.factors[factor]))
        return tuple(sums.prediction(rows, *sums.respond(rows)[1:]) for rows in changed)


@dataclass(frozen=True)
class _Sums:
    """Over one block's rows, by group, with each row counted for the individuals that it stands for."""

    answer: Answer
    keys: Array | None
    size: int
    shares: Array | None

    def respond(self, rows: Rows) -> tuple[Sequence[Array], Array | None, Sequence[Array]]:
        if self.answer.is_linear:
            return (), None, [rows.ones]
        etas = self.answer.predictors(rows)
        return etas, *self.answer.respond(etas)

    def total(self, values: Array) -> Tally:
        values = self._counted(values)
        return Tally(1, values.sum().reshape(1, 1)) if self.keys is None else Tally.of(self.keys, [values], self.size)

    def prediction(self, rows: Rows, mean: Array | None, slopes: Sequence[Array]) -> _Total:
        if (draws := self.answer.draws) is not None:
            return self._by_draw(self.answer.link.respond(rows.times(draws))[0]), self._gradient(rows, slopes)
        return None if mean is None else self.total(mean), self._gradient(rows, slopes)

    def _by_draw(self, values: Array) -> Tally:
        values = self._counted(values)
        return Tally(
            self.size,
            values.sum(axis=1, keepdims=True) if self.keys is None else values @ indicators(self.keys, self.size),
        )

    def slope(self, rows: Rows, derivative: Rows, etas: Sequence[Array], slopes: Sequence[Array]) -> _Total:
        gradient = self._gradient(derivative, slopes)
        if self.answer.is_linear:
            return None, gradient
        if (draws := self.answer.draws) is not None:
            return self._by_draw(self.answer.link.respond(rows.times(draws))[1] * derivative.times(draws)), gradient
        moves = self.answer.moves(rows, derivative)
        change = reduce(add, map(np.multiply, moves, slopes))
        return self.total(change), merge(gradient, self._gradient(rows, self.answer.bend(etas, moves)))

    def _gradient(self, rows: Rows, slopes: Sequence[Array]) -> tuple[dict[Group, Any], ...]:
        return tuple(rows.sums(self._counted(slope), self.keys, self.size) for slope in slopes)

    def _counted(self, values: Array) -> Array:
        return values if self.shares is None else values * self.shares
