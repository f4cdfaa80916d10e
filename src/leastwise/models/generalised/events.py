"""Which value of a two-valued outcome a logistic model is about."""

from collections.abc import Sequence

import numpy as np

from leastwise.design.coding import Factor
from leastwise.errors import LeastwiseError
from leastwise.formula import Formula
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Source
from leastwise.sources.cells.spelling import level_key
from leastwise.wording import listed, quoted, suggestion

_USUAL_PAIRS = ((0.0, 1.0), ("no", "yes"))


def binary_outcome(formula: Formula, source: Source, event: str | None) -> tuple[bool | Array, str]:
    """The outcome as `Encoder` takes it, and the event's label."""
    expression = formula.outcome.expression
    if expression.kind != "column":
        if event not in (None, "True", "1"):
            raise LeastwiseError(
                f"The event is that {expression} holds. Drop event=, and reverse the comparison if need be."
            )
        return True, "True"
    name = str(expression.value)
    if formula.outcome.equals:
        (sign, text), levels = formula.outcome.equals, source.categorical[name].levels
        codes = Factor(formula.outcome, ("False", "True")).find(levels)
        return np.append(codes, np.nan), text if sign == "==" else f"not {text}"
    labels: dict[str | float, str] = {}
    for level in levels_with_rows(source, name):
        labels.setdefault(outcome_key(level), level)
    chosen = _event_among(labels, name, event)
    return np.array(
        [*(float(outcome_key(level) == chosen) for level in source.categorical[name].levels), np.nan]
    ), labels[chosen]


def known_outcome(formula: Formula, source: Source, event: str | None) -> bool | Array:
    """The same for rows to score, which may have only one of the two values."""
    outcome, chosen = formula.outcome, outcome_key(event or "")
    if outcome.expression.kind == "column" and not outcome.equals:
        name = outcome.columns[0]
        keys = {outcome_key(level) for level in levels_with_rows(source, name)}
        if keys == {chosen} or (len(keys) == 1 and (*keys, chosen) in _USUAL_PAIRS):
            return np.array(
                [*(float(outcome_key(level) == chosen) for level in source.categorical[name].levels), np.nan]
            )
    return binary_outcome(formula, source, event)[0]


def outcome_key(label: str) -> str | float:
    return level_key(label.strip().lower())


def levels_with_rows(source: Source, name: str) -> Sequence[str]:
    column = source.categorical[name]
    if not column.levels or not source.size:
        raise LeastwiseError(f"No rows are left to fit: {name} has no values. Check that column.")
    if not column.declared:
        return column.levels
    size = len(column.levels) + 1
    counts = source.reduce(lambda block: np.bincount(block.codes[name] + 1, minlength=size), 1)[1:]
    return [level for level, count in zip(column.levels, counts) if count]


def _event_among(labels: dict[str | float, str], name: str, event: str | None) -> str | float:
    shown = listed([quoted(label) for label in labels.values()])
    if len(labels) != 2:
        count = "is constant at" if len(labels) == 1 else f"has {len(labels):,} values:"
        merge = "Make a column with two, or write a comparison such as I(y > 0)."
        merge += " For k out of n, give trials; for categories, use ordinal or multinomial."
        advice = merge if len(labels) > 2 else "Check the rows used."
        raise LeastwiseError(f"A logistic model needs an outcome with two values, and {name} {count} {shown}. {advice}")
    if event is not None:
        if outcome_key(event) not in labels:
            hint = suggestion(event, labels.values(), "values")
            raise LeastwiseError(f"event={event!r} is not a value of {name}. {hint}")
        return outcome_key(event)
    for first, second in _USUAL_PAIRS:
        if labels.keys() == {first, second}:
            return second
    raise LeastwiseError(
        f"{name} has the values {shown}. Say which one to model with event= (--event on the command line)."
    )
