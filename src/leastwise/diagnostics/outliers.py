"""The finding on rows that the conclusions rest on."""

import math
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.contract.fit import Fit
from leastwise.contract.fitting import refit_without
from leastwise.contract.model import Fitted
from leastwise.design.frame import ModelFrame
from leastwise.diagnostics.findings import Finding, nothing_seen
from leastwise.diagnostics.sample import Examination, Sample, examine
from leastwise.engine.estimates import Estimates
from leastwise.engine.observed import FULL_LEVERAGE
from leastwise.errors import LeastwiseError
from leastwise.formula import Term, term_columns
from leastwise.numerics.doubledouble import Array
from leastwise.sources.cells.dates import date_text
from leastwise.wording import listed, provided, significant

_SURPRISE = 0.007  # The chance that a sound model has any row this surprising.
_SHIFT, _SIGMA_RATIO = 0.75, 1.1  # What matters: a coefficient's move in standard errors, and the residual spread's.
_DOMINANT = 0.98  # The leverage at which the fit passes through a row, whatever its outcome.
_MOST_ROWS, _MOST_ROUNDS = 20, 4
_CHOICE = "Check for a mistake before leaving anything out: the choice is yours."


@dataclass(frozen=True)
class WildRows:
    finding: Finding
    without: Examination | None = None  # The other rows, if some rows matter.
    gross: bool = False  # Whether they would matter even as the far end of long-tailed errors.

    def excused(self, reason: str) -> Finding:
        return Finding("influence", "minor", self.finding.message.removesuffix(_CHOICE) + reason)


def wild_rows(examination: Examination, frame: ModelFrame) -> WildRows:
    extremes, fit = examination.extremes, examination.extremes.fit
    if fit.df_resid < 3:
        return WildRows(Finding("influence", "unknown", "There are too few rows to tell."))
    positions = _surprising(extremes)
    if decisive := _decisive(extremes, frame, positions):
        return WildRows(decisive)
    if not 0 < len(positions) <= _MOST_ROWS:
        return WildRows(_lonely(extremes, frame))
    if not (refitted := _refit(fit, frame, positions)):
        message = f"{_described(frame, extremes, positions)}: far from the fit, and the model cannot be fitted without."
        return WildRows(Finding("influence", "matters", message, "Check the values, and collect more rows."))
    (other, other_frame), rest = _unmasked(refitted)
    positions = np.setdiff1d(other_frame.mask.excluded, frame.mask.excluded)
    lie, them = ("lies", "it") if len(positions) == 1 else ("lie", "them")
    move = _largest_move(fit, other, them)
    message = f"{_described(frame, extremes, positions)} {lie} far from the fit to the others. {move.text}"
    if "sigma" in fit.measures:
        before, after = (significant(model.measures["sigma"], 3) for model in (fit, other))
        message += f"; the residual standard deviation falls from {before} to {after}"
    matters = move.size >= _SHIFT or fit.dispersion >= _SIGMA_RATIO**2 * other.dispersion
    return WildRows(
        Finding(
            "influence",
            "matters" if matters else "minor",
            f"{message}. {_CHOICE}",
            *_excluding(frame, other_frame, move),
        ),
        without=rest if matters else None,
        gross=move.size >= 2 * _SHIFT or fit.dispersion >= 2 * other.dispersion,
    )


def _surprising(extremes: Sample) -> Array:
    """The positions of rows that are too far off to be chance, and heavy enough to move something."""
    fit, measures = extremes.fit, extremes.measures
    leverage, rank = measures["leverage"], fit.solution.freedom
    with np.errstate(all="ignore"):
        if (own := fit.surprise(extremes.rows, extremes.seen)) is not None:
            chance, heavy = own * fit.nobs, measures["cooks"] * rank / max(fit.scatter, 1) > 0.1
        else:
            # Half the allowance is shared equally among the rows, and half by their leverage.
            allowance = (1 / fit.nobs + leverage / rank) / 2
            squares = np.square(extremes.rows.unsampled(measures["studentized"]))
            chance = 2 * special.stdtr(fit.df_resid - 1, -np.sqrt(squares)) / allowance
            heavy = (squares * leverage / (1 - leverage) > 0.1) | (squares > 0.03 * fit.df_resid)
        return np.asarray(extremes.positions[(chance < _SURPRISE) & heavy])


