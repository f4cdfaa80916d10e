"""What is learnt about the numbers before any product is summed: the transforms' state, and a centre for each atom."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import reduce

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expressions import STEP, Recurrence, degree_to_learn, evaluate
from leastwise.design.frame import ModelFrame
from leastwise.design.knots import with_knots
from leastwise.design.masking import Census
from leastwise.errors import LeastwiseError
from leastwise.formula import Expression
from leastwise.numerics.doubledouble import Array, side_by_side
from leastwise.sources import Block
from leastwise.sources.columns import FLOAT_ROUNDING


def with_transforms(frame: ModelFrame) -> ModelFrame:
    """Learn `center`, `scale` and `poly`: one pass for each degree, the inner transforms first. And then the knots."""
    degrees = frame.design.structure.to_learn
    states = dict.fromkeys(degrees, Recurrence())
    while pending := [inner for inner in degrees if len(states[inner].norms) <= degrees[inner]]:
        ready = [inner for inner in pending if not _waits_for(inner, pending)]
        for inner, (norm, moment) in zip(ready, _recurrence_sums(frame, ready, dict(states))):
            states[inner] = _one_degree_more(inner, states[inner], norm, moment)
    return with_knots(replace(frame, design=replace(frame.design, learned=states)) if states else frame)


def _waits_for(expression: Expression, pending: list[Expression]) -> bool:
    return any(part.operands[0] in pending for part in expression.walk() if degree_to_learn(part) is not None)


def _recurrence_sums(
    frame: ModelFrame, ready: list[Expression], states: dict[Expression, Recurrence]
) -> list[list[float]]:
    """For each expression, its next polynomial's sum of squares, alone and times the centred expression."""
    encoder = frame.encoder

    def work(block: Block) -> tuple[Array, Census]:
        rows, columns, census = encoder.select(block)
        sums = np.zeros((len(ready), 2))
        with encoder.explaining(rows), np.errstate(over="ignore", invalid="ignore"):
            for row, inner in zip(sums, ready):
                state, x = states[inner], np.broadcast_to(evaluate(inner, columns, states), rows.size)
                squares = np.broadcast_to(state.polynomial(x, len(state.norms)) ** 2, rows.size)
                row[:] = squares.sum(), (squares * (x - state.shifts[0] if state.shifts else x)).sum()
        return sums, census

    sums, census = frame.source.reduce(work, frame.width())
    census.require_rows(frame.design.formula)
    return list(sums.tolist())


def _one_degree_more(inner: Expression, state: Recurrence, norm: float, moment: float) -> Recurrence:
    shifts, norms = state
    mean, variance = shifts[0] if shifts else 0, norms[1] / norms[0] if len(norms) > 1 else 0
    rounding = norms[-1] * (1e-28 * mean**2 + 1e-20 * variance) if norms else 0
    if not rounding < norm < math.inf:
        need = "vary, to be scaled" if len(norms) == 1 else f"have more than {len(norms)} distinct values, for poly()"
        raise LeastwiseError(f"{inner} must {need}. Use a lower degree, or remove the term.")
    return Recurrence((*shifts, mean + moment / norm), (*norms, norm))


def centred(frame: ModelFrame, centre_outcome: bool, uncentred: Collection[Expression] = ()) -> ModelFrame:
    """Choose round numbers near the atoms' means, from a few rows. A poor choice costs time, never accuracy."""
    design, encoder = frame.design, frame.encoder
    plain = [at for at, atom in enumerate(design.structure.atoms) if atom.kind != "basis"]  # A spline needs no centre.
    atoms = [design.structure.atoms[at] for at in plain]

    def glimpse(block: Block) -> list[tuple[Array, Array]] | None:
        rows, columns, _ = encoder.select(block)
        if not rows.size:
            return None
        with encoder.explaining(rows):
            values = np.array([evaluate(atom, columns, design.learned) for atom in atoms])
        return [(values, np.array([_inherited_rounding(atom, columns, design) for atom in atoms]))]

    if (glimpses := frame.source.peek(glimpse)) is None:
        return frame
    values, inherited = side_by_side([values for values, _ in glimpses]), reduce(np.maximum, (r for _, r in glimpses))
    mean, spread = values.sum(axis=1) / values.shape[1], values.max(axis=1) - values.min(axis=1)
    grid = np.ldexp(1.0, np.frexp(spread)[1] - 6)
    mean *= np.abs(mean) > spread / 32  # Near enough to zero, and a subtraction saved.
    centres = np.where(spread > 0, np.rint(mean / grid) * grid, values[:, 0])
    centres *= np.take(design.structure.centrable, plain)
    centres[-1] *= centre_outcome
    centres[[at for at, atom in enumerate(atoms) if atom in uncentred]] = 0
    stored = {name: column.rounding for name, column in design.numbers.items()}
    own = [FLOAT_ROUNDING if atom.operands else stored.get(str(atom.value), 0) for atom in atoms]
    every = np.zeros((2, len(design.structure.atoms)))
    every[:, plain] = centres, np.abs(centres) * own + inherited
    return replace(frame, design=replace(design, centres=every[0], roundings=every[1]))


def _inherited_rounding(atom: Expression, columns: dict[str, Array], design: Design) -> float:
    """How far the rounding of its columns typically moves a calculated atom."""
    total = 0.0
    for name in atom.columns if atom.operands else ():
        nudged = evaluate(atom, columns | {name: columns[name] * (1 + 1j * STEP)}, design.learned)
        total += design.numbers[name].rounding * float(np.median(np.abs(np.nan_to_num(nudged.imag / STEP))))
    return total
