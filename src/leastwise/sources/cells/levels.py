"""A column's levels, from its distinct texts in all the pieces: which are gaps, which are one, and their order."""

import re
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from leastwise.sources.cells.arrays import to_numpy
from leastwise.sources.cells.numerals import (
    MISSING_LEVELS,
    PLAIN_WORD,
    in_ascii,
    is_missing,
    is_number,
    matches,
    read_numbers,
)
from leastwise.sources.cells.spelling import TYPED, clean_level, level_key, plain_float, usual_width
from leastwise.sources.columns import Array

_INTEGER = r"^(?:0|-?[1-9]\d{0,17})$"
_ZONED = re.compile(r"[\d-]{10}[ T][\d:.]+[-+]\d\d:\d\d")
_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d{0,14}))(?:([.,])(\d+))?")  # As text, 007 and 2E1 are identifiers.


class Levels(NamedTuple):
    names: tuple[str, ...]
    codes: Array  # The level of each text, or -1 for a gap.
    merged: tuple[str, str] | None = None  # Two spellings in the user's text that were taken for one level.
    dropped_na: bool = False


def find_levels(texts: Any, declared: bool, missing: Sequence[str] | None, merge: bool, mark: str | None) -> Levels:
    """`declared` keeps the order given. With `merge`, the spellings of one value make one level.

    `mark` is the decimal mark, where it is known.
    """
    spelled = texts.to_pylist()
    # The usual factor has a plain word in it, and is spared the cost of compiling patterns.
    figures = not declared and (
        missing is not None or not any(PLAIN_WORD.fullmatch(clean_level(text)) for text in spelled[:5])
    )
    if figures and missing is None and matches(texts, _INTEGER).all():
        ranked = np.argsort(to_numpy(texts.cast("int64")))
        places = np.empty(len(ranked), np.min_scalar_type(-len(ranked) - 1))
        places[ranked] = np.arange(len(ranked))
        return Levels(tuple(np.array(spelled, object)[ranked]), places)
    labels = [clean_level(text) for text in spelled]
    order = _numeric_order(in_ascii(texts), missing) if figures else None
    gaps = {"", *(missing if missing is not None else () if declared else MISSING_LEVELS)}
    codes = {value for word in missing or () if (value := plain_float(word)) is not None}
    distinct = dict.fromkeys(labels if order is None else (labels[at] for at in order))
    kept = [label for label in distinct if label not in gaps and not (codes and level_key(label) in codes)]
    if order is None and (not declared or set(kept) == {"False", "True"}):
        kept.sort()
    typed = {label for label, text in zip(labels, spelled) if text.startswith(TYPED)}
    spelling = _one_spelling(kept, typed, declared, order is not None, mark) if merge else {}
    found = _numbered([spelling.get(label, label) for label in labels], [spelling.get(label, label) for label in kept])
    twins = ((label, name) for label, name in spelling.items() if label != name and not typed)
    dropped_na = missing is None and order is None and not declared and "NA" in labels
    return found._replace(merged=next(twins, None), dropped_na=dropped_na)


def _numbered(labels: Sequence[str], order: Sequence[str]) -> Levels:
    position = {name: at for at, name in enumerate(dict.fromkeys(order))}
    codes = np.array([position.get(label, -1) for label in labels], np.min_scalar_type(-len(position) - 1))
    return Levels(tuple(position), codes)


def _numeric_order(texts: Any, missing: Sequence[str] | None) -> list[int] | None:
    """If the texts are all numbers or gaps, the positions of the numbers from least to greatest."""
    present = ~is_missing(texts, missing)
    for mark in ".,":
        if present.any() and is_number(texts, mark)[present].all():
            order = np.lexsort((to_numpy(pc.rank(texts)), read_numbers(texts, mark)))
            return list(order[present[order]].tolist())
    return None


def _one_spelling(
    labels: Sequence[str], typed: set[str], declared: bool, numeric: bool, mark: str | None
) -> dict[str, str]:
    """The spelling that each label goes by. `typed` labels were true numbers in some piece of the column."""
    keys: Sequence[Hashable] = list(map(usual_width, labels))
    if typed or (declared and {"True", "False"} & {*labels}):
        keys = list(map(level_key, labels))
    elif numeric and not _are_sections(keys):
        keys = [_without_zeros(str(key), mark) for key in keys]
    elif (
        labels and labels[0][4:8:3] == "--" and any(map(_ZONED.fullmatch, labels))
    ):  # Files may give one instant in different zones.
        keys = [_instant(label) for label in labels]
    if len(set(keys)) == len(labels) and not typed:
        return {}
    best = dict(
        sorted(zip(keys, labels), key=lambda pair: (pair[1] in typed, pair[1].isascii(), len(pair[1]), pair[1]))
    )
    if numeric and any(label.endswith(".0") for label in typed):  # As one column of floats would have it.
        best |= {key: f"{key}" for key, label in best.items() if isinstance(key, float) and label.lstrip("-").isdigit()}
    return {label: best[key] for label, key in zip(labels, keys)}


def _instant(label: str) -> Hashable:
    try:
        instant = datetime.fromisoformat(label)
    except ValueError:
        return label
    return instant.replace(tzinfo=instant.tzinfo or UTC)  # Midnight in UTC is spelled as a plain date.


def _without_zeros(label: str, mark: str | None) -> Hashable:
    found = _DECIMAL.fullmatch(label)
    if not found or (found[3] == "000" and found[2] != mark):  # That may be a thousand.
        return label
    return found[1], (found[3] or "").rstrip("0")


def _are_sections(labels: Sequence[Hashable]) -> bool:
    """Whether they are numbered like 1.8, 1.9, 1.10, where the last is not 1.1."""
    known = set(labels)
    tenths = (str(label).removesuffix("10") for label in known if str(label).endswith(".10"))
    return any({f"{stem}1", f"{stem}9"} <= known for stem in tenths)
