"""Absorbed factors, against the same factors written as terms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from support import close, exact_fit, notes, refused

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


@pytest.fixture(params=["inverted", "iterated"])
def solver(request, monkeypatch):
    if request.param == "iterated":
        request.getfixturevalue("in_small_pieces")
        monkeypatch.setattr("leastwise.design.crossings._MOST_WORK", 0)
        monkeypatch.setattr("leastwise.design.crossings._FEW_LEVELS", 4)
        monkeypatch.setattr("leastwise.numerics.sums._MOST_WAITING", 50)
    return request.param


@pytest.fixture
def panel(random):
    """Two economies that share no firm."""
    worker, year = np.repeat(np.arange(60), 4), np.tile(np.arange(4), 60)
    frame = pd.DataFrame({"worker": worker, "year": year, "firm": random.integers(0, 5, 240) + 5 * (worker >= 30)})
    frame["x"], frame["z"], frame["w"] = random.normal(size=240) + worker / 20, random.normal(size=240), 1 + year / 3
    frame["g"], frame["town"] = random.choice(list("abc"), 240), random.integers(0, 45, 240)
    frame["y"] = frame.x + np.sin(worker) + frame.firm / 3 + year + random.normal(size=240)
    return frame.assign(count=random.poisson(np.exp(frame.y / 4)))


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"cov": "HC1"}, {"cov": "HAC"}, {"cluster": "town", "cov": "CR1"}], ids=str
)
def test_they_equal_terms(options, panel, solver):
    fit = lw.ols("y ~ x * z + g | worker + firm + year", panel, **options)
    want = lw.ols("y ~ x * z + g + C(worker) + C(firm) + C(year)", panel, **options)
    assert list(fit.params.index) == ["x", "z", "g[T.b]", "g[T.c]", "x:z"]
    assert fit.df_resid == want.df_resid == 240 - 5 - (60 + 10 + 4 - 3)
    close(fit.coefficients(), want.coefficients().loc[fit.params.index], 7)
    close([fit.rsquared, fit.rsquared_adj, fit.aic], [want.rsquared, want.rsquared_adj, want.aic])
    close(fit.resid, want.resid, 7, 1e-9)
    close(fit.effects().select_dtypes("number"), want.effects(variables=["x", "z", "g"]).select_dtypes("number"), 7)
    close(fit.cross_validate(5).rmse, want.cross_validate(5).rmse, 7)
    close(
        sum(effects[panel[name].astype(str)].to_numpy() for name, effects in fit.absorbed_effects.items()),
        fit.predict(panel.assign(x=0, z=0, g="a")),
        7,
        1e-9,
    )
    if solver == "inverted":
        close(fit.prediction_table(panel).iloc[:, :6], want.prediction_table(panel).iloc[:, :6], 7)
        close(fit.influence(), want.influence(), 6)
    else:
        assert fit.prediction_table(panel).se.isna().all()
        refused(fit.influence, "leverage")
        refused(lambda: lw.ols("y ~ x | worker + firm", panel, cov="HC3"), "HC1")


def test_a_means_error_is_that_of_terms(panel, solver):
    close(
        lw.ols("y ~ x + g | worker + firm", panel).means("g"),
        lw.ols("y ~ x + g + C(worker) + C(firm)", panel).means("g"),
        7,
    )


@pytest.mark.parametrize("model", ["poisson", "negbin"])
def test_counts_equal_terms(model, panel, solver):
    fit = lw.fit(model, "count ~ x + z | worker + year", panel, cov="HC0")
    want = lw.fit(model, "count ~ x + z + C(worker) + C(year)", panel.loc[fit.resid.index], cov="HC0")
    close(fit.coefficients(), want.coefficients().loc[["x", "z"]], 6)
    close(fit.llf, want.llf)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.lists(st.integers(2, 25), min_size=1, max_size=4), st.booleans())
def test_degrees_of_freedom_are_the_rank_of_any_design(seed, sizes, iterated):
    random = np.random.default_rng(seed)
    codes = [random.integers(0, size, 45) for size in sizes]
    codes.append(codes[0] // 3 if seed % 2 else (codes[0] + codes[-1]))  # Nested; or as age, period and cohort.
    frame = pd.DataFrame({f"f{at}": np.repeat(own, 2) for at, own in enumerate(codes)})
    rank, names = np.linalg.matrix_rank(pd.get_dummies(frame.astype(str)).to_numpy(float)), " + ".join(frame)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leastwise.design.crossings._MOST_WORK", 0 if iterated else 1e9)
        fit = lw.ols(f"y ~ x | {names}", frame.assign(x=random.normal(size=90), y=random.normal(size=90)))
    assert fit.df_resid == 90 - 1 - rank


@pytest.mark.parametrize("seed", range(4))
def test_degrees_of_freedom_count_the_many_sets_of_weakly_linked_factors(seed, solver):
    random, worker = np.random.default_rng(seed), np.arange(900) // 3
    spells = [np.cumsum((np.arange(900) % 3 == 0) | (random.random(900) < 0.1)) for _ in range(3)]
    data = {name: random.integers(0, size, 901)[own] for name, size, own in zip("abc", (120, 100, 80), spells)}
    dummies = pd.get_dummies(pd.DataFrame(data | {"w": worker}).astype(str)).to_numpy(float)
    fit = lw.ols("y ~ 1 | w + a + b + c", data | {"w": worker, "y": random.normal(size=900)})
    assert fit.df_resid == 900 - np.linalg.matrix_rank(dummies)


def test_a_predictor_that_they_absorb_is_nan(panel, solver):
    fit = lw.ols("y ~ age + x | worker + year", panel.assign(age=20.5 + panel.worker / 7 + panel.year))
    assert fit.plot().axes[0].get_xlabel() == "x" and np.isfinite(fit.plot().axes[0].lines[0].get_ydata()).all()
    assert np.isnan(fit.params["age"]) and "absorbed worker and year" in notes(fit)
    close(fit.coefficients().loc[["x"]], lw.ols("y ~ x | worker + year", panel).coefficients())


@pytest.mark.parametrize("model", ["ols", "poisson"])
@pytest.mark.parametrize("right", ["1", "I(worker / 2)"])
@pytest.mark.parametrize("options", [{}, {"cluster": "worker"}, {"cluster": "town"}, {"cov": "HAC"}], ids=str)
def test_a_fit_with_no_slope_left_still_answers(model, right, options, panel, tmp_path):
    fit = lw.fit(model, f"count ~ {right} | worker", panel, **options)
    close(fit.fittedvalues, panel.groupby("worker")["count"].transform("mean")[fit.resid.index], 7)
    assert fit.params.isna().all() and "Absorbed" in fit.summary(checks=True) and "effect of worker" in fit.explain()
    fit.report(tmp_path / "r.html")


@pytest.mark.parametrize("model", ["ols", "poisson"])
def test_the_fit_plot_is_drawn_within_groups(model, panel):
    fit = lw.fit(model, "count ~ x + z | worker + year", panel)
    axes, rows = fit.plot().axes[0], panel.loc[fit.resid.index]
    x, y = np.asarray(axes.collections[-1].get_offsets()).T
    assert x.std() < 0.85 * rows.x.std() and 0.7 < np.interp(x, *axes.lines[0].get_data()).mean() / y.mean() < 1.3
    if model == "ols":  # Frisch and Waugh.
        close(np.polyfit(x, y, 1)[0], fit.params["x"])


def test_streaks_in_a_panel_are_told_to_cluster():
    assert (
        lw.ols("invest ~ value | firm + year", "tests/data/grunfeld.csv").check()["independence"].fix
        == "cluster='firm'"
    )


def test_huge_effects_cost_no_digits(panel, solver):
    panel = panel[panel.worker < 12].assign(
        x=panel.x + 1e7 * np.cos(panel.worker) + 1e6 * panel.firm, y=panel.y + 1e8 * panel.firm
    )
    dummies = [
        [1.0 * (panel[name] == level)]
        for name, levels in (("worker", range(12)), ("firm", range(1, 5)))
        for level in levels
    ]
    params, errors = exact_fit([[panel.x], *dummies], panel.y, panel.w)
    fit = lw.ols("y ~ x | worker + firm", panel, weights="w")
    close([fit.params["x"], fit.bse["x"]], [params[0], errors[0]], 9)


def test_a_long_chain_of_levels_converges(random):
    link = np.repeat(np.arange(3000), 2)
    frame = pd.DataFrame({"a": link // 2, "b": (link + 1) // 2, "x": random.normal(size=6000)})
    frame["y"] = frame.x + np.sqrt(frame.a) + random.normal(size=6000)
    fit = lw.ols("y ~ x | a + b", frame)
    close(fit.coefficients(), lw.ols("y ~ x | link", frame.assign(link=link)).coefficients(), 7)


def test_levels_that_no_row_links_have_no_prediction(panel, solver):
    found = lw.ols("y ~ x | worker + firm", panel).predict({"x": 0, "worker": [0, 0, 99], "firm": [1, 7, 1]})
    assert found.isna().tolist() == [False, True, True]


def test_rows_that_they_predict_perfectly_are_dropped_and_counted(panel):
    lone = pd.concat([panel, panel[:2].assign(worker=[70, 71])], ignore_index=True)
    fit = lw.ols("y ~ x | worker", lone)
    assert fit.nobs == 240 and "Left out 2 rows" in notes(fit)
    events = panel.assign(event=1 * ((panel.z > 0) | (panel.worker < 5)))
    varied = events[events.groupby("worker").event.transform("nunique") > 1]
    fit = lw.logit("event ~ x | worker", events)
    assert fit.nobs == len(varied) and "exaggerates" in notes(fit)
    close(fit.coefficients(), lw.logit("event ~ x + C(worker)", varied).coefficients().loc[["x"]], 6)


def test_rows_that_two_factors_predict_together_are_dropped(random):
    """Every level has counts, but the one cell that joins two blocks has none."""
    frame = pd.DataFrame(
        [(a, b) for a in range(4) for b in range(4) if a // 2 == b // 2 or (a, b) == (0, 3)] * 6, columns=["a", "b"]
    )
    frame["x"], joining = random.normal(size=len(frame)), (frame.a == 0) & (frame.b == 3)
    frame["y"] = (1 + random.poisson(3, len(frame))) * ~joining
    fit = lw.poisson("y ~ x | a + b", frame)
    assert fit.nobs == len(frame) - 6
    close(fit.coefficients(), lw.poisson("y ~ x | a + b", frame[~joining]).coefficients(), 6)


def test_rows_that_only_three_factors_predict_are_dropped(random, solver):
    data = pd.DataFrame(np.repeat([[0, 0, 0], [1, 0, 1], [0, 1, 1], [0, 0, 1]], 30, axis=0), columns=list("abc"))
    data = data.assign(x=random.normal(size=120), y=random.poisson(3, 120) * (np.arange(120) < 90))
    fit = lw.poisson("y ~ x | a + b + c", data)
    assert fit.nobs == 90
    close(fit.params, lw.poisson("y ~ x | a + b + c", data[:90]).params)


def seldom_moving(model, workers, seed):
    """Workers who seldom change firm, with the rows that a linear program can move towards their outcomes."""
    random = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(workers * 6), 6)
    spell = np.cumsum((year == 0) | (random.random(len(year)) < 0.03))
    firm, x = random.integers(0, workers // 10, len(year) + 1)[spell], random.normal(size=len(year))
    y = random.poisson(np.exp(x / 2 + random.normal(size=workers)[worker]))
    y = y if model == "poisson" else np.minimum(y, 1)
    levels = sparse.hstack([sparse.coo_array((np.ones(len(y)), (np.arange(len(y)), own))) for own in (worker, firm)])
    levels, is_free = levels.tocsr(), (y == 0) | (model == "logit")
    gains, count = sparse.diags_array(np.where(y == 0, -1.0, 1)) @ levels, is_free.sum()
    found = linprog(
        np.r_[np.zeros(levels.shape[1]), -np.ones(count)],
        sparse.hstack([-gains[is_free], sparse.eye_array(count)]),
        np.zeros(count),
        sparse.hstack([levels[~is_free], sparse.csr_array((len(y) - count, count))]),
        np.zeros(len(y) - count),
        [(None, None)] * levels.shape[1] + [(0, 1)] * count,
    )
    runs_off = np.isin(np.arange(len(y)), np.flatnonzero(is_free)[found.x[levels.shape[1] :] > 0.5])
    return pd.DataFrame({"y": y, "x": x, "worker": worker, "firm": firm}), runs_off


@pytest.mark.parametrize("model", ["poisson", "logit"])
def test_weakly_linked_factors_lose_just_the_rows_that_run_off(model, solver):
    data, runs_off = seldom_moving(model, 300, 1)
    fit, kept = lw.fit(model, "y ~ x | worker + firm", data), data[~runs_off]
    for _ in range(3):
        kept = kept[kept.duplicated("worker", keep=False) & kept.duplicated("firm", keep=False)]
    assert fit.nobs == len(kept)
    close(fit.params, lw.fit(model, "y ~ x | worker + firm", kept).params)


def test_what_cannot_be_absorbed_is_refused(panel):
    refused(lambda: lw.bayes("y ~ x | firm", panel), "absorbed", "C()")
    refused(lambda: lw.ols("y ~ x | log(firm)", panel), "Groups are the values of a column")
    refused(lambda: lw.ols("y ~ x | firm * year", panel), "joined by +")
    refused(lambda: lw.ols("y ~ x | frim", panel), "Did you mean 'firm'")
    refused(lambda: lw.ols("y ~ x | z", panel), "No rows are left", "predict perfectly")
    refused(lambda: lw.ols("y ~ x + z | firm", panel).adjustment("x"), "absorbed")
    assert list(lw.ols("y ~ . | firm", panel[["y", "x", "firm"]]).params.index) == ["x"]
