"""Bayesian logistic and Poisson regression, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import close, notes, refused

import leastwise as lw
from leastwise.design import chunks
from leastwise.engine import sampling

X = np.linspace(-2, 2, 15)
TABLES = {
    "separated": ("binomial", X, 1 * (X > 0.3)),
    "one event": ("binomial", X, 1 * (np.arange(15) == 12)),
    "few counts": ("poisson", X, [0] * 11 + [1, 0, 3, 2]),
    "an empty level": ("poisson", np.arange(3000) < 4, np.resize([0, 0, 0, 0, 1, 2], 3000)),
    "large counts": ("poisson", X, np.round(1e7 * np.exp(X))),
    "many rows": ("binomial", np.resize(X, 6000), np.resize([0, 0, 1, 0, 0, 0, 1, 0, 1, 0, 1, 1, 0, 1, 1], 6000)),
}
PRIORS = {"Intercept": lw.Normal(1, 8), "x": lw.Normal(-1, 10)}


def by_quadrature(fit, family, x, y):
    """The points of a grid over all the mass, and each one's share of it."""
    axes = [np.linspace(-11, 11, 331) * sd + mean for mean, sd in zip(fit.params, fit.bse)]
    points = np.array(np.meshgrid(*axes)).reshape(2, -1)
    rows = pd.DataFrame({"x": x * 1.0, "y": y}).value_counts().reset_index().to_numpy(float)
    eta = points[0, :, None] + points[1, :, None] * rows[:, 0]
    logs = (eta * rows[:, 1] - (np.logaddexp(0, eta) if family == "binomial" else np.exp(eta.clip(max=300)))) @ rows[
        :, 2
    ]
    return points, special.softmax(
        logs - sum(((own - mean) / sd) ** 2 / 2 for own, (mean, sd) in zip(points, PRIORS.values()))
    )


def assert_agrees(found, values, masses):
    """A grid has many equal values, so each end of an interval is judged by the mass on both sides of it."""
    sd = np.sqrt((values - (mean := values @ masses)) ** 2 @ masses)
    close([found.estimate, found.se], [mean, sd], 9, 0.05 * sd)
    for end, share in ((found.ci_lower, 0.025), (found.ci_upper, 0.975)):
        assert masses[values < end - 0.04 * sd].sum() - 0.01 < share < masses[values < end + 0.04 * sd].sum() + 0.01


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("method", ["chosen", "chains", "streamed"])
def test_the_posterior_is_that_of_quadrature(table, method, monkeypatch):
    family, x, y = TABLES[table]
    if method == "chains":
        monkeypatch.setattr(sampling, "_has_light_tail", lambda _: False)
    if method == "streamed":
        monkeypatch.setattr(chunks, "MOST_HELD_CELLS", 0)
    fit = lw.bayes("y ~ x", {"x": x * 1.0, "y": y}, family=family, priors=PRIORS)
    points, masses = by_quadrature(fit, family, x, y)
    for at, own in enumerate(points):
        assert_agrees(fit.coefficients().iloc[at], own, masses)
    close(fit.probability("x > 0"), masses[points[1] > 0].sum(), 9, 0.02)


def test_predictions_and_effects_are_averaged_over_the_posterior():
    family, x, y = TABLES["separated"]
    fit = lw.bayes("y ~ x", {"x": x, "y": y}, family=family, priors=PRIORS)
    points, masses = by_quadrature(fit, family, x, y)
    chances = special.expit(points[0, :, None] + points[1, :, None] * x)
    assert_agrees(fit.prediction_table({"x": x}).iloc[8], chances[:, 8], masses)
    assert_agrees(fit.effects().iloc[0], (chances * (1 - chances)).mean(axis=1) * points[1], masses)
    close(fit.resid, y - fit.predict())
    assert "separated" in notes(fit) and "cannot show" in fit.explain() and fit.plot("posterior").axes


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_default_priors_depend_on_no_unit(family, birthwt):
    options, outcome = ({}, "low") if family == "binomial" else ({"exposure": "age"}, "ftv")
    other = birthwt.assign(lwt=(birthwt.lwt + 500) * 1e3, age=birthwt.age * (1 if family == "binomial" else 365))
    first, second = (lw.bayes(f"{outcome} ~ lwt * smoke", own, family=family, **options) for own in (birthwt, other))
    close(second.predict(), first.predict(), 6)
    close(first.priors.sd["lwt:smoke"] * 1e-3, second.priors.sd["lwt:smoke"], 6)


