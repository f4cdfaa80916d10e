"""From the text of a formula to typed terms. Knows nothing of data, and never runs the text as Python."""

from leastwise.formula.parser import parse, side_formula, with_every_level, with_exposure, with_markers, with_sizes
from leastwise.formula.statements import coefficient_position, parse_statements
from leastwise.formula.syntax import (
    COMPARISONS,
    DATE_PARTS,
    Basis,
    Expression,
    Formula,
    GroupedBy,
    RandomTerm,
    Term,
    Variable,
    spell,
    term_columns,
    term_label,
    written,
    written_number,
)
from leastwise.formula.tokens import point_at

__all__ = [
    "COMPARISONS",
    "DATE_PARTS",
    "Basis",
    "Expression",
    "Formula",
    "GroupedBy",
    "RandomTerm",
    "Term",
    "Variable",
    "coefficient_position",
    "parse",
    "parse_statements",
    "point_at",
    "side_formula",
    "spell",
    "term_columns",
    "term_label",
    "with_every_level",
    "with_exposure",
    "with_markers",
    "with_sizes",
    "written",
    "written_number",
]
