"""Refuse a design that is too large, before any memory is spent on it."""

from leastwise.design.design import Design
from leastwise.design.structure import MAX_COLUMNS, Part, require_few_columns
from leastwise.errors import LeastwiseError
from leastwise.formula import term_label

MAX_TABLE_CELLS = 200_000_000  # Levels or clusters, times columns.


def dense_columns(design: Design) -> int:
    return sum(map(design.count_columns, _dense_parts(design)))


def _dense_parts(design: Design) -> list[Part]:
    return [part for part in design.structure.parts if design.eliminated not in part.full]


def require_small_design(design: Design) -> None:
    if (count := max(dense_columns(design), design.raw_size // 2)) > MAX_COLUMNS:
        widest = max(_dense_parts(design), key=design.count_columns)
        advice = (
            f"{term_label(widest.term)} makes {design.count_columns(widest):,} of them: remove it or merge its levels."
        )
        if design.may_eliminate:
            advice += " One factor may have any number of levels, if it is in no interaction and not Sum-coded."
            advice += " So may any number of absorbed ones, as in y ~ x | firm + year."
        require_few_columns(count, advice)
    if design.absorbs:
        require_small_table(design.held[-1].stop, "levels of the absorbed factors", design)
    if design.eliminated is not None:
        factor = design.eliminated_factor
        require_small_table(len(factor.levels), f"levels of {factor.variable.label}", design)


def require_small_table(count: int, what: str, design: Design) -> None:
    if count * design.raw_size > MAX_TABLE_CELLS:
        raise LeastwiseError(
            f"{count:,} {what} by {design.raw_size:,} columns is more than the limit of {MAX_TABLE_CELLS:,} sums. "
            "Use fewer of either."
        )
