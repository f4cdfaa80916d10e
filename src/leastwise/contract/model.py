"""A model as it was asked for: its options, the columns that it needs, and how it is fitted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.design.messy import Wishes
from leastwise.errors import LeastwiseError, require_choice
from leastwise.formula import Formula
from leastwise.sources import Need, Source
from leastwise.uncertainty.sandwich import CovName, Sandwich
from leastwise.wording import listed, suggestion

if TYPE_CHECKING:
    from leastwise.contract.fit import Fit

Fitted: TypeAlias = tuple["Fit", ModelFrame]

# By the call's name: which class its options mean. Those that served only to choose it are taken out.
MODELS: dict[str, Callable[[dict[str, Any]], type[Model]]] = {}


@dataclass(frozen=True)
class Model(ABC):
    """A subclass adds its options as fields. With `name=`, it is registered for loading and for the command."""

    call: ClassVar[str]
    fit_type: ClassVar[type[Fit]]
    refuses: ClassVar[Mapping[str, str]] = {}  # Options that have no meaning for it, and what to do instead.
    takes: ClassVar[frozenset[str]] = frozenset()  # Which of the formula's `_PARTS`.
    advice: ClassVar[Mapping[str, str]] = {}  # By check: what to say in place of a fix that it cannot take.

    weights: str | None = None
    freq_weights: str | None = None
    survey_weights: str | None = None
    cov: CovName | None = None
    lags: int | None = None
    cluster: str | Sequence[str] | None = None
    gaps: Literal["drop", "fill"] = "drop"
    rare: int | None = None
    reference: Any = None  # A level for each of some factors.

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            cls.call, MODELS[name] = name, lambda _: cls

    @property
    def name(self) -> str:
        return self.call

    @abstractmethod
    def fit(self, formula: Formula, source: Source, mask: Mask) -> Fitted:
        """The rows' weights are those of `mask`, which a sample may have changed."""

    def validate(self) -> None:
        """Refuse options that cannot go together."""
        for option, name in self.named_columns.items():
            if not (isinstance(name, str) and name):
                raise LeastwiseError(
                    f"{option} takes the name of one column, not a {type(name).__name__}. Add it to the data."
                )
        require_choice("cov", self.cov or "classical", get_args(CovName))
        if isinstance(self.cluster, list | tuple) and not 0 < len({*self.cluster}) == len(self.cluster) <= 2:
            raise LeastwiseError('cluster takes one column, or two different ones, as in cluster=["state", "year"].')
        if self.cov in ("CR1", "CR2") and not self.cluster:
            raise LeastwiseError(f"cov={self.cov!r} is for clusters. Name their column in cluster.")
        if self.survey_weights and len(self.clusters) > 1:
            raise LeastwiseError("With survey_weights, cluster is the sampling unit. Give one column.")
        if self.cluster and self.cov not in (None, "classical", "CR1", "CR2"):
            raise LeastwiseError(f"cluster and cov={self.cov!r} each choose the standard errors. Give one of them.")
        if self.survey_weights and (
            others := [name for name in ("weights", "freq_weights", "cov") if vars(self)[name]]
        ):
            raise LeastwiseError(
                f"survey_weights set both the weights and the standard errors, so {others[0]} cannot go with them. "
                "Drop it; for sampling units, give cluster."
            )
        if self.freq_weights and self.cov == "HAC":
            raise LeastwiseError('Rows that freq_weights count have no order for cov="HAC" to use. Try cov="HC3".')
        if self.lags is not None:
            if self.cov != "HAC":
                raise LeastwiseError('lags belongs to Newey-West standard errors. Add cov="HAC", or drop lags.')
            if isinstance(self.lags, bool) or not isinstance(self.lags, int | np.integer) or self.lags < 0:
                raise LeastwiseError(f"lags must be a whole number, 0 or more, not {self.lags!r}.")

    @property
    def wishes(self) -> Wishes:
        """For mending the table. Refuses options that say nothing clear."""
        require_choice("gaps", self.gaps, ("drop", "fill"))
        if self.rare is not None and (
            isinstance(self.rare, bool) or not isinstance(self.rare, int | np.integer) or self.rare < 1
        ):
            raise LeastwiseError(f"rare is the fewest rows for a level, such as 20, not {self.rare!r}.")
        if not isinstance(references := self.references, Mapping):
            raise LeastwiseError('reference gives a level for each factor, as in reference={"species": "Gentoo"}.')
        return Wishes(self.gaps == "fill", int(self.rare or 0), references)

    @property
    def references(self) -> Any:
        return {} if self.reference is None else self.reference

    @property
    def named_columns(self) -> dict[str, str]:
        """The options that name a column."""
        names = ("weights", "freq_weights", "survey_weights")
        given = {option: vars(self)[option] for option in names if vars(self)[option] is not None}
        return given | dict(zip(("cluster", "The second cluster"), self.clusters))

    @property
    def clusters(self) -> tuple[str, ...]:
        several = isinstance(self.cluster, list | tuple)
        return tuple(self.cluster or ()) if several or self.cluster is None else (self.cluster,)  # type: ignore[return-value]

    def require_suitable(self, formula: Formula) -> None:
        """Refuse the parts of a formula that are another model's."""
        for part, (what, way_out) in _PARTS.items():
            if getattr(formula, part) and part not in self.takes:
                raise LeastwiseError(f"{self.name} takes no {what}. {way_out(self, formula)}")

    def for_comparing(self, formula: Formula) -> Model:
        """The model for one of several formulas, which may lack what this one is about."""
        return self

    @property
    def with_random_terms(self) -> dict[str, Any] | None:
        """The options of its mixed model, if it has one."""
        return None

    def prepared(self, formula: Formula) -> Formula:
        """The formula with anything that an option adds to it. Refuses one that the model cannot take."""
        if formula.outcome.trials:
            raise LeastwiseError(f"{formula.outcome.label} counts successes and failures. Fit it with logit.")
        if formula.outcome.equals:
            raise LeastwiseError(f"{formula.outcome.label} is an event. Fit it with logit.")
        return formula

    def mask(self, formula: Formula) -> Mask:
        weights = self.weights or self.survey_weights
        return Mask(weights, float(bool(self.survey_weights)), self.freq_weights, formula.outcome.trials, self.clusters)

    @property
    def counting(self) -> str:
        """What the weights are, for a reader. Blank if there are none."""
        kinds = {"weighted by": self.weights, "counted by": self.freq_weights, "survey weights": self.survey_weights}
        return ", ".join(f"{kind} {column}" for kind, column in kinds.items() if column)

    def outcome_needs(self, formula: Formula) -> Iterable[Need]:
        return (Need(name, "number") for name in formula.outcome.columns)

    def sandwich(self, default: CovName = "classical") -> Sandwich:
        survey = bool(self.survey_weights) and self.cov is None
        return Sandwich(self.cov or default, self.lags, self.clusters, survey)

    def plain(self) -> Self:
        """With classical errors, for a trial fit that needs no others."""
        return replace(self, cov="classical", lags=None, cluster=None)

    def unpenalised(self) -> Self | None:
        """The same model without its penalty, if it has one."""
        return None

    @property
    def options(self) -> dict[str, Any]:
        """What the call of `name` must be given to make this model again."""
        default = type(self)()
        return {name: value for name, value in vars(self).items() if value != vars(default)[name]}

    def stated(self, formula: Formula) -> dict[str, Any]:
        """`options` as a user would give them."""
        return self.options


