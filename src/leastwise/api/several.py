"""Calls on several models or columns, and the loading of a saved model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from leastwise.api.per_group.group_result import PerGroupResult
from leastwise.api.per_group.group_saving import groups_from
from leastwise.contract.fitting import fit_table
from leastwise.contract.model import create
from leastwise.errors import LeastwiseError, Note, announce
from leastwise.inference import comparison, correlation
from leastwise.present.json_form import as_records
from leastwise.present.side_by_side import ModelTable
from leastwise.results import frames, saving
from leastwise.results.result import Result, loaded
from leastwise.sources import open_table
from leastwise.sources.files import local_path
from leastwise.wording import provided, quoted

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Records:
    """A table that needs no pandas: a dict for each row, with None for a figure that is not finite."""

    rows: list[dict[str, Any]]
    notes: list[Note]


def _results(fits: Sequence[Any]) -> Sequence[Result]:
    if not fits or not all(isinstance(fit, Result) for fit in fits):
        raise LeastwiseError("Give fitted models, each as its own argument, as in (small, large).")
    return fits


def compare(*fits: Result) -> DataFrame:
    """A row for each model, on the rows that all use. One nested with the model above is tested against it."""
    columns, notes = comparison.compare([(fit._fit, fit._frame) for fit in _results(fits)])
    announce(notes)
    several = len({fit._fit.title for fit in fits}) > 1
    found = frames.table(columns, [fit.formula + provided(several, f" [{fit._fit.title}]") for fit in fits])
    found.attrs["notes"] = [note.text for note in notes]
    return found


def compare_records(model: str, formulas: Sequence[str], data: Any, *, exclude: Any = None, **options: Any) -> Records:
    """Fit each formula as `fit` would, from one reading of the data, and compare them."""
    models = fit_table(create(model, options), formulas, open_table(data), exclude)
    columns, notes = comparison.compare(models)
    alarms = dict.fromkeys(note for fitted, _ in models for note in fitted.notes if note.serious)
    return Records(as_records({"formula": formulas} | columns), [*alarms, *notes])


def table(*fits: Result, names: Sequence[str] | None = None) -> ModelTable:
    """Coefficients side by side, for a paper. It prints, and `.save` writes Word, LaTeX, HTML, Markdown or CSV."""
    return ModelTable([(fit._fit, fit._naming) for fit in _results(fits)], names)


def correlate(
    data: Any, columns: Sequence[str] | None = None, *, method: str = "pearson", alpha: float = 0.05
) -> DataFrame:
    """Pearson's r, or by `method` Spearman's, for each pair of `columns` or of the numeric ones, with an interval."""
    found, notes = correlation.correlate(
        open_table(data), [columns] if isinstance(columns, str) else columns, alpha, method
    )
    announce(notes)
    return frames.table(found)


def correlate_records(
    data: Any, columns: Sequence[str] | None = None, *, method: str = "pearson", alpha: float = 0.05
) -> Records:
    """The table of `correlate`, without pandas."""
    found, notes = correlation.correlate(open_table(data), columns, alpha, method)
    return Records(as_records(found), list(notes))


def load(path: str | os.PathLike[str]) -> Any:
    """A model written by `save`. It summarises and predicts as before, and has no rows."""
    try:
        text = local_path(path).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        raise LeastwiseError(
            f"Cannot read {quoted(path, 200)}: {getattr(error, 'strerror', error)}. Give the path of a saved model."
        ) from None
    return saving.loads(text, quoted(path, 200), _opened)


def _opened(saved: dict[str, Any]) -> Result | PerGroupResult:
    if "per_group" not in saved:
        return loaded(*saving.model_from(saved))
    fits, naming = groups_from(saved["per_group"])
    return PerGroupResult(fits, None, naming)
