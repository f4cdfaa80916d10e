"""Tests and posterior probabilities of linear statements that are written as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.errors import LeastwiseError, warn
from leastwise.formula import parse_statements
from leastwise.models.covariance import joint_p
from leastwise.models.estimates import Estimates
from leastwise.models.fit import Fit
from leastwise.models.posterior import Posterior
from leastwise.wording import printable, provided

UNTESTABLE = "has no p-value: it involves what cannot be estimated, repeats itself, or has a singular covariance."


@dataclass(frozen=True)
class WaldTest:
    """A joint test. `statistic` is F, or chi-square for a logistic model."""

    hypotheses: tuple[str, ...]
    statistic: float
    p: float
    df: int
    df_resid: float
    distribution: str

    def __str__(self) -> str:
        f_distribution = f"F({self.df}, {self.df_resid:.0f})"
        name = f_distribution if self.distribution == "F" else f"{self.distribution}({self.df})"
        text = f"{', '.join(self.hypotheses)}: {name} = {self.statistic:.4g}, p = {self.p:.3g}"
        clustered = self.distribution != "F" and self.df_resid < math.inf
        return printable(text) + provided(clustered, f" (from {f_distribution}, for the clusters)")


def _stated(fit: Fit, texts: Sequence[str]) -> tuple[Estimates, list[str]]:
    """The left side less the right of each statement, and its relation."""
    statements = [statement for text in texts for statement in parse_statements(text, fit.design.names)]
    if not statements:
        raise LeastwiseError('Give a hypothesis, such as "x1 = 2 * x2".')
    used = list(dict.fromkeys(at for statement in statements for at in statement.weights))
    weights = np.array([[statement.weights.get(at, 0.0) for at in used] for statement in statements])
    involved = fit.coefficients[used]
    estimates = involved.combined(weights)
    value = estimates.value + [statement.constant for statement in statements]
    drift = 2.0 * (weights[:, ~involved.estimable] != 0)
    return replace(estimates, value=value, drift=drift), [statement.relation for statement in statements]


def wald_test(fit: Fit, texts: Sequence[str]) -> WaldTest:
    estimates, relations = _stated(fit, texts)
    if set(relations) != {"="}:
        raise LeastwiseError("test takes equalities. Write = in place of < or >.")
    size, df = fit.covariance.wald(estimates), len(estimates)
    if math.isnan(size):
        warn(f"The test {UNTESTABLE}")
    statistic, distribution = (size, "chi-square") if fit.binary else (size / df, "F")
    return WaldTest(tuple(texts), statistic, joint_p(size, df, fit.covariance.df), df, fit.covariance.df, distribution)


def probability(fit: Fit, posterior: Posterior, text: str) -> float:
    estimates, relations = _stated(fit, [text])
    if "=" in relations:
        raise LeastwiseError('An exact value has probability zero. Write an inequality, such as "x > 0".')
    positive = estimates.scaled(np.array([1.0 if relation == ">" else -1.0 for relation in relations]))
    is_range = len(positive) == 2 and np.allclose(positive.loading[0], -positive.loading[1], rtol=1e-12, atol=0)
    if len(positive) > 1 and not is_range:
        raise LeastwiseError(
            'probability takes one inequality, or a range such as "0 < x < 1". For more, count among draws().'
        )
    return float(np.maximum(posterior.above_zero(positive).sum() - is_range, 0))
