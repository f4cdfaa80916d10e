"""Compare models on the same rows and the same scale, or refuse."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from leastwise.design.coding import level_key
from leastwise.design.expressions import STEP, evaluate
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import learn
from leastwise.design.needs import predictor_needs
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Expression, parse
from leastwise.inference.hypotheses import loss_without
from leastwise.inference.scales import can_undo, response
from leastwise.inference.validation import Scorer, leave_one_out
from leastwise.models.covariance import Columns, joint_p
from leastwise.models.fit import Fit
from leastwise.models.fitting import fit_source
from leastwise.models.observed import observe
from leastwise.models.precision import solve_reliably
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.hashing import row_hash
from leastwise.sources import Block
from leastwise.wording import counted, listed

Model = tuple[Fit, ModelFrame]


def compare(models: Sequence[Model]) -> tuple[Columns, list[Note]]:
    scale = _common_scale([fit for fit, _ in models])
    models, notes = _on_shared_rows(models)
    rows, prints = zip(*(_measures(fit, frame, scale) for fit, frame in models))
    same_order = len({frame.source.size for _, frame in models}) == 1 and _same_index([frame for _, frame in models])
    if not all(
        np.allclose(found[: 4 + same_order], prints[0][: 4 + same_order], rtol=1e-7, atol=1e-7 * found[3])
        for found in prints
    ):
        raise LeastwiseError(
            "The models were fitted to different data: their outcomes or weights differ. Fit them to one table."
        )
    if scale == "original":
        name = _untransformed(models[0][0])
        notes.append(
            Note(
                f"All measures are on the scale of {name}. A model of its transform is scored by its predicted median."
            )
        )
    tests = [(math.nan, math.nan), *(_nested_test(a, b) for a, b in zip(models, models[1:]))]
    table = {name: [row[name] for row in rows] for name in rows[0]}
    return table | dict(zip(("statistic", "p"), map(list, zip(*tests)))), notes


def _untransformed(fit: Fit) -> Expression:
    outcome = fit.design.formula.outcome.expression
    return outcome.operands[0] if can_undo(outcome) else outcome


def _common_scale(fits: Sequence[Fit]) -> str:
    if len(fits) < 2:
        raise LeastwiseError("compare needs two or more fitted models.")
    if len(kinds := {fit.model for fit in fits}) > 1 or "bayes" in kinds:
        raise LeastwiseError(f"compare takes models that are all ols or all logit, not {listed(sorted(kinds))}.")
    if len({(fit.options.event, fit.options.firth) for fit in fits}) > 1:
        raise LeastwiseError("The models differ in their event or in firth=. Fit them with the same options.")
    if len({fit.design.formula.outcome.expression for fit in fits}) == 1:
        return "formula"
    if len({_untransformed(fit) for fit in fits}) > 1:
        outcomes = listed(list(dict.fromkeys(fit.design.formula.outcome.label for fit in fits)))
        raise LeastwiseError(
            f"The outcomes {outcomes} cannot be put on one scale. Compare models of one outcome, "
            "its log or its square root."
        )
    return "original"


def _same_index(frames: Sequence[ModelFrame]) -> bool:
    indexes = [frame.source.table.index for frame in frames]
    labelled = [index for index in indexes if index is not None]
    return all(index.equals(labelled[0]) for index in labelled)


def _dropped(fit: Fit, frame: ModelFrame) -> Array:
    encoder = frame.encoder

    def work(block: Block) -> list[Array]:
        kept = encoder.select(block)[0].kept
        return [] if kept is None else [block.positions(np.delete(np.arange(block.size), kept))]

    return np.concatenate(frame.source.reduce(work, frame.width())) if fit.dropped else np.zeros(0, np.int64)


def _on_shared_rows(models: Sequence[Model]) -> tuple[list[Model], list[Note]]:
    frames = [frame for _, frame in models]
    dropped = [_dropped(*model) for model in models]
    indexes = [frame.source.table.index for frame in frames]
    if len({frame.source.size for frame in frames}) == 1 and _same_index(frames):
        excluded = [reduce(np.union1d, dropped)] * len(models)
    elif all(index is not None and index.is_unique for index in indexes):
        shared = reduce(lambda a, b: a.intersection(b), (index.delete(gone) for index, gone in zip(indexes, dropped)))
        excluded = [np.flatnonzero(~index.isin(shared)) for index in indexes]
    elif len({fit.nobs for fit, _ in models}) == 1:
        excluded = dropped
    else:
        raise LeastwiseError(
            "The models were fitted to different data, whose rows cannot be matched. Fit them to one table."
        )
    if len(excluded[0]) == frames[0].source.size:
        raise LeastwiseError("The models have no rows in common. Fit them to one table.")
    refitted = [
        (fit, frame)
        if len(gone) == fit.dropped
        else fit_source(fit.model, fit.design.formula, frame.source, replace(frame.mask, excluded=gone), fit.options)
        for (fit, frame), gone in zip(models, excluded)
    ]
    if all(new is old for (new, _), (old, _) in zip(refitted, models)):
        return refitted, []
    counts = listed([f"{fit.nobs:,}" for fit, _ in models], 10)
    text = (
        f"The models used different rows ({counts}), "
        f"so they were refitted on the {counted(refitted[0][0].nobs, 'row')} that they share."
    )
    return refitted, [Note(text, serious=True)]


def _measures(fit: Fit, frame: ModelFrame, scale: str) -> tuple[dict[str, Any], Array]:
    """A row of the table, and sums of the outcomes and weights by which to tell that the data is the same."""
    solution, family, outcome = fit.solution, fit.family, fit.design.formula.outcome.expression
    undone = scale == "original" and can_undo(outcome)
    scorer, centre = Scorer(fit, response(fit, "original" if undone else "formula")), fit.design.outcome_centre
    transform = outcome._replace(operands=(Expression("column"),))

    def work(rows: Rows) -> tuple[Any, ...]:
        y, weights = rows.outcome + centre, rows.row_weights
        jacobian, in_sample = 0.0, None
        if undone:
            y = scorer.family.respond(y)[0]
            jacobian = np.log(evaluate(transform, {"": y + 1j * STEP}, {}).imag / STEP).sum()
            in_sample = scorer(rows, observe(rows, solution, family).predictor)
        order = (row_hash(rows.positions) >> np.uint64(40)) / 2.0**24
        prints = np.array([rows.size, weights.sum(), weights @ y, weights @ np.abs(y), (weights * y) @ order])
        return scorer(rows, leave_one_out(solution, family, rows)), in_sample, jacobian, prints

    held_out, in_sample, jacobian, prints = frame.reduce(work, extra_width=solution.rank)
    # A row that one model fits exactly cannot be left out, and scoring the models on different rows would not be fair.
    validated = scorer.measures(held_out) if held_out[0][0] == fit.nobs else {}
    m = fit.measures
    criteria = {name: m[name] - 2 * jacobian for name in ("aic", "bic")}
    if fit.model == "logit":
        own = {"deviance": m["deviance"], "prsquared": m["prsquared"]}
        return {"nobs": fit.nobs} | own | criteria | {"cv_log_loss": validated.get("log_loss", math.nan)}, prints
    own = {"rsquared": m["rsquared"], "rsquared_adj": m["rsquared_adj"]}
    if undone:
        rsquared = scorer.measures(in_sample)["rsquared"]
        own = {"rsquared": rsquared, "rsquared_adj": 1 - (1 - rsquared) * (fit.nobs - 1) / (fit.df_resid or math.nan)}
    return {"nobs": fit.nobs} | own | criteria | {"cv_rmse": validated.get("rmse", math.nan)}, prints


def _nested_test(a: Model, b: Model) -> tuple[float, float]:
    (small, small_frame), (large, frame) = sorted((a, b), key=lambda model: model[0].solution.total_rank)
    df, inner, outer = small.df_resid - large.df_resid, small.design.formula, large.design.formula
    if not df or inner.outcome.expression != outer.outcome.expression or not _is_nested(small, large, frame):
        return math.nan, math.nan
    inner_prints, outer_prints = _predictor_prints(small_frame, frame), _predictor_prints(frame, small_frame)
    if not np.allclose(inner_prints, outer_prints, rtol=1e-7, atol=0):
        return math.nan, math.nan
    if large.covariance.name == "classical" and not large.options.firth:
        measure = "deviance" if large.model == "logit" else "ssr"
        size = max(small.measures[measure] - large.measures[measure], 0) / (large.dispersion or math.nan)
    else:
        kept = {_meaning(small, term) for term in inner.terms}
        loss = loss_without(large, lambda: frame, [term for term in outer.terms if _meaning(large, term) not in kept])
        size = loss.chi_square if loss.df == df else math.nan
    return size if large.model == "logit" else size / df, joint_p(size, df, large.covariance.df)


def _predictor_prints(frame: ModelFrame, other: ModelFrame) -> Array:
    """Sums by which to tell that the columns that two models share hold the same values against the same outcomes."""
    ours, theirs, centre = frame.source, other.source, frame.design.outcome_centre
    numbers = sorted(ours.numbers.keys() & theirs.numbers.keys())
    tags = {
        name: np.array([*(zlib.crc32(str(level_key(level)).encode()) for level in ours.levels[name].levels), 0])
        for name in sorted(ours.levels.keys() & theirs.levels.keys())
    }
    if ours.table is theirs.table or not (numbers or tags):
        return np.zeros(0)

    def work(rows: Rows) -> Array:
        columns = [*map(rows.values, numbers), *(tag[rows.labels(name)] for name, tag in tags.items())]
        return np.asarray(np.abs(np.array(columns)) @ np.abs(rows.outcome + centre))

    return frame.reduce(work)


def _meaning(fit: Fit, term: Any) -> frozenset[Any]:
    """A term without its spelling or coding."""
    return frozenset((v.expression, v.degree, v.lower, v in fit.design.structure.factor_at) for v in term)


def _is_nested(small: Fit, large: Fit, frame: ModelFrame) -> bool:
    inner, outer = small.design.formula, large.design.formula
    if {_meaning(small, term) for term in inner.terms} <= {_meaning(large, term) for term in outer.terms}:
        return True
    # Such as x within poly(x, 2), or regions within towns: the smaller model's terms then add nothing to the larger.
    union = parse(outer.rewritten((*outer.terms, *(term for term in inner.terms if term not in outer.terms))))
    try:
        learned = learn(frame.source.widened(predictor_needs(union)), union, frame.mask, frame.outcome)
    except LeastwiseError:
        return False
    return solve_reliably(learned.frame, learned.gram, 1e-6)[0].solution.total_rank == large.solution.total_rank
