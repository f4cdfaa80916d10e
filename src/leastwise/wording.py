"""The phrases that messages share. Users' text goes through them, so that it stays text."""

import difflib
import math
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` with what is not a character spelled out, so that data cannot steer a terminal or spoil a file."""
    return _CONTROL.sub(lambda found: repr(found.group())[1:-1], text)


def quoted(value: object, most: int = 60) -> str:
    text = str(value)
    return f"'{printable(text if len(text) <= most else text[:most] + '...')}'"


def listed(items: Sequence[object], most: int = 6, joiner: str = "and", total: int = 0) -> str:
    """'a', 'a and b', 'a, b and c', or the first few and a count of the rest. `total` counts items not given too."""
    words = [printable(str(item)) for item in items[:most]]
    if (rest := max(total, len(items)) - len(words)) > 0:
        words.append(f"{rest:,} more")
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, choices: Iterable[str], what: str) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists the choices."""
    by_lower = {choice.lower(): choice for choice in choices if choice}
    if close := difflib.get_close_matches(str(word).lower()[:100], list(by_lower)[:20_000], n=1):
        return f"Did you mean {quoted(by_lower[close[0]])}?"
    return f"The {what} are {listed([quoted(choice) for choice in by_lower.values()], 12) or 'none'}."


def display_width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def provided(condition: object, text: str) -> str:
    """A part of a sentence that is there only if `condition` holds."""
    return text if condition else ""


def significant(value: float, digits: int = 2) -> str:
    """To so many digits, and with an exponent only when it is very large or very small."""
    return f"{float(f'{value:.{digits}g}'):.10g}"


def df_text(df: float, grouping: str = "") -> str:
    """Degrees of freedom that were estimated need not be whole."""
    return f"{df:{grouping}.0f}" if df >= 100 else f"{df:.1f}".removesuffix(".0")


def p_figure(p: float) -> str:
    return "NaN" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_figure(p)}"


def marker_of(column: str) -> str:
    """The name of the column that marks where this one had a gap."""
    return f"{column}[missing]"


def unused(name: str, taken: Container[str]) -> str:
    """A name for a column of our own."""
    return unused(f"{name}_", taken) if name in taken else name
