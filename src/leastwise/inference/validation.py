"""How well a model predicts rows that it was not fitted to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note
from leastwise.inference.folds import Folds, fit_without_each
from leastwise.inference.scales import response
from leastwise.inference.scoring import Scorer, Scores
from leastwise.models.fit import Fit
from leastwise.models.solution import Solution
from leastwise.sources.parallel import merge_all
from leastwise.wording import counted, printable, provided

MAX_FOLDS = 1_000
_APPROXIMATE = Note(
    "Each row's removal is approximated by one Newton step. "
    "Leaving a row out tilts the fit against it, so this AUC runs low for weak models."
)


@dataclass(frozen=True)
class Validation:
    """Measures pooled over the rows that could be scored, under the fit's weights."""

    method: str
    nobs: int
    unscored: int
    notes: tuple[Note, ...]

    def __str__(self) -> str:
        measures = ", ".join(f"{name} {value:.4g}" for name, value in vars(self).items() if isinstance(value, float))
        return "\n".join(
            [f"{printable(self.method)}, {counted(self.nobs, 'row')} scored: {measures}", *map(str, self.notes)]
        )


@dataclass(frozen=True)
class LinearValidation(Validation):
    rmse: float
    mae: float
    rsquared: float


@dataclass(frozen=True)
class LogisticValidation(Validation):
    log_loss: float
    brier: float
    auc: float


def cross_validate(fit: Fit, frame: ModelFrame, folds: int | str, seed: int, scale: str, whole: bool = False) -> Any:
    """With `whole`, a count of folds keeps together the rows that the fit's errors allow to depend on each other."""
    scorer = Scorer(fit, response(fit, scale))
    if not isinstance(folds, str) and not (isinstance(folds, int | np.integer) and 2 <= folds <= fit.nobs):
        raise LeastwiseError(
            f'folds must be a count from 2 to the {fit.nobs:,} rows, "loo", or a column name, not {folds!r}.'
        )
    if not isinstance(seed, int | np.integer):
        raise LeastwiseError(f"seed must be a whole number, not {seed!r}.")
    if folds in ("loo", fit.nobs) and not whole:
        method, notes = ("Approximate leave-one-out", [_APPROXIMATE]) if fit.binary else ("Leave-one-out", [])
        scores = frame.reduce(scorer.left_out, extra_width=fit.solution.rank)
    else:
        method, scores, notes = _in_folds(fit, frame, scorer, folds, int(seed), whole)
    if not scores.rows:
        raise LeastwiseError(
            "No row can be predicted from the other folds, as when the folds are a predictor's levels. Use other folds."
        )
    if unscored := fit.nobs - scores.rows:
        cause = "a level or column that varies in that fold alone"
        cause += provided(isinstance(folds, str) and folds != "loo", ", or no fold")
        notes.append(Note(f"{counted(unscored, 'row')} could not be scored, having {cause}.", serious=True))
    if scorer.family.name == "median":
        notes.append(Note("Errors are those of the predicted median, in the outcome's own units."))
    kind = LogisticValidation if fit.binary else LinearValidation
    return kind(method, scores.rows, unscored, tuple(notes), **scorer.measures(scores))


def _in_folds(
    fit: Fit, frame: ModelFrame, scorer: Scorer, asked: int | str, seed: int, whole: bool
) -> tuple[str, Scores, list[Note]]:
    if isinstance(asked, str):
        frame = frame.with_labels([asked])
        folds = Folds(asked, len(frame.source.levels[asked].levels), seed)
    elif whole:
        folds = Folds(None, int(asked), seed, fit.options.cluster, -(-frame.source.size // int(asked)))
    else:
        folds = Folds(None, int(asked), seed)
    if folds.count > MAX_FOLDS:
        raise LeastwiseError(
            f'That makes {folds.count:,} folds, and the limit is {MAX_FOLDS:,}. Use fewer, or folds="loo".'
        )
    solutions, notes = fit_without_each(fit, frame, folds)

    def held_out(solution: Solution, rows: Rows) -> Scores:
        return scorer(rows, np.where(solution.can_estimate(rows), solution.predictor(rows), np.nan))

    def work(rows: Rows) -> Any:
        return merge_all(held_out(solutions[at], part) for at, part in rows.split(folds(rows)) if at in solutions)

    by = folds.column or folds.cluster or provided(whole, "stretches of rows")
    return f"{len(solutions)}-fold validation{provided(by, f' by {by}')}", frame.reduce(work), notes
