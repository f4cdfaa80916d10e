"""Dates in their usual spellings, as days since 1970-01-01, and elapsed times as days."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.sources.cells.arrays import is_endless, to_arrow, to_numpy
from leastwise.sources.cells.numerals import matches
from leastwise.sources.columns import Array

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]\.?m\.?)?"
    r" ?(?:z|utc|gmt|(?P<east>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_SPELLINGS = (
    r"(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)日?",
    rf"(?P<first>\d\d?)(?:[-/]|\. ?)(?P<next>\d\d?)(?:[-/]|\. ?){_YEAR}",
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    r"(?P<year>\d{4})[-/年](?P<month>\d\d)月?(?P<day>)",
    rf"{_NAME},?[- ](?P<year>\d{{4}})(?P<day>)",
)
_BEFORE_YEAR = r"^(?:\d\d?[-/. ]+\w+|\pL+[-/. ]+\d\d?)[-/., ]+"
SHORT_YEAR = rf"{_BEFORE_YEAR}\d\d(?:$|[ T,])"
VAGUE_CENTURY = rf"{_BEFORE_YEAR}(?:[45]\d|6[0-8])(?:$|[ T,])"  # As likely a birth as a date to come.
VAGUE_ORDER = r"^(?:1[3-9]|2\d|3[01])-(?:0\d|1[0-2])-(?:[0-2]\d|3[01])(?:$|[ T])"  # The year may come first.
ZONE_NAME = r"\d[-/. ].*\d[ T]+\d\d?:\d\d(?::[\d.]+)?(?: ?(?i:[ap]m))? (?:[A-Z]{2,4}T|MSK|[A-Z][a-z]+/\w+)\b"
ZONE = r"(?i):\d\d(?:\.\d+)? ?(?:[ap]\.?m\.?)? ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)$"
ELAPSED = (
    r"^(?:(?P<day>-?\d+) days?,? \+?)?(?P<sign>-)?(?P<hour>\d+):(?P<minute>[0-5]\d):(?P<second>[0-5]\d(?:[.,]\d+)?)$"
)
# The look of a date or a time, for those that no spelling above reads. Bands such as 18-24 and 9:00-12:00 lack it.
_YEAR_IN_FULL = r"(?:19|20)\d\d"
DATE_LIKE = "|".join(
    f"^(?:{look})$"
    for look in (
        r"\D{0,12}\d{1,4}[-/]\d\d?[-/](?:\d\d?|\d{4})(?:[^\d-].*)?",
        r"(?:(?:\d{2,4}|[RHS]\d\d?|\p{Han}+\d+)\. ?\d\d?\. ?\d\d?|\d\d?\. ?\d\d?\. ?\d{4})\.?(?:[^\d.].*)?",
        r"\D{0,4}(?:\d+|元) ?[年년] ?\d\d? ?[月월].*|\d\d? ?[月월] ?\d\d? ?[日일].*",
        rf"(?:\pL+\.?,? )?\d\d?(?:er|\.)? (?:de )?\pL{{3,}}\.? (?:del? )?{_YEAR_IN_FULL}(?:\D.*)?",
        r"\d\d?[-/]?\pL{3,5}\.?[-/]?\d{4}(?:\D.*)?|\d\d?-\pL{3,5}\.?-\d\d(?:\D.*)?",
        rf"(?i:{_NAME.replace('?P<name>', '?:')}[-/ ']+\d\d?(?:\D.*)?|\d\d?[-/ ]{_NAME.replace('?P<name>', '?:')})",
        rf"\d\d?[-/.]{_YEAR_IN_FULL}|{_YEAR_IN_FULL}(?:[-/.]\d|[-/ ]?[QWM]\d\d?)|Q\d[-/ ]{_YEAR_IN_FULL}",
        rf"{_YEAR_IN_FULL}\d{{4}}[T _]\d\d.*",
        r"(?:\pL{1,3} ?)?-?\d+:\d\d(?:[:.,]\d+){0,2}(?: ?[\pL.]{1,4})?",
    )
)
_PATTERNS = tuple(f"(?i)^{_WEEKDAY}{spelling}{_TIME}$" for spelling in _SPELLINGS)


def read_dates(texts: Any, dayfirst: bool) -> Array:
    """The day of each text, and NaN where it is no date. A time with a zone is moved to UTC."""
    days = np.full(len(texts), np.nan)
    for pattern in _PATTERNS:
        if (found := matches(texts, pattern)).any():
            days[found] = _days(pc.extract_regex(pc.utf8_lower(texts.filter(to_arrow(found))), pattern), dayfirst)
    return days


def read_elapsed(texts: Any) -> Array:
    """The days in each text such as 26:30:00, and NaN where it is no such thing."""
    days, found = np.full(len(texts), np.nan), matches(texts, ELAPSED)
    parts = pc.extract_regex(pc.replace_substring_regex(texts.filter(to_arrow(found)), r",(\d)", r".\1"), ELAPSED)
    day, hour, minute, second = (_number(parts, name) for name in ("day", "hour", "minute", "second"))
    days[found] = (
        day + np.where(matches(parts.field("sign"), "-"), -1, 1) * ((hour * 60 + minute) * 60 + second) / 86_400
    )
    return days


def in_days(times: Array) -> Array:
    """Elapsed times, or dates since 1970-01-01."""
    times = np.asarray(times)
    if np.datetime_data(times.dtype)[0] in "YM":
        times = times.astype(f"{times.dtype.kind}8[D]")
    days = np.asarray(times.view(times.dtype.str.replace("M8", "m8")) / np.timedelta64(1, "D"))
    return np.where(endless, np.copysign(np.inf, days), days) if (endless := is_endless(times)).any() else days


def date_text(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _number(parts: Any, name: str) -> Array:
    return to_numpy(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()))


def _days(parts: Any, dayfirst: bool) -> Array:
    number = partial(_number, parts)
    if "first" in parts.type.names:
        day, month = map(number, ("first", "next") if dayfirst else ("next", "first"))
    elif "name" in parts.type.names:
        day, month = number("day"), to_numpy(pc.index_in(parts.field("name"), to_arrow(_MONTHS))) + 1
    else:
        day, month = number("day"), number("month")
    if "day" in parts.type.names:  # A month alone stands for its first day.
        day = np.where(matches(parts.field("day"), "^$"), 1, day)
    year, hour, minute, second = map(number, ("year", "hour", "minute", "second"))
    year = np.where(matches(parts.field("year"), "^..$"), year + np.where(year < 69, 2000, 1900), year)
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("M8[M]")
    first_day = in_days(months)
    length = in_days(months + np.timedelta64(1, "M")) - first_day
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
    valid &= (hour <= 24) & (minute < 60) & (second < 61)
    half = parts.field("half")
    hour = np.where(matches(half, "m"), hour % 12 + 12 * matches(half, "p"), hour)
    zone = (60 * number("zone_hour") + number("zone_minute")) * np.where(matches(parts.field("east"), "-"), -1, 1)
    seconds = (first_day + day - 1) * 86_400 + (hour * 60 + minute - zone) * 60 + second
    return np.where(valid, seconds / 86_400, np.nan)
