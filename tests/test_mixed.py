"""Mixed models, against dense algebra and brute-force integration."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from support import close, notes, refused
from typer.testing import CliRunner

import leastwise as lw
from leastwise.cli.commands import app

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
SLEEP, SLOPES = ROOT / "tests/data/sleepstudy.csv", "Reaction ~ Days + (Days | Subject)"


@pytest.fixture
def sleep():
    return pd.read_csv(SLEEP)


def crossed(random, size=120):
    frame = pd.DataFrame(
        {"a": random.integers(0, 12, size), "b": random.integers(0, 7, size), "x": random.normal(size=size)}
    )
    own = random.normal(size=(3, 12))
    return frame.assign(
        y=frame.x * (1 + own[0][frame.a] / 2) + own[1][frame.a] + own[2][frame.b] + random.normal(size=size)
    )


def covariance_of(fit, left, right):
    """Between the random parts of two tables' rows."""
    total = np.zeros((len(left), len(right)))
    for group, correlation in fit.group_corr.items():
        sd = fit.group_sd[group].to_numpy()
        z, w = (own.assign(Intercept=1.0)[correlation.index].to_numpy() for own in (left, right))
        total += (
            z
            @ (correlation.fillna(0).to_numpy() * sd * sd[:, None])
            @ w.T
            * np.equal.outer(left[group].to_numpy(), right[group].to_numpy())
        )
    return total


@settings(max_examples=15)
@given(
    st.integers(0, 10**6), st.sampled_from(["(x | a)", "(x || a) + (1 | b)", "(1 | a) + (x | b)", "(x | a) + (x | b)"])
)
def test_the_likelihood_and_predictions_are_those_of_dense_algebra(seed, terms):
    data = crossed(np.random.default_rng(seed))
    fit, x = lw.mixed(f"y ~ x + {terms}", data, reml=False), np.column_stack([np.ones(len(data)), data.x])
    shared = covariance_of(fit, data, data)
    whole = shared + fit.sigma**2 * np.eye(len(data))
    inverse, rest = np.linalg.inv(whole), data.y - x @ fit.params
    close(fit.llf, stats.multivariate_normal(x @ fit.params, whole).logpdf(data.y))
    close(fit.cov_params(), np.linalg.inv(x.T @ inverse @ x), 7)
    close(fit.fittedvalues, x @ fit.params + shared @ inverse @ rest, 7, 1e-9)
    lever = x - shared @ inverse @ x  # Henderson's error of prediction.
    errors = np.diag(shared - shared @ inverse @ shared + lever @ fit.cov_params().to_numpy() @ lever.T)
    close(fit.prediction_table(data).se, np.sqrt(errors), 6)


@pytest.mark.parametrize(("days", "unit"), [("Days * 1e-6", 1e-9), ("Days * 86400 + 1.7e9", 1e7)])
def test_no_unit_matters(days, unit, sleep):
    want = lw.mixed(SLOPES, sleep)
    fit = lw.mixed(SLOPES, sleep.eval(f"Days = {days}").assign(Reaction=sleep.Reaction * unit))
    close(fit.coefficients().loc["Days", ["statistic", "df"]], want.coefficients().loc["Days", ["statistic", "df"]], 4)
    close(fit.fittedvalues / unit, want.fittedvalues, 6)


def test_groups_that_dwarf_the_noise(random):
    g = np.repeat(np.arange(20), 5)
    data = pd.DataFrame({"g": g, "y": 1e4 * random.normal(size=20)[g] + random.normal(size=100)})
    fit, within = lw.mixed("y ~ (1 | g)", data), data.groupby("g").y.var().mean()
    close([fit.sigma**2, fit.group_sd.iloc[0] ** 2], [within, data.groupby("g").y.mean().var() - within / 5], 4)
    refused(lambda: lw.mixed("y ~ (1 | g)", data.assign(y=np.sqrt(g))), "within")


def test_one_grouping_takes_one_pass(sleep, monkeypatch):
    from leastwise.sources import Source

    passes, reduce = [], Source.reduce
    monkeypatch.setattr(Source, "reduce", lambda *given, **named: passes.append(1) or reduce(*given, **named))
    lw.mixed(SLOPES, pd.concat([sleep] * 40))
    assert len(passes) == 1


def test_a_new_group_is_the_average_with_a_wider_interval(sleep):
    fit = lw.mixed(SLOPES, sleep)
    table = fit.prediction_table({"Days": 4, "Subject": [308, 1]})
    close(table.estimate, fit.params @ [1, 4] + np.array([fit.random_effects["Subject"].loc["308"] @ [1, 4], 0]))
    assert all(np.diff(table[f"{kind}_upper"] - table[f"{kind}_lower"]) > 0 for kind in ("ci", "pi"))
    with pytest.warns(lw.LeastwiseWarning, match="no Subject"):
        close(fit.predict({"Days": 4}), table.estimate[1:])
    assert fit.cross_validate(6, groups="Subject").rmse > 1.3 * fit.cross_validate(6).rmse
    assert fit.group_effects().loc[("Subject", "Days", "308")].ci_lower > 0 and len(fit.plot("groups").axes) == 2


