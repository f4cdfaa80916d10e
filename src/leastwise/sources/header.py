"""A table's column names, and finding one among them."""

from collections.abc import Sequence

from leastwise.errors import LeastwiseError
from leastwise.sources.cells.spelling import composed, loosely
from leastwise.wording import listed, quoted, suggestion


class MissingColumnError(LeastwiseError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name, self.message = name, message


class Header:
    """Finds columns by name: exactly, or else however their accents are composed, and in a file also loosely."""

    def __init__(self, names: Sequence[str], where: str = "the data", loose: bool = False) -> None:
        self.names, self.where, self.advice = names, where, ""
        self.key = loosely if loose else composed
        self.exact: dict[str, list[int]] = {}
        self.loose: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self.exact.setdefault(name, []).append(position)
            self.loose.setdefault(self.key(name), []).append(position)
        self.handles = list(names)
        for position, name in enumerate(names):
            if not name or len(self.exact[name]) > 1:
                self.handles[position] = f"{name or 'column'} ({position + 1})"
                self.exact.setdefault(self.handles[position], []).append(position)

    def candidates(self, name: str) -> list[int]:
        return self.exact.get(name) or self.loose.get(self.key(name), [])

    def find(self, name: str) -> int:
        if not (found := self.candidates(name)):
            hint = suggestion(name, self.names, "columns")
            raise MissingColumnError(name, f"There is no column {quoted(name)} in {self.where}. {hint}{self.advice}")
        if len(found) > 1:
            places = listed([f"{position + 1} ({quoted(self.names[position])})" for position in found])
            raise LeastwiseError(
                f"The name {quoted(name)} is duplicated in {self.where}: columns {places}. Rename one."
            )
        return found[0]
