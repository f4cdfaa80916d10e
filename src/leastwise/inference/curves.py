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


def curve(fit: Fit, frame: ModelFrame, rows: Block, varied: Mapping[str, Array], alpha: float) -> Columns:
    """In the outcome's own units. Other columns stand at their median or commonest level among `rows`.

    `varied` gives numbers, or for a column of levels its codes in the frame's source.
    """
    size = max((len(values) for values in varied.values()), default=1)
    typical = {
        name: np.full(size, np.quantile(values, 0.5, method="lower"), float) for name, values in rows.numbers.items()
    }
    commonest = {
        name: np.full(size, np.bincount(codes[codes >= 0], minlength=1).argmax()) for name, codes in rows.codes.items()
    }
    for name, values in varied.items():
        (typical if name in typical else commonest)[name] = values
    predictor = Predictor(fit, replace(frame, mask=Mask(), outcome=False), natural_scale(fit), alpha)
    return predictor(Block(0, size, typical, commonest))[0]