def test_degrees_of_freedom_reach_effects_and_tests(sleep):
    fit = lw.mixed(SLOPES, sleep)
    want = fit.coefficients().loc["Days"]
    close(fit.effects().iloc[0][want.index], want)
    close([fit.test("Days = 0").df_resid, want.df], [17, 17], 4)


def test_an_edge_is_a_result_with_a_simpler_formula():
    fit = lw.mixed("Yield ~ (1 | Batch)", ROOT / "tests/data/dyestuff2.csv")
    assert (
        fit.group_sd.iloc[0] == fit.icc == 0 and "estimated as zero" in notes(fit) and "Yield ~ 1, by ols" in notes(fit)
    )
    fit = lw.mixed("yield ~ nitro + (nitro | Block)", ROOT / "tests/data/oats.csv")
    assert (
        fit.group_corr["Block"].iloc[0, 1] == 1 and fit.check()["random_effects"].fix == "yield ~ nitro + (1 | Block)"
    )


def test_a_missing_random_slope_is_found(sleep):
    found = lw.mixed("Reaction ~ Days + (1 | Subject)", sleep).check()["random_slopes"]
    assert found.verdict == "matters" and lw.mixed(found.fix, sleep).check()["random_slopes"].verdict == "fine"


@pytest.mark.parametrize(("levels", "term"), [(3, "(1 + C(f) | g)"), (5, "(1 | g:f)")])
def test_a_factor_whose_effect_differs_by_group_is_found(levels, term, random):
    g, f = np.repeat(np.arange(8), 4 * levels), np.tile(np.arange(levels), 32)
    data = {"g": g, "f": f, "y": 2 * random.normal(size=(8, levels))[g, f] + random.normal(size=len(g))}
    found = lw.mixed("y ~ C(f) + (1 | g)", data).check()["random_slopes"]
    assert found.verdict == "matters" and term in found.fix
    assert lw.mixed(found.fix, data).check()["random_slopes"].verdict == "fine"


def test_a_wild_group_is_named(sleep):
    wild = sleep.assign(Reaction=sleep.Reaction + 500 * (sleep.Subject == 330))
    found = lw.mixed(SLOPES, wild).check()["random_effects"]
    assert found.verdict == "matters" and "Subject '330'" in found.message


def test_variances_that_the_data_cannot_give(sleep):
    refused(lambda: lw.mixed("Reaction ~ (1 | Subject) + (1 | twin)", sleep.assign(twin=-sleep.Subject)), "same groups")
    refused(
        lambda: lw.mixed("y ~ Days + (1 | Subject)", sleep.assign(y=sleep.Subject > 335), "binomial"), "never varies"
    )
    assert "cannot determine" in notes(
        lw.mixed("Reaction ~ name + (1 | Subject)", sleep.assign(name="s" + sleep.Subject.astype(str)))
    )


def test_compare_refits_and_allows_for_the_boundary(sleep):
    plain, fit = lw.ols("Reaction ~ Days", sleep), lw.mixed(SLOPES, sleep)
    apart, flat = (lw.mixed(text, sleep) for text in (SLOPES.replace("|", "||"), "Reaction ~ (Days | Subject)"))
    found = lw.compare(flat, fit)
    close([*found.aic, found.statistic.iloc[1]], [1785.4759, 1763.9393, 23.53654], 6)  # lme4's anova.
    assert "maximum likelihood" in found.attrs["notes"][0]
    intercepts = lw.mixed("Reaction ~ Days + (1 | Subject)", sleep)
    for small, large, dfs in ((intercepts, fit, (1, 2)), (intercepts, apart, (1e-300, 1)), (apart, fit, (1, 1))):
        close(lw.compare(small, large).p.iloc[1], stats.chi2.sf(2 * (large.llf - small.llf), dfs).mean())
    found = lw.compare(plain, intercepts)
    close(found.p.iloc[1], stats.chi2.sf(found.statistic.iloc[1], 1) / 2)
    close(-np.diff(found.aic), found.statistic.iloc[1] - 2)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin"])
