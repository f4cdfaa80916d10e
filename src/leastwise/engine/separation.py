"""Name the terms, and the levels, whose estimates would run off to infinity."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram
from leastwise.design.rows import Rows
from leastwise.engine.climbing import UnboundedError
from leastwise.engine.solution import Point, Solution
from leastwise.engine.submodels import dropping, without_groups
from leastwise.errors import LeastwiseError
from leastwise.formula import Term, term_label
from leastwise.numerics.doubledouble import Array
from leastwise.wording import listed, provided, quoted

_MAX_SUSPECTS = 4


class Separation(NamedTuple):
    terms: str
    complete: bool
    levels: str  # Such as " (level 'b')", where whole levels of one factor are the cause.

    def describe(self, remedy: str) -> str:
        kind, rows = ("Complete", "every row") if self.complete else ("Quasi-complete", "some rows")
        return (
            f"{kind} separation: {self.terms} predicts the outcome perfectly in {rows}{self.levels}, "
            f"so the likelihood has no maximum and the coefficients would be infinite. {remedy}"
        )


def separation(
    frame: ModelFrame,
    solution: Solution,
    gram: Gram,
    error: UnboundedError,
    maximise_given: Callable[[Solution, Array], object],
    points: Callable[..., Sequence[Point]] = lambda direction: [direction],
) -> Separation:
    """`points` gives each linear predictor's part of a direction."""
    suspects = _suspects(solution.design, gram, points(error.direction))
    # Where the outcomes are split cleanly, innocent terms ride along. Keep the fewest that separate by themselves.
    for count in range(1, min(len(suspects), _MAX_SUSPECTS + 1)):
        if found := _separates(maximise_given, solution, gram, suspects[:count]):
            suspects, error = suspects[:count], found
            break
    levels = provided(not error.complete, _levels(frame, suspects, points(error.direction)))
    return Separation(listed(list(map(term_label, suspects))), error.complete, levels)


def _suspects(design: Design, gram: Gram, directions: Sequence[Point]) -> list[Term]:
    """The terms that move along the directions, those that move the rows most first."""
    norms = np.sqrt(design.column_squares(gram.raw))
    pulls = np.abs([direction.dense for direction in directions]).max(axis=0) * norms
    by_term = {term: float(pulls[design.columns_of([term])].max(initial=0)) for term in design.formula.terms if term}
    if design.eliminated_term:
        by_term[design.eliminated_term] = float(np.max(np.abs(directions[0].groups)) * norms.max())
    moving = [term for term, pull in by_term.items() if pull > 1e-5 * max(by_term.values())]
    return sorted(moving, key=lambda term: -by_term[term])


def _separates(
    maximise_given: Callable[[Solution, Array], object], solution: Solution, gram: Gram, terms: list[Term]
) -> UnboundedError | None:
    design = solution.design
    others = design.columns_of([term for term in design.formula.terms if term and term not in terms])
    if not {*solution.groups.terms} <= {*terms}:
        solution = without_groups(gram, solution)[0]
    try:
        maximise_given(solution, dropping(solution, others))
    except UnboundedError as error:
        return error
    except LeastwiseError:
        pass
    return None


def _levels(frame: ModelFrame, suspects: list[Term], directions: Sequence[Point]) -> str:
    design = frame.design
    if len(suspects) != 1 or len(suspects[0]) != 1 or (at := design.structure.factor_at.get(suspects[0][0])) is None:
        return ""
    raw = design.to_raw(np.column_stack([direction.dense for direction in directions]))
    groups = np.column_stack([directions[0].groups]) if np.ndim(directions[0].groups) else None
    names = design.factors[at].levels

    def work(rows: Rows) -> Array:
        return np.bincount(rows.codes[at], np.abs(rows.times(raw, groups)).max(axis=0) > 1e-3, len(names))

    moving = [quoted(names[level]) for level in np.flatnonzero(frame.reduce(work))]
    return provided(0 < len(moving) < len(names), f" (at the level{provided(moving[1:], 's')} {listed(moving)})")
