"""A block's usable rows as features and codes, and products with their raw columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from math import prod
from operator import mul
from typing import Any, Literal

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expressions import evaluate
from leastwise.design.structure import Group
from leastwise.formula import Expression
from leastwise.numerics.doubledouble import DD, Array, Real, side_by_side
from leastwise.numerics.sums import Tally, sparse
from leastwise.sources import Block

Kind = Literal["precision", "survey", "copies", "trials"]
_HELD: Group = (-1,)


@dataclass
class Rows:
    design: Design
    features: Real  # A row for each feature.
    codes: list[Array]  # One array for each factor.
    weights: Array | None  # The product of `kinds`.
    block: Block
    kept: Array | None  # Which rows of the block these are; None for all.
    constant: bool = True  # False for derivatives, whose constant is zero.
    kinds: dict[Kind, Array] = field(default_factory=dict)  # Each kind of weight that the rows have.
    groups: Sequence[Array] = ()  # Codes for each grouping; -1 for a new group.
    sides: Sequence[Callable[..., Array]] = ()  # For each random term, its `Encoder.columns`.

    @property
    def size(self) -> int:
        return int(self.features.shape[1])

    @property
    def positions(self) -> Array:
        """In the whole table."""
        return self.block.positions(self.in_block)

    @property
    def in_block(self) -> Array:
        return np.arange(self.size) if self.kept is None else self.kept

    @property
    def held(self) -> Sequence[Array]:
        """The codes of the factors in `Design.held`."""
        at = self.design.eliminated
        return self.groups if at is None else [self.codes[at]]

    def members(self, values: Array, keys: Array, size: int) -> Any:
        """The totals of `values` by key and held effect. It is sparse, since a key seldom meets many levels."""
        spans = self.design.held
        places = np.tile(keys, len(spans)), np.concatenate([own + span.start for own, span in zip(self.held, spans)])
        return sparse().csr_array((np.tile(values, len(spans)), places), (size, spans[-1].stop))

    @property
    def outcome(self) -> Array:
        """Less its centre."""
        return np.asarray(self.floats[self.design.structure.outcome])

    @property
    def ones(self) -> Array:
        return np.asarray(self.floats[self.design.structure.one])

    @property
    def row_weights(self) -> Array:
        """`weights`, or ones if there are none."""
        return self.ones if self.weights is None else self.weights

    @property
    def floats(self) -> Array:
        return np.asarray(self.features.hi if isinstance(self.features, DD) else self.features)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def product(self, *kinds: Kind) -> Array | None:
        parts = [self.kinds[kind] for kind in kinds if kind in self.kinds]
        return reduce(mul, parts) if parts else None

    @property
    def each_weight(self) -> Array | None:
        """The weight of one copy of each row."""
        return self.product("precision", "survey", "trials") if "copies" in self.kinds else self.weights

    def each_weighted(self, values: Array) -> Array:
        return values if (weight := self.each_weight) is None else values * weight

    def repeated(self, values: Array) -> Array:
        """The total over each row's copies."""
        return values * self.kinds["copies"] if "copies" in self.kinds else values

    @property
    def count(self) -> int:
        """Of the rows, with their copies."""
        return int(self.kinds["copies"].sum()) if "copies" in self.kinds else self.size

    @property
    def shares(self) -> Array | None:
        """How many individuals each row stands for in an average. A precision is no such thing."""
        return self.product("survey", "copies", "trials")

    def unsampled(self, residuals: Array) -> Array:
        """Residuals without their survey weights, which say nothing of how large they should be."""
        return residuals / np.sqrt(self.kinds["survey"]) if "survey" in self.kinds else residuals

    def with_copies(self, copies: Array) -> Rows:
        """The rows that then have any."""
        rows = replace(self, kinds=self.kinds | {"copies": copies})
        rows.weights = rows.product(*rows.kinds)
        return rows.take(np.flatnonzero(copies))

    @property
    def offset(self) -> Array | float:
        return 0.0 if (at := self.design.structure.offset) is None else np.asarray(self.floats[at])

    def values(self, name: str) -> Array:
        """A numeric column of the source."""
        return self._own(self.block.numbers[name]).astype(float, copy=False)

    def codes_of(self, name: str) -> Array:
        """A categorical column, as the source codes it."""
        return self._own(self.block.codes[name]).astype(np.intp, copy=False)

    def _own(self, column: Array) -> Array:
        return column if self.kept is None else column[self.kept]

    def evaluated(self, expression: Expression) -> Array:
        columns = {name: self.values(name) for name in expression.columns}
        return np.asarray(evaluate(expression, columns, self.design.learned))

    def as_block(self) -> Block:
        """A copy of these rows as the source gave them."""
        return self.block.take(self.in_block)

    def take(self, which: Array | slice) -> Rows:
        plain = isinstance(which, np.ndarray) and not isinstance(self.features, DD)
        return replace(
            self,
            features=self.features.take(which, axis=1) if plain else self.features[:, which],
            codes=[own[which] for own in self.codes],
            weights=None if self.weights is None else self.weights[which],
            kept=which if isinstance(which, np.ndarray) and self.kept is None else self.in_block[which],
            kinds={kind: own[which] for kind, own in self.kinds.items()},
            groups=[own[which] for own in self.groups],
        )

    def split(self, keys: Array) -> Iterator[tuple[int, Rows]]:
        """The rows that have each key."""
        rows, ends = self.take(keys.astype(np.uint16).argsort(kind="stable")), np.bincount(keys).cumsum().tolist()
        return ((key, rows.take(slice(*span))) for key, span in enumerate(pairwise([0, *ends])) if span[1] > span[0])

    def at_level(self, factor: int, level: int) -> Rows:
        codes = [np.full(self.size, level) if at == factor else codes for at, codes in enumerate(self.codes)]
        return replace(self, codes=codes)

    def cell(self, group: Group) -> Array:
        cell = self.codes[group[0]]
        for at in group[1:]:
            cell = cell * len(self.design.factors[at].levels) + self.codes[at]
        return cell

    def times(self, weights: Array, by_group: Array | None = None) -> Array:
        """A row for each column of `weights` (on raw columns) and of `by_group` (on the held effects)."""
        design, features = self.design, self.floats
        dense = weights[: len(features)].T
        # For two rows, two products with a vector are twice as fast as one with a matrix.
        result: Array = (dense[:, None] @ features)[:, 0] if len(dense) == 2 else dense @ features
        for group, span in design.groups.items():
            if group:
                cell, used = self.cell(group), design.structure.groups[group]
                for feature, table in zip(
                    used, weights[span].reshape(len(used), prod(design.cells(group)), len(dense))
                ):
                    picked = table.T.take(cell, axis=1)
                    if feature != design.structure.one or not self.constant:
                        picked *= features[feature]
                    result += picked
        if by_group is not None and self.constant:
            for codes, span in zip(self.held, design.held):
                result += by_group[span].take(codes, axis=0).T
        return result

    def columns(self) -> Array:
        """The working columns, for the few methods that need them whole."""
        design, parts = self.design, [self.floats]
        for group in filter(None, design.groups):
            members = np.equal.outer(np.arange(prod(design.cells(group))), self.cell(group))
            parts += [members * self.floats[feature] for feature in design.structure.groups[group]]
        return np.asarray(design.to_working(np.vstack(parts) if parts[1:] else parts[0]))

    def sums(
        self,
        values: Array | None,
        keys: Array | None = None,
        size: int = 1,
        groups: bool = True,
        precisely: bool = False,
    ) -> dict[Group, Any]:
        """Each raw column times any `values`, summed by `keys`. `raw_sums` lays the merged result out."""
        design, features, tallies = self.design, self.features if precisely else self.floats, dict[Group, Any]()
        for group, used in design.structure.groups.items():
            if not group and keys is None:
                tallies[group] = Tally(1, (features @ values)[:, None])
            elif group != (design.eliminated,):
                cells = prod(design.cells(group))
                key = self.cell(group) if keys is None else keys * cells + self.cell(group) if group else keys
                series = [features[feature] if values is None else features[feature] * values for feature in used]
                tallies[group] = Tally.of(key, series, size * cells)
        if groups and design.held:
            tallies[_HELD] = self.members(
                self.ones * values, np.zeros(self.size, np.intp) if keys is None else keys, size
            )
        return tallies


def raw_sums(design: Design, tallies: Mapping[Group, Any]) -> tuple[Real, Any]:
    """Keys by raw columns; and as a sparse matrix, keys by held effects."""
    size = tallies[()].size
    tables = [
        tallies[group].totals().reshape(-1, size, prod(design.cells(group))).transpose(1, 0, 2).reshape(size, -1)
        for group in design.groups
    ]
    return side_by_side(tables), tallies.get(_HELD)
