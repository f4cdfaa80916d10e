"""Compare models on the same rows and the same scale, or refuse."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from leastwise.design.expressions import STEP, evaluate
from leastwise.design.frame import ModelFrame
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Expression
from leastwise.inference.matching import in_same_order, on_shared_rows
from leastwise.inference.nesting import nested_test
from leastwise.inference.scales import can_undo, response, untransformed
from leastwise.inference.scoring import Scorer
from leastwise.models.covariance import Columns
from leastwise.models.fit import Fit
from leastwise.models.fitting import Fitted
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.hashing import row_hash
from leastwise.wording import listed


def compare(models: Sequence[Fitted]) -> tuple[Columns, list[Note]]:
    scale = _common_scale([fit for fit, _ in models])
    models, notes = on_shared_rows(models)
    rows, prints = zip(*(_measures(fit, frame, scale) for fit, frame in models))
    _require_same_data(np.array(prints), in_same_order([frame for _, frame in models]))
    if scale == "original":
        name = untransformed(models[0][0])
        text = f"All measures are on the scale of {name}. A model of its transform is scored by its predicted median."
        notes.append(Note(text))
    statistics, ps = zip((math.nan, math.nan), *(nested_test(a, b) for a, b in pairwise(models)))
    return {name: [row[name] for row in rows] for name in rows[0]} | {"statistic": statistics, "p": ps}, notes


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


def _common_scale(fits: Sequence[Fit]) -> str:
    if len(fits) < 2:
        raise LeastwiseError("compare needs two or more fitted models.")
    if len(kinds := {fit.model for fit in fits}) > 1 or "bayes" in kinds:
        raise LeastwiseError(f"compare takes models that are all ols or all logit, not {listed(sorted(kinds))}.")
    if len({(fit.options.event, fit.options.firth) for fit in fits}) > 1:
        raise LeastwiseError("The models differ in their event or in firth=. Fit them with the same options.")
    if len({fit.design.formula.outcome.expression for fit in fits}) == 1:
        return "formula"
    if len({untransformed(fit) for fit in fits}) > 1:
        outcomes = listed(list(dict.fromkeys(fit.design.formula.outcome.label for fit in fits)))
        raise LeastwiseError(
            f"The outcomes {outcomes} cannot be put on one scale. Compare models of one outcome, "
            "its log or its square root."
        )
    return "original"


def _measures(fit: Fit, frame: ModelFrame, scale: str) -> tuple[dict[str, Any], Array]:
    """A row of the table, and the data's fingerprint."""
    solution, outcome = fit.solution, fit.design.formula.outcome.expression
    undone = scale == "original" and can_undo(outcome)
    scorer, centre = Scorer(fit, response(fit, "original" if undone else "formula")), fit.design.outcome_centre
    transform = outcome._replace(operands=(Expression("column"),))

    def work(rows: Rows) -> tuple[Any, ...]:
        y, jacobian, in_sample = rows.outcome + centre, 0.0, None
        if undone:
            y = scorer.family.respond(y)[0]
            jacobian = np.log(evaluate(transform, {"": y + 1j * STEP}, {}).imag / STEP).sum()
            in_sample = scorer(rows, solution.predictor(rows))
        return scorer.left_out(rows), in_sample, jacobian, _fingerprint(rows, y)

    held_out, in_sample, jacobian, prints = frame.reduce(work, extra_width=solution.rank)
    # A row that one model fits exactly cannot be left out, and scoring the models on different rows would not be fair.
    validated = scorer.measures(held_out) if held_out.rows == fit.nobs else {}
    m = fit.measures
    criteria = {name: m[name] - 2 * jacobian for name in ("aic", "bic")}
    if fit.binary:
        own = {"deviance": m["deviance"], "prsquared": m["prsquared"]}
        return {"nobs": fit.nobs} | own | criteria | {"cv_log_loss": validated.get("log_loss", math.nan)}, prints
    own = {"rsquared": m["rsquared"], "rsquared_adj": m["rsquared_adj"]}
    if undone:
        rsquared = scorer.measures(in_sample)["rsquared"]
        own = {"rsquared": rsquared, "rsquared_adj": 1 - (1 - rsquared) * (fit.nobs - 1) / (fit.df_resid or math.nan)}
    return {"nobs": fit.nobs} | own | criteria | {"cv_rmse": validated.get("rmse", math.nan)}, prints
