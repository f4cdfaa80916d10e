"""The mixed model's options, and the fit from either kind of estimate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np

from leastwise.contract.model import MODELS, Fitted, Model
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import learn
from leastwise.design.masking import Mask
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note, SeparationError, require_choice
from leastwise.formula import Formula, parse, term_label
from leastwise.models.generalised.binomial import FIRTH_ADVICE
from leastwise.models.generalised.by_family import ByFamily
from leastwise.models.generalised.glm import AMBIGUOUS_WEIGHTS
from leastwise.models.generalised.glm_fit import GlmFit
from leastwise.models.mixed.amounts_fit import LinearMixedFit
from leastwise.models.mixed.cells import sums_by_group
from leastwise.models.mixed.components import at_the_edge
from leastwise.models.mixed.estimate import Estimate, require_enough_groups
from leastwise.models.mixed.events_fit import GeneralisedMixedFit
from leastwise.models.mixed.kernels import Counts, Events, Kernel, SpreadCounts
from leastwise.models.mixed.quadrature import POINTS, Integrated
from leastwise.models.mixed.reml import Profiled
from leastwise.models.ols import Ols
from leastwise.numerics.doubledouble import rounded
from leastwise.sources import Source
from leastwise.uncertainty.satterthwaite import Satterthwaite
from leastwise.wording import significant

MixedFamily = Literal["gaussian", "binomial", "poisson", "negbin"]
_KERNELS: dict[str, type[Kernel]] = {"binomial": Events, "poisson": Counts, "negbin": SpreadCounts}
_BY_GROUPS = (
    "Its errors come from its random terms. For robust errors, give the group as cluster to a model without them."
)
_FEW_FOR_Z = 20  # Groups.
_SMALL_GROUPS = 10  # Trials for each effect, below which Laplace's approximation is biased.


@dataclass(frozen=True)
class Mixed(ByFamily):
    call, fit_type, takes = "mixed", LinearMixedFit, frozenset({"random"})
    refuses = dict.fromkeys(("cov", "lags", "cluster", "survey_weights"), _BY_GROUPS)
    advice = {
        "two values": 'Fit it with family="binomial".',
        "spread": "Give weights for the rows' precision, or transform the outcome.",
        "independence": "Add a random term for what the neighbours share, or time as a predictor.",
    }

    families = get_args(MixedFamily)

    reml: bool = True
    points: int | None = None

    @property
    def is_restricted(self) -> bool:
        return self.reml and self.family == "gaussian"

    @property
    def pooled(self) -> Model:
        """The model without random terms."""
        return self.ordinary.plain()

    def validate(self) -> None:
        require_choice("reml", self.reml, (True, False))
        if self.points is not None and self.family == "gaussian":
            raise LeastwiseError("The gaussian family's likelihood is exact, and takes no points. Drop it.")
        if self.points is not None and not (
            isinstance(self.points, int | np.integer) and 1 <= self.points <= POINTS[-1]
        ):
            raise LeastwiseError(f"points must be a whole number from 1 to {POINTS[-1]}, not {self.points!r}.")
        super().validate()

    def require_suitable(self, formula: Formula) -> None:
        super().require_suitable(formula)
        for term in formula.random:
            fixed = [
                own
                for own in formula.terms
                if len(own) == len(term.grouping)
                and all(v.kind == "factor" and v.columns[0] in term.grouping for v in own)
            ]
            if fixed and () in term.terms:
                raise LeastwiseError(
                    f"{term_label(fixed[0])} and {term} both give each group an intercept. Remove one."
                )
        if not formula.random:
            raise LeastwiseError(f'mixed needs a random term, as in "{formula.rewritten(more=["(1 | group)"])}".')

    def for_comparing(self, formula: Formula) -> Model:
        return self if formula.random else self.pooled

    def plain(self) -> Self:
        """By a likelihood that can be compared across fixed terms, and is quick."""
        return replace(self, reml=False, points=None if self.family == "gaussian" else 1)

    def simpler(self, text: str) -> str:
        return text if parse(text).random else f"Fit {text} with {self.pooled.name}."

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        learned = learn(source, formula, mask, also=sums_by_group)
        design, linear = learned.frame.design, Ols(weights=self.weights).solved(learned)
        require_enough_groups(design, learned.nobs)
        if not linear.dispersion > 0:
            raise LeastwiseError("The fixed terms fit the outcome exactly, which leaves no variance. Remove some.")
        weight = float(rounded(linear.gram.raw)[design.structure.one, design.structure.one])
        profiled = Profiled(linear.solution, learned.sums, linear.deviance, learned.nobs, weight, self.is_restricted)
        with profiled.arrangement.threads():
            found = profiled.estimate(learned.log_weights)
        variance, df = found.measures["sigma"] ** 2, linear.df_resid
        fit = LinearMixedFit.of(
            learned,
            [found.solution],
            self._notes(found),
            model=self,
            covariance=Satterthwaite("classical", df, variance, changes=found.slopes),
            gram=linear.gram,
            measures=_measures(
                found,
                linear,
                _fixed_variance(found.solution, linear.gram, learned.nobs),
                variance * learned.nobs / weight,
            ),
            random=vars(found.effects),
        )
        return fit, learned.frame

    def _notes(self, found: Estimate) -> Iterator[Note]:
        sentences, simpler = at_the_edge(found.solution.design, found.effects)
        if sentences:
            advice = f"The simpler model is {simpler}" + ("." if parse(simpler).random else f", by {self.pooled.name}.")
            yield Note(f"{' '.join(sentences)} {advice}")
        if found.is_flat:
            cause = "as when the fixed terms already tell the groups apart"
            yield Note(f"The data cannot determine some of the variances, {cause}. Remove a random term.", serious=True)

    def integrated(self, frame: ModelFrame, pooled: GlmFit, points: int | None) -> Estimate:
        deviance = Integrated(frame, pooled.solution, _KERNELS[self.family], pooled.measures.get("theta", math.inf))
        if (points or 1) > 1 and deviance.variances.count > 1:
            raise LeastwiseError("Quadrature takes one random effect. Drop points, for Laplace's approximation.")
        if isinstance(kernel := deviance.kernel, Counts):
            return deviance.estimate(points, -kernel.log_factorials())
        logs = kernel.log_likelihood(deviance.start, kernel.terms(deviance.start, 0), 0)
        return deviance.estimate(points, pooled.measures["llf"] - float(logs.sum()))


@dataclass(frozen=True)
class GeneralisedMixed(Mixed):
    fit_type: ClassVar[Any] = GeneralisedMixedFit
    refuses = Mixed.refuses | {"weights": AMBIGUOUS_WEIGHTS}

    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        try:
            pooled, frame = self.pooled.fit(formula, source, mask)
        except SeparationError as error:
            raise SeparationError(
                str(error).replace(FIRTH_ADVICE, "For finite estimates").replace(", or pass firth=True", "")
            ) from None
        assert isinstance(pooled, GlmFit)
        if pooled.measures.get("fractions"):
            raise LeastwiseError(
                f"The {self.family} family takes whole counts, and {formula.outcome.label} has others. "
                "For a rate, give the count and exposure."
            )
        require_enough_groups(frame.design, None)
        trials = pooled.measures.get("trials", pooled.nobs)
        if self.family == "binomial" and (most := max(own.size for own in frame.design.groupings)) >= trials:
            raise LeastwiseError(
                f"There are {most:,} groups of one trial each, which show no variance. Remove the term."
            )
        found = self.integrated(frame, pooled, self.points)

        def work(rows: Rows) -> Any:
            eta, shares = found.solution.predictor(rows) - rows.offset, rows.repeated(rows.ones)
            return np.array([eta @ shares, np.square(eta) @ shares])

        first, second = frame.reduce(work) / pooled.nobs
        noise = math.pi**2 / 3  # Of the logistic distribution; for counts, Nakagawa's log-normal approximation.
        if self.family != "binomial":
            noise = math.log1p(1 / pooled.measures["outcome_mean"] + 1 / found.measures.get("theta", math.inf))
        fit = GeneralisedMixedFit(
            **{name: getattr(pooled, name) for name in ("gram", "nobs", "dropped", "ranges")},
            model=replace(self, event=getattr(pooled.model, "event", None)),
            solutions=(found.solution,),
            covariance=Satterthwaite("classical", math.inf, 1.0),
            measures=_measures(found, pooled, (second - first**2) * pooled.nobs / (pooled.nobs - 1), noise),
            notes=(*(note for note in pooled.notes if note.code != "pooled"), *self._notes(found)),
            random=vars(found.effects),
            pooled=replace(pooled, notes=()),
            log_variance=found.slopes,
        )
        return replace(fit, notes=(*fit.notes, *self._doubts(fit, frame, trials))), frame

    def _doubts(self, fit: GeneralisedMixedFit, frame: ModelFrame, trials: float) -> Iterator[Note]:
        if fit.pooled.can_be_overdispersed:
            found = fit.dispersion_finding(frame.reduce(fit.pearson_sums, extra_width=fit.solution.rank))
            if found.verdict == "matters":
                yield Note(found.advice, True, found.name)
        if fit.measures.get("theta") == math.inf:
            yield Note(
                "Within groups the counts show no overdispersion, so theta is infinite and this is Poisson's fit."
            )
        fewest = min(zip((own.size for own in fit.design.groupings), fit.design.grouping_labels))
        if fewest[0] < _FEW_FOR_Z and fit.measures["group_variance"]:
            cause = "With only {} groups of {}, intervals".format(*fewest)
            yield Note(f"{cause} for the intercept, and for what varies between those groups, tend to be too narrow.")
        each = trials / max(modes[0].size for modes in fit.effects.modes)
        if self.family == "binomial" and fit.measures["points"] == 1 and not self.points and each < _SMALL_GROUPS:
            cause = f"Several random effects need Laplace's approximation, and with {significant(each)} trials for each"
            yield Note(f"{cause} it tends to understate the variances.")


def _fixed_variance(solution: Solution, gram: Gram, rows: int) -> float:
    """Of the fixed part over the rows, without any offset."""
    raw, one, weights = rounded(gram.raw), solution.design.structure.one, solution.design.to_raw(solution.point.dense)
    return float(
        max(weights @ raw @ weights - (raw[one] @ weights) ** 2 / raw[one, one], 0) / raw[one, one] * rows / (rows - 1)
    )


def _measures(found: Estimate, pooled: Any, fixed: float, noise: float) -> dict[str, float]:
    """The shares are those of Nakagawa, Johnson and Schielzeth (2017), J. Royal Society Interface 14."""
    m, between = found.measures, found.measures["group_variance"]
    count, whole = found.solution.column_rank + m["variance_parameters"], fixed + between + noise
    return m | {
        "deviance": -2 * m["llf"],
        "aic": 2 * count - 2 * m["llf"],
        "bic": math.log(pooled.nobs) * count - 2 * m["llf"],
        "df_model": pooled.measures["df_model"],
        "icc": between / (between + noise),
        "rsquared_marginal": fixed / whole,
        "rsquared_conditional": (fixed + between) / whole,
    }


def _chosen_by_family(options: dict[str, Any]) -> type[Model]:
    require_choice("For mixed, family", family := options.get("family", "gaussian"), get_args(MixedFamily))
    return Mixed if family == "gaussian" else GeneralisedMixed


MODELS["mixed"] = _chosen_by_family
