"""Weighted least squares from cross-products, with an estimate of the digits that floats have lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.design import Design
from leastwise.design.moments import Gram
from leastwise.design.structure import lowered
from leastwise.engine.groups import NO_GROUPS, GroupEffects
from leastwise.engine.solution import Solution
from leastwise.engine.sweeps import Sweep
from leastwise.numerics.doubledouble import DD, Array, Real, rounded, side_by_side
from leastwise.numerics.elimination import Elimination, eliminate_fast, eliminate_precise
from leastwise.sources.columns import FLOAT_ROUNDING

SUM_ROUNDING = 2e-15  # A generous figure for the relative error in a sum of products.


@dataclass(frozen=True)
class Solved:
    solution: Solution
    matrix: Array  # Working columns, the constant and the outcome, with the eliminated factor taken out.
    norms: Array  # Of the same, as far as rounding in `matrix` goes: before the factor was taken out.
    rss: Real
    exact: bool  # Whether the residuals are no more than the rounding of the data.
    spans_constant: bool
    inflation: float  # By how much the cross-products' rounding is magnified.

    def suffices(self, tolerance: float) -> bool:
        """Whether the columns are distinct enough for floats to give this relative accuracy."""
        return isinstance(self.rss, DD) or SUM_ROUNDING * self.inflation <= tolerance

    def coefficient_errors(self, rows: int) -> Array:
        """An estimate of the rounding error in each of the user's coefficients, for a solution in floats."""
        solution, size = self.solution, len(self.solution.kept)
        # Rounding is partly in proportion to each sum, and partly random, which averages out over many rows.
        systematic = np.square(self.matrix[:size]) @ np.square(self._residual_weights)
        random = np.square(self.norms[:size]) * (self.cancelled * min(1, 1000 / rows))
        response = solution.uncentred[:size, solution.directions] @ solution.root.T
        uncentring = np.abs(solution.design.uncentring) @ np.abs(self._residual_weights[:size])
        return np.asarray(SUM_ROUNDING * (np.sqrt(np.square(response) @ (systematic + random)) + uncentring / 8))

    @cached_property
    def _residual_weights(self) -> Array:
        """Of the columns of `matrix`, up to their signs."""
        return np.concatenate([self.solution.point.dense, [0.0, 1.0]])

    @cached_property
    def cancelled(self) -> float:
        """The size of the sums of squares that cancel to leave `rss`."""
        return float(np.square(self.norms) @ np.square(self._residual_weights))


def solve(
    gram: Gram, design: Design, like: GroupEffects = NO_GROUPS, penalty: Array | None = None, start: Array | None = None
) -> Solved | None:
    """None if floats cannot tell which columns are aliased; double-double always can.

    With a `start`, what is solved for is a step, and the `penalty` is on where that leads. `rss` includes the penalty.
    """
    equations = Equations(gram, design, like)
    if penalty is None:
        return equations.solved()
    extra = np.pad(penalty, (0, 2))
    if start is not None:
        extra[-1, :-2] = extra[:-2, -1] = -penalty @ start
        extra[-1, -1] = start @ penalty @ start
    solved = equations.solved(equations.matrix + extra)
    return solved and replace(solved, solution=replace(solved.solution, penalty=penalty))


class Equations:
    """X'WX β = X'Wy. For p working columns, `matrix` is [X 1 y]'W[X 1 y], of (p + 2)², with the groups swept out.

    Eliminating its first p columns gives R, with R'X'WXR = I; β, as what is taken from y; and what remains of 1 and of
    y, which tell whether the columns span a constant, and the residual sum of squares. See Goodnight (1979), The
    American Statistician 33, 149-158.
    """

    def __init__(self, gram: Gram, design: Design, like: GroupEffects = NO_GROUPS) -> None:
        self.gram, self.design, self.sweep = gram, design, Sweep.of(gram, design, like)
        one, squares = design.structure.one, rounded(gram.raw).diagonal().copy()
        self.matrix, self.total_weight = self._working(self._working(self.sweep.within)), squares[one]
        self.noise = self._norms(np.square(_raw_noise(design, squares)))
        self.norms = self.sizes = self._norms(squares)
        if gram.by_group is not None:
            squares[one] = rounded(self.sweep.within)[one, one]
            self.norms = self._norms(squares)

    def _working(self, raw: Real, absolute: bool = False) -> Real:
        """Along the first axis, raw columns become the working ones and the two targets. It also transposes."""
        targets = [self.design.structure.one, self.design.structure.outcome]
        return side_by_side([self.design.to_working(raw, absolute).T, raw[targets].T])

    def _norms(self, squares: Array) -> Array:
        return np.asarray(np.sqrt(self._working(squares[:, None], absolute=True)[0]))

    def eliminated(self, matrix: Real, left_out: Sequence[int] = ()) -> Elimination | None:
        """The columns `left_out`, and the intercept of absorbed factors, count as kept and get no direction."""
        idle = [0] * self.design.absorbs + list(left_out)
        if idle:
            matrix = matrix.copy()
            matrix[idle], matrix[:, idle] = 0.0, 0.0
            matrix[idle, idle] = np.square(self.sizes[idle] + 1e3 * self.noise[idle]) + 1e-200
        if (found := _eliminate(matrix, self.design, self.noise, self.gram.precise)) is None or not idle:
            return found
        return replace(found, root=found.root[:, np.flatnonzero(~rounded(found.root)[idle].any(axis=0))])

    def solved(self, matrix: Real | None = None, left_out: Sequence[int] = ()) -> Solved | None:
        """Of these equations, or of a `matrix` that stands in for them."""
        noise, size, structure = self.noise, len(self.design.columns), self.design.structure
        if (found := self.eliminated(self.matrix if matrix is None else matrix, left_out)) is None:
            return None
        root, leftovers = rounded(found.root), rounded(found.leftovers)
        constant_left, outcome_left = rounded(found.remainders)
        # What rounding alone could leave of each aliased column, of the constant and of the outcome.
        *alias_limits, constant_limit, outcome_limit = np.square(leftovers.T * noise).sum(axis=1)
        if not self.gram.precise:
            near_constant = not structure.has_constant and constant_left < 1e-8 * self.total_weight
            near_aliased = (np.square(root.T * noise).sum(axis=1) > 0.25).any()
            lost_in_levels = self.gram.by_group is not None and self.sizes[:size][~found.kept].any()
            if near_constant or near_aliased or lost_in_levels:
                return None
        aliases = _scaled_aliases(leftovers[:, :-2], np.array(alias_limits), self.sizes, self.total_weight)
        fitted = side_by_side([-found.leftovers[:size, -1:], found.root[:size]])
        return Solved(
            self.sweep.solution(fitted, aliases[:size], found.kept),
            rounded(self.matrix),
            self.norms,
            rss=found.remainders[1],
            exact=bool(outcome_left <= outcome_limit),
            spans_constant=structure.has_constant or bool(constant_left <= constant_limit),
            inflation=float(np.square(root.T * self.norms).sum(axis=1).max(initial=1)),
        )


