"""The training sets of a cross-validation, side by side: all the rows, and then the rows without each fold.

Coefficients come as sets by columns. They are of standardised columns, with the intercept last.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.chunks import Chunks
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.engine.families import Family
from leastwise.inference.folds import Folds
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.numerics.sums import cross_product, row_dots

_CHUNK_ROWS, _ALL_COLUMNS = 8192, 150


class Standard(NamedTuple):
    """The working columns that vary, and their means and standard deviations."""

    columns: Array
    means: Array
    spreads: Array

    @staticmethod
    def of(design: Design, gram: Gram) -> Standard:
        raw, one = rounded(gram.raw), design.structure.one
        means = design.to_working(raw[:, one, None])[:, 0] / raw[one, one]
        squares = design.column_squares(raw) / raw[one, one]
        columns = np.flatnonzero(squares - np.square(means) > 1e-13 * squares)
        return Standard(
            columns,
            means[columns],
            np.sqrt(squares - np.square(means), where=squares > np.square(means), out=squares)[columns],
        )

    def working(self, design: Design, coefficients: Array) -> Array:
        """Columns by sets."""
        found = np.zeros((len(design.columns), len(coefficients)))
        found[self.columns] = slopes = (coefficients[:, :-1] / self.spreads).T
        found[0] = coefficients[:, -1] - self.means @ slopes
        return found


class Measured(NamedTuple):
    """For each set."""

    deviance: Array  # The mean, over its own rows.
    slope: Array  # Of half of that, downhill.
    held_out: Array  # The total, over the rows that it lacks.


class Training(ABC):
    is_quadratic: bool
    is_costly = False  # Then each measuring is a pass over a large table.
    weights: Array  # Of each set.
    width: int  # Columns, without the intercept.

    @abstractmethod
    def measure(self, coefficients: Array) -> Measured: ...

    @abstractmethod
    def curvatures(self, coefficients: Array, columns: Mapping[int, Array]) -> dict[int, Array]:
        """For some sets, that of half the mean deviance in some columns and the intercept."""

    @property
    def first_columns(self) -> Array:
        """Those whose curvature is worth having before they are known to be needed."""
        return np.arange(self.width if self.width <= _ALL_COLUMNS or self.is_costly else 0)

    def restored(self, coefficients: Array) -> Array:
        """Undoes any turning of the columns."""
        return coefficients


class FromSums(Training):
    """Least squares needs only each fold's cross-products."""

    is_quadratic = True

    def __init__(self, design: Design, parts: Mapping[int, Moments], folds: Sequence[int], standard: Standard) -> None:
        self.width, targets = len(standard.columns), [design.structure.one, design.structure.outcome]

        def standardised(raw: Array) -> Array:
            """Along the first axis, which it transposes: the columns, the constant and the outcome."""
            columns = design.to_working(raw)[standard.columns] - np.outer(standard.means, raw[targets[0]])
            return np.vstack([columns / standard.spreads[:, None], raw[targets]]).T

        own = {key: standardised(standardised(rounded(part.gram(design, True).raw))) for key, part in parts.items()}
        self.whole = np.sum(list(own.values()), axis=0)
        self.lacking = np.array([np.zeros_like(self.whole), *(own[fold] for fold in folds)])
        self.weights = self.whole[-2, -2] - self.lacking[:, -2, -2]

    def measure(self, coefficients: Array) -> Measured:
        residual = np.column_stack([-coefficients, np.ones(len(coefficients))])
        outside = (self.lacking @ residual[:, :, None])[:, :, 0]
        inside = (residual @ self.whole - outside) / self.weights[:, None]
        return Measured(row_dots(inside, residual), inside[:, :-1], row_dots(outside, residual))

    def curvatures(self, coefficients: Array, columns: Mapping[int, Array]) -> dict[int, Array]:
        blocks = {at: np.ix_(*[np.append(own, self.width)] * 2) for at, own in columns.items()}
        return {at: (self.whole[block] - self.lacking[at][block]) / self.weights[at] for at, block in blocks.items()}


class _Chunk(NamedTuple):
    columns: Array  # With the constant.
    outcome: Array
    offset: Array
    weights: Array
    folds: Array


def _chunk(standard: Standard, folds: Folds, rows: Rows) -> _Chunk:
    rows, numbers = folds.dealt(rows)
    columns = np.ones((len(standard.columns) + 1, rows.size))
    np.subtract(rows.columns()[standard.columns], standard.means[:, None], out=columns[:-1])
    columns[:-1] /= standard.spreads[:, None]
    return _Chunk(columns, rows.outcome.copy(), rows.offset * rows.ones, rows.row_weights.copy(), numbers)


class FromRows(Training):
    def __init__(self, frame: ModelFrame, family: Family, folds: Folds, standard: Standard, may_turn: bool) -> None:
        self.family, self.is_quadratic, self.width, self.turn = family, family.is_linear, len(standard.columns), None
        self.chunks = Chunks(frame, partial(_chunk, standard, folds), self.width + 5, _CHUNK_ROWS)
        self.is_costly, held = not self.chunks.held, self.chunks.held
        if may_turn and len(held) == 1 and self.width > len(held[0].outcome):  # A ridge lies in the span of the rows.
            self.turn, triangle = np.linalg.qr(held[0].columns[:-1])
            held[0], self.width = held[0]._replace(columns=np.vstack([triangle, held[0].columns[-1]])), len(triangle)
        totals = self.chunks.reduce(lambda chunk: np.bincount(chunk.folds, chunk.weights, folds.count + 1))
        self.folds = folds.held_out(np.flatnonzero(totals).tolist())
        self.weights = totals.sum() - np.append(0, totals[self.folds])

    def measure(self, coefficients: Array) -> Measured:
        family, lacks = self.family, np.array([-1, *self.folds])[:, None]

        def work(chunk: _Chunk) -> tuple[Array, Array, Array]:
            eta = coefficients @ chunk.columns + chunk.offset
            inside = (chunk.folds != lacks) * chunk.weights
            residuals, deviances = family.misses(chunk.outcome, eta)
            own = row_dots(deviances, inside)
            return own, (residuals * inside) @ chunk.columns.T, deviances @ chunk.weights - own

        deviance, slope, held_out = self.chunks.reduce(work)
        return Measured(deviance / self.weights, slope / self.weights[:, None], held_out)

    def curvatures(self, coefficients: Array, columns: Mapping[int, Array]) -> dict[int, Array]:
        link, lacks, width = self.family.link, [-1, *self.folds], self.width

        def work(chunk: _Chunk) -> dict[int, Array]:
            found = {}
            for at, own in columns.items():
                x = (
                    chunk.columns
                    if len(own) == width and (own[1:] > own[:-1]).all()
                    else chunk.columns[np.append(own, width)]
                )
                slopes = link.respond(coefficients[at, np.append(own, width)] @ x + chunk.offset)[1]
                found[at] = cross_product(x, slopes * chunk.weights * (chunk.folds != lacks[at]))
            return found

        return {at: own / self.weights[at] for at, own in self.chunks.reduce(work).items()}

    def restored(self, coefficients: Array) -> Array:
        if self.turn is None:
            return coefficients
        return np.column_stack([coefficients[:, :-1] @ self.turn.T, coefficients[:, -1]])
