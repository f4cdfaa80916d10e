"""Compare models on the same rows and the same scale, or refuse."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.contract.fitting import fit_source
from leastwise.contract.model import Fitted
from leastwise.design.expressions import STEP, evaluate
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Expression
from leastwise.inference.matching import in_same_order, on_shared_rows
from leastwise.inference.nesting import nested_test
from leastwise.inference.scoring import Scorer
from leastwise.inference.validation import cross_validate
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_hash
from leastwise.uncertainty.covariance import Columns
from leastwise.wording import listed

_COLUMNS = (
    "nobs",
    "rsquared",
    "rsquared_adj",
    "deviance",
    "prsquared",
    "aic",
    "bic",
    "cv_rmse",
    "cv_log_loss",
    "cv_pinball",
)


def compare(models: Sequence[Fitted]) -> tuple[Columns, list[Note]]:
    scale = _common_scale([fit for fit, _ in models])
    models, notes = on_shared_rows(models)
    changes = [fit.comparable_with([other for other, _ in models]) for fit, _ in models]
    notes += dict.fromkeys(Note(change[1]) for change in changes if change)
    models = [
        fit_source(change[0], fit.design.formula, frame.source, frame.mask) if change else (fit, frame)
        for (fit, frame), change in zip(models, changes)
    ]
    rows, prints = zip(*(_measures(fit, frame, scale) for fit, frame in models))
    _require_same_data(np.array(prints), in_same_order([frame for _, frame in models]))
    if scale == "original":
        name = models[0][0].untransformed
        text = f"All measures are on the scale of {name}. A model of its transform is scored by its predicted median."
        notes.append(Note(text))
    if len({fit.uncounted_parameters for fit, _ in models}) > 1:
        notes.append(Note("Here AIC and BIC count the residual variance as a parameter in every model."))
        for (fit, _), row in zip(models, rows):
            row["aic"] += 2 * fit.uncounted_parameters
            row["bic"] += math.log(fit.nobs) * fit.uncounted_parameters
    statistics, ps = zip((math.nan, math.nan), *(nested_test(a, b) for a, b in pairwise(models)))
    names = [name for name in _COLUMNS if any(name in row for row in rows)]
    return {name: [row.get(name, math.nan) for row in rows] for name in names} | {
        "statistic": statistics,
        "p": ps,
    }, notes


def _fingerprint(rows: Rows, outcome: Array) -> Array:
    """Sums by which to tell that outcomes and weights are the same. Only the last depends on the rows' order."""
    weights, order = rows.row_weights, (row_hash(rows.positions) >> np.uint64(40)) / 2.0**24
    return np.array(
        [weights @ np.abs(outcome), rows.size, weights.sum(), weights @ outcome, (weights * outcome) @ order]
    )


def _require_same_data(prints: Array, ordered: bool) -> None:
    prints = prints if ordered else prints[:, :-1]
    if not np.allclose(prints, prints[0], rtol=1e-7, atol=1e-7 * prints[:, :1]):
        raise LeastwiseError(
            "The models were fitted to different data: their outcomes or weights differ. Fit them to one table."
        )


def _common_scale(fits: Sequence[Fit]) -> Scale:
    if len(fits) < 2:
        raise LeastwiseError("compare needs two or more fitted models.")
    for fit in fits:
        fit.require("tests", "compare")
    if len(kinds := {str(fit.likelihood[0]) for fit in fits}) > 1:
        raise LeastwiseError(f"compare takes models that are all of one kind, not {listed(sorted(kinds))}.")
    if len({fit.likelihood for fit in fits}) > 1:
        raise LeastwiseError(
            "The models differ in their event or their penalty, or in the order of their outcomes. "
            "Fit them with the same options."
        )
    if len({fit.design.formula.outcome.expression for fit in fits}) == 1:
        return "formula"
    if len({fit.untransformed for fit in fits}) > 1:
        outcomes = listed(list(dict.fromkeys(fit.design.formula.outcome.label for fit in fits)))
        raise LeastwiseError(
            f"The outcomes {outcomes} cannot be put on one scale. Compare models of one outcome, "
            "its log or its square root."
        )
    return "original"


def _measures(fit: Fit, frame: ModelFrame, scale: Scale) -> tuple[dict[str, Any], Array]:
    """A row of the table, and the data's fingerprint."""
    scale = fit.natural_scale if scale == "original" else scale
    scorer, answer = Scorer.of(fit, scale), next(iter(fit.answers(scale).values()))
    transform = fit.design.formula.outcome.expression._replace(operands=(Expression("column"),))

    def work(rows: Rows) -> tuple[Any, ...]:
        y, jacobian, in_sample = rows.outcome + rows.design.outcome_centre, 0.0, None
        if scale == "original":
            y, in_sample = answer.observed(rows), scorer.held_out(fit, rows)
            jacobian = rows.repeated(np.log(evaluate(transform, {"": y + 1j * STEP}, {}).imag / STEP)).sum()
        return scorer.left_out(rows) if fit.can("leverage") else None, in_sample, jacobian, _fingerprint(rows, y)

    held_out, in_sample, jacobian, prints = frame.reduce(work, extra_width=fit.solution.rank)
    validated, m = math.nan, fit.measures
    if held_out is None:
        with suppress(LeastwiseError):
            found = cross_validate(fit, frame, min(10, fit.nobs), 0, scale)
            validated = math.nan if found.unscored else next(iter(found.measures.values()))
    elif held_out.rows == fit.nobs:  # Scoring the models on different rows would not be fair.
        validated = next(iter(scorer.measures(held_out).values()))
    own = {name: m[name] for name in ("rsquared", "rsquared_adj", "deviance", "prsquared") if name in m}
    if scale == "original" and fit.share_below:
        own = {}
    elif scale == "original":
        rsquared = scorer.measures(in_sample)["rsquared"]
        own = {"rsquared": rsquared, "rsquared_adj": 1 - (1 - rsquared) * (fit.nobs - 1) / (fit.df_resid or math.nan)}
    criteria = {name: m[name] - 2 * jacobian for name in ("aic", "bic") if name in m}
    loss = "cv_pinball" if fit.share_below else "cv_rmse" if fit.outcome_kind == "amount" else "cv_log_loss"
    return {"nobs": fit.nobs} | own | criteria | {loss: validated}, prints
