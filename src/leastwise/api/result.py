"""What every fitted model can do."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.api import saving
from leastwise.api.labelled import joined, pandas, per_row, table, text_index
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.diagnostics.checks import Checked, check
from leastwise.diagnostics.findings import Findings
from leastwise.diagnostics.inflation import inflation_by_term
from leastwise.errors import LeastwiseError, Note, RowsUnavailableError, announce, warn
from leastwise.formula import coefficient_position, term_label
from leastwise.inference import effects
from leastwise.inference.new_rows import frame_to_predict
from leastwise.inference.predictions import Predictor, Trouble, largest_leverage, table_columns
from leastwise.inference.scales import quantity, response
from leastwise.models.covariance import Columns, require_alpha
from leastwise.models.fit import Fit
from leastwise.models.observed import observe
from leastwise.numerics.doubledouble import Array
from leastwise.present.explanation import explain
from leastwise.present.output import replacing
from leastwise.present.subject import Subject
from leastwise.present.summary import summary
from leastwise.present.text import Naming, Shown
from leastwise.sources import open_new_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame, Series

_PICKLED_CELLS = 5_000_000


@dataclass(frozen=True)
class Measure:
    """A figure of the fit, as an attribute of its result."""

    name: str

    def __get__(self, result: Result | None, owner: type) -> float:
        return self if result is None else float(result._fit.measures[self.name])  # type: ignore[return-value]


class Result:
    """A fitted model. `ols`, `logit` and `bayes` return its subclasses."""

    def __init__(self, fit: Fit, frame: ModelFrame | None, naming: Naming, command: str = "") -> None:
        self._fit, self._rows, self._naming, self._command = fit, frame, naming, command

    @property
    def _frame(self) -> ModelFrame:
        if self._rows is None:
            raise RowsUnavailableError(
                "This needs the fitted rows, which a saved model does not hold. Fit it to the data again."
            )
        return self._rows

    @cached_property
    def _largest_leverage(self) -> float:
        return largest_leverage(self._fit, self._frame)

    @cached_property
    def _checked(self) -> Checked:
        return check(self._fit, self._frame)

    @cached_property
    def _names(self) -> Any:
        return text_index(self._fit.design.names)

    def _series(self, values: Any) -> Series:
        return pandas().Series(values, index=self._names.view(), copy=False)

    def _subject(self, alpha: float, variable: str | None = None) -> Subject:
        require_alpha(alpha)
        return Subject(self._fit, self._naming, alpha, lambda: self._frame, lambda: self._checked, variable)

    def _table(self, columns: Columns) -> DataFrame:
        """With a row for each coefficient."""
        return table(columns, self._names.view())

    def _intervals(self, ends: tuple[Array, Array]) -> DataFrame:
        return pandas().DataFrame(np.column_stack(ends), index=self._names.view())

    def _per_row(self, name: str, compute: Callable[[Rows], Array]) -> Series:
        return per_row(self._frame, lambda rows: {name: compute(rows)}, [name])[name]

    def _heading(self, scale: str) -> str | None:
        return quantity(self._fit, scale) if response(self._fit, scale).name == "median" else None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula!r}, {self.nobs:,} rows>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the used columns of a modest table, and no rows of a large one."""
        state = {name: getattr(self, name) for name in ("_fit", "_naming", "_command")} | {"_rows": None}
        with suppress(RowsUnavailableError):
            state["_largest_leverage"] = self._largest_leverage
            source = self._frame.source
            if source.size * len(source.reader.decoders) <= _PICKLED_CELLS and not source.remote:
                state["_rows"] = replace(self._frame, source=source.portable())
        return state

    @property
    def formula(self) -> str:
        return self._fit.design.formula.text

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.nobs

    @property
    def df_resid(self) -> int:
        """Rows less the coefficients that could be estimated."""
        return self._fit.df_resid

    @property
    def notes(self) -> list[Note]:
        """What a reader must know: rows dropped and why, aliased terms, how a file was read."""
        return list(self._fit.notes)

    @property
    def params(self) -> Series:
        """The coefficients. An aliased one is NaN."""
        return self._series(self._fit.coefficients.known)

    @property
    def bse(self) -> Series:
        """The coefficients' standard errors."""
        return self._series(self._fit.covariance.se(self._fit.coefficients))

    def conf_int(self, alpha: float = 0.05) -> DataFrame:
        """The coefficients' intervals, in columns 0 and 1 as in statsmodels."""
        return self._intervals(self._fit.covariance.interval(self._fit.coefficients, alpha))

    def coefficients(self, alpha: float = 0.05) -> DataFrame:
        """The coefficients with their errors, tests and intervals, in one table."""
        return self._table(self._fit.covariance.table(self._fit.coefficients, alpha))

    def cov_params(self, names: Sequence[str] | None = None) -> DataFrame:
        """The covariance matrix of all the coefficients, or of those named."""
        known = self._fit.design.names
        chosen = slice(None) if names is None else [coefficient_position(name, known) for name in names]
        matrix = self._fit.covariance.matrix(self._fit.coefficients[chosen])
        return pandas().DataFrame(matrix, index=self._names[chosen], columns=self._names[chosen])

    @property
    def resid(self) -> Series:
        """The outcome less its fitted value, for each row used."""
        solution, family = self._fit.solution, self._fit.family
        return self._per_row("resid", lambda rows: observe(rows, solution, family).residual)

    @property
    def fittedvalues(self) -> Series:
        """The prediction for each row used; for `logit`, a probability."""
        return self.predict()

    def summary(self, alpha: float = 0.05) -> Shown:
        """The fit on one screen. It prints in a terminal and renders in a notebook."""
        return summary(self._fit, self._naming, alpha)

    def predict(self, new: Any = None, *, scale: str = "formula") -> Series:
        """One prediction for each row of `new`, or of the fitted rows. Warns once if any is well outside the data.

        With `scale="original"` and a logged outcome, it is the median in the outcome's own units.
        """
        if new is None:
            solution, family = self._fit.solution, response(self._fit, scale)
            name, centre = self._heading(scale) or "fitted", self._fit.design.outcome_centre
            return self._per_row(name, lambda rows: family.respond(solution.predictor(rows) + centre)[0])
        if _is_lazy(new):
            return new.map_partitions(self._without_rows().predict, scale=scale, meta=(self._heading(scale), "f8"))
        columns, index = self._predicted(new, scale, None)
        return pandas().Series(columns["estimate"], index=index, name=self._heading(scale), copy=False)

    def prediction_table(self, new: Any, *, alpha: float = 0.05, scale: str = "formula") -> DataFrame:
        """Predictions with errors, intervals for the mean (`ci_`) and a new row (`pi_`), and `extrapolated`."""
        if _is_lazy(new):
            meta = {name: bool if name == "extrapolated" else float for name in table_columns(self._fit)}
            return new.map_partitions(self._without_rows().prediction_table, alpha=alpha, scale=scale, meta=meta)
        return table(*self._predicted(new, scale, alpha), self._heading(scale))

    def _without_rows(self) -> Result:
        copy = type(self)(self._fit, None, self._naming)
        with suppress(RowsUnavailableError):
            copy._largest_leverage = self._largest_leverage
        return copy

    def _predicted(self, new: Any, scale: str, alpha: float | None) -> tuple[Columns, Any]:
        """The columns and their index."""
        frame = frame_to_predict(
            self._fit, self._naming.unit, open_new_rows(new, self._fit.design.formats), intervals=alpha is not None
        )
        predictor = Predictor(self._fit, frame, scale, alpha, np.inf if alpha is None else self._largest_leverage)
        results = list(frame.source.each(predictor, predictor.width))
        trouble = sum((trouble for _, trouble in results), Trouble())
        trouble.refuse_gap_codes(self._fit, frame)
        with suppress(RowsUnavailableError):  # Predictions must not depend on the fitted rows still being there.
            announce(trouble.notes(self._fit, None if alpha else lambda: self._largest_leverage))
        names = table_columns(self._fit) if alpha else ["estimate"]
        return joined([columns for columns, _ in results], names), frame.source.table.index

    def effects(
        self,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        variables: str | Sequence[str] | None = None,
        scale: str = "formula",
        alpha: float = 0.05,
    ) -> DataFrame:
        """The average slope of each numeric variable, and each level's average difference from the reference.

        `by` averages within the groups of some columns. `at` holds columns at a value, or at each of a list.
        """
        if at is not None and not isinstance(at, Mapping):
            raise LeastwiseError('at takes values by column, as in at={"x": [1, 2]}.')
        chosen = None if variables is None else _as_list(variables)
        columns = effects.effects(self._fit, self._frame, chosen, _as_list(by), at or {}, scale, alpha)
        return table(columns, heading=self._heading(scale))

    def means(self, variable: str, pairwise: bool = False, *, scale: str = "formula", alpha: float = 0.05) -> DataFrame:
        """The average prediction were every row at each level of a factor; or their differences, by Tukey's method."""
        labels, columns = effects.means(self._fit, self._frame, variable, pairwise, scale, alpha)
        return table(columns, pandas().Index(labels, name=variable), self._heading(scale))

    def vif(self) -> Series:
        """Each term's generalised variance inflation, not rooted."""
        if () not in self._fit.design.terms:
            warn("The model has no intercept, so these are measured around zero and can be large for that alone.")
        found = inflation_by_term(self._fit.data_alone)
        return pandas().Series(list(found.values()), index=list(map(term_label, found)), dtype=float)

    def check(self) -> Findings:
        """Whether the model's assumptions hold, and how much it matters where they do not."""
        return self._checked.findings

    def explain(self, *, standardized: bool = False, alpha: float = 0.05) -> Shown:
        """The findings in sentences. `standardized` adds effects in standard deviations."""
        return explain(self._subject(alpha), standardized).shown()

    def plot(self, kind: str = "fit", *, variable: str | None = None, alpha: float = 0.05) -> Figure:
        """Draw `fit`, `diagnostics`, `coefficients`, `effects`, `adjustment`, `calibration` or `posterior`."""
        from leastwise.present.plots import plot

        return plot(kind, self._subject(alpha, variable))

    def report(self, path: str | os.PathLike[str], *, alpha: float = 0.05) -> None:
        """Write one HTML file that works offline. It names rows by position, never by the frame's own labels."""
        from leastwise.present.report import report

        shared, source = self, self._frame.source
        if source.has_own_labels:
            shared = type(self)(self._fit, replace(self._frame, source=source.anonymous()), self._naming)
        page = report(shared._subject(alpha), self._command)
        with replacing(path, self._frame.source.table.paths) as temporary:
            temporary.write_text(page, encoding="utf-8")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `leastwise.load`. The file holds no rows."""
        text = saving.dumps(self._fit, self._naming, self._largest_leverage)
        with replacing(path, self._rows.source.table.paths if self._rows else ()) as temporary:
            temporary.write_text(text, encoding="utf-8")


def _is_lazy(data: Any) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "columns")


def _as_list(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))
