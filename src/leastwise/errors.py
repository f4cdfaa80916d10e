"""Errors, warnings and notes."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from types import FrameType

from leastwise.wording import listed, printable


class LeastwiseError(ValueError):
    """A refusal. Its message names the cause and the way out."""

    def __str__(self) -> str:
        return "\n".join(map(printable, str(self.args[-1] if self.args else "").split("\n")))


class RowError(LeastwiseError):
    """A refusal about one row, raised where only its position is known. The source adds the place."""

    def __init__(self, position: int, message: str) -> None:
        super().__init__(position, message)
        self.position, self.message = position, message


class RowsUnavailableError(LeastwiseError):
    """The fitted rows are needed again, and they are gone or have changed."""


class DataChangedError(RowsUnavailableError):
    def __str__(self) -> str:
        return (
            "The data changed between two passes over it. Fit again on data that holds still: a copy, or for a Dask "
            "frame that is shuffled or sampled anew each time, frame.persist()."
        )


class NoScaleError(LeastwiseError):
    """So many rows lie exactly on a robust fit that its residuals have no scale."""


class ConstantOutcomeError(LeastwiseError):
    """The outcome does not vary."""


class SeparationError(LeastwiseError):
    """A likelihood has no maximum that can be found."""


class MissingMemberError(LeastwiseError, AttributeError):
    """A result was asked for what only other models have."""


class LeastwiseWarning(UserWarning):
    """Something that changes how a result should be read."""


@dataclass(frozen=True)
class Note:
    """A sentence that a reader of the result must see. A `serious` one is also issued as a warning."""

    text: str
    serious: bool = False
    code: str = field(default="", compare=False)  # For a program that must tell this note from others.

    def __str__(self) -> str:
        return printable(self.text)


def warn(message: str) -> None:
    """Issue a `LeastwiseWarning` that points at the caller's own code."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals.get("__package__") or "").startswith("leastwise"):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), LeastwiseWarning, stacklevel=level)


def announce(notes: Iterable[Note]) -> None:
    for note in notes:
        if note.serious:
            warn(note.text)


def require_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise LeastwiseError(f"{option} must be {listed([repr(c) for c in choices], 12, 'or')}, not {value!r}.")


def require_alpha(alpha: float) -> None:
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise LeastwiseError(f"alpha must lie between 0 and 1, as 0.05 does for a 95% interval, not {alpha!r}.")


def require_seed(seed: object) -> None:
    if isinstance(seed, bool) or not isinstance(seed, Integral):
        raise LeastwiseError(f"seed must be a whole number, not {seed!r}.")
