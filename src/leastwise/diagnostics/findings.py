"""The verdict on one assumption, and the collection of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html import escape
from typing import Literal

from leastwise.wording import printable, provided, suggestion

Verdict = Literal["matters", "minor", "unknown", "fine"]
VERDICTS: tuple[Verdict, ...] = ("matters", "minor", "unknown", "fine")  # The worst first.

# A departure `matters` only past both of its bars: this evidence, and its check's own bar on the consequence.
STRONG, SOME = 0.003, 0.02
FEW_ROWS = 20  # Residual degrees of freedom below which seeing nothing says little.


@dataclass(frozen=True)
class Finding:
    """`fix` is a formula or an option to paste, or else advice. `variables` are the columns concerned."""

    name: str
    verdict: Verdict
    message: str
    fix: str | None = None
    variables: tuple[str, ...] = ()
    flags: str = ""  # A fix by options, as the command line spells them.

    @property
    def remedy(self) -> str:
        return provided(self.fix, f"Fix: {self.fix}{provided(self.flags, f' (on the command line: {self.flags})')}")

    @property
    def advice(self) -> str:
        return f"{self.message} {self.remedy}".rstrip()

    def __str__(self) -> str:
        return printable(f"{self.name} ({self.verdict}): {self.advice}")


def verdict_on(p: float, large: bool, visible: bool) -> Verdict:
    return "matters" if p < STRONG and large else "minor" if p < SOME and visible else "fine"


def nothing_seen(name: str, df: float, message: str) -> Finding:
    if df < FEW_ROWS:
        return Finding(name, "unknown", "No problem shows, but there are too few rows to tell.")
    return Finding(name, "fine", message)


class Findings:
    """Look a finding up by name, or iterate over them worst first."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        ranked = sorted(findings, key=lambda found: VERDICTS.index(found.verdict))
        self._by_name = {found.name: found for found in ranked}

    def __getitem__(self, name: str) -> Finding:
        if name not in self._by_name:
            raise KeyError(f"There is no check {name!r}. {suggestion(str(name), self._by_name, 'checks')}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def having(self, verdict: Verdict) -> list[Finding]:
        return [found for found in self if found.verdict == verdict]

    def __repr__(self) -> str:
        return "\n".join(map(str, self))

    def _repr_html_(self) -> str:
        rows = ((found.name, found.verdict, found.message, found.fix or "") for found in self)
        cells = ("".join(f'<td style="text-align:left">{escape(text)}</td>' for text in row) for row in rows)
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(f"<tr>{row}</tr>" for row in cells)}</table>'
