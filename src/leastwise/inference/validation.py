"""How well a model predicts rows that it was not fitted to."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.limits import require_small_table
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note
from leastwise.inference.scales import response
from leastwise.models.families import Family
from leastwise.models.fit import Fit
from leastwise.models.newton import Newton, UnboundedError
from leastwise.models.observed import FULL_LEVERAGE, observe
from leastwise.models.solution import Solution
from leastwise.models.solve import SUM_ROUNDING, solve
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.hashing import row_hash
from leastwise.numerics.sums import Tally
from leastwise.sources.parallel import merge, merge_all
from leastwise.wording import counted

MAX_FOLDS = 1_000
_EXACT_AUC_ROWS, _AUC_BINS = 100_000, 1 << 16


@dataclass(frozen=True)
class Validation:
    """Measures pooled over the rows that could be scored, under the fit's weights."""

    method: str
    nobs: int
    unscored: int
    notes: tuple[Note, ...]

    def __str__(self) -> str:
        measures = ", ".join(f"{name} {value:.4g}" for name, value in vars(self).items() if isinstance(value, float))
        return "\n".join([f"{self.method}, {counted(self.nobs, 'row')} scored: {measures}", *map(str, self.notes)])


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


def cross_validate(fit: Fit, frame: ModelFrame, folds: int | str, seed: int, scale: str) -> Any:
    family, notes = response(fit, scale), list[Note]()
    if (
        isinstance(folds, bool)
        or not isinstance(folds, str | int | np.integer)
        or (not isinstance(folds, str) and not 2 <= folds <= fit.nobs)
    ):
        raise LeastwiseError(
            f'folds must be a count from 2 to the {fit.nobs:,} rows, "loo", or a column name, not {folds!r}.'
        )
    if not isinstance(seed, int | np.integer):
        raise LeastwiseError(f"seed must be a whole number, not {seed!r}.")
    if folds in ("loo", fit.nobs):
        method, scorer = "Leave-one-out", Scorer(fit, family)
        totals = frame.reduce(
            lambda rows: scorer(rows, leave_one_out(scorer.solution, scorer.fitted, rows)),
            extra_width=fit.solution.rank,
        )
        if fit.model == "logit":
            method = "Approximate leave-one-out"
            notes.append(
                Note(
                    "Each row's removal is approximated by one Newton step. "
                    "Leaving a row out tilts the fit against it, so this AUC runs low for weak models."
                )
            )
    else:
        frame = frame.with_labels([folds]) if isinstance(folds, str) else frame
        count = len(frame.source.levels[folds].levels) if isinstance(folds, str) else int(folds)
        if count > MAX_FOLDS:
            raise LeastwiseError(
                f'That makes {count:,} folds, and the limit is {MAX_FOLDS:,}. Use fewer, or folds="loo".'
            )
        fold_of = _Folds(folds, count, int(seed))
        solutions, scorer = _fit_folds(fit, frame, fold_of, notes), Scorer(fit, family)
        method = f"{len(solutions)}-fold validation" + (f" by {folds}" if isinstance(folds, str) else "")

        def score(rows: Rows) -> Any:
            parts = ((part, solutions.get(fold)) for fold, part in rows.split(fold_of(rows)))
            return merge_all(scorer(part, _held_out(solution, part)) for part, solution in parts if solution)

        totals = frame.reduce(score)
    scored = int(totals[0][0])
    if not scored:
        raise LeastwiseError(
            "No row can be predicted from the other folds, as when the folds are a predictor's levels. Use other folds."
        )
    if unscored := fit.nobs - scored:
        cause = "a level or column that varies in that fold alone" + (
            ", or no fold" if isinstance(folds, str) and folds != "loo" else ""
        )
        notes.append(Note(f"{counted(unscored, 'row')} could not be scored, having {cause}.", serious=True))
    if family.name == "median":
        notes.append(Note("Errors are those of the predicted median, in the outcome's own units."))
    kind = LogisticValidation if fit.model == "logit" else LinearValidation
    return kind(method, scored, unscored, tuple(notes), **scorer.measures(totals))


@dataclass(frozen=True)
class _Folds:
    """Each run of `count` rows is dealt out to the folds from a start that a hash picks, so folds are even."""

    folds: int | str
    count: int
    seed: int

    def __call__(self, rows: Rows) -> Array:
        """Rows with no label get the extra fold `count`, which is never held out."""
        if isinstance(self.folds, str):
            return rows.labels(self.folds) % (self.count + 1)
        positions = rows.positions
        runs = positions // self.count
        starts = (row_hash(np.arange(runs[0], runs[-1] + 1), self.seed) % np.uint64(self.count)).astype(np.intp)
        return np.asarray(np.tile(np.arange(self.count), 2)[positions - runs * self.count + starts[runs - runs[0]]])


