"""scikit-learn estimators over the same engine. Neither is penalised.

Where `ols` or `logit` would refuse, these warn and give a defined fit: columns that the rows cannot support get
a coefficient of 0, a constant outcome is predicted as that constant, and separated classes get Firth's estimates.
"""

from __future__ import annotations

import copy
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.special import expit, log_expit

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("leastwise.sklearn needs scikit-learn. Install leastwise with its `sklearn` extra.") from error

from leastwise.api.public import ConstantOutcomeError, LeastwiseError, Result, SeparationError, fit, read
from leastwise.errors import warn
from leastwise.formula import spell

Array: TypeAlias = np.ndarray[Any, Any]

__all__ = ["LinearRegression", "LogisticRegression"]


def _weights(given: Any, rows: int) -> Array:
    weights: Array = check_array(
        np.full(rows, given) if np.isscalar(given) else given, ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (rows,) or not weights.any():
        raise LeastwiseError(
            f"sample_weight needs one weight for each of the {rows:,} rows, and they must not all be zero."
        )
    return weights


def _unused(name: str, names: list[str]) -> str:
    return _unused(f"{name}_", names) if name in names else name


def _independent_columns(rows: Array, intercept: bool) -> list[int]:
    """Those that the columns before them do not determine, for a table that is wider than it is long."""
    basis, kept = np.full((int(intercept), len(rows)), len(rows) ** -0.5), []
    for at, column in enumerate(rows.T.astype(float)):
        left = centred = column - column[0] * intercept
        for _ in range(2):  # The second round restores what rounding cost the first.
            left = left - (basis @ left) @ basis
        if (size := np.linalg.norm(left)) > 1e-7 * np.linalg.norm(centred):
            basis = np.vstack([basis, left / size])
            kept.append(at)
    return kept


class _Estimator(BaseEstimator):  # type: ignore[misc]
    result_: Result | None

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def __getstate__(self) -> dict[str, Any]:
        """A pickled estimator goes into production, so it takes none of the training rows along."""
        state = copy.copy(super().__getstate__())
        if isinstance(state.get("result_"), Result):
            state["result_"] = state["result_"].without_rows()
        return dict(state)

    def _column_names(self, count: int) -> list[str]:
        """The frame's own, if each can name a coefficient."""
        names = [str(name) for name in getattr(self, "feature_names_in_", ())]
        return names if all(names) and len({*names, "Intercept"}) == count + 1 else [f"x{at}" for at in range(count)]

    def _kind_of(self, weights: Array) -> str:
        return "weights"

    def _fit(self, model: str, X: Array, y: Array, sample_weight: Any) -> tuple[Array, float]:
        """The slopes and the intercept."""
        names = self._column_names(X.shape[1])
        outcome, weight = _unused("y", names), None if sample_weight is None else _unused("weight", names)
        data, counted_rows = dict(zip(names, X.T)) | {outcome: y}, y
        counted, options = np.ones(len(y), bool), dict[str, Any]()
        if weight:
            data[weight] = _weights(sample_weight, len(X))
            counted, options = data[weight] != 0, {self._kind_of(data[weight]): weight}
            counted_rows = y[counted]

        def formula(used: list[str]) -> str:
            return f"{outcome} ~ {' + '.join([*([] if self.fit_intercept else ['0']), *map(spell, used)]) or '1'}"

        used = names
        if len(counted_rows) < len(names) + self.fit_intercept:
            used = [names[at] for at in _independent_columns(X[counted], self.fit_intercept)]
            warn(
                f"There are too few rows ({len(counted_rows)}) for {len(names)} columns. "
                f"The last {len(names) - len(used)} that add nothing get 0."
            )
        table = read(data, missing=[])  # An array of numbers has no codes for a gap, and no option to say so.
        try:
            self.result_ = fit(model, formula(used), table, **options)
        except SeparationError:
            warn("The classes show separation, so these are Firth's penalised estimates.")
            self.result_ = fit(model, formula(used), table, firth=True, **options)
        except ConstantOutcomeError:
            if model == "logit" or (y.any() and not self.fit_intercept):
                raise
            warn("The outcome is constant, so it is predicted as that constant, and result_ is None.")
            self.result_ = None
            return np.zeros(len(names)), float(counted_rows[0])
        params = np.nan_to_num(self.result_.params.to_numpy()).tolist()
        intercept = params.pop(0) if self.fit_intercept else 0.0
        slopes = dict(zip(used, params))
        return np.array([slopes.get(name, 0.0) for name in names]), intercept

    def _linear_predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return np.asarray(X @ self.coef_.ravel() + self.intercept_)


class LinearRegression(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Least squares for one outcome. After `fit`, `result_` is the full leastwise result."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], y_numeric=True)
        self.coef_, self.intercept_ = self._fit("ols", X, np.asarray(y, float), sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        return self._linear_predictor(X)


class LogisticRegression(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression for two classes. After `fit`, `result_` is the full result, for the event `classes_[1]`."""

    def _kind_of(self, weights: Array) -> str:
        """The coefficients are the same either way, and only the errors of `result_` differ."""
        return "freq_weights" if np.array_equal(weights, np.rint(weights)) else "survey_weights"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
        self.classes_ = np.unique(y)
        check_classification_targets(self.classes_)
        if len(self.classes_) != 2:
            raise LeastwiseError(f"Only binary classification is supported, and y has {len(self.classes_)} class(es).")
        slopes, intercept = self._fit("logit", X, (y == self.classes_[1]).astype(np.int8), sample_weight)
        self.coef_, self.intercept_ = slopes[None], np.array([intercept])
        return self

    def decision_function(self, X: Any) -> Array:
        return self._linear_predictor(X)

    def predict_proba(self, X: Any) -> Array:
        return np.asarray(expit(self.decision_function(X)[:, None] * [-1, 1]))

    def predict_log_proba(self, X: Any) -> Array:
        return np.asarray(log_expit(self.decision_function(X)[:, None] * [-1, 1]))

    def predict(self, X: Any) -> Array:
        events = self.decision_function(X) > 0
        return np.asarray(self.classes_[events.astype(int)])
