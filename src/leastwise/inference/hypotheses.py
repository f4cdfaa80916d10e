"""Tests and posterior probabilities of linear statements that are written as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.engine.estimates import Estimates
from leastwise.errors import LeastwiseError, warn
from leastwise.formula import parse_statements
from leastwise.uncertainty.covariance import joint_p
from leastwise.wording import df_text, printable, provided

UNTESTABLE = "has no p-value: it involves what cannot be estimated, repeats itself, or has a singular covariance."


@dataclass(frozen=True)
class WaldTest:
    """A joint test. `statistic` is F, or chi-square for a model whose dispersion is fixed."""

    hypotheses: tuple[str, ...]
    statistic: float
    p: float
    df: int
    df_resid: float
    distribution: str
    basis: str = field(default="clusters", repr=False)
    # For a single hypothesis. They are NaN for several.
    estimate: float = math.nan
    ci_lower: float = math.nan
    ci_upper: float = math.nan

    def __str__(self) -> str:
        f_distribution = f"F({self.df}, {df_text(self.df_resid)})"
        name = f_distribution if self.distribution == "F" else f"{self.distribution}({self.df})"
        text = f"{', '.join(self.hypotheses)}: {name} = {self.statistic:.4g}, p = {self.p:.3g}"
        robust = self.distribution != "F" and self.df_resid < math.inf
        return printable(text) + provided(robust, f" (from {f_distribution}, for the {self.basis})")


def all_parameters(fit: Fit) -> tuple[Sequence[str], Estimates]:
    if len(kinds := fit.parameters) == 1:
        return kinds[0].full_names, kinds[0].estimates
    return [name for kind in kinds for name in kind.full_names], Estimates.stacked([kind.estimates for kind in kinds])


def _stated(fit: Fit, texts: Sequence[str]) -> tuple[Estimates, list[str]]:
    """The left side less the right of each statement, and its relation."""
    names, every = all_parameters(fit)
    statements = [statement for text in texts for statement in parse_statements(text, names)]
    if not statements:
        raise LeastwiseError('Give a hypothesis, such as "x1 = 2 * x2".')
    used = list(dict.fromkeys(at for statement in statements for at in statement.weights))
    weights = np.array([[statement.weights.get(at, 0.0) for at in used] for statement in statements])
    involved = every[used]
    estimates = involved.combined(weights)
    value = estimates.value + [statement.constant for statement in statements]
    null = 2.0 * (weights[:, ~involved.estimable] != 0)
    return replace(estimates, value=value, null=null), [statement.relation for statement in statements]


def wald_test(fit: Fit, texts: Sequence[str], alpha: float = 0.05) -> WaldTest:
    estimates, relations = _stated(fit, texts)
    if set(relations) != {"="}:
        raise LeastwiseError("test takes equalities. Write = in place of < or >.")
    size, df, df_resid = fit.covariance.test(estimates)
    if math.isnan(size):
        warn(f"The test {UNTESTABLE}")
    statistic, distribution = (size / df, "F") if fit.estimates_dispersion else (size, "chi-square")
    basis = "clusters" if fit.model.cluster else "robust errors"
    single = [float(own[0]) for own in (estimates.known, *fit.covariance.interval(estimates, alpha))] * (df == 1)
    return WaldTest(tuple(texts), statistic, joint_p(size, df, df_resid), df, df_resid, distribution, basis, *single)


def probability(fit: Fit, text: str) -> float:
    estimates, relations = _stated(fit, [text])
    if "=" in relations:
        raise LeastwiseError('An exact value has probability zero. Write an inequality, such as "x > 0".')
    positive = estimates.scaled(np.array([1.0 if relation == ">" else -1.0 for relation in relations]))
    is_range = len(positive) == 2 and np.allclose(positive.gradient[0], -positive.gradient[1], rtol=1e-12, atol=0)
    if len(positive) > 1 and not is_range:
        raise LeastwiseError(
            'probability takes one inequality, or a range such as "0 < x < 1". For more, count among draws().'
        )
    return float(np.maximum(fit.covariance.above_zero(positive).sum() - is_range, 0))
