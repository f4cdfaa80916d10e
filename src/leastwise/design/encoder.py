"""Turn a block of a source into `Rows`: one mask for every column, then the features."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from operator import mul

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expressions import STEP, UndefinedError, evaluate
from leastwise.design.masking import Census, Mask
from leastwise.design.rows import Rows
from leastwise.design.structure import Monomial
from leastwise.errors import RowError
from leastwise.numerics.doubledouble import DD, Array, Real, power
from leastwise.sources import Block, Column
from leastwise.wording import quoted

_REASONS = ("excluded", "missing", "weightless", "unseen")
_LARGEST = 1e100  # Beyond this, sums of squares come near overflow.


class Encoder:
    """`outcome` is whether to read the outcome, or for one made of labels, the number that each stands for."""

    def __init__(self, design: Design, levels: Mapping[str, Column], mask: Mask, outcome: bool | Array) -> None:
        self.design, self.mask, self.outcome = design, mask, outcome
        structure = design.structure
        # Bare columns are copied straight into their features. Other columns go above them in the same buffer.
        self.bare = [str(structure.atoms[atom].value) for atom in structure.bare]
        calculated = [
            structure.atoms[atom] for monomial in structure.features[len(self.bare) :] for atom, _ in monomial
        ]
        if outcome is False:
            calculated = [atom for atom in calculated if atom is not structure.atoms[-1]]
        calculated += [factor.variable.expression for factor in design.factors if not factor.column]
        needed = [*(name for atom in calculated for name in atom.columns), *filter(None, [mask.weights])]
        self.extra = [name for name in dict.fromkeys(needed) if name not in self.bare]
        self.names = self.extra + self.bare
        self.centres = design.centres[structure.bare, None]
        moved = np.flatnonzero(self.centres).tolist()
        self.off_centre = (
            [slice(at, at + 1) for at in moved] if 4 * len(moved) < len(self.bare) else [slice(len(self.bare))]
        )
        self.lookups: list[Array | None] = []
        for factor in design.factors:
            labels = levels[factor.column].levels if factor.column else factor.levels
            self.lookups.append(None if labels == factor.levels else np.append(factor.find(labels), -1))

    def __call__(self, block: Block, precise: bool = False) -> Rows:
        return self.encode(block, precise)[0]

    def encode(self, block: Block, precise: bool = False) -> tuple[Rows, Census]:
        rows, columns, census = self.select(block)
        structure, bare = self.design.structure, len(self.bare)
        atoms: dict[int, Real] = {}
        with self.explaining(rows):
            for at, factor in enumerate(self.design.factors):
                if not factor.column:
                    rows.codes[at] = evaluate(factor.variable.expression, columns, self.design.learned).astype(np.intp)
            if precise:
                rows.features, columns = DD(rows.features), {name: DD(values) for name, values in columns.items()}
            for at, monomial in enumerate(structure.features[bare:-1], bare):
                unread = at == structure.outcome and self.outcome is False
                rows.features[at] = 0.0 if unread else self._product(monomial, columns, atoms)
        for span in self.off_centre:
            rows.features[span] -= self.centres[span]
        rows.features[-1] = 1.0
        return rows, census

    def select(self, block: Block) -> tuple[Rows, dict[str, Real], Census]:
        """The rows that count, with their features still to be computed, and their numeric columns."""
        design, count, counts = self.design, len(self.names), Counter[tuple[str, str]]()
        buffer = np.empty((len(self.extra) + len(design.structure.features), block.size))
        if count:
            np.concatenate(
                [self._numbers(block, name) for name in self.names], out=buffer[:count].reshape(-1), casting="unsafe"
            )
        low = np.ones(count) if self.mask.spotless else buffer[:count].min(axis=1)
        codes = {at: self._codes(at, block.codes[f.column]) for at, f in enumerate(design.factors) if f.column}
        dropped = None
        for reason, names, rows in self._faults(block, buffer, low, codes):
            counts.update({(reason, name): int(np.count_nonzero(own)) for name, own in zip(names, rows)})
            dropped = reduce(np.bitwise_or, rows if dropped is None else [dropped, *rows])
            counts[reason, ""] += int(np.count_nonzero(dropped)) - sum(counts[other, ""] for other in _REASONS)
        kept = None if dropped is None else np.flatnonzero(~dropped)
        if kept is not None:
            whole, buffer = buffer, np.empty((len(buffer), len(kept)))
            whole[:count].take(kept, axis=1, out=buffer[:count], mode="clip")
            low = buffer[:count].min(axis=1, initial=np.inf)
            codes = {at: values[kept] for at, values in codes.items()}
        high = low if self.mask.spotless else buffer[:count].max(axis=1, initial=-np.inf)
        columns = dict(zip(self.names, buffer))
        weights = columns[self.mask.weights].copy() if self.mask.weights else None
        result = Rows(design, buffer[len(self.extra) :], [], weights, block, kept)
        self._require_usable(result, columns, low, high)
        result.codes = [codes.get(at, np.zeros(0, np.intp)) for at in range(len(design.factors))]
        counts["kept", ""] = result.size
        return result, columns, Census(counts, low, high)

    def _numbers(self, block: Block, name: str) -> Array:
        if self.outcome is not True and name == self.design.structure.atoms[-1].value:
            if self.outcome is not False:
                return np.asarray(self.outcome.take(block.codes[name]))
            if name not in block.numbers:
                return np.zeros(block.size)
        return block.numbers[name]

    def _codes(self, factor: int, codes: Array) -> Array:
        lookup = self.lookups[factor]
        return codes.astype(np.intp) if lookup is None else lookup.take(codes)

    def _faults(
        self, block: Block, buffer: Array, low: Array, codes: dict[int, Array]
    ) -> Iterator[tuple[str, Sequence[str], Array]]:
        """Each reason to leave rows out, the columns at fault, and which rows for each."""
        if len(excluded := self.mask.excluded):
            first, last = excluded.searchsorted([block.start, block.start + block.step * block.size])
            if first < last:
                yield "excluded", (), np.isin(block.positions(np.arange(block.size)), excluded[first:last])[None]
        if self.mask.spotless:
            return
        if np.isnan(low).any():
            yield "missing", self.names, np.isnan(buffer[: len(self.names)])
        doubtful = {str(self.design.factors[at].column): values for at, values in codes.items() if values.min() < 0}
        for name in dict.fromkeys([*doubtful, *self.mask.labels]):
            if block.codes[name].min() < 0:
                yield "missing", [name], block.codes[name][None] < 0
        if self.mask.weights and not low[at := self.names.index(self.mask.weights)] > 0:
            yield "weightless", (), buffer[at, None] == 0
        for name, values in doubtful.items():
            if (unseen := (values < 0) & (block.codes[name] >= 0)).any():
                yield "unseen", [name], unseen[None]

    def _require_usable(self, rows: Rows, columns: dict[str, Array], low: Array, high: Array) -> None:
        for at in np.flatnonzero((low < -_LARGEST) | (high > _LARGEST)).tolist():
            row = int(np.abs(values := columns[self.names[at]]).argmax())
            cause = (
                f"Column {quoted(self.names[at])} holds {'an infinite value' if np.isinf(values[row]) else values[row]}"
            )
            advice = (
                "Correct it, or make it missing."
                if np.isinf(values[row])
                else f"Rescale the column to below {_LARGEST}."
            )
            raise RowError(int(rows.positions[row]), f"{cause} at @row. {advice}")
        if rows.weights is not None and low[self.names.index(str(self.mask.weights))] < 0:
            row = int((rows.weights < 0).argmax())
            cause = f"The weights in {quoted(self.mask.weights)} include the negative value {rows.weights[row]:g}"
            raise RowError(int(rows.positions[row]), f"{cause} at @row. Weights must be zero or more.")

    def _product(self, monomial: Monomial, columns: Mapping[str, Real], atoms: dict[int, Real]) -> Real:
        design = self.design
        for atom, _ in monomial:
            if atom not in atoms:
                atoms[atom] = evaluate(design.structure.atoms[atom], columns, design.learned) - design.centres[atom]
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
        return replace(rows, features=features, constant=False)

    @contextmanager
    def explaining(self, rows: Rows) -> Iterator[None]:
        try:
            yield
        except UndefinedError as error:
            row, expression = error.row, error.expression
            values = _described(rows, expression.columns, row)
            advice = " (log1p takes zeros)" if expression.kind in ("log", "log2", "log10") else ""
            raise RowError(
                int(rows.positions[row]),
                f"{expression} is not a finite number at @row{values}. "
                f"Correct the value, leave the row out, or change the transform{advice}.",
            ) from None


def _described(rows: Rows, names: Sequence[str], row: int) -> str:
    return ", where " + " and ".join(f"{name} is {rows.values(name)[row]:g}" for name in names) if names else ""
