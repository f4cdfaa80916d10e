"""Inputs that look like something else, each with the reading that is right."""

import pickle

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import close, notes, refused

import leastwise as lw
from leastwise.sources.cells.units import same_unit


@pytest.fixture
def table(random):
    return pd.DataFrame({"x": random.normal(50, 5, 40).round(1), "y": random.normal(size=40), "g": [1, 2] * 20})


@pytest.mark.parametrize(
    ("code", "rows"), [(-999.999, 2), (-1111, 2), (99999999999, 2), (-(2**31), 1), (9.96921e36, 1), (-1e30, 1)]
)
def test_a_code_for_a_gap_is_refused_and_its_advice_works(code, rows, table):
    want = lw.ols("y ~ x", table[rows:])
    table.loc[: rows - 1, "x"] = code
    with pytest.raises(lw.LeastwiseError, match="code for a missing value") as caught:
        lw.ols("y ~ x", table)
    advice = str(caught.value).split("pass ")[1].split(" to lw.read")[0]
    close(lw.ols("y ~ x", eval(f"lw.read(table, {advice})")).params, want.params)


def test_one_end_of_time_is_refused(table):
    days = [f"2024-01-{day % 28 + 1:02}" for day in range(39)]
    refused(lambda: lw.ols("y ~ day", table.assign(day=[*days, "9999-12-31"])), "9999-12-31")


def test_a_code_is_matched_under_a_decimal_comma(table, tmp_path):
    table.loc[:2, "x"] = -999.9
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    assert lw.ols("y ~ x", lw.read(tmp_path / "t.csv", missing=["-999,9"])).nobs == 37


def test_leftover_copies_in_a_folder_are_named_and_not_read(table, tmp_path):
    for name in ("a.parquet", "a.parquet.bak", "b.parquet.tmp"):
        table.to_parquet(tmp_path / name)
    with pytest.warns(lw.LeastwiseWarning, match="a.parquet.bak"):
        assert lw.ols("y ~ x", tmp_path).nobs == 40


@pytest.mark.parametrize("sign", ["t/_delta_log", "t/year=1/.hoodie_partition_metadata", "t/year=1/_spark_metadata"])
def test_a_link_into_a_versioned_table_is_refused(sign, table, tmp_path):
    for folder in ("t/year=1", sign):
        (tmp_path / folder).mkdir(parents=True)
    table.to_parquet(tmp_path / "t/year=1/a.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "t/year=1")
    refused(lambda: lw.ols("y ~ x", tmp_path / "link"), "deleted and replaced")


def test_a_projects_own_metadata_is_no_iceberg_table(table, tmp_path):
    for folder in ("data", "metadata"):
        (tmp_path / folder).mkdir()
    (tmp_path / "metadata/survey.metadata.json").write_text("{}")
    table.to_parquet(tmp_path / "data/a.parquet")
    assert lw.ols("y ~ x", tmp_path / "data").nobs == 40


def test_blank_value_labels_drop_nothing_and_unused_ones_are_not_pickled(table, tmp_path):
    for labels, path in (
        ({1: "one", 2: " "}, tmp_path / "a.sav"),
        ({1: "one", 2: "two", 3: "PRIVATE"}, tmp_path / "b.sav"),
    ):
        pyreadstat.write_sav(table, path, variable_value_labels={"g": labels})
        fit = lw.ols("y ~ C(g)", path)
        assert fit.nobs == 40 and b"PRIVATE" not in pickle.dumps(fit)


@pytest.mark.parametrize(
    "pair", [("US$", "NT$"), ("USD", "HK$"), ("mg", "Mg"), ("Mb", "MB"), ("cal", "Cal"), ("mM", "mm")]
)
def test_units_that_only_look_alike(pair):
    assert not same_unit(*pair) and same_unit("$", "NT$") and same_unit("KG", "kg")


@pytest.mark.parametrize("spelling", ["{}h 30m", "PT{}H", "R {}00"])
def test_amounts_in_words_never_become_a_factor(spelling, table):
    refused(lambda: lw.ols("y ~ t", table.assign(t=[spelling.format(at % 4 + 1) for at in range(40)])), "notation")


@pytest.mark.parametrize("seasons", [["2019/20", "2020/21"], ["2019/2020", "2020/2021"]])
def test_seasons_are_a_factor(seasons, table):
    assert len(lw.ols("y ~ season", table.assign(season=seasons * 20)).params) == 2


def test_a_few_western_signs_are_not_taken_for_chinese(table, tmp_path):
    table.assign(g=["5 °C", "9 µg"] * 20).to_csv(tmp_path / "t.csv", index=False, encoding="cp1252")
    fit = lw.ols("y ~ C(g)", tmp_path / "t.csv")
    assert fit.params.index[1] == "C(g)[T.9 µg]" and "cp1252" in notes(fit)


def test_one_value_in_two_files_is_one_level(table, tmp_path):
    instants = pd.Series(pd.to_datetime(["2024-01-01", "2024-01-02"] * 20, utc=True))
    large = np.array([10**16, 2 * 10**16] * 20)
    table.assign(t=instants, k=large).to_parquet(tmp_path / "a.parquet")
    table.assign(t=instants.dt.tz_convert("Asia/Tokyo"), k=1.0 * large).to_parquet(tmp_path / "b.parquet")
    assert len(lw.ols("y ~ C(t)", tmp_path).params) == len(lw.ols("y ~ C(k)", tmp_path).params) == 2
