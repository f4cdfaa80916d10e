"""Scores on new rows, validation in time, and means and ratios, against scikit-learn and direct arithmetic."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


@pytest.fixture(scope="module")
def sales():
    rng = np.random.default_rng(16)
    data = pd.DataFrame({"price": rng.uniform(1, 9, 900), "day": rng.permutation(900)})
    data = data.assign(store=rng.choice(list("abc"), 900), arm=rng.choice(["new", "old"], 900))
    units = np.exp(3 - 1.2 * np.log(data.price) + 0.3 * (data.arm == "new") + rng.normal(0, 0.6, 900))
    return data.assign(units=units, bought=(units > 4).astype(int))


def test_scores_for_an_amount_are_scikit_learns(sales):
    fit, new = lw.ols("log(units) ~ log(price) + arm", sales[:600]), sales[600:]
    for scale, truth in [("formula", np.log(new.units)), ("original", new.units), ("mean", new.units)]:
        found, predicted = fit.evaluate(new, scale=scale), fit.predict(new, scale=scale)
        assert found.rmse == pytest.approx(metrics.root_mean_squared_error(truth, predicted), rel=1e-10)
        assert found.mae == pytest.approx(metrics.mean_absolute_error(truth, predicted), rel=1e-10)
        assert found.rsquared == pytest.approx(metrics.r2_score(truth, predicted), rel=1e-10)
        assert found.baseline["rmse"] == pytest.approx(truth.std(ddof=0), rel=1e-10)


def test_scores_for_two_classes_are_scikit_learns_after_saving(sales, tmp_path):
    named = sales.assign(bought=np.where(sales.bought, "yes", "no"))
    lw.logit("bought ~ price + arm", named[:600]).save(tmp_path / "m.json")
    fit, truth = lw.load(tmp_path / "m.json"), sales.bought[600:]
    found, chance = fit.evaluate(named[600:], 0.3), fit.predict(named[600:])
    assert found.auc == pytest.approx(metrics.roc_auc_score(truth, chance), rel=1e-10)
    assert found.log_loss == pytest.approx(metrics.log_loss(truth, chance), rel=1e-10)
    assert found.precision == pytest.approx(metrics.precision_score(truth, chance >= 0.3))
    assert found.recall == pytest.approx(metrics.recall_score(truth, chance >= 0.3))
    assert found.confusion.to_numpy().tolist() == metrics.confusion_matrix(truth, chance >= 0.3).tolist()
    assert json.loads(json.dumps(found.to_dict()))["threshold"] == 0.3
    assert f"{found.auc:.3f}" in found.plot("roc").axes[0].get_title("left")
    for word, row in [("no", 0), ("yes", 1)]:  # One class alone keeps the meaning that it had in the fit.
        alone = named[named.bought == word]
        assert fit.evaluate(alone).confusion.iloc[row].sum() == len(alone)


def test_rows_that_cannot_be_scored_are_counted(sales):
    fit, new = lw.ols("units ~ log(price) + store", sales), sales[:50].copy()
    new.loc[0, "price"], new.loc[1, "store"], new.loc[2, "units"] = -1, "z", np.nan
    found = fit.evaluate(new)
    assert (found.nobs, found.unscored) == (47, 3)
    assert found.rmse == pytest.approx(fit.evaluate(new[3:]).rmse)
    with pytest.raises(lw.LeastwiseError, match="threshold"):
        fit.evaluate(new, 0.3)


@pytest.mark.parametrize("call", [lw.ols, lw.huber])
def test_validation_in_time_predicts_from_earlier_rows_alone(sales, call):
    errors = []
    for start in (300, 600):
        new = sales[sales.day.between(start, start + 299)]
        errors += list(new.units - call("units ~ price", sales[sales.day < start]).predict(new))
    found = call("units ~ price", sales).cross_validate(2, time="day")
    assert (found.nobs, found.rmse) == (600, pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-7))


def test_the_mean_of_a_logged_outcome_is_duans(sales):
    fit = lw.ols("log(units) ~ log(price) + arm", sales)
    logs = fit.predict(sales)
    expected = np.exp(logs) * np.exp(np.log(sales.units) - logs).mean()
    assert fit.predict(sales, scale="mean").to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-10)


def test_every_way_to_a_mean_agrees(sales, tmp_path):
    def fresh():
        return lw.ols("log(units) ~ log(price) + arm", sales)

    fresh().save(tmp_path / "m.json")
    want = fresh().predict(scale="mean").to_numpy()
    for fit in (lw.load(tmp_path / "m.json"), fresh().without_rows(), pickle.loads(pickle.dumps(fresh()))):
        assert fit.predict(sales, scale="mean").to_numpy() == pytest.approx(want)
    assert fresh().predict(sales.to_dict("records")[0], scale="mean").iloc[0] == pytest.approx(want[0])
    assert fresh().prediction_table(sales, scale="mean").estimate.to_numpy() == pytest.approx(want)
    means = fresh().means("arm", scale="mean").estimate
    assert means["new"] == pytest.approx(fresh().predict(sales.assign(arm="new"), scale="mean").mean())
    effect = fresh().effects(variables="arm", scale="mean").estimate.item()
    assert effect == pytest.approx(means["old"] - means["new"])
    for options in ({}, {"time": "day"}):
        assert "predicted mean" in str(fresh().cross_validate(3, scale="mean", **options))


def test_elasticities_are_slopes_between_logs(sales):
    fit = lw.ols("log(units) ~ log(price)", sales)
    found = fit.effects("price", scale="elasticity").iloc[0]
    assert [found.estimate, found.se] == pytest.approx([fit.params.iloc[1], fit.bse.iloc[1]], rel=1e-8)
    counts = lw.poisson("bought ~ price", sales)
    assert counts.effects(scale="elasticity").estimate.iloc[0] == pytest.approx(
        counts.params.price * sales.price.mean()
    )


def test_means_by_cell_and_their_ratios(sales):
    cells = lw.ols("units ~ arm * store", sales).means("arm", by="store")
    assert cells.estimate.to_numpy() == pytest.approx(sales.groupby(["store", "arm"]).units.mean().to_numpy())
    lift = lw.logit("bought ~ arm", sales, cov="classical").means("arm", ratio=True).loc["old / new"]
    events, sizes = (sales.groupby("arm").bought.agg(how) for how in ("sum", "size"))
    katz = stats.contingency.relative_risk(events.old, sizes.old, events.new, sizes.new)
    assert [lift.estimate, lift.ci_lower, lift.ci_upper] == pytest.approx(
        [katz.relative_risk, *katz.confidence_interval()], rel=1e-6
    )


def test_a_single_contrast_and_partial_eta_squared(sales):
    fit = lw.ols("units ~ price + store", sales, cov="classical")
    found, slope = fit.test("price = 0"), fit.params.price
    assert [found.estimate, found.ci_upper] == pytest.approx([slope, slope + stats.t.ppf(0.975, 896) * fit.bse.price])
    smaller = lw.ols("units ~ price", sales)
    assert fit.anova().partial_eta_sq["store"] == pytest.approx(1 - (1 - fit.rsquared) / (1 - smaller.rsquared))


def test_spearman_with_ties_and_gaps(sales):
    data = sales[["price", "units"]].round()
    data.loc[::7, "price"] = np.nan
    found, truth = lw.correlate(data, method="spearman").iloc[0], stats.spearmanr(data.dropna())
    assert [found.estimate, found.p] == pytest.approx([truth.statistic, truth.pvalue], rel=1e-9, abs=0)


def test_arrays_fit_as_their_table_does(sales):
    X = sales[["price", "day"]].to_numpy()
    found = lw.ols(X=X, y=sales.units.to_numpy(), weights=sales.price.to_numpy())
    assert list(found.params.index[1:]) == ["x0", "x1"]
    assert found.predict(X).to_numpy() == pytest.approx(
        lw.ols("units ~ price + day", sales, weights="price").predict(sales).to_numpy()
    )
    with pytest.raises(lw.LeastwiseError, match="X=X, y=y"):
        lw.ols(sales.units, X)


@pytest.mark.parametrize("call", [lw.ols, lw.logit, lw.poisson, lw.huber, lw.lasso, lw.bayes])
def test_one_row_as_a_dict_is_that_row_of_a_table(sales, call):
    outcome = "bought" if call in (lw.logit, lw.poisson) else "units"
    fit = call(f"{outcome} ~ log(price) * store + ns(day, 3)", sales)
    for row in [*sales[:5].to_dict("records"), {"price": 0, "store": "a", "day": 5}]:
        pd.testing.assert_series_equal(fit.predict(row), fit.predict(pd.DataFrame([row])), rtol=1e-10)


def test_a_plot_goes_on_the_axes_given(sales):
    ax = Figure().subplots()
    assert lw.ols("units ~ price + day", sales).plot("fit", "day", ax=ax) is ax.figure
    assert "day" in ax.get_xlabel()


def test_numbered_labels_are_levels(sales):
    data = sales.assign(kind=np.where(sales.arm == "new", "1. Industrial", "2. Information"))
    assert lw.ols("units ~ kind", data).params.iloc[1] == pytest.approx(lw.ols("units ~ arm", sales).params.iloc[1])


def test_crude_against_adjusted_for_events(sales):
    found = lw.logit("bought ~ arm + price", sales).adjustment("arm")
    fits = (lw.logit(formula, sales) for formula in ("bought ~ arm", "bought ~ arm + price"))
    assert [found.crude, found.adjusted] == pytest.approx([fit.params["arm[T.old]"] for fit in fits])
