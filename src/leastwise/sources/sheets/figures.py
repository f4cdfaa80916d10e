"""The look of a single cell. Finding a table's layout needs no more than that."""

import re

from leastwise.sources.cells.numerals import MISSING_NUMBERS
from leastwise.sources.cells.spelling import usual_width

_GAPS = {word.lower() for word in MISSING_NUMBERS}
_FIGURE = re.compile(
    r"[^\w\s]{0,2}\s*(?:[A-Z]{0,2}\$|USD|EUR|GBP|CHF|kr)?\s*\d[\d\s.,'’:/eETZ+-]*(?:\W{0,2}|[A-Z]{3}|kr|zł|Kč)"
)
# Thai and its neighbours, and the scripts of China, Japan and Korea, in which a few signs make a phrase.
_DENSE = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3001-\u9fff\uac00-\ud7af\uff01-\uff9f]")


def is_gap(cell: str) -> bool:
    return cell.lower() in _GAPS


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return _FIGURE.fullmatch(usual_width(cell)) is not None


def is_word(cell: str) -> bool:
    return not is_gap(cell) and not is_figure(cell)


def wordiness(cell: str) -> float:
    """About how many words it has beyond its first, in any script."""
    return cell.count(" ") + len(_DENSE.findall(cell)) / 2
