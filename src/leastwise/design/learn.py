"""Learn a design from the rows that count (transforms, centres and levels) and take their summary."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from leastwise.design.attendance import attendance, with_combinations, with_informative_groups
from leastwise.design.coding import Factor, calculated_levels, find_level
from leastwise.design.design import Design
from leastwise.design.frame import ModelFrame
from leastwise.design.grouping import Grouping
from leastwise.design.knots import with_means
from leastwise.design.limits import dense_columns, require_small_design
from leastwise.design.masking import Census, Mask
from leastwise.design.moments import Gram, Moments
from leastwise.design.rows import Rows
from leastwise.design.structure import MAX_COLUMNS, structure_of
from leastwise.design.transforms import centred, with_transforms
from leastwise.errors import LeastwiseError, Note
from leastwise.formula import COMPARISONS, Expression, Formula, RandomTerm, Variable, side_formula, spell, term_label
from leastwise.formula.syntax import DATE_PARTS
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import Tally
from leastwise.parallel import merge_all
from leastwise.sources import Block, Source
from leastwise.sources.mending import Mending
from leastwise.wording import provided, quoted, suggestion

Split: TypeAlias = Callable[[Rows], Iterable[tuple[int, Rows]]]


@dataclass(frozen=True)
class Learned:
    frame: ModelFrame
    gram: Gram
    rows: int
    nobs: int  # With their copies.
    log_weights: float
    ranges: dict[str, tuple[float, float]]
    notes: list[Note]
    sums: Any  # From the `also` of `learn`.
    parts: Mapping[int, Moments]  # And from its `split`.

    @property
    def dropped(self) -> int:
        return self.frame.source.size - self.rows


def learn(
    source: Source,
    formula: Formula,
    mask: Mask,
    outcome: bool | Array = True,
    eliminate: bool = True,
    centre_outcome: bool = True,
    may_saturate: bool = False,
    also: Callable[[Rows], Any] | None = None,
    ends: Sequence[float] = (),
    uncentred: Collection[Expression] = (),
    split: Split = lambda rows: [(0, rows)],
) -> Learned:
    """With `may_saturate`, a row can have a level to itself, as in a table of counts. `also` sums up more.

    An absorbed level is left out if its outcomes all lie at one of the `ends`. The atoms in `uncentred` stay so.
    `split` deals the rows into parts whose sums are kept apart too.
    """
    if not source.size:
        raise LeastwiseError("The data has no rows. Give a table with at least one row under its header.")
    design, mask = _first_design(source, formula, eliminate and not formula.groupings), replace(mask, spotless=False)
    if formula.random:
        mask = requiring(mask, source, formula.inputs)
        whole = requiring(mask, source, formula.columns)
        design = replace(design, sides=tuple(_side_design(source, term, whole) for term in formula.random))
    frame = centred(
        with_transforms(with_combinations(ModelFrame(source, design, mask, outcome))), centre_outcome, uncentred
    )
    factors, grouped = frame.design.factors, may_saturate or bool(mask.copies)
    if mask.survey:
        frame = replace(frame, mask=(mask := replace(frame.mask, survey=_survey_scale(frame))))
    if any(not factor.levels for factor in factors) or dense_columns(frame.design) > MAX_COLUMNS // 4:
        frame = _with_levels(
            frame, *_count_levels(frame), grouped
        )  # Levels without a row may be all that is too large.
    require_small_design(frame.design)
    summarise = partial(_summarise, also, ends, split)
    parts, census, (nobs, log_weights), sums, tallies = summarise(frame)
    if (informative := with_informative_groups(frame, tallies, ends)) is not frame:
        frame, (parts, census, (nobs, log_weights), sums, _) = informative, summarise(informative)
    census.require_rows(frame.design.formula)
    moments = merge_all(parts.values())
    trimmed = _with_levels(frame, [moments.level_weights(at) for at in range(len(factors))], census, grouped)
    if trimmed is not frame:
        frame, (parts, _, _, sums, _) = trimmed, summarise(trimmed)
        moments = merge_all(parts.values())
    ranges = dict(zip(frame.encoder.names, zip(census.low.tolist(), census.high.tolist())))
    if tiny := [name for name, (low, high) in ranges.items() if 0 < max(-low, high) < 1e-100]:
        raise LeastwiseError(f"The values of {quoted(tiny[0])} are too small to square. Rescale them to above 1e-100.")
    if census["kept"] + census["excluded"] == source.size:
        frame = replace(frame, mask=replace(mask, spotless=True))
    notes, gram = [*source.scan.notes, *census.notes(formula), *_notes(frame.design)], moments.gram(frame.design)
    if formula.smooths:
        frame = replace(frame, design=with_means(frame.design, gram))
    return Learned(frame, gram, census["kept"], nobs, log_weights, ranges, notes, sums, parts)


def requiring(mask: Mask, source: Source, columns: Sequence[str]) -> Mask:
    """A mask under which a row needs all these columns."""
    present = [name for name in columns if name in source.numbers]
    required = [name for name in columns if name in source.categorical]
    return replace(mask, present=(*mask.present, *present), required=(*mask.required, *required))


def _side_design(source: Source, term: RandomTerm, mask: Mask) -> Design:
    """The columns of a random term. Centring would change a model in which they are uncorrelated."""
    frame = ModelFrame(
        source,
        replace(_first_design(source, side_formula(term), False), mending=Mending()),
        replace(mask, trials=None),
        False,
    )
    require_small_design(frame.design)
    frame = with_transforms(frame)
    frame = centred(frame, False) if term.correlated and term.terms != ((),) else frame
    return (_with_levels(frame, *_count_levels(frame), True) if frame.design.factors else frame).design


def _first_design(source: Source, formula: Formula, eliminate: bool) -> Design:
    """With every level that the source has, and nothing centred yet."""
    structure = structure_of(formula, frozenset(source.numbers))
    used = set(formula.columns)
    _require_dates(formula, source)
    return Design(
        structure,
        numbers={name: column for name, column in source.numbers.items() if name in used},
        texts={name: replace(column, levels=()) for name, column in source.categorical.items() if name in used},
        factors=tuple(_factor(variable, source) for variable in structure.factors),
        learned={},
        centres=np.zeros(len(structure.atoms)),
        roundings=np.zeros(len(structure.atoms)),
        may_eliminate=eliminate,
        mending=source.mending,
        groupings=tuple(Grouping.of(by, [source.categorical[name].levels for name in by]) for by in formula.groupings),
    )


def _require_dates(formula: Formula, source: Source) -> None:
    for variable in (formula.outcome, *formula.variables):
        for part in variable.expression.walk():
            is_dated = part.kind in DATE_PARTS or any(own.kind == "date" for own in part.operands)
            if is_dated and (wrong := [name for name in part.columns if source.numbers[name].kind != "date"]):
                cause = f"{variable.label} needs dates, and {wrong[0]} holds plain numbers"
                raise LeastwiseError(f"{cause}. For a factor, write C({spell(wrong[0])}).")


def _factor(variable: Variable, source: Source) -> Factor:
    if variable.expression.kind != "column":
        return Factor(variable, calculated_levels(variable.expression))
    column = source.categorical[str(variable.expression.value)]
    if variable.equals:
        if find_level(text := variable.equals[1], column.levels) is None:
            hint = suggestion(text, column.levels, "levels")
            raise LeastwiseError(f"{variable.label} names {quoted(text)}, which no row has. {hint}")
        return Factor(variable, ("False", "True"))
    if not variable.lower:
        return Factor(variable, column.levels)
    merged = dict.fromkeys(level.lower() for level in column.levels)
    return Factor(variable, tuple(merged if column.declared else sorted(merged)))


def _survey_scale(frame: ModelFrame) -> float:
    """What gives the survey weights a mean of 1, so that no result depends on their unit."""
    encoder = frame.encoder

    def work(block: Block) -> tuple[float, Census]:
        rows, _, census = encoder.select(block)
        return float(rows.kinds["survey"].sum()), census

    total, census = frame.source.reduce(work, frame.width())
    census.require_rows(frame.design.formula)
    return frame.mask.survey * census["kept"] / total


def _summarise(
    also: Callable[[Rows], Any] | None, ends: Sequence[float], split: Split, frame: ModelFrame
) -> tuple[Any, ...]:
    encoder = frame.encoder

    def work(block: Block) -> tuple[dict[int, Moments], Census, tuple[int, float], Any, tuple[Tally, ...]]:
        rows, census = encoder.encode(block)
        logs = float(rows.repeated(np.log(rows.kinds["precision"])).sum()) if "precision" in rows.kinds else 0.0
        sums, tallies = also(rows) if also and rows.size else None, attendance(ends, rows) if rows.groups else ()
        parts = {key: Moments.for_least_squares(part) for key, part in (split(rows) if rows.size else ())}
        return parts, census, (rows.count, logs), sums, tallies

    return frame.source.reduce(work, frame.width())


def _count_levels(frame: ModelFrame) -> tuple[list[Array], Census]:
    encoder = frame.encoder

    def work(block: Block) -> tuple[Any, Census]:
        rows, census = encoder.encode(block)
        return tuple(np.bincount(c, minlength=len(f.levels)) for c, f in zip(rows.codes, rows.design.factors)), census

    counts, census = frame.source.reduce(work, frame.width())
    return list(counts), census


def _with_levels(frame: ModelFrame, weights: list[Array], census: Census, grouped: bool) -> ModelFrame:
    """Drop the levels that have no row. A comparison keeps both of its own."""
    census.require_rows(frame.design.formula)
    factors = tuple(
        Factor(f.variable, tuple(np.array(f.levels, object)[w > 0])) if not f.is_comparison and not w.all() else f
        for f, w in zip(frame.design.factors, weights)
    )
    for factor in factors:
        if len(factor.levels) >= census["kept"] > 2 and not grouped:
            raise LeastwiseError(
                f"{factor.variable.label} has {len(factor.levels):,} levels in {census['kept']:,} rows, so it is an "
                "identifier, which leaves nothing to estimate. Remove it from the formula."
            )
    return frame if factors == frame.design.factors else replace(frame, design=replace(frame.design, factors=factors))


def _notes(design: Design) -> Iterator[Note]:
    for label in map(term_label, design.formula.idle_removals):
        text = f"- {label} removed nothing, as {label} was not in the model. A difference is written I(a - b)."
        yield Note(text, serious=True)
    for name, column in design.numbers.items():
        if column.kind == "date" and Expression("column", value=name) in _outside_date_parts(design):
            yield Note(f"{name} is a date, and counts in days since 1970-01-01{provided(column.unit, ' in UTC')}.")
        elif column.kind == "date" and column.unit:
            yield Note(f"{name} has a time zone, and its hours and days are those of UTC.", serious=True)
    yield from design.mending.notes(design.formula.predictors)
    for factor in (factor for grouping in design.groupings for factor in grouping.factors):
        if (joined := "".join(factor.levels)) != joined.lower() and (twins := _twins(factor.levels, str.lower)):
            cause = f"The groups {twins} of {factor.column} differ only in case, and were kept apart."
            yield Note(f"{cause} If they are the same, correct the data.", serious=True)
    for factor in design.factors:
        if len(factor.levels) == 1:
            cause = f"{factor.variable.label} has the one level {quoted(factor.levels[0])} in these rows"
            yield Note(f"{cause}, so it has no effect to estimate.", serious=True)
        elif factor.column and (twins := _twins(factor.levels, str.lower)):
            cause = f"The levels {twins} of {factor.column} differ only in case."
            merge = f"Write lower({spell(factor.column)}) to merge them"
            if factor.variable.kind == "auto" and not design.texts[factor.column].declared:
                raise LeastwiseError(f"{cause} {merge}, or C({spell(factor.column)}) to keep them apart.")
            yield Note(f"{cause} They were kept apart. {merge}.", serious=True)
        elif factor.variable.kind == "auto" and (twins := _twins(factor.levels, _as_read)):
            cause = f"The levels {twins} of {factor.column} look like one that was typed in two ways."
            if not design.texts[str(factor.column)].declared:
                raise LeastwiseError(f"{cause} Correct the data, or write C({spell(factor.name)}) to keep them apart.")
            yield Note(f"{cause} They were kept apart: if they are the same, correct the data.", serious=True)


def _outside_date_parts(design: Design) -> set[Expression]:
    """What is calculated with as a number."""
    wholes = (*design.structure.atoms, *(factor.variable.expression for factor in design.factors))
    return {part for whole in wholes if whole.kind not in (*DATE_PARTS, *COMPARISONS) for part in whole.walk()}


def _as_read(level: str) -> str:
    """Without regard to its spacing or a closing stop."""
    return "".join(level.split()).rstrip(".,;。\0")


def _twins(levels: Sequence[str], key: Callable[[str], str]) -> str | None:
    """The first two levels that have the same key."""
    seen: dict[str, str] = {}
    for level in levels:
        if (first := seen.setdefault(key(level), level)) != level:
            return f"{quoted(first)} and {quoted(level)}"
    return None
