"""Quantile regression and Huber's estimate, beyond their agreement with R."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from hypothesis import given, strategies
from scipy import optimize, special
from support import close, notes, refused

import leastwise as lw
from leastwise.engine import band


def least_loss(x, y, q):
    found = optimize.linprog(-y, A_eq=x.T, b_eq=(1 - q) * x.sum(axis=0), bounds=(0, 1))
    return -found.fun - (1 - q) * y.sum()


@given(
    strategies.integers(0, 10**6), strategies.sampled_from([0.1, 0.25, 0.5, 0.8]), strategies.sampled_from([0, 1, 9])
)
def test_the_loss_is_that_of_a_linear_program_with_ties_and_factors(seed, q, decimals):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=36).round(decimals), "g": np.resize(list("abc"), 36)})
    data["y"] = (data.x + random.standard_t(2, 36)).round(decimals)
    x = np.column_stack([pd.get_dummies(data.g), data.x]).astype(float)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leastwise.models.robust.quantile._allowing_for_ties", lambda fit, *_: fit)  # For speed.
        close(lw.quantile("y ~ g + x", data, q).loss, least_loss(x, data.y.to_numpy(), q), 9)


def test_the_median_of_an_even_count_is_midway():
    fit = lw.quantile("y ~ 0 + g", {"g": list("aaaabbbbbb"), "y": [1, 2, 5, 90, 0, 1, 3, 4, 8, 9]})
    close(fit.params, [3.5, 3.5], 10)
    assert "equally well" in notes(fit)


@pytest.mark.parametrize("kind", ["plain", "tied", "wild", "far", "sorted"])
@pytest.mark.parametrize("q", [0.02, 0.5])
def test_a_band_gives_what_all_the_rows_give(kind, q, random, monkeypatch):
    data = pd.DataFrame(
        {"x": random.lognormal(size=4000), "g": random.choice(list("abc"), 4000, p=[0.7, 0.298, 0.002])}
    )
    y = data.x + random.normal(size=4000) * (1 + 9 * (data.g == "b"))
    data["y"] = {"tied": y.round(), "wild": y + random.standard_cauchy(4000) ** 3, "far": y + 1e9}.get(kind, y)
    data = data.sort_values("y") if kind == "sorted" else data
    want = lw.quantile("y ~ x + g", data, q)
    monkeypatch.setattr(band, "_ALL_HELD", 100)
    monkeypatch.setattr(band, "_IN_BAND", 100)
    for source in (data, dd.from_pandas(data.reset_index(drop=True), 3))[: 1 + (kind == "plain")]:
        found = lw.quantile("y ~ x + g", source, q)
        close(found.loss, want.loss, 7 if kind == "far" else 11)
        close(found.params["x"], want.params["x"], 6, 1e-10)


def test_too_many_tied_rows_are_refused(random, monkeypatch, in_small_pieces):
    monkeypatch.setattr(band, "MAX_BAND_CELLS", 100)
    refused(
        lambda: lw.quantile("y ~ x", {"x": random.random(300), "y": random.random(300) // 0.9}), "limit of 100", "tied"
    )


@pytest.mark.parametrize("model", ["quantile", "huber"])
def test_how_wild_a_row_is_changes_nothing(model, random):
    x, noise, wild = random.normal(size=201), random.normal(size=201), np.arange(201) % 12 == 0
    mild, gross = (lw.fit(model, "y ~ x", {"x": x, "y": np.where(wild, size, x + noise)}) for size in (50, 1e15))
    close(gross.params, mild.params, 7)
    close(gross.bse, mild.bse, 1.5)


@pytest.mark.parametrize(("q", "clustered"), [(0.5, False), (0.8, False), (0.5, True)])
def test_quantile_intervals_cover_under_unequal_spread_and_in_clusters(q, clustered, random):
    covered, site = [], np.arange(400) % 40
    for _ in range(300):
        x = random.random(40)[site] if clustered else random.random(400)
        noise = (random.normal(size=400) + clustered * random.normal(size=40)[site]) / (1 + clustered) ** 0.5
        data = {"x": x, "y": x + (0.3 + 3 * x) * noise, "site": site}
        low, high = lw.quantile("y ~ x", data, q, cluster="site" if clustered else None).conf_int().loc["x"]
        covered.append(low < 1 + 3 * special.ndtri(q) < high)
    assert 0.91 < np.mean(covered) < 0.985


def test_a_median_that_flips_between_two_tied_values_is_no_finding(random):
    """Half of a Poisson count of mean 3.67 lies at 3 or below."""
    fits = [lw.quantile("y ~ g", {"g": np.resize(["a", "b"], 400), "y": random.poisson(3.67, 400)}) for _ in range(30)]
    assert np.mean([abs(fit.params.iloc[1]) > 0.9 for fit in fits]) > 0.2
    assert np.mean([fit.pvalues.iloc[1] < 0.05 for fit in fits]) <= 0.1 and "many ties" in notes(fits[0])


def test_a_quantile_is_told_drawn_and_scored_as_one():
    fit = lw.quantile("foodexp ~ income", ROOT / "tests/data/engel.csv", 0.9)
    assert "higher 90th percentile foodexp" in fit.explain() and "on average" not in fit.explain()
    assert 0.87 < fit.cross_validate().below < 0.92 and "pi_lower" not in fit.prediction_table({"income": [900]})
    qs, slopes = fit.plot("quantiles").axes[0].lines[0].get_data()
    close(slopes[list(qs).index(0.5)], 0.560180551209)
    refused(lambda: lw.compare(fit, lw.quantile("foodexp ~ income", ROOT / "tests/data/engel.csv")), "one kind")


@pytest.mark.parametrize(
    "options", [{"q": 0}, {"q": 90}, {"q": [0.1, 0.9]}, {"q": "0.5"}, {"weights": "year"}], ids=str
)
def test_a_quantile_refuses_what_has_no_one_meaning(options, penguins):
    refused(
        lambda: lw.quantile("body_mass_g ~ sex", penguins, **options), "freq_weights" if "weights" in options else "0.9"
    )


def test_a_quantile_past_every_row_has_no_errors(random):
    fit = lw.quantile("y ~ x", {"x": random.random(50), "y": random.random(50)}, 0.99)
    assert fit.bse.isna().all() and "has no errors" in notes(fit) and fit.check()["independence"].verdict == "unknown"


def test_huber_names_the_rows_that_it_weights_down():
    hills = pd.read_csv(ROOT / "tests/data/hills.csv").rename(index={17: "Knock Hill", 6: "Bens of Jura"})
    fit = lw.huber("time ~ dist + climb", hills)
    assert list(fit.downweighted(0.2).index) == ["Knock Hill", "Bens of Jura"]
    close(fit.downweighted().weight, fit.weights[fit.weights < 1].sort_values())
    assert "rows 17 (" in fit.summary() and "Knock" not in notes(fit)


def test_huber_refuses_a_scale_of_zero(random):
    x = random.random(60)
    for y in (np.where(np.arange(60) % 4, 2 * x, 9.0), np.where(np.arange(60) % 6, 0.0, 9.0)):
        refused(lambda y=y: lw.huber("y ~ x", {"x": x, "y": y}), "scale is 0", "quantile")


@pytest.mark.parametrize("model", ["quantile", "huber"])
def test_rows_far_out_in_a_predictor_are_caught(model, random):
    x = np.append(random.normal(size=40), [14, 15])
    data = {"x": x, "y": np.append(2 * x[:40], [-9, -9]) + random.normal(size=42)}
    found = lw.fit(model, "y ~ x", data).check()
    assert found["leverage"].fix == "exclude=[40, 41]" and found["linearity"].verdict == "fine"
    assert lw.fit(model, "y ~ x", data, exclude=[40, 41]).check()["leverage"].verdict == "fine"


def test_hubers_intervals_cover_with_long_and_skewed_tails(random):
    slopes, rows = [], []
    for _ in range(200):
        x = random.normal(size=300)
        y = x + random.standard_t(2, 300) + 8 * (random.random(300) < 0.1)
        fit = lw.huber("y ~ x", {"x": x[:150], "y": y[:150]})
        found, (low, high) = fit.prediction_table({"x": x[150:]}), fit.conf_int().loc["x"]
        slopes.append(low < 1 < high)
        rows.append(((found.pi_lower < y[150:]) & (y[150:] < found.pi_upper)).mean())
    assert 0.91 < np.mean(slopes) < 0.985 and 0.94 < np.mean(rows) < 0.965


def test_hubers_sandwich_under_precisions_is_that_of_the_rescaled_rows(random):
    data = pd.DataFrame({"x": random.normal(size=80), "w": random.uniform(1, 9, 80), "y": random.standard_t(2, 80)})
    scaled = data.assign(one=1.0).mul(data.w**0.5, axis=0)
    close(lw.huber("y ~ x", data, weights="w", cov="HC1").bse, lw.huber("y ~ 0 + one + x", scaled, cov="HC1").bse, 7)


def test_starting_huber_from_a_sample_changes_no_answer(random, monkeypatch):
    data = {"x": random.normal(size=9000), "y": random.lognormal(size=9000), "g": ["rare"] * 6 + ["a", "b"] * 4497}
    want = lw.huber("y ~ x + g", data).coefficients()
    monkeypatch.setattr("leastwise.design.frame._WORTH_THINNING", 10)
    monkeypatch.setattr("leastwise.design.order_statistics._MOST_HELD", 50)
    close(lw.huber("y ~ x + g", data).coefficients(), want, 5)


def test_huber_allows_for_a_spread_that_clearly_differs(random):
    g, fits = 1 * (np.arange(200) < 60), []
    for widening in (4, 0):
        fits.append(
            [lw.huber("y ~ g", {"g": g, "y": random.normal(size=200) * (1 + widening * g)}) for _ in range(150)]
        )
    assert np.mean([fit.pvalues["g"] < 0.05 for fit in fits[0]]) < 0.1 and "HC3" in fits[0][0].summary()
    assert np.mean(["HC3" in fit.summary() for fit in fits[1]]) < 0.03


@pytest.mark.parametrize("rare", [0, 30])
def test_the_errors_of_a_large_median_are_those_of_theory(rare, random):
    """That is 1.2533 σ/√n for each group of normal rows."""
    g = np.where(np.arange(300_000) < rare, "c", np.resize(["a", "b"], 300_000))
    fit = lw.quantile("y ~ 0 + g", {"g": g, "y": random.normal(size=300_000) * np.where(g == "b", 20, 1)})
    close(fit.bse[:2], 1.2533 * np.array([1, 20]) / 150_000**0.5, 1.1)
    close(fit.bse[2:], [1.2533 / 30**0.5] * bool(rare), 0.2)
