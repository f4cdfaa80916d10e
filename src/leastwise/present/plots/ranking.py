"""How well predicted probabilities tell events from other rows, from `Scores.ranked`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from leastwise.errors import LeastwiseError
from leastwise.inference.scoring import area_under
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import totals_by
from leastwise.present.plots.canvas import COLOURS, GREY, Picture, label

_POINTS = 2_000


def _running(ranked: Array) -> tuple[Array, Array]:
    """The events and the other rows above each threshold, from the highest down."""
    shown = np.unique(np.linspace(0, ranked.shape[1] - 1, _POINTS).round().astype(int))
    events, others = ranked[1:, ::-1].cumsum(axis=1)[:, shown]
    if not (events[-1] and others[-1]):
        raise LeastwiseError("These rows have only one of the two classes, so there is no curve to draw.")
    return events, others


def roc(panel: Any, ranked: Array) -> None:
    events, others = (np.append(0, own / own[-1]) for own in _running(ranked))
    panel.plot(others, events, color=COLOURS[0], linewidth=2)
    panel.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    label(panel, f"ROC curve: AUC {area_under(ranked):.3f}", "share of non-events flagged", "share of events flagged")


def precision_recall(panel: Any, ranked: Array) -> None:
    events, others = _running(ranked)
    panel.step(events / events[-1], events / (events + others), color=COLOURS[0], linewidth=2)
    panel.axhline(events[-1] / (events[-1] + others[-1]), color=GREY, linewidth=0.8)
    panel.set(xlim=(-0.02, 1.02), ylim=(0, 1.03))
    label(panel, "Precision and recall: the line is chance", "recall: share of events flagged", "precision")


def calibration_curve(panel: Any, ranked: Array) -> None:
    odds, events, others = ranked
    totals = events + others
    bins = ((totals.cumsum() - totals / 2) / totals.sum() * np.clip(totals.sum() // 15, 2, 10)).astype(int)
    sizes, expected, seen = (
        own[np.unique(bins)]
        for own in totals_by(bins, np.array([totals, totals * special.expit(odds), events]), bins[-1] + 1)
    )
    panel.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    panel.vlines(expected / sizes, *wilson(seen / sizes, sizes), color=COLOURS[0])
    panel.plot(expected / sizes, seen / sizes, "o", color=COLOURS[0])
    label(
        panel, "Calibration: groups should lie on the line", "predicted probability", "share of events (95% interval)"
    )


def wilson(shares: Array, counts: Array) -> tuple[Array, Array]:
    z = 1.96
    middle = (shares * counts + z * z / 2) / (counts + z * z)
    reach = z * np.sqrt(counts * shares * (1 - shares) + z * z / 4) / (counts + z * z)
    return middle - reach, middle + reach


RANKINGS = {"roc": roc, "precision_recall": precision_recall, "calibration": calibration_curve}


def ranking_picture(kind: str, ranked: Array) -> Picture:
    picture, (panel,) = Picture.grid(size=(4.8, 4.2))
    RANKINGS[kind](panel, ranked)
    return picture