def _refit(fit: Fit, frame: ModelFrame, positions: Array) -> Fitted | None:
    try:
        return refit_without(fit, frame, positions)
    except LeastwiseError:
        return None


def _unmasked(model: Fitted) -> tuple[Fitted, Examination | None]:
    """One wild row can hide another, so go on leaving them out. A perfect fit has no rest to examine."""
    start, rest = model[0].nobs, None
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        if not model[0].dispersion > 0:
            break
        rest = examine(*model)
        fresh = _surprising(rest.extremes)
        if not rounds_left or not 0 < len(fresh) < _MOST_ROWS - (start - model[0].nobs):
            break
        if not (smaller := _refit(*model, fresh)):
            break
        model = smaller
    return model, rest


class _Move(NamedTuple):
    size: float  # In standard errors, at the spread of the other rows.
    text: str
    columns: tuple[str, ...]  # Whose coefficients move enough to matter.


def _has_spline(term: Term) -> bool:
    """Its coefficients mean nothing one by one, and change their meaning with the knots."""
    return any(variable.spline for variable in term)


def _figures(fit: Fit, like: Fit) -> tuple[dict[str, tuple[int, Term]], Estimates]:
    """What a reader takes from a fit: each slope; and a spline's rise between some places that `like` has."""
    design, found, parts = fit.design, dict[str, tuple[int, Term]](), [fit.coefficients]
    for term, span in design.terms.items():
        if not _has_spline(term) and (term or len(design.names) == 1) and term not in fit.solution.groups.terms:
            found |= {f"The coefficient of {design.names[at]}": (at, term) for at in span}
        elif len(term) == 1 and (spline := term[0].spline):
            places, start = (
                np.quantile(like.design.learned[spline].knots, [0.1, 0.3, 0.5, 0.7, 0.9]),
                sum(map(len, parts)),
            )
            parts.append(fit.coefficients[span].combined(np.diff(design.learned[spline].columns(places)).T))
            is_date = not term[0].expression.operands and design.is_date(term[0].columns[0])
            texts = [date_text(round(place)) if is_date else significant(place, 4) for place in places.tolist()]
            for at, (low, high) in enumerate(pairwise(texts), start):
                found[f"The change in {term[0].label} from {low} to {high}"] = at, term
    return found, Estimates.stacked([replace(own, null=2.0 * ~own.estimable[:, None]) for own in parts])


def _largest_move(fit: Fit, other: Fit, them: str) -> _Move:
    (ours, before), (theirs, after) = _figures(fit, fit), _figures(other, fit)
    known = before.estimable, after.estimable
    if not (
        names := [name for name in ours if name in theirs and known[0][ours[name][0]] and known[1][theirs[name][0]]]
    ):
        return _Move(0.0, "The coefficients change little", ())
    before, after = before[[ours[name][0] for name in names]], after[[theirs[name][0] for name in names]]
    unit = np.linalg.norm(before.gradient, axis=1) * math.sqrt(
        max(other.dispersion, other.scatter, 1e-20 * fit.dispersion)
    )
    if fit.covariance.robust and not fit.can("sums of squares"):  # Skewed outcomes have far rows as a matter of course.
        unit = np.fmax(unit, fit.covariance.se(before))
    moves = np.nan_to_num(np.abs(before.known - after.known) / np.where(unit > 0, unit, np.nan))
    worst = int(moves.argmax())
    moved = term_columns(*(ours[name][1] for name in compress(names, moves >= _SHIFT)))

    def shown(model: Fit, estimates: Estimates) -> str:
        se = model.covariance.se(estimates[[worst]])[0]
        return significant(estimates.known[worst], 4) + provided(not math.isnan(se), f" (se {significant(se, 2)})")

    text = f"{names[worst]} is {shown(fit, before)} with {them} and {shown(other, after)} without"
    return _Move(float(moves[worst]), text, tuple(moved))


def _lonely(extremes: Sample, frame: ModelFrame) -> Finding:
    """With no wild row, what remains to say."""
    if not len(positions := extremes.positions[extremes.measures["leverage"] > FULL_LEVERAGE]):
        return nothing_seen(
            "influence", extremes.fit.df_resid, "No row is both far from the fit and able to move it much."
        )
    message = (
        f"{_described(frame, extremes, positions)}: alone in a level, so that level's coefficient rests on one row."
    )
    return Finding("influence", "minor", message, "Merge rare levels, if their own coefficients are of interest.")


