"""Each coefficient's prior and posterior, beside what the data alone say."""

from collections.abc import Container

import numpy as np

from leastwise.formula import coefficient_position
from leastwise.present.plots.canvas import COLOURS, Picture, label, legend
from leastwise.present.subject import Subject
from leastwise.uncertainty.covariance import normal_density
from leastwise.uncertainty.posterior import Posterior
from leastwise.uncertainty.sampled import Sampled
from leastwise.wording import provided

_MOST_PANELS = 9


def posterior(subject: Subject, found: Posterior | Sampled, given: Container[str]) -> Picture:
    """`given` are the coefficients whose priors the user set."""
    fit, names = subject.fit, subject.fit.design.names
    known = np.flatnonzero(fit.coefficients.estimable).tolist()
    shown = [at for at in known if names[at] != "Intercept" or "Intercept" in given] or known
    shown = [coefficient_position(subject.variable, names)] if subject.variable else shown[:_MOST_PANELS]
    picture, panels = Picture.multiples(len(shown)) if len(shown) > 1 else Picture.grid()
    for panel, at in zip(panels, shown):
        estimate, prior = fit.coefficients[[at]], found.priors[:, at]
        bumps = [(estimate.value[0], found.se(estimate)[0])]
        if fit.data_alone is not fit:  # Under separation, the data alone give no estimate.
            alone = fit.data_alone.coefficients[[at]]
            bumps.append((alone.known[0], fit.data_alone.covariance.se(alone)[0]))
        if names[at] in given and prior[1] < 8 * bumps[0][1]:
            bumps.append(tuple(prior))
        x = np.unique([mean + sd * np.linspace(-4, 4, 160) for mean, sd in bumps if sd > 0])
        density = found.density(estimate, x)
        panel.fill_between(x, density, color=COLOURS[0], alpha=0.2, linewidth=0)
        lines = {
            "prior": panel.plot(x, normal_density(x, *prior), ":", color="black")[0],
            "posterior": panel.plot(x, density, color=COLOURS[0], linewidth=2)[0],
        }
        if fit.data_alone is not fit:
            lines["data alone"] = panel.plot(x, normal_density(x, *bumps[1]), "--", color=COLOURS[1])[0]
        if panel is panels[0]:
            legend(panel, lines)
        label(
            panel, provided(panel is panels[0], "Prior, data and posterior"), f"coefficient of {names[at]}", "density"
        )
    return picture
