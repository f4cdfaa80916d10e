"""Learn a design from the rows that count (transforms, centres and levels) and take their summary."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.coding import Factor
from leastwise.design.design import Design
from leastwise.design.encoder import Census, Mask
from leastwise.design.expressions import STEP, Recurrence, degree_to_learn, evaluate
from leastwise.design.frame import ModelFrame
from leastwise.design.moments import Gram, Moments
from leastwise.design.structure import MAX_COLUMNS, require_few_columns, structure_of
from leastwise.errors import LeastwiseError, Note, counted, listed, quoted
from leastwise.formula import Expression, Formula, Variable, spell, term_label
from leastwise.numerics.doubledouble import Array
from leastwise.sources import Block, Source
from leastwise.sources.columns import FLOAT_ROUNDING

MAX_TABLE_CELLS = 200_000_000  # Levels or clusters, times columns.


@dataclass(frozen=True)
class Learned:
    frame: ModelFrame
    gram: Gram
    census: Census
    log_weights: float
    notes: list[Note]

    @property
    def guarded(self) -> ModelFrame:
        """The frame for passes after the fit, by when the data's owner may have changed it."""
        count = len(self.frame.design.structure.features)
        return replace(self.frame, products=self.gram.raw[:count, :count])

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return dict(zip(self.frame.encoder.names, zip(self.census.low.tolist(), self.census.high.tolist())))


def learn(
    source: Source,
    formula: Formula,
    mask: Mask,
    outcome: bool | Array = True,
    eliminate: bool = True,
    centre_outcome: bool = True,
) -> Learned:
    if not source.size:
        raise LeastwiseError("The data has no rows. Give a table with at least one row under its header.")
    structure = structure_of(formula, frozenset(source.numbers))
    used = {*formula.outcome.columns, *formula.predictors}
    numbers, labels = ({name: kind[name] for name in kind if name in used} for kind in (source.numbers, source.levels))
    factors, blank = tuple(_factor(variable, source) for variable in structure.factors), np.zeros(len(structure.atoms))
    labels = {name: replace(column, levels=()) for name, column in labels.items()}
    frame = ModelFrame(
        source,
        Design(structure, numbers, labels, factors, {}, blank, blank, eliminate),
        replace(mask, spotless=False),
        outcome,
    )
    frame = _centred(_with_transforms(frame), centre_outcome)
    if any(not factor.levels for factor in factors) or _dense_columns(frame.design) > MAX_COLUMNS // 4:
        frame = _with_levels(frame, *_count_levels(frame))  # Levels without a row may be all that is too large.
    _require_small_enough(frame.design)
    moments, census, log_weights = _summarise(frame)
    trimmed = _with_levels(frame, [moments.level_weights(at) for at in range(len(factors))], census)
    if trimmed is not frame:
        frame, moments = trimmed, _summarise(trimmed)[0]
    frame = replace(frame, mask=replace(mask, spotless=census["kept"] + census["excluded"] == source.size))
    learned = Learned(
        frame, moments.gram(frame.design), census, log_weights, [*source.scan.notes, *_notes(frame, census)]
    )
    for name, (low, high) in learned.ranges.items():
        if 0 < max(-low, high) < 1e-100:
            raise LeastwiseError(f"The values of {quoted(name)} are too small to square. Rescale them to above 1e-100.")
    return learned


def _factor(variable: Variable, source: Source) -> Factor:
    if variable.expression.kind != "column":
        return Factor(variable, ("False", "True"))
    column = source.levels[str(variable.expression.value)]
    if not variable.lower:
        return Factor(variable, column.levels)
    merged = dict.fromkeys(level.lower() for level in column.levels)
    return Factor(variable, tuple(merged if column.declared else sorted(merged)))


def _summarise(frame: ModelFrame) -> tuple[Moments, Census, float]:
    encoder = frame.encoder

    def work(block: Block) -> tuple[Moments, Census, float]:
        rows, census = encoder.encode(block)
        return Moments.of(rows, rows.weights), census, 0.0 if rows.weights is None else np.log(rows.weights).sum()

    return frame.source.reduce(work, frame.width())


