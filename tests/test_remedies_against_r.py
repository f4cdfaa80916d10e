"""Splines, smooths, quantiles, Huber's estimate and the elastic net, against the answers of tests/r/remedies.R."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from support import close

import leastwise as lw

ANSWERS = json.loads((ROOT / "tests/r/remedies.json").read_text())


def each(kind):
    return pytest.mark.parametrize("case", ANSWERS[kind], ids=lambda case: case["formula"][:50])


def fitted(call, case, **more):
    folder = "examples" if case["data"] == "mcycle" else "tests/data"
    return call(case["formula"], pd.read_csv(ROOT / folder / f"{case['data']}.csv"), **case["options"], **more)


@each("splines")
def test_splines_have_the_coefficients_and_predictions_of_r(case, engine):
    fit = fitted(lw.glm, case)
    found = fit.prediction_table(case["new"])
    close(np.sort(fit.params), np.sort(case["params"]))
    close(found.estimate, case["fit"])
    close(found.se, case["se"], 7)


@each("smooths")
def test_a_smooth_is_that_of_bam_on_the_same_basis(case, engine):
    fit, want = fitted(lw.glm, case), case["same"]
    found = fit.prediction_table(case["new"])
    close(fit.edf, want["edf"], 3)
    close(fit.params[: len(want["params"])], want["params"], 4)
    assert (np.abs(found.estimate - want["fit"]) < 0.002 * np.array(want["se"])).all()
    close(found.se, want["se"], 0.8 if case["options"]["family"] == "poisson" else 3)  # Ours are then robust.
    close(np.log10(fit.anova().p[fit.edf.index] + 1e-6), np.log10(np.add(want["p"], 1e-6)), 9, 0.3)


@each("smooths")
def test_a_smooth_is_near_that_of_gam_on_its_own_basis(case):
    fit, want = fitted(lw.glm, case), case["usual"]
    assert (np.abs(fit.predict(case["new"]) - want["fit"]) < 0.6 * np.array(want["se"])).all()
    close(fit.edf, want["edf"], 0.6)


@each("quantiles")
def test_quantiles_are_those_of_rq(case, engine):
    fit = fitted(lw.quantile, case)
    close(np.sort(fit.params), np.sort(list(case["params"].values())), 10)
    close((fit.loss, fit.aic), (case["loss"], case["aic"]), 11)
    close(np.log(fit.bse), np.log(case["se"]), 9, np.log(1.5))  # A bootstrap's. R's own methods differ by as much.


@each("huber")
def test_huber_is_rlm(case, engine):
    fit = fitted(lw.huber, case, cov="classical")
    for ours, name in ((fit.params, "params"), (fit.bse, "se"), (fit.scale, "scale"), (fit.weights, "w")):
        close(ours, case[name], 7)
    if not case["options"]:  # R's sandwich leaves the precisions out of the scores.
        close(fitted(lw.huber, case, cov="HC0").bse, case["sandwich"], 7)


@each("nets")
def test_penalised_events_and_counts_are_those_of_glmnet(case, engine):
    close(fitted(lw.lasso, case).params, case["params"], 7)
