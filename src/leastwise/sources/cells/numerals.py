"""Numbers as people write them: decimal commas, thousands, currency, percent and typographic minus signs."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.sources.cells.arrays import to_arrow, to_numpy
from leastwise.sources.cells.spelling import TYPED, usual_width
from leastwise.sources.columns import Array

MISSING_NUMBERS = ("", "NA", "N/A", "#N/A", "NaN", "NULL", "None", ".", "-")
MISSING_LEVELS = ("", "NA", "#N/A")

# Letters alone that are no gap, number or date.
PLAIN_WORD = re.compile(r"(?i)(?!(?:na|nan|null|none|inf|infinity)$)[^\W\d\uff01-\uffee](?:[^\W\d\uff01-\uffee]|[ -])*")
CURRENCY = r"(?:[A-Z]{0,2}\$|\p{Sc}|USD|EUR|GBP|CHF|kr|zł|Kč)"
_GAP = "[ \u00a0\u2009\u202f]"
_GROUPING = "[ \u00a0\u2009\u202f'’]"
_SIGN = f"(?:[-+−–]{_GAP}?)"


def _pattern(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    whole = (
        rf"\d+|[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{_GROUPING}\d{{3}})+)"
        rf"|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # Lakhs and crores.
    )
    body = rf"(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][-+−]?\d+)?"
    money = rf"{CURRENCY}{_GAP}*"
    suffix = rf"(?:{_GAP}?(?:{CURRENCY}|%))?"
    signed = rf"(?:{_SIGN}?(?:{money})?|{money}{_SIGN}){body}{suffix}"
    in_accounts = rf"(?:{money})?\((?:{money})?{body}{suffix}\)"
    return rf"^(?:{signed}|{in_accounts}|{TYPED}?{_SIGN}?(?i:inf|infinity)|{TYPED}[-+.0-9eE]+)$"


# A number with its unit, such as 39.1 mm or 5kg.
MEASURE = (
    rf"^{_SIGN}?\d(?:[\d.,]*\d)?(?:{_GAP}[\pL°][\pL²³/.]*|(?i:[kcm]?m|[km]?g|m?l|lbs?|ft|°[cf]?)|\p{{Han}}{{1,2}})$"
)
# A number in a notation that is not read here: ▲1100, 1100-, 1.2万, Rs 40, 1 1/2, 3.1 ± 0.2. Bands such as <5 are not.
_FIGURE = r"\d(?:[\d.,' ]*\d)?"
NOTATION = (
    rf"^(?:(?:[^\pL\pN\s<>≤≥#(\[]{{1,2}}|R[spM]\.?|RMB|CNY|JPY|KRW|TWD|NTD|HKD|INR|BRL|CAD|AUD|約|约|약) ?{_FIGURE}%?"
    rf"|[^\pL\pN\s<>≤≥#(\[]?{_FIGURE} ?(?:[^\pL\pN\s<>+]{{1,3}}|[kKM]|bn|[CD]R|[千万萬億亿천만억][円元원]?|[円원])"
    rf"|[-+−]?{_FIGURE} ?(?:± ?{_FIGURE}|\({_FIGURE}%?\)|[x×*] ?10\S{{1,5}}|[dD][-+]\d+|[ -]\pN/\d+|\p{{No}}|' ?\d+.?)"
    rf"|\d\d?/\d\d?|R {_FIGURE}|(?:\d+ ?(?:d|hr?|m|min|s|sec) ?){{2,4}}|P(?:\d+[YMWD])*T(?:[\d.]+[HMS])+)$"
)
_PATTERNS = {mark: _pattern(mark) for mark in ".,"}


def matches(texts: Any, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(texts, pattern))


def in_ascii(texts: Any) -> Any:
    """With full-width signs, and the digits of any script, as ASCII has them."""
    if to_numpy(pc.string_is_ascii(texts)).all() or not matches(texts, r"[^\P{Nd}0-9]|[\x{3000}！-￮]").any():
        return texts
    narrow = [usual_width(text) for text in texts.to_pylist()]
    digits = {ord(sign): str(unicodedata.digit(sign)) for sign in {*"".join(narrow)} if sign.isdecimal()}
    return to_arrow([text.translate(digits | {0x66B: ".", 0x66C: ","}) for text in narrow])


def is_missing(texts: Any, missing: Sequence[str] | None) -> Array:
    """Which texts stand for a missing number. A blank always does."""
    words = "|".join(
        re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", word) for word in (MISSING_NUMBERS if missing is None else missing)
    )
    return matches(texts, f"(?i)^(?:{words}|)$")


def is_number(texts: Any, mark: str) -> Array:
    return matches(texts, _PATTERNS[mark])


def read_numbers(texts: Any, mark: str) -> Array:
    """The value of each text under the decimal `mark`, and NaN where it is no number."""
    values, valid = np.full(len(texts), np.nan), is_number(texts, mark)
    texts = texts.filter(to_arrow(valid))
    pointed = pc.replace_substring_regex(texts, rf"^({TYPED}[-\d]+)\.", rf"\1{mark}")
    digits = pc.replace_substring_regex(pointed, r"^[^\d.,]+|[^\d.,]+$", "")
    digits = pc.replace_substring_regex(digits, f"{_GROUPING}|{',' if mark == '.' else '[.]'}", "")
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-")
    size = to_numpy(pc.replace_substring_regex(digits, "^$", "inf").cast(pa.float64()))
    values[valid] = np.where(matches(texts, r"^\D*[-−–(]"), -size, size) / np.where(matches(texts, "%"), 100, 1)
    return values
