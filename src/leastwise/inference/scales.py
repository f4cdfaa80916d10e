"""The scale on which an answer is given: the formula's, or a transformed outcome's own units."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leastwise.errors import LeastwiseError, require_choice
from leastwise.formula import Expression
from leastwise.models.families import GAUSSIAN, Family
from leastwise.models.fit import Fit
from leastwise.numerics.doubledouble import Array
from leastwise.wording import provided

LOG_RATES = {"log": 1.0, "log1p": 1.0, "log2": math.log(2), "log10": math.log(10)}


@dataclass(frozen=True)
class _Undo:
    """Undoes a log or a square root. It keeps the order of values, so it carries a median, not a mean, across."""

    kind: str

    def respond(self, eta: Array) -> tuple[Array, Array]:
        if self.kind == "sqrt":
            root = np.maximum(eta, 0)
            return root * root, 2 * root
        with np.errstate(over="ignore"):
            value = np.exp(eta * LOG_RATES[self.kind])
        return value - (self.kind == "log1p"), value * LOG_RATES[self.kind]

    def curvature(self, mean: Array) -> Array:
        return np.maximum(mean, 1e-300) ** -0.5 if self.kind == "sqrt" else np.full(len(mean), LOG_RATES[self.kind])


def can_undo(outcome: Expression) -> bool:
    return outcome.kind in (*LOG_RATES, "sqrt")


def untransformed(fit: Fit) -> Expression:
    """The outcome with any log or square root undone."""
    outcome = fit.design.formula.outcome.expression
    return outcome.operands[0] if can_undo(outcome) else outcome


def natural_scale(fit: Fit) -> str:
    """The outcome's own units, where they can be had."""
    return "original" if can_undo(fit.design.formula.outcome.expression) else "formula"


def response(fit: Fit, scale: str) -> Family:
    """What turns a linear predictor into an answer on `scale`."""
    require_choice("scale", scale, ("formula", "original"))
    outcome = fit.design.formula.outcome
    if scale == "formula" or outcome.expression.kind == "column" or fit.binary:
        return fit.family
    if not can_undo(outcome.expression):
        raise LeastwiseError(f'scale="original" undoes a log or a square root, and cannot undo {outcome.label}.')
    undo = _Undo(outcome.expression.kind)
    return Family("median", undo.respond, undo.curvature, GAUSSIAN.deviance)


def event(fit: Fit, name: Callable[[Expression], str] = str) -> str:
    """What a logistic model gives the probability of."""
    outcome = fit.design.formula.outcome.expression
    return name(outcome) + provided(not outcome.operands, f" = {fit.options.event}")


def quantity(fit: Fit, scale: str) -> str:
    """What a prediction on `scale` is a prediction of."""
    if fit.binary:
        return f"probability that {event(fit)}"
    if response(fit, scale).name == "median":
        return f"median {untransformed(fit)}"
    return f"mean {fit.design.formula.outcome.label}"
