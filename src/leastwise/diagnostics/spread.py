"""The finding on constant spread."""

from dataclasses import replace

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.diagnostics.findings import Finding, nothing_seen
from leastwise.diagnostics.patterns import Residuals
from leastwise.diagnostics.remedies import log_that_settles
from leastwise.diagnostics.sample import Sample
from leastwise.diagnostics.scatter import Spread, slope_levers
from leastwise.wording import p_text, provided, significant


def constant_spread(residuals: Residuals, found: Spread, fit: Fit, whole: Sample) -> Finding:
    if found.verdict == "fine" or found.along is None:
        return nothing_seen("spread", residuals.df, "The residuals are about equally spread throughout.")
    matters, columns = found.verdict == "matters", found.along.columns
    seen = (
        f"The spread of the residuals changes with {found.along.text} ({p_text(found.p)}), "
        f"by a factor of about {significant(found.ratio)}."
    )
    if fit.covariance.robust:
        kind = "clustered" if fit.model.cluster else fit.covariance.name
        result = f"The {kind} standard errors allow for this, but prediction intervals do not."
        return Finding("spread", "minor" if matters else "fine", f"{seen} {result}", None, columns)
    result = "" if fit.covariance.withheld else _change_in_errors(whole)
    result += provided(matters, " Prediction intervals are too wide in some places and too narrow in others.")
    finding = Finding("spread", found.verdict, f"{seen} {result.strip()}".strip(), None, columns)
    if matters and (logged := log_that_settles(residuals)):
        return replace(finding, fix=logged)
    if advice := fit.model.advice.get("spread"):
        return replace(finding, fix=advice)
    return replace(finding, fix='cov="HC3"', flags="--cov HC3")


def _change_in_errors(sample: Sample) -> str:
    """What HC3 does to the standard error that it raises most, or if it raises none, lowers most."""
    names, levers = slope_levers(sample)
    squares = np.nan_to_num(np.square(sample.seen.pearson / sample.seen.room), nan=sample.fit.dispersion)
    ratios = np.sqrt((levers @ squares + 1e-300) / (levers.sum(axis=1) * sample.fit.dispersion + 1e-300))
    if not names:
        return provided(sample.fit.design.formula.smooths, "The bands of a curve follow one average spread.")
    if np.abs(ratios - 1).max(initial=0) < 0.05:
        return "Standard errors barely change."
    at = int(ratios.argmax() if ratios.max() >= 1.05 else ratios.argmin())
    change = f"{abs(ratios[at] - 1):.0%} {'larger' if ratios[at] > 1 else 'smaller'}"
    if ratios[at] >= 2:
        change = f"{significant(ratios[at])} times as large"
    return f"Allowing for that makes the standard error of {names[at]} about {change}."
