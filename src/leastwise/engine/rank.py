"""What is said when the rows cannot support all the columns."""

from collections.abc import Iterator

import numpy as np

from leastwise.design.learn import Learned
from leastwise.engine.curves import curves_of
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import Term, term_label
from leastwise.numerics.doubledouble import rounded
from leastwise.wording import listed, provided


def require_enough_rows(learned: Learned) -> None:
    """Columns of empty cells do not count, since they are simply aliased. A smooth needs only two rows."""
    design, nobs = learned.frame.design, learned.nobs
    if design.terms[design.formula.terms[-1]].stop <= nobs:
        return
    squares = design.column_squares(learned.gram.raw)
    empty = sum(bool(column.contrasts) for column, square in zip(design.columns, squares) if not square)
    if (count := len(design.names) - empty - sum(len(curve.bends) - 1 for curve in curves_of(design))) > nobs:
        term, span = max(design.terms.items(), key=lambda item: len(item[1]))
        blame = f" {term_label(term)} alone has {len(span):,}, so it may be an identifier."
        raise LeastwiseError(
            f"The model has {count:,} coefficients and there are only {nobs:,} rows."
            f"{provided(len(span) > nobs / 2 > 2, blame)} Use fewer terms, or more rows."
        )


def aliasing_notes(solution: Solution) -> Iterator[Note]:
    if solution.kept.all():
        return
    names = [solution.design.columns[at].name for at in np.flatnonzero(~solution.kept)]
    others = [term_label(term) for term in _determining_terms(solution) if term]
    if solution.design.absorbs and np.abs(np.asarray(solution.groups.part(solution.aliases))).max() > 1:
        others.append(f"the absorbed {listed(solution.design.grouping_labels)}")
    cause = f"determined by {listed(others)}" if others else "constant in these rows, or an empty cell"
    are, each, them = ("is", "it", "it") if len(names) == 1 else ("are", "each", "them")
    yield Note(
        f"{listed(names)} cannot be estimated and {are} NaN (aliased): {each} is {cause}. "
        f"The other coefficients are those of the model without {them}.",
        serious=True,
    )


def _determining_terms(solution: Solution) -> list[Term]:
    """Those that have a real part in some aliased direction."""
    typical = 1 / np.maximum(np.abs(solution.root).max(axis=1, initial=0), 1e-300)
    share = np.abs(rounded(solution.table)[:, solution.aliases]) * np.where(solution.kept, typical, 0)[:, None]
    involved = np.flatnonzero((share > 1e-7 * share.max(axis=0)).any(axis=1))
    terms: list[Term] = [solution.design.columns[at].term for at in involved]
    if (moves := solution.groups.part(solution.aliases)) is not None and np.abs(moves).max() > 1:
        terms += solution.groups.terms
    return list(dict.fromkeys(terms))
