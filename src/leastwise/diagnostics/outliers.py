"""Rows that the conclusions rest on."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from leastwise.design.frame import ModelFrame
from leastwise.diagnostics.findings import Finding, nothing_seen
from leastwise.diagnostics.sample import Examination, Sample, examine
from leastwise.errors import LeastwiseError
from leastwise.models.fit import Fit
from leastwise.models.fitting import fit_source
from leastwise.models.observed import FULL_LEVERAGE
from leastwise.numerics.doubledouble import Array
from leastwise.wording import listed

_SURPRISE = 0.007  # The chance that a sound model has any row this surprising.
_SHIFT, _SIGMA_RATIO = 0.75, 1.1  # A coefficient's move in standard errors; the residual spread's.
CHOICE = "Check for a mistake before leaving anything out: the choice is yours."
_DOMINANT, _MOST_ROWS = 0.98, 10


@dataclass(frozen=True)
class Influence:
    finding: Finding
    without: Examination | None = None  # The other rows, if some rows matter.
    gross: bool = False  # Whether they would matter even as the far end of long-tailed errors.


def _plain(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):.10g}"


def _surprising(extremes: Sample) -> Array:
    """The positions of rows that are too far off to be chance, and heavy enough to move something."""
    fit, measures = extremes.fit, extremes.measures
    leverage, rank = measures["leverage"], fit.solution.total_rank
    with np.errstate(all="ignore"):
        if fit.model == "logit":
            eta = extremes.seen.left_out
            chance = special.expit(eta * (2 * extremes.rows.outcome - 1)) * fit.nobs / 2
            heavy = measures["cooks"] * rank > 0.1
        else:
            # Half the allowance is shared equally among the rows, and half by their leverage.
            chance = (
                2
                * special.stdtr(fit.df_resid - 1, -np.abs(measures["studentized"]))
                * 2
                / (1 / fit.nobs + leverage / rank)
            )
            squares = np.square(measures["studentized"])
            heavy = (squares * leverage / (1 - leverage) > 0.1) | (squares > 0.03 * fit.df_resid)
        return np.asarray(extremes.positions[(chance < _SURPRISE) & heavy])


def _described(frame: ModelFrame, extremes: Sample, positions: Array) -> str:
    """The rows by the names that `exclude` takes, and a single row's values to know it by."""
    names = [str(name) for name in frame.source.row_names(positions)]
    counting = ", counting from 0" if frame.source.table.index is None else ""
    if len(names) > 1 or not len(at := np.flatnonzero(extremes.positions == positions[0])):
        return f"Rows {listed(names, _MOST_ROWS)}" + (f" ({counting[2:]})" if counting else "")
    formula, numbers = extremes.fit.design.formula, extremes.fit.design.numbers
    shown = [name for name in formula.columns if name in numbers and numbers[name].kind == "number"]
    values = ", ".join(f"{name} = {extremes.rows.values(name)[at[0]]:.6g}" for name in shown[:3])
    return f"Row {names[0]}" + (f" ({'; '.join(filter(None, [counting[2:], values]))})" if counting or values else "")


def _refit(fit: Fit, frame: ModelFrame, positions: Array) -> tuple[Fit, ModelFrame] | None:
    mask = replace(frame.mask, excluded=np.union1d(frame.mask.excluded, positions))
    try:
        return fit_source(fit.model, fit.design.formula, frame.source, mask, fit.options)
    except LeastwiseError:
        return None


def _largest_move(fit: Fit, other: Fit) -> tuple[float, str, tuple[str, ...]]:
    """In standard errors, at the spread of the other rows; both results in words; and the columns moved."""
    place = {name: at for at, name in enumerate(other.design.names)}
    names = fit.design.names
    skipped = range(len(names))[fit.design.level_span]
    shared = [
        at
        for at, name in enumerate(names)
        if name in place and at not in skipped and (name != "Intercept" or len(names) == 1)
    ]
    before, after = fit.coefficients[shared], other.coefficients[[place[names[at]] for at in shared]]
    unit = np.linalg.norm(before.loading, axis=1) * math.sqrt(max(other.dispersion, 1e-20 * fit.dispersion))
    moves = np.nan_to_num(np.abs(before.known - after.known) / np.where(unit > 0, unit, np.nan))
    if not len(moves):
        return 0.0, "The coefficients change little", ()
    at, far = int(moves.argmax()), {shared[row] for row in np.flatnonzero(moves >= _SHIFT).tolist()}
    moved = tuple(
        c for term, span in fit.design.terms.items() if any(row in span for row in far) for v in term for c in v.columns
    )
    a, b = (
        f"{_plain(e.known[at], 4)} (se {_plain(math.sqrt(f.covariance.variance(e[[at]])[0]), 2)})"
        for f, e in ((fit, before), (other, after))
    )
    return float(moves[at]), f"The coefficient of {names[shared[at]]} is {a} with @them and {b} without", moved


