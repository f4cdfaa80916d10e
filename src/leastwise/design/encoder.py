"""Turn a block of a source into `Rows`: one mask for every column, then the features."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from operator import mul

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expressions import STEP, UndefinedError, evaluate
from leastwise.design.masking import Census, Fault, Mask, tally_faults
from leastwise.design.rows import Kind, Rows
from leastwise.design.structure import Monomial
from leastwise.errors import RowError
from leastwise.formula import Expression
from leastwise.formula.syntax import DATE_PARTS
from leastwise.numerics.doubledouble import DD, Array, Real, power
from leastwise.sources import Block, Column
from leastwise.wording import quoted

_LARGEST = 1e100  # Beyond this, sums of squares come near overflow.


class Encoder:
    """`outcome` is whether to read the outcome, or for one made of levels, the number that each stands for."""

    def __init__(self, design: Design, levels: Mapping[str, Column], mask: Mask, outcome: bool | Array) -> None:
        self.design, self.mask, self.outcome = design, mask, outcome
        structure = design.structure
        # Bare columns are copied straight into their features. Other columns go above them in the same buffer.
        self.bare = [str(structure.atoms[atom].value) for atom in structure.bare]
        self.extra = [name for name in dict.fromkeys(self._other_columns()) if name not in self.bare]
        self.names = self.extra + self.bare
        self.centres = design.centres[structure.bare, None]
        moved = self.centres.nonzero()[0].tolist()
        few = 4 * len(moved) < len(self.bare)  # Then one subtraction for each is faster than one for all.
        self.off_centre = [slice(at, at + 1) for at in moved] if few else [slice(len(self.bare))]
        self.lookups = [factor.lookup(levels) for factor in design.factors]
        self.group_lookups = [[factor.lookup(levels) for factor in own.factors] for own in design.groupings]
        self.in_place = {  # The splines whose columns are a run of features, and can be written straight there.
            spline: slice(places[0], places[0] + len(places))
            for spline, atoms in structure.splines.items()
            if -1 not in (places := [structure.feature_at.get(((atom, 1),), -1) for atom in atoms])
        }
        self.sides = [Encoder(side, levels, Mask(), False).columns for side in design.sides]

    def _other_columns(self) -> Iterator[str]:
        """Those that calculated features, comparisons and the weights read."""
        structure = self.design.structure
        for at in range(len(self.bare), structure.one):
            if at != structure.outcome or self.outcome is not False:
                for atom, _ in structure.features[at]:
                    yield from structure.atoms[atom].columns
        for factor in self.design.factors:
            yield from () if factor.column else factor.variable.columns
        yield from self.mask.numbers

    def __call__(self, block: Block, precise: bool = False) -> Rows:
        return self.encode(block, precise)[0]

    def encode(self, block: Block, precise: bool = False) -> tuple[Rows, Census]:
        undefined: list[Fault] = []
        while True:
            rows, columns, census = self.select(block, undefined)
            with self.explaining(rows):
                try:
                    self._compute(rows, columns, precise)
                    return rows, census
                except UndefinedError as error:
                    if not self.mask.lenient:
                        raise
                    which = np.isin(np.arange(block.size), rows.in_block[error.rows])[None]
                    reason = "unseen" if error.expression.kind in (*DATE_PARTS, "cut") else "undefined"
                    undefined.append((reason, [str(error.expression)], which))

    def _compute(self, rows: Rows, columns: dict[str, Real], precise: bool) -> None:
        structure, bare = self.design.structure, len(self.bare)
        atoms: dict[int, Real] = {}
        for at, (factor, lookup) in enumerate(zip(self.design.factors, self.lookups)):
            if not factor.column:
                codes = evaluate(factor.variable.expression, columns, self.design.learned).astype(np.intp)
                rows.codes[at] = codes = codes if lookup is None else lookup[codes]
                if codes.min(initial=0) < 0:
                    raise UndefinedError(factor.variable.expression, np.flatnonzero(codes < 0))
        if precise:
            rows.features, columns = DD(rows.features), {name: DD(values) for name, values in columns.items()}
        pending = np.arange(structure.one) >= bare
        for spline, span in () if precise else self.in_place.items():
            x, pending[span] = evaluate(spline.operands[0], columns, self.design.learned), False
            atoms.update(zip(structure.splines[spline], self.design.learned[spline].columns(x, rows.features[span])))
        for at in pending.nonzero()[0].tolist():
            unread = at == structure.outcome and self.outcome is False
            rows.features[at] = 0.0 if unread else self._product(structure.features[at], columns, atoms)
        for span in self.off_centre:
            rows.features[span] -= self.centres[span]
        rows.features[-1] = 1.0
        if "trials" in rows.kinds:
            self._divide_by_trials(rows)

    def _divide_by_trials(self, rows: Rows) -> None:
        trials, label = rows.kinds["trials"], self.design.formula.outcome.expression
        if (wrong := (rows.outcome < 0) | (rows.outcome > trials * (1 + 1e-12))).any():
            row = int(wrong.argmax())
            cause = f"{label} is {rows.outcome[row]:g} out of {trials[row]:g} trials at @row"
            raise RowError(int(rows.positions[row]), f"{cause}. A count must lie from 0 to its trials: correct it.")
        rows.features[self.design.structure.outcome] = np.minimum(rows.outcome / trials, 1)

    def select(self, block: Block, more: Sequence[Fault] = ()) -> tuple[Rows, dict[str, Real], Census]:
        """The rows that count, with their features still to be computed, and their numeric columns."""
        design, count, spotless = self.design, len(self.names), self.mask.spotless
        buffer = np.empty((len(self.extra) + len(design.structure.features), block.size))
        if count:
            sources = [self._numbers(block, name) for name in self.names]
            np.concatenate(sources, out=buffer[:count].reshape(-1), casting="unsafe")
        low = np.ones(count) if spotless else buffer[:count].min(axis=1)  # A gap shows here for free.
        codes = [factor.codes(lookup, block) for factor, lookup in zip(design.factors, self.lookups)]
        groups = [
            grouping.find([factor.codes(lookup, block) for factor, lookup in zip(grouping.factors, lookups)])
            for grouping, lookups in zip(design.groupings, self.group_lookups)
        ]
        kept, counts = tally_faults(chain(self._faults(block, buffer, low, codes, groups), more), block.size)
        if kept is not None:
            whole, buffer = buffer, np.empty((len(buffer), len(kept)))
            whole[:count].take(kept, axis=1, out=buffer[:count], mode="clip")
            low = buffer[:count].min(axis=1, initial=np.inf)
            codes, groups = [values[kept] for values in codes], [values[kept] for values in groups]
        high = low if spotless else buffer[:count].max(axis=1, initial=-np.inf)
        columns = dict(zip(self.names, buffer))
        rows = Rows(design, buffer[len(self.extra) :], codes, None, block, kept, groups=groups, sides=self.sides)
        self._require_usable(rows, columns, low.tolist(), high.tolist())
        if self.mask.numbers or self.mask.trials:
            with self.explaining(rows):
                rows.kinds = dict(self._kinds(rows, columns))
            rows.weights = rows.product(*rows.kinds)
        return rows, columns, Census(counts, low, high)

    def _kinds(self, rows: Rows, columns: dict[str, Array]) -> Iterator[tuple[Kind, Array]]:
        """Copies of the columns, since one that is also a predictor is about to be centred."""
        mask = self.mask
        if mask.weights:
            yield "survey" if mask.survey else "precision", columns[mask.weights] * (mask.survey or 1.0)
        if mask.copies:
            copies = columns[mask.copies]
            if not mask.spotless and (broken := copies != np.rint(copies)).any():
                cause = f"freq_weights count rows, but {quoted(mask.copies)} is {copies[broken][0]:g} at @row."
                advice = "Use survey_weights for shares of a population, or weights for precisions."
                raise RowError(int(rows.positions[broken.argmax()]), f"{cause} {advice}")
            yield "copies", copies.copy()
        if mask.trials:
            yield "trials", evaluate(mask.trials, columns, {}) * np.ones(rows.size)

    def _numbers(self, block: Block, name: str) -> Array:
        if self.outcome is not True and name == self.design.structure.atoms[-1].value:
            if self.outcome is not False:
                return np.asarray(self.outcome.take(block.codes[name]))
            if name not in block.numbers:
                return np.zeros(block.size)
        return block.numbers[name]

    def _faults(
        self, block: Block, buffer: Array, low: Array, codes: list[Array], groups: list[Array]
    ) -> Iterator[Fault]:
        for reason, positions in (("excluded", self.mask.excluded), ("foregone", self.mask.foregone)):
            if len(positions):
                first, last = positions.searchsorted([block.start, block.start + block.step * block.size])
                if first < last:
                    yield reason, (), np.isin(block.positions(np.arange(block.size)), positions[first:last])[None]
        if self.mask.spotless:
            return
        if np.isnan(low).any():
            yield "missing", self.names, np.isnan(buffer[: len(self.names)])
        doubtful = {str(factor.column): own for factor, own in zip(self.design.factors, codes) if own.min() < 0}
        for name in dict.fromkeys([*doubtful, *self.mask.required, *chain(*self.design.formula.absorbed)]):
            if block.codes[name].min() < 0:
                yield "missing", [name], block.codes[name][None] < 0
        for at in map(self.names.index, self.mask.weight_columns):
            if not low[at] > 0:
                yield "weightless", (), buffer[at, None] == 0
        exposure = self.design.formula.exposure if self.outcome is not False else None
        if trials := self.mask.trials or (exposure and Expression("column", value=exposure)):
            columns = dict(zip(self.names, buffer))
            with suppress(UndefinedError):  # It is explained once the rows are known.
                sizes = evaluate(trials, {name: np.nan_to_num(columns[name], nan=1) for name in trials.columns}, {})
                if (untried := (sizes == 0) & self._has_no_count(columns)).any():
                    yield "untried", (), untried[None]
        for variable in (own.variable for own in self.design.factors if own.variable.expression.kind == "cut"):
            columns = {name: np.nan_to_num(buffer[self.names.index(name)], nan=1) for name in variable.columns}
            known = ~np.isnan(buffer[list(map(self.names.index, variable.columns))]).any(axis=0)
            with suppress(UndefinedError):
                if (outside := known & (evaluate(variable.expression, columns, {}) < 0)).any():
                    yield "outside", [variable.label], outside[None]
        for name, values in doubtful.items():
            if (unseen := (values < 0) & (block.codes[name] >= 0)).any():
                yield "unseen", [name], unseen[None]
        for label, values in zip(self.design.grouping_labels, groups if self.design.absorbs else ()):
            if values.min() < 0:
                yield "ungrouped", [label], values[None] < 0

    def _has_no_count(self, columns: dict[str, Array]) -> Array:
        """A count out of no trials is a mistake to be named, and no reason to drop its row."""
        outcome = self.design.formula.outcome.expression
        counts = evaluate(outcome, {name: np.nan_to_num(columns[name]) for name in outcome.columns}, {})
        return np.asarray(counts == 0)

    def _require_usable(self, rows: Rows, columns: dict[str, Array], low: list[float], high: list[float]) -> None:
        for name, least, most in zip(self.names, low, high):
            if least < -_LARGEST or most > _LARGEST:
                value = columns[name][row := int(np.abs(columns[name]).argmax())]
                fault = f"{value} at @row. Rescale the column to below {_LARGEST}."
                if np.isinf(value):
                    fault = "an infinite value at @row. Correct it, or make it missing."
                raise RowError(int(rows.positions[row]), f"Column {quoted(name)} holds {fault}")
            if least < 0 and name in self.mask.weight_columns:
                value = columns[name][row := int((columns[name] < 0).argmax())]
                cause = f"The weights in {quoted(name)} include the negative value {value:g}"
                raise RowError(int(rows.positions[row]), f"{cause} at @row. Weights must be zero or more.")

    def _product(self, monomial: Monomial, columns: Mapping[str, Real], atoms: dict[int, Real]) -> Real:
        design = self.design
        for atom, _ in monomial:
            if atom in atoms:
                continue
            if (expression := design.structure.atoms[atom]).kind == "basis":
                spline = expression.operands[0]
                atoms.update(zip(design.structure.splines[spline], evaluate(spline, columns, design.learned)))
            else:
                atoms[atom] = evaluate(expression, columns, design.learned) - design.centres[atom]
        with np.errstate(all="ignore"):  # Overflow shows in the sums, and is refused there.
            return reduce(mul, (power(atoms[atom], exponent) for atom, exponent in monomial))

    def slopes(self, rows: Rows, name: str) -> Rows:
        """The derivative of each feature with respect to the column `name`."""
        structure, features, atoms = self.design.structure, np.zeros_like(rows.floats), dict[int, Real]()
        for at, monomial in enumerate(structure.features):
            used = {column for atom, _ in monomial for column in structure.atoms[atom].columns}
            if name in used and at != structure.outcome:
                if at < len(self.bare):
                    features[at] = 1
                else:
                    columns = {column: rows.values(column) + (1j * STEP if column == name else 0) for column in used}
                    features[at] = self._product(monomial, columns, atoms).imag / STEP
        sides = [partial(side, slope_in=name) for side in rows.sides]
        return replace(rows, features=features, constant=False, sides=sides)

    def columns(self, of: Rows, slope_in: str | None = None) -> Array:
        """This design's working columns, or their slopes, for another's rows. NaN where it cannot use one."""
        design, block = self.design, of.block
        if design.formula.terms == ((),):
            return np.full((1, of.size), float(slope_in is None))
        try:
            rows = self(block if of.kept is None else of.as_block())
        except RowError as error:
            position = error.position if of.kept is None else int(of.positions[error.position])
            raise RowError(position, error.message) from None
        found = (self.slopes(rows, slope_in) if slope_in else rows).times(design.to_raw(np.eye(len(design.columns))))
        if rows.size < of.size:
            found, usable = np.full((len(found), of.size), np.nan), found
            found[:, rows.kept] = usable
        return found

    @contextmanager
    def explaining(self, rows: Rows) -> Iterator[None]:
        try:
            yield
        except UndefinedError as error:
            row, expression = int(error.rows[0]), error.expression
            values = _described(rows, expression.columns, row)
            if (
                expression.kind == "log"
                and (exposure := self.design.formula.exposure)
                and expression.columns == (exposure,)
            ):
                cause = f"An exposure must be above 0, and it is not at @row{values}."
                raise RowError(int(rows.positions[row]), f"{cause} Correct {exposure}, or leave the row out.") from None
            if expression.kind in (*DATE_PARTS, "cut"):
                raise RowError(
                    int(rows.positions[row]), f"{expression} has a level at @row{values} that no fitted row has."
                ) from None
            advice = " (log1p takes zeros)" if expression.kind in ("log", "log2", "log10") else ""
            raise RowError(
                int(rows.positions[row]),
                f"{expression} is not a finite number at @row{values}. "
                f"Correct the value, leave the row out, or change the transform{advice}.",
            ) from None


def _described(rows: Rows, names: Sequence[str], row: int) -> str:
    return ", where " + " and ".join(f"{name} is {rows.values(name)[row]:g}" for name in names) if names else ""
