"""Decide how to mend a table: which gaps to fill and with what, which levels to merge, and which comes first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.coding import find_level
from leastwise.design.masking import Mask
from leastwise.design.order_statistics import Counted, quantiles_of_each
from leastwise.errors import LeastwiseError
from leastwise.formula import Formula, spell
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, Source
from leastwise.sources.mending import MISSING, OTHER, Mending, Relabelling
from leastwise.wording import quoted, suggestion


class Wishes(NamedTuple):
    """What options ask for every predictor. A formula can ask it of one."""

    fill: bool
    rare: int
    references: Mapping[str, Any]


def mending_for(formulas: Sequence[Formula], source: Source, mask: Mask, wishes: Wishes) -> Mending:
    """From the rows that have an outcome and are not excluded. No outcome's value has any part in it."""
    filled, fewest = _asked(formulas, mask, wishes)
    if not (filled or fewest or wishes.references) or not source.size:
        return Mending()
    counts_of = partial(_counts, formulas[0].outcome.columns, mask)
    numbers = [name for name in filled if name in source.numbers]
    factors = [name for name in dict.fromkeys([*filled, *fewest, *wishes.references]) if name in source.categorical]
    sizes = {name: len(source.categorical[name].levels) + 1 for name in factors}

    def work(block: Block) -> tuple[Array, dict[str, Array]]:
        counts = counts_of(block)
        gaps = np.array([np.isnan(block.numbers[name]) @ counts for name in numbers])
        return gaps, {
            name: np.bincount(block.codes[name].astype(np.intp) + 1, counts, size) for name, size in sizes.items()
        }

    def values_of(name: str, block: Block) -> Counted:
        values, counts = block.numbers[name].astype(float), counts_of(block)
        known = ~np.isnan(values) & (counts > 0)
        return values[known], counts[known] if mask.copies else None

    gaps, tallies = source.reduce(work, len(filled) + 1)
    medians = (
        quantiles_of_each(source, len(numbers), [partial(values_of, name) for name in numbers], [0.5])
        if numbers
        else []
    )
    firsts = {name: _reference(formulas, source, name, level) for name, level in wishes.references.items()}
    return Mending(
        {name: float(np.nan_to_num(median[0])) for name, median in zip(numbers, medians)},
        tuple(compress(numbers, gaps)),
        {
            name: _relabelling(
                source.categorical[name].levels, own, name in filled, fewest.get(name, 0), firsts.get(name)
            )
            for name, own in tallies.items()
        },
    )


def _asked(formulas: Sequence[Formula], mask: Mask, wishes: Wishes) -> tuple[list[str], dict[str, int]]:
    """The columns to fill, and the fewest rows for a level of each. One that has another role too is left alone."""
    filled, fewest = dict[str, None](), dict[str, int]()
    for formula in formulas:
        if not (wishes.fill or wishes.rare or "fill" in formula.text or "lump" in formula.text):
            continue
        apart = {*formula.outcome.columns, *formula.group_columns, *mask.numbers, *mask.required}
        for variable in formula.variables:
            if (variable.fill or variable.lump) and variable.columns[0] in apart:
                raise LeastwiseError(
                    f"{variable.label} would also change the other use of {variable.columns[0]}. Copy the column."
                )
            for name in (name for name in variable.columns if name not in apart):
                filled |= {name: None} if variable.fill or wishes.fill else {}
                if (least := variable.lump or wishes.rare) and not variable.equals:
                    fewest[name] = least
    return list(filled), fewest


def _counts(outcomes: Sequence[str], mask: Mask, block: Block) -> Array:
    """How many times each row counts."""
    counts = np.nan_to_num(block.numbers[mask.copies].astype(float)).clip(0) if mask.copies else np.ones(block.size)
    for name in outcomes:
        counts *= block.codes[name] >= 0 if name in block.codes else ~np.isnan(block.numbers[name])
    if len(mask.excluded):
        counts *= ~np.isin(block.positions(np.arange(block.size)), mask.excluded)
    return np.asarray(counts)


def _reference(formulas: Sequence[Formula], source: Source, name: str, level: Any) -> str:
    factors = [own for formula in formulas for own in formula.predictors if own in source.categorical]
    if name not in factors:
        hint = f"Write C({spell(name)})." if name in source.numbers else suggestion(name, factors, "factors")
        raise LeastwiseError(f"reference names {quoted(name)}, which is no factor of the model. {hint}")
    levels = source.categorical[name].levels
    if (found := find_level(level, levels)) is None:
        hint = suggestion(str(level), levels, "levels")
        raise LeastwiseError(f"reference gives {name} the level {quoted(level)}, which no row has. {hint}")
    return found


def _relabelling(levels: Sequence[str], tally: Array, fill: bool, fewest: int, first: str | None) -> Relabelling:
    """What has no rows to learn from, such as a gap where there was none, joins the rare levels or the commonest."""
    gaps, counts = tally[0] * fill, tally[1:]
    if first is not None and counts[levels.index(first)] < max(fewest, 1):
        raise LeastwiseError(
            f"The reference level {quoted(first)} has too few of the rows that are used. Choose another."
        )
    has_rare = counts[counts < fewest].sum() + gaps * (gaps < fewest) > 0
    fallback = OTHER if has_rare else levels[int(counts.argmax())] if counts.any() else MISSING
    kept = tuple(compress(levels, counts >= fewest)) if fewest else None
    gap = (MISSING if gaps >= max(fewest, 1) else fallback) if fill else None
    return Relabelling(kept, fallback if fewest else None, gap, first)
