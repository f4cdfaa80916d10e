"""Counts, rates and categories: coverage, infinite estimates, the edges, and refusals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from support import close, notes, refused

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def simulated(random, size, model, overdispersed):
    x, z, n = random.normal(size=size), random.integers(0, 2, size), random.integers(5, 30, size)
    if model == "logit":
        mean = special.expit(0.4 * x + 0.3 * z - 0.5)
        y = random.binomial(n, random.beta(5 * mean, 5 * (1 - mean)) if overdispersed else mean)
    else:
        y = random.poisson(np.exp(1 + 0.4 * x + 0.3 * z) * (random.gamma(2, 0.5, size) if overdispersed else 1))
    return {"y": y, "x": x, "z": z, "n": n}


def fitted(model, data, **options):
    return lw.fit(model, "y ~ x + z", data, trials="n" if model == "logit" else None, **options)


@pytest.mark.parametrize("overdispersed", [False, True])
@pytest.mark.parametrize("model", ["poisson", "negbin", "logit"])
def test_default_intervals_cover_on_fifty_rows(model, overdispersed, random):
    ends = np.array([fitted(model, simulated(random, 50, model, overdispersed)).conf_int()[1:] for _ in range(700)])
    assert 0.92 <= np.mean((ends[..., 0] < [0.4, 0.3]) & (ends[..., 1] > [0.4, 0.3])) <= 0.97


@pytest.mark.parametrize("overdispersed", [False, True])
@pytest.mark.parametrize("model", ["poisson", "negbin", "logit"])
def test_prediction_intervals_cover_new_rows_and_the_check_tells_overdispersion(model, overdispersed, random):
    data, new = (simulated(random, 3000, model, overdispersed) for _ in range(2))
    found, y = fitted(model, data).prediction_table(new), new["y"] / (new["n"] if model == "logit" else 1)
    assert 0.93 < np.mean((found.pi_lower <= y + 1e-12) & (y - 1e-12 <= found.pi_upper)) < 0.995
    verdicts = [fitted(model, data, cov=cov).check()["dispersion"].verdict for cov in (None, "classical")]
    assert verdicts == (["minor", "matters"] if overdispersed and model != "negbin" else ["fine", "fine"])


def test_prediction_intervals_are_the_distributions_own(random):
    new = {"x": [-1.0, 0.0, 1.0], "z": [0, 1, 1]}
    found = fitted("poisson", simulated(random, 50_000, "poisson", False)).prediction_table(new)
    close(found[["pi_lower", "pi_upper"]], stats.poisson.ppf([0.025, 0.975], found[["estimate"]]))
    fit = fitted("negbin", simulated(random, 50_000, "negbin", True))
    found = fit.prediction_table(new)
    close(
        found[["pi_lower", "pi_upper"]],
        stats.nbinom.ppf([0.025, 0.975], fit.theta, fit.theta / (fit.theta + found[["estimate"]])),
    )


@given(st.floats(-14, 9), st.integers(0, 99), st.sampled_from([12, 200]))
def test_poisson_on_amounts_does_not_depend_on_their_unit(power, seed, size):
    random = np.random.default_rng(seed)
    data = simulated(random, size, "poisson", True)
    revenue = data["y"] * random.uniform(1, 2, size)
    a, b = (lw.poisson("y ~ x", data | {"y": revenue * unit}) for unit in (1, 10.0**power))
    close(b.coefficients()[1:], a.coefficients()[1:], 6)
    close(b.prediction_table({"x": [0]}).pi_upper / 10.0**power, a.prediction_table({"x": [0]}).pi_upper, 6)


def test_counts_with_no_overdispersion_give_the_poisson_fit(random):
    data = {"x": random.normal(size=80), "y": random.binomial(8, 0.5, 80)}
    fit, poisson = lw.negbin("y ~ x", data), lw.poisson("y ~ x", data)
    assert fit.theta == np.inf and "Poisson fit" in notes(fit)
    close(fit.coefficients(), poisson.coefficients(), 7)
    close(fit.aic, poisson.aic)


@pytest.mark.parametrize("theta", [0.02, 0.5, 30, 3000])
@pytest.mark.parametrize("mean", [0.3, 40, 2e6])
def test_theta_maximises_the_likelihood(theta, mean, random):
    x = random.normal(size=600)
    y = random.poisson(mean * np.exp(0.3 * x) * random.gamma(theta, 1 / theta, 600))
    fit = lw.negbin("y ~ x", {"x": x, "y": y})
    means = fit.predict().to_numpy()

    def at(size):
        return stats.nbinom.logpmf(y, size, size / (size + means)).sum()

    if fit.theta == np.inf:
        assert at(100 * mean) < fit.llf + 1e-6
    else:
        close(fit.llf, at(fit.theta), 7)
        assert max(at(fit.theta * 1.01), at(fit.theta / 1.01)) < at(fit.theta)


@pytest.mark.parametrize("level", "ac")
@pytest.mark.parametrize("model", ["poisson", "negbin", "logit", "ordinal", "multinomial"])
def test_a_level_with_only_zeros_is_refused_by_name(model, level, random, engine):
    data = pd.DataFrame(simulated(random, 120, "poisson", True)).assign(g=list("abc") * 40, n=9)
    data["y"] = data.y.clip(upper=9 if model in ("poisson", "negbin") else 3).where(data.g != level, 0)
    refused(
        lambda: lw.fit(model, "y ~ x + g", data, trials="n" if model == "logit" else None),
        "infinite",
        f"level '{level}'",
    )


@pytest.mark.parametrize("model", ["ordinal", "multinomial"])
def test_separated_categories_are_refused_by_name(model, random):
    x, z = random.normal(size=(2, 90))
    refused(lambda: lw.fit(model, "y ~ z + x", {"x": x, "z": z, "y": np.digitize(x, [-0.5, 0.5])}), "separation: x ")


def test_one_separated_outcome_is_refused():
    refused(
        lambda: lw.multinomial(
            "Species ~ PetalLength",
            pd.read_csv("examples/iris.csv").set_axis(["a", "b", "PetalLength", "d", "Species"], axis=1),
        ),
        "separation",
        "'setosa'",
    )


def test_a_fit_at_the_edge_of_the_possible_means_is_refused():
    data = {"x": np.arange(12.0), "y": [0, 0, 0, 0, 0, 1, 2, 4, 7, 9, 14, 20]}
    refused(lambda: lw.glm("y ~ x", data, "poisson", link="identity"), "edge", "log")
    refused(
        lambda: lw.glm("I(y > 1) ~ x", data | {"y": [0, 0, 0, 2, 0, 2, 2, 0, 2, 2, 2, 2]}, "binomial", link="log"),
        "edge",
    )


@pytest.mark.parametrize("counts", [[2], [1], [1, 1], [2, 2, 2]])
def test_a_small_level_whose_counts_tie_still_has_an_error(counts):
    data = {"g": ["a"] * 30 + ["b"] * len(counts), "y": [1, 3, 5] * 10 + counts}
    assert lw.poisson("y ~ g", data).bse.iloc[1] > 0.7 * lw.poisson("y ~ g", data, cov="classical").bse.iloc[1]


@pytest.mark.parametrize("link", ["identity", "inverse"])
@pytest.mark.parametrize("unit", [1e-6, 1e3, 1e9])
def test_gamma_does_not_depend_on_the_outcomes_unit(link, unit):
    data = pd.read_csv("tests/data/airquality.csv")
    a, b = (lw.glm("Ozone ~ Wind + Temp", data.assign(Ozone=data.Ozone * k), "gamma", link=link) for k in (1, unit))
    close(b.tvalues, a.tvalues, 6)


def test_impossible_predictions_are_nan_and_intervals_stay_possible(birthwt):
    fit = lw.glm("low ~ age + lwt + smoke", birthwt, "binomial", link="log")
    with pytest.warns(lw.LeastwiseWarning, match="cannot have"):
        found = fit.prediction_table({"age": 14, "lwt": [80, 20], "smoke": 1})
    assert found.ci_upper[0] == 1 and found.iloc[1, :4].isna().all()


def test_rows_with_no_exposure_and_no_count_are_left_out(birthwt):
    data = birthwt.assign(time=birthwt.age * ((birthwt.ftv > 0) | (birthwt.smoke > 0)))
    fit = lw.poisson("ftv ~ lwt", data, exposure="time")
    close(fit.coefficients(), lw.poisson("ftv ~ lwt", data[data.time > 0], exposure="time").coefficients())
    assert "no exposure" in notes(fit)


def test_many_thresholds_make_no_false_correlation():
    assert (
        lw.ordinal("mpg ~ wt", pd.read_csv("tests/data/mtcars.csv").sample(frac=1, random_state=0))
        .check()["independence"]
        .verdict
        == "fine"
    )


def test_a_perfect_gamma_fit_has_no_tests(birthwt):
    fit = lw.glm("I(exp(age / 10)) ~ age + lwt", birthwt, "gamma")
    assert "perfect" in notes(fit) and fit.pvalues.isna().all() and "perfect" in fit.explain()


@pytest.mark.parametrize("model", ["ols", "poisson"])
@pytest.mark.parametrize("terms", ["C(a) + C(b) + x", "C(b) * x", "0 + C(b, Sum) + offset(x)"])
def test_leverages_by_look_up_are_those_by_projection(model, terms, random, monkeypatch):
    data = {"a": random.integers(0, 150, 3000), "b": np.arange(3000) % 120, "x": random.normal(size=3000)}
    data["y"] = random.poisson(9, 3000)

    def answers():
        fit = lw.fit(model, f"y ~ {terms}", data, cov="HC3")
        return [*fit.bse, fit._largest_leverage]

    looked_up = answers()
    monkeypatch.setattr("leastwise.engine.spreads._FEW_DIRECTIONS", 10**9)
    close(looked_up, answers(), 9)


def test_an_offset_in_least_squares_comes_off_the_outcome(birthwt):
    fit, plain = lw.ols("bwt ~ age + offset(3 * lwt)", birthwt), lw.ols("I(bwt - 3 * lwt) ~ age", birthwt)
    close(fit.coefficients(), plain.coefficients())
    close(fit.predict(birthwt), plain.predict() + 3 * birthwt.lwt)
    close(fit.resid, plain.resid)


def test_two_ordered_or_unordered_values_are_a_logit(birthwt):
    want = lw.logit("low ~ lwt + race", birthwt).coefficients()
    close(lw.ordinal("low ~ lwt + race", birthwt).coefficients(), want[1:], 7)
    close(lw.multinomial("low ~ lwt + race", birthwt).coefficients(), want, 7)


def test_an_ordinal_outcome_needs_an_order(birthwt):
    order = ["white", "other", "black"]
    want = lw.ordinal("race ~ lwt", birthwt, order=order)
    close(lw.ordinal("race ~ lwt", birthwt.assign(race=pd.Categorical(birthwt.race, order, True))).params, want.params)
    close(lw.ordinal("race ~ lwt", birthwt, order=order[::-1]).params, -want.params)
    assert (
        lw.ordinal("race ~ lwt", birthwt.assign(race=pd.Categorical(birthwt.race, ordered=True))).outcomes[0] == "black"
    )
    for data in (birthwt, birthwt.astype({"race": "category"})):
        refused(lambda data=data: lw.ordinal("race ~ lwt", data), "order=")
    refused(lambda: lw.ordinal("race ~ lwt", birthwt, order=order[:2]), "'black'")


def test_the_check_of_proportional_odds(random):
    def verdict(size, steeper):
        x, z, noise = random.uniform(-1.5, 1.5, size), random.normal(size=size), random.logistic(size=size)
        y = 1 * (0.5 * x + 0.4 * z + noise > -1) + ((0.5 + steeper) * x + 0.4 * z + noise > 1)
        return lw.ordinal("y ~ z + x", {"x": x, "y": y, "z": z}).check()["proportional_odds"]

    assert sum(verdict(300, 0).verdict == "matters" for _ in range(100)) <= 1
    assert ((found := verdict(1000, 1)).verdict, found.variables) == ("matters", ("x",))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: lw.poisson("I(ftv - 1) ~ age", d), "negative"),
        (lambda d: lw.poisson("I(ftv * 0) ~ age", d), "is 0 in all"),
        (lambda d: lw.poisson("ftv ~ age", d, exposure="smoke"), "smoke is 0"),
        (lambda d: lw.negbin("I(ftv / 2) ~ age", d), "whole number"),
        (lambda d: lw.glm("ftv ~ age", d, "gamma"), "above 0"),
        (lambda d: lw.glm("y ~ age", d.assign(y=3.1), "gamma"), "constant"),
        (lambda d: lw.glm("ftv ~ age", d, "tweedie"), "family must be"),
        (lambda d: lw.glm("ftv ~ age", d, "poisson", link="probit"), "link must be"),
        (lambda d: lw.glm("ftv ~ age", d, "poisson", trials="age"), "logit"),
        (lambda d: lw.glm("low ~ age", d, "binomial", link="probit", firth=True), "logit link"),
        (lambda d: lw.logit("lwt ~ smoke", d, trials="age"), "out of"),
        (lambda d: lw.logit("I(ftv / age) ~ smoke", d, trials="age"), "holds shares"),
        (lambda d: lw.ols("cbind(ftv, age) ~ smoke", d), "logit"),
        (lambda d: lw.ols("bwt ~ age", d, survey_weights="lwt", cov="HC3"), "cannot go with"),
        (lambda d: lw.multinomial("race ~ age", d, reference="whit"), "'white'"),
        (lambda d: lw.multinomial("bwt ~ age", d), "limit is 100"),
        (lambda d: lw.ordinal("ftv ~ 0 + age", d), "thresholds"),
        (lambda d: lw.glm("low ~ age", d, "binomial", link="probit").odds_ratios(), "effects()"),
    ],
)
def test_refusals(call, words, birthwt):
    refused(lambda: call(birthwt), words)
