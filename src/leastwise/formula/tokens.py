"""Cut a formula into tokens, and point at a place in it."""

import re
from typing import NamedTuple

from leastwise.errors import LeastwiseError
from leastwise.wording import display_width, printable, quoted

MAX_LENGTH = 100_000
# `\w` leaves out combining marks, which many scripts need inside a word.
_WORD = r"[\w.\u0300-\u036f\u0590-\u1dff\u3099\u309a]"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?!{_WORD}))
      | (?P<name>(?:[^\W0-9]|\.(?=[^\W0-9])){_WORD}*)
      | (?P<ticked>`[^`]+`)
      | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<sign>\*\*|\|\||[<>=!]=|[-+*/:^~(),=<>.|\[\]])
      | (?P<space>\s+)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int

    @property
    def content(self) -> str:
        """The text without its quotes."""
        if self.kind == "text":
            return re.sub(r"""\\(["'\\])""", r"\1", self.text[1:-1])
        return self.text[1:-1] if self.kind == "ticked" else self.text


def tokenize(text: str) -> list[Token]:
    if len(text) > MAX_LENGTH:
        raise LeastwiseError(
            f"The formula has {len(text):,} characters and the limit is {MAX_LENGTH:,}. "
            "Write `y ~ .` to use every other column."
        )
    tokens, start = [], 0
    while start < len(text):
        if not (found := _TOKEN.match(text, start)):
            if text[start] in "`'\"":
                raise fault(text, start, "This quote is never closed.")
            raise fault(
                text,
                start,
                f"{quoted(text[start])} cannot stand here. Put `backticks` round a column name that starts with a "
                "digit or holds signs, and use plain ASCII quotes and operators.",
            )
        if found.lastgroup != "space":
            tokens.append(Token(str(found.lastgroup), found.group(), start))
        start = found.end()
    return [*tokens, Token("end", "", len(text))]


def respaced(tokens: list[Token]) -> str:
    """The tokens spaced as Python would be, which is how statsmodels names a coefficient."""
    pieces, after_operand = [], False
    for token in tokens:
        text = "**" if token.text == "^" else token.text
        binary = token.kind == "sign" and text not in "(),=" and after_operand
        pieces.append(f" {text} " if binary else ", " if text == "," else text)
        after_operand = token.kind != "sign" or text == ")"
    return "".join(pieces)


def on_one_line(text: str) -> str:
    """The formula with a plain space for any white space between its tokens."""
    return _TOKEN.sub(lambda found: " " if found.lastgroup == "space" else found[0], text)


def split_assignment(text: str) -> tuple[str, str] | None:
    """The two sides of COLUMN=VALUE. A name that holds = is spelled as in a formula, unless that is its first sign."""
    for spelled in (r"(?P<ticked>`[^`]+`)", r"""Q\((?P<text>"(?:[^"\\]|\\.)*")\)"""):
        if found := re.match(f"{spelled}=", text):
            return Token(str(found.lastgroup), found[1], 0).content, text[found.end() :]
    return (text[:at].strip(), text[at + 1 :]) if (at := text.find("=", 1)) > 0 else None


def fault(text: str, position: int, message: str) -> LeastwiseError:
    """An error that shows the formula with a caret under `position`."""
    flat = re.sub(r"\s", " ", text)
    before = printable(("..." if position > 60 else "") + flat[max(position - 60, 0) : position])
    after = printable(flat[position : position + 40] + ("..." if len(flat) > position + 40 else ""))
    return LeastwiseError(f"{message}\n    {before}{after}\n    {' ' * display_width(before)}^")


def point_at(text: str, column: str, message: str) -> LeastwiseError:
    """An error that points at the first mention of `column`, if the formula has one."""
    places = [token.start for token in tokenize(text) if token.kind != "sign" and token.content == column]
    return fault(text, places[0], message) if places else LeastwiseError(message)
