"""The groups that one or more columns make, for an absorbed factor or a random term."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from leastwise.design.coding import Factor
from leastwise.errors import LeastwiseError
from leastwise.formula import Expression, GroupedBy, Variable
from leastwise.numerics.doubledouble import Array

_MOST_LOOKED_UP = 1 << 22  # Combinations. Among more, a group is found by bisection.


@dataclass(frozen=True, eq=False)
class Grouping:
    factors: tuple[Factor, ...]
    keys: Array | None = None  # The combinations of levels that are groups, in order. None for all.

    @staticmethod
    def of(columns: GroupedBy, levels: Sequence[tuple[str, ...]], keys: Array | None = None) -> Grouping:
        if prod(map(len, levels)) >= 2**63:
            raise LeastwiseError(f"{' and '.join(columns)} have too many combinations. Make them one column.")
        variables = (Variable(name, Expression("column", value=name), "factor") for name in columns)
        return Grouping(tuple(map(Factor, variables, levels)), keys)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)

    @property
    def size(self) -> int:
        return prod(self.shape) if self.keys is None else len(self.keys)

    def label(self, joiner: str) -> str:
        return joiner.join(factor.name for factor in self.factors)

    @property
    def levels(self) -> tuple[Array, ...]:
        """Each group's level of each factor."""
        return np.unravel_index(np.arange(self.size) if self.keys is None else self.keys, self.shape)

    def names(self, joiner: str) -> list[str]:
        labels = (np.array(factor.levels, object)[own] for factor, own in zip(self.factors, self.levels))
        return list(map(joiner.join, zip(*labels)))

    def find(self, levels: Sequence[Array]) -> Array:
        """The group of each row, given its level of each factor; or -1."""
        key = levels[0]
        for own, size in zip(levels[1:], self.shape[1:]):
            key = np.where((key < 0) | (own < 0), -1, key * size + own)
        if self.keys is None:
            return key
        if prod(self.shape) <= _MOST_LOOKED_UP:
            return np.asarray(self._by_key.take(key))
        at = self.keys.searchsorted(key)
        return np.where(np.append(self.keys, -2)[at] == key, at, -1)

    @cached_property
    def _by_key(self) -> Array:
        table = np.full(prod(self.shape) + 1, -1)
        table[self.keys] = np.arange(self.size)
        return table

    def keeping(self, kept: Array) -> Grouping:
        return (
            self if kept.all() else replace(self, keys=np.flatnonzero(kept) if self.keys is None else self.keys[kept])
        )

    def compacted(self) -> Grouping:
        """The same groups, without the levels that none of them has."""
        if self.keys is None:
            return self
        used, levels = zip(*(np.unique(own, return_inverse=True) for own in self.levels))
        factors = tuple(replace(f, levels=tuple(np.array(f.levels, object)[own])) for f, own in zip(self.factors, used))
        return Grouping(factors, np.asarray(np.ravel_multi_index(levels, tuple(map(len, used)))))
