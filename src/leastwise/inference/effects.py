"""Change a variable, predict, and average over the fitted rows: slopes, differences and adjusted means."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows, raw_sums
from leastwise.errors import LeastwiseError, warn
from leastwise.inference.scales import response
from leastwise.inference.tukey import tukey_critical, tukey_p
from leastwise.models.covariance import Columns
from leastwise.models.estimates import Estimates
from leastwise.models.families import Family
from leastwise.models.fit import Fit
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally, indicators
from leastwise.sources import Block, Need, open_table, select
from leastwise.wording import listed, quoted, suggestion

MAX_GROUPS, MAX_CURVED_LEVELS, MAX_PAIRWISE_LEVELS = 10_000, 200, 100


@dataclass(frozen=True)
class Averages:
    """For each group that has rows: some columns' average slopes, and the mean at each level of some factors."""

    groups: list[tuple[str, ...]]
    slopes: dict[str, Estimates]
    means: dict[int, Estimates]  # Level by level, and within a level group by group.
    overall: Array  # The mean prediction, on a scale that is not linear.


def numeric_predictors(design: Design) -> list[str]:
    atoms = design.structure.atoms[:-1]
    return [name for name in design.formula.predictors if any(name in atom.columns for atom in atoms)]


def factor_name(design: Design, factor: int) -> str:
    return design.factors[factor].column or design.factors[factor].variable.label


def average(
    fit: Fit,
    frame: ModelFrame,
    family: Family,
    names: Sequence[str],
    factors: Sequence[int],
    by: Sequence[str] = (),
    at: Mapping[str, Any] = {},
) -> Averages:
    """One pass. `at` holds columns at a number, or at a level given by its code in the source."""
    design, solution, frame = fit.design, fit.solution, frame.with_labels(by)
    shape, linear = [len(frame.source.levels[name].levels) for name in by], family.curvature is None
    if (size := prod(shape)) > MAX_GROUPS:
        raise LeastwiseError(
            f"by= makes {size:,} groups, and the limit is {MAX_GROUPS:,}. Use at= for a numeric column."
        )
    require_small_table(size * max([1, *design.cells(tuple(factors))]), "groups and levels", design)
    encoder = Encoder(design, frame.source.levels, Mask(), frame.outcome)

    def work(rows: Rows) -> dict[Any, Any] | None:
        keys = None
        if by:
            codes = np.array([rows.labels(name) for name in by])
            labelled = np.flatnonzero((codes >= 0).all(axis=0))
            rows, keys = rows.take(labelled), np.ravel_multi_index(tuple(codes[:, labelled]), shape)
            if not rows.size:
                return None
        rows = encoder(_held_at(rows, at)) if at else rows

        def total(values: Array) -> Tally:
            return Tally(1, values.sum().reshape(1, 1)) if keys is None else Tally.of(keys, [values], size)

        def respond(rows: Rows) -> tuple[Array, Any]:
            return family.respond(solution.predictor(rows) + design.outcome_centre)

        ones = rows.floats[-1]
        found: dict[Any, Any] = {"count": total(ones)}
        mean, slope = (ones, ones) if linear else respond(rows)
        found["overall"] = total(mean)
        for name in names:
            derivative = encoder.slopes(rows, name)
            found["slope", name] = derivative.sums(slope, keys, size)
            if family.curvature is not None:
                change = solution.predictor(derivative) * slope
                found["value", name], found["bend", name] = (
                    total(change),
                    rows.sums(change * family.curvature(mean), keys, size),
                )
        if linear and factors:
            found["rows"] = rows.sums(ones, keys, size)
        for factor in () if linear else factors:
            for level in range(len(design.factors[factor].levels)):
                mean, slope = respond(changed := rows.at_level(factor, level))
                found["value", factor, level], found["slope", factor, level] = (
                    total(mean),
                    changed.sums(slope, keys, size),
                )
        return found

    if (found := frame.reduce(work, extra_width=2 * len(design.structure.features))) is None:
        raise LeastwiseError(f"No fitted row has a value of {listed(by)}. Group by another column.")
    counts = found["count"].totals()[0]
    present = np.flatnonzero(counts)

    def averaged(*key: Any) -> tuple[Array, Array | None]:
        raw, levels = raw_sums(design, found[key if key[1:] else key[0]])
        return raw[present] / counts[present, None], None if levels is None else levels[present] / counts[present, None]

    def estimate(*key: Any, unit: float = 1.0) -> Estimates:
        result = solution.at_sums(*averaged("slope", *key))
        if linear:
            return replace(result, drift=result.drift * unit)
        if ("bend", *key) in found:
            result += solution.at_sums(*averaged("bend", *key))
        return replace(
            result, value=found["value", *key].totals()[0][present] / counts[present], drift=result.drift * unit
        )

    # Whether a slope is estimable is judged by what it would do over the column's range.
    slopes = {name: estimate(name, unit=float(np.ptp(fit.ranges[name])) or 1.0) for name in names}
    means = {
        factor: _linear_means(fit, factor, *averaged("rows"))
        if linear
        else Estimates.stacked([estimate(factor, level) for level in range(len(design.factors[factor].levels))])
        for factor in factors
    }
    labels = [frame.source.levels[name].levels for name in by]
    groups: list[tuple[str, ...]] = (
        [tuple(levels[code] for levels, code in zip(labels, np.unravel_index(key, shape))) for key in present]
        if by
        else [()]
    )
    return Averages(groups, slopes, means, found["overall"].totals()[0][present] / counts[present])


