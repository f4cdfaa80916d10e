"""Predictions along one variable with the others held at typical values, for drawing."""

from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.inference.predictions import Predictor
from leastwise.inference.scales import natural_scale
from leastwise.models.covariance import Columns
from leastwise.models.fit import Fit
from leastwise.sources import Block


def typical_values(design: Design, rows: Block) -> dict[str, Any]:
    """Each predictor's median, or the code of its commonest level."""
    return {
        name: float(np.quantile(rows.numbers[name], 0.5, method="lower"))
        if design.is_numeric(name)
        else int(np.bincount(rows.codes[name]).argmax())
        for name in design.formula.predictors
    }


def curve(fit: Fit, frame: ModelFrame, rows: Block, setting: Block, size: int, alpha: float) -> Columns:
    """`size` predictions, in the outcome's own units, at a `ModelFrame.setting` of every predictor in `rows`.

    A new row has the median weight.
    """
    if weights := fit.options.weights:
        setting.numbers.setdefault(weights, np.median(rows.numbers[weights]))
    predictor = Predictor(fit, replace(frame, mask=Mask(), outcome=False), natural_scale(fit), alpha)
    return predictor(rows.take(np.zeros(size, np.intp)).overridden(setting))[0]
