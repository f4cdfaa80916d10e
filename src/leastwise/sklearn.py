"""scikit-learn estimators over the same engine.

Where the library's calls would refuse, these warn and give a defined fit: columns that the rows cannot support get
a coefficient of 0, a constant outcome is predicted as that constant, and separated classes get Firth's estimates.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.sparse import issparse
from scipy.special import expit, log_expit

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.model_selection import check_cv
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("leastwise.sklearn needs scikit-learn. Install leastwise with its `sklearn` extra.") from error

from leastwise.api.public import ConstantOutcomeError, LeastwiseError, Result, SeparationError, fit, read
from leastwise.errors import NoScaleError, warn
from leastwise.formula import spell
from leastwise.wording import unused

Array: TypeAlias = np.ndarray[Any, Any]

__all__ = [
    "HuberRegressor",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "PoissonRegressor",
    "QuantileRegressor",
    "RidgeCV",
]

MAX_SPARSE_CELLS = 250_000_000  # Sparse input is fitted as dense columns.
_INPUT: dict[str, Any] = {"dtype": [np.float64, np.float32], "accept_sparse": ["csr", "csc"]}


def _dense(X: Any) -> Array:
    if not issparse(X):
        return np.asarray(X)
    if X.shape[0] * X.shape[1] > MAX_SPARSE_CELLS:
        raise LeastwiseError(
            f"Sparse input may have up to {MAX_SPARSE_CELLS:,} cells, zeros included. "
            "Give lw.ols the table and a formula, which keeps a large factor as one column."
        )
    return np.asarray(X.toarray(order="F"))


def _one_hot_runs(X: Array) -> Iterator[slice]:
    """Runs of columns with a single 1 in each row. Each adds up to the intercept's column."""
    start, total = 0, np.zeros(len(X))
    for at, column in enumerate(X.T):
        if column[0] not in (0, 1) or not np.array_equal(column, column.astype(bool)) or not column.any():
            start, total = at + 1, np.zeros(len(X)) if at > start else total
            continue
        if total @ column:
            start, total = at, np.zeros(len(X))
        if (total := total + column).all():
            yield slice(start, at + 1)
            start, total = at + 1, np.zeros(len(X))


