"""Dates in their usual spellings, as days since 1970-01-01."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.sources.arrays import to_arrow, to_numpy
from leastwise.sources.columns import Array
from leastwise.sources.numerals import matches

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
_PATTERNS = tuple(f"(?i)^{_WEEKDAY}{spelling}{_TIME}$" for spelling in _SPELLINGS)


def read_dates(texts: Any, dayfirst: bool) -> Array:
    """The day of each text, and NaN where it is no date. A time with a zone is moved to UTC."""
    days = np.full(len(texts), np.nan)
    for pattern in _PATTERNS:
        if (found := matches(texts, pattern)).any():
            days[found] = _days(pc.extract_regex(pc.utf8_lower(texts.filter(to_arrow(found))), pattern), dayfirst)
    return days


def days_since_1970(dates: Array) -> Array:
    if np.datetime_data(dates.dtype)[0] in "YM":
        dates = dates.astype("M8[D]")
    return np.asarray((dates - np.datetime64(0, "D")) / np.timedelta64(1, "D"))


def date_text(days: float) -> str:
    return str(np.datetime64(round(days * 86_400), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _days(parts: Any, dayfirst: bool) -> Array:
    def number(name: str) -> Array:
        return to_numpy(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()))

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
    first_day = days_since_1970(months)
    length = days_since_1970(months + np.timedelta64(1, "M")) - first_day
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
    valid &= (hour <= 24) & (minute < 60) & (second < 61)
    half = parts.field("half")
    hour = np.where(matches(half, "m"), hour % 12 + 12 * matches(half, "p"), hour)
    zone = (60 * number("zone_hour") + number("zone_minute")) * np.where(matches(parts.field("east"), "-"), -1, 1)
    seconds = (first_day + day - 1) * 86_400 + (hour * 60 + minute - zone) * 60 + second
    return np.where(valid, seconds / 86_400, np.nan)
