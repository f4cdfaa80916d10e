"""A model whose `family` option says which other model reads its outcome, and has the words for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, cast

from leastwise.contract.answers import Answer
from leastwise.contract.effect_scale import EffectScale
from leastwise.contract.fit import Fit, NameOf, OutcomeKind, Scale
from leastwise.contract.model import Model
from leastwise.contract.single import SingleFit
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.engine.families import Family
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, require_choice
from leastwise.formula import Formula
from leastwise.models.generalised.glm import FAMILIES
from leastwise.models.ols import Ols
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Source
from leastwise.sources.columns import Need


@dataclass(frozen=True)
class ByFamily(Model):
    families: ClassVar[tuple[str, ...]] = ("gaussian", "binomial", "poisson")

    family: str = "gaussian"
    event: str | None = None
    trials: str | None = None
    exposure: str | None = None

    @property
    def ordinary(self) -> Model:
        """The family's own model."""
        kind = Ols if self.family == "gaussian" else FAMILIES[self.family]
        own = {field.name for field in fields(kind)}
        for name in ("event", "trials", "exposure"):
            if vars(self)[name] is not None and name not in own:
                raise LeastwiseError(f"The {self.family} family takes no {name}. Drop it, or choose another family.")
        if self.weights and "weights" in kind.refuses:
            raise LeastwiseError(f"The {self.family} family takes no weights. {kind.refuses['weights']}")
        return kind(**{name: value for name, value in vars(self).items() if name in own})

    def validate(self) -> None:
        require_choice(f"For {self.name}, family", self.family, self.families)
        self.ordinary.validate()

    @property
    def named_columns(self) -> dict[str, str]:
        return self.ordinary.named_columns

    def prepared(self, formula: Formula) -> Formula:
        return self.ordinary.prepared(formula)

    def mask(self, formula: Formula) -> Mask:
        return self.ordinary.mask(formula)

    def outcome_needs(self, formula: Formula) -> Iterable[Need]:
        return self.ordinary.outcome_needs(formula)

    def stated(self, formula: Formula) -> dict[str, Any]:
        implied = {*self.ordinary.options} - {*self.ordinary.stated(formula)}
        return {name: value for name, value in self.options.items() if name not in implied}


@dataclass(frozen=True, kw_only=True)
class FamilyFit(SingleFit):
    """Its `measures` must hold those that the family's words need, such as the count of events."""

    model: ByFamily

    @cached_property
    def ordinary(self) -> SingleFit:
        """These estimates, as a fit of the family's own model."""
        model, shared = self.model.ordinary, {own.name: getattr(self, own.name) for own in fields(Fit)}
        shared["model"] = model
        return cast(SingleFit, model.fit_type(**shared))

    @property
    def ordinary_title(self) -> str:
        """To go after another word."""
        return self.ordinary.title if self.model.family == "poisson" else self.ordinary.title.lower()

    @property
    def outcome_kind(self) -> OutcomeKind:  # type: ignore[override]
        return self.ordinary.outcome_kind

    @property
    def family(self) -> Family:
        return self.ordinary.family

    @property
    def effect_scale(self) -> EffectScale:
        return self.ordinary.effect_scale

    def coded_outcome(self, source: Source) -> bool | Array:
        return self.ordinary.coded_outcome(source)

    def told_outcome(self, name: NameOf = str) -> str:
        return self.ordinary.told_outcome(name)

    @property
    def told_chance(self) -> tuple[str, Answer] | None:
        return self.ordinary.told_chance and ("", self.answers()[""])

    def quantity(self, scale: Scale) -> str:
        return self.ordinary.quantity(scale)

    @property
    def particulars(self) -> dict[str, Any]:
        return {"family": self.model.family} | self.ordinary.particulars

    def setting(self) -> Iterator[str]:
        return self.ordinary.setting()

    @property
    def table_note(self) -> str:
        return self.ordinary.table_note

    def loss_from(self, frame: Callable[[], ModelFrame], smaller: Solution, hypotheses: Array, rss: float) -> float:
        return math.nan
