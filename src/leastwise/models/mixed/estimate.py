"""The estimated random effects, and what they add to a row's prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.errors import LeastwiseError
from leastwise.models.mixed.cells import ByGroup, Cells, random_columns
from leastwise.models.mixed.descent import Deviance, Minimum, approach, best_approach
from leastwise.models.mixed.factorisation import Factorisation
from leastwise.numerics.doubledouble import Array
from leastwise.wording import counted

_FEW_GROUPS, _CHEAP = 6, 3_000  # For each parameter of a grouping; and effects in all.


class AtRows(NamedTuple):
    effect: Array
    gradient: Array  # Directions by rows: how the effect moves with the fixed effects.
    doubt: Array  # Its variance, from the groups that were fitted.
    spread: Array  # And from new ones.


@dataclass(frozen=True)
class RandomEffects:
    """In the working columns of each grouping."""

    covariances: Sequence[Array]
    modes: Sequence[Array]  # For each grouping: the effects and then their gradient, by k, by groups.
    own: Sequence[Array]  # With `keys` and `between`, the `Cells` of their covariance given the fixed effects.
    keys: Sequence[Array]
    between: Sequence[Array]

    @staticmethod
    def of(factorisation: Factorisation, modes: ByGroup, scale: float) -> RandomEffects:
        cells = factorisation.variances()
        return RandomEffects(
            [scale * root @ root.T for root in factorisation.roots],
            modes,
            [scale * own for own in cells.own],
            list(cells.keys.values()),
            [scale * own for own in cells.between.values()],
        )

    def spread(self, columns: Sequence[Array], other: Sequence[Array] | None = None) -> list[Array]:
        """z'Σz for each grouping, or the same with `other` columns on one side."""
        return [np.einsum("in,in->n", own @ z, w) for own, z, w in zip(self.covariances, columns, other or columns)]

    def at(self, rows: Rows, errors: bool = False) -> AtRows:
        """Two groups that never met are taken as independent, which errs towards wider intervals."""
        columns, codes = random_columns(rows), rows.groups
        total, spread = np.zeros((len(self.modes[0]) if errors else 1, rows.size)), np.zeros(rows.size)
        for modes, z, own in zip(self.modes, columns, codes):
            total += np.einsum("ckn,kn->cn", modes[: len(total)].take(own, axis=-1), z * (own >= 0))
        if min(own.min(initial=0) for own in codes) < 0:
            spread += sum(own * (group < 0) for own, group in zip(self.spread(columns), codes))
        doubt = np.zeros(0)
        if errors:
            pairs = list(combinations(range(len(codes)), 2))
            cells = Cells(self.own, dict(zip(pairs, self.keys)), dict(zip(pairs, self.between)))
            doubt = np.maximum(cells.forms(columns, codes, cells.find(codes)), 0)
        return AtRows(total[0], total[1:], doubt, spread)


class Estimate(NamedTuple):
    """What either way of fitting gives."""

    solution: Solution
    effects: RandomEffects
    measures: dict[str, float]
    slopes: Array  # Linear: Satterthwaite's. Otherwise: the gradient of the log of the mean random variance.
    is_flat: bool  # Whether the data leave some variance undetermined.


def require_enough_groups(design: Design, rows: float | None) -> None:
    """A model that estimates its own scale also needs more `rows` than effects."""
    for label, by, grouping in zip(design.grouping_labels, design.formula.groupings, design.groupings):
        if grouping.size < 2:
            raise LeastwiseError(f"{label} puts all the rows in one group, which shows no variance. Remove its term.")
        for term, side in zip(design.formula.random, design.sides):
            if rows and term.grouping == by and (count := grouping.size * len(side.columns)) >= rows:
                raise LeastwiseError(
                    f"{term} has {counted(count, 'effect')} for {rows:,.0f} rows, so it cannot be told from the "
                    "residuals. It needs more rows in each group: simplify the term, or remove it."
                )


def require_distinct(design: Design, cells: Cells) -> None:
    formula = design.formula
    for (a, b), keys in cells.keys.items():
        ours, theirs = (
            {t for own in formula.random if own.grouping == formula.groupings[at] for t in own.terms} for at in (a, b)
        )
        if len(keys) == design.groupings[a].size == design.groupings[b].size and ours & theirs:
            labels = f"{design.grouping_labels[a]} and {design.grouping_labels[b]}"
            raise LeastwiseError(f"{labels} make the same groups, so their variances cannot be told apart. Remove one.")


def near_minimum(deviance: Deviance, others: Any, sizes: Sequence[int], is_cheap: bool = True) -> Any:
    """From the usual start, with the `others` parameters; and from several, where that may find another minimum."""
    variances = deviance.variances
    found = approach(deviance, np.append(variances.start(2.0), others))
    few = any(size < _FEW_GROUPS * free.sum() for size, free in zip(sizes, variances.free))
    at_edge = any(
        np.linalg.svd(own)[1][-1] < floor / 10 for own, floor in zip(variances.triangles(found.point), variances.floors)
    )
    is_doubtful = variances.has_rivals or ((few or at_edge) and is_cheap and sum(sizes) <= _CHEAP)
    return best_approach(deviance, found) if is_doubtful else found


def is_flat(minimum: Minimum, roots: Sequence[Array]) -> bool:
    """Where a covariance is singular, its root can turn freely, which is no doubt about the covariance itself."""
    return not minimum.root.any(axis=0).all() and all(
        np.linalg.matrix_rank(own / (np.linalg.norm(own, axis=1, keepdims=True) + 1e-300), 1e-8) == len(own)
        for own in roots
    )