def _count_levels(frame: ModelFrame) -> tuple[list[Array], Census]:
    encoder = frame.encoder

    def work(block: Block) -> tuple[Any, Census]:
        rows, census = encoder.encode(block)
        return tuple(np.bincount(c, minlength=len(f.levels)) for c, f in zip(rows.codes, rows.design.factors)), census

    counts, census = frame.source.reduce(work, frame.width())
    return list(counts), census


def _with_levels(frame: ModelFrame, weights: list[Array], census: Census) -> ModelFrame:
    """Drop the levels that have no row. A comparison keeps both of its own."""
    _require_rows(census)
    factors = tuple(
        Factor(f.variable, tuple(np.array(f.levels, object)[w > 0])) if f.column and not w.all() else f
        for f, w in zip(frame.design.factors, weights)
    )
    for factor in factors:
        if len(factor.levels) >= census["kept"] > 2:
            raise LeastwiseError(
                f"{factor.variable.label} has {len(factor.levels):,} levels in {census['kept']:,} rows, so it is an "
                "identifier, which leaves nothing to estimate. Remove it from the formula."
            )
    return frame if factors == frame.design.factors else replace(frame, design=replace(frame.design, factors=factors))


def _require_rows(census: Census) -> None:
    if not census["kept"]:
        raise LeastwiseError(f"No rows are left to fit. {' '.join(map(str, _row_notes(census)))} Check those columns.")


def _dense_columns(design: Design) -> int:
    return sum(design.count_columns(part) for part in design.structure.parts if design.eliminated not in part.full)


