"""Predictions along one variable with the others held at typical values, for drawing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.inference.predictions import Predictor
from leastwise.inference.scales import natural_scale
from leastwise.models.covariance import Columns
from leastwise.models.fit import Fit
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block


def typical_row(rows: Block) -> Block:
    """Each column at its median or commonest level."""
    numbers = {name: np.quantile(values, [0.5], method="lower").astype(float) for name, values in rows.numbers.items()}
    codes = {
        name: np.bincount(codes[codes >= 0], minlength=1).argmax(0, keepdims=True) for name, codes in rows.codes.items()
    }
    return Block(0, 1, numbers, codes)


def curve(fit: Fit, frame: ModelFrame, rows: Block, varied: Mapping[str, Array], alpha: float) -> Columns:
    """In the outcome's own units. Other columns stand at the values that are typical of `rows`.

    `varied` gives numbers, or for a column of levels its codes in the frame's source.
    """
    size = max((len(values) for values in varied.values()), default=1)
    block = typical_row(rows).take(np.zeros(size, np.intp))
    for name, values in varied.items():
        (block.numbers if name in block.numbers else block.codes)[name] = values
    predictor = Predictor(fit, replace(frame, mask=Mask(), outcome=False), natural_scale(fit), alpha)
    return predictor(block)[0]
