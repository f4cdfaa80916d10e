"""Take the held effects out of the cross-products, and put them back into a solution: Frisch, Waugh and Lovell."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.moments import Gram
from leastwise.engine.absorption import Absorption
from leastwise.engine.groups import NO_GROUPS, AbsorbedEffects, FactorEffects, GroupEffects, effects_under
from leastwise.engine.solution import Solution
from leastwise.numerics.doubledouble import Array, Real, rounded, side_by_side, zeros
from leastwise.numerics.sums import cross_product
from leastwise.parallel import in_parallel


class Sweep:
    """Of no groups. `within` is what the raw columns' cross-products have left."""

    def __init__(self, gram: Gram, design: Design) -> None:
        self.design, self.within = design, gram.raw

    @staticmethod
    def of(gram: Gram, design: Design, like: GroupEffects = NO_GROUPS) -> Sweep:
        """`like` may be the groups of an earlier solution on the same rows."""
        if gram.by_group is None:
            return Sweep(gram, design)
        return _Absorbed(gram, design, like) if gram.crossings else _Eliminated(gram, design)

    def solution(self, fitted: Real, aliases: Array, kept: Array) -> Solution:
        """From [β | R] and N."""
        return Solution(self.design, side_by_side([fitted, aliases]), kept)

    def _clear_constant(self) -> None:
        """Nothing is left of it within groups. Saying so exactly keeps the intercept accurate."""
        one = self.design.structure.one
        self.within[one] = self.within[:, one] = zeros((self.design.raw_size,), self.within)


class _Eliminated(Sweep):
    """With S the sums by level and D their weights, G - S'D⁻¹S is left, and the reference's part."""

    def __init__(self, gram: Gram, design: Design) -> None:
        assert gram.by_group is not None
        totals, reference = gram.by_group[:, design.structure.one], design.eliminated_factor.reference
        divisors, weights = totals + 1.0 * (rounded(totals) == 0), rounded(totals).copy()
        self.design, self.means = design, gram.by_group / divisors[:, None]
        self.within = gram.raw - cross_product(gram.by_group.T, 1.0 / divisors)
        self._clear_constant()
        self.within = self.within + gram.by_group[reference, :, None] * self.means[reference]
        self.means[reference] = weights[reference] = 0.0
        self.variance = np.divide(1, weights, out=0 * weights, where=weights > 0)

    def solution(self, fitted: Real, aliases: Array, kept: Array) -> Solution:
        table = side_by_side([fitted, aliases])
        return Solution(self.design, table, kept, FactorEffects.of(self.design, self.means, self.variance, table))


class _Absorbed(Sweep):
    """With M the effects that fit the sums S, G - S'M is left. The nameless intercept is held at zero."""

    def __init__(self, gram: Gram, design: Design, like: GroupEffects) -> None:
        assert gram.by_group is not None and gram.crossings
        sums, one = gram.by_group, design.structure.one
        self.design, self.system = design, Absorption(gram.crossings, rounded(sums[:, one]).copy())
        jobs: list[Callable[[], Any]] = [partial(self.system.solve, rounded(sums), rounded(gram.raw).diagonal())]
        jobs += [] if isinstance(like, AbsorbedEffects) else [self.system.links]
        found = list((map if self.system.is_small else in_parallel)(call, jobs))
        self.means: Real = found[0]
        self.within = gram.raw - sums.T @ self.means
        if gram.precise:  # For any M, with r = S - AM, that is short by M'r + r'A⁻r.
            left = sums - gram.groups_times(self.means, one)
            correction = self.system.solve(rounded(left))
            self.means = correction + (zeros(self.means.shape, left) + self.means)
            self.within = self.within - self.means.T @ left
        self.within = (self.within + self.within.T) * 0.5
        self._clear_constant()
        self.links = like.links if isinstance(like, AbsorbedEffects) else found[-1]

    def solution(self, fitted: Real, aliases: Array, kept: Array) -> Solution:
        system, further = self.system, self.system.root.shape[1]
        effects, directions = effects_under(self.design, self.means, side_by_side([fitted, aliases])), fitted.shape[1]
        if further:
            effects = np.hstack([effects[:, :directions], system.extended(system.root), effects[:, directions:]])
        variance = np.zeros(len(effects))
        variance[system.first] = system.variance
        unsolved = None if system.is_small else system.extended(system.probe(1))[:, 0]
        groups = AbsorbedEffects(
            self.design, effects, variance, weights=system.weights, links=self.links, further=further, unsolved=unsolved
        )
        return Solution(self.design, side_by_side([fitted, np.zeros((len(kept), further)), aliases]), kept, groups)