def _held_at(rows: Rows, at: Mapping[str, Any]) -> Block:
    block = rows.as_block()
    for name, value in at.items():
        (block.numbers if name in block.numbers else block.codes)[name] = np.full(rows.size, value)
    return block


def _linear_means(fit: Fit, factor: int, raw: Array, levels: Array | None) -> Estimates:
    """In a linear model, setting a factor only moves each average from all its cells into one level's."""
    design, groups = fit.design, len(raw)
    count = len(design.factors[factor].levels)
    moved = np.tile(raw, (count, 1, 1))
    for group, span in design.groups.items():
        if factor in group:
            cells, axis = design.cells(group), group.index(factor)
            totals = raw[:, span].reshape(groups, -1, *cells).sum(axis=2 + axis, keepdims=True)
            chosen = np.eye(count).reshape(count, 1, 1, *(count if at == axis else 1 for at in range(len(cells))))
            moved[:, :, span] = (chosen * totals).reshape(count, groups, -1)
    if factor == design.eliminated:
        shares = indicators(np.repeat(np.arange(count), groups), count)
    else:
        shares = None if levels is None else np.tile(levels, (count, 1))
    return fit.solution.at_sums(moved.reshape(count * groups, -1), shares)


def effects(
    fit: Fit,
    frame: ModelFrame,
    variables: Sequence[str] | None,
    by: Sequence[str],
    at: Mapping[str, Any],
    scale: str,
    alpha: float,
) -> Columns:
    design, family = fit.design, response(fit, scale)
    names, factors = numeric_predictors(design), [f for f in range(len(design.factors)) if design.cells((f,))[0] > 1]
    if variables is None:
        # Within a group of its own levels, a factor has nothing to be compared with.
        factors = [f for f in factors if factor_name(design, f) not in by] or factors * (not names)
        if family.curvature and (large := [f for f in factors if design.cells((f,))[0] > MAX_CURVED_LEVELS]):
            warn(f"Left out {listed([factor_name(design, f) for f in large])}: more than {MAX_CURVED_LEVELS} levels.")
            factors = [f for f in factors if f not in large]
    else:
        factors = [find_factor(fit, family, name) for name in variables if name not in names]
        names = [name for name in names if name in variables]
    if not names and not factors:
        raise LeastwiseError("The model has no predictor to give an effect of. Add one to the formula.")
    if clash := {*by, *at} & {"variable", "contrast", "estimate", "se", "statistic", "p", "ci_lower", "ci_upper"}:
        raise LeastwiseError(
            f"The table of effects has a column {quoted(min(clash))} of its own. Rename that variable."
        )
    labels, parts = list[tuple[Any, ...]](), list[Estimates]()
    for shown, held in _grid(fit, frame, at):
        found = average(fit, frame, family, names, factors, by, held)
        groups = len(found.groups)
        for name, slope in found.slopes.items():
            labels += [(name, "slope", *group, *shown) for group in found.groups]
            parts.append(slope)
        for factor, table in found.means.items():
            levels, reference = design.factors[factor].levels, design.factors[factor].reference
            reference = 0 if design.factors[factor].variable.sum_coded else reference
            others = np.delete(np.arange(len(levels)), reference)
            name = factor_name(design, factor)
            labels += [
                (name, f"{levels[level]} - {levels[reference]}", *g, *shown) for level in others for g in found.groups
            ]
            rows = others[:, None] * groups + np.arange(groups)
            parts.append(table[rows.ravel()] - table[reference * groups + rows.ravel() % groups])
    order = (
        np.argsort([_place(design, label[0]) for label in labels], kind="stable")
        if len(parts) > 1
        else np.arange(len(labels))
    )
    described = dict(zip(("variable", "contrast", *by, *at), map(list, zip(*(labels[row] for row in order)))))
    return described | _tabulated(fit, Estimates.stacked(parts)[order], alpha)


