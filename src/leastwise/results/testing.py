"""The members of results that can be validated, and of those that have tests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from leastwise.contract.fit import Scale
from leastwise.errors import announce
from leastwise.inference.anova import anova
from leastwise.inference.hypotheses import WaldTest, wald_test
from leastwise.inference.validation import Validation, cross_validate
from leastwise.results.frames import table
from leastwise.results.result import Result

if TYPE_CHECKING:
    from pandas import DataFrame


class ValidatedResult(Result):
    def cross_validate(
        self, folds: int | str = 10, seed: int = 0, *, scale: Scale = "formula", groups: str | None = None
    ) -> Validation:
        """How well rows held out are predicted. `folds` is a count, "loo", or a column of labels.

        With a count, `groups` names a column whose groups are held out whole.
        """
        found = cross_validate(self._fit, self._frame, folds, seed, scale, groups=groups)
        announce(found.notes)
        return found


class TestedResult(ValidatedResult):
    @property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return self._like_params(self._fit.covariance.table(self._estimates, 0.05)["statistic"])

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values for each coefficient being zero."""
        return self._like_params(self._fit.covariance.table(self._estimates, 0.05)["p"])

    def anova(self, type: int = 2) -> DataFrame:
        """Test each term: after those before it (type 1), those that do not hold it (2), or all the others (3)."""
        labels, columns = anova(self._fit, lambda: self._frame, type)
        return table(columns, labels)

    def test(self, *hypotheses: str) -> WaldTest:
        """A joint Wald test of statements such as "x1 = 2 * x2"."""
        return wald_test(self._fit, hypotheses)
