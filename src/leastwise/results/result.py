"""What every fitted model can do."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.diagnostics.checks import Checked, check
from leastwise.diagnostics.findings import Findings
from leastwise.diagnostics.inflation import inflation_by_term
from leastwise.engine.estimates import Estimates
from leastwise.errors import (
    LeastwiseError,
    MissingMemberError,
    Note,
    RowsUnavailableError,
    announce,
    require_alpha,
    warn,
)
from leastwise.formula import coefficient_position, term_label
from leastwise.inference import effects
from leastwise.inference.evaluation import evaluate, frame_to_score
from leastwise.inference.hypotheses import all_parameters
from leastwise.inference.predictions import largest_leverage
from leastwise.numerics.doubledouble import Array
from leastwise.present.explanation import explain
from leastwise.present.json_form import fit_record
from leastwise.present.relations import relations
from leastwise.present.subject import Subject
from leastwise.present.summary import summary
from leastwise.present.text import Naming, Page, Shown
from leastwise.results import saving
from leastwise.results.evaluated import Evaluation, for_pyplot
from leastwise.results.frames import pandas, per_row, table, text_index
from leastwise.results.predicting import Predicting
from leastwise.sources import open_new_rows
from leastwise.uncertainty.covariance import Columns
from leastwise.wording import listed
from leastwise.writing import PLOT_SUFFIXES, format_of, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame, Series

_PICKLED_CELLS = 5_000_000
_BY_FIT: dict[type, type[Result]] = {}


@dataclass(frozen=True)
class Measure:
    """A figure of the fit, as an attribute of its result."""

    name: str

    def __get__(self, result: Result | None, owner: type) -> float:
        if result is None:
            return self  # type: ignore[return-value]
        if self.name not in result._fit.measures:
            raise MissingMemberError(f"This fit by {result._fit.model.name} has no {self.name}.")
        return float(result._fit.measures[self.name])


class Result(Predicting):
    """A fitted model. Each kind of fit has a subclass, which names it with `fit=`."""

    def __init_subclass__(cls, fit: type[Fit] | None = None) -> None:
        if fit:
            _BY_FIT[fit] = cls

    def __init__(self, fit: Fit, frame: ModelFrame | None, naming: Naming, command: str = "") -> None:
        self._fit, self._rows, self._naming, self._command = fit, frame, naming, command

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Says which results have what this one lacks."""
            if hasattr(type(self), name):
                return object.__getattribute__(self, name)
            others = [kind.__name__ for kind in _BY_FIT.values() if hasattr(kind, name)]
            if name.startswith("_") or not others:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)
            raise MissingMemberError(
                f"{name} has no meaning for this {type(self).__name__}. It belongs to {listed(others, 8)}."
            )

    @property
    def _frame(self) -> ModelFrame:
        if self._rows is None:
            raise RowsUnavailableError(
                "This needs the fitted rows, which a saved model does not hold. Fit it to the data again."
            )
        return self._rows

    @cached_property
    def _largest_leverage(self) -> float:  # type: ignore[override]
        return largest_leverage(self._fit, self._frame)

    @cached_property
    def _smeared(self) -> Fit:
        """It takes a pass over the rows, so it waits until a mean is asked for, or the rows are to be left behind."""
        return self._fit if self._rows is None or "smear" in self._fit.measures else self._fit.with_smear(self._rows)

    def _fit_for(self, scale: str) -> Fit:
        return self._smeared if scale == "mean" else self._fit

    @cached_property
    def _checked(self) -> Checked:
        return check(self._fit, self._frame)

    @cached_property
    def _names(self) -> Any:
        return self._index()

    def _index(self) -> Any:
        return text_index(self._fit.slopes[0].names)

    @cached_property
    def _estimates(self) -> Estimates:
        """The coefficients, without further parameters such as thresholds."""
        slopes = self._fit.slopes
        return slopes[0].estimates if len(slopes) == 1 else Estimates.stacked([own.estimates for own in slopes])

    def _like_params(self, values: Array) -> Any:
        return pandas().Series(values, index=self._names.view(), copy=False)

    def _subject(self, alpha: float, variable: str | None = None) -> Subject:
        require_alpha(alpha)
        return Subject(self._fit, self._naming, alpha, lambda: self._frame, lambda: self._checked, variable)

    def _table(self, columns: Columns) -> DataFrame:
        """With a row for each coefficient."""
        return table(columns, self._names.view())

    def _intervals(self, ends: tuple[Array, Array]) -> DataFrame:
        return pandas().DataFrame(np.column_stack(ends), index=self._names.view())

    def _ratios(self, kind: str, alpha: float, ends: tuple[Array, Array] | None = None) -> DataFrame:
        """The coefficients and their intervals, exponentiated. The tests stay those of the coefficients."""
        if not self._fit.effect_scale.ratio or (kind == "odds") != self._fit.effect_scale.ratio.startswith("odds"):
            raise MissingMemberError(f"With this link the coefficients give no {kind} ratios. Use effects().")
        found = self._fit.covariance.table(self._estimates, alpha)
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp([found["estimate"], *(ends or (found["ci_lower"], found["ci_upper"]))])
        return self._table(found | {"estimate": ratio, "se": found["se"] * ratio, "ci_lower": lower, "ci_upper": upper})

    def _per_row(self, name: str, compute: Callable[[Rows], Columns]) -> Any:
        """`compute` gives a column for each outcome. If there is only one, it is returned alone."""
        if len(outcomes := list(self._fit.answers())) > 1:
            return per_row(self._frame, compute, outcomes)
        return per_row(self._frame, lambda rows: {name: compute(rows)[""]}, [name])[name]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula!r}, {self.nobs:,} rows>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the used columns of a modest table, and no rows of a large one."""
        state = {name: getattr(self, name) for name in ("_fit", "_naming", "_command")} | {"_rows": None}
        with suppress(RowsUnavailableError):
            state["_fit"], state["_largest_leverage"] = self._smeared, self._largest_leverage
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
    def df_resid(self) -> float:
        """Rows less the coefficients that could be estimated, of which a smooth counts only its `edf`."""
        return self._fit.df_resid

    @property
    def notes(self) -> list[Note]:
        """What a reader must know: rows dropped and why, aliased terms, how a file was read."""
        return list(self._fit.notes)

    @property
    def params(self) -> Any:
        """The coefficients. An aliased one is NaN."""
        return self._like_params(self._estimates.known)

    @property
    def bse(self) -> Any:
        """The coefficients' standard errors."""
        return self._like_params(self._fit.covariance.se(self._estimates))

    def conf_int(self, alpha: float = 0.05) -> DataFrame:
        """The coefficients' intervals, in columns 0 and 1 as in statsmodels."""
        return self._intervals(self._fit.covariance.interval(self._estimates, alpha))

    def coefficients(self, alpha: float = 0.05) -> DataFrame:
        """The coefficients with their errors, tests and intervals, in one table."""
        return self._table(self._fit.covariance.table(self._estimates, alpha))

    def cov_params(self, names: Sequence[str] | None = None) -> DataFrame:
        """The covariance matrix of all the coefficients, or of those named."""
        known, every = all_parameters(self._fit)
        chosen = list(
            range(len(self._estimates)) if names is None else (coefficient_position(name, known) for name in names)
        )
        matrix, index = self._fit.covariance.matrix(every[chosen]), text_index([known[at] for at in chosen])
        return pandas().DataFrame(matrix, index=index, columns=index.view())

    @property
    def resid(self) -> Any:
        """The outcome less its fitted value, for each row used."""
        return self._per_row("resid", partial(_residuals, self._fit))

    @property
    def fittedvalues(self) -> Any:
        """The prediction for each row used; for events and categories, probabilities."""
        return self.predict()

    def summary(self, alpha: float = 0.05, *, checks: bool = False, meaning: bool = False) -> Shown:
        """The fit on one screen. `checks` adds their verdicts, and `meaning` sentences on the main predictors."""
        sentences = relations(self._subject(alpha), 3) if meaning else ()
        return summary(self._fit, self._naming, alpha, self.check() if checks else None, sentences)

    def to_dict(self, alpha: float = 0.05, *, checks: bool = False) -> dict[str, Any]:
        """The summary in only what JSON has: None stands for a figure that is not finite."""
        return fit_record(self._fit, alpha, self.check() if checks else ())

    def _fitted(self, scale: Scale) -> Any:
        return self._per_row(self._heading(scale) or "fitted", partial(self._fit_for(scale).predictions, scale=scale))

    def without_rows(self) -> Self:
        """A copy that predicts and summarises, and like a saved model holds none of the fitted rows."""
        copy = type(self)(self._fit, None, self._naming)
        with suppress(RowsUnavailableError):
            copy._fit, copy._largest_leverage = self._smeared, self._largest_leverage
        return copy

    def effects(
        self,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        variables: str | Sequence[str] | None = None,
        scale: Scale | Literal["elasticity"] = "formula",
        alpha: float = 0.05,
    ) -> DataFrame:
        """The average slope of each numeric variable, and each level's average difference from the reference.

        `by` averages within the groups of some columns. `at` holds columns at a value, or at each of a list.
        With `scale="elasticity"`, each number's slope is in per cent for per cent.
        """
        if at is not None and not isinstance(at, Mapping):
            raise LeastwiseError('at takes values by column, as in at={"x": [1, 2]}.')
        chosen = None if variables is None else _as_list(variables)
        columns = effects.effects(self._fit_for(scale), self._frame, chosen, _as_list(by), at or {}, scale, alpha)
        return table(columns, heading=scale if scale == "elasticity" else self._heading(scale))

    def means(
        self,
        variable: str,
        pairwise: bool = False,
        *,
        by: str | None = None,
        ratio: bool = False,
        scale: Scale = "formula",
        alpha: float = 0.05,
    ) -> DataFrame:
        """The average prediction were every row at each level of a factor; or their differences, by Tukey's method.

        `by` gives them at each level of another factor. `ratio` gives pairs as ratios, such as risk ratios or lift.
        """
        if not isinstance(pairwise, bool | np.bool_):
            raise LeastwiseError(f"pairwise is True or False. For means by cell, write by={pairwise!r}.")
        found = effects.means(self._fit_for(scale), self._frame, variable, by, pairwise, ratio, scale, alpha)
        tables = {
            key: table(own, pandas().Index(labels, name=variable), self._heading(scale))
            for key, (labels, own) in found.items()
        }
        names = ["outcome"] * (len(self._fit.answers()) > 1) + [by] * bool(by)
        return pandas().concat(tables, names=names) if names else tables[()]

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

    def plot(self, kind: str = "fit", variable: str | None = None, *, ax: Any = None, alpha: float = 0.05) -> Figure:
        """Draw `fit`, `diagnostics`, `coefficients` or `effects`; or a kind that this model has, such as `roc`.

        `ax` is Matplotlib's axes to draw on, or a list of them for a plot of several panels.
        """
        from leastwise.present.plots import plot

        return for_pyplot(plot(kind, self._subject(alpha, variable), ax))

    def evaluate(self, new: Any, threshold: float | None = None, *, scale: Scale = "formula") -> Evaluation:
        """How well it predicts other rows, which must have their outcomes.

        For two classes, a row counts as a predicted event from the probability `threshold`, which is 0.5 by default.
        """
        frame = frame_to_score(self._fit, self._naming.unit, open_new_rows(new, self._fit.design.formats))
        validation, *further = evaluate(self._fit_for(scale), frame, scale, threshold)
        announce(validation.notes)
        return Evaluation(*vars(validation).values(), *further)

    def save_plot(
        self, path: str | os.PathLike[str], kind: str = "fit", *, variable: str | None = None, alpha: float = 0.05
    ) -> None:
        """Draw to a .png, .svg, .pdf or .jpg file."""
        format_of(path, PLOT_SUFFIXES)
        from leastwise.present.plots import plot

        picture = plot(kind, self._subject(alpha, variable))
        with replacing(path, self._rows.source.table.paths if self._rows else ()) as temporary:
            picture.savefig(temporary, dpi=150)

    def report(self, path: str | os.PathLike[str] | None = None, *, alpha: float = 0.05) -> Page | None:
        """Write one HTML file that works offline; or without a `path`, give a page that a notebook shows.

        It names rows by position, never by the frame's own labels.
        """
        from leastwise.present.report import report

        shared, source = self, self._frame.source
        if source.has_own_labels:
            shared = type(self)(self._fit, replace(self._frame, source=source.anonymous()), self._naming)
        page = report(shared._subject(alpha), self._command)
        if path is None:
            return Page(page)
        with replacing(path, self._frame.source.table.paths) as temporary:
            temporary.write_text(page, encoding="utf-8")
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, for `leastwise.load`. The file holds no rows."""
        text = saving.dumps(self._saved())
        with replacing(path, self._rows.source.table.paths if self._rows else ()) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def _saved(self) -> dict[str, Any]:
        return saving.model_fields(self._smeared, self._naming, self._largest_leverage)


def result_of(fit: Fit, frame: ModelFrame | None, naming: Naming, command: str = "") -> Result:
    return next(_BY_FIT[kind] for kind in type(fit).__mro__ if kind in _BY_FIT)(fit, frame, naming, command)


def loaded(fit: Fit, naming: Naming, largest: float) -> Result:
    result = result_of(fit, None, naming)
    result._largest_leverage = largest
    return result


def _residuals(fit: Fit, rows: Rows) -> Columns:
    if fit.outcome_kind != "category" and fit.answers()[""].draws is None:
        return {"": fit.observe(rows).residual}
    return {outcome: answer.observed(rows) - answer(rows) for outcome, answer in fit.answers().items()}


def _as_list(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))
