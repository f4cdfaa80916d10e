"""Test one model against another, if it lies within it."""

import math
import zlib
from typing import Any

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.model import Fitted
from leastwise.design.frame import ModelFrame
from leastwise.design.learn import learn
from leastwise.design.needs import predictor_needs
from leastwise.design.rows import Rows
from leastwise.engine.precision import solve_reliably
from leastwise.errors import LeastwiseError
from leastwise.formula import Term, parse
from leastwise.inference.anova import Loss, loss_without
from leastwise.numerics.doubledouble import Array
from leastwise.sources.cells.spelling import level_key
from leastwise.uncertainty.covariance import JointTest


def nested_test(a: Fitted, b: Fitted) -> tuple[float, float]:
    """The statistic and the p-value, or NaN."""
    (small, small_frame), (large, frame) = sorted((a, b), key=lambda model: -model[0].df_resid)
    df, inner, outer = small.df_resid - large.df_resid, small.design.formula, large.design.formula
    alike = (inner.outcome.expression, inner.offset) == (outer.outcome.expression, outer.offset)
    if not df or not alike or math.isnan(gain := large.gain_over(small)) or not _is_nested(small, large, frame):
        return math.nan, math.nan
    if large.solution.penalty is not None and not {*inner.terms} < {*outer.terms}:
        return math.nan, math.nan  # Its bends were chosen by the data, so the usual test against a line would flatter.
    inner_prints, outer_prints = _predictor_prints(small_frame, frame), _predictor_prints(frame, small_frame)
    if not np.allclose(inner_prints, outer_prints, rtol=1e-7, atol=0):
        return math.nan, math.nan
    if own := large.own_test(small):
        return own
    test = JointTest(gain, round(df), large.covariance.df)
    if large.tests_by_wald or large.model.unpenalised():
        kept = {_meaning(small, term) for term in inner.terms}
        loss = loss_without(large, lambda: frame, [term for term in outer.terms if _meaning(large, term) not in kept])
        counted = loss.df == df or large.solution.penalty is not None
        test = loss.beyond(Loss(0, 0.0, 0.0), large.covariance) if counted else test._replace(chi_square=math.nan)
    return test.chi_square / (test.df if large.estimates_dispersion else 1), test.p


def _predictor_prints(frame: ModelFrame, other: ModelFrame) -> Array:
    """Sums by which to tell that the columns that two models share hold the same values against the same outcomes."""
    ours, theirs, centre = frame.source, other.source, frame.design.outcome_centre
    numbers = sorted(ours.numbers.keys() & theirs.numbers.keys())
    tags = {
        name: np.array([*(zlib.crc32(str(level_key(level)).encode()) for level in ours.categorical[name].levels), 0])
        for name in sorted(ours.categorical.keys() & theirs.categorical.keys())
    }
    if ours.table is theirs.table or not (numbers or tags):
        return np.zeros(0)

    def work(rows: Rows) -> Array:
        columns = [*map(rows.values, numbers), *(tag[rows.codes_of(name)] for name, tag in tags.items())]
        return np.asarray(np.abs(np.array(columns)) @ np.abs(rows.outcome + centre))

    return frame.reduce(work)


def _meaning(fit: Fit, term: Term) -> frozenset[Any]:
    """A term without its spelling or coding."""
    return frozenset((v.expression, v.basis, v.lower, v.equals, v in fit.design.structure.factor_at) for v in term)


def _is_nested(small: Fit, large: Fit, frame: ModelFrame) -> bool:
    inner, outer = small.design.formula, large.design.formula
    if not {*map(frozenset, inner.groupings)} <= {*map(frozenset, outer.groupings)} or (
        inner.groupings and bool(inner.random) != bool(outer.random)
    ):
        return False
    if {_meaning(small, term) for term in inner.terms} <= {_meaning(large, term) for term in outer.terms}:
        return True
    # Such as x within poly(x, 2), or regions within towns: the smaller model's terms then add nothing to the larger.
    union = parse(outer.rewritten((*outer.terms, *(term for term in inner.terms if term not in outer.terms))))
    try:
        learned = learn(
            frame.source.widened(predictor_needs(union)), union, frame.mask, frame.outcome, may_saturate=True
        )
    except LeastwiseError:
        return False
    return solve_reliably(learned.frame, learned.gram, 1e-6)[0].solution.total_rank == large.solution.column_rank
