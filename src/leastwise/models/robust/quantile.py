"""Quantile regression: a plane with a given share of the outcomes below it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.contract.effect_scale import EffectScale
from leastwise.contract.fit import Fit
from leastwise.contract.model import Fitted, Model
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned
from leastwise.design.masking import Mask
from leastwise.design.order_statistics import EVERYTHING, Counted, exact_quantiles
from leastwise.design.rows import Rows
from leastwise.engine.band import nearby_plane, quantile_plane
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Formula
from leastwise.models.robust.robust_fit import RobustFit, least_squares_start, with_overall_test
from leastwise.models.robust.sparsity import Density, density_at, lies_on
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_hash
from leastwise.present.subject import Subject
from leastwise.present.text import figure, share_text
from leastwise.results.result import Measure
from leastwise.results.testing import TestedResult
from leastwise.sources import Block, Source
from leastwise.uncertainty.covariance import Covariance
from leastwise.wording import counted, significant

_FEW_BEYOND = 5  # Rows on the thinner side of the plane, for each coefficient.


@dataclass(frozen=True, kw_only=True)
class QuantileFit(RobustFit):
    capabilities = frozenset({"tests"})

    model: Quantile

    @property
    def share_below(self) -> float:
        return self.model.q

    def pull(self, rows: Rows, residuals: Array, predictor: Array) -> Array:
        off = ~lies_on(residuals, predictor, self.measures["scale"])
        return np.asarray((self.model.q - (residuals < 0)) * off / self.measures["density"])

    @property
    def deviance(self) -> float:
        return self.measures["loss"]

    @property
    def likelihood(self) -> tuple[object, ...]:
        return (f"{self.model.name} at {self.model.q:g}",)

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        return replace(self, solutions=(quantile_plane(frame, linear, self.model.q).solution,)), ""

    @property
    def checks(self) -> tuple[str, ...]:
        return "linearity", "independence", "leverage"

    @property
    def title(self) -> str:
        return "Median regression" if self.model.q == 0.5 else f"Quantile regression ({_named(self.model.q)})"

    @property
    def effect_scale(self) -> EffectScale:
        return replace(super().effect_scale, summary=_named(self.model.q))

    @property
    def particulars(self) -> dict[str, Any]:
        return {"q": self.model.q}

    def method(self) -> str:
        return f"quantile regression for the {_named(self.model.q)}, solved exactly as a linear program"

    def method_details(self) -> Iterator[str]:
        yield "The errors are a sandwich on each row's estimated density at the fit, so they allow for unequal spread."

    def remarks(self) -> Iterator[str]:
        yield f"is of the {_named(self.model.q)}"

    def measure_lines(self, unit: str) -> Iterator[str]:
        m = self.measures
        loss, null = (figure(m[name], None, 5) for name in ("loss", "null_loss"))
        yield f"Pinball loss {loss} (null {null}); pseudo-R² {m['prsquared']:.4f}"
        yield from self.test_line()

    def quality(self, subject: Subject) -> Iterator[str]:
        q, named = self.model.q, _named(self.model.q)
        yield f"The fit is the {named}: {100 * q:g}% of outcomes lie below it. Other quantiles may differ in slope."
        if (share := self.measures["prsquared"]) >= 0:
            yield f"It removes {share_text(share)} of the loss of one {named} for all rows. An R² would be higher."

    @property
    def own_plots(self) -> Mapping[str, Callable[[Any], Any]]:
        from leastwise.models.robust.across_quantiles import across_quantiles

        return {"quantiles": lambda subject: across_quantiles(subject, self.model)}


def _named(q: float) -> str:
    number = f"{100 * q:.10g}"
    ending = {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th") if number[-2:-1] != "1" else "th"
    return "median" if q == 0.5 else f"{number}{ending} percentile"


@dataclass(frozen=True)
class Quantile(Model, name="quantile"):
    fit_type = QuantileFit
    refuses = {
        "weights": "Its errors already allow for unequal spread. Give freq_weights if a row counts identical rows, or "
        "survey_weights if it stands for part of a population: both multiply each row's loss, as R's rq does."
    }

    q: float = 0.5

    def validate(self) -> None:
        super().validate()
        if isinstance(self.q, bool) or not isinstance(self.q, numbers.Real) or not 0 < float(self.q) < 1:
            raise LeastwiseError(
                f"q must be one number between 0 and 1, as 0.9 is for the 90th percentile, not {self.q!r}. "
                'For several, fit each; plot("quantiles") draws them all.'
            )

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        learned, linear = least_squares_start(source, formula, mask)
        frame, nobs, rank, q = learned.frame, learned.nobs, linear.solution.rank, self.q
        solution, is_unique = quantile_plane(frame, linear.solution, q)
        notes = (
            []
            if is_unique
            else [Note("Other coefficients fit equally well. These lie midway, as the median of an even count does.")]
        )
        if not (
            density := density_at(frame, solution, q, nobs, _constant(learned, q) if linear.spans_constant else 0.0)
        ):
            density = Density(np.eye(rank), math.inf, math.nan, (0.0, math.inf), nobs, 1.0)
            notes.append(Note("The fit is perfect, so no error can be estimated and tests have no meaning.", True))
        elif (beyond := min(q, 1 - q) * nobs) < _FEW_BEYOND * max(rank / 2, 1):
            cause = (
                f"Only about {significant(beyond)} rows lie beyond the {_named(q)}, for {counted(rank, 'coefficient')}"
            )
            state = "so are its errors" if beyond >= 1 else "has no errors"
            way_out = "Use fewer terms" if 0.3 < q < 0.7 else "Choose a q nearer 0.5"
            notes.append(Note(f"{cause}, so the fit is rough and {state}. {way_out}, or add rows.", True))
        variance = q * (1 - q) / density.mean**2
        if min(q, 1 - q) * nobs < 1:  # The quantile lies past every row, and nothing shows how far.
            density = density._replace(df=math.nan)
        measures = {"density": density.mean, "scale": density.spread, "pull_variance": variance}
        measures |= _measures(learned, *density.losses, q, rank, linear.spans_constant)
        covariance = Covariance("robust", nobs - rank, variance if density.df > 0 else math.nan)
        fit = QuantileFit.of(
            learned, [solution], notes, model=self, covariance=covariance, gram=learned.gram, measures=measures
        )
        if density.df > 0:
            fit = fit.with_errors(frame, self.sandwich()).with_curvature(density.curvature)
            fit = replace(fit, covariance=replace(fit.covariance, df=min(fit.covariance.df, density.df)))
        if density.df > 0 and density.on_plane - rank > math.sqrt(nobs * rank * q * (1 - q)) / 2:
            fit = _allowing_for_ties(fit, frame, density.on_plane)
        return with_overall_test(fit), frame


def _measures(
    learned: Learned, loss: float, null: float, q: float, rank: int, spans_constant: bool
) -> dict[str, float]:
    """The pseudo-R² is Koenker and Machado's, and the likelihood is the asymmetric Laplace's, as in R's quantreg."""
    frame, nobs = learned.frame, learned.nobs
    llf = nobs * (math.log(q * (1 - q) * nobs / loss) - 1) if loss > 0 and not frame.mask.survey else math.nan
    found = {
        "loss": loss,
        "null_loss": null if null < math.inf else math.nan,
        "prsquared": 1 - loss / (null or math.nan),
        "llf": llf,
    }
    return found | {
        "aic": 2 * rank - 2 * llf,
        "bic": math.log(nobs) * rank - 2 * llf,
        "df_model": rank - spans_constant,
    }


