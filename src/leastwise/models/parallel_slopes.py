"""Whether one slope serves every cut of an ordinal outcome: Brant (1990), Biometrics 46, 1171-1178.

Each cut's own logistic fit is taken as one Newton step from the common one, so it exists even under separation:
δⱼ = Aⱼ⁻¹X'rⱼ, with Aⱼ = X'WⱼX. For j ≤ l, two cuts' residuals have the covariance πₗ(1 - πⱼ), where π is P(y > cut).
"""

import math
from itertools import combinations_with_replacement

import numpy as np

from leastwise.diagnostics.findings import Finding, nothing_seen, verdict_on
from leastwise.diagnostics.patterns import Residuals
from leastwise.engine.links import LOGIT
from leastwise.formula import term_columns, term_label
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import joint_p
from leastwise.wording import p_text, significant

_NAME = "proportional_odds"
_MOST_CUTS, _MOST_COLUMNS, _FEWEST_ROWS = 6, 200, 10
_LARGE, _VISIBLE = 0.15, 0.05  # Log odds.


def proportional_odds(residuals: Residuals, cuts: Array) -> Finding:
    solution, rows = residuals.sample.fit.solution, residuals.sample.rows
    design, kept = solution.design, np.flatnonzero(solution.kept)
    if len(cuts) < 2 or len(kept) < 2:
        return Finding(_NAME, "fine", "With one cut or no predictor, there is nothing to assume.")
    above = 1.0 * (rows.outcome > np.arange(len(cuts))[:, None])
    usable = np.flatnonzero(np.minimum(above.sum(axis=1), (1 - above).sum(axis=1)) >= _FEWEST_ROWS)
    if len(usable) < 2 or len(kept) > _MOST_COLUMNS:
        return Finding(_NAME, "unknown", "There are too few rows beside the cuts, or too many columns, to tell.")
    usable = usable[np.unique(np.linspace(0, len(usable) - 1, _MOST_CUTS).round().astype(int))]
    x = rows.times(design.to_raw(np.eye(len(solution.kept))[:, kept]))
    x[1:] -= x[1:].mean(axis=1, keepdims=True)
    x[1:] /= x[1:].std(axis=1, keepdims=True) + 1e-300
    chances, slopes = LOGIT.respond(residuals.sample.seen.predictor - cuts[usable, None])
    levers = np.array([np.linalg.pinv(rows.weighted(x * slope) @ x.T, 1e-11) @ rows.weighted(x) for slope in slopes])
    pulls, count = levers * (above[usable] - chances)[:, None], len(usable)
    found = []
    for term in filter(None, design.formula.terms):
        if own := np.flatnonzero(np.isin(kept, design.columns_of([term]))).tolist():
            size, df = _wald(levers[:, own], pulls[:, own], chances, residuals.clusters)
            steps = pulls[:, own].sum(axis=2)
            moves = (steps - np.average(steps, 0, slopes.sum(axis=1))) @ x[own]
            spread = math.sqrt(np.square(moves).mean() * max(1 - df / (size or df or 1), 0))
            found.append((joint_p(size, df, math.inf) if df else 1.0, spread, term))
    p, spread, term = min(found, key=lambda tried: tried[0])
    if (verdict := verdict_on(p := min(p * len(found), 1), spread >= _LARGE, spread >= _VISIBLE)) == "fine":
        return nothing_seen(_NAME, residuals.df // count, "Each predictor's odds ratio is about the same at every cut.")
    message = (
        f"The effect of {term_label(term)} differs from one cut to another ({p_text(p)}), which shifts the log odds by "
        f"about {significant(spread)}. Its one odds ratio is only an average, "
        "and the probabilities of single outcomes are off."
    )
    return Finding(
        _NAME, verdict, message, "Compare with multinomial, which does not assume it.", tuple(term_columns(term))
    )


def _wald(levers: Array, pulls: Array, chances: Array, clusters: Array | None) -> tuple[float, int]:
    """That the steps are the same at every cut. Both arrays are cuts by columns by rows."""
    count, width = levers.shape[:2]
    blocks = np.zeros((count, width, count, width))
    for low, high in combinations_with_replacement(range(count), 2):
        blocks[low, :, high] = levers[low] * (chances[high] * (1 - chances[low])) @ levers[high].T
        blocks[high, :, low] = blocks[low, :, high].T
    covariances, flat = [blocks.reshape(count * width, -1)], pulls.reshape(count * width, -1)
    if clusters is not None:
        totals = np.array([np.bincount(clusters, row) for row in flat])
        covariances.append(totals @ totals.T)
    contrasts = np.kron(np.diff(np.eye(count), axis=0), np.eye(width))
    gaps, covariances = contrasts @ flat.sum(axis=1), [contrasts @ own @ contrasts.T for own in covariances]
    size = min(float(gaps @ np.linalg.pinv(own, 1e-10) @ gaps) for own in covariances)
    return size, int(np.linalg.matrix_rank(covariances[0], 1e-10 * covariances[0].max()))
