"""Tables of average slopes and differences, and of adjusted means."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, Literal

import numpy as np

from leastwise.contract.answers import Answer, LogOf, Through
from leastwise.contract.fit import Fit, Scale
from leastwise.design.coding import Factor
from leastwise.design.frame import ModelFrame
from leastwise.engine.estimates import Estimates
from leastwise.errors import LeastwiseError, warn
from leastwise.inference.averages import (
    MAX_CURVED_LEVELS,
    Averages,
    average,
    has_effects,
    has_too_many_levels,
    numeric_predictors,
)
from leastwise.inference.tukey import Tukey
from leastwise.sources import Need, open_new_rows, select
from leastwise.uncertainty.covariance import ESTIMATE_COLUMNS, Columns
from leastwise.wording import listed, quoted, suggestion

MAX_PAIRWISE_LEVELS = 100
_CELLS_AT_ONCE = 1 << 20  # Each effect has a gradient over all the columns, and needs it only until its error is known.


def effects(
    fit: Fit,
    frame: ModelFrame,
    variables: Sequence[str] | None,
    by: Sequence[str],
    at: Mapping[str, Any],
    scale: Scale | Literal["elasticity"],
    alpha: float,
) -> Columns:
    answers = _logged(fit) if scale == "elasticity" else fit.answers(scale)
    place = {name: n for n, name in enumerate(fit.design.formula.predictors)}
    first, several = next(iter(answers.values())), ["outcome"] * (len(answers) > 1)
    names, factors = _usual_variables(fit, first, by) if variables is None else _named(fit, first, variables)
    if is_relative := scale == "elasticity":
        names, factors = (
            [name for name in names if not fit.design.is_date(name) and name not in fit.design.formula.markers],
            [],
        )
        if not names:
            raise LeastwiseError("An elasticity is of a number. For a factor, use means(ratio=True).")
    if not names and not factors:
        raise LeastwiseError("The model has no predictor to give an effect of. Add one to the formula.")
    if clash := {*by, *at} & {"variable", "contrast", *several, *ESTIMATE_COLUMNS, *["df"] * fit.covariance.has_own_df}:
        raise LeastwiseError(
            f"The table of effects has a column {quoted(min(clash))} of its own. Rename that variable."
        )
    labels, parts = list[tuple[Any, ...]](), list[Columns]()
    for point in product(*(_values_to_hold(fit, frame, name, given) for name, given in at.items())):
        shown, held = [given for given, _ in point], {name: value for name, (_, value) in zip(at, point)}
        for outcome, answer in answers.items():
            found, ending = (
                average(fit, frame, answer, names, factors, by, held, is_relative),
                (*shown, *[outcome] * len(several)),
            )
            for name, contrasts, estimates in _contrasts(fit, found):
                contrasts = ["elasticity"] if is_relative else contrasts
                labels += [(name, contrast, *group, *ending) for contrast in contrasts for group in found.groups]
                parts.append(fit.covariance.table(estimates, alpha))
    order = np.argsort([place.get(label[0], len(place)) for label in labels], kind="stable")
    described = dict(zip(("variable", "contrast", *by, *at, *several), map(list, zip(*(labels[row] for row in order)))))
    return described | _with_warning({name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]})


def _logged(fit: Fit) -> dict[str, Answer]:
    if type(answer := fit.answers("original").get("")) is not Through:
        raise LeastwiseError(f"This fit by {fit.model.name} gives no elasticities. Use effects() for slopes.")
    return {"": replace(answer, link=LogOf(answer.link), bounded=None)}


def _usual_variables(fit: Fit, answer: Answer, by: Sequence[str]) -> tuple[list[str], list[int]]:
    names = numeric_predictors(fit.design)
    factors = {at: factor for at, factor in enumerate(fit.design.factors) if has_effects(fit.design, factor)}
    # Within a group of its own levels, a factor has nothing to be compared with.
    others = {at: factor for at, factor in factors.items() if factor.name not in by}
    factors = others if others or names else factors
    large = [at for at, factor in factors.items() if has_too_many_levels(fit.design, answer, factor)]
    if large:
        warn(f"Left out {listed([factors[at].name for at in large])}: more than {MAX_CURVED_LEVELS} levels.")
    return names, [at for at in factors if at not in large]


def _named(fit: Fit, answer: Answer, variables: Sequence[str]) -> tuple[list[str], list[int]]:
    names = [name for name in numeric_predictors(fit.design) if name in variables]
    return names, [_find_factor(fit, answer, name) for name in variables if name not in names]


def _contrasts(fit: Fit, found: Averages) -> Iterator[tuple[str, list[str], Estimates]]:
    """Each variable, its contrasts, and their estimates in every group."""
    for name, slope in found.slopes.items():
        yield name, ["slope"], slope
    for at, means in found.at_levels.items():
        factor, groups = fit.design.factors[at], np.arange(len(found.groups))
        base, others = means(np.array([factor.baseline])), np.delete(np.arange(len(factor.levels)), factor.baseline)
        step = max(_CELLS_AT_ONCE // (len(groups) * fit.design.raw_size), 1)
        for levels in np.split(others, range(step, len(others), step)):
            contrasts = [f"{factor.levels[level]} - {factor.levels[factor.baseline]}" for level in levels]
            yield factor.name, contrasts, means(levels) - base[np.tile(groups, len(levels))]


def _with_warning(table: Columns) -> Columns:
    if np.isnan(table["estimate"]).any():
        warn(
            "Some of these are NaN: they rest on an empty cell, or on changing an aliased column apart from the others."
        )
    return table


def _values_to_hold(fit: Fit, frame: ModelFrame, name: str, given: Any) -> list[tuple[Any, Any]]:
    """Each value that `at=` gives a column: as given, and as `average` takes it. They are read like any data."""
    design, numeric = fit.design, fit.design.is_numeric(name)
    if name in design.formula.group_columns:
        raise LeastwiseError(f"at= cannot hold {quoted(name)}, which names the groups. Use by=.")
    if name not in design.formula.inputs:
        hint = suggestion(name, design.formula.predictors, "predictors")
        raise LeastwiseError(f"at= names {quoted(name)}, which is not a predictor. {hint}")
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise LeastwiseError(f"at= gives {name} no value. Give one, or a list.")
    table = open_new_rows({name: values}, design.formats)
    source = select(table, [Need(name, "number" if numeric else "levels")], design.numbers)
    if numeric:
        held = source.whole().numbers[name].astype(float)
        if not np.isfinite(held).all():
            raise LeastwiseError(f"at= needs finite values of {name}, not {given!r}.")
        if held.min() < fit.ranges[name][0] or held.max() > fit.ranges[name][1]:
            warn(f"at= holds {name} outside the fitted data, which is extrapolation.")
    else:
        factor = design.factor_of(name)
        levels = np.append(factor.find(source.categorical[name].levels), -1)[source.whole().codes[name]]
        if levels.min() < 0:
            hint = suggestion(str(given), factor.levels, "levels")
            raise LeastwiseError(f"at= gives {name} a level that the fit never saw. {hint}")
        held = frame.source_codes(name)[levels]
        if factor.variable.equals:  # Another comparison may tell apart what this one does not.
            own = Factor(replace(factor.variable, equals=None), frame.source.categorical[name].levels)
            codes = own.find(source.categorical[name].levels)[source.whole().codes[name]]
            held = np.where(codes < 0, held, codes)
    return list(zip(values, held.tolist()))


def _find_factor(fit: Fit, answer: Answer, name: str) -> int:
    design = fit.design
    for at, factor in enumerate(design.factors):
        if name in (factor.column, factor.variable.label):
            if has_too_many_levels(design, answer, factor):
                raise LeastwiseError(
                    f"{name} has more than the {MAX_CURVED_LEVELS} levels that can be averaged on this scale. "
                    "Read its coefficients."
                )
            return at
    if name in design.numbers:
        raise LeastwiseError(f"{name} is numeric and has no levels. Use effects(), or write C({name}) in the formula.")
    raise no_variable(fit, name)


def no_variable(fit: Fit, name: str) -> LeastwiseError:
    hint = suggestion(name, fit.design.formula.predictors, "variables")
    return LeastwiseError(f"The model has no variable {quoted(name)}. {hint}")


def means(
    fit: Fit, frame: ModelFrame, variable: str, by: str | None, pairwise: bool, ratio: bool, scale: Scale, alpha: float
) -> dict[tuple[str, ...], tuple[list[str], Columns]]:
    """The rows' labels and the table, for any outcome and any level of `by`."""
    answers = fit.answers(scale)
    factor = _find_factor(fit, first := next(iter(answers.values())), variable)
    levels, cells = fit.design.factors[factor].levels, dict[tuple[str, ...], dict[str, Any]]({(): {}})
    if (pairwise or ratio) and not 1 < len(levels) <= MAX_PAIRWISE_LEVELS:
        raise LeastwiseError(
            f"Pairs need from 2 to {MAX_PAIRWISE_LEVELS} levels, and {variable} has {len(levels):,}. Use effects()."
        )
    if by is not None:
        other = fit.design.factors[_find_factor(fit, first, by)]
        if not other.column or other is fit.design.factors[factor] or len(other.levels) > MAX_PAIRWISE_LEVELS:
            raise LeastwiseError(
                f"by takes another factor, of a column with up to {MAX_PAIRWISE_LEVELS} levels. Or use effects(by=)."
            )
        cells = {(level,): {other.column: code} for level, code in zip(other.levels, frame.source_codes(other.column))}
    found = {}
    for (outcome, answer), (cell, held) in product(answers.items(), cells.items()):
        own, key = (
            average(fit, frame, answer, factors=[factor], at=held).means(factor),
            (*[outcome] * (len(answers) > 1), *cell),
        )
        if ratio:
            found[key] = _ratios(fit, levels, own, answer.draws is not None, alpha)
        else:
            found[key] = (
                _pairs(fit, levels, own, alpha) if pairwise else (list(levels), _bounded(fit, answer, own, alpha))
            )
    return found


