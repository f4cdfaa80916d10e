"""The functions that users start from."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from leastwise.api import labelled, saving
from leastwise.api.models import RESULTS, BayesianResult, LinearResult, LogisticResult
from leastwise.api.reproduction import command_for
from leastwise.api.result import Result
from leastwise.errors import LeastwiseError, announce
from leastwise.inference import comparison, correlation
from leastwise.models.fit import Options
from leastwise.models.fitting import fit_table
from leastwise.present.side_by_side import ModelTable
from leastwise.present.text import Naming
from leastwise.sources import open_table
from leastwise.sources.files import local_path
from leastwise.wording import quoted

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Normal:
    """A normal prior for a coefficient, in the coefficient's own units."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        finite = all(isinstance(value, numbers.Real) and abs(value) < 1e150 for value in (self.mean, self.sd))
        if not (finite and self.sd > 1e-150):
            raise LeastwiseError(
                f"A prior needs a finite mean and a positive, finite sd, not {self.mean!r} and {self.sd!r}."
            )


def fit_model(
    model: str,
    formula: str,
    data: Any,
    options: Options,
    exclude: Any = None,
    units: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Result:
    table = open_table(data)
    given = Naming(_texts_by_column("units", units), _texts_by_column("labels", labels))
    ((fit, frame),) = fit_table(model, [formula], table, options, exclude)
    used, scan = fit.design.formula.columns, frame.source.scan
    if unused := [name for name in (*given.units, *given.labels) if name not in used]:
        table.names([*used, *unused])  # Refuses a misspelt column.
    naming = Naming({**scan.units, **given.units}, {**scan.labels, **given.labels})
    announce(fit.notes)
    return RESULTS[model](fit, frame, naming, command_for(fit, frame, data, given))


def _texts_by_column(option: str, texts: Any) -> Mapping[str, str]:
    if texts is None:
        return {}
    if not isinstance(texts, Mapping) or not all(isinstance(text, str) for text in (*texts, *texts.values())):
        raise LeastwiseError(f'{option} maps column names to text, as in {option}={{"mass": "kg"}}.')
    return texts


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
    options = Options(weights, cov, lags, cluster)
    return cast(LinearResult, fit_model("ols", formula, data, options, exclude, units, labels))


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


def load(path: str | os.PathLike[str]) -> Result:
    """A model written by `save`. It summarises and predicts as before, and has no rows."""
    try:
        text = local_path(path).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        raise LeastwiseError(
            f"Cannot read {quoted(path, 200)}: {getattr(error, 'strerror', error)}. Give the path of a saved model."
        ) from None
    fit, naming, largest = saving.loads(text, quoted(path, 200))
    result = RESULTS[fit.model](fit, None, naming)
    result._largest_leverage = largest
    return result
