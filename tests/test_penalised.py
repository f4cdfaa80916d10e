"""The lasso, ridge and the elastic net."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from hypothesis import given, strategies
from sklearn import linear_model, model_selection
from support import close, notes, refused

import leastwise as lw
from leastwise.design import chunks


@pytest.fixture
def boston():
    return pd.read_csv(ROOT / "tests/data/boston.csv")


def standardised(x, weights=None):
    x = x - np.average(x, 0, weights)
    return x / (spreads := np.sqrt(np.average(x**2, 0, weights))), spreads


def wide(random, rows, count, slopes=0.0):
    data = pd.DataFrame(random.normal(size=(rows, count))).add_prefix("x")
    return pd.concat([data, (slopes * data.iloc[:, :5].sum(axis=1) + random.normal(size=rows)).rename("y")], axis=1)


@pytest.mark.parametrize(("penalty", "l1_ratio"), [(0.3, 1), (0.01, 1), (0.2, 0.4), (0.5, 0)])
@pytest.mark.parametrize("rows", [506, 9])
def test_the_coefficients_are_scikit_learns(penalty, l1_ratio, rows, boston, engine):
    data = boston.sample(rows, random_state=2).assign(w=lambda own: own.nox)
    fit = lw.lasso(
        "medv ~ crim + rm * lstat + I(dis ** 2) + rad", data, penalty=penalty, l1_ratio=l1_ratio, weights="w"
    )
    x = np.column_stack([data.crim, data.rm, data.lstat, data.dis**2, data.rad, data.rm * data.lstat])
    scaled, spreads = standardised(x, data.w)
    peer = linear_model.ElasticNet(penalty, l1_ratio=l1_ratio, tol=1e-15, max_iter=10**6)
    peer = (peer if l1_ratio else linear_model.Ridge(penalty * data.w.sum())).fit(scaled, data.medv, data.w)
    close(fit.params[1:], peer.coef_ / spreads, 5)
    close(fit.predict(data), peer.predict(scaled), 7)
    close(fit.params.iloc[0] + x @ fit.params[1:], fit.predict())


@given(
    strategies.integers(0, 10**6),
    strategies.sampled_from(["gaussian", "binomial", "poisson"]),
    strategies.sampled_from([0.0, 0.3, 1.0]),
    strategies.sampled_from([(40, 4), (20, 45)]),
)
def test_the_penalty_balances_the_slope_of_the_deviance(seed, family, l1_ratio, shape):
    random = np.random.default_rng(seed)
    x = random.normal(size=shape) + 3 * random.normal(size=(shape[0], 1))
    x[:, 1] = x[:, 0]
    y = {"gaussian": x[:, 0], "binomial": 1 * (x[:, 0] > np.median(x[:, 0])), "poisson": np.abs(x[:, 0]).round()}[
        family
    ]
    fit = lw.lasso(
        "y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=y), family=family, penalty=0.03, l1_ratio=l1_ratio, folds=2
    )
    scaled, spreads = standardised(x)
    slopes = fit.params[1:].to_numpy() * spreads
    pulls = scaled.T @ fit.resid / len(y) - 0.03 * (1 - l1_ratio) * slopes
    close(pulls[slopes != 0], 0.03 * l1_ratio * np.sign(slopes[slopes != 0]), 9, 1e-8)
    assert (np.abs(pulls[slopes == 0]) <= 0.03 * l1_ratio + 1e-8).all()
    close(slopes[0], slopes[1], 8, 1e-12)  # Equal columns share.


def test_the_path_is_that_of_scikit_learn_on_the_same_folds(boston):
    fit = lw.lasso("medv ~ .", boston.assign(fold=np.arange(506) % 11), folds="fold")
    folds, scaled = model_selection.PredefinedSplit(np.arange(506) % 11), standardised(boston.drop(columns="medv"))[0]
    peer = linear_model.LassoCV(alphas=fit.path.penalty, cv=folds, tol=1e-13, max_iter=10**5).fit(scaled, boston.medv)
    close(fit.path.cv_deviance, peer.mse_path_.mean(axis=1), 6)
    close(fit.penalty, peer.alpha_)
    close(fit.path_params.loc[fit.penalty], fit.params[1:])
    assert fit.path.nonzero[0] == 0 < fit.path.nonzero[1] and len(fit.plot("path").axes) == 2


@pytest.mark.parametrize("model", ["lasso", "ridge"])
def test_no_level_is_a_reference(model, penguins):
    renamed = penguins.replace({"Adelie": "Z", "female": "woman"})
    fit, other = (lw.fit(model, "body_mass_g ~ species * sex + bill_depth_mm", data) for data in (penguins, renamed))
    close(other.predict(), fit.predict(), 7)
    close(other.params["species[Z]"], fit.params["species[Adelie]"], 4, 1e-9)
    close(fit.params["sex[female]"], -fit.params["sex[male]"], 8)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_rows_that_are_read_again_give_what_held_ones_give(family, boston, monkeypatch):
    data = boston.assign(y=boston.medv.round() if family != "binomial" else 1 * (boston.medv > 21)).drop(columns="medv")
    want = lw.lasso("y ~ .", data, family=family, penalty=0.02, folds=3)
    monkeypatch.setattr(chunks, "MOST_HELD_CELLS", 10)
    close(lw.lasso("y ~ .", dd.from_pandas(data, 2), family=family, penalty=0.02, folds=3).params, want.params, 7)


def test_more_columns_than_rows(random):
    data = wide(random, 400, 600, 1.5)
    fit = lw.lasso("y ~ .", data[:100])
    assert (fit.params[1:6] > 0.8).all() and (fit.params[6:] == 0).mean() > 0.85
    assert (
        "Set to 0" in fit.summary(checks=True, meaning=True) and fit.plot("fit").axes and fit.plot("coefficients").axes
    )
    assert np.std(fit.predict(data[100:]) - data.y[100:]) < 1.45
    scaled, spreads = standardised(data[:100].drop(columns="y").to_numpy())
    close(
        lw.ridge("y ~ .", data[:100], penalty=2).params[1:],
        linear_model.Ridge(200).fit(scaled, data.y[:100]).coef_ / spreads,
        7,
    )


def test_the_choice_of_penalty_does_not_flatter_the_validation(random):
    """With nothing to find, the least of the path's errors looks better than a plain average, and is not."""
    gains = []
    for _ in range(25):
        fit = lw.lasso("y ~ .", wide(random, 30, 40), folds=5)
        gains.append([fit.path.cv_deviance.min(), fit.cross_validate(5).rmse ** 2] / fit.path.cv_deviance[0])
    flattered, honest = np.mean(gains, axis=0)
    assert flattered < 0.98 and honest > 1.02


