"""Follow the penalty down from one that leaves nothing, in every training set at once.

At each penalty, Newton's method is run on the columns that are in play, with a curvature that is renewed only once it
has grown stale. For least squares it never does, and one step is exact. See Friedman, Hastie and Tibshirani (2010),
Journal of Statistical Software 33(1).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from leastwise.engine.active_set import Quadratic
from leastwise.errors import SeparationError
from leastwise.models.penalised.training import Measured, Training
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_dots

_STEPS, _COSTLY_STEPS = 100, 25
_MOST_ITERATIONS = 300
_ROUGH, _EXACT = 1e-8, 1e-20  # What one more step may gain, as a share of the null deviance.
_PAST_THE_BEST, _CHEAP = 10, 60  # Steps; and coefficients, below which a path is not worth cutting short.


class PenaltyPath(NamedTuple):
    penalties: Array
    coefficients: Array  # Penalties by sets by columns.
    held_out: Array  # Penalties by folds: the total deviance.
    fold_weights: Array
    deviances: Array  # The mean, of all the rows.
    null_deviance: float
    best: int

    @property
    def errors(self) -> Array:
        return np.asarray(self.held_out.sum(axis=1) / self.fold_weights.sum())

    @property
    def error_spreads(self) -> Array:
        """The standard errors of those."""
        squares = np.square(self.held_out / self.fold_weights - self.errors[:, None])
        return np.asarray(np.sqrt(np.average(squares, 1, self.fold_weights) / (len(self.fold_weights) - 1)))


def follow(training: Training, level: float, l1_ratio: float, given: float | None) -> PenaltyPath:
    """`level` is near the intercept that goes with no slopes. The path ends at a `given` penalty."""
    descent = _Descent(training, level, l1_ratio)
    descent.settle(math.inf, _EXACT)
    null, found = float(descent.measured.deviance[0]), list[tuple[Array, Measured]]()
    penalties, errors = _penalties(training, descent, l1_ratio, given), []
    for step, penalty in enumerate(penalties):
        if step > 1:
            descent.anticipate(
                found[-2][0], (penalty - penalties[step - 1]) / (penalties[step - 1] - penalties[step - 2])
            )
        descent.settle(penalty, _ROUGH)
        found.append((descent.coefficients.copy(), descent.measured))
        errors.append(descent.measured.held_out[1:])
        if given is None and _has_gone_far_enough(training, descent, errors, null):
            break
    totals = np.sum(errors, axis=1)
    best = len(found) - 1 if given is not None else int(np.argmax(totals <= totals.min() * (1 + 1e-9)))
    found[best] = descent.polished(found[best][0], penalties[best])
    coefficients = np.array([training.restored(own) for own, _ in found])
    held_out, deviances = (
        np.array([own.held_out[1:] for _, own in found]),
        np.array([own.deviance[0] for _, own in found]),
    )
    return PenaltyPath(
        penalties[: len(found)],
        coefficients,
        held_out,
        training.weights[0] - training.weights[1:],
        deviances,
        null,
        best,
    )


def _penalties(training: Training, descent: _Descent, l1_ratio: float, given: float | None) -> Array:
    """Evenly on a log scale. A ridge never leaves nothing, and its penalty has the unit of the curvature."""
    ridge = 1e3 * descent.level_curvature * max(training.width, 10) / 10
    first, decades = ridge, 9.0
    if l1_ratio:
        first = max(float(np.abs(descent.measured.slope[0, :-1]).max()) / l1_ratio * (1 + 1e-9), 1e-300)
        decades = min(max(4, math.log10(first * (1 - l1_ratio) / ridge + 1e-300) + 9), 12)
    steps = _COSTLY_STEPS if training.is_costly else _STEPS if l1_ratio or training.is_quadratic else _STEPS // 2
    penalties = first * np.logspace(0, -decades, steps)
    return (
        penalties
        if given is None
        else np.append(penalties[penalties > given * 1.001][:: steps // _COSTLY_STEPS], given)
    )


def _has_gone_far_enough(training: Training, descent: _Descent, errors: Sequence[Array], null: float) -> bool:
    """Whether held-out rows have long been predicted ever worse. The rest is the slowest part, so it is left out."""
    if training.is_quadratic and (not descent.l1_ratio or np.count_nonzero(descent.coefficients[0]) < _CHEAP):
        return False
    best = int(np.sum(errors, axis=1).argmin())
    past, rises = (
        (len(errors) - 1 - best) * (_STEPS / _COSTLY_STEPS if training.is_costly else 1),
        errors[-1] - errors[best],
    )
    is_clear = rises.sum() > 0.02 * errors[best].sum() or descent.measured.deviance[0] < 0.01 * null
    is_sure = past >= 2 * _PAST_THE_BEST and rises.mean() > 3 * rises.std() / math.sqrt(len(rises) - 1)
    return bool(past >= _PAST_THE_BEST and (is_clear or is_sure))


class _Local:
    """One set's quadratic in some columns, with the intercept solved for."""

    def __init__(self, columns: Array, curvature: Array) -> None:
        self.columns, self.weight = columns, float(curvature[-1, -1]) + 1e-300
        self.means = curvature[-1, :-1] / self.weight
        self.quadratic = Quadratic(curvature[:-1, :-1] - np.outer(self.means, curvature[-1, :-1]))

    def stepped(self, here: Array, slope: Array, l1: float, l2: float) -> tuple[Array, float]:
        """Where Newton's step leads, and its squared length."""
        own, matrix, found = here[self.columns], self.quadratic.matrix, np.zeros(len(here))
        pull = slope[self.columns] - self.means * slope[-1] + matrix @ own
        found[self.columns] = slopes = self.quadratic.minimum(pull, l1, l2, own) if l1 + l2 < math.inf else 0 * own
        move = slopes - own
        found[-1] = here[-1] + slope[-1] / self.weight - self.means @ move
        return found, float(move @ (matrix @ move) + slope[-1] ** 2 / self.weight)


