"""Name the terms that separate a logistic model's outcomes."""

import numpy as np

from leastwise.design.design import Design
from leastwise.design.moments import Gram
from leastwise.errors import LeastwiseError, SeparationError
from leastwise.formula import Term, term_label
from leastwise.models.newton import Newton, UnboundedError
from leastwise.models.solution import Point, Solution
from leastwise.models.submodels import dropping, without_levels
from leastwise.wording import listed

_MAX_SUSPECTS = 4


def separation_error(newton: Newton, solution: Solution, gram: Gram, error: UnboundedError) -> SeparationError:
    suspects = _suspects(solution.design, gram, error.direction)
    # Where the outcomes are split cleanly, innocent terms ride along. Keep the fewest that separate by themselves.
    for count in range(1, min(len(suspects), _MAX_SUSPECTS + 1)):
        if found := _separates(newton, solution, gram, suspects[:count]):
            suspects, error = suspects[:count], found
            break
    kind, rows = ("Complete", "every row") if error.complete else ("Quasi-complete", "some rows")
    return SeparationError(
        f"{kind} separation: {listed(list(map(term_label, suspects)))} predicts the outcome perfectly in {rows}, "
        "so the likelihood has no maximum and the coefficients would be infinite. Pass firth=True (--firth on the "
        "command line) for finite estimates, merge rare levels, or remove the term."
    )


def _suspects(design: Design, gram: Gram, direction: Point) -> list[Term]:
    """The terms that move along `direction`, those that move the rows most first."""
    norms = np.sqrt(design.column_squares(gram.raw))
    pulls = np.abs(direction.dense) * norms
    by_term = {term: float(pulls[design.columns_of([term])].max(initial=0)) for term in design.formula.terms if term}
    if design.eliminated_term:
        by_term[design.eliminated_term] = float(np.max(np.abs(direction.levels)) * norms.max())
    moving = [term for term, pull in by_term.items() if pull > 1e-5 * max(by_term.values())]
    return sorted(moving, key=lambda term: -by_term[term])


def _separates(newton: Newton, solution: Solution, gram: Gram, terms: list[Term]) -> UnboundedError | None:
    design = solution.design
    others = design.columns_of([term for term in design.formula.terms if term and term not in terms])
    if design.eliminated_term not in (None, *terms):
        solution = without_levels(gram, solution)[0]
    try:
        newton.maximise_given(solution, dropping(solution, others))
    except UnboundedError as error:
        return error
    except LeastwiseError:
        pass
    return None
