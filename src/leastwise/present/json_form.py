"""Results as strict JSON."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from leastwise.contract.fit import Fit
from leastwise.diagnostics.findings import Finding
from leastwise.inference.hypotheses import all_parameters
from leastwise.uncertainty.covariance import ESTIMATE_COLUMNS


def strict(value: Any) -> Any:
    """`value` with only what JSON has: no NumPy types, and None for what is not finite."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row)) for row in zip(*map(strict, columns.values()))]


def fit_record(fit: Fit, alpha: float, findings: Iterable[Finding]) -> dict[str, Any]:
    names, estimates = all_parameters(fit)
    blank = dict.fromkeys(ESTIMATE_COLUMNS, [None] * len(names))
    measures = {name: value for name, value in fit.measures.items() if name not in ("objective", "smear")}
    return {
        "formula": fit.design.formula.text,
        "model": fit.model.name,
        **strict(fit.particulars),
        "nobs": fit.nobs,
        "coefficients": as_records({"term": names} | blank | fit.covariance.table(estimates, alpha)),
        "fit": strict(
            {**measures, "df_resid": fit.df_resid, "dropped": fit.dropped, "covariance": fit.covariance.name}
        ),
        "notes": [note.text for note in fit.notes],
        "checks": [{key: getattr(found, key) for key in ("name", "verdict", "message", "fix")} for found in findings],
    }
