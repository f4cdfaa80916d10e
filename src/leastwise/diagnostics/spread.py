"""The finding on constant spread."""

from leastwise.diagnostics.findings import Finding, nothing_seen, p_text
from leastwise.diagnostics.patterns import Residuals
from leastwise.diagnostics.remedies import log_that_settles
from leastwise.diagnostics.scatter import Spread
from leastwise.models.fit import Fit
from leastwise.wording import provided


def constant_spread(residuals: Residuals, found: Spread, fit: Fit) -> Finding:
    if found.verdict == "fine" or found.along is None:
        return nothing_seen("spread", residuals.df, "The residuals are about equally spread throughout.")
    matters, columns = found.verdict == "matters", found.along.columns
    seen = (
        f"The spread of the residuals changes with {found.along.text} ({p_text(found.p)}), "
        f"by a factor of about {found.ratio:.2g}."
    )
    if fit.covariance.robust:
        result = f"The {fit.covariance.name} standard errors allow for this, but prediction intervals do not."
        return Finding("spread", "minor" if matters else "fine", f"{seen} {result}", None, columns)
    gap = abs(1 / found.se_ratio - 1)
    result = (
        f"A standard error is about {gap:.0%} too {'small' if found.se_ratio > 1 else 'large'}"
        if gap >= 0.03
        else "Standard errors barely change"
    )
    result += provided(matters, ", and prediction intervals are too wide in some places and too narrow in others")
    robust = 'cov="HC3"' if fit.model == "ols" else 'The posterior assumes one spread: compare with ols and cov="HC3".'
    fix = (matters and log_that_settles(residuals)) or robust
    return Finding("spread", found.verdict, f"{seen} {result}.", fix, columns)
