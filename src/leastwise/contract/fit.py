"""A fitted model: all that inference, checks and presentation may ask of one.

What only some models have is a capability. Asking for a missing one refuses, and never falls back on least squares.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from leastwise.contract.answers import Answer
from leastwise.contract.effect_scale import EffectScale
from leastwise.contract.model import Model
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import Learned
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.estimates import Estimates
from leastwise.engine.links import Link
from leastwise.engine.observed import Observed
from leastwise.engine.rank import aliasing_notes
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Expression, Term
from leastwise.numerics.doubledouble import Array, rounded
from leastwise.sources import Source
from leastwise.uncertainty.covariance import Covariance
from leastwise.uncertainty.sandwich import Sandwich
from leastwise.wording import listed, provided

Capability = Literal["tests", "leverage", "sums of squares", "intervals for a new row"]
OutcomeKind = Literal["amount", "event", "category"]
Scale = Literal["formula", "original", "mean"]
NameOf: TypeAlias = Callable[[Expression], str]


class Parameters(NamedTuple):
    """Parameters of one kind, such as slopes or thresholds."""

    heading: str  # Blank if it needs none.
    names: Sequence[str]
    estimates: Estimates
    terms: Mapping[Term, range]  # Where each term's lie. Empty for parameters that belong to no term.
    prefix: str = ""  # What tells its names from those of other parameters.

    @property
    def full_names(self) -> Sequence[str]:
        return [self.prefix + name for name in self.names] if self.prefix else self.names


@dataclass(frozen=True, kw_only=True)
class Fit(ABC):
    """A subclass adds its state as fields, which are saved with it."""

    capabilities: ClassVar[frozenset[Capability]]
    outcome_kind: ClassVar[OutcomeKind]
    checks_overlap: ClassVar[bool] = True  # Whether the check of collinearity suits it.
    tells_shares: ClassVar[bool] = True  # Whether it has a deviance for variables to explain shares of.
    starts_from_least_squares: ClassVar[bool] = True  # If not, `refitted` is given this fit's own solution.

    model: Model
    solutions: tuple[Solution, ...]  # One for each linear predictor.
    covariance: Covariance
    gram: Gram  # Of the columns.
    nobs: int
    dropped: int
    measures: Mapping[str, float]
    ranges: Mapping[str, tuple[float, float]]
    notes: tuple[Note, ...]
    part: int = field(default=0, metadata={"saved": False})  # The predictor that checks and sentences are about.

    @classmethod
    def of(cls, learned: Learned, solutions: Sequence[Solution], notes: Iterable[Note] = (), **own: Any) -> Self:
        """With the rows' counts, ranges and notes filled in."""
        notes = (*learned.notes, *aliasing_notes(solutions[0]), *notes)
        counts: dict[str, Any] = {"nobs": learned.nobs, "dropped": learned.dropped, "ranges": learned.ranges}
        return cls(solutions=tuple(solutions), notes=notes, **counts, **own)

    def with_errors(self, frame: ModelFrame, sandwich: Sandwich) -> Self:
        if sandwich.is_classical or self.df_resid <= 0 or not self.scatter:
            return self
        covariance, notes = sandwich.estimate(self, frame)
        if (penalty := self.solution.penalty) is not None:  # What smoothing may have flattened is an error too.
            bias = self.solution.root.T @ penalty @ self.solution.root * self.design.formula.dependence
            covariance = replace(covariance, directions=covariance.directions + self.scatter * bias)
        return replace(self, covariance=covariance, notes=(*self.notes, *notes))

    def can(self, capability: Capability) -> bool:
        return capability in self.capabilities and (capability != "leverage" or self.solution.groups.unseen is None)

    def require(self, capability: Capability, what: str) -> None:
        if not self.can(capability):
            raise LeastwiseError(f"{what} needs {capability}, which this fit by {self.model.name} does not have.")

    # The parameters.

    @property
    def solution(self) -> Solution:
        return self.solutions[self.part]

    @property
    def parts(self) -> list[Self]:
        """This fit as seen through each of its linear predictors."""
        return [self if part == self.part else replace(self, part=part) for part in range(len(self.solutions))]

    @property
    def design(self) -> Design:
        return self.solution.design

    @cached_property
    def coefficients(self) -> Estimates:
        """Those of `solution`, in the order of `design.names`."""
        return self.solution.coefficients()

    @property
    def parameters(self) -> list[Parameters]:
        """All the parameters, as they are reported."""
        return [Parameters("", self.design.names, self.coefficients, self.design.terms)]

    @property
    def slopes(self) -> list[Parameters]:
        """The parameters that belong to terms: one set for each linear predictor."""
        return self.parameters[: len(self.solutions)]

    @property
    def data_alone(self) -> Fit:
        """This fit, without any priors."""
        return self

    @property
    def for_average_group(self) -> Fit:
        """This fit, predicting for no group in particular."""
        return replace(self, solutions=tuple(own.at_average_group() for own in self.solutions))

    @property
    def ranking(self) -> list[str] | None:
        """The predictors, the weightiest first, if what leaving each out costs cannot say."""
        return None

    @property
    def clusters(self) -> tuple[str, ...]:
        """The columns within whose groups the errors allow for dependence."""
        return self.model.clusters

    @property
    def df_resid(self) -> float:
        return self.nobs - self.solution.freedom

    @property
    def spans_constant(self) -> bool:
        return self.data_alone.measures["df_model"] < self.solution.freedom - 0.5

    def directions_of(self, columns: list[int]) -> Array:
        """Directions by something: the moves of the parameters that change only these working columns."""
        kept = self.solution.kept
        return np.linalg.solve(self.solution.root[kept], np.eye(len(kept))[kept][:, columns])

    # The likelihood.

    @property
    def estimates_dispersion(self) -> bool:
        """Then tests are by F, and otherwise by chi-square."""
        return False

    @property
    def tests_by_wald(self) -> bool:
        """Whether terms are tested by their covariance, rather than by the deviance that they remove."""
        return self.covariance.robust or self.solution.penalty is not None

    @property
    def dispersion(self) -> float:
        """What the model takes as the variance of a Pearson residual."""
        return 1.0

    @property
    def scatter(self) -> float:
        """The same, as the data show it."""
        return self.dispersion

    @property
    def deviance(self) -> float:
        return self.measures["deviance"]

    @property
    def residual_squares(self) -> float:
        """What an estimated dispersion is the mean of."""
        return self.deviance

    @property
    def null_deviance(self) -> float:
        return self.measures["null_deviance"]

    @property
    def likelihood(self) -> tuple[object, ...]:
        """Fits can be compared if this is the same. It starts with a word for the kind."""
        return (self.model.name,)

    def comparable_with(self, others: Sequence[Fit]) -> tuple[Model, str] | None:
        """If its likelihood cannot be set against theirs: a model whose likelihood can, and a note that says why."""
        return None

    @property
    def uncounted_parameters(self) -> int:
        """Those that its AIC and BIC leave out, by custom."""
        return 0

    def own_test(self, smaller: Fit) -> tuple[float, float] | None:
        """The statistic and p-value against a fit whose terms are nested in these, if the usual test does not serve."""
        return None

    def gain_over(self, smaller: Fit) -> float:
        """The chi-square statistic against a fit of fewer terms. NaN if that one is no special case of this."""
        return max(smaller.deviance - self.deviance, 0) / (self.dispersion or np.nan)

    @abstractmethod
    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        """How far the deviance rises under testable `hypotheses`, in each predictor.

        `smaller` is `solution`; or that without its groups, whose residual sum of squares is then `rss`.
        """

    @abstractmethod
    def refitted(self, frame: ModelFrame, linear: Solution) -> tuple[Fit, str]:
        """For predicting only: the fit to some of the rows, given least squares on them. And any remark on how."""

    # The rows.

    @abstractmethod
    def observe(self, rows: Rows, leverages: bool = False) -> Observed:
        """Under `solution`."""

    @property
    def has_one_score(self) -> bool:
        """Whether `observe` says all there is of a row's pull on the parameters."""
        return True

    def scores(self, rows: Rows) -> Array:
        """Directions by rows: the slope of each row's log-likelihood."""
        seen = self.observe(rows, leverages=True)
        return np.asarray(seen.gradient * seen.score)

    def row_deviances(self, rows: Rows, predictor: Array) -> Array:
        """At a weight of 1. The measures of influence need them."""
        raise LeastwiseError(f"A fit by {self.model.name} has no measures of influence.")

    def surprise(self, rows: Rows, seen: Observed) -> Array | None:
        """The chance of an outcome as far out, under a fit without the row. None if Student's t gives it."""
        return None

    @property
    def typical_leverage(self) -> float:
        """A floor under the largest leverage at weight 1, which spares most predictions a pass over the rows."""
        one = self.design.structure.one
        return self.solution.rank / float(rounded(self.gram.raw)[one, one])

    # Predictions.

    @abstractmethod
    def answers(self, scale: Scale = "formula") -> dict[str, Answer]:
        """What is predicted for each outcome, under a blank name if there is only one."""

    def predictions(self, rows: Rows, scale: Scale = "formula") -> dict[str, Array]:
        return {outcome: answer(rows) for outcome, answer in self.answers(scale).items()}

    def predictor(self, rows: Rows) -> Array:
        """The linear predictor that gives `predictions`, less the outcome's centre."""
        return self.solution.predictor(rows)

    def intervals(self, rows: Rows, answer: Answer, alpha: float) -> dict[str, Array]:
        """Of predictions. They are carried across from the link's scale, so that their ends are possible."""
        covariance, linked = self.covariance, answer.linked(rows)
        lower, upper = answer.link.carried(*covariance.interval(linked, alpha))
        if answer.bounded:
            lower, upper = lower.clip(*answer.bounded.reach), upper.clip(*answer.bounded.reach)
        found = {"se": covariance.se(linked) * np.abs(answer.link.respond(linked.known)[1])}
        found |= {"ci_lower": lower, "ci_upper": upper}
        if self.can("intervals for a new row"):
            found["pi_lower"], found["pi_upper"] = self.new_row_interval(rows, linked, alpha, answer.link.unsmeared)
        return found

    def with_smear(self, frame: ModelFrame) -> Self:
        """With what the scale "mean" needs, if it has that."""
        return self

    def coded_outcome(self, source: Source) -> bool | Array:
        """For other rows, as `Encoder` takes it."""
        return True

    @property
    def share_below(self) -> float | None:
        """If it predicts a quantile, which."""
        return None

    @property
    def transform(self) -> str | None:
        """The log or root around the outcome, if the scale "original" undoes it."""
        return None

    @property
    def natural_scale(self) -> Scale:
        """The outcome's own units, where they can be had."""
        return "original" if self.transform else "formula"

    @property
    def untransformed(self) -> Expression:
        outcome = self.design.formula.outcome.expression
        return outcome.operands[0] if self.transform else outcome

    @property
    def new_row_columns(self) -> tuple[str, ...]:
        """The columns besides the formula's on which the spread of a new row depends."""
        return ()

    def new_row_interval(self, rows: Rows, linked: Estimates, alpha: float, link: Link) -> tuple[Array, Array]:
        """Around `Answer.linked`, on the scale of the answer whose link this is."""
        raise LeastwiseError(f"A fit by {self.model.name} has no intervals for a new row.")

    # Checks.

    @property
    @abstractmethod
    def checks(self) -> tuple[str, ...]:
        """The names of those that suit it, apart from collinearity. `own_findings` gives any that are not generic."""

    def own_findings(self, residuals: Any) -> Iterable[Any]:
        """`Finding`s, from the `Residuals` of a sample."""
        return ()

    # Words.

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def effect_scale(self) -> EffectScale: ...

    def told_outcome(self, name: NameOf = str) -> str:
        """What a sentence on `solution` is about, where that is not simply the outcome, as in "low = 1"."""
        return ""

    @property
    def told_chance(self) -> tuple[str, Answer] | None:
        """A probability to give beside a ratio, and what it is of if that needs saying."""
        return None

    @property
    def held_equal(self) -> str:
        """What else a coefficient's comparison holds equal, as in "within the same firm"."""
        return provided(self.design.absorbs, f"within the same {listed(self.design.grouping_labels, 4)}")

    @property
    def doubt_on_bands(self) -> str:
        """Why the intervals of predictions cannot be trusted, for a plot's title."""
        return ""

    @property
    def caveat(self) -> str:
        return (
            "Association is not causation: unless the predictors were assigned at random, "
            "something left out of the model may lie behind these results."
        )

    def quantity(self, scale: Scale) -> str:
        """What a prediction is a prediction of."""
        undone = self.transform and scale != "formula"
        what = self.effect_scale.summary or ("median" if undone else "mean")
        what = "mean" if scale == "mean" else what
        return f"{what} {self.untransformed if undone else self.design.formula.outcome.label}"

    @property
    def particulars(self) -> dict[str, Any]:
        """What a program must know to read the coefficients, such as the event."""
        return {}

    def setting(self) -> Iterator[str]:
        """Sentences for the top of the summary."""
        return iter(())

    @abstractmethod
    def measure_lines(self, unit: str) -> Iterator[str]:
        """For the foot of the summary. `unit` is the outcome's."""

    @abstractmethod
    def quality(self, subject: Any) -> Iterator[str]:
        """Sentences on how well it fits, for a `Subject`."""

    @abstractmethod
    def method(self) -> str:
        """Completes "The model was fitted by"."""

    def method_details(self) -> Iterator[str]:
        return iter(())

    def remarks(self) -> Iterator[str]:
        """Each completes "Model 1", under a table of several."""
        return iter(())

    def beside(self, at: int) -> dict[str, tuple[float, float]]:
        """Figures to show before a coefficient, by heading: a value and its spread."""
        return {}

    @property
    def table_note(self) -> str:
        """What its coefficients are, under a table of several models."""
        return ""

    @property
    def own_plots(self) -> Mapping[str, Callable[[Any], Any]]:
        """Each takes a `Subject`, and gives a `Picture`."""
        return {}