def _fit_folds(fit: Fit, frame: ModelFrame, fold_of: _Folds, notes: list[Note]) -> dict[int, Solution]:
    design = fit.design
    levels = 0 if fit.solution.by_level is None else len(fit.solution.by_level)
    require_small_table(3 * fold_of.count * (design.raw_size + levels), "columns in all the folds", design)
    for precise in (fit.gram.precise, True):
        moments = frame.reduce(
            lambda rows: {k: Moments.of(part, part.weights) for k, part in rows.split(fold_of(rows))}, precise
        )
        grams = {fold: moments[fold].gram(design) for fold in sorted(moments)}
        if len(grams.keys() - {fold_of.count}) < 2:
            raise LeastwiseError(f"{fold_of.folds} puts all the rows in one fold. Use a column that varies.")
        # The other folds are added up, since subtracting from the total would leave rounding where a level is absent.
        before: list[Gram | None] = [None, *accumulate(grams.values())]
        after: list[Gram | None] = [*reversed([*accumulate(reversed(grams.values()))]), None]
        solved = {
            fold: solve(merge(before[at], after[at + 1]), design)
            for at, fold in enumerate(grams)
            if fold < fold_of.count
        }
        if all(found and (precise or SUM_ROUNDING * found.inflation < 1e-10) for found in solved.values()):
            break
    solutions = {fold: found.solution for fold, found in solved.items() if found}
    if fit.model != "logit":
        return solutions
    penalised, full = 0, fit.solution
    for fold, linear in solutions.items():
        newton = replace(Newton.like(fit, replace(frame, only=_outside(fold_of, fold))), precise=precise)
        start = linear.at(full.point)
        try:
            solutions[fold] = newton.maximise(start).solution
        except UnboundedError:
            solutions[fold], penalised = replace(newton, firth=True).maximise(start).solution, penalised + 1
    if penalised:
        notes.append(
            Note(f"{counted(penalised, 'training set')} showed separation, and used Firth's method.", serious=True)
        )
    return solutions


def _outside(fold_of: _Folds, fold: int) -> Callable[[Rows], Array]:
    return lambda rows: np.asarray(fold_of(rows) != fold)


def _held_out(solution: Solution, rows: Rows) -> Array:
    eta = solution.predictor(rows)
    if not solution.kept.all():
        eta[(np.abs(solution.project(rows, slice(solution.directions.stop, None))) > 1).any(axis=0)] = np.nan
    if solution.level_variance is not None:
        factor = solution.design.eliminated or 0
        eta[
            (solution.level_variance[rows.codes[factor]] == 0)
            & (rows.codes[factor] != solution.design.factors[factor].reference)
        ] = np.nan
    return eta


def leave_one_out(solution: Solution, family: Family, rows: Rows) -> Array:
    """Each row's linear predictor from a fit without it. Exact for least squares."""
    seen = observe(rows, solution, family, leverages=True)
    pull = seen.leverage * seen.score / (1 if seen.weight is None else seen.weight)
    return np.asarray(seen.predictor - pull / np.where(seen.leverage < FULL_LEVERAGE, 1 - seen.leverage, np.nan))


class Scorer:
    """Sums up how far linear predictors are from the outcomes, on the scale of `family`."""

    def __init__(self, fit: Fit, family: Family) -> None:
        self.solution, self.fitted, self.family = fit.solution, fit.family, family
        self.binary, self.exact = fit.model == "logit", fit.nobs <= _EXACT_AUC_ROWS

    def __call__(self, rows: Rows, eta: Array) -> tuple[Array, Any]:
        y, weights = rows.outcome, rows.row_weights
        if np.isnan(eta.sum()):
            y, weights, eta = (values[~np.isnan(eta)] for values in (y, weights, eta))
        if self.binary:
            error, loss = y - self.family.respond(eta)[0], self.family.deviance(y, eta) / 2
            ranks = [np.array([eta, y, weights])] if self.exact else _binned(eta, y, weights)
        else:
            if self.family is not self.fitted:
                centre = np.full(1, self.solution.design.outcome_centre)
                y, eta = (
                    self.family.respond(values + centre)[0] - self.family.respond(centre)[0] for values in (y, eta)
                )
            error, ranks = y - eta, None
            loss = np.abs(error)
        weighted = weights * y
        return np.array(
            [len(y), weights.sum(), (error * error) @ weights, loss @ weights, weighted.sum(), weighted @ y]
        ), ranks

    def measures(self, totals: tuple[Array, Any]) -> dict[str, float]:
        (_, weight, squares, loss, first, second), ranks = totals[0].tolist(), totals[1]
        if not self.binary:
            spread = second - first * first / weight
            return {
                "rmse": math.sqrt(squares / weight),
                "mae": loss / weight,
                "rsquared": 1 - squares / spread if spread > 0 else math.nan,
            }
        if self.exact:
            eta, y, weights = np.hstack(ranks)
            ties = np.unique(eta.round(10), return_inverse=True)[1]
            events, others = np.bincount(ties, weights * y), np.bincount(ties, weights * (1 - y))
        else:
            events, others = ranks.totals()
        pairs = float(events.sum() * others.sum())
        auc = float(events @ (others.cumsum() - others / 2)) / pairs if pairs else math.nan
        return {"log_loss": loss / weight, "brier": squares / weight, "auc": auc}


def _binned(eta: Array, y: Array, weights: Array) -> Tally:
    bins = ((eta.clip(-16, 16) + 16) * ((_AUC_BINS - 1) / 32)).astype(np.intp)
    return Tally.of(bins, [weights * y, weights * (1 - y)], _AUC_BINS)
