"""The functions that users start from."""

from __future__ import annotations

import codecs
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from leastwise.api import labelled, saving
from leastwise.api.models import RESULTS, BayesianResult, LinearResult, LogisticResult
from leastwise.api.reproduction import command_for
from leastwise.api.result import Result
from leastwise.errors import LeastwiseError, announce, require_choice
from leastwise.inference import comparison, correlation
from leastwise.models.fit import Options
from leastwise.models.fitting import fit_table
from leastwise.present.side_by_side import ModelTable
from leastwise.present.text import Naming
from leastwise.sources import DataFile, ReadOptions, open_table
from leastwise.wording import quoted

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Normal:
    """A normal prior for a coefficient, in the coefficient's own units."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        if (
            not all(isinstance(value, numbers.Real) and abs(value) < 1e150 for value in (self.mean, self.sd))
            or not self.sd > 1e-150
        ):
            raise LeastwiseError(
                f"A prior needs a finite mean and a positive, finite sd, not {self.mean!r} and {self.sd!r}."
            )


def fit_model(
    model: str,
    formula: str,
    data: Any,
    options: Options,
    exclude: Any,
    units: Mapping[str, str] | None,
    labels: Mapping[str, str] | None,
) -> Result:
    table = open_table(data)
    for option, texts in (("units", units), ("labels", labels)):
        if texts is not None and not (
            isinstance(texts, Mapping) and all(isinstance(text, str) for text in (*texts, *texts.values()))
        ):
            raise LeastwiseError(f'{option} maps column names to text, as in {option}={{"mass": "kg"}}.')
    fit, frame = fit_table(model, formula, table, options, exclude)
    used = fit.design.formula.columns
    if unused := [name for name in (*(units or ()), *(labels or ())) if name not in used]:
        table.names([*used, *unused])  # Refuses a misspelt column.
    naming = Naming({**frame.source.scan.units, **(units or {})}, {**frame.source.scan.labels, **(labels or {})})
    announce(fit.notes)
    return RESULTS[model](fit, frame, naming, command_for(fit, frame, data, Naming(units or {}, labels or {})))


def ols(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    cov: str = "classical",
    lags: int | None = None,
    cluster: str | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> LinearResult:
    """Fit by least squares.

    `data` is a path, a list of paths, a pandas, Polars or Dask frame, an Arrow stream or a dict of columns.
    `weights` and `cluster` name columns. `cov` is "classical", "HC0" to "HC3", or "HAC" with `lags`.
    `exclude` lists rows by their label in a pandas frame, and otherwise by position from 0.
    """
    return cast(
        LinearResult, fit_model("ols", formula, data, Options(weights, cov, lags, cluster), exclude, units, labels)
    )


def logit(
    formula: str,
    data: Any,
    *,
    event: object = None,
    firth: bool = False,
    weights: str | None = None,
    cov: str = "classical",
    lags: int | None = None,
    cluster: str | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> LogisticResult:
    """Fit a logistic regression. The other options are as for `ols`.

    It models the second of 0/1, false/true or no/yes; any other pair needs `event`. `firth` penalises the
    likelihood, which gives finite estimates under separation.
    """
    options = Options(weights, cov, lags, cluster, None if event is None else str(event), bool(firth))
    return cast(LogisticResult, fit_model("logit", formula, data, options, exclude, units, labels))


def bayes(
    formula: str,
    data: Any,
    *,
    priors: Mapping[str, Normal] | None = None,
    exclude: Iterable[Any] | None = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> BayesianResult:
    """Fit a Bayesian linear regression. `priors` maps coefficient names to `Normal`; the rest get weak defaults."""
    priors = {} if priors is None else priors
    if not isinstance(priors, Mapping) or not all(isinstance(prior, Normal) for prior in priors.values()):
        raise LeastwiseError('priors maps coefficient names to priors, as in priors={"x": lw.Normal(0, 1)}.')
    options = Options(priors={name: (float(prior.mean), float(prior.sd)) for name, prior in priors.items()})
    return cast(BayesianResult, fit_model("bayes", formula, data, options, exclude, units, labels))


def _results(fits: Sequence[Any]) -> Sequence[Result]:
    if not fits or not all(isinstance(fit, Result) for fit in fits):
        raise LeastwiseError("Give fitted models, each as its own argument, as in (small, large).")
    return fits


def compare(*fits: Result) -> DataFrame:
    """A row for each model, on the rows that all use. One nested with the model above is tested against it."""
    columns, notes = comparison.compare([(fit._fit, fit._frame) for fit in _results(fits)])
    announce(notes)
    found = labelled.table(columns, [fit.formula for fit in fits])
    found.attrs["notes"] = [note.text for note in notes]
    return found


def table(*fits: Result, names: Sequence[str] | None = None) -> ModelTable:
    """Coefficients side by side, for a paper. It prints, and `.save` writes Word, LaTeX, HTML, Markdown or CSV."""
    return ModelTable([(fit._fit, fit._naming) for fit in _results(fits)], names)


def correlate(data: Any, columns: Sequence[str] | None = None, *, alpha: float = 0.05) -> DataFrame:
    """Pearson's r for each pair of `columns`, or of the numeric ones, with Fisher's interval."""
    found, notes = correlation.correlate(open_table(data), [columns] if isinstance(columns, str) else columns, alpha)
    announce(notes)
    return labelled.table(found)


def read(
    path: Any,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    header: int | Sequence[str] | None = None,
    totals: bool | None = None,
    missing: Iterable[object] | None = None,
    scheduler: str | None = None,
) -> DataFile:
    """A file as `data`, with what is otherwise settled from its contents stated outright.

    `sheet` is a name, or a position from 0. `header` is the header's line, from 1, or the names for a file
    that has none. `totals` says whether the last row holds totals. `missing` replaces the words that stand
    for a missing value. `scheduler` is the address of a Dask cluster whose workers read the file.
    """
    require_choice("decimal", decimal, (None, ".", ","))
    require_choice("dayfirst", dayfirst, (None, True, False))
    require_choice("totals", totals, (None, True, False))
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and not (
        isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n\0'
    ):
        raise LeastwiseError(f"delimiter must be one plain character, such as ';', not {delimiter!r}.")
    try:
        "".encode(codecs.lookup(encoding or "utf-8").name)
    except (LookupError, TypeError, ValueError):
        raise LeastwiseError(
            f"There is no text encoding {encoding!r}. Common ones are 'utf-8', 'cp1252' and 'utf-16'."
        ) from None
    if isinstance(header, bool | str) or not (header is None or isinstance(header, int | Iterable)):
        raise LeastwiseError(
            f"header is a line number from 1, or a list of names for a file without one, not {header!r}."
        )
    words = (
        None
        if missing is None
        else tuple(
            str(word).strip()
            for word in (missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing])
        )
    )
    names = header if header is None or isinstance(header, int) else tuple(map(str, header))
    return DataFile(path, ReadOptions(sheet, encoding, delimiter, decimal, dayfirst, names, totals, words, scheduler))


def load(path: str | os.PathLike[str]) -> Result:
    """A model written by `save`. It summarises and predicts as before, and has no rows."""
    try:
        text = Path(path).expanduser().read_bytes()
    except (OSError, TypeError, ValueError) as error:
        raise LeastwiseError(
            f"Cannot read {quoted(path, 200)}: {getattr(error, 'strerror', error)}. Give the path of a saved model."
        ) from None
    fit, naming, largest = saving.loads(text, quoted(path, 200))
    result = RESULTS[fit.model](fit, None, naming)
    result._largest_leverage = largest
    return result
