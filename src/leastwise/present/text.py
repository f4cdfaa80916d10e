"""Numbers at a sensible precision, names with their units, and text that fits a terminal or a notebook."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import starmap

from leastwise.formula import Expression
from leastwise.wording import display_width, printable

WIDTH = 100
_UNIT_SUFFIX = re.compile(
    r"(.+)_(mm|cm|km|mg|kg|g|ml|lbs?|ft|sqft|m2|usd|eur|gbp|kwh|mph|mmhg|years|days|hours|minutes)"
)


class Shown(str):
    """Text that prints as it is, and has a richer form for notebooks."""

    html: str

    def __new__(cls, text: str, html: str = "") -> Shown:
        shown = super().__new__(cls, text)
        shown.html = html or f"<pre>{escape(text)}</pre>"
        return shown

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'


class Page(str):
    """A whole HTML page. In a notebook it gets a frame, so that its styles stay its own."""

    def __repr__(self) -> str:
        return f"<An HTML page of {len(self):,} characters>"

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{escape(self)}" style="width:100%;height:800px;border:0"></iframe>'


@dataclass(frozen=True)
class Naming:
    """What to call each column. A name such as body_mass_g gives its own label and unit."""

    units: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)

    def unit(self, name: str) -> str:
        found = _UNIT_SUFFIX.fullmatch(name)
        return self.units.get(name, found[2] if found and not found[1].endswith("_per") else "")

    def unit_of(self, expression: Expression) -> str:
        return self.unit(str(expression.value)) if expression.kind == "column" else ""

    def label(self, name: str) -> str:
        stem = name.removesuffix(f"_{self.unit(name)}") if self.unit(name) else name
        return self.labels.get(name) or re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", stem)

    def of(self, expression: Expression) -> str:
        """A column's label, or a calculation as it stands."""
        return self.label(str(expression.value)) if expression.kind == "column" else str(expression)

    def titled(self, name: str) -> str:
        return f"{self.label(name)} ({self.unit(name)})" if self.unit(name) else self.label(name)


def figure(value: float, scale: float | None = None, digits: int = 3, grouping: str = "") -> str:
    """`value` to the decimal place of the `digits`-th significant digit of `scale`, or of itself."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if not scale or not math.isfinite(scale):
        if not value:
            return "0"
        scale, digits = value, digits if scale is None else 6
    place = math.floor(math.log10(abs(float(f"{scale:.{digits - 1}e}")))) - digits + 1
    size = max(abs(value), abs(scale))
    if not 1e-5 <= size < 1e12:
        return f"{value:.{min(max(math.floor(math.log10(size)) - place, 1), 15)}e}"
    decimals = min(max(-place, 0), 15 - math.floor(math.log10(size)))
    return f"{round(value, decimals) + 0.0:{grouping}.{decimals}f}"


def with_unit(text: str, unit: str) -> str:
    return f"{text} {unit}" if unit else text


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def short(value: float, digits: int = 6) -> str:
    """Without trailing zeros, as a person would write a value from the data."""
    text = figure(value, None, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def share_text(share: float) -> str:
    """A percentage that is never rounded to all or nothing."""
    if 0.995 <= share < 1:
        return "over 99.9%" if share >= 0.9995 else f"{share:.1%}"
    if 0 < share < 0.0995:
        return "under 0.1%" if share < 0.0005 else f"{share:.1%}"
    return f"{share:.0%}"


def level_text(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Lines of a table whose first `left` columns are set left, and the others right. A row of one cell is a remark."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*(row for row in cells if len(row) > 1))]

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - display_width(cell))
        return cell + gap if at < left else gap + cell

    return ["  ".join(starmap(padded, enumerate(row))).rstrip() if len(row) > 1 else row[0] for row in cells]


def wrapped(*paragraphs: str) -> list[str]:
    """Lines that fit the screen. A paragraph's later lines are indented."""
    wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return [line for text in paragraphs for line in wrapper.wrap(printable(text)) or [""]]


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""

    def cell(at: int, column: int, text: str) -> str:
        tag, span = "td" if at else "th", f' colspan="{len(rows[0])}"' if len(rows[at]) == 1 else ""
        return f'<{tag}{span} style="text-align:{"right" if column else "left"}">{escape(text)}</{tag}>'

    lines = ("".join(cell(at, column, text) for column, text in enumerate(row)) for at, row in enumerate(rows))
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def html_paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)