def _ratios(
    fit: Fit, levels: Sequence[str], found: Estimates, is_drawn: bool, alpha: float
) -> tuple[list[str], Columns]:
    """By way of their logs. The tests are of a ratio of 1."""
    if (found.known <= 0).any():
        raise LeastwiseError("A ratio needs means above 0, and some are not. Use pairwise=True for differences.")
    logs = found.through(np.log(values := np.where(found.estimable, found.value, 1)), 1 / values)
    if is_drawn:
        logs = replace(logs, gradient=np.log1p(logs.gradient))
    table = _pairs(fit, levels, logs, alpha)[1]
    table |= {name: np.exp(table[name]) for name in ("estimate", "ci_lower", "ci_upper")}
    labels = [f"{levels[b]} / {levels[a]}" for a, b in combinations(range(len(levels)), 2)]
    return labels, table | {"se": table["se"] * table["estimate"]}


def _bounded(fit: Fit, answer: Answer, found: Estimates, alpha: float) -> Columns:
    """The interval goes by way of the log or the log odds, so that its ends stay possible."""
    table = _with_warning(fit.covariance.table(found, alpha))
    if (link := answer.bounded) and answer.draws is None:
        linked = link.of(found.value.clip(1e-300, link.reach[1] - 1e-16))
        ends = fit.covariance.interval(found.through(linked, 1 / link.respond(linked)[1]), alpha)
        table["ci_lower"], table["ci_upper"] = link.carried(*ends)
    return table


def _pairs(fit: Fit, levels: Sequence[str], found: Estimates, alpha: float) -> tuple[list[str], Columns]:
    first, second = map(list, zip(*combinations(range(len(levels)), 2)))
    table = _with_warning(fit.covariance.table(found[second] - found[first], alpha))
    if fit.can("tests") and fit.covariance.df > 0:
        dfs = np.nan_to_num(table.get("df", fit.covariance.df), nan=1, posinf=np.inf) * np.ones(len(first))
        tukeys = {df: Tukey(len(levels), df) for df in {*dfs.tolist()}}
        criticals = {df: tukey.critical(alpha) for df, tukey in tukeys.items()}
        table["p"] = np.array([tukeys[df].p(statistic) for df, statistic in zip(dfs, table["statistic"])])
        reach = np.array([criticals[df] for df in dfs]) * table["se"]
        table["ci_lower"], table["ci_upper"] = table["estimate"] - reach, table["estimate"] + reach
    return [f"{levels[b]} - {levels[a]}" for a, b in zip(first, second)], table