def _scaled_aliases(aliases: Array, limits: Array, sizes: Array, total_weight: float) -> Array:
    """So that a row has moved along an aliased direction when its product with it passes 1."""
    if not aliases.size:
        return aliases
    slack = (1e-7 * sizes @ np.abs(aliases) + 30 * np.sqrt(limits)) / np.sqrt(total_weight) + 1e-100
    real = np.abs(aliases) * sizes[:, None] >= 1e-20 * slack * (sizes[:, None] > 0)
    return np.asarray(np.where(real, aliases, 0) / slack)


def _raw_noise(design: Design, squares: Array) -> Array:
    """The norm of the rounding error that each raw column inherits from the stored data."""
    structure, count = design.structure, len(design.structure.features)
    typical = np.sqrt(squares[:count] / squares[structure.one]).tolist()
    relative, absolute, hidden = [FLOAT_ROUNDING] * count, [0.0] * count, design.roundings.tolist()
    for at, monomial in enumerate(structure.features):
        for atom, power in monomial:
            if column := design.numbers.get(str(structure.atoms[atom].value)):
                relative[at] = max(relative[at], power * column.rounding)
            if (rest := structure.feature_at.get(lowered(monomial, atom))) is not None:
                absolute[at] += power * hidden[atom] * typical[rest]
    noise, rates = np.sqrt(squares), np.array([relative, absolute])[:, :, None]
    for group, span in design.groups.items():
        used = structure.groups[group]
        norms, (of_values, of_rows) = noise[span].reshape(len(used), -1), rates[:, used]
        norms[:] = of_values * norms + of_rows * norms[used.index(structure.one)]
    return noise


def _eliminate(matrix: Real, design: Design, noise: Array, precise: bool) -> Elimination | None:
    """The order of elimination decides which columns are aliased. The result is in the design's own order."""
    size = len(design.columns)

    def in_order(columns: Array) -> Elimination | None:
        order = np.concatenate([columns, [size, size + 1]])
        ordered = matrix[order[:, None], order]
        found = eliminate_precise(ordered, size, noise[order]) if precise else eliminate_fast(ordered, size)
        back = order.argsort()
        return found and Elimination(found.kept[back[:size]], found.root[back], found.leftovers[back], found.remainders)

    found = in_order(design.order)
    if found and precise:
        better = _factors_first(matrix, design, noise, np.flatnonzero(~found.kept))
        return found if (better == design.order).all() else in_order(better)
    return found


def _factors_first(matrix: Real, design: Design, noise: Array, aliased: Array) -> Array:
    """The order with each factor moved ahead of any column that is constant within its levels.

    Otherwise that column would get a coefficient and a p-value, and one of the factor's levels would be aliased.
    """
    order, columns = design.order.tolist(), design.columns
    sizes = {(factor.variable,): len(factor.levels) for factor in design.factors}
    for term in sorted(sizes.keys() & {columns[at].term for at in aliased}, key=lambda term: (sizes[term], str(term))):
        own = [at for at in order if columns[at].term == term or design.constant[at]]
        earlier = order[: order.index(own[-1])]
        before = [at for at in earlier if at not in own and sizes.get(columns[at].term, 0) < sizes[term]]
        both = np.array(own + before)
        found = eliminate_precise(matrix[both[:, None], both], len(own), noise[both])
        limits = np.square(found.leftovers.hi.T * noise[both]).sum(axis=1)[(~found.kept).sum() :]
        if constant := [at for at, left, limit in zip(before, found.remainders.hi, limits) if left <= limit]:
            head = order[: order.index(constant[0])]
            order = list(dict.fromkeys([*head, *own, *order]))
    return np.array(order, np.intp)
