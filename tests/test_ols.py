"""Least squares as a user meets it: the worked examples, the conventions, and bad input."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import close, notes, refused
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw

MASS = "body_mass_g ~ flipper_length_mm"


def rounds_to(got, want, decimals):
    np.testing.assert_allclose(got, want, rtol=0, atol=0.51 * 10.0**-decimals)


def test_five_flats():
    fit = lw.ols("rent ~ size", "examples/flats.csv")
    close(fit.params, [0.7, 1.5], 13)
    close(fit.resid, [-0.7, 1.3, -1.2, 1.3, -0.7], 12)
    close([fit.ssr + fit.ess, fit.ssr], [158.8, 5.8], 13)
    rounds_to(fit.conf_int().loc["size"], [0.963, 2.037], 3)
    table = fit.prediction_table({"size": [16, 40]})
    rounds_to(table.loc[0, ["estimate", "pi_lower", "pi_upper"]].astype(float), [24.7, 19.82, 29.58], 2)
    assert table["extrapolated"].tolist() == [False, True]
    close(lw.ols("rent ~ center(size)", "examples/flats.csv").params, [23.2, 1.5], 13)


def test_irises():
    fit = lw.ols("petal_length ~ petal_width", "examples/iris.csv")
    rounds_to([*fit.params, *fit.predict({"petal_width": 1.75})], [1.0836, 2.2299, 4.9860], 4)


def test_penguins(penguins):
    fit = lw.ols(MASS, penguins.dropna())
    rounds_to([*fit.params, *fit.bse, *fit.tvalues], [-5872.093, 50.153, 310.285, 1.540, -18.925, 32.562], 3)
    rounds_to(fit.predict({"flipper_length_mm": [190, 200, 210, 220]}), [3657, 4159, 4660, 5162], 0)
    fit = lw.ols(MASS, penguins)
    assert fit.nobs == 342 and "Dropped 2 of 344" in notes(fit)
    fit = lw.ols(f'{MASS} + C(species, Treatment(reference="Gentoo"))', penguins)
    rounds_to(fit.params[1:], [40.7, -266.8, -473.3], 1)
    rounds_to(fit.rsquared_adj, 0.7807, 4)
    rounds_to(lw.ols(f"{MASS} + C(species) + bill_length_mm", penguins).rsquared_adj, 0.8201, 4)
    rounds_to(lw.ols("body_mass_g ~ C(species)", penguins).params["C(species)[T.Gentoo]"], 1375.4, 1)


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("right", ["flipper_length_mm * sex + species", "0 + species + bill_depth_mm", "0 + year"])
def test_figures_are_statsmodels(penguins, right, cov, engine):
    formula, data = f"body_mass_g ~ {right}", penguins.dropna()
    fit = lw.ols(formula, data, weights="bill_length_mm", cov=cov)
    want = smf.wls(formula, data, weights=data.bill_length_mm).fit(
        cov_type=cov.replace("classical", "nonrobust"), use_t=True
    )
    for name in ("rsquared", "rsquared_adj", "llf", "aic", "bic", "fittedvalues", "fvalue", "f_pvalue")[
        : 6 if "0 + s" in right and cov != "classical" else 8
    ]:
        close(getattr(fit, name), getattr(want, name), 7)
    close(fit.cov_params(), want.cov_params().loc[fit.params.index, fit.params.index], 7, 1e-9)


def test_a_robust_f_does_not_depend_on_how_the_constant_is_written(penguins, engine):
    fits = [lw.ols(f"{MASS} + species {ending}", penguins, cov="HC3") for ending in ("", "- 1")]
    close(fits[1].fvalue, fits[0].fvalue)


def test_a_factor_of_100000_levels(random):
    ids = np.repeat(np.arange(100_000), 3)
    x = random.normal(size=len(ids)) + ids % 7
    y = 2 * x + ids % 5 + random.normal(size=len(ids))
    fit = lw.ols("y ~ x + C(id)", {"y": y, "x": x, "id": ids})
    dx, dy = (v - np.repeat(v.reshape(-1, 3).mean(axis=1), 3) for v in (x, y))
    slope = dx @ dy / (dx @ dx)
    means = (y - slope * x).reshape(-1, 3).mean(axis=1)
    close(fit.params[["x", "Intercept", "C(id)[T.99999]"]], [slope, means[0], means[-1] - means[0]], 10)
    close(fit.bse["x"], np.sqrt(np.sum((dy - slope * dx) ** 2) / 199_999 / (dx @ dx)), 10)
    close(fit.predict({"x": [1.0], "id": [17]}), [slope + means[17]], 10)
    assert len(fit.summary().splitlines()) < 15 and "99,999 coefficients" in fit.summary()
    refused(fit.cov_params, "limit")


@pytest.mark.parametrize("formula", ["y ~ x + size + region + C(shop)", "y ~ x + C(shop) + region + size"])
def test_a_column_constant_within_levels_is_the_aliased_one(formula, random, engine):
    shop = np.arange(120) % 8
    data = pd.DataFrame({"shop": shop, "size": random.normal(size=8)[shop], "region": np.array(list("ab"))[shop // 4]})
    data = data.assign(x=random.normal(size=120), y=random.normal(size=120))
    fit, want = lw.ols(formula, data), lw.ols("y ~ x + C(shop)", data)
    assert set(fit.params.index[fit.params.isna()]) == {"size", "region[T.b]"}
    close(fit.params[want.params.index], want.params, 10)
    close(fit.bse[want.params.index], want.bse, 10)
    assert "determined by C(shop)" in notes(fit)


@pytest.mark.parametrize("right", ["z + x + I(x^2)", "z + I(x^2) + x", "z + g * x", "0 + z + g + x + I(x^2)"])
def test_aliasing_gives_the_model_without_the_aliased_column(right, random):
    x = random.uniform(5, 9, 50)
    data = pd.DataFrame({"x": x, "z": 2 * x + 1, "g": list("ab") * 25, "y": random.normal(size=50)})
    fit = lw.ols(f"y ~ {right}", data)
    columns = {
        "Intercept": x**0,
        "z": data.z,
        "I(x ** 2)": x * x,
        "g[T.b]": data.g == "b",
        "g[T.b]:x": x * (data.g == "b"),
    }
    columns |= {"g[a]": data.g == "a", "g[b]": data.g == "b"}
    assert fit.params.index[fit.params.isna()].tolist() == ["x"]
    matrix = np.column_stack([columns[name] for name in fit.params.dropna().index])
    close(fit.params.dropna(), np.linalg.lstsq(matrix, data.y)[0])
    close(fit.bse.dropna(), fit.sigma * np.linalg.norm(np.linalg.pinv(matrix), axis=1))
    assert fit.predict({"x": 6, "z": [13, 14], "g": "a"}).isna().tolist() == [False, True]


def test_unseen_levels_empty_cells_and_gaps_are_nan_and_keep_their_rows(penguins):
    fit = lw.ols("body_mass_g ~ species * island", penguins)
    new = pd.DataFrame(
        {"species": ["Gentoo", "Gentoo", "Emperor", None], "island": ["Biscoe", "Dream", "Dream", "Dream"]},
        index=list("wxyz"),
    )
    with pytest.warns(lw.LeastwiseWarning) as caught:
        found = fit.predict(new)
    close(found, [penguins[penguins.species == "Gentoo"].body_mass_g.mean(), np.nan, np.nan, np.nan], 12)
    assert found.index.equals(new.index)
    assert all(
        word in str(own.message) for word, own in zip(["missing", "'Emperor'", "empty cell"], caught, strict=True)
    )


def test_predict_warns_once_and_only_well_outside(penguins, random):
    fit = lw.ols(MASS, penguins)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit.predict({"flipper_length_mm": [171, 233]})
    with pytest.warns(lw.LeastwiseWarning, match="172 to 231") as caught:
        fit.predict({"flipper_length_mm": [300, 400]})
    assert len(caught) == 1 and caught[0].filename == __file__
    a = random.uniform(0, 10, 200)
    twins = lw.ols("y ~ a + b", {"a": a, "b": a + random.normal(0, 0.2, 200), "y": random.normal(size=200)})
    assert twins.prediction_table({"a": [2, 2], "b": [2, 8]})["extrapolated"].tolist() == [False, True]
    with pytest.warns(lw.LeastwiseWarning, match="combination"):
        twins.predict({"a": 2, "b": 8})


def test_weights_of_zero_and_excluded_rows_do_not_count(penguins, engine):
    data = penguins.set_axis([f"bird {at}" for at in range(344)]).assign(
        w=1.0 * (penguins.species != "Adelie").to_numpy()
    )
    fit = lw.ols(f"{MASS} + species", data, weights="w", exclude=["bird 200", "bird 343"])
    want = lw.ols(f"{MASS} + species", data[data.w > 0].drop(["bird 200", "bird 343"]))
    assert fit.params.index.equals(want.params.index) and fit.resid.index.equals(want.resid.index)
    close([*fit.bse, fit.aic, fit.nobs], [*want.bse, want.aic, want.nobs], 11)
    close(lw.ols(MASS, "examples/penguins.csv", exclude=[0, 5]).params, lw.ols(MASS, penguins.drop([0, 5])).params, 12)


def test_r_squared_is_centred_when_the_columns_span_a_constant(random):
    day = 1.0 * (np.arange(30) % 2)
    data = {"day": day, "night": 1 - day, "y": 50 + day + random.normal(size=30)}
    close(lw.ols("y ~ 0 + day + night", data).rsquared, lw.ols("y ~ day", data).rsquared, 12)
    assert "Uncentred" in lw.ols("y ~ 0 + day", data).summary()


X = [1.0, 2, 3, 5]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ({"y": X, "X1": X}, {}, ["no column 'x'"]),
        ({"y": [], "x": []}, {}, ["no rows"]),
        ({"y": X, "x": [None] * 4}, {}, ["No rows are left", "x"]),
        ({"y": [1.5], "x": [2]}, {}, ["2 coefficients", "1 row"]),
        ({"y": X, "x": list("abcd")}, {}, ["identifier"]),
        ({"y": [0.1] * 4, "x": X}, {}, ["constant"]),
        ({"y": list("abab"), "x": X}, {}, ["'y'", "logit"]),
        ({"y": X, "x": [1, np.inf, 2, 3]}, {}, ["infinite", "row 1"]),
        ({"y": X, "x": [1, 1e200, 2, 3]}, {}, ["Rescale"]),
        ({"y": X, "x": np.array(X) * 1e-200}, {}, ["Rescale"]),
        ({"y": X, "x": X[:3]}, {}, ["length"]),
        ({"y": X, "x": [[1], [2], [3], [4]]}, {}, ["'x'"]),
        ({"y": X, "x": np.array(X) * 1j}, {}, ["'x'", "complex"]),
        ({"y": X, "x": X[::-1], "w": [1, -1, 1, 1]}, {"weights": "w"}, ["negative", "row 1"]),
        ({"y": X, "x": X[::-1]}, {"weights": X}, ["name of one column"]),
        ({"y": X, "x": X[::-1]}, {"exclude": [4]}, ["exclude", "4"]),
        ({"y": X, "x": X[::-1]}, {"cov": "HC9"}, ["HC3"]),
        ({"y": X, "x": X[::-1]}, {"units": {"z": "m"}}, ["'z'"]),
        (pd.DataFrame([[1, 2, 3]] * 4, columns=list("yxx")), {}, ["duplicated"]),
        (np.eye(3), {}, ["named columns"]),
        ("nowhere.csv", {}, ["nowhere.csv"]),
    ],
)
def test_bad_input_is_refused(data, options, words):
    refused(lambda: lw.ols("y ~ x", data, **options), *words)


def test_exact_fits_give_no_tests():
    for data, word in (({"x": X, "y": [2 * x for x in X]}, "perfect"), ({"x": [1, 2], "y": [2, 4]}, "as many")):
        fit = lw.ols("y ~ x", data)
        close(fit.params, [0, 2], 14, 1e-25)
        assert fit.pvalues.isna().all() and word in notes(fit) and "R² 1.0000" in fit.summary()


@pytest.mark.parametrize("n", [50, 200_000])
@pytest.mark.parametrize("holder", [dict, pd.DataFrame])
def test_data_changed_after_the_fit_gives_the_right_answer_or_an_error(n, holder, random):
    data = holder({"x": random.normal(size=n), "y": random.normal(size=n)})
    fit = lw.ols("y ~ x", data)
    before, predicted = fit.resid, fit.predict({"x": 0.1})
    if holder is dict:
        data["y"][7] += 1
    else:
        data.loc[7, "y"] += 1
    copies_on_write = holder is not dict and not pd.__version__.startswith("2.")
    if n > 50 and not copies_on_write:
        refused(lambda: fit.resid, "changed")
    else:
        assert fit.resid.equals(before)
    assert fit.predict({"x": 0.1}).equals(predicted)


def test_reading_one_more_column_notices_a_change_to_the_others(random):
    data = {"x": random.normal(size=50), "y": random.normal(size=50), "fold": np.arange(50) % 3}
    fit = lw.ols("y ~ x", data)
    data["y"] *= 2
    refused(lambda: fit.cross_validate("fold"), "changed")


def test_changing_what_a_result_returned_leaves_it_as_it_was(penguins):
    fit = lw.ols(MASS, penguins)
    before, params = fit.summary(), fit.params
    params.iloc[:] = 0
    assert fit.summary() == before


@pytest.mark.parametrize("model", [lw.ols, lw.bayes])
def test_results_pickle(model, in_small_pieces):
    fit = model(f"{MASS} + species", "examples/penguins.csv")
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.summary() == fit.summary() and copy.resid.equals(fit.resid)


def test_fits_from_several_threads_leave_blas_as_it_was(random):
    tables = [{name: random.normal(size=150_000) for name in "xyz"} for _ in range(6)]
    with threadpool_limits(2):
        before, want = threadpool_info(), [lw.ols("y ~ x + z", table).params for table in tables]
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(lambda table: lw.ols("y ~ x + z", table).params, tables))
        assert threadpool_info() == before
    close(found, want, 15)
