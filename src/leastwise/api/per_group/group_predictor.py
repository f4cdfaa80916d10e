"""Predict each row by its own group's fit."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from leastwise.api.per_group.group_fits import GroupFits
from leastwise.api.per_group.members import by_key, finder
from leastwise.contract.fit import Scale
from leastwise.design.frame import ModelFrame
from leastwise.engine.batches import columns_of
from leastwise.inference.predictions import Key, Predictor, Trouble
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block


class GroupPredictor(Predictor):
    def __init__(self, fits: GroupFits, frame: ModelFrame, scale: Scale, alpha: float | None) -> None:
        """`frame` has the batch's design, if there is a batch."""
        super().__init__(fits.example, frame, scale, alpha)
        self.fits, self.frame, self.find = fits, frame, finder(fits.grouping, frame.source.categorical)
        self.is_fitted = np.isin(np.arange(fits.grouping.size + 1), fits.fitted)

    def __call__(self, block: Block) -> tuple[dict[Key, Array], Trouble]:
        groups, fits = self.find(block), self.fits
        columns = {key: np.full(block.size, False if key[0] == "extrapolated" else np.nan) for key in self.keys}
        groups[lost := ~self.is_fitted[groups]] = -1
        trouble = Trouble(
            Counter(unseen=int(lost.sum())),
            {"unseen": f"a new or failed {fits.grouping.label(' and ')}"} if lost.any() else {},
        )
        if self.alpha is None and fits.batch and len(fits.batched):
            batched = np.flatnonzero(np.append(fits.batch.solved, False)[groups])
            trouble += self._estimate_batch(block, batched, groups, columns["estimate", ""])
            groups[batched] = -1
        for group, rows in by_key(groups):
            fit = fits[group]
            predictor = Predictor(fit, replace(self.frame, design=fit.design), self.scale, self.alpha)
            found, own = predictor(block.take(rows))
            trouble += replace(own, leverage=0.0)
            for key, values in found.items():
                columns[key][rows] = values
        return columns, trouble

    def _estimate_batch(self, block: Block, places: Array, groups: Array, estimates: Array) -> Trouble:
        """All at once. Only rows outside the range of the whole table are called extrapolated."""
        assert self.fits.batch
        if not len(places):
            return Trouble()
        rows, census = self.encoder.encode(block := block.take(places))
        keys, weights = groups[places[rows.in_block]], self.fits.batch.table[:, 0]
        eta = sum(own.take(keys) * column for own, column in zip(weights, columns_of(rows))) + rows.offset
        means = self.answers[""].link.respond(np.asarray(eta + rows.design.outcome_centre))[0]
        estimates[places[rows.in_block]] = means
        return self.left_out(block, census) + self._outside_ranges(rows, census)[1]