def _weights(given: Any, rows: int) -> Array:
    weights: Array = check_array(
        np.full(rows, given) if np.isscalar(given) else given, ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (rows,) or not weights.any():
        raise LeastwiseError(
            f"sample_weight needs one weight for each of the {rows:,} rows, and they must not all be zero."
        )
    return weights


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
    _is_penalised = False

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def __getstate__(self) -> dict[str, Any]:
        """A pickled estimator goes into production, so it takes none of the training rows along."""
        state = copy.copy(super().__getstate__())
        if isinstance(state.get("result_"), Result):
            state["result_"] = state["result_"].without_rows()
        return dict(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _column_names(self, count: int) -> list[str]:
        """The frame's own, if each can name a coefficient."""
        names = [str(name) for name in getattr(self, "feature_names_in_", ())]
        return names if all(names) and len({*names, "Intercept"}) == count + 1 else [f"x{at}" for at in range(count)]

    def _kind_of(self, weights: Array) -> str:
        """The coefficients are the same either way, and only the errors of `result_` differ."""
        return "freq_weights" if np.array_equal(weights, np.rint(weights)) else "survey_weights"

    def _fit(self, model: str, X: Array, y: Array, sample_weight: Any, **options: Any) -> tuple[Array, float]:
        """The slopes and the intercept."""
        X = _dense(X)
        names = self._column_names(X.shape[1])
        outcome, weight = unused("y", names), None if sample_weight is None else unused("weight", names)
        data, counted_rows = dict(zip(names, X.T)) | {outcome: y}, y
        counted: Any = slice(None)
        if isinstance(options.get("folds"), np.ndarray):
            fold = unused("fold", names)
            data[fold], options["folds"] = options["folds"], fold
        if weight:
            data[weight] = _weights(sample_weight, len(X))
            counted, options = data[weight] != 0, options | {self._kind_of(data[weight]): weight}
            counted_rows = y[counted]

        def formula(used: list[str]) -> str:
            return f"{outcome} ~ {' + '.join([*([] if self.fit_intercept else ['0']), *map(spell, used)]) or '1'}"

        runs = list(_one_hot_runs(X)) if self.fit_intercept and not self._is_penalised else []
        spare = {run.stop - 1 for run in runs}
        used = [name for at, name in enumerate(names) if at not in spare]
        if len(counted_rows) < len(used) + self.fit_intercept and not self._is_penalised:
            runs = []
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
        except NoScaleError:
            warn("Half of the rows or more lie exactly on the fit, so this is the median regression.")
            self.result_ = fit("quantile", formula(used), table, **options)
        except ConstantOutcomeError:
            if model == "logit" or (y.any() and not self.fit_intercept):
                raise
            warn("The outcome is constant, so it is predicted as that constant, and result_ is None.")
            self.result_ = None
            return np.zeros(len(names)), float(counted_rows[0])
        params = np.nan_to_num(self.result_.params.to_numpy()).tolist()
        intercept = params.pop(0) if self.fit_intercept else 0.0
        slopes = dict(zip(used, params))
        found = np.array([slopes.get(name, 0.0) for name in names])
        for run in runs:  # So a level that the encoder never saw gets the levels' average, as in scikit-learn.
            middle = found[run].mean()
            found[run], intercept = found[run] - middle, intercept + middle
        return found, intercept

    def _linear_predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_INPUT)
        return np.asarray(X @ self.coef_.ravel() + self.intercept_)


class _Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    _model: str

    def _options(self, X: Any, y: Array) -> dict[str, Any]:
        return {}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=1 + self._is_penalised, **_INPUT)
        self.coef_, self.intercept_ = self._fit(
            self._model, X, np.asarray(y, float), sample_weight, **self._options(X, y)
        )
        return self

    def predict(self, X: Any) -> Array:
        return self._linear_predictor(X)


class LinearRegression(_Regressor):
    """Least squares for one outcome. After `fit`, `result_` is the full leastwise result."""

    _model = "ols"

    def _kind_of(self, weights: Array) -> str:
        return "weights"


class LogisticRegression(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression for two classes. After `fit`, `result_` is the full result, for the event `classes_[1]`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, **_INPUT)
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


class PoissonRegressor(_Regressor):
    """Counts or rates with the log link, without a penalty."""

    _model = "poisson"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def predict(self, X: Any) -> Array:
        return np.asarray(np.exp(self._linear_predictor(X)))


class QuantileRegressor(_Regressor):
    """A quantile of the outcome, without a penalty."""

    _model = "quantile"

    def __init__(self, *, quantile: float = 0.5, fit_intercept: bool = True) -> None:
        self.quantile, self.fit_intercept = quantile, fit_intercept

    def _options(self, X: Any, y: Array) -> dict[str, Any]:
        return {"q": self.quantile}


class HuberRegressor(_Regressor):
    """Huber's estimate, without a penalty, on the scale of the residuals' median size."""

    _model = "huber"


class LassoCV(_Regressor):
    """The lasso on standardised columns, with its penalty chosen in `cv` folds."""

    _model, _is_penalised, fit_intercept = "lasso", True, True

    def __init__(self, *, cv: Any = 10, random_state: int = 0) -> None:
        self.cv, self.random_state = cv, random_state

    def _options(self, X: Any, y: Array) -> dict[str, Any]:
        if isinstance(self.cv, Integral):
            return {"folds": min(int(self.cv), len(y)), "seed": self.random_state}
        folds, times = np.zeros((2, len(y)), int)
        for at, (train, test) in enumerate(check_cv(self.cv).split(X, y)):
            folds[test], times[test] = at, times[test] + (1 if len(train) + len(test) == len(y) else 2)
        if (times != 1).any():
            raise LeastwiseError("cv must hold each row out once, and train on all the others, as KFold does.")
        return {"folds": folds}


class RidgeCV(LassoCV):
    _model = "ridge"