class _Descent:
    def __init__(self, training: Training, level: float, l1_ratio: float) -> None:
        self.training, self.l1_ratio, sets = training, l1_ratio, len(training.weights)
        self.coefficients = np.zeros((sets, training.width + 1))
        self.coefficients[:, -1] = level
        self.measured, self.locals = training.measure(self.coefficients), dict[int, _Local]()
        self.unit = float(self.measured.deviance[0])
        self._renew(dict.fromkeys(range(sets), training.first_columns if l1_ratio else np.arange(training.width)))
        self.level_curvature = self.locals[0].weight

    def _renew(self, columns: Mapping[int, Array]) -> None:
        for at, curvature in (self.training.curvatures(self.coefficients, columns) if columns else {}).items():
            self.locals[at] = _Local(columns[at], curvature)

    def _objectives(self, coefficients: Array, measured: Measured, l1: float, l2: float) -> Array:
        slopes = coefficients[:, :-1]
        cost = l1 * np.abs(slopes).sum(axis=1) + l2 / 2 * row_dots(slopes, slopes) if l1 + l2 < math.inf else 0
        return np.asarray(measured.deviance / 2 + cost)

    def _lacking(self, l1: float) -> dict[int, Array]:
        """For each set that needs a column that it has no curvature for: its columns, and some that soon will."""
        found = {}
        for at, local in self.locals.items():
            if len(local.columns) < self.training.width:
                pulls = np.abs(self.measured.slope[at, :-1])
                pulls[local.columns] = 0
                if pulls.max() > l1:
                    active = np.flatnonzero(self.coefficients[at, :-1])
                    pulls = np.abs(self.measured.slope[at, :-1])
                    pulls[active] = np.inf
                    count = min(max(len(active) * 3 // 2 + 40, int(np.count_nonzero(pulls > l1))), len(pulls))
                    found[at] = np.sort(np.argpartition(-pulls, count - 1)[:count])
        return found

    def anticipate(self, before: Array, length: float) -> None:
        """Go on in line with the last answers. For a linear lasso, that is exact until a column joins or leaves."""
        if self.l1_ratio == 1 or not self.training.is_quadratic:
            ahead = self.coefficients + (self.coefficients - before) * min(length, 1)
            ahead[:, :-1] *= ahead[:, :-1] * self.coefficients[:, :-1] > 0
            measured = self.training.measure(ahead)
            if self.training.is_quadratic or (measured.deviance <= self.measured.deviance).all():
                self.coefficients, self.measured = ahead, measured

    def _unsettled(self, l1: float, l2: float) -> set[int]:
        """The sets in which the penalty does not balance the slope."""
        slopes, own = self.measured.slope[:, :-1] - l2 * self.coefficients[:, :-1], self.coefficients[:, :-1]
        excess = np.abs(slopes - l1 * np.sign(own)) - l1 * (own == 0)
        return {*np.flatnonzero(excess.max(axis=1) > 1e-6 * l1).tolist()}

    def settle(self, penalty: float, tolerance: float, sets: Iterable[int] | None = None) -> None:
        l1, l2 = (penalty * share if share else 0.0 for share in (self.l1_ratio, 1 - self.l1_ratio))
        wanted = set(self.locals if sets is None else sets)
        pending = self._unsettled(l1, l2) if tolerance == _ROUGH and self.training.is_quadratic else wanted
        stale, sizes = set[int](), dict.fromkeys(wanted, math.inf)
        for _ in range(_MOST_ITERATIONS):
            wider = {at: columns for at, columns in self._lacking(l1).items() if at in wanted}
            if not (pending := pending | wider.keys()):
                return
            self._renew({at: self.locals[at].columns for at in stale} | wider)
            aims, before, stale = self.coefficients.copy(), dict(sizes), set()
            for at in pending:
                aims[at], sizes[at] = self.locals[at].stepped(self.coefficients[at], self.measured.slope[at], l1, l2)
            if self.training.is_quadratic:
                self.coefficients, self.measured, pending = aims, self.training.measure(aims), set()
                continue
            halved = self._move(aims, l1, l2)
            pending = {at for at in pending if sizes[at] > tolerance * self.unit}
            stale = {
                at
                for at in pending
                if halved[at] or sizes[at] > before[at] / (4 if len(self.locals[at].columns) > 150 else 20)
            }
            # Rounding can keep the last digits moving.
            pending -= {at for at in stale if before[at] <= sizes[at] < 1e-14 * self.unit}
        raise SeparationError(
            "The fit did not converge, as when the penalty is tiny and the outcomes are separated, or when a training "
            "set has only one class. Give a larger penalty, or more folds."
        )

    def _move(self, aims: Array, l1: float, l2: float) -> Array:
        """Towards the aims, by as much as lowers each objective. Gives which sets fell short."""
        ceiling, halved = self._objectives(self.coefficients, self.measured, l1, l2), np.zeros(len(aims), bool)
        for _ in range(60):
            measured = self.training.measure(aims)
            worse = ~(self._objectives(aims, measured, l1, l2) <= ceiling + 1e-13 * self.unit)
            if not worse.any():
                break
            aims[worse], halved = (aims[worse] + self.coefficients[worse]) / 2, halved | worse
        self.coefficients, self.measured = aims, measured
        return halved

    def polished(self, coefficients: Array, penalty: float) -> tuple[Array, Measured]:
        """With the fit to all the rows as exact as floats allow."""
        self.coefficients, self.measured = coefficients.copy(), self.training.measure(coefficients)
        self._renew({0: np.union1d(self.locals[0].columns, np.flatnonzero(coefficients[0, :-1]))})
        self.settle(penalty, _EXACT, [0])
        if self.l1_ratio:  # The tie-break leaves equal columns equal to only a few digits.
            columns, matrix = self.locals[0].columns, self.locals[0].quadratic.matrix
            sizes = matrix.diagonal()
            equal = np.sign(matrix) * (np.add.outer(sizes, sizes) - 2 * np.abs(matrix) <= 1e-13 * sizes)
            own = self.coefficients[0, columns]
            self.coefficients[0, columns] = np.where(sizes > 0, equal @ own / np.abs(equal).sum(axis=1).clip(1), own)
        return self.coefficients, self.measured
