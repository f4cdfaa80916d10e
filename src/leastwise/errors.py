"""Errors, warnings and notes, and the phrases that their messages share."""

import difflib
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import FrameType

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class LeastwiseError(ValueError):
    """A refusal. Its message names the cause and the way out."""


class RowError(LeastwiseError):
    """A refusal about one row, raised where only its position is known. The source adds the place."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(position, message)
        self.position, self.message = position, message


class RowsUnavailableError(LeastwiseError):
    """The fitted rows are needed again, and they are gone or have changed."""


class ConstantOutcomeError(LeastwiseError):
    """The outcome does not vary."""


class SeparationError(LeastwiseError):
    """A logistic model's likelihood has no maximum that can be found."""


class LeastwiseWarning(UserWarning):
    """Something that changes how a result should be read."""


@dataclass(frozen=True)
class Note:
    """A sentence that a reader of the result must see. A `serious` one is also issued as a warning."""

    text: str
    serious: bool = False

    def __str__(self) -> str:
        return self.text


def warn(message: str) -> None:
    """Issue a `LeastwiseWarning` that points at the caller's own code."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__", None) and frame.f_globals["__package__"].startswith("leastwise"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LeastwiseWarning, stacklevel=level)


def announce(notes: Iterable[Note]) -> None:
    for note in notes:
        if note.serious:
            warn(note.text)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that data cannot steer a terminal."""
    return _CONTROL.sub(lambda found: repr(found.group())[1:-1], text)


def quoted(value: object, most: int = 60) -> str:
    text = str(value)
    return f"'{printable(text if len(text) <= most else text[:most] + '...')}'"


def listed(items: Sequence[object], most: int = 6, joiner: str = "and") -> str:
    """'a', 'a and b', 'a, b and c', or the first few and a count of the rest."""
    words = [printable(str(item)) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, choices: Iterable[str], what: str) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists the choices."""
    by_lower = {choice.lower(): choice for choice in choices if choice}
    if close := difflib.get_close_matches(word.lower()[:100], list(by_lower)[:20_000], n=1):
        return f"Did you mean {quoted(by_lower[close[0]])}?"
    return f"The {what} are {listed([quoted(choice) for choice in by_lower.values()], 12) or 'none'}."


def require_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise LeastwiseError(f"{option} must be {listed([repr(c) for c in choices], 12, 'or')}, not {value!r}.")