def _require_small_enough(design: Design) -> None:
    if (count := max(_dense_columns(design), design.raw_size // 2)) > MAX_COLUMNS:
        widest = max((p for p in design.structure.parts if design.eliminated not in p.full), key=design.count_columns)
        one_large = " One factor may have any number of levels, if it is in no interaction and not Sum-coded."
        advice = (
            f"{term_label(widest.term)} makes {design.count_columns(widest):,} of them: remove it or merge its levels."
        )
        require_few_columns(count, advice + one_large * design.may_eliminate)
    if design.eliminated is not None:
        factor = design.factors[design.eliminated]
        require_small_table(len(factor.levels), f"levels of {factor.variable.label}", design)


def require_small_table(count: int, what: str, design: Design) -> None:
    if count * design.raw_size > MAX_TABLE_CELLS:
        raise LeastwiseError(
            f"{count:,} {what} by {design.raw_size:,} columns is more than the limit of {MAX_TABLE_CELLS:,} sums. "
            "Use fewer of either."
        )


def _with_transforms(frame: ModelFrame) -> ModelFrame:
    """Learn `center`, `scale` and `poly`: one pass for each degree, the inner transforms first."""
    wanted = frame.design.structure.to_learn
    states = dict.fromkeys(wanted, Recurrence())
    while pending := [inner for inner in wanted if len(states[inner].norms) <= wanted[inner]]:
        ready = [
            x for x in pending if not any(p.operands[0] in pending for p in x.walk() if degree_to_learn(p) is not None)
        ]
        sums, census = _recurrence_sums(frame, {inner: states[inner] for inner in ready}, dict(states))
        _require_rows(census)
        for inner, (norm, moment) in zip(ready, sums):
            shifts, norms = states[inner]
            variance = norms[1] / norms[0] if len(norms) > 1 else 0
            rounding = norms[-1] * (1e-28 * shifts[0] ** 2 + 1e-20 * variance) if norms else 0
            if not rounding < norm < math.inf:
                need = (
                    "vary, to be scaled"
                    if len(norms) == 1
                    else f"have more than {len(norms)} distinct values, for poly()"
                )
                raise LeastwiseError(f"{inner} must {need}. Use a lower degree, or remove the term.")
            states[inner] = Recurrence((*shifts, (shifts[0] if shifts else 0) + moment / norm), (*norms, norm))
    return replace(frame, design=replace(frame.design, learned=states)) if states else frame


def _recurrence_sums(
    frame: ModelFrame, ready: dict[Expression, Recurrence], states: dict[Expression, Recurrence]
) -> tuple[list[list[float]], Census]:
    encoder = frame.encoder

    def work(block: Block) -> tuple[Array, Census]:
        rows, columns, census = encoder.select(block)
        sums = np.zeros((len(ready), 2))
        with encoder.explaining(rows), np.errstate(over="ignore", invalid="ignore"):
            for row, (inner, state) in zip(sums, ready.items()):
                x = np.broadcast_to(evaluate(inner, columns, states), rows.size)
                squares = np.broadcast_to(state.polynomial(x, len(state.norms)) ** 2, rows.size)
                row[:] = squares.sum(), (squares * (x - state.shifts[0] if state.shifts else x)).sum()
        return sums, census

    sums, census = frame.source.reduce(work, frame.width())
    return sums.tolist(), census


def _centred(frame: ModelFrame, centre_outcome: bool) -> ModelFrame:
    """Choose round numbers near the atoms' means, from a few rows. A poor choice costs time, never accuracy."""
    design, encoder = frame.design, frame.encoder
    atoms, roundings = design.structure.atoms, {name: column.rounding for name, column in design.numbers.items()}

    def work(block: Block) -> list[Array] | None:
        rows, columns, _ = encoder.select(block)
        if not rows.size:
            return None
        with encoder.explaining(rows):
            values = np.array([evaluate(atom, columns, design.learned) for atom in atoms])
        noise = np.zeros(len(atoms))
        for at, atom in enumerate(atoms):
            for name in atom.columns if atom.operands else ():
                nudged = evaluate(atom, columns | {name: columns[name] * (1 + 1j * STEP)}, design.learned)
                noise[at] += roundings[name] * np.median(np.abs(np.nan_to_num(nudged.imag / STEP)))
        return [np.array([values.sum(axis=1) / rows.size, values.min(axis=1), values.max(axis=1), noise])]

    if (glimpses := frame.source.peek(work)) is None:
        return frame
    found = np.array(glimpses)
    mean, spread = found[:, 0].sum(axis=0) / len(found), found[:, 2].max(axis=0) - found[:, 1].min(axis=0)
    grid = np.ldexp(1.0, np.frexp(spread)[1] - 6)
    mean *= np.abs(mean) > spread / 32  # Near enough to zero, and a subtraction saved.
    centres = np.where(spread > 0, np.round(mean / grid) * grid, found[0, 1]) * design.structure.centrable
    centres[-1] *= centre_outcome
    own = np.array([FLOAT_ROUNDING if atom.operands else roundings.get(str(atom.value), 0) for atom in atoms])
    return replace(
        frame, design=replace(design, centres=centres, roundings=own * np.abs(centres) + found[:, 3].max(axis=0))
    )


def _row_notes(census: Census) -> Iterator[Note]:
    total = census["kept"] + census["missing"]
    if census["missing"]:
        causes = listed([f"{name}: {count:,}" for name, count in census.by_column("missing").items()], 6, "and")
        text = f"Dropped {census['missing']:,} of {counted(total, 'row')} for missing values ({causes})."
        yield Note(text, serious=census["missing"] > total / 4)
    if census["weightless"]:
        yield Note(f"Left out {counted(census['weightless'], 'row')} of weight 0.")
    if census["excluded"]:
        yield Note(f"Excluded {counted(census['excluded'], 'row')} as asked.")


def _notes(frame: ModelFrame, census: Census) -> Iterator[Note]:
    yield from _row_notes(census)
    design = frame.design
    for term in design.formula.idle_removals:
        label = term_label(term)
        yield Note(
            f"- {label} removed nothing, as {label} was not in the model. A difference is written I(a - b).", True
        )
    for name, column in design.numbers.items():
        if column.kind == "date":
            yield Note(f"{name} is a date, and counts in days since 1970-01-01.")
    for factor in design.factors:
        label = factor.variable.label
        if len(factor.levels) == 1:
            yield Note(
                f"{label} has the one level {quoted(factor.levels[0])} in these rows, so it has no effect to estimate.",
                True,
            )
        elif factor.column and not factor.variable.lower and len({*map(str.lower, factor.levels)}) < len(factor.levels):
            first: dict[str, str] = {}
            twins = next(
                (first[key], level) for level in factor.levels if first.setdefault(key := level.lower(), level) != level
            )
            cause = f"The levels {quoted(twins[0])} and {quoted(twins[1])} of {factor.column} differ only in case."
            merge = f"Write lower({spell(factor.column)}) to merge them"
            if factor.variable.kind == "auto" and not design.labels[factor.column].declared:
                raise LeastwiseError(f"{cause} {merge}, or C({spell(factor.column)}) to keep them apart.")
            yield Note(f"{cause} They were kept apart. {merge}.", serious=True)