def _constant(learned: Learned, q: float) -> float:
    """The outcome's own quantile. On a large table, a guess at it spares a pass."""
    frame, encode, near = learned.frame, learned.frame.reader, EVERYTHING

    def outcomes(block: Block) -> Counted:
        rows = encode(block)
        return rows.outcome - rows.offset, rows.weights

    if frame.source.size > 100_000 and (some := frame.spaced(10_000, lambda rows: [rows.outcome - rows.offset])):
        near = tuple(np.quantile(np.concatenate(some), np.clip([q - 0.02, q + 0.02], 0, 1)))
    rank = max(math.ceil(q * learned.nobs - 1e-9) - 1, 0)
    return float(exact_quantiles(frame, outcomes, [rank / (learned.nobs - 1)], near)[0])


def _allowing_for_ties(fit: QuantileFit, frame: ModelFrame, on_plane: float) -> QuantileFit:
    """Among ties the plane moves in jumps, which no density shows. A bootstrap does, and the larger error counts."""
    solution, count = fit.solution, int(np.clip(5e5 / frame.source.size, 12, 80))

    def reweighted(seed: int, rows: Rows) -> Rows:
        units = rows.codes_of(fit.clusters[0]) if fit.clusters else rows.positions
        draws, copies = -np.log((row_hash(units, seed) + 0.5) / 2.0**64), rows.repeated(rows.ones)
        return replace(rows, weights=rows.weighted(draws if fit.clusters else 1 + (draws - 1) / np.sqrt(copies)))

    error, frames = (
        max(math.sqrt(fit.dispersion), fit.measures["scale"]),
        (replace(frame, only=partial(reweighted, seed)) for seed in range(count)),
    )
    moves = np.array([(nearby_plane(own, solution, fit.model.q, error).point - solution.point).dense for own in frames])
    along = np.linalg.solve(solution.root[solution.kept], moves[:, solution.kept].T)
    sizes, axes = np.linalg.eigh(along @ along.T / count - fit.covariance.directions)
    directions = fit.covariance.directions + (axes * sizes.clip(0)) @ axes.T
    text = (
        f"{share_text(on_plane / fit.nobs)} of the rows lie exactly on the fit, as the outcome has many ties. "
        "Its quantiles move in steps, so the errors were widened by a bootstrap, and are rough."
    )
    return replace(fit, covariance=replace(fit.covariance, directions=directions), notes=(*fit.notes, Note(text)))


class QuantileResult(TestedResult, fit=QuantileFit):
    """A quantile regression. `loss` is the total pinball loss, and `prsquared` the share removed."""

    _fit: QuantileFit
    loss, prsquared, aic, bic = Measure("loss"), Measure("prsquared"), Measure("aic"), Measure("bic")
    fvalue, f_pvalue = Measure("fvalue"), Measure("f_pvalue")

    @property
    def q(self) -> float:
        """The share of the outcomes that lie below the fit."""
        return float(self._fit.model.q)
