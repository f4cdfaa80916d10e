"""Which columns a formula needs from a table, and in which roles."""

from collections.abc import Iterable, Mapping, Sequence

from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.masking import Mask
from leastwise.errors import LeastwiseError, announce, warn
from leastwise.formula import Formula, parse, point_at, term_columns
from leastwise.sources import Column, MissingColumnError, Need, Source, Table, select


def read_formula(text: str, table: Table, reserved: Sequence[str]) -> Formula:
    """Parse a formula, with `.` standing for the columns other than the outcome's and the `reserved` ones."""
    if not isinstance(text, str):
        raise LeastwiseError(f'The formula comes first and is text, such as "y ~ x", not a {type(text).__name__}.')
    formula = parse(text)
    if formula.dot is None and not formula.idle_removals:
        return formula
    removed = term_columns(*formula.idle_removals)
    known = list(filter(None, dict.fromkeys([*formula.columns, *removed, *reserved])))
    try:
        names = table.names(known)
    except MissingColumnError as error:
        raise point_at(text, error.name, error.message) from None
    if formula.dot is None:
        return formula
    apart = (*formula.group_columns, *term_columns(*formula.instrumented, *formula.instruments))
    offsets = formula.offset.columns if formula.offset else ()
    if not (
        others := tuple(name for name in names if name not in (*formula.outcome.columns, *offsets, *apart, *reserved))
    ):
        raise LeastwiseError("The . in the formula stands for the other columns, and there are none. Write ~ 1.")
    return parse(text, others)


def predictor_needs(formula: Formula) -> Iterable[Need]:
    for variable in (*formula.variables, *formula.side_variables):
        bare = variable.expression.kind == "column" and variable.kind != "number"
        for name in (name for name in variable.columns if name not in formula.markers):
            yield Need(name, "number" if not bare else "auto" if variable.kind == "auto" else "levels")
    yield from (Need(name, "number") for name in (formula.offset.columns if formula.offset else ()))
    yield from (Need(name, "levels") for name in formula.group_columns)


def select_for(
    formulas: Sequence[Formula], table: Table, needs: Iterable[Need], like: Mapping[str, Column] | None = None
) -> Source:
    try:
        return select(table, needs, like)
    except MissingColumnError as error:
        formula = next((formula for formula in formulas if error.name in formula.columns), formulas[0])
        raise point_at(formula.text, error.name, error.message) from None


def frame_for_new(design: Design, table: Table, like: Mapping[str, Column], also: Iterable[Need]) -> ModelFrame:
    """New rows, read with the column types of the fit and the formats in `like`."""
    labelled = [factor.column for own in (design, *design.sides) for factor in own.factors if factor.column]
    for name in design.formula.group_columns:
        if design.absorbs or table.header_for(design.formula.asked_for).candidates(name):
            labelled.append(name)
        else:
            warn(f"The new rows have no {name}, so each is predicted for a new group.")
    numeric = [name for name in design.formula.asked_for if name in design.numbers]
    needs = [*(Need(name, "number") for name in numeric), *(Need(name, "levels") for name in labelled), *also]
    source = select_for([design.formula], table, needs, like)
    announce(design.mending.strangers(source.categorical))
    return ModelFrame(source.mended(design.mending), design, Mask(lenient=True), outcome=False)
