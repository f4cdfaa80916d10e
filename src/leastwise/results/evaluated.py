"""The scores of a fit on other rows."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.errors import LeastwiseError, MissingMemberError, require_choice
from leastwise.inference.validation import Validation
from leastwise.numerics.doubledouble import Array
from leastwise.present.json_form import strict
from leastwise.present.text import aligned, figure, short, wrapped
from leastwise.results.frames import pandas
from leastwise.wording import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Evaluation(Validation):
    """`baseline` has the same measures for always predicting these rows' average, or their quantile."""

    baseline: dict[str, float]
    threshold: float | None
    _confusion: Array | None
    _ranked: Array | None

    @property
    def confusion(self) -> DataFrame:
        """For two classes: how many rows had each outcome (down), by what was predicted (across)."""
        if self._confusion is None:
            raise MissingMemberError("Only an outcome of two classes has a confusion table.")
        whole = np.allclose(self._confusion, np.rint(self._confusion), 0, 1e-6)
        names = [pandas().Index(["no event", "event"], name=name) for name in ("observed", "predicted")]
        return pandas().DataFrame(np.rint(self._confusion).astype(int) if whole else self._confusion, *names)

    def plot(self, kind: str = "roc", *, ax: Any = None) -> Figure:
        """For two classes, draw `roc`, `precision_recall` or `calibration`."""
        from leastwise.present.plots.canvas import draw_on
        from leastwise.present.plots.ranking import RANKINGS, ranking_picture

        require_choice("The kind of plot", kind, list(RANKINGS))
        if self._ranked is None:
            raise LeastwiseError("These plots are for an outcome of two classes.")
        return for_pyplot(draw_on(ax, partial(ranking_picture, kind, self._ranked)))

    def to_dict(self) -> dict[str, Any]:
        """In only what JSON has."""
        two = {} if self._confusion is None else {"threshold": self.threshold, "confusion": self._confusion}
        counts = {"nobs": self.nobs, "unscored": self.unscored}
        notes = [note.text for note in self.notes]
        return dict(strict(counts | self.measures | two | {"baseline": self.baseline, "notes": notes}))

    def __repr__(self) -> str:
        rows = [["", "the model", f"always the {'quantile' if 'pinball' in self.measures else 'average'}"]]
        for name, value in self.measures.items():
            rows.append(
                [
                    name,
                    figure(value, None, 4),
                    figure(round(self.baseline[name], 12), None, 4) if name in self.baseline else "",
                ]
            )
        lines = [f"{counted(self.nobs, 'row')} scored.", *wrapped(*map(str, self.notes)), "", *aligned(rows)]
        if self._confusion is not None:
            cells = [
                [f"observed {name}", *(short(count, 9) for count in own)]
                for name, own in zip(("no event", "event"), self._confusion)
            ]
            lines += [
                "",
                *aligned([[f"At a threshold of {self.threshold:g}", "predicted no event", "predicted event"], *cells]),
            ]
        return "\n".join(lines)


def for_pyplot(picture: Any) -> Any:
    """Someone who has imported pyplot expects `plt.show()` to show it."""
    return picture.with_pyplot() if "matplotlib.pyplot" in sys.modules and hasattr(picture, "with_pyplot") else picture
