"""A penalised fit, and its result."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from leastwise.contract.fit import Capability, Fit
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.links import Link
from leastwise.engine.solution import Solution
from leastwise.errors import MissingMemberError
from leastwise.formula import term_columns
from leastwise.models.generalised.by_family import FamilyFit
from leastwise.models.generalised.poisson import amount_interval
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.present.subject import Subject
from leastwise.present.text import figure, share_text
from leastwise.results.frames import pandas, table
from leastwise.results.result import Measure
from leastwise.results.testing import ValidatedResult
from leastwise.uncertainty.observed_errors import error_ends, error_masses
from leastwise.wording import counted, listed, provided

if TYPE_CHECKING:
    from pandas import DataFrame

    from leastwise.models.penalised.net import Lasso


@dataclass(frozen=True, kw_only=True)
class PenalisedFit(FamilyFit):
    capabilities = frozenset({"intervals for a new row"})
    checks_overlap = tells_shares = starts_from_least_squares = False

    model: Lasso
    penalties: Array  # Each one on the path; its mean held-out deviance; and that one's standard error.
    slopes_by_penalty: Array  # Working columns by penalties.
    spreads: Array  # Of the columns.
    errors: Array  # Of held-out rows, as `error_quantiles` gives them.

    def can(self, capability: Capability) -> bool:
        return super().can(capability) and self.outcome_kind == "amount"

    @cached_property
    def coefficients(self) -> Estimates:
        """Only the intercept owes anything to the centres."""
        table = rounded(self.solution.table).copy()
        table[0] -= self._centres @ table
        table[0, 0] += self.design.outcome_centre
        return Estimates.sure(table[:, 0], table[:, 1:])

    @cached_property
    def _centres(self) -> Array:
        features, centres = self.design.structure.features, self.design.centres
        return np.array([sum(centres[atom] for atom, _ in features[own.feature]) for own in self.design.columns])

    @cached_property
    def ranking(self) -> list[str]:
        """Without those that it leaves out."""
        sizes = Counter[str]()
        for at in np.flatnonzero(pulls := np.abs(self.solution.point.dense) * self.spreads).tolist():
            sizes.update(dict.fromkeys(term_columns(self.design.columns[at].term), pulls[at]))
        return [name for name, _ in sizes.most_common()]

    @property
    def dispersion(self) -> float:
        return self.measures["held_out_scatter"] if self.family.is_linear else 1.0

    @property
    def scatter(self) -> float:
        return self.measures["held_out_scatter"]

    @property
    def typical_leverage(self) -> float:
        return 0.0 if self.solution.rank > 1 else math.inf

    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        return replace(self, solutions=(self.model.refitted(frame),)), ""

    def smear(self, frame: ModelFrame) -> float:
        """From held-out errors, since the fitted ones may be far too small."""
        return float(self.smeared(self.errors) @ error_masses(self.nobs))

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        if self.family.is_linear:
            lower, upper = error_ends(self.errors, alpha)
            unit = 1 / np.sqrt(self.precision_of(rows))
            return link.carried(linked.known + lower * unit, linked.known + upper * unit)
        mean = link.respond(linked.known)[0]
        return amount_interval(mean, self.scatter * mean, alpha, not self.measures["fractions"])

    @property
    def checks(self) -> tuple[str, ...]:
        shape = ["linearity"] * (self.solution.rank > 1)
        return *shape, *["spread"] * self.family.is_linear, "independence"

    @property
    def title(self) -> str:
        kind = {0: "Ridge", 1: "Lasso"}.get(cast(int, self.model.l1_ratio), "Elastic net")
        return f"{kind} {self.ordinary_title}"

    def setting(self) -> Iterator[str]:
        yield from super().setting()
        m, model = self.measures, self.model
        whole = provided(model.clusters, f" of whole groups of {listed(model.clusters)}")
        how = provided(model.penalty is None, f", chosen by cross-validation in {m['folds']} folds{whole}")
        ratio = provided(0 < model.l1_ratio < 1, f" with an l1_ratio of {model.l1_ratio:g}")
        kept = provided(model.l1_ratio, f" It keeps {m['df_model']:,} of {counted(len(self.spreads) - 1, 'column')}.")
        yield f"The penalty is {figure(m['penalty'], None, 4)}{ratio}{how}.{kept}"
        yield self.covariance.withheld

    def _shares(self) -> tuple[float, float]:
        return 1 - self.deviance / self.null_deviance, self.measures["held_out_share"]

    def measure_lines(self, unit: str) -> Iterator[str]:
        name, (fitted, held_out) = "R²" if self.family.is_linear else "Share of the deviance removed", self._shares()
        yield f"{name} {fitted:.4f} on the fitted rows, and {held_out:.4f} on held-out ones"

    def quality(self, subject: Subject) -> Iterator[str]:
        fitted, held_out = self._shares()
        what = f"the variation in {subject.formula.outcome.label}" if self.family.is_linear else "the deviance"
        new = f"about {share_text(held_out)}" if held_out > 0 else "none"
        yield f"The model accounts for {share_text(max(fitted, 0))} of {what} here, and {new} in held-out rows."
        yield "Each effect is shrunk towards 0 to predict better, so it tends to understate the true one."
        if self.model.l1_ratio:
            yield "A predictor that was left out may still matter: of several that overlap, it may keep any one."

    def method(self) -> str:
        loss = "least squares" if self.family.is_linear else f"the {self.model.family} likelihood"
        return f"{loss} with an elastic-net penalty (l1_ratio {self.model.l1_ratio:g}) on standardised columns"

    def method_details(self) -> Iterator[str]:
        if self.model.penalty is None:
            yield "The penalty had the least cross-validated deviance, and validation chose it afresh in each fold."

    def remarks(self) -> Iterator[str]:
        yield f"has a penalty of {figure(self.measures['penalty'])}, and so no errors"

    @property
    def own_plots(self) -> Mapping[str, Callable[[Any], Any]]:
        from leastwise.models.penalised.path_plot import path_plot

        return {"path": lambda _: path_plot(self)}


class PenalisedResult(ValidatedResult, fit=PenalisedFit):
    """A lasso, ridge or elastic-net fit. `rsquared` or `prsquared` is on the fitted rows, and so flatters it."""

    _fit: PenalisedFit
    penalty, l1_ratio, deviance = Measure("penalty"), Measure("l1_ratio"), Measure("deviance")
    rsquared, prsquared = Measure("rsquared"), Measure("prsquared")

    @property
    def path(self) -> DataFrame:
        """For each penalty that was tried: the mean held-out deviance, its error, and how many slopes are not 0."""
        (penalties, errors, spreads), slopes = self._fit.penalties.copy(), self._fit.slopes_by_penalty[1:]
        return table(
            {"penalty": penalties, "cv_deviance": errors, "cv_se": spreads, "nonzero": np.count_nonzero(slopes, axis=0)}
        )

    @property
    def path_params(self) -> DataFrame:
        """The slopes at each of those penalties."""
        index = pandas().Index(self._fit.penalties[0].copy(), name="penalty")
        return pandas().DataFrame(self._fit.slopes_by_penalty[1:].T.copy(), index, self._names[1:])

    def _withheld(self, *_: Any, **__: Any) -> NoReturn:
        raise MissingMemberError(self._fit.covariance.withheld)

    bse = pvalues = tvalues = property(_withheld)
    conf_int = cov_params = anova = test = vif = _withheld
