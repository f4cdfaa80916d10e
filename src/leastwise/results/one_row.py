"""A prediction for one row of plain values, as a service asks for it, without the work of reading a table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.contract.answers import Answer
from leastwise.contract.fit import Fit
from leastwise.design.encoder import Encoder
from leastwise.design.masking import Mask
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block


class OneRow:
    """It answers only where there is nothing to convert, refuse or warn of. Otherwise the usual path does."""

    def __init__(self, fit: Fit) -> None:
        design = fit.design
        self.fit, self.encoder = fit, Encoder(design, {}, Mask(spotless=True, lenient=True), False)
        self.ranges = {name: fit.ranges[name] for name in design.formula.asked_for if name in design.numbers}
        self.levels = {
            own.column: {level: at for at, level in enumerate(own.levels)} for own in design.factors if own.column
        }
        self.markers = {name: np.zeros(1) for name in design.formula.markers}
        self.is_plain = (
            len(self.levels) == sum(bool(own.column) for own in design.factors)
            and len(self.ranges) + len(self.levels) == len(design.formula.asked_for)
            and not any(own.variable.equals or own.variable.expression.kind == "cut" for own in design.factors)
            and all(design.numbers[name].kind == "number" and not design.numbers[name].missing for name in self.ranges)
            and not design.groupings
            and bool(fit.solution.kept.all())
        )
        self.usual = 4 * fit.typical_leverage

    def __call__(self, values: dict[Any, Any], answer: Answer, largest: Callable[[], float]) -> Array | None:
        if not self.is_plain or any(type(own) not in (float, int, str) for own in values.values()):
            return None
        block = Block(0, 1, dict(self.markers))
        for name, (low, high) in self.ranges.items():
            if isinstance(value := values.get(name), str | None) or not low <= value <= high:
                return None
            block.numbers[name] = np.array([value], float)
        for name, codes in self.levels.items():
            if (code := codes.get(values.get(name))) is None:  # type: ignore[arg-type]
                return None
            block.codes[name] = np.array([code])
        rows, solution = self.encoder(block), self.fit.solution
        if not rows.size:
            return None
        spread = solution.spread(rows, solution.project(rows, solution.directions))[0]
        found = answer(rows)
        is_possible = not answer.bounded or answer.bounded.reach[0] <= found[0] <= answer.bounded.reach[1]
        return found if is_possible and (spread <= self.usual or spread <= 4 * largest()) else None
