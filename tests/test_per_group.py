"""A fit for each group must be the fit to that group's rows alone."""

import io
import json
import pickle
from datetime import date

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close, exact_fit, notes, refused
from typer.testing import CliRunner

import leastwise as lw
from leastwise.cli.commands import app

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


@pytest.fixture
def stores(random):
    frame = pd.DataFrame({"store": random.choice([3, 10, 20, 100], 200), "x": random.uniform(1, 5, 200)})
    frame["g"], frame["w"] = random.choice(list("abc"), 200), random.integers(1, 4, 200)
    frame["y"] = frame.x * frame.store / 10 + random.gamma(4, size=200)
    frame.loc[frame.store == 10, "g"] = frame.g.replace("a", "b")  # One store lacks the reference.
    return frame.set_axis(frame.index * 2)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + I(x ** 2)", {}),
        ("log(y) ~ x * g + offset(w)", {"weights": "w"}),
        ("y ~ x", {"freq_weights": "w"}),
        ("y ~ 0 + scale(x)", {}),
        ("y ~ x", {"cov": "HC3"}),
        ("w ~ x", {"model": "poisson"}),
        ("g ~ x", {"model": "multinomial", "exclude": [0, 2]}),
    ],
)
def test_each_group_is_its_own_fit(formula, options, stores, engine, tmp_path):
    fits = lw.per_group(formula, stores, "store", **options)
    fits.save(tmp_path / "m.json")
    assert list(fits) == [3, 10, 20, 100] if "g ~" not in formula else list(fits.failed.index) == [10]
    for store in fits:
        rows, own = stores[stores.store == store], dict(options)
        own["exclude"] = rows.index.intersection(own.get("exclude", []))
        want = lw.fit(own.pop("model", "ols"), formula, rows, **own)
        pd.testing.assert_frame_equal(fits[store].coefficients(), want.coefficients())
        assert fits[store].resid.index.equals(want.resid.index)
        for other in (fits, lw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fits))):
            close(other.coefficients().loc[store], want.coefficients())
            close(other.measures.loc[store, ["nobs", "aic"]], [want.nobs, want.aic])
            close(other.predict(stores).loc[rows.index], want.predict(rows))
            close(other.prediction_table(rows), want.prediction_table(rows))
            close(other[store].bse, want.bse)
        if hasattr(want, "fvalue"):
            close(
                fits.measures.loc[store, ["rsquared_adj", "fvalue", "f_pvalue"]],
                [want.rsquared_adj, want.fvalue, want.f_pvalue],
            )


@pytest.mark.parametrize("apart", [1e2, 1e4, 1e9])
def test_groups_far_apart_keep_their_digits(apart, stores):
    data = stores.assign(x=stores.x + apart * stores.store, y=stores.y - apart * stores.store)
    fits = lw.per_group("y ~ x + w", data, "store")
    for store, rows in data.groupby("store"):
        close(
            [fits.params.loc[store], fits.bse.loc[store]],
            exact_fit([[np.ones(len(rows))], [rows.x], [rows.w]], rows.y),
            9,
        )


def test_a_group_that_fails_stops_nothing(stores):
    more = pd.DataFrame(
        {
            "store": [1, 2, 2, 2, 4, 4, 4, 5, None],
            "x": [1, 1, 2, 3, 1, 2, 3, None, 1],
            "y": [1, 5, 5, 5, 1, -1, 2, 1, 1],
        }
    )
    with pytest.warns(lw.LeastwiseWarning, match="4 groups could not be fitted"):
        fits = lw.per_group("log(y) ~ x", pd.concat([stores, more.set_axis(range(900, 909))]), "store")
    for store, words in {1: "only 1 rows", 2: "constant", 4: "row 905", 5: "No rows"}.items():
        assert words in fits.failed[store]
    assert len(fits) == 4 and "1 row with no store" in notes(fits)
    refused(lambda: fits[2], "constant")
    assert fits.predict({"store": [3, 2, 7], "x": 2}).isna().tolist() == [False, True, True]
    refused(lambda: lw.per_group("y ~ x", stores.assign(y=1), "store"), "No group could be fitted", "constant")
    refused(lambda: lw.per_group("y ~ x + store", stores, "store"), "Remove it")


@pytest.mark.parametrize(
    "keys", [[2, 10], [0.5, 2.0], [False, True], ["007", "8"], [date(2020, 1, 2), date(2021, 1, 1)]], ids=str
)
@pytest.mark.parametrize("source", ["frame", "csv", "parquet", "dask"])
def test_groups_keep_their_type(keys, source, stores, tmp_path):
    data, path = stores.assign(k=keys * 100), tmp_path / f"t.{source}"
    if source in ("csv", "parquet"):
        getattr(data, f"to_{source}")(path, index=False)
    elif source == "dask" and isinstance(keys[0], date):
        data, keys = data.astype({"k": "M8[s]"}), [pd.Timestamp(key).to_pydatetime() for key in keys]
    fits = lw.per_group("y ~ x", {"frame": data, "dask": dd.from_pandas(data, 3)}.get(source, path), "k")
    assert list(fits) == keys and list(map(type, fits)) == list(map(type, keys)) and fits[keys[1]].nobs == 100
    assert list(fits.measures.index) == keys


def test_times_keep_their_zone(stores):
    keys = pd.to_datetime(["2020-01-01 00:00", "2020-06-01 09:30"]).tz_localize("Europe/Paris")
    assert list(lw.per_group("y ~ x", stores.assign(k=keys.repeat(100)), "k")) == list(keys)


def test_a_group_without_the_reference_level_names_its_own(stores):
    table = lw.per_group("y ~ x + g", stores, "store").params
    assert table.loc[10].dropna().index.tolist() == ["x", "Intercept (from g b)", "g[T.c] (from g b)"]
    assert table.loc[3].dropna().index.tolist() == ["Intercept", "x", "g[T.b]", "g[T.c]"]


def test_several_columns_and_small_batches(stores, monkeypatch):
    want = lw.per_group("y ~ x", stores, ["store", "g"], cov="HC1")
    monkeypatch.setattr("leastwise.api.per_group.members.MAX_HELD_CELLS", 200)
    fits = lw.per_group("y ~ x", stores, ["store", "g"], cov="HC1")
    pd.testing.assert_frame_equal(fits.coefficients(), want.coefficients())
    assert fits.coefficients().index.names == ["store", "g", "term"] and len(fits) == 11 and fits[3, "a"].nobs


def test_the_command(stores, tmp_path):
    path, saved, plot = (str(tmp_path / name) for name in ("t.csv", "m.json", "p.png"))
    stores.to_csv(path, index=False)
    fits = lw.per_group("y ~ x", path, "store")
    ran = CliRunner().invoke(
        app, ["fit", path, "y ~ x", "--by", "store", "--save", saved, "--plot", plot], catch_exceptions=False
    )
    assert ran.stdout.strip() == fits.summary() and (tmp_path / "p.png").exists()
    assert (
        json.loads(CliRunner().invoke(app, ["fit", path, "y ~ x", "--by", "store", "--json"]).stdout) == fits.to_dict()
    )
    close(pd.read_csv(io.StringIO(CliRunner().invoke(app, ["predict", saved, path]).stdout)).estimate, fits.predict())
