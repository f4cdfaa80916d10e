"""The members of results that can be validated, and of those that have tests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from leastwise.contract.fit import Scale
from leastwise.errors import LeastwiseError, announce
from leastwise.inference.anova import anova
from leastwise.inference.hypotheses import WaldTest, wald_test
from leastwise.inference.validation import Validation, cross_validate, forward_in_time
from leastwise.results.frames import table
from leastwise.results.result import Result

if TYPE_CHECKING:
    from pandas import DataFrame


class ValidatedResult(Result):
    def cross_validate(
        self,
        folds: int | str = 10,
        seed: int = 0,
        *,
        scale: Scale = "formula",
        groups: str | None = None,
        time: str | None = None,
    ) -> Validation:
        """How well rows held out are predicted. `folds` is a count, "loo", or a column of labels.

        With a count, `groups` names a column whose groups are held out whole, as a clustered fit's are by default.
        Or `time` names a column of dates or numbers, and each fold is predicted from earlier rows only.
        """
        if time is None:
            found = cross_validate(self._fit_for(scale), self._frame, folds, seed, scale, groups=groups)
        elif groups is None:
            found = forward_in_time(self._fit_for(scale), self._frame, folds, scale, time)
        else:
            raise LeastwiseError("groups and time each decide the folds. Give one of them.")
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

    def test(self, *hypotheses: str, alpha: float = 0.05) -> WaldTest:
        """A joint Wald test of statements such as "x1 = 2 * x2". One alone has an estimate: its left less its right."""
        return wald_test(self._fit, hypotheses, alpha)
