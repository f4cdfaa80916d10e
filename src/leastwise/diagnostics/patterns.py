"""Test whether a sample's residuals follow some pattern that the model leaves out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.design.expressions import monomials
from leastwise.diagnostics.sample import Sample
from leastwise.formula import Expression, Variable, spell, written
from leastwise.formula.syntax import written_number
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import totals_by
from leastwise.uncertainty.covariance import joint_p

MAX_GROUPS = 12  # A factor with more levels is not searched for patterns.


@dataclass(frozen=True)
class Regressor:
    """A variable along which patterns are sought.

    A number is in the form that the model is a polynomial in: x for x + I(x^2), and log(x) for log(x).
    """

    text: str  # As it is written in a formula.
    columns: tuple[str, ...]
    rows: Array  # One of standardised values, or a factor's indicators.
    degree: int = 0  # Of that polynomial.
    distinct: int = 0
    spline: Variable | None = None  # What already bends along it.

    @property
    def values(self) -> Array:
        return np.asarray(self.rows[0])


@dataclass(frozen=True)
class Pattern:
    p: float
    size: float  # Its root mean square in residual standard deviations, or in the unit of the fit's effect scale.
    share: float  # Of the residual variation.
    streak: float  # Its own correlation between neighbouring rows.
    residuals: Array  # With the pattern taken out.


def orthonormal_rows(rows: Array, floor: float) -> Array:
    """An orthonormal basis of the rows, without the directions whose sum of squares is below `floor`."""
    sizes, axes = np.linalg.eigh(rows @ rows.T)
    return np.asarray((axes[:, sizes > floor] / np.sqrt(sizes[sizes > floor])).T @ rows)


def curves(values: Array, degree: int, flexible: bool) -> Array:
    """The next two powers of standardised values, and if `flexible` some bends along their range."""
    powers = [values**k for k in range(2, degree + 3)]
    knots = np.quantile(values, np.linspace(0, 1, 8)[1:-1]) if flexible else np.zeros(0)
    return np.array([*powers, *(np.maximum(values - knot, 0) for knot in knots)])


def standardised(values: Array) -> Array:
    return np.asarray((values - values.mean()) / (values.std() or 1))


def _renumbered(codes: Array) -> Array:
    return np.asarray(np.unique(codes, return_inverse=True)[1])


class Residuals:
    """A sample's Pearson residuals, and the space of the model's columns on the same rows."""

    def __init__(self, sample: Sample, cluster: str | None) -> None:
        """`cluster` names the column within whose groups the errors may depend on each other."""
        fit, rows, seen = sample.fit, sample.rows, sample.seen
        self.sample, self.cluster, self.size, codes = sample, cluster, rows.size, fit.solution.groups.codes(rows)
        self.roots, self.leverage = seen.roots, np.zeros(self.size)
        self.clusters = _renumbered(rows.codes_of(cluster)) if cluster else None
        self.levels = None if codes is None else _renumbered(codes)
        if self.levels is not None:
            self.level_weights = np.bincount(self.levels, self.roots**2)
            self.leverage += self.roots**2 / self.level_weights[self.levels]
        columns = fit.solution.project(rows, fit.solution.directions) if fit.design.sides else seen.gradient
        floor = 1e-9 if fit.solution.penalty is None else 0.5  # A shape that a penalty mostly takes away is not in use.
        self.basis = orthonormal_rows(self._within_levels(columns * self.roots), floor * self.size / fit.nobs)
        self.leverage += np.square(self.basis).sum(axis=0)
        self.df = self.size - round(self.leverage.sum())
        self.values = self.beyond_model(seen.pearson[None])[0]

    def refitted(self, formula: str) -> Residuals | None:
        sample = self.sample.refitted(formula)
        return Residuals(sample, self.cluster) if sample else None

    def _within_levels(self, rows: Array) -> Array:
        if self.levels is None:
            return rows
        means = totals_by(self.levels, rows * self.roots, len(self.level_weights)) / self.level_weights
        return np.asarray(rows - means[:, self.levels] * self.roots)

    def beyond_model(self, rows: Array) -> Array:
        rows = self._within_levels(rows)
        return np.asarray(rows - (rows @ self.basis.T) @ self.basis)

    @cached_property
    def numbers(self) -> list[Regressor]:
        design, rows = self.sample.fit.design, self.sample.rows
        texts, degrees, splines = dict[Expression, str](), dict[Expression, int](), dict[Expression, Variable]()
        for variable in design.formula.variables:
            if variable.spline:
                splines[inner := variable.expression] = variable
                texts[inner], degrees[inner] = written_number(inner), degrees.get(inner, 1)
            elif variable not in design.structure.factor_at:
                for atom, power in monomials(variable, design.structure.size_of(variable))[-1].items():
                    atom, power = (atom.operands[0], int(atom.value)) if atom.kind == "poly" else (atom, power)
                    degrees[atom] = max(power, degrees.get(atom, 0))
                    if atom.kind == "column" and atom.value in design.formula.markers:
                        continue
                    if atom.kind == "column" or (atom == variable.expression and not variable.basis):
                        texts[atom] = spell(str(atom.value)) if atom.kind == "column" else written(variable)
        found = []
        for atom, text in texts.items():
            values = standardised(rows.evaluated(atom))
            distinct = len(np.unique(values[:: self.size // 1000 + 1]))
            found.append(Regressor(text, atom.columns, values[None], degrees[atom], distinct, splines.get(atom)))
        return found

    @cached_property
    def groups(self) -> list[Regressor]:
        """The factors of few levels."""
        return [
            Regressor(written(factor.variable), factor.variable.columns, 1.0 * (codes == np.unique(codes)[1:, None]))
            for factor, codes in zip(self.sample.fit.design.factors, self.sample.rows.codes)
            if 1 < len(factor.levels) <= MAX_GROUPS
        ]

    def pattern(self, columns: Array) -> Pattern | None:
        """The evidence for adding `columns`, or None if they add nothing or leave too few rows.

        The p-value is the larger of the classical one and a jackknife one, so that neither unequal spread
        nor a single wild row passes for a pattern.
        """
        columns = columns * self.roots
        norms = np.linalg.norm(columns, axis=1, keepdims=True)
        added = orthonormal_rows(self.beyond_model(columns / np.where(norms > 0, norms, 1)), 1e-9)
        count, df = len(added), self.df - len(added)
        if not count or df < 3:
            return None
        along = added @ self.values
        explained, rest = float(along @ along), self.values - along @ added
        variance = max(rest @ rest, 1e-20 * explained) / df
        fit, unit = self.sample.fit, self.sample.fit.effect_scale.unit
        if not fit.can("sums of squares"):  # The score test, whose own robust form takes the residuals as they are.
            scores, variance = added * self.values, 1.0 if unit and self.sample.rows.weights is None else variance
        else:
            scores = added * (rest / np.maximum(1 - self.leverage - np.square(added).sum(axis=0), 1e-3))
        if self.clusters is not None:
            scores = np.array([np.bincount(self.clusters, row) for row in scores])
            df = min(df, scores.shape[1] - count)
        sizes, axes = np.linalg.eigh(scores @ scores.T)
        robust = float(np.sum(np.square(along @ axes) / (np.abs(sizes) + 1e-9 * variance)))
        # Errors that run in streaks make smooth patterns by chance.
        streak = max(_lag_one(along @ added), 0)
        both = streak * max(_lag_one(rest), 0)
        chance = (1 + both) / (1 - min(both, 0.95)) if rest @ rest > 1e-3 * explained else 1
        p = joint_p(min(explained / variance, robust) / chance, count, df) if df > 0 else 1.0
        information = unit**2 * (self.roots @ self.roots) / variance if unit else self.size
        size = math.sqrt(max(explained / variance - count, 0) / information)
        return Pattern(p, size, explained / (explained + float(rest @ rest)), streak, rest)


def _lag_one(values: Array) -> float:
    return float(values[1:] @ values[:-1] / (values @ values or 1))