def influence(examination: Examination, frame: ModelFrame) -> Influence:
    extremes, fit = examination.extremes, examination.extremes.fit
    if fit.df_resid < 3:
        return Influence(nothing_seen("influence", fit.df_resid, ""))
    if decisive := _decisive(extremes, frame):
        return Influence(decisive)
    positions, rest, last = np.zeros(0, np.int64), examination, None
    for _ in range(4):  # One wild row can hide another.
        fresh = _surprising(rest.extremes)
        if not len(fresh) or len(positions) + len(fresh) > 2 * _MOST_ROWS:
            break
        if not (refitted := _refit(fit, frame, np.union1d(positions, fresh))):
            if last is None:
                message = (
                    f"{_described(frame, extremes, fresh)}: far from the fit, and the model cannot be fitted without."
                )
                return Influence(Finding("influence", "matters", message, "Check the values, and collect more rows."))
            break
        positions, last = np.union1d(positions, fresh), refitted
        if not last[0].dispersion > 0:
            break
        rest = examine(*last)
    if last is None:
        lonely = extremes.positions[extremes.measures["leverage"] > FULL_LEVERAGE]
        if len(lonely):
            message = (
                f"{_described(frame, extremes, lonely)}: alone in a level, "
                "so that level's coefficient rests on one row."
            )
            return Influence(
                Finding("influence", "minor", message, "Merge rare levels, if their own coefficients are of interest.")
            )
        return Influence(
            nothing_seen("influence", fit.df_resid, "No row is both far from the fit and able to move it much.")
        )
    other, other_frame = last
    move, change, moved = _largest_move(fit, other)
    one = len(positions) == 1
    message = (
        f"{_described(frame, extremes, positions)} {'lies' if one else 'lie'} far from the fit to the others. "
        f"{change.replace('@them', 'it' if one else 'them')}"
    )
    if fit.model != "logit":
        message += (
            f"; the residual standard deviation falls from {_plain(fit.measures['sigma'], 3)} to "
            f"{_plain(other.measures['sigma'], 3)}"
        )
    matters = move >= _SHIFT or fit.dispersion >= _SIGMA_RATIO**2 * other.dispersion
    message += f". {CHOICE}"
    fix = f"exclude={frame.source.row_names(other_frame.mask.excluded)}"
    return Influence(
        Finding("influence", "matters" if matters else "minor", message, fix, moved),
        rest if matters and rest is not examination else None,
        move >= 2 * _SHIFT or fit.dispersion >= 2 * other.dispersion,
    )


def _decisive(extremes: Sample, frame: ModelFrame) -> Finding | None:
    """A row so far out in a numeric predictor that the fit passes through it, whatever its outcome."""
    fit, seen, design = extremes.fit, extremes.seen, extremes.fit.design
    slopes = [
        at
        for at, c in enumerate(design.columns)
        if c.feature != design.structure.one and not c.contrasts and fit.solution.kept[at]
    ]
    if not slopes or fit.nobs < 8:
        return None
    loading = fit.solution.uncentred[slopes, fit.solution.directions]
    # The share of each slope's variance that comes from each row.
    shares = (
        np.square(loading @ seen.loading)
        * (1 if seen.weight is None else seen.weight)
        / np.square(loading).sum(axis=1)[:, None]
    )
    slope, row = np.unravel_index((shares * (seen.leverage > _DOMINANT)).argmax(), shares.shape)
    if seen.leverage[row] <= _DOMINANT or shares[slope, row] < 0.5 or extremes.positions[row] in _surprising(extremes):
        return None
    column, position = design.columns[slopes[slope]], extremes.positions[row : row + 1]
    refitted, value = _refit(fit, frame, position), fit.solution.uncentred[slopes[slope], 0]
    other = refitted[0].coefficients.known[refitted[0].design.names.index(column.name)] if refitted else math.nan
    without = "cannot be estimated" if math.isnan(other) else f"is {other:.4g}"
    message = (
        f"{_described(frame, extremes, position)} alone decides the slope of {column.name}: "
        f"it is {value:.4g} with that row, and {without} without."
    )
    names = tuple(name for variable in column.term for name in variable.columns)
    return Finding(
        "influence",
        "matters",
        message,
        f"Check that row, and collect more rows across the range of {listed(names)}.",
        names,
    )
