"""Each coefficient from low quantiles to high, beside that of least squares."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from leastwise.contract.fitting import fit_source
from leastwise.formula import coefficient_position
from leastwise.models.ols import Ols
from leastwise.present.plots.canvas import COLOURS, GREY, Picture, label, legend
from leastwise.present.subject import Subject

if TYPE_CHECKING:
    from leastwise.models.robust.quantile import Quantile

_MOST_PANELS = 9


def across_quantiles(subject: Subject, model: Quantile) -> Picture:
    fit, frame, names = subject.fit, subject.frame(), subject.fit.design.names
    known = np.flatnonzero(fit.coefficients.estimable).tolist()
    shown = [at for at in known if names[at] != "Intercept"][:_MOST_PANELS] or known
    if subject.variable in fit.design.formula.predictors:
        own = fit.design.formula.terms_with(subject.variable)
        shown = [at for term in own for at in fit.design.terms[term] if at in known][:_MOST_PANELS] or shown
    elif subject.variable:
        shown = [coefficient_position(subject.variable, names)]
    # Further out only where there are rows to show it.
    tail = 0.05 if fit.nobs >= 100 * fit.solution.rank else 0.1 if fit.nobs >= 25 * fit.solution.rank else 0.2
    qs = sorted({model.q, tail, 1 - tail, *(q / 10 for q in range(1, 10) if tail + 0.01 < q / 10 < 0.99 - tail)})
    fits = (
        fit if q == model.q else fit_source(replace(model, q=q), subject.formula, frame.source, frame.mask)[0]
        for q in qs
    )
    tables = [own.covariance.table(own.coefficients[shown], subject.alpha) for own in fits]
    estimates, lower, upper = (np.array([own[key] for own in tables]).T for key in ("estimate", "ci_lower", "ci_upper"))
    means = fit_source(Ols(), subject.formula, frame.source, frame.mask)[0].coefficients.known
    picture, panels = Picture.multiples(len(shown)) if len(shown) > 1 else Picture.grid()
    for row, (panel, at) in enumerate(zip(panels, shown)):
        band = panel.fill_between(qs, lower[row], upper[row], color=COLOURS[0], alpha=0.22, linewidth=0)
        (line,) = panel.plot(qs, estimates[row], "o-", color=COLOURS[0], markersize=4)
        mean = panel.axhline(means[at], color="black", linestyle="--", linewidth=1.2)
        panel.plot(model.q, fit.coefficients.known[at], "o", color=COLOURS[1], markersize=8)
        if lower[row].min() < 0 < upper[row].max():
            panel.axhline(0, color=GREY, linewidth=0.8)
        if not row:
            legend(panel, {"quantile": line, f"{subject.level} interval": band, "least squares": mean})
        label(panel, "", f"quantile of {subject.name}", f"coefficient of {names[at]}")
    picture.suptitle("Coefficients across quantiles", fontsize=10.5, x=0.02, ha="left")
    return picture
