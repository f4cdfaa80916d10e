import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from support import close, refused

import leastwise as lw


@pytest.fixture
def trial(random):
    x, z = random.normal(size=(2, 300))
    return pd.DataFrame({"x": x, "z": z, "g": np.arange(300) % 4, "y": 1 * (random.random(300) < expit(0.7 * x - 0.3))})


@pytest.mark.parametrize("pair", [(False, True), ("no", "yes"), ("FALSE", "TRUE"), (0.0, 1.0), ("No", "Yes")])
def test_the_event_is_the_second_of_a_usual_pair(pair, trial):
    fit = lw.logit("y ~ x", trial.assign(y=trial.y.map(dict(enumerate(pair)))))
    close(fit.params, lw.logit("y ~ x", trial).params, 12)
    assert f"The event is y = {pair[1]}" in fit.summary()


def test_any_other_pair_needs_the_event(trial):
    want = lw.logit("y ~ x", trial).params
    refused(lambda: lw.logit("y ~ x", trial.assign(y=trial.y + 1)), "event=")
    close(lw.logit("y ~ x", trial.assign(y=trial.y + 1), event=1).params, -want, 10)
    close(lw.logit("I(y > 0.5) ~ x", trial).params, want, 12)
    close(
        lw.logit(
            "y ~ x", trial.assign(y=pd.Categorical(np.where(trial.y, "yes", "no"), ["yes", "maybe", "no"]))
        ).params,
        want,
        12,
    )
    refused(lambda: lw.logit("g ~ x", trial), "two values")
    refused(lambda: lw.logit("y ~ x", trial, event="yes"), "'yes'")
    refused(lambda: lw.logit("y ~ x", trial, exclude=trial.index[trial.y == 1]), "one class")


def test_scales_and_offsets_do_not_matter(trial):
    t = (trial.x * 8).round()
    near = lw.logit("y ~ poly(t, 4, raw=True) + z", trial.assign(t=t))
    far = lw.logit("y ~ poly(t, 4, raw=True) + z", trial.assign(t=t + 2000, z=trial.z * 1e-12))
    close(far.fittedvalues, near.fittedvalues, 10)
    close(far.tvalues[-2:], near.tvalues[-2:], 9)
    twin = trial.x + 1e-7 * trial.z
    twins, apart = lw.logit("y ~ x + t", trial.assign(t=twin)), lw.logit("y ~ x + t", trial.assign(t=twin - trial.x))
    close([twins.params["t"], twins.bse["t"]], [apart.params["t"], apart.bse["t"]], 7)


def separated(kind, trial):
    x, z, y, g = trial.x, trial.z, trial.y, trial.g
    return {
        "complete": (trial.assign(y=1 * (x > 0.2)), ["Complete", ": x predicts"]),
        "far from zero": (trial.assign(y=1 * (x > 0.2), x=x + 1e6), [": x predicts"]),
        "by a sum": (trial.assign(y=1 * (x + z > 0)), ["Complete", "x", "z"]),
        "ties at the edge": (
            trial.assign(x=x.round(), y=y.where(x.round() == 0, 1 * (x > 0))),
            ["Quasi", ": x predicts"],
        ),
        "one level": (trial.assign(y=y.where(g != 2, 1)), ["Quasi", ": C(g) predicts"]),
        "the reference level": (trial.assign(y=y.where(g != 0, 0)), ["Quasi", ": C(g) predicts"]),
        "one row": (trial.assign(z=1 * (trial.index == 5)), ["Quasi", ": z predicts"]),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["complete", "far from zero", "by a sum", "ties at the edge", "one level", "the reference level", "one row"]
)
def test_separation_is_refused_by_name_and_firth_fits_it(kind, trial, engine):
    data, words = separated(kind, trial)
    refused(lambda: lw.logit("y ~ x + z + C(g)", data), "separation", "firth=True", *words)
    assert np.isfinite(lw.logit("y ~ x + z + C(g)", data, firth=True).bse).all()


@pytest.mark.parametrize("case", ["one overlap", "wild row", "rare events", "rare level"])
def test_a_strong_predictor_is_not_separation(case, random):
    x = np.sort(random.normal(size=4000))
    y, z = 1 * (x > 0), random.normal(size=4000)
    if case == "one overlap":
        y[[1998, 2100]], z = 1 - y[[1998, 2100]], z * 0 + (np.arange(4000) % 2 == 0) * x
        y = np.where(np.abs(x) < 0.01, np.arange(4000) // 2 % 2, y)
    else:
        y = 1 * (random.random(4000) < expit(x - 6 * (case != "wild row")))
    if case == "wild row":
        x[-1], y[-1] = 1e7, 1
    if case == "rare level":
        z = 1.0 * (np.arange(4000) % 400 == 0)
        y[z == 1] = np.arange(10) > 0
    fit = lw.logit("y ~ x + z", {"x": x, "z": z, "y": y})
    design = np.column_stack([x**0, x, z])
    step = fit.cov_params().to_numpy() @ design.T @ (y - expit(design @ fit.params))
    assert (np.abs(step) < 1e-8 * fit.bse).all()


def test_odds_ratios_and_predictions(trial):
    fit = lw.logit("y ~ x", trial)
    close(
        fit.odds_ratios()[["estimate", "ci_lower", "ci_upper"]],
        np.exp(np.column_stack([fit.params, fit.conf_int()])),
        12,
    )
    table = fit.prediction_table({"x": [-30, 0, 9]})
    assert "pi_lower" not in table and (table.ci_lower > 0).all() and (table.ci_upper < 1).all()
    close(table.loc[1, ["ci_lower", "ci_upper"]], expit(fit.conf_int().loc["Intercept"]), 12)


def test_comparison_is_by_likelihood_ratio(trial):
    small, large = lw.logit("y ~ x", trial), lw.logit("y ~ x + C(g)", trial)
    close(lw.compare(small, large)[["statistic", "p"]].iloc[1], large.anova().loc["C(g)", ["statistic", "p"]])
    close(large.cross_validate("loo").log_loss, large.cross_validate(300).log_loss)
    exact = [lw.logit("y ~ x", trial, exclude=[row]).predict(trial[row : row + 1]).item() for row in range(300)]
    close(small.cross_validate("loo").brier, np.mean((trial.y - exact) ** 2), 4)


def test_a_large_auc_is_binned_closely(random):
    x = random.normal(size=120_000)
    y = random.random(len(x)) < expit(x - 2)
    close(lw.logit("y ~ x", {"x": x, "y": y}).cross_validate("loo").auc, roc_auc_score(y, x), 3)


def test_methods_without_a_meaning_are_absent(trial):
    absent = {
        lw.logit: "rsquared sigma fvalue steps draws",
        lw.ols: "odds_ratios probability draws theta",
        lw.bayes: "pvalues tvalues anova test aic fvalue odds_ratios",
    }
    for model, names in absent.items():
        fit = model("y ~ x", trial)
        assert not [name for name in names.split() if hasattr(fit, name)]
