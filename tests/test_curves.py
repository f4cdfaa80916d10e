"""Splines and smooths: their knots, their choice of smoothness, and what is said of them."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from hypothesis import given, strategies
from scipy import signal
from scipy.special import expit
from support import close, refused

import leastwise as lw
from leastwise.design import order_statistics


@pytest.fixture
def mcycle():
    return pd.read_csv(ROOT / "examples/mcycle.csv")


def knots(fit):
    return next(iter(fit._fit.design.learned.values())).knots


@given(
    strategies.lists(
        strategies.floats(-1e90, 1e90) | strategies.sampled_from([0.0, -0.0, 1.0, 2.5]), min_size=40, max_size=90
    ),
    strategies.booleans(),
    strategies.sampled_from([order_statistics.EVERYTHING, (0.0, 1.0), (3.0, 9.0)]),
)
def test_quantiles_are_exact_however_few_values_may_be_held(values, counted, near):
    data = {"x": values, "y": np.arange(len(values)), "k": 1 + np.arange(len(values)) % 3 * counted}
    frame, shares = lw.ols("y ~ 1", data)._frame, [0, 0.1, 0.5, 0.77, 1]
    frame.source.reduce = lambda work, _: sum_in_parts(work, values, data["k"] * 1.0 if counted else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(order_statistics, "_MOST_HELD", 8)
        found = order_statistics.exact_quantiles(frame, lambda own: own, shares, near)
    close(found, np.quantile(np.repeat(values, data["k"]), shares), 9, 1e-13 * np.abs(values).max())


def sum_in_parts(work, values, counts):
    parts = (slice(at, at + 7) for at in range(0, len(values), 7))
    return order_statistics.merge_all(
        work((np.array(values)[at], counts if counts is None else counts[at])) for at in parts
    )


@pytest.mark.parametrize("source", ["frame", "parquet", "dask"])
def test_knots_are_exact_quantiles_of_the_rows_used(source, random, tmp_path, monkeypatch, in_small_pieces):
    monkeypatch.setattr(order_statistics, "_MOST_HELD", 40)
    data = pd.DataFrame({"x": 2000 + random.lognormal(size=500), "y": random.normal(size=500)})
    data.loc[::9, "y"] = np.nan
    data.to_parquet(tmp_path / "t.parquet")
    given = {"frame": data, "parquet": tmp_path / "t.parquet", "dask": dd.from_pandas(data, 4)}[source]
    close(knots(lw.ols("y ~ ns(x, 5)", given)), np.quantile(data.dropna().x, np.linspace(0, 1, 6)), 15)


def test_knots_that_ties_put_on_the_boundary_move_inside(random):
    data = {"x": random.exponential(size=300) * (random.random(300) < 0.45), "y": random.normal(size=300)}
    fit = lw.ols("y ~ ns(x, 3)", data)
    assert fit.params.notna().all()
    close(knots(fit)[1], np.quantile(data["x"], 2 / 3) / 8)


@pytest.mark.parametrize("term", ["ns(times, 6)", "bs(times, 7)", "s(times)", "s(log(times))"])
def test_a_slope_is_the_derivative_of_the_curve(term, mcycle):
    fit, points = lw.ols(f"accel ~ {term}", mcycle), np.array([1.0, 10, 22, 40, 70])
    steps = [fit.predict({"times": points + step}) for step in (1e-5, -1e-5)]
    close(fit.effects(at={"times": points}).estimate, (steps[0] - steps[1]) / 2e-5, 6)


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("ns(times, 0)", "from 1 to 200"),
        ("bs(times, 2)", "df of 3 or more"),
        ("ns(times, 3, knots=[20])", "Give one"),
        ("ns(times, knots=[200])", "inside its boundary"),
        ("ns(times, Boundary.knots=[100, 200])", "No row"),
        ("ns(times, intercept=TRUE)", "takes only"),
        ("s(times, by=g)", "g + s(x):g"),
        ("s(times):s(one)", "two smooths"),
        ("s(one)", "constant"),
        ("ns(one, 3)", "constant"),
        ("0 + s(times)", "Keep the intercept"),
        ("s(times):g", "add by itself"),
        ("log(ns(times, 3))", "term of its own"),
        ("cr(times, 3)", "'ns'"),
    ],
)
def test_what_makes_no_spline_is_refused(right, words, mcycle):
    refused(lambda: lw.ols(f"accel ~ {right}", mcycle.assign(one=1, g=list("ab") * 66 + ["a"])), words)


@pytest.mark.parametrize("model", ["huber", "quantile", "lasso", "bayes"])
def test_models_that_choose_no_smoothness_point_to_a_spline(model, mcycle):
    refused(lambda: lw.fit(model, "accel ~ s(times)", mcycle), "ns(x, 4)")


def test_two_terms_that_share_a_column_still_predict(mcycle):
    for right, plain in (("times + poly(times, 2, raw=True)", "poly(times, 2)"), ("times + s(times)", "s(times)")):
        close(lw.ols(f"accel ~ {right}", mcycle).predict(mcycle), lw.ols(f"accel ~ {plain}", mcycle).predict(mcycle), 5)


def test_a_smooth_of_straight_data_is_the_line():
    x = np.linspace(0, 1, 60)
    data = {"x": x, "y": 2 * x + np.resize([0.3, -0.3], 60)}
    fit, line = lw.ols("y ~ s(x)", data), lw.ols("y ~ x", data)
    close(fit.edf["s(x)"], 1, 4)
    close(fit.prediction_table(data).iloc[:, :6], line.prediction_table(data).iloc[:, :6], 4, 1e-5)
    close(fit.anova().p["s(x)"], line.pvalues["x"], 3)
    assert "a straight line, with 1.0 effective df" in fit.summary() and "each extra unit of x" in fit.explain()


def test_a_smooth_depends_on_no_unit_or_order(mcycle):
    other = pd.DataFrame({"times": 1e9 + 1e3 * mcycle.times, "accel": 1e-7 * mcycle.accel})[::-1]
    close(lw.ols("accel ~ s(times)", other).predict()[::-1] * 1e7, lw.ols("accel ~ s(times)", mcycle).predict(), 6)


def test_a_smooth_takes_more_knots_where_it_needs_them(random):
    x = random.random(3000)
    truth = np.sin(2 * np.pi * 14 * x)
    fit = lw.ols("y ~ s(x)", data := {"x": x, "y": truth + random.normal(0, 0.5, 3000)})
    assert fit.edf["s(x)"] > 45 and np.std(fit.predict() - truth) < 0.1
    assert len(lw.ols("y ~ s(x, k=8)", data).params) == 8


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_bands_cover_the_curve_and_the_test_keeps_its_level(family, random):
    grid, covered, rejected = {"x": np.linspace(0.03, 0.97, 30), "z": np.full(30, 0.5)}, [], []
    inverse = {"gaussian": lambda eta: eta, "binomial": expit, "poisson": np.exp}[family]
    for _ in range(80):
        x, z = random.random((2, 500))
        mean = inverse(1.5 * np.sin(2 * np.pi * x))
        y = {
            "gaussian": lambda m=mean: random.normal(m),
            "binomial": lambda m=mean: random.binomial(1, m),
            "poisson": lambda m=mean: random.poisson(m * random.gamma(3, 1 / 3, 500)),
        }[family]()
        fit = lw.glm("y ~ s(x) + s(z)", {"x": x, "z": z, "y": y}, family)
        found, truth = fit.prediction_table(grid), inverse(1.5 * np.sin(2 * np.pi * grid["x"]))
        covered.append(((found.ci_lower < truth) & (truth < found.ci_upper)).mean())
        rejected.append(fit.anova().p["s(z)"] < 0.05)
    assert 0.92 < np.mean(covered) < 0.985 and np.mean(rejected) < 0.13


def test_the_summary_and_the_sentences_tell_of_the_curve(mcycle):
    fit = lw.ols("accel ~ s(times)", mcycle)
    assert "s(times): a curve, with 11.7 effective df" in fit.summary() and "[1]" not in fit.summary()
    assert "falls to a low near times 21" in fit.explain() and "rises to a peak near times 32" in fit.explain()
    assert "curve***" in repr(lw.table(fit)) and "[1]" not in fit.explain()
    refused(lambda: fit.plot("coefficients"), "effects")
    refused(lambda: lw.ols("accel ~ times", mcycle).edf, "s(x)")


def test_noise_gets_no_peaks(random):
    told = [
        lw.ols("y ~ ns(x, 6)", {"x": random.random(200), "y": random.normal(size=200)}).explain() for _ in range(40)
    ]
    assert np.mean(["no clear rise or fall" in text for text in told]) > 0.8


def test_each_group_can_have_its_own_curve(random):
    x, g = random.random(600), np.resize(["arch", "line"], 600)
    y = np.where(g == "arch", 8 * x * (1 - x), -x) + random.normal(0, 0.3, 600)
    fit = lw.ols("y ~ g + s(x):g", {"x": x, "g": g, "y": y})
    assert "For g arch it rises" in fit.explain() and re.search(r"peak near x 0\.(4[5-9]|5)", fit.explain())
    assert "For g line it falls" in fit.explain() and "s(x):g[line]" in fit.summary()


@pytest.mark.parametrize(("model", "fix"), [("ols", "s(times)"), ("huber", "ns(times, "), ("quantile", "ns(times, ")])
def test_a_curve_gets_a_spline_and_no_high_power(model, fix, mcycle):
    found = lw.fit(model, "accel ~ times", mcycle).check()["linearity"]
    assert found.verdict == "matters" and fix in found.fix and "**" not in found.fix


def test_a_clear_rise_is_told_though_few_rows_leave_the_end_in_doubt(random):
    x = np.append(random.normal(size=2000), 9)
    fit = lw.logit("y ~ ns(x, 4)", {"x": x, "y": 1 * (np.tanh(x) + random.logistic(size=2001) > 0)})
    assert " rises " in fit.explain() and "no clear rise" not in fit.explain()


@pytest.mark.parametrize("options", [{"cluster": "site"}, {"cov": "HAC", "lags": 15}], ids=str)
def test_errors_that_go_together_do_not_pass_for_a_curve(options, random):
    site, found = np.arange(800) // 20, []
    for size in [0] * 60 + [3] * 10:
        x = random.random(40)[site] if "cluster" in options else np.linspace(0, 1, 800)
        noise = random.normal(size=800)
        noise = noise + random.normal(size=40)[site] if "cluster" in options else signal.lfilter([1], [1, -0.6], noise)
        fit = lw.ols("y ~ s(x)", {"x": x, "site": site, "y": size * np.sin(6 * x) + noise}, **options)
        found.append((fit.anova().p["s(x)"] < 0.05, fit.edf["s(x)"]))
    (rejected, edf), (power, bent) = np.mean(found[:60], axis=0), np.mean(found[60:], axis=0)
    assert rejected < 0.14 and edf < 2 and power == 1 and bent > 4


def test_a_steep_curve_of_few_rows_is_told():
    assert " falls " in lw.logit("am ~ ns(wt, 2)", ROOT / "tests/data/mtcars.csv").explain()
