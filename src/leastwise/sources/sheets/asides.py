"""Lines that stand among a table's rows and are none of them: comments and rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from leastwise.sources.sheets.figures import is_figure

_RULE = re.compile(r"(?=.*[-=_~─━═]{2})[-=_~*+:|\s\u2500-\u257f]+")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)|%(?:%|\s|$)|//")  # Not a spreadsheet's error.
MARK = re.compile(r"(?:#+|%+|//)\s*")
# How such a line starts, in UTF-8.
START = rb"[ \t]*(?:#|%[% \t]|//|[-=_~*+:| \t]*(?:--|==|__|~~|\xe2[\x94\x95]))"


def is_rule(row: Sequence[str]) -> bool:
    return any(map(_RULE.fullmatch, row[:3])) and all(_RULE.fullmatch(cell) or cell in "-:+" for cell in row)


def is_marked(row: Sequence[str]) -> bool:
    return bool(row and _COMMENT.match(row[0]))


@dataclass(frozen=True)
class Asides:
    numeric: Sequence[bool]
    has_comments: bool  # Whether the lines down to the header have any.
    marks_are_data: bool  # Whether most rows start with a comment's mark, as in #1 or #ff0000.

    def holds(self, row: Sequence[str]) -> bool:
        """Whether a line is surely no row of data."""
        if self.marks_are_data or not is_marked(row):
            return is_rule(row)
        commented_out = self._looks_meant(row) and self.numeric[0]
        return commented_out or not self._fits(row)

    def doubts(self, row: Sequence[str]) -> bool:
        """Whether a line could be a row, or one that was commented out."""
        return (
            is_marked(row)
            and not self.marks_are_data
            and not self.holds(row)
            and (self._looks_meant(row) or self.numeric[0])
        )

    def _looks_meant(self, row: Sequence[str]) -> bool:
        return self.has_comments or row[0][1:2].isspace() or len(row[0]) == 1

    def _fits(self, row: Sequence[str]) -> bool:
        figures = [is_figure(cell) for cell, number in zip(row[1:], self.numeric[1:]) if number]
        return len(row) == len(self.numeric) and (any(figures) if figures else not self._looks_meant(row))
