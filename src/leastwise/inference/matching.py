"""Bring several models onto the rows that all of them use."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from leastwise.contract.fit import Fit
from leastwise.contract.fitting import refit_without
from leastwise.contract.model import Fitted
from leastwise.design.frame import ModelFrame
from leastwise.errors import LeastwiseError, Note
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block
from leastwise.wording import counted, listed


def in_same_order(frames: Sequence[ModelFrame]) -> bool:
    """Whether a position stands for the same row in each frame, as far as sizes and labels can tell."""
    indexes = [index for frame in frames if (index := frame.source.table.index) is not None]
    return len({frame.source.size for frame in frames}) == 1 and all(index.equals(indexes[0]) for index in indexes)


def on_shared_rows(models: Sequence[Fitted]) -> tuple[Sequence[Fitted], list[Note]]:
    unshared = _unshared(models)
    if len(unshared[0]) == models[0][1].source.size:
        raise LeastwiseError("The models have no rows in common. Fit them to one table.")
    if all(len(gone) == fit.dropped for (fit, _), gone in zip(models, unshared)):
        return models, []
    refitted = [
        (fit, frame) if len(gone) == fit.dropped else refit_without(fit, frame, gone)
        for (fit, frame), gone in zip(models, unshared)
    ]
    counts, shared = listed([f"{fit.nobs:,}" for fit, _ in models], 10), counted(refitted[0][0].nobs, "row")
    text = f"The models used different rows ({counts}), so they were refitted on the {shared} that they share."
    return refitted, [Note(text, serious=True)]


def _unshared(models: Sequence[Fitted]) -> list[Array]:
    """In each model's own table, the positions of the rows that some model does not use."""
    dropped = [_dropped(*model) for model in models]
    indexes = [frame.source.table.index for _, frame in models]
    if in_same_order([frame for _, frame in models]):
        return [reduce(np.union1d, dropped)] * len(models)
    if all(index is not None and index.is_unique for index in indexes):
        shared = reduce(lambda a, b: a.intersection(b), (index.delete(gone) for index, gone in zip(indexes, dropped)))
        return [np.flatnonzero(~index.isin(shared)) for index in indexes]
    if len({fit.nobs for fit, _ in models}) == 1:
        return dropped
    raise LeastwiseError(
        "The models were fitted to different data, whose rows cannot be matched. Fit them to one table."
    )


def _dropped(fit: Fit, frame: ModelFrame) -> Array:
    encoder = frame.encoder

    def work(block: Block) -> list[Array]:
        kept = encoder.select(block)[0].kept
        return [] if kept is None else [block.positions(np.delete(np.arange(block.size), kept))]

    return np.concatenate(frame.source.reduce(work, frame.width())) if fit.dropped else np.zeros(0, np.int64)
