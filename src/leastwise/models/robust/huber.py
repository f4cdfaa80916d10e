"""Huber's estimate: least squares for rows near the fit, and a bounded pull for the others."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from leastwise.contract.effect_scale import EffectScale
from leastwise.contract.fit import Fit
from leastwise.contract.model import Fitted, Model
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.diagnostics.findings import STRONG
from leastwise.engine.estimates import Estimates
from leastwise.engine.huber_steps import K, curvature_at, settle, standardised_residuals
from leastwise.engine.links import Link
from leastwise.engine.solution import Solution
from leastwise.errors import Note
from leastwise.formula import Formula
from leastwise.models.robust.robust_fit import RobustFit, least_squares_start, with_overall_test
from leastwise.numerics.doubledouble import Array
from leastwise.present.subject import Subject
from leastwise.present.text import figure, with_unit
from leastwise.results.frames import pandas, table
from leastwise.results.result import Measure
from leastwise.results.testing import TestedResult
from leastwise.sources import Source
from leastwise.uncertainty.covariance import Covariance
from leastwise.uncertainty.observed_errors import ERRORS_SEEN, error_ends, error_quantiles
from leastwise.wording import counted, listed, provided, significant

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_NAMED = 5  # Rows.


@dataclass(frozen=True, kw_only=True)
class HuberFit(RobustFit):
    capabilities = frozenset({"tests", "intervals for a new row"})

    errors: Array  # As `error_quantiles` gives them.

    def weights_of(self, rows: Rows) -> Array:
        bound = K * self.measures["scale"]
        return np.asarray(bound / np.maximum(np.abs(standardised_residuals(rows, self.solution)), bound))

    def pull(self, rows: Rows, residuals: Array, predictor: Array) -> Array:
        bound = K * self.measures["scale"] / np.sqrt(rows.kinds.get("precision", 1.0))
        return np.asarray(residuals.clip(-bound, bound) / self.measures["share_near"])

    @property
    def deviance(self) -> float:
        return self.nobs * self.measures["scale"] ** 2

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        return replace(self, solutions=(settle(frame, linear, 1e-7).solution,)), ""

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        doubt = np.square(self.covariance.critical(alpha)) * self.covariance.variance(linked)
        lower, upper = (
            linked.known + np.copysign(np.sqrt(end * end / self.precision_of(rows) + doubt), end)
            for end in error_ends(self.errors, alpha)
        )
        return link.carried(lower, upper)

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "spread", "independence", "leverage"

    @property
    def title(self) -> str:
        return "Robust regression (Huber)"

    @property
    def effect_scale(self) -> EffectScale:
        return replace(super().effect_scale, summary="typical")

    def method(self) -> str:
        return f"Huber's M-estimate, with k = {K} and the median absolute residual over 0.6745 as its scale"

    def remarks(self) -> Iterator[str]:
        yield "is Huber's estimate"

    def measure_lines(self, unit: str) -> Iterator[str]:
        scale = with_unit(figure(self.measures["scale"], None, 4), unit)
        yield f"Scale of the residuals {scale} on {self.df_resid:,} df"
        yield from self.test_line()

    def quality(self, subject: Subject) -> Iterator[str]:
        miss, rate = 0.6745 * self.measures["scale"], self.effect_scale.log_rate
        size = (
            f"a factor of {figure(math.exp(min(miss * rate, 700)))}" if rate else with_unit(figure(miss), subject.unit)
        )
        yield f"Half of the rows{provided(self.model.weights, ', at a weight of 1,')} lie within {size} of the fit."
        yield from (note.text for note in self.notes if note.text.startswith("Weighted down"))
        yield "The fit follows the bulk of the rows. Where errors are skewed it is not the mean, and misses totals."


@dataclass(frozen=True)
class Huber(Model, name="huber"):
    fit_type = HuberFit

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        learned, linear = least_squares_start(source, formula, mask)
        frame, nobs, rank = learned.frame, learned.nobs, linear.solution.rank
        solution, scale, squares, near = settle(frame, linear.solution)
        # Huber (1981), Robust Statistics, section 7.6, as R's rlm has it.
        share = min(near / _count(learned), 1)
        correction = 1 + rank * (1 - share) / (share * (nobs - 1))
        variance = squares / (nobs - rank) / share**2
        measures = {"scale": scale, "share_near": share, "pull_variance": variance}
        fit = HuberFit.of(
            learned,
            [solution],
            model=self,
            covariance=Covariance.classical(variance * correction**2, nobs - rank),
            gram=learned.gram,
            measures=measures | {"df_model": rank - linear.spans_constant},
            errors=_errors(frame, solution) * math.sqrt(nobs / (nobs - rank)),
        )
        sandwich = self.sandwich()
        if sandwich.is_classical and not self.cov and _spread_varies(fit, frame):
            text = 'The spread clearly differs between rows, so the errors allow for it. cov="classical" does not.'
            sandwich, fit = self.sandwich("HC3"), replace(fit, notes=(*fit.notes, Note(text)))
        if not sandwich.is_classical:
            fit = fit.with_errors(frame, sandwich).with_curvature(curvature_at(frame, solution, scale) / share)
        return with_overall_test(replace(fit, notes=(*fit.notes, _weighted_down(fit, frame)))), frame


def _count(learned: Learned) -> float:
    """Of the rows, under any survey weights."""
    return learned.frame.total_weight() if learned.frame.mask.survey else learned.nobs


def _spread_varies(fit: HuberFit, frame: ModelFrame) -> bool:
    """Whether the size of a row's pull goes with its lever on some slope, or with that lever's square.

    Rows of a wider spread are weighted down as if they were wild, so that harms these errors more than those of ols.
    """
    slopes = fit.solution.uncentred[fit.solution.slopes[:50], fit.solution.directions]

    def work(rows: Rows) -> Array:
        seen = fit.observe(rows, leverages=True)
        levers, sizes = slopes @ seen.gradient * seen.roots, np.square(seen.pearson)
        x, counts = np.vstack([levers, np.square(levers), sizes]), rows.repeated(rows.ones)
        return np.array([np.full(len(x), counts.sum()), x @ counts, np.square(x) @ counts, x @ (sizes * counts)])

    if not len(slopes) or (sums := frame.spaced(ERRORS_SEEN // 2, work)) is None:
        return False
    means, squares, products = sums[1:] / sums[0]
    spreads = np.sqrt(np.maximum(squares - np.square(means), 1e-12 * squares))
    correlations = ((products - means * means[-1]) / (spreads * spreads[-1]))[:-1]
    return bool(2 * len(correlations) * special.ndtr(-np.abs(correlations).max() * sums[0, 0] ** 0.5) < STRONG)


def _errors(frame: ModelFrame, solution: Solution) -> Array:
    def work(rows: Rows) -> list[Array]:
        return [np.array([standardised_residuals(rows, solution), rows.ones if rows.shares is None else rows.shares])]

    return error_quantiles(*np.hstack(frame.spaced(ERRORS_SEEN, work) or frame.reduce(work)))


def _weighted_down(fit: HuberFit, frame: ModelFrame) -> Note:
    """Notes are saved and reported, so they never use the rows' own labels."""

    def work(rows: Rows) -> tuple[Array, list[tuple[float, int]]]:
        weights = fit.weights_of(rows)
        counts = [rows.repeated(1.0 * own).sum() for own in (weights < 1, weights < 0.5)]
        lowest = (low := np.flatnonzero(weights < 0.5))[weights[low].argsort(kind="stable")[:_NAMED]]
        return np.array(counts), list(zip(weights[lowest].tolist(), rows.take(lowest).positions.tolist()))

    counts, lowest = frame.reduce(work)
    text = f"Weighted down {counts[0]:,.0f} of {counted(fit.nobs, 'row')} (normal errors would give about 18%)"
    if not lowest:
        return Note(f"{text}, none to below a half.")
    named = listed([f"{position} ({significant(weight)})" for weight, position in sorted(lowest)[:_NAMED]])
    which = "rows" if lowest[1:] else "row"
    return Note(f"{text}, {counts[1]:,.0f} to below a half. Lowest, counting from 0: {which} {named}.")


class HuberResult(TestedResult, fit=HuberFit):
    """Huber's estimate. `scale` is the residuals' median absolute size over 0.6745: for normal errors, their spread."""

    _fit: HuberFit
    scale, fvalue, f_pvalue = Measure("scale"), Measure("fvalue"), Measure("f_pvalue")

    @property
    def weights(self) -> Series:
        """What each row counts for in the fit: 1 within 1.345 times `scale` of it, and less beyond."""
        fit = self._fit
        return self._per_row("weight", lambda rows: {"": fit.weights_of(rows)})

    def downweighted(self, below: float = 1.0) -> DataFrame:
        """The rows of a weight under `below`, the lowest first, under the names that `exclude` takes."""
        fit = self._fit

        def work(rows: Rows) -> list[Array]:
            rows = rows.take(np.flatnonzero(fit.weights_of(rows) < below))
            return [np.array([fit.weights_of(rows), fit.observe(rows).residual, rows.positions])]

        found = np.hstack(self._frame.reduce(work))
        weights, residuals, positions = found[:, found[0].argsort(kind="stable")]
        names = self._frame.source.row_names(positions.astype(np.int64))
        return table({"weight": weights, "resid": residuals}, pandas().Index(names))
