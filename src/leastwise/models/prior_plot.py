"""Each coefficient's prior and posterior, beside what the data alone say."""

from collections.abc import Container
from typing import Any

import numpy as np

from leastwise.formula import coefficient_position
from leastwise.numerics.doubledouble import Array
from leastwise.present.plots.canvas import COLOURS, Picture, label, legend
from leastwise.present.subject import Subject
from leastwise.uncertainty.posterior import Posterior
from leastwise.wording import provided

_MOST_PANELS = 9


def _normal(x: Array, mean: Any, sd: Any) -> Array:
    return np.asarray(np.exp(-np.square((x - mean) / sd) / 2) / (sd * np.sqrt(2 * np.pi)))


def posterior(subject: Subject, found: Posterior, given: Container[str]) -> Picture:
    """`given` are the coefficients whose priors the user set."""
    fit, names = subject.fit, subject.fit.design.names
    known = np.flatnonzero(fit.coefficients.estimable).tolist()
    shown = [at for at in known if names[at] != "Intercept" or "Intercept" in given] or known
    shown = [coefficient_position(subject.variable, names)] if subject.variable else shown[:_MOST_PANELS]
    picture, panels = Picture.multiples(len(shown)) if len(shown) > 1 else Picture.grid()
    for panel, at in zip(panels, shown):
        estimate, prior = fit.coefficients[[at]], found.priors[:, at]
        offsets, spreads = found.components(estimate)
        alone = fit.data_alone.covariance.table(fit.data_alone.coefficients[[at]], 0.05)
        bumps = [(estimate.value[0], spreads[0] @ found.masses), (alone["estimate"][0], alone["se"][0])]
        if names[at] in given and prior[1] < 8 * bumps[0][1]:
            bumps.append(tuple(prior))
        x = np.unique([mean + sd * np.linspace(-4, 4, 160) for mean, sd in bumps if sd > 0])
        density = _normal(x[:, None], estimate.value[0] + offsets, spreads) @ found.masses
        panel.fill_between(x, density, color=COLOURS[0], alpha=0.2, linewidth=0)
        lines = {
            "prior": panel.plot(x, _normal(x, *prior), ":", color="black")[0],
            "posterior": panel.plot(x, density, color=COLOURS[0], linewidth=2)[0],
            "data alone": panel.plot(x, _normal(x, *bumps[1]), "--", color=COLOURS[1])[0],
        }
        if panel is panels[0]:
            legend(panel, lines)
        label(
            panel, provided(panel is panels[0], "Prior, data and posterior"), f"coefficient of {names[at]}", "density"
        )
    return picture
