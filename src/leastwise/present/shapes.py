"""Where a spline rises, falls and peaks, in words."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
from scipy import special

from leastwise.design.masking import Mask
from leastwise.engine.estimates import Estimates
from leastwise.numerics.doubledouble import Array
from leastwise.present.amounts import amount_text
from leastwise.present.subject import Subject
from leastwise.sources.cells.dates import date_text
from leastwise.wording import provided

_GRID = 201
_CLEAR = 3.0  # Standard errors by which a rise or fall must stand out, since its ends were picked for being extreme.
_VISIBLE = 0.04  # And the share of the curve's whole height.
_FLAT_STRETCH = 0.1  # The share of the range from which one is worth a mention.
_MOST_LEGS = 6


def shape_text(subject: Subject, name: str, held: Mapping[str, Any]) -> str:
    """What the linear predictor does along a column, with some others `held`, and the rest at typical values."""
    grid, curve = _along(subject, name, held)
    if not curve.estimable.all():
        return "has a shape that these data cannot estimate"

    def at(place: int) -> str:
        rough = 0 < place < len(grid) - 1 and len(grid) == _GRID
        if subject.fit.design.is_date(name):
            return date_text(round(grid[place]) if rough and np.ptp(grid) > 20 else grid[place])
        return f"{subject.naming.label(name)} {subject.value_text(name, grid[place], 2 if rough else 4)}"

    def amount(start: int, end: int) -> str:
        return amount_text(subject, told_change(subject, curve[[start]], curve[[end]]), False)

    if not (legs := _legs(subject, grid, curve)):
        return f"shows no clear rise or fall, and going from {at(0)} to {at(-1)} goes with {amount(0, -1)}"
    if len(legs) > _MOST_LEGS:
        low, high = int(curve.value.argmin()), int(curve.value.argmax())
        ends = f"from its lowest, near {at(low)}, to its highest, near {at(high)}"
        return f"turns {len(legs) - 1} times, and going {ends}, goes with {amount(low, high)}"
    parts, reached = [], 0
    for (start, end), following in zip_longest(legs, legs[1:]):
        if is_late := _is_long(grid, reached, start):
            parts.append(f"shows no clear change up to {at(start)}")
        rises = (curve.value[end] > curve.value[start]) == _keeps_order(subject)
        origin = provided(not is_late and (start != reached or not parts), f" from {at(start)}")
        goal = (
            f"to a {'peak' if rises else 'low'} near"
            if following and not _is_long(grid, end, following[0])
            else "until"
        )
        parts.append(f"{'rises' if rises else 'falls'}{origin} {goal} {at(end)}, with {amount(start, end)}")
        reached = end
    return "; then ".join(parts + ["shows no clear change"] * _is_long(grid, reached, -1))


def _is_long(grid: Array, start: int, end: int) -> bool:
    return bool(grid[end] - grid[start] > _FLAT_STRETCH * np.ptp(grid))


def _legs(subject: Subject, grid: Array, curve: Estimates) -> list[tuple[int, int]]:
    """The clear part of each rise and fall, without any level stretch at the two ends of the curve."""
    legs, turns = [], _turns(subject, curve)
    for start, end in pairwise(turns):
        first, last = _steep_part(curve.value, start, end)
        first = first if start == turns[0] and _is_long(grid, 0, first) else start
        last = last if end == turns[-1] and _is_long(grid, last, -1) else end
        clearness, first, last = _clearest(subject, curve, first, last)
        legs.append((first, last) if clearness > 1 else _clearest(subject, curve, start, end)[1:])
    return legs


def _keeps_order(subject: Subject) -> bool:
    """Whether the mean rises with the linear predictor."""
    return not subject.scale.averaged or bool(subject.fit.answers()[""].link.respond(np.ones(1))[1][0] > 0)


def told_change(subject: Subject, start: Estimates, end: Estimates) -> Estimates:
    """In the linear predictor, unless that means nothing to a reader."""
    if not subject.scale.averaged:
        return end - start
    link = subject.fit.answers()[""].link
    return end.through(*link.respond(end.value)) - start.through(*link.respond(start.value))


def _along(subject: Subject, name: str, held: Mapping[str, Any]) -> tuple[Array, Estimates]:
    """Over the values that rows like the held ones have. A column of few values is taken only at those."""
    sample, values = subject.sample, subject.sample.rows.values(name)
    for other, code in held.items():
        if subject.fit.design.is_numeric(other):
            gaps = np.abs(sample.rows.values(other) - code)
            values = np.where(gaps <= np.quantile(gaps, 0.25), values, np.nan)
        else:
            values = np.where(sample.rows.codes_of(other) == code, values, np.nan)
    grid = np.unique(values[~np.isnan(values)])
    if not 1 < len(grid) <= 30:
        low, high = grid[[0, -1]] if held and len(grid) > 1 else subject.fit.ranges[name]
        grid = np.linspace(low, high, _GRID)
    block = sample.rows.block.take(np.zeros(len(grid), np.intp))
    setting = sample.frame.setting({**sample.typical_values, **held, name: grid})
    rows = replace(sample.frame, mask=Mask(), outcome=False).encoder(block.overridden(setting))
    return grid, subject.fit.for_average_group.solution.at_rows(rows)


def _clearest(subject: Subject, curve: Estimates, start: int, end: int) -> tuple[float, int, int]:
    """How far past the bar a leg is, and its ends. Where few rows leave an end in doubt, part of it may be clear."""
    places = np.unique(np.linspace(start, end, 9).round().astype(int))
    starts, ends = (places[own] for own in np.triu_indices(len(places), 1))
    shapes = max(np.linalg.matrix_rank(curve.gradient[:: len(curve) // 20 + 1] - curve.gradient[0]), 1)
    bar = min(
        _CLEAR, math.sqrt(special.chdtri(shapes, subject.alpha))
    )  # Scheffé's, which holds for every pair of ends.
    changes, whole = curve[ends] - curve[starts], (starts == start) & (ends == end)
    bars = np.where((starts == 0) & (ends == len(curve) - 1), subject.fit.covariance.critical(subject.alpha), bar)
    # Without errors, a change must be a fair part of how far the rows scatter.
    noise = 0.25 * (subject.scale.unit or math.sqrt(subject.fit.dispersion) * (0.2 if subject.predictor else 1))
    least = np.fmax(np.nan_to_num(bars * subject.fit.covariance.se(changes), nan=noise), _VISIBLE * np.ptp(curve.value))
    clearness = np.abs(changes.value) / (least + 1e-300)
    best = int(np.argmax(np.where(whole & (clearness > 1), np.inf, clearness)))
    return float(clearness.max()), int(starts[best]), int(ends[best])


def _turns(subject: Subject, curve: Estimates) -> list[int]:
    """The ends of the rises and falls that are clear. The least clear goes first, which joins those beside it."""
    signs, clearest = np.diff(curve.value) > 0, cache(partial(_clearest, subject, curve))
    turns = [0, *(np.flatnonzero(signs[1:] != signs[:-1]) + 1).tolist(), len(curve) - 1]
    while len(turns) > 1:
        clearness = [clearest(*ends)[0] for ends in pairwise(turns)]
        if min(clearness) > 1:
            return turns
        at, last = int(np.argmin(clearness)), len(turns) - 2
        gone = [0] if not at else [last + 1] if at == last else [at, at + 1]
        turns = [turn for place, turn in enumerate(turns) if place not in gone]
    return [0, len(curve) - 1] if clearest(0, len(curve) - 1)[0] > 1 else []


def _steep_part(values: Array, start: int, end: int) -> tuple[int, int]:
    """A leg without the level stretches at its ends."""
    done = (values[start : end + 1] - values[start]) / (values[end] - values[start])
    moving = np.flatnonzero(done <= _VISIBLE)[-1], np.flatnonzero(done >= 1 - _VISIBLE)[0]
    return (start + int(moving[0]), start + int(moving[1])) if moving[0] < moving[1] else (start, end)
