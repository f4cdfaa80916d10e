"""How well a fit predicts other rows whose outcomes are known."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from leastwise.contract.fit import Fit, Scale
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.design.rows import Rows
from leastwise.errors import LeastwiseError
from leastwise.inference.predictions import Predictor, Trouble, frame_to_predict
from leastwise.inference.scoring import Scorer, estimable_rows
from leastwise.inference.validation import Validation, scale_notes
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block
from leastwise.sources.columns import Need
from leastwise.sources.gaps import refuse_gap_codes
from leastwise.sources.table import Table


class Evaluated(NamedTuple):
    validation: Validation
    baseline: dict[str, float]  # The same measures, for always predicting the rows' average.
    threshold: float | None
    confusion: Array | None  # Outcomes by predictions, the event last.
    ranked: Array | None  # As `Scores.ranked` gives it.


def frame_to_score(fit: Fit, unit_of: Callable[[str], str], table: Table) -> ModelFrame:
    """New rows with their outcomes. They are weighted as the fitted ones were, if they have those columns."""
    formula, mask = fit.design.formula, fit.model.mask(fit.design.formula)
    header = table.header_for(formula.asked_for)
    weights, copies = (name if name and header.candidates(name) else None for name in (mask.weights, mask.copies))
    mask = Mask(weights, mask.survey if weights else 0.0, copies, mask.trials, lenient=True)
    needs = [*fit.model.outcome_needs(formula), *(Need(name, "number") for name in mask.numbers)]
    frame = frame_to_predict(fit, unit_of, table, False, needs)
    if not frame.source.size:
        raise LeastwiseError("The data has no rows. Give a table with at least one row under its header.")
    return replace(frame, mask=mask, outcome=fit.coded_outcome(frame.source))


def evaluate(fit: Fit, frame: ModelFrame, scale: Scale, threshold: float | None) -> Evaluated:
    is_event = fit.outcome_kind == "event"
    if threshold is not None and not (is_event and isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise LeastwiseError(
            f"threshold is a probability from 0 to 1, for an outcome of two classes, not {threshold!r} for this one."
        )
    scorer, predictor = Scorer.of(fit, scale, frame.source.size), Predictor(fit, frame, scale)
    encoder, bar = frame.encoder, 0.5 if threshold is None else float(threshold)

    def work(block: Block) -> tuple[Any, ...]:
        rows, census = encoder.encode(block)
        trouble = predictor.left_out(block, census)
        known = estimable_rows(fit, rows)
        trouble += Trouble(Counter(inestimable=rows.size - known.size))
        if not known.size:
            return None, trouble, None, census
        confusion = _confusion(known, fit.predictions(known)[""] >= bar) if is_event else None
        return scorer.held_out(fit, known), trouble, confusion, census

    scores, trouble, confusion, census = frame.source.reduce(work, predictor.width)
    notes = [replace(note, text=note.text.replace("NaN for", "Not scored:")) for note in trouble.notes(fit, None)]
    refuse_gap_codes(frame.source, dict(zip(encoder.names, zip(census.low.tolist(), census.high.tolist()))), fit.ranges)
    if scores is None:
        raise LeastwiseError(f"No row can be scored. {' '.join(map(str, notes))}")
    measures = scorer.measures(scores)
    baseline = scorer.of_a_constant(frame)
    if confusion is not None:
        with np.errstate(invalid="ignore"):
            hits = confusion[1, 1] / np.array([confusion[:, 1].sum(), confusion[1].sum()])
        measures |= {
            "precision": float(hits[0]),
            "recall": float(hits[1]),
            "accuracy": float(confusion.trace() / confusion.sum()),
        }
        baseline["accuracy"] = float(confusion.sum(axis=1).max() / confusion.sum())
    unscored = sum(trouble.counts[reason] for reason in ("missing", "undefined", "outside", "unseen", "inestimable"))
    validation = Validation("New rows", scores.rows, unscored, (*notes, *scale_notes(fit, scale)), measures)
    return Evaluated(validation, baseline, bar if is_event else None, confusion, scores.ranked() if is_event else None)


def _confusion(rows: Rows, called: Array) -> Array:
    outcomes, calls = np.array([1 - rows.outcome, rows.outcome]), np.array([~called, called])
    return np.asarray(rows.weighted(outcomes) @ calls.T)
