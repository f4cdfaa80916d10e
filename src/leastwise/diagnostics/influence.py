"""How far each row is from the fit and from the other rows, and how much the fit owes to it."""

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.design.rows import Rows
from leastwise.engine.observed import Observed
from leastwise.uncertainty.covariance import Columns


def measure(fit: Fit, rows: Rows, seen: Observed) -> Columns:
    """As R defines them. A row of leverage 1 has no residual to scale, and gets NaN."""
    leverage = np.minimum(seen.leverage, 1)
    with np.errstate(all="ignore"):
        squares = np.square(seen.pearson) / seen.room
        deviance = rows.each_weighted(fit.row_deviances(rows, seen.predictor))
        external = deviance + leverage * squares
        if fit.estimates_dispersion:  # Then it is estimated without the row.
            external *= (fit.df_resid - 1 or np.nan) / np.maximum(fit.residual_squares - deviance / seen.room, 0)
        cooks = squares * leverage / ((1 - leverage) * (fit.solution.freedom * fit.dispersion or np.nan))
    return {
        "leverage": leverage,
        "studentized": np.copysign(np.sqrt(np.maximum(external, 0)), seen.residual),
        "cooks": cooks,
    }


def influence(fit: Fit, rows: Rows) -> Columns:
    return measure(fit, rows, fit.observe(rows, leverages=True))