def test_quadrature_finds_the_maximum_of_the_exact_likelihood(family, random):
    g, x = np.repeat(np.arange(80), 3), random.normal(size=240)
    eta = x / 2 + random.normal(0, 2 if family == "binomial" else 1, 80)[g]
    y = (
        random.binomial(1, special.expit(eta))
        if family == "binomial"
        else random.poisson(np.exp(eta) * random.gamma(2, 0.5, 240))
    )
    fit, grid = lw.mixed("y ~ x + (1 | g)", {"y": y, "x": x, "g": g}, family), np.linspace(-8, 8, 801)[:, None]

    def exact(a, b, sd, theta=None):
        mean = np.exp(a + b * x + sd * grid)
        spread = (
            stats.bernoulli(mean / (1 + mean))
            if family == "binomial"
            else stats.nbinom(theta, theta / (theta + mean))
            if theta
            else stats.poisson(mean)
        )
        return special.logsumexp(
            spread.logpmf(y).reshape(801, 80, 3).sum(axis=2) + stats.norm.logpdf(grid), 0, 0.02
        ).sum()

    point = np.array([*fit.params, fit.group_sd.iloc[0], *([fit.theta] if family == "negbin" else [])])
    steps = 1e-2 * np.eye(len(point))
    close(fit.llf, exact(*point), 6)
    assert fit.points > 1 and max(abs(exact(*point + step / 10) - exact(*point - step / 10)) for step in steps) < 1e-5
    hessian = [
        [sum(i * j * exact(*point + i * a + j * b) for i in (1, -1) for j in (1, -1)) / 4e-4 for a in steps]
        for b in steps
    ]
    close(fit.bse, np.sqrt(np.linalg.inv(-np.array(hessian)).diagonal()[:2]), 3)
    link = special.expit if family == "binomial" else np.exp
    average = link(fit.params.sum() + fit.group_sd.iloc[0] * grid) * stats.norm.pdf(grid) * 0.02
    close(fit.predict({"x": 1, "g": -1}), [average.sum()], 6)


@pytest.mark.parametrize("size", [1e4, 1e8])
def test_large_counts_fix_each_groups_effect(size, random):
    g, x = np.repeat(np.arange(12), 5), random.normal(size=60)
    data = {"g": g, "x": x, "y": random.poisson(size * np.exp(x / 4 + random.normal(size=12)[g]))}
    fit, fixed = lw.mixed("y ~ x + (1 | g)", data, "poisson"), lw.poisson("y ~ x | g", data, cov="classical")
    effects = fixed.absorbed_effects["g"]
    close([fit.bse["x"], fit.group_sd.iloc[0]], [fixed.bse["x"], effects.std(ddof=0)], 3)
    close(fit.bse["Intercept"], effects.std(ddof=0) / 12**0.5, 2)


def test_effects_follow_a_random_slope_through_the_variance():
    data = pd.read_csv(ROOT / "tests/data/epil.csv")
    fit, new = lw.mixed("y ~ trt + period + (period | subject)", data, "poisson"), data.assign(subject=-1)
    change = fit.predict(new.assign(period=data.period + 1e-5)) - fit.predict(new.assign(period=data.period - 1e-5))
    close(fit.effects(variables="period").estimate, [change.mean() / 2e-5], 6)
    assert "negbin" in notes(fit)


def test_other_calls_point_here_and_the_command_comes_by_itself(sleep):
    refused(lambda: lw.ols(SLOPES, sleep), f"lw.mixed({SLOPES!r}, data)")
    refused(lambda: lw.logit("I(Days > 3) ~ (1 | Subject)", sleep), "lw.mixed(", "family='binomial'")
    assert json.loads(CliRunner().invoke(app, ["fit", str(SLEEP), SLOPES, "--json"]).stdout)["model"] == "mixed"
    ran = CliRunner().invoke(app, ["compare", str(SLEEP), "Reaction ~ Days", SLOPES, "--json"])
    assert json.loads(ran.stdout)[1]["p"] < 1e-20


@pytest.mark.parametrize(
    ("right", "options", "words"),
    [
        ("Days", {}, "needs a random term"),
        ("Days + (1 | Reaction)", {}, "both the outcome"),
        ("Days + (1 | Subject:Days)", {}, "cannot be told from the residuals"),
        ("Days + (1 | Subject) + (Days | Subject)", {}, "already varies"),
        ("C(Subject) + (1 | Subject)", {}, "Remove one"),
        ("Days * (1 | Subject)", {}, "added by itself"),
        ("Days + (1 | Subject) | Days", {}, "cannot go together"),
        ("(1 | Subject)", {"cluster": "Subject"}, "random terms"),
        ("(1 | Subject)", {"points": 5}, "exact"),
        ("(1 | Subject)", {"family": "gamma"}, "family must be"),
        ("(1 | Subject)", {"family": "poisson"}, "whole counts"),
    ],
)
def test_refusals(right, options, words, sleep):
    refused(lambda: lw.mixed(f"Reaction ~ {right}", sleep, **options), words)
