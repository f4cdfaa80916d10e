"""Results as strict JSON."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from leastwise.diagnostics.findings import Finding
from leastwise.models.covariance import ESTIMATE_COLUMNS
from leastwise.models.fit import Fit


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
    blank = dict.fromkeys(ESTIMATE_COLUMNS, [None] * len(fit.design.names))
    measures = {name: value for name, value in fit.measures.items() if name != "objective"}
    return {
        "formula": fit.design.formula.text,
        "model": fit.model,
        **({"event": fit.options.event} if fit.binary else {}),
        "nobs": fit.nobs,
        "coefficients": as_records({"term": fit.design.names} | blank | fit.covariance.table(fit.coefficients, alpha)),
        "fit": strict(
            {**measures, "df_resid": fit.df_resid, "dropped": fit.dropped, "covariance": fit.covariance.name}
        ),
        "notes": [note.text for note in fit.notes],
        "checks": [{key: getattr(found, key) for key in ("name", "verdict", "message", "fix")} for found in findings],
    }
