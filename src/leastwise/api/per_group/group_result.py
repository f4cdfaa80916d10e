"""The result of `per_group`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leastwise.api.per_group.group_fits import GroupFits, GroupRows
from leastwise.api.per_group.group_predictor import GroupPredictor
from leastwise.api.per_group.group_saving import group_fields
from leastwise.api.per_group.group_tables import coefficient_table, measure_table
from leastwise.api.per_group.members import rows_of, typed_levels
from leastwise.contract.fit import Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.errors import LeastwiseError, Note, RowsUnavailableError
from leastwise.formula import coefficient_position
from leastwise.inference.predictions import Predictor
from leastwise.numerics.doubledouble import Array
from leastwise.present.json_form import as_records, strict
from leastwise.present.text import Naming, Shown, aligned, figure, html_paragraphs, html_table, level_text, wrapped
from leastwise.results import saving
from leastwise.results.frames import joined, pandas, table
from leastwise.results.predicting import Predicting
from leastwise.results.result import Result, loaded, result_of
from leastwise.wording import counted, listed, provided, quoted, suggestion
from leastwise.writing import PLOT_SUFFIXES, format_of, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame, Series

_MOST_SHOWN, _MOST_TERMS = 30, 6


class PerGroupResult(Predicting):
    """A fit for each group. `result[key]` is one group's full result, and iterating gives the keys."""

    _largest_leverage = math.inf

    def __init__(self, fits: GroupFits, rows: GroupRows | None, naming: Naming) -> None:
        self._fits, self._rows, self._naming, self._fit = fits, rows, naming, fits.example
        self._keys = tuple(factor.name for factor in fits.grouping.factors)

    def __repr__(self) -> str:
        return f"<PerGroupResult: {self._fit.design.formula.text!r}, {counted(len(self), 'group')}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no rows."""
        return type(self), (self.without_rows()._fits, None, self._naming)

    def _values(self, groups: Array) -> list[list[Any]]:
        """For each column, its value in these groups."""
        grouping = self._fits.grouping
        texts = (np.array(factor.levels, object)[own[groups]] for factor, own in zip(grouping.factors, grouping.levels))
        return list(map(typed_levels, self._fits.types, texts))

    def _index(self, groups: Array) -> Any:
        index = pandas().MultiIndex.from_arrays(self._values(groups), names=self._keys)
        return index if index.nlevels > 1 else index.get_level_values(0)

    @cached_property
    def _groups(self) -> dict[Any, int]:
        groups = np.array([*self._fits.fitted, *self._fits.failed])
        values = self._values(groups)
        return dict(zip(zip(*values) if values[1:] else values[0], groups.tolist()))

    def __len__(self) -> int:
        return len(self._fits.fitted)

    def __iter__(self) -> Iterator[Any]:
        return (key for key, group in self._groups.items() if group not in self._fits.failed)

    def __getitem__(self, key: Any) -> Result:
        if (group := self._groups.get(key)) is None:
            raise KeyError(f"There is no group {key!r}. {suggestion(str(key), map(str, self._groups), 'groups')}")
        if group in self._fits.failed:
            raise LeastwiseError(f"The group {quoted(key)} could not be fitted. {self._fits.failed[group]}")
        if (rows := self._rows) is None:
            return loaded(self._fits[group], self._naming, math.inf)
        ((_, block, positions),) = rows_of(rows.source, rows.grouping, np.array([group]))
        if block is None:
            return loaded(self.without_rows()._fits[group], self._naming, math.inf)
        index = pandas().Index(positions) if rows.source.table.index is None else rows.source.table.index[positions]
        return result_of(*rows.fitted(block, positions, index), self._naming)

    @property
    def notes(self) -> list[Note]:
        return list(self._fits.notes)

    @property
    def measures(self) -> DataFrame:
        """Each group's rows, R², AIC and so on."""
        return table(measure_table(self._fits), self._index(self._fits.fitted))

    @property
    def failed(self) -> Series:
        """The reason for each group that could not be fitted."""
        groups = sorted(self._fits.failed)
        return pandas().Series(
            [self._fits.failed[at] for at in groups], self._index(np.array(groups, int)), str, "reason"
        )

    def coefficients(self, alpha: float = 0.05) -> DataFrame:
        """Every group's coefficients with their errors, tests and intervals, by group and term."""
        groups, terms, names, columns = coefficient_table(self._fits, alpha)
        each = pandas().MultiIndex.from_arrays(self._values(self._fits.fitted))
        codes = [own[self._fits.fitted.searchsorted(groups)] for own in each.codes]
        return table(columns, pandas().MultiIndex([*each.levels, names], [*codes, terms], names=[*self._keys, "term"]))

    @property
    def params(self) -> DataFrame:
        """The coefficients, as groups by terms."""
        return self._wide("estimate")

    @property
    def bse(self) -> DataFrame:
        """Their standard errors."""
        return self._wide("se")

    def _wide(self, column: str) -> DataFrame:
        names, columns = self._by_term(0.05)
        return table(dict(zip(names, columns[column])), self._index(self._fits.fitted))

    def _by_term(self, alpha: float) -> tuple[list[str], dict[str, Array]]:
        """Each column as terms by groups."""
        groups, terms, names, columns = coefficient_table(self._fits, alpha)
        found = {name: np.full((len(names), len(self)), np.nan) for name in columns}
        for name, own in columns.items():
            found[name][terms, self._fits.fitted.searchsorted(groups)] = own
        return names, found

    @cached_property
    def _labels(self) -> list[str]:
        return list(np.array(self._fits.grouping.names(", "), object)[self._fits.fitted])

    def summary(self, alpha: float = 0.05) -> Shown:
        """A row for each of the first groups, with its coefficients and their errors."""
        (names, found), nobs = self._by_term(alpha), measure_table(self._fits)["nobs"]
        head = [f"{self._fit.title} for each {listed(self._keys)}: {self._fit.design.formula.text}"]
        head += [f"{counted(len(self), 'group')} fitted, on {counted(int(nobs.sum()), 'row')}.", *map(str, self.notes)]
        rows = [[", ".join(self._keys), "rows", *names[:_MOST_TERMS]]]
        for at, label in enumerate(self._labels[:_MOST_SHOWN]):
            pairs = zip(found["estimate"][:_MOST_TERMS, at], found["se"][:, at])
            rows.append(
                [
                    label,
                    f"{nobs[at]:,}",
                    *(
                        (figure(value, se) + provided(se == se, f" ({figure(se)})")) * bool(value == value)
                        for value, se in pairs
                    ),
                ]
            )
        foot = self._fit.covariance.withheld or "Standard errors are in brackets."
        foot += provided(self._fit.design.formula.smooths, " For a group's curve, take its own result by its key.")
        if len(self) > _MOST_SHOWN or len(names) > _MOST_TERMS:
            foot += f" For all {len(self):,} groups and {len(names):,} terms, see coefficients(), or --json."
        text = "\n".join([*wrapped(*head), "", *aligned(rows), "", *wrapped(foot)])
        return Shown(text, html_paragraphs(head) + html_table(rows) + html_paragraphs([foot]))

    def to_dict(self, alpha: float = 0.05) -> dict[str, Any]:
        """The three tables in only what JSON has. A row's `group` maps each column of `by` to its value."""
        fits, (groups, terms, names, columns) = self._fits, coefficient_table(self._fits, alpha)

        def records(groups: Any, columns: dict[str, Any]) -> list[dict[str, Any]]:
            values = [
                [own if isinstance(own, int | float) else str(own) for own in row] for row in self._values(groups)
            ]
            return as_records({"group": [dict(zip(self._keys, own)) for own in zip(*values)]} | columns)

        return {
            "formula": self._fit.design.formula.text,
            "model": fits.model.name,
            "by": strict(self._keys),
            "coefficients": records(groups, {"term": [names[at] for at in terms]} | columns),
            "measures": records(fits.fitted, measure_table(fits)),
            "failed": records(np.array([*fits.failed], int), {"reason": [*fits.failed.values()]}),
            "notes": [note.text for note in fits.notes],
        }

    def plot(self, kind: str = "groups", *, variable: str | None = None, alpha: float = 0.05) -> Figure:
        """Each slope in every group, in order, with its interval. `variable` names one coefficient."""
        from leastwise.present.plots.forest import across_groups

        if kind not in ("groups", "fit", "coefficients"):
            raise LeastwiseError(
                f"There is one plot of all the groups. For {quoted(kind)}, take one: result[key].plot()."
            )
        names, found = self._by_term(alpha)
        shown = [at for at, name in enumerate(names) if name != "Intercept"] or [0]
        shown = shown if variable is None else [coefficient_position(variable, names)]
        tables = {names[at]: {key: own[at] for key, own in found.items()} for at in shown}
        title = f"The coefficients in each {listed(self._keys)} ({level_text(alpha)} intervals)"
        scale = self._fit.effect_scale.predictor or self._fit.design.formula.outcome.label
        return across_groups(title, [(name, f"change in {scale}", self._labels, own) for name, own in tables.items()])

    def save_plot(
        self, path: str | os.PathLike[str], kind: str = "groups", *, variable: str | None = None, alpha: float = 0.05
    ) -> None:
        """Draw to a .png, .svg, .pdf or .jpg file."""
        format_of(path, PLOT_SUFFIXES)
        picture = self.plot(kind, variable=variable, alpha=alpha)
        with replacing(path, self._rows.source.table.paths if self._rows else ()) as temporary:
            picture.savefig(temporary, dpi=150)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the fits as one JSON file, for `leastwise.load`. It holds no rows."""
        text = saving.dumps({"per_group": group_fields(self.without_rows()._fits, self._naming)})
        with replacing(path, self._rows.source.table.paths if self._rows else ()) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def without_rows(self) -> Self:
        """A copy that predicts and summarises, and like a saved model holds none of the fitted rows."""
        if self._rows:
            self._fits.find_ranges(self._rows)
        return type(self)(self._fits, None, self._naming)

    def _predictor(self, frame: ModelFrame, scale: Scale, alpha: float | None) -> Predictor:
        return GroupPredictor((self if alpha is None else self.without_rows())._fits, frame, scale, alpha)

    def _fitted(self, scale: Scale) -> Any:
        if self._rows is None:
            raise RowsUnavailableError("This needs the fitted rows, which a saved model does not hold. Give new rows.")
        source = self._rows.source
        predictor = self._predictor(ModelFrame(source, self._fit.design, Mask(), False), scale, None)
        columns = joined([own for own, _ in source.each(predictor, predictor.width)], predictor.keys)
        found = table({outcome or "fitted": own for (_, outcome), own in columns.items()}, source.table.index)
        return found.squeeze(axis="columns")
