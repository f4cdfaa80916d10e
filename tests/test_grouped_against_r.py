"""Mixed models, absorbed factors, CR2 and instruments, against the answers of grouped.R and absorbed.R."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from support import close

import leastwise as lw

ANSWERS = {}
for script in ("grouped", "absorbed"):
    ANSWERS |= json.loads((ROOT / f"tests/r/{script}.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def cases(kind):
    return pytest.mark.parametrize("case", ANSWERS[kind], ids=lambda case: f"{case['formula']} {case['options']}")


def fitted(model, case, **changes):
    data = pd.read_csv(ROOT / f"tests/data/{case['data']}.csv")
    return lw.fit(model, case["formula"], data, **case["options"] | changes)


def agree(ours, theirs, digits, floor=0.0):
    close(np.asarray(ours), np.atleast_1d(theirs).reshape(np.shape(ours)), digits, floor)


@pytest.fixture(params=["small", "large"])
def matrices(request, monkeypatch):
    """The paths of few levels and of many."""
    if request.param == "large":
        request.getfixturevalue("in_small_pieces")
        monkeypatch.setattr("leastwise.models.mixed.arrangement._ALL_DENSE", 0)
        monkeypatch.setattr("leastwise.design.crossings._MOST_WORK", 0)
        monkeypatch.setattr("leastwise.design.crossings._FEW_LEVELS", 10)
    return request.param


@cases("linear")
def test_linear_mixed_models_agree_with_lmertest(case, matrices):
    fit = fitted("mixed", case)
    table, tests = fit.coefficients(), fit.anova()[:-1]
    assert case["llf"] - 1e-9 < fit.llf < case["llf"] + 1e-7
    for name, digits in (("estimate", 6), ("se", 5), ("df", 3)):
        agree(table[name], case[name], digits)
    agree([fit.aic, fit.sigma], [case["aic"], case["sigma"]], 6)
    agree(np.sort(fit.group_sd), case["sd"], 5, 1e-6)
    agree(fit.fittedvalues[:12], case["fitted"], 6)
    found = [own.iloc[0, 1] for own in fit.group_corr.values() if len(own) > 1 and own.iloc[0, 1]]
    agree(found, case["correlation"], 4)
    if len(tests):
        agree(tests.statistic, case["statistic"], 5)
        agree(tests.df_resid, case["f_df"], 3)
    if means := case["means"]:
        for name, digits in (("estimate", 6), ("se", 5), ("df", 3)):
            agree(fit.means(means["of"])[name], means[name], digits)


@cases("generalised")
def test_mixed_models_of_events_and_counts_agree_with_lme4_and_glmmtmb(case, matrices):
    fit = fitted("mixed", case)
    if case["llf"]:
        assert case["llf"] - 1e-8 < fit.llf < case["llf"] + 1e-5
    agree(fit.params, case["estimate"], 4, 1e-4 * max(case["se"]))
    agree(fit.bse, case["se"], 3)
    agree(np.sort(fit.group_sd), case["sd"], 4)
    if case["theta"]:
        agree(fit.theta, case["theta"], 3)


@cases("absorbed")
def test_absorbed_factors_agree_with_fixest(case, matrices):
    fit = fitted(case["model"], case)
    order = np.roll(np.arange(len(fit.params)), case["model"] == "iv")
    agree(fit.params.iloc[order], case["estimate"], 7)
    agree(fit.bse.iloc[order], case["se"], 6)
    agree(fit.resid[:12], case["resid"], 6, 1e-7)
    assert fit.nobs == case["nobs"]
    if case["within"]:
        agree(fit.rsquared_within, case["within"], 8)


@cases("few")
def test_cr2_agrees_with_clubsandwich(case):
    fit = fitted("iv" if case["formula"].count("~") > 1 else "ols", case)
    agree(fit.bse, case["se"], 7)
    agree(fit.coefficients().df, case["df"], 7)
    if joint := case["joint"]:
        test = fit.test(*joint["terms"])
        agree([test.statistic, test.df_resid, test.p], [joint["f"], joint["df"], joint["p"]], 7)


@cases("instrumented")
def test_instruments_agree_with_ivreg(case, engine):
    fit = fitted("iv", case)
    agree(fit.params, case["estimate"], 8)
    agree(fit.bse, case["se"], 8)
    agree(fit.first_stage.statistic, case["first_stage"], 8)
    agree([fit.endogeneity.statistic, fit.rsquared], [case["endogeneity"], case["rsquared"]], 7)
    if case["sargan"]:
        agree(fit.overidentification.statistic, case["sargan"], 8)
