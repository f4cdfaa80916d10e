"""The members that predict new rows."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, Literal, Self

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.design.frame import ModelFrame
from leastwise.errors import RowsUnavailableError, announce
from leastwise.inference.predictions import Key, Predictor, Trouble, frame_to_predict, table_keys
from leastwise.numerics.doubledouble import Array
from leastwise.present.text import Naming, Shown
from leastwise.results.frames import joined, pandas, table
from leastwise.results.one_row import OneRow
from leastwise.sources import Need, open_new_rows

if TYPE_CHECKING:
    from pandas import DataFrame


class Predicting(ABC):
    _fit: Fit
    _naming: Naming
    _largest_leverage: float
    _keys: tuple[str, ...] = ()  # Further columns of levels that `_predictor` reads.

    @abstractmethod
    def without_rows(self) -> Self: ...

    @abstractmethod
    def _fitted(self, scale: Scale) -> Any: ...

    def _fit_for(self, scale: str) -> Fit:
        return self._fit

    def _heading(self, scale: Scale) -> str | None:
        return self._fit.quantity(scale) if self._fit.transform and scale != "formula" else None

    def predict(self, new: Any = None, *, scale: Scale = "formula") -> Any:
        """One prediction for each row of `new`, or of the fitted rows. Warns once if any is well outside the data.

        With `scale="original"` and a logged outcome, it is the median in the outcome's own units; and with
        `scale="mean"`, the mean, which adds up to a total.
        An outcome with several values has a column of probabilities for each.
        """
        outcomes, heading = list(self._fit_for(scale).answers(scale)), self._heading(scale)
        if new is None:
            return self._fitted(scale)
        if type(new) is dict and not outcomes[1:] and (found := self._one_row(new, scale)) is not None:
            return pandas().Series(found, name=heading, copy=False)
        if _is_lazy(new):
            meta = dict.fromkeys(outcomes, "f8") if outcomes[1:] else (heading, "f8")
            return new.map_partitions(self.without_rows().predict, scale=scale, meta=meta)
        columns, index = self._predicted(new, scale, None)
        if outcomes[1:]:
            return table({outcome: columns["estimate", outcome] for outcome in outcomes}, index)
        return pandas().Series(columns["estimate", ""], index=index, name=heading, copy=False)

    @cached_property
    def _quick(self) -> OneRow:
        return OneRow(self._fit)

    def _one_row(self, values: dict[Any, Any], scale: Scale) -> Array | None:
        with suppress(RowsUnavailableError):
            answer = self._fit_for(scale).answers(scale)[""]
            return None if self._keys else self._quick(values, answer, lambda: self._largest_leverage)
        return None

    def prediction_table(self, new: Any, *, alpha: float = 0.05, scale: Scale = "formula") -> DataFrame:
        """Predictions with errors, intervals for the mean (`ci_`) and a new row (`pi_`), and `extrapolated`."""
        if _is_lazy(new):
            meta = self._prediction_table(joined([], table_keys(self._fit, True)), None, scale)
            meta = meta.astype({meta.columns[-1]: bool})
            return new.map_partitions(self.without_rows().prediction_table, alpha=alpha, scale=scale, meta=meta)
        return self._prediction_table(*self._predicted(new, scale, alpha), scale)

    def _prediction_table(self, columns: dict[Key, Array], index: Any, scale: Scale) -> DataFrame:
        several = any(outcome for _, outcome in columns)
        return table({key if several else key[0]: own for key, own in columns.items()}, index, self._heading(scale))

    def predict_to(
        self,
        target: str | os.PathLike[str] | IO[bytes],
        new: Any,
        *,
        alpha: float = 0.05,
        format: Literal["csv", "json"] = "csv",
    ) -> None:
        """Write the rows of `new` with their predictions, in the outcome's own units, a block at a time.

        `target` is a .csv, .tsv or .parquet file, or a binary stream to write `format` to.
        """
        from leastwise.results.exports import export

        export(self._scoring(new, alpha), target, format)

    def describe_case(self, new: Any, *, alpha: float = 0.05) -> Shown:
        """The prediction for one row, and its intervals, for a person to read."""
        scoring = self._scoring(new, alpha)
        text = scoring.describe()
        announce(scoring.notes())
        return Shown(text)

    @property
    def inputs(self) -> list[str]:
        """The columns that predictions and their intervals read."""
        return list(dict.fromkeys([*self._fit.design.formula.asked_for, *self._fit.new_row_columns, *self._keys]))

    def _scoring(self, new: Any, alpha: float) -> Any:
        from leastwise.results.streaming import Scoring

        new = open_new_rows(new, self._fit.design.formats)
        return Scoring(self._fit, self._naming, new, alpha, self._keys, self._predictor)

    def _predictor(self, frame: ModelFrame, scale: Scale, alpha: float | None) -> Predictor:
        return Predictor(self._fit_for(scale), frame, scale, alpha, np.inf if alpha is None else self._largest_leverage)

    def _predicted(self, new: Any, scale: Scale, alpha: float | None) -> tuple[dict[Key, Array], Any]:
        """The columns and their index."""
        rows, keys = open_new_rows(new, self._fit.design.formats), [Need(name, "levels") for name in self._keys]
        frame = frame_to_predict(self._fit, self._naming.unit, rows, alpha is not None, keys)
        predictor = self._predictor(frame, scale, alpha)
        results = list(frame.source.each(predictor, predictor.width))
        trouble = sum((trouble for _, trouble in results), Trouble())
        trouble.refuse_gap_codes(self._fit, frame)
        with suppress(RowsUnavailableError):  # Predictions must not depend on the fitted rows still being there.
            announce(trouble.notes(self._fit, None if alpha else lambda: self._largest_leverage))
        return joined([columns for columns, _ in results], predictor.keys), frame.source.table.index


def _is_lazy(data: Any) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "columns")
