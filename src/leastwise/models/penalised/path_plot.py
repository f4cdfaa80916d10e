"""The slopes as the penalty falls, above how well held-out rows are predicted."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from leastwise.present.plots.canvas import COLOURS, Picture, label, legend
from leastwise.present.text import figure

if TYPE_CHECKING:
    from leastwise.models.penalised.net_fit import PenalisedFit

_NAMED, _DRAWN = 7, 200


def path_plot(fit: PenalisedFit) -> Picture:
    (penalties, errors, spreads), chosen = fit.penalties, fit.measures["penalty"]
    slopes = fit.slopes_by_penalty * fit.spreads[:, None]
    sizes = np.abs(slopes[:, int(np.abs(penalties - chosen).argmin())]) + 1e-9 * np.abs(slopes).max(axis=1)
    order = np.argsort(-sizes)[: min(np.count_nonzero(sizes), _DRAWN)]
    picture, (top, bottom) = Picture.grid(2, 1, (7, 3.3))
    for at in order[_NAMED:]:
        top.plot(penalties, slopes[at], color="#bbbbbb", linewidth=0.7)
    lines = {
        fit.design.names[at]: top.plot(penalties, slopes[at], color=colour)[0]
        for at, colour in zip(order[:_NAMED], COLOURS)
    }
    bottom.fill_between(penalties, errors - spreads, errors + spreads, color=COLOURS[0], alpha=0.22, linewidth=0)
    bottom.plot(penalties, errors, ".-", color=COLOURS[0], markersize=3)
    bottom.sharex(top)
    top.set_xscale("log")
    top.invert_xaxis()
    marks = [panel.axvline(chosen, color="black", linestyle="--", linewidth=1) for panel in (top, bottom)]
    if lines:
        legend(top, lines)
        top.get_legend().set_loc("upper left")  # Where every line is still at 0.
    legend(bottom, {f"penalty {figure(chosen)}": marks[1]})
    label(top, "The slopes as the penalty falls", "", "slope for one standard deviation")
    loss = "mean squared error" if fit.family.is_linear else "mean deviance"
    label(bottom, "The error on held-out rows, with one standard error", "penalty", loss)
    return picture