def test_folds_keep_clusters_whole(random):
    data = wide(random, 40, 60).assign(site=range(40))
    data = data.loc[data.index.repeat(5)].reset_index(drop=True)
    whole, split = lw.lasso("y ~ .", data, cluster="site"), lw.lasso("y ~ . - site", data)
    assert split.cross_validate(4).rsquared > 0.9 and whole.cross_validate(4).rsquared < 0.2
    assert whole.penalty > 20 * split.penalty and "whole groups of site" in whole.summary()


def test_prediction_intervals_come_from_held_out_errors(random):
    covered = []
    for _ in range(30):
        data = wide(random, 400, 150, 0.7)
        data["y"] += random.exponential(size=400)
        found = lw.lasso("y ~ .", data[:100]).prediction_table(data[100:])
        covered.append([(found.pi_lower < data.y[100:]).mean(), (data.y[100:] < found.pi_upper).mean()])
    close(np.mean(covered, axis=0), [0.975, 0.975], 9, 0.012)


def test_there_are_no_p_values_and_it_says_why(boston):
    fit = lw.ridge("medv ~ .", boston)
    for call in (lambda: fit.pvalues, lambda: fit.bse, fit.conf_int, fit.anova, lambda: fit.test("rm = 0")):
        refused(call, "no standard errors or p-values", "the data chose")
    assert "p" not in fit.coefficients() and "p" not in fit.effects() and "no standard errors" in fit.summary()
    assert "95%" not in fit.explain()


def test_constant_columns_and_a_large_penalty_are_told(boston):
    fit = lw.lasso("medv ~ .", boston.assign(same=0.1), penalty=1e3)
    assert "set to 0: same" in notes(fit) and "every slope is 0" in notes(fit)
    close(fit.predict(boston.assign(same=5)), np.full(506, boston.medv.mean()))
    assert "Not described here" in fit.explain() and fit.plot("path").axes


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("medv ~ .", {"penalty": 0}, "above 0"),
        ("medv ~ .", {"l1_ratio": 2}, "from 0"),
        ("medv ~ .", {"folds": 1}, "from 2"),
        ("medv ~ .", {"folds": "chas", "cluster": "rad"}, "One column"),
        ("medv ~ .", {"family": "gamma"}, "poisson"),
        ("medv ~ .", {"cov": "HC3"}, "no standard errors"),
        ("medv ~ .", {"event": 1}, "takes no event"),
        ("chas ~ .", {"family": "binomial", "weights": "rm"}, "freq_weights"),
        ("medv ~ 0 + rm", {}, "intercept"),
        ("medv ~ 1", {}, "predictor"),
        ("medv ~ C(rad, Sum)", {}, "every level"),
        ("I(0 * medv) ~ rm", {}, "constant"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, options, words, boston):
    refused(lambda: lw.fit("lasso", formula, boston, **options), words)