def test_a_seed_repeats_exactly(birthwt):
    first, again, other = (lw.bayes("low ~ age + race", birthwt, family="binomial", seed=seed) for seed in (5, 5, 6))
    assert first.coefficients().equals(again.coefficients()) and first.draws(9).equals(again.draws(9))
    assert 0 < ((first.params - other.params).abs() / first.bse).max() < 0.05
    draws = first.draws(50_000)
    assert draws.age.is_unique and (np.abs(draws.std() / first.bse - 1) < 0.02).all()
    close(first.odds_ratios().estimate, np.exp(first.params))


def test_a_posterior_that_does_not_converge_is_refused(monkeypatch):
    monkeypatch.setattr(sampling, "PRECISION", 1e-4)
    data = dict(zip("xy", TABLES["separated"][1:]))
    refused(lambda: lw.bayes("y ~ x", data, family="binomial"), "did not converge", "chains do not agree")
    monkeypatch.setattr(sampling, "_MOST_WORK", 100)
    refused(lambda: lw.bayes("y ~ x", data, family="binomial"), "did not converge", "too many rows")


def test_intervals_cover_a_truth_drawn_from_the_prior(random):
    covered, priors = [], dict.fromkeys(["Intercept", "x"], lw.Normal(0, 1.5))
    for truth in random.normal(0, 1.5, (250, 2)):
        y = random.poisson(np.exp(truth[0] + truth[1] * X))
        if y.any():
            low, high = lw.bayes("y ~ x", {"x": X, "y": y}, family="poisson", priors=priors).conf_int(0.2).loc["x"]
            covered.append(low < truth[1] < high)
    assert 0.73 < np.mean(covered) < 0.87


def test_counts_that_the_posterior_does_not_suit_are_told():
    fit = lw.bayes("Days ~ Eth + Age", "tests/data/quine.csv", family="poisson")
    assert "too narrow" in notes(fit) and "poisson" in fit.check()["dispersion"].fix
    refused(lambda: lw.bayes("mpg ~ wt", "tests/data/mtcars.csv", family="poisson"), "whole number")
    refused(lambda: lw.fit("bayes", "am ~ wt", "tests/data/mtcars.csv", family="binomial", cluster="cyl"), "logit")
    refused(lambda: lw.bayes("mpg ~ wt", "tests/data/mtcars.csv", family="gamma"), "binomial")


def test_a_new_count_has_the_interval_of_the_draws(random):
    fit = lw.bayes("carb ~ hp", "tests/data/mtcars.csv", family="poisson")
    draws, found = fit.draws(200_000), fit.prediction_table({"hp": [100, 700]})
    counts = random.poisson(np.exp(draws.to_numpy() @ [[1, 1], [100, 700]]))
    close(found[["pi_lower", "pi_upper"]], np.quantile(counts, [0.025, 0.975], axis=0).T, 1.2, 1)


def test_no_events_at_all_still_have_a_posterior():
    fit = lw.bayes(
        "k ~ 1", {"k": [0], "n": [20]}, family="binomial", trials="n", priors={"Intercept": lw.Normal(-2, 1)}
    )
    grid = np.linspace(-9, 3, 999)
    close(fit.params, special.softmax(-20 * np.logaddexp(0, grid) - (grid + 2) ** 2 / 2) @ grid, 9, 0.03)
    assert "priors" in fit.explain()
