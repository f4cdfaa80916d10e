"""How well a model predicts rows that it was not fitted to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.order_statistics import Counted, exact_quantiles
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note, require_seed
from leastwise.inference.folds import Folds, fit_without_each
from leastwise.inference.scoring import Scorer, Scores
from leastwise.parallel import merge_all
from leastwise.sources import Block
from leastwise.sources.columns import Need
from leastwise.wording import counted, printable, provided

MAX_FOLDS = 1_000


@dataclass(frozen=True, repr=False)
class Validation:
    """Measures pooled over the rows that could be scored, under the fit's weights. Each is also an attribute."""

    method: str
    nobs: int
    unscored: int
    notes: tuple[Note, ...]
    measures: dict[str, float]

    def __getattr__(self, name: str) -> float:
        if name not in vars(self).get("measures", ()):
            raise AttributeError(f"This validation has no {name}.")
        return self.measures[name]

    def __repr__(self) -> str:
        measures = ", ".join(f"{name} {value:.4g}" for name, value in self.measures.items())
        head = f"{printable(self.method)}, {counted(self.nobs, 'row')} scored: {measures}"
        return "\n".join([head, *map(str, self.notes)])


class _UnscorableError(LeastwiseError):
    pass


def cross_validate(
    fit: Fit,
    frame: ModelFrame,
    folds: int | str,
    seed: int,
    scale: Scale,
    whole: bool = False,
    groups: str | None = None,
) -> Validation:
    """With `whole`, a count of folds keeps together the rows that the fit's errors allow to depend on each other.

    With `groups`, it keeps together those that have the same value of that column.
    """
    scorer = Scorer.of(fit, scale)
    if groups is not None and (not isinstance(groups, str) or isinstance(folds, str)):
        raise LeastwiseError('groups names a column, and goes with a count of folds, as in (10, groups="school").')
    if fit.model.clusters and not (whole or groups or isinstance(folds, str)):
        with suppress(_UnscorableError):  # As when each cluster has a coefficient of its own.
            return cross_validate(fit, frame, folds, seed, scale, whole=True)
    if groups or (whole and fit.clusters):
        groups, whole = groups or fit.clusters[0], True
        frame = frame.with_levels([groups])
    if not isinstance(folds, str) and not (isinstance(folds, int | np.integer) and 2 <= folds <= fit.nobs):
        raise LeastwiseError(
            f'folds must be a count from 2 to the {fit.nobs:,} rows, "loo", or a column name, not {folds!r}.'
        )
    require_seed(seed)
    if folds == "loo" or (folds == fit.nobs and fit.can("leverage") and not whole):
        method, scores, notes = _singly(fit, frame, scorer)
    else:
        method, scores, notes = _in_folds(fit, frame, scorer, folds, int(seed), whole, groups)
    if not scores.rows:
        raise _UnscorableError(
            "No row can be predicted from the other folds, as when the folds are a predictor's levels. Use other folds."
        )
    if unscored := fit.nobs - scores.rows:
        cause = "a level or column that varies in that fold alone"
        cause += provided(isinstance(folds, str) and folds != "loo", ", or no fold")
        notes.append(Note(f"{counted(unscored, 'row')} could not be scored, having {cause}.", serious=True))
    return Validation(method, scores.rows, unscored, (*notes, *scale_notes(fit, scale)), scorer.measures(scores))


def scale_notes(fit: Fit, scale: Scale) -> Iterator[Note]:
    if fit.transform and scale != "formula":
        what = "mean" if scale == "mean" else fit.effect_scale.summary or "median"
        yield Note(f"Errors are those of the predicted {what}, in the outcome's own units.")


def forward_in_time(fit: Fit, frame: ModelFrame, count: int | str, scale: Scale, time: str) -> Validation:
    """The rows make one more stretch than `count`, and each after the first is predicted from all the earlier ones."""
    if not (isinstance(time, str) and isinstance(count, int | np.integer) and 1 <= count <= MAX_FOLDS):
        raise LeastwiseError('time names a column of dates or numbers, and goes with a count, as in (5, time="day").')
    if time not in frame.source.numbers:
        frame = replace(frame, source=frame.source.widened([Need(time, "number")]))
    read, scorer = frame.reader, Scorer.of(fit, scale)

    def times(block: Block) -> Counted:
        values = (rows := read(block)).values(time)
        return values[known := ~np.isnan(values)], rows.repeated(rows.ones)[known] if frame.mask.copies else None

    edges = np.unique(exact_quantiles(frame, times, (np.arange(1, count + 1) / (count + 1)).tolist()))
    folds = Folds(None, len(edges) + 1, 0, time=time, edges=edges)
    fits, notes = fit_without_each(fit, frame, folds)
    scores, due = frame.reduce(partial(_held_out, scorer, fits, folds))
    if not scores.rows:
        raise LeastwiseError(
            "No row can be predicted from earlier ones, as when each period is a level. Use fewer folds."
        )
    if unscored := due - scores.rows:
        notes.append(
            Note(f"{counted(unscored, 'row')} could not be scored, having a level that no earlier row has.", True)
        )
    method = f"{len(fits)}-fold validation forward in {time}"
    return Validation(method, scores.rows, unscored, (*notes, *scale_notes(fit, scale)), scorer.measures(scores))


def _held_out(scorer: Scorer, fits: Mapping[int, Fit], folds: Folds, rows: Rows) -> Any:
    """The scores, and how many rows were due one."""
    return merge_all((scorer.held_out(fits[at], part), part.count) for at, part in folds.split(rows) if at in fits)


def _singly(fit: Fit, frame: ModelFrame, scorer: Scorer) -> tuple[str, Scores, list[Note]]:
    fit.require("leverage", 'folds="loo", unlike a count of folds,')
    scores = frame.reduce(scorer.left_out, extra_width=fit.solution.rank)
    if fit.can("sums of squares"):
        return "Leave-one-out", scores, []
    tilt = " Leaving a row out tilts the fit against it, so this AUC runs low for weak models."
    note = Note(f"Each row's removal is approximated by one Newton step.{provided(scores.ranks is not None, tilt)}")
    return "Approximate leave-one-out", scores, [note]


def _in_folds(
    fit: Fit, frame: ModelFrame, scorer: Scorer, asked: int | str, seed: int, whole: bool, groups: str | None
) -> tuple[str, Scores, list[Note]]:
    if isinstance(asked, str):
        frame = frame.with_levels([asked])
        folds = Folds(asked, len(frame.source.categorical[asked].levels), seed)
    elif whole:
        folds = Folds(None, int(asked), seed, groups, -(-frame.source.size // int(asked)))
    else:
        folds = Folds(None, int(asked), seed).for_copies(frame.source, frame.mask)
    if folds.count > MAX_FOLDS:
        raise LeastwiseError(
            f'That makes {folds.count:,} folds, and the limit is {MAX_FOLDS:,}. Use fewer, or folds="loo".'
        )
    fits, notes = fit_without_each(fit, frame, folds)

    by = folds.column or folds.cluster or provided(whole, "stretches of rows")
    return (
        f"{len(fits)}-fold validation{provided(by, f' by {by}')}",
        frame.reduce(partial(_held_out, scorer, fits, folds))[0],
        notes,
    )
