"""Agreement with R's answers in r/answers.json, which r/answers.R made."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import close

import leastwise as lw

ANSWERS = json.loads((Path(__file__).parent / "r/answers.json").read_text())


def cases(having="params", model=None):
    chosen = [case for case in ANSWERS["fits"] if case.get(having) is not None and model in (None, case["model"])]
    return pytest.mark.parametrize("case", chosen, ids=[case["formula"] for case in chosen])


def fitted(case, **options):
    return getattr(lw, case["model"])(case["formula"], case["data"], weights=case["weights"], **options)


@cases()
def test_fit(case, engine):
    fit = fitted(case)
    for name in (
        "params",
        "bse",
        "nobs",
        "df_resid",
        "sigma",
        "rsquared",
        "rsquared_adj",
        "fvalue",
        "resid",
        "deviance",
    ):
        if name in case:
            close(getattr(fit, name), case[name])
    if case["model"] == "ols":
        close(fit.llf, case["llf"])
        close(fit.pvalues, case["pvalues"], 7)
        close(fit.conf_int()[0], case["ci_lower"])
    else:
        close([fit.null_deviance, fit.aic], [case["null_deviance"], case["aic"]])
        close(fit.fittedvalues, case["fitted"])


@cases("HC3")
@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3"])
def test_heteroskedastic_errors(case, cov, engine):
    close(fitted(case, cov=cov).bse, case[cov])


@cases()
def test_newey_west_and_clusters(case, engine):
    close(fitted(case, cov="HAC", lags=3).bse, case["HAC"])
    close(fitted(case, cluster=case["cluster"], cov="CR1").bse, case["clustered"])


@cases()
def test_influence(case, engine):
    found = fitted(case).influence()
    for name in ("leverage", "studentized", "cooks"):
        close(found[name], case[name], 7)


@cases("vif")
def test_vif(case, engine):
    close(fitted(case).vif(), case["vif"])


@cases(model="ols")
@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova(case, kind, engine):
    found = fitted(case).anova(kind)
    assert found.index[-1] == "Residual"
    if want := case.get(f"anova{kind}"):
        close(found["df"], np.nan_to_num(np.array(want["df"], float)))
        close(found["sum_sq"], np.nan_to_num(np.array(want["sum_sq"], float)), floor=1e-7)
        close(found["p"], want["p"], 6)


@cases("anova2_hc3")
def test_anova_takes_the_chosen_covariance(case, engine):
    close(fitted(case, cov="HC3").anova()["statistic"], case["anova2_hc3"], 7)


@cases(model="ols")
def test_prediction_intervals(case, engine):
    fit = fitted(case)
    found = fit.prediction_table(pd.read_csv(case["data"]).loc[fit.resid.index[:5]])
    close(found[["estimate", "pi_lower", "pi_upper"]], case["interval"])
    assert not found["extrapolated"].any()


@cases("means")
def test_means_and_tukey(case, engine):
    fit, want = fitted(case), case["means"]
    pairs = fit.means(want["factor"], pairwise=True)
    assert list(pairs.index) == want["pairs"]
    close(pairs["p"], want["p"], 5, 1e-9)  # R's studentized range is good to about 1e-8.
    close(pairs["ci_lower"], want["ci_lower"], 4)
    if not case["weights"]:  # With weights, emmeans averages by them and we average over rows.
        close(fit.means(want["factor"])[["estimate", "se"]].T, [want["estimate"], want["se"]])


@cases(model="logit")
def test_likelihood_ratios(case, engine):
    fit = fitted(case)
    for kind in (1, 2):
        want = np.nan_to_num(np.array(case[f"lr{kind}"], float))
        close(fit.anova(kind)["statistic"].fillna(0)[:-1], want, 7, 1e-8)


@cases("profile")
def test_profile_intervals(case):
    close(fitted(case).conf_int(method="profile"), case["profile"], 6, 1e-8)


@pytest.mark.parametrize("case", ANSWERS["firth"], ids=lambda case: case["formula"])
def test_firth(case, engine):
    fit = lw.logit(case["formula"], case["data"], firth=True)
    close(fit.params, case["params"], 6)
    close(fit.bse, case["bse"], 6)
