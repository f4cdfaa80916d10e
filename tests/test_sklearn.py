import pickle
from functools import partial

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close

import leastwise as lw
from leastwise import sklearn as estimators
from leastwise.sklearn import LinearRegression, LogisticRegression

# scikit-learn 1.10 replaces C by alpha.
NO_PENALTY = {"alpha": 0} if hasattr(linear_model.LogisticRegression(), "alpha") else {"C": np.inf}

PAIRS = [
    (LinearRegression, linear_model.LinearRegression, "bwt"),
    (
        LogisticRegression,
        partial(linear_model.LogisticRegression, solver="newton-cholesky", tol=1e-12, **NO_PENALTY),
        "low",
    ),
]


@parametrize_with_checks([getattr(estimators, name)() for name in estimators.__all__])
def test_scikit_learns_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("ours", "theirs", "outcome"), PAIRS)
@pytest.mark.parametrize("intercept", [True, False])
def test_answers_are_scikit_learns(ours, theirs, outcome, intercept, birthwt):
    x, y = birthwt[["age", "lwt", "smoke"]].set_axis(["y", "mother's `weight`", "a + b"], axis=1), birthwt[outcome]
    fit, want = (kind(fit_intercept=intercept).fit(x, y, birthwt.ftv) for kind in (ours, theirs))
    close(np.append(fit.coef_, fit.intercept_), np.append(want.coef_, want.intercept_), 7)
    assert fit.result_.params.index[-1] == "a + b"
    close(*(cross_val_score(make_pipeline(StandardScaler(), kind()), x, y) for kind in (ours, theirs)), 7)


def test_what_the_library_refuses_gets_a_defined_fit_and_a_warning(random):
    x = random.normal(size=(4, 6))
    with pytest.warns(lw.LeastwiseWarning, match="too few rows"):
        wide = LinearRegression().fit(x, [1, 2, 3, 5])
    close(wide.predict(x), [1, 2, 3, 5])
    assert not wide.coef_[3:].any()
    with pytest.warns(lw.LeastwiseWarning, match="constant"):
        close(LinearRegression().fit(x[:, :1], [2] * 4).predict([[9]]), [2])
    with pytest.warns(lw.LeastwiseWarning, match="Firth"):
        split = LogisticRegression().fit([[1], [2], [3], [4]], list("aabb"))
    close(split.coef_[0], lw.logit("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, firth=True).params[1:])


def test_a_pickled_estimator_holds_no_training_rows(random):
    fit = LinearRegression().fit(random.normal(size=(5000, 2)), random.normal(size=5000))
    assert len(stored := pickle.dumps(fit)) < 10_000
    assert pickle.loads(stored).result_.summary() == fit.result_.summary() and len(fit.result_.resid) == 5000


@pytest.mark.filterwarnings("error::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("sparse", [True, False])
def test_one_hot_columns_fit_without_a_warning_as_in_scikit_learn(sparse, birthwt):
    x, new = birthwt[["race", "smoke"]], birthwt[["race", "smoke"]].assign(race="never seen")
    fit, want = (
        make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=own), kind()).fit(x, birthwt.bwt)
        for kind, own in ((LinearRegression, sparse), (linear_model.LinearRegression, False))
    )
    close(fit[-1].coef_, want[-1].coef_, 7)
    close(fit.predict(new), want.predict(new), 7)


def test_counts_and_quantiles_are_scikit_learns_without_a_penalty(birthwt):
    x = birthwt[["age", "lwt"]]
    want = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x, birthwt.ftv)
    close(estimators.PoissonRegressor().fit(x, birthwt.ftv).predict(x), want.predict(x), 7)
    want = linear_model.QuantileRegressor(quantile=0.3, alpha=0).fit(x, birthwt.bwt)
    close(estimators.QuantileRegressor(quantile=0.3).fit(x, birthwt.bwt).coef_, want.coef_, 7)


@pytest.mark.parametrize(("kind", "call"), [(estimators.LassoCV, lw.lasso), (estimators.RidgeCV, lw.ridge)])
def test_a_splitter_gives_the_folds(kind, call, birthwt):
    x, want = birthwt[["age", "lwt", "smoke"]], birthwt.assign(fold=birthwt.index // 63)
    close(kind(cv=KFold(3)).fit(x, want.bwt).predict(x), call("bwt ~ age + lwt + smoke", want, folds="fold").predict())
    with pytest.raises(lw.LeastwiseError, match="each row out once"):
        kind(cv=TimeSeriesSplit()).fit(x, want.bwt)