def far_rows(examination: Examination, frame: ModelFrame) -> WildRows:
    """For a fit that resists wild outcomes. Rows that are far out in a predictor can still carry it away."""
    extremes, fit = examination.extremes, examination.extremes.fit
    positions = extremes.positions[_variance_shares(extremes)[1].max(axis=0, initial=0) > max(0.1, 5 / fit.nobs)]
    if not len(positions) or not (refitted := _refit(fit, frame, positions)):
        return WildRows(nothing_seen("leverage", fit.df_resid, "No row is far enough out to steer the fit."))
    lie, them = ("lies", "it") if len(positions) == 1 else ("lie", "them")
    move, seen = (
        _largest_move(fit, refitted[0], them),
        f"{_described(frame, extremes, positions)} {lie} far out in a predictor",
    )
    if move.size < 2:
        return WildRows(Finding("leverage", "fine", f"{seen}, but the fit is much the same without {them}."))
    message = f"{seen}, which this method does not guard against. {move.text}. {_CHOICE}"
    rest = examine(*refitted) if refitted[0].dispersion > 0 else None
    return WildRows(Finding("leverage", "matters", message, *_excluding(frame, refitted[1], move)), rest)


def _excluding(frame: ModelFrame, without: ModelFrame, move: _Move) -> tuple[str, tuple[str, ...], str]:
    """The end of a `Finding` whose fix leaves rows out."""
    excluded = without.mask.excluded
    flags = provided(frame.source.table.paths, f"--exclude {','.join(map(str, excluded))}")
    return f"exclude={frame.source.exclusion(excluded)}", move.columns, flags


def _variance_shares(extremes: Sample) -> tuple[list[int], Array]:
    """The slopes of numbers, and each row's share of each one's variance."""
    solution, seen = extremes.fit.solution, extremes.seen
    columns = solution.design.columns
    slopes = [at for at in solution.slopes if not columns[at].contrasts and not _has_spline(columns[at].term)]
    gradient = solution.uncentred[slopes, solution.directions]
    return slopes, seen.weighted(np.square(gradient @ seen.gradient)) / np.square(gradient).sum(axis=1)[:, None]


def _decisive(extremes: Sample, frame: ModelFrame, surprising: Array) -> Finding | None:
    """A row so far out in a numeric predictor that the fit passes through it."""
    fit, seen, design = extremes.fit, extremes.seen, extremes.fit.design
    slopes, shares = _variance_shares(extremes)
    if not slopes or fit.nobs < 8 or seen.leverage.max() <= _DOMINANT:
        return None
    slope, row = np.unravel_index((shares * (seen.leverage > _DOMINANT)).argmax(), shares.shape)
    if seen.leverage[row] <= _DOMINANT or shares[slope, row] < 0.5 or extremes.positions[row] in surprising:
        return None
    column, position = design.columns[slopes[slope]], extremes.positions[row : row + 1]
    refitted, value = _refit(fit, frame, position), fit.solution.uncentred[slopes[slope], 0]
    other = refitted[0].coefficients.known[refitted[0].design.names.index(column.name)] if refitted else math.nan
    without = "cannot be estimated" if math.isnan(other) else f"is {other:.4g}"
    message = (
        f"{_described(frame, extremes, position)} alone decides the slope of {column.name}: "
        f"it is {value:.4g} with that row, and {without} without."
    )
    names = tuple(term_columns(column.term))
    advice = f"Check that row, and collect more rows across the range of {listed(names)}."
    return Finding("influence", "matters", message, advice, names)


def _described(frame: ModelFrame, extremes: Sample, positions: Array) -> str:
    """The rows by the names that `exclude` takes, and a single row's values to know it by."""
    names, design = frame.source.row_names(positions), extremes.fit.design
    remarks = [] if frame.source.names_rows else ["counting from 0"]
    if len(names) == 1:
        numbers = [name for name in design.formula.columns if name in design.numbers and not design.is_date(name)]
        row = extremes.positions.searchsorted(positions[0])
        remarks.append(", ".join(f"{name} = {extremes.rows.values(name)[row]:.6g}" for name in numbers[:3]))
    remark = "; ".join(filter(None, remarks))
    return f"{'Row' if len(names) == 1 else 'Rows'} {listed(names, 10)}{provided(remark, f' ({remark})')}"
