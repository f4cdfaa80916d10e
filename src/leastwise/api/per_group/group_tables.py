"""Every group's coefficients and measures as one table, and their plot."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from leastwise.api.per_group.group_fits import GroupFits
from leastwise.inference.hypotheses import all_parameters
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import ESTIMATE_COLUMNS, Columns, critical_value

_UNREPORTED = ("objective", "fractions", "outcome_mean", "variance_parameters", "group_variance")


def coefficient_table(fits: GroupFits, alpha: float) -> tuple[Array, Array, list[str], Columns]:
    """Each row's group and term, the terms' names, and the columns."""
    terms, parts = dict[str, int](), list[Columns]()
    if fits.batch and fits.design and len(groups := fits.batched):
        terms = {name: at for at, name in enumerate(fits.design.names)}
        table, df = fits.batch.table[..., groups], fits.batch.nobs[groups] - len(terms)
        table[0, 0] += fits.design.outcome_centre
        table = np.tensordot(fits.design.uncentring, table, 1)
        value, se = table[:, 0], np.sqrt(np.square(table[:, 1:]).sum(axis=1) * fits.batch.rss[groups] / df)
        distinct, which = np.unique(df, return_inverse=True)
        reach = critical_value(alpha, distinct)[which] * se
        figures = value, se, value / se, 2 * special.stdtr(df, -np.abs(value / se)), value - reach, value + reach
        places = {"group": np.repeat(groups, len(terms)), "term": np.tile(np.arange(len(terms)), len(groups))}
        parts.append(places | {name: own.T.ravel() for name, own in zip(ESTIMATE_COLUMNS, figures)})
    for group, fit in fits.singles.items():
        names, estimates = fits.names_in(fit), all_parameters(fit)[1]
        places = {
            "group": np.full(len(names), group),
            "term": np.array([terms.setdefault(n, len(terms)) for n in names], int),
        }
        parts.append(places | fit.covariance.table(estimates, alpha))
    found = _in_order(parts)
    return found.pop("group"), found.pop("term"), list(terms), found


def measure_table(fits: GroupFits) -> Columns:
    """In the order of `fits.fitted`."""
    parts: list[dict[str, Any]] = []
    if fits.batch and len(groups := fits.batched):
        nobs = fits.batch.nobs[groups].astype(int)
        counts = {"group": groups, "nobs": nobs, "df_resid": nobs - len(fits.batch.table)}
        parts.append(counts | {name: own[groups] for name, own in fits.batch_measures.items()})
    for group, fit in fits.singles.items():
        own = {"group": group, "nobs": fit.nobs, "df_resid": fit.df_resid, **fit.measures}
        parts.append({name: [value] for name, value in own.items() if name not in _UNREPORTED})
    return {name: own for name, own in _in_order(parts).items() if name != "group"}


def _in_order(parts: list[Columns]) -> Columns:
    names = dict.fromkeys(name for part in parts for name in part)
    order = np.concatenate([part["group"] for part in parts]).argsort(kind="stable")
    return {
        name: np.concatenate([part.get(name, [np.nan] * len(part["group"])) for part in parts])[order] for name in names
    }
