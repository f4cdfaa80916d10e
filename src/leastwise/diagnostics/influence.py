"""How far each row is from the fit and from the other rows, and how much the fit owes to it."""

import numpy as np

from leastwise.design.rows import Rows
from leastwise.models.covariance import Columns
from leastwise.models.fit import Fit
from leastwise.models.observed import Observed, observe


def measure(fit: Fit, rows: Rows, seen: Observed) -> Columns:
    """As R defines them. A row of leverage 1 has no residual to scale, and gets NaN."""
    leverage = np.minimum(seen.leverage, 1)
    with np.errstate(all="ignore"):
        squares = np.square(seen.pearson) / seen.room
        if fit.binary:
            deviance = rows.weighted(fit.family.deviance(rows.outcome, seen.predictor))
            external = deviance + leverage * squares
        else:
            external = squares * (fit.df_resid - 1 or np.nan) / np.maximum(fit.dispersion * fit.df_resid - squares, 0)
        cooks = squares * leverage / ((1 - leverage) * (fit.solution.total_rank * fit.dispersion or np.nan))
    return {"leverage": leverage, "studentized": np.copysign(np.sqrt(external), seen.residual), "cooks": cooks}


def influence(fit: Fit, rows: Rows) -> Columns:
    return measure(fit, rows, observe(rows, fit.solution, fit.family, leverages=True))
