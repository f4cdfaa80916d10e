"""Counts, rates, categories and weights against the answers that tests/r/generalised.R stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

ANSWERS = json.loads((Path(__file__).parent / "r/generalised.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def each(kind):
    return pytest.mark.parametrize("r", ANSWERS[kind], ids=lambda r: f"{r['formula']} {list(r['options'].values())}")


def table(name):
    """With text in R's order, where `<1l` or `120+` would otherwise be sorted as a person would."""
    frame = pd.read_csv(f"{'examples' if name == 'birthwt' else 'tests/data'}/{name}.csv")
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def agree(ours, theirs, digits=6):
    theirs = np.array(theirs, float)
    np.testing.assert_allclose(np.asarray(ours, float), theirs, rtol=10.0**-digits, atol=1e-9 * np.abs(theirs).max())


@each("generalised")
def test_generalised_linear_models(r, engine):
    data = table(r["data"])

    def fit(**options):
        return lw.glm(r["formula"], data, **r["options"], **options)

    classical = fit(cov="classical")
    for name in ("params", "bse", "deviance", "null_deviance", "llf", *["theta"] * bool(r["theta"])):
        agree(getattr(classical, name), r[name])
    for cov in ("HC0", "HC3"):
        agree(fit(cov=cov).bse, r[cov])
    agree(fit(cluster=r["cluster"], cov="CR1").bse, r["clustered"])
    predicted = classical.prediction_table(data[:5])
    agree(predicted["estimate"], r["predicted"])
    agree(predicted["se"], r["predicted_se"])
    agree(classical.anova()["statistic"][:-1], r["anova"])
    influence = classical.influence()
    agree(influence["leverage"], r["leverage"])
    agree(influence["cooks"], r["cooks"])
    if not r["theta"]:  # R divides these by a spread, though the negative binomial's is fixed.
        agree(influence["studentized"], r["studentized"])


@each("ordinal")
def test_ordinal(r, engine):
    data = table(r["data"])
    fit = lw.ordinal(r["formula"], data, **r["options"])
    for name in ("params", "bse", "thresholds", "llf", "aic"):
        agree(getattr(fit, name), r[name])
    agree(fit.threshold_table()["se"], r["threshold_se"])
    agree(fit.predict(data[:5]), r["predicted"])
    agree(fit.prediction_table(data[:5])["se"], r["predicted_se"])
    agree(fit.anova()["statistic"][:-1], r["anova"])
    agree(lw.ordinal(r["formula"], data, **r["options"], cov="HC0").bse, r["HC0"])
    groups = data[r["cluster"]].nunique()
    scale = np.sqrt(groups / (groups - 1) * (fit.nobs - 1) / fit.df_resid)
    agree(lw.ordinal(r["formula"], data, **r["options"], cluster=r["cluster"], cov="CR1").bse / scale, r["unscaled"])


@each("multinomial")
def test_multinomial(r, engine):
    data = table(r["data"])
    fit = lw.multinomial(r["formula"], data, **r["options"])
    agree(fit.params.T.to_numpy().ravel(), r["params"])
    agree(fit.bse.T.to_numpy().ravel(), r["bse"])
    agree([fit.llf, fit.aic], [r["llf"], r["aic"]])
    agree(fit.predict(data[:5]), r["predicted"])
    agree(fit.anova()["statistic"][:-1], r["anova"])


@each("survey")
def test_survey_weights(r, engine):
    fit = lw.glm(r["formula"], table("schools"), **r["options"], survey_weights="pw")
    agree(fit.params, r["params"])
    agree(fit.bse, r["bse"])
    agree(np.log(fit.pvalues), np.log(r["p"]))


def test_averages_count_each_passenger():
    fit = lw.logit("Survived ~ Class + Sex + Age", "tests/data/titanic.csv", freq_weights="Freq")
    assert fit.nobs == 2201
    assert fit.means("Class")["estimate"].round(2).tolist() == [0.52, 0.32, 0.21, 0.35]