def _as_mixed(model: Model, formula: Formula) -> str:
    if (options := model.with_random_terms) is None:
        return "They are for mixed, whose outcome is an amount, an event or a count. Or give the group as cluster."
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    return f"Write lw.mixed({formula.text!r}, data{keywords})."


_PARTS: dict[str, tuple[str, Callable[[Model, Formula], str]]] = {
    "random": ("random terms", _as_mixed),
    "instrumented": ("instruments", lambda _, formula: f"For a linear model, write lw.iv({formula.text!r}, data)."),
    "smooths": ("s()", lambda *_: "That is for ols and the generalised models. Write a spline, such as ns(x, 4)."),
    "absorbed": ("absorbed factors", lambda *_: "Write them as terms, with C(); or for a random term, as (1 | group)."),
}


def create(name: str, options: Mapping[str, Any]) -> Model:
    """The model that a call names. An option of None counts as not given."""
    require_choice("model", name, list(MODELS))
    given = {option: value for option, value in options.items() if value is not None}
    kind = MODELS[name](given)
    if given.get("cov") == "classical" and "cov" in kind.refuses:
        del given["cov"]
    for option in given:
        if option in kind.refuses:
            raise LeastwiseError(f"{name} takes no {option}. {kind.refuses[option]}")
        if option not in _options_of(kind):
            raise _stray(name, option, kind)
    model = kind(**given)
    model.validate()
    return model


def _options_of(kind: type[Model]) -> list[str]:
    return [field.name for field in fields(kind) if field.name not in kind.refuses]


def _stray(name: str, option: str, kind: type[Model]) -> LeastwiseError:
    if not (others := [other for other, choose in MODELS.items() if option in _options_of(choose({}))]):
        return LeastwiseError(f"{name} has no option {option}. {suggestion(option, _options_of(kind), 'options')}")
    return LeastwiseError(f"{option} goes with {listed(others, 6, 'or')} (--model {others[0]}), not with this {name}.")
