"""Rows' leverages at weight 1, without the cost of their gradients where the columns are mostly a factor's.

A row x in group g has the gradient x'R + G[g], whose square is x'(RR')x + 2 x'(RG')[g] + |G[g]|². With m entries of x
that are not zero, that takes m² look-ups, however many directions there are.
"""

from itertools import combinations_with_replacement
from math import prod

import numpy as np

from leastwise.design.rows import Rows
from leastwise.engine.solution import Solution
from leastwise.numerics.doubledouble import Array

_FEW_DIRECTIONS = 100


class Spreads:
    def __init__(self, solution: Solution) -> None:
        design, self.solution = solution.design, solution
        entries = sum(len(design.structure.groups[group]) for group in design.groups)
        # The terms cancel where the columns are nearly dependent, which is when a solution has double precision.
        self.by_look_up = solution.rank > max(_FEW_DIRECTIONS, entries**2) and not solution.is_precise
        self.by_look_up &= not design.absorbs
        self.width = 2 * entries if self.by_look_up else solution.rank
        if self.by_look_up:
            root, shifts = solution.raw[:, solution.directions], solution.groups.part(solution.directions)
            self.inverse = root @ root.T
            self.of_groups = None if shifts is None else (shifts @ root.T, np.einsum("ij,ij->i", shifts, shifts))

    def __call__(self, rows: Rows) -> Array:
        solution, design = self.solution, self.solution.design
        if not self.by_look_up:
            return solution.spread(rows, solution.project(rows, solution.directions))
        entries = [
            (span.start + at * prod(design.cells(group)) + (rows.cell(group) if group else 0), rows.floats[feature])
            for group, span in design.groups.items()
            for at, feature in enumerate(design.structure.groups[group])
            if feature not in (design.structure.outcome, design.structure.offset)
        ]
        total = np.zeros(rows.size)
        for a, b in combinations_with_replacement(entries, 2):
            total += (1 if a is b else 2) * self.inverse[a[0], b[0]] * a[1] * b[1]
        if self.of_groups:
            (crossed, squares), codes = self.of_groups, np.asarray(solution.groups.codes(rows))
            total += squares[codes] + solution.groups.variance_at(codes)
            total += 2 * sum(crossed[codes, column] * values for column, values in entries)
        return total
