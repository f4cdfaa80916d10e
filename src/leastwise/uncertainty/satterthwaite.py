"""Degrees of freedom for a covariance that rests on estimated variances.

See Kuznetsova, Brockhoff and Christensen (2017), Journal of Statistical Software 82(13).
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from leastwise.engine.estimates import Estimates
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import row_dots
from leastwise.uncertainty.covariance import Covariance


@dataclass(frozen=True)
class Satterthwaite(Covariance, kind="satterthwaite"):
    has_own_df: ClassVar[bool] = True

    # For each independent error in the variances, directions by directions: the relative change that it makes.
    changes: Array = field(default_factory=lambda: np.zeros(0))

    def df_for(self, estimates: Estimates | None) -> Array | float:
        """Twice the square of a variance, over its own variance. With no `changes`, the theory is normal."""
        if estimates is None or not len(self.changes):
            return self.df
        unit = estimates.gradient / (np.linalg.norm(estimates.gradient, axis=1, keepdims=True) + 1e-300)
        return np.asarray(2 / (sum(np.square(row_dots(unit @ own, unit)) for own in self.changes) + 1e-300))

    def joint_df(self, estimates: Estimates) -> tuple[float, float]:
        """The F whose mean is that of the squared t statistics of independent contrasts."""
        if not len(self.changes):
            return 1.0, self.df
        axes = np.linalg.svd(estimates.gradient, full_matrices=False)[2]
        each = np.asarray(self.df_for(Estimates.sure(np.zeros(len(axes)), axes)))
        if each.min() <= 2:
            return 1.0, min(float(each.mean()), 2.0)
        excess = float(np.sum(2 / (each - 2)))
        return 1.0, 2 * (len(each) + excess) / excess
