"""The errors of penalised estimates, which are not given."""

from dataclasses import dataclass

import numpy as np

from leastwise.engine.estimates import Estimates
from leastwise.numerics.doubledouble import Array
from leastwise.uncertainty.covariance import Columns, Covariance, without_tests


@dataclass(frozen=True)
class Withheld(Covariance, kind="withheld"):
    withheld = (
        "There are no standard errors or p-values: the penalty pulls the coefficients towards 0 by an amount that the "
        "data chose, so the usual ones would be false. To test a term, fit ols or glm with terms chosen beforehand."
    )

    def sees(self, estimates: Estimates) -> Array:
        return np.zeros(len(estimates), bool)

    def table(self, estimates: Estimates, alpha: float) -> Columns:
        return without_tests(super().table(estimates, alpha))
