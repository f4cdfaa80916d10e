"""On a real cluster of worker processes, on the loopback address."""

import os
import signal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from support import close, refused

import leastwise as lw

pytestmark = pytest.mark.xdist_group("dask")

_random = np.random.default_rng(5)
ROWS = 3000
TABLE = pd.DataFrame(
    {"x": _random.normal(size=ROWS), "t": 1.7e9 + np.arange(ROWS), "id": _random.integers(0, 150, ROWS)}
)
TABLE["g"] = np.array(["north", "east", "south"])[np.arange(ROWS) // 1000]
TABLE["y"] = (TABLE.x + TABLE.id % 3 + _random.normal(size=ROWS)).mask(TABLE.index % 97 == 0)
TABLE["won"] = 1 * (TABLE.y > 1)
TABLE["visits"] = _random.negative_binomial(2, 1 / (1 + np.exp(0.3 * TABLE.x))).clip(max=9)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


def partitioned(cuts):
    return dd.from_delayed([dask.delayed(TABLE[a:b]) for a, b in zip([0, *cuts], [*cuts, ROWS])], meta=TABLE[:0])


@pytest.mark.parametrize("model", [lw.poisson, lw.negbin, lw.ordinal, lw.multinomial])
def test_a_model_that_starts_from_a_sample_runs_on_a_cluster(client, model, monkeypatch):
    want = model("visits ~ x", TABLE)
    monkeypatch.setattr("leastwise.design.frame._WORTH_THINNING", 10)
    fit = model("visits ~ x", partitioned([0, 1, 700, 1501]))
    close(fit.coefficients()[["estimate", "se"]], want.coefficients()[["estimate", "se"]], 6)
    assert fit.explain() == want.explain()


@pytest.mark.parametrize(
    ("call", "formula", "options"),
    [
        (lw.mixed, "y ~ x + (x | id)", {}),
        (lw.mixed, "won ~ x + (1 | id) + (1 | g)", {"family": "binomial"}),
        (lw.ols, "y ~ x | id + g^visits", {"cluster": ["id", "g"]}),
        (lw.iv, "y ~ 1 | g | x ~ t + visits", {"cluster": "id", "cov": "CR2"}),
        (lw.per_group, "y ~ x", {"by": ["g", "visits"]}),
    ],
)
def test_grouped_data_runs_on_a_cluster(client, call, formula, options):
    fit, want = (call(formula, data, **options) for data in (partitioned([0, 1, 700, 1501]), TABLE))
    close(fit.coefficients()[["estimate", "se"]], want.coefficients()[["estimate", "se"]], 5)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (lw.ols, "y ~ poly(x, 2) + t * g + C(id)", {"cov": "HC3"}),
        (lw.ols, "y ~ x + g", {"cluster": "id", "exclude": [5, 2000]}),
        (lw.ols, "y ~ x + t", {"cov": "HAC", "lags": 6}),
        (lw.logit, "won ~ x + g", {"cluster": "id"}),
        (lw.bayes, "y ~ x + g", {}),
    ],
)
def test_any_partitioning_gives_the_in_memory_answer(client, model, formula, options):
    fit, want = (
        model(formula, data, **options)
        for data in (partitioned([0, 1, 3, 3, 700, 1500, 1501, 2100, 2900, 2999]), TABLE)
    )
    close([*fit.params, *fit.bse], [*want.params, *want.bse], 10)
    close(fit.effects(variables="x")["se"], want.effects(variables="x")["se"], 10)
    assert [found.verdict for found in fit.check()] == [found.verdict for found in want.check()]


def test_rows_stay_lazy(client, tmp_path):
    frame = dd.from_pandas(TABLE, 5)
    fit, want = lw.ols("y ~ x + g", frame), lw.ols("y ~ x + g", TABLE)
    for lazy, values in (
        (fit.resid, want.resid),
        (fit.influence(), want.influence()),
        (fit.predict(frame), want.predict(TABLE)),
        (fit.prediction_table(frame), want.prediction_table(TABLE)),
    ):
        found = lazy.compute()
        assert dask.is_dask_collection(lazy) and found.index.equals(values.index)
        close(found, values, 9)
    close(fit.cross_validate().rmse, want.cross_validate().rmse, 10)
    close(lw.correlate(frame, ["x", "y"])["estimate"], lw.correlate(TABLE, ["x", "y"])["estimate"], 10)
    close(lw.compare(lw.ols("y ~ x", frame), fit)["aic"].iloc[1], want.aic, 10)
    refused(lambda: lw.ols("y ~ log(x)", frame), "log(x)", "row ")
    fit.report(tmp_path / "report.html")


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_workers_read_files(client, name, tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.sources.formats.records.CHUNK_BYTES", 30_000)
    path = tmp_path / name
    TABLE.to_csv(path) if name == "t.csv" else TABLE.to_parquet(path, row_group_size=700)
    fit = lw.ols("y ~ x + g", lw.read(path, scheduler=client.scheduler.address), cluster="id")
    close(fit.bse, lw.ols("y ~ x + g", TABLE, cluster="id").bse, 10)
    assert dask.is_dask_collection(fit.resid) and len(fit.resid) == fit.nobs


def test_a_worker_killed_during_a_fit_changes_nothing(client, tmp_path):
    marker = tmp_path / "reads"

    def die_once(part):
        """In the last pass, which is after the survey, the glimpse and the summary have read this partition."""
        if len(part) and part.index[0] == 0:
            with marker.open("a") as file:
                file.write(".")
            if marker.read_text() == "....":
                os.kill(os.getpid(), signal.SIGKILL)
        return part

    frame = dd.from_pandas(TABLE, 6).map_partitions(die_once, meta=TABLE[:0])
    close(lw.ols("y ~ x + g", frame, cov="HC3").bse, lw.ols("y ~ x + g", TABLE, cov="HC3").bse, 10)
    assert len(marker.read_text()) > 4