def _place(design: Design, name: str) -> int:
    names = design.formula.predictors
    return names.index(name) if name in names else len(names)


def _tabulated(fit: Fit, estimates: Estimates, alpha: float) -> Columns:
    if not estimates.estimable.all():
        warn(
            "Some of these are NaN: they rest on an empty cell, or on changing an aliased column apart from the others."
        )
    return fit.covariance.table(estimates, alpha)


def _grid(fit: Fit, frame: ModelFrame, at: Mapping[str, Any]) -> Iterable[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Each combination of the values asked for: as given, and as `average` takes it."""
    design, axes = fit.design, []
    for name, given in at.items():
        if name not in design.formula.predictors:
            raise LeastwiseError(
                f"at= names {quoted(name)}, which is not a predictor. "
                f"{suggestion(name, design.formula.predictors, 'predictors')}"
            )
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        source = select(
            open_table({name: values}), [Need(name, "number" if name in design.numbers else "labels")], design.numbers
        )
        block = next(
            source.each(lambda block: block, 1), Block(0, 0, {name: np.array([np.nan])}, {name: np.array([-1])})
        )
        if name in design.numbers:
            held = block.numbers[name].astype(float)
            if not np.isfinite(held).all():
                raise LeastwiseError(f"at= needs finite values of {name}, not {given!r}.")
            if held.min() < fit.ranges[name][0] or held.max() > fit.ranges[name][1]:
                warn(f"at= holds {name} outside the fitted data, which is extrapolation.")
        else:
            factor = next(factor for factor in design.factors if factor.column == name)
            wanted = np.append(factor.find(source.levels[name].levels), -1)[block.codes[name]]
            if wanted.min() < 0:
                raise LeastwiseError(
                    f"at= gives {name} a level that the fit never saw. "
                    f"{suggestion(str(given), factor.levels, 'levels')}"
                )
            held = (factor.find(frame.source.levels[name].levels) == wanted[:, None]).argmax(axis=1)
        axes.append(list(zip(values, held.tolist())))
    return (
        (tuple(given for given, _ in point), dict(zip(at, (held for _, held in point)))) for point in product(*axes)
    )


def find_factor(fit: Fit, family: Family, name: str) -> int:
    design = fit.design
    for at, factor in enumerate(design.factors):
        if name in (factor.column, factor.variable.label):
            if family.curvature and len(factor.levels) > MAX_CURVED_LEVELS:
                raise LeastwiseError(
                    f"{name} has more than the {MAX_CURVED_LEVELS} levels that can be averaged on this scale. "
                    "Read its coefficients."
                )
            return at
    if name in design.numbers:
        raise LeastwiseError(f"{name} is numeric and has no levels. Use effects(), or write C({name}) in the formula.")
    raise LeastwiseError(
        f"The model has no variable {quoted(name)}. {suggestion(str(name), design.formula.predictors, 'variables')}"
    )


def means(
    fit: Fit, frame: ModelFrame, variable: str, pairwise: bool, scale: str, alpha: float
) -> tuple[list[str], Columns]:
    family = response(fit, scale)
    factor = find_factor(fit, family, variable)
    levels = fit.design.factors[factor].levels
    if pairwise and not 1 < len(levels) <= MAX_PAIRWISE_LEVELS:
        raise LeastwiseError(
            f"Pairs need from 2 to {MAX_PAIRWISE_LEVELS} levels, and {variable} has {len(levels):,}. Use effects()."
        )
    found = average(fit, frame, family, (), [factor]).means[factor]
    if not pairwise:
        table = _tabulated(fit, found, alpha)
        if fit.model == "logit":  # By way of the log odds, so that the ends stay within 0 and 1.
            value = np.clip(found.value, 1e-300, 1 - 1e-16)
            ends = fit.covariance.interval(found.through(np.log(value / (1 - value)), 1 / (value * (1 - value))), alpha)
            table["ci_lower"], table["ci_upper"] = (family.respond(end)[0] for end in ends)
        return list(levels), table
    first, second = map(list, zip(*combinations(range(len(levels)), 2)))
    table = _tabulated(fit, found[second] - found[first], alpha)
    if fit.model != "bayes" and fit.covariance.df > 0:
        reach = tukey_critical(alpha, len(levels), fit.covariance.df) * table["se"]
        table["p"] = tukey_p(table["statistic"], len(levels), fit.covariance.df)
        table["ci_lower"], table["ci_upper"] = table["estimate"] - reach, table["estimate"] + reach
    return [f"{levels[b]} - {levels[a]}" for a, b in zip(first, second)], table
