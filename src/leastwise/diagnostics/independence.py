"""The finding on dependence between neighbours, in row order."""

import math
import shlex

import numpy as np
from scipy import special

from leastwise.contract.fit import Fit
from leastwise.diagnostics.findings import SOME, Finding, nothing_seen, verdict_on
from leastwise.diagnostics.neighbours import Neighbours
from leastwise.diagnostics.patterns import Pattern, Residuals
from leastwise.uncertainty.newey_west import lags_for
from leastwise.wording import p_text, provided, significant

_STREAKY = 0.2  # The correlation that matters. A negative one only makes intervals too wide, and may be twice that.


def independence(sums: Neighbours, residuals: Residuals, missed: Pattern | None, fit: Fit) -> Finding:
    if fit.model.freq_weights:
        return Finding("independence", "unknown", "Counted rows have no order in which dependence could show.")
    if _sorted_by_outcome(sums, residuals, fit.nobs):
        message = "The rows are sorted by the outcome, or it steadily moves one way, so their order shows nothing."
        return Finding("independence", "unknown", message)
    df = max(fit.nobs - min(fit.solution.column_rank, fit.solution.total_rank), 1)
    correlation = _correlation(
        sums if "leverage" in fit.data_alone.capabilities or fit.design.absorbs else sums._replace(hat=0.0), missed, df
    )
    se = max(math.sqrt(sums.squared_products) / sums.squares, df**-0.5)
    p = float(2 * special.ndtr(-abs(correlation) / se))
    if p >= SOME or abs(correlation) < 0.03:
        message = (
            f"In row order, neighbouring residuals{provided(fit.clusters, ' of different clusters')} are "
            f"unrelated{provided(missed and missed.streak > 0.5, ', apart from the missed pattern')}. "
            "Dependence that the order does not show is not checked."
        )
        return nothing_seen("independence", df, message)
    seen = f"In row order, neighbouring residuals are correlated (r = {correlation:.2f}, {p_text(p)})."
    # Andrews' rule for how many lags such a correlation needs.
    lags = min(math.ceil(1.15 * (fit.nobs * (2 * correlation / (1 - correlation**2)) ** 2) ** (1 / 3)), fit.nobs // 4)
    used = lags_for(fit.nobs, fit.model.lags)
    if fit.model.cov == "HAC" and (2 * used >= lags or abs(correlation) ** (used + 1) < 0.1):
        return Finding("independence", "fine", f"{seen} The standard errors, {fit.covariance.name}, allow for this.")
    factor = math.sqrt((1 + abs(correlation)) / (1 - abs(correlation)))
    result = (
        "If the order means something, such as time, "
        f"standard errors may be too {'small' if correlation > 0 else 'large'}, "
        f"by a factor of roughly {significant(factor, 2 + (factor < 1.05))}."
    )
    if fit.covariance.withheld:
        result = (
            "If the order means something, such as time, neighbours give each other away and flatter the validation."
        )
    fix, flags = f'cov="HAC", lags={lags}', f"--cov HAC --lags {lags}"
    if advice := fit.model.advice.get("independence"):
        fix, flags = advice, ""
    elif fit.model.survey_weights:
        fix, flags = "Name the sampling units in cluster=.", ""
    elif fit.design.absorbs and not fit.model.cluster and (unit := _unit_of_runs(residuals)):
        fix, flags = f"cluster={unit!r}", f"--cluster {shlex.quote(unit)}"
    elif fit.model.cluster:
        result += " This runs across the clusters: use larger ones, or these errors in their place."
    else:
        result += " If the rows come in groups, name the group in cluster= instead."
    large = correlation >= _STREAKY or correlation <= -2 * _STREAKY
    return Finding("independence", verdict_on(p, large, visible=True), f"{seen} {result}", fix, flags=flags)


def _unit_of_runs(residuals: Residuals) -> str | None:
    """An absorbed column that neighbouring rows mostly share."""
    rows = residuals.sample.rows
    shared = (name for name in rows.design.formula.group_columns if np.mean(np.diff(rows.codes_of(name)) == 0) > 0.45)
    return next(shared, None)


def _sorted_by_outcome(sums: Neighbours, residuals: Residuals, nobs: int) -> bool:
    """And not by a predictor that it merely follows, such as time."""
    changes = sums.rises + sums.falls
    if min(sums.rises, sums.falls) > 0.1 * changes and changes > min(10, nobs / 30):
        return False
    steps = (np.sign(np.diff(x.values)) for x in residuals.numbers if x.distinct > 10)
    return not any(abs(signs.sum()) == np.count_nonzero(signs) for signs in steps)


def _correlation(sums: Neighbours, missed: Pattern | None, df: int) -> float:
    """Less what fitting itself brings about, and what a missed curve does in sorted rows."""
    raw = (sums.products + sums.hat * sums.squares / df) / sums.squares
    if missed and raw > 0:
        raw = min(raw, max(raw - missed.share * missed.streak, 0) / (1 - missed.share + 1e-12))
    return min(max(raw, -0.99), 0.99)
