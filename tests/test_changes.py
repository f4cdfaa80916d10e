"""Data that changes between two passes gives the first one's answer, or an error."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import close, refused

import leastwise as lw
from leastwise.uncertainty.sandwich import Sandwich

SIZE = 100_000


@pytest.fixture
def data(random):
    g, x = random.integers(0, 5, SIZE), random.normal(size=SIZE)
    return {"x": x, "g": g, "y": x + 3 * g + random.normal(size=SIZE), "fold": np.arange(SIZE) % 3}


def shuffle(*names):
    def change(data):
        order = np.random.default_rng(0).permutation(SIZE)
        for name in names:
            data[name][:] = data[name][order]

    return change


def swap(data):
    data["y"][[5, 6]] = data["y"][[6, 5]]


def nudge(data):
    data["x"][-1] = np.nextafter(data["x"][-1], 9)


def lazily(data):
    parts = [lambda rows=rows: pd.DataFrame({name: data[name][rows] for name in data}) for rows in np.s_[:9, 9:]]
    return dd.from_delayed([dask.delayed(part)() for part in parts], meta=parts[0]()[:0])


HOLDERS = [dict, lambda data: pd.DataFrame(data, copy=False), pa.table, pl.DataFrame, lazily]


@pytest.mark.parametrize("change", [shuffle("x", "y", "g", "fold"), shuffle("x", "y"), shuffle("g"), swap, nudge])
@pytest.mark.parametrize("holder", HOLDERS)
def test_every_later_pass_notices(holder, change, data):
    fit, want = (lw.ols("y ~ x + C(g)", table) for table in (holder(data), pd.DataFrame(data, copy=True)))
    change(data)
    for answer in (
        lambda fit: np.asarray(fit.resid),
        lambda fit: fit.cross_validate(3).rmse,
        lambda fit: fit.cross_validate("fold").rmse,
        lambda fit: fit.means("g").estimate,
    ):
        try:
            close(answer(fit), answer(want), 7, 1e-10)
        except lw.LeastwiseError as error:
            assert "changed" in str(error)


def test_a_change_inside_one_fit_is_noticed(data, monkeypatch):
    second_pass = Sandwich.estimate_each
    monkeypatch.setattr(Sandwich, "estimate_each", lambda *given: shuffle("x", "y")(data) or second_pass(*given))
    refused(lambda: lw.ols("y ~ x + C(g)", data, cov="HC3"), "changed")


def test_a_new_level_in_a_lazy_frame_is_noticed(data):
    fit = lw.ols("y ~ x + C(g)", lazily(data))
    data["g"][0] = 9
    refused(lambda: fit.resid.compute(), "changed", "persist")
