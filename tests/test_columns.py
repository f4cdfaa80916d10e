"""What a column holds is one decision, and what cannot be read never becomes a factor or a number by accident."""

import datetime
import subprocess
import sys
import unicodedata
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from support import close, notes, refused

import leastwise as lw

Y = np.arange(24.0) ** 2 % 13
DOSE = np.tile([1, 2, 10], 8)
WHOLE = lw.ols("y ~ C(k)", {"y": Y, "k": DOSE})


def halves(first, second):
    return [pa.table({"y": Y[:12], "k": first}), pa.table({"y": Y[12:], "k": second})]


def as_files(tables, folder):
    for number, table in enumerate(tables):
        pq.write_table(table, folder / f"{number}.parquet")
    return folder


def decimals(values, scale):
    return pa.array(map(Decimal, values.tolist()), pa.decimal128(9, scale))


@pytest.mark.parametrize(
    "tables",
    [
        halves(DOSE[:12], DOSE[12:] * 1.0),
        halves(DOSE[:12].astype("f4"), DOSE[12:].astype("i1")),
        halves(decimals(DOSE[:12], 1), decimals(DOSE[12:], 3)),
        halves(DOSE[:12].astype(str), DOSE[12:] * 1.0),
        halves(DOSE[:12].astype(str), (DOSE[12:] * 1.0).astype(str)),
    ],
)
def test_one_number_is_one_level_in_every_piece(tables, tmp_path):
    partitions = dd.from_map(pa.Table.to_pandas, tables, meta=tables[0].to_pandas()[:0], enforce_metadata=False)
    for data in (as_files(tables, tmp_path), partitions):
        fit = lw.ols("y ~ C(k)", data)
        close(fit.params, WHOLE.params, 12)
        close(fit.predict({"k": [2, 10.0]}), WHOLE.predict({"k": [2, 10]}), 12)
        close(lw.ols("y ~ 1", data, cluster="k").bse, lw.ols("y ~ 1", {"y": Y, "k": DOSE}, cluster="k").bse, 12)


def test_flags_saved_as_booleans_and_as_numbers_are_two_levels(tmp_path):
    assert len(lw.ols("y ~ C(k)", as_files(halves(DOSE[:12] > 1, 1 * (DOSE[12:] > 1)), tmp_path)).params) == 2


@pytest.mark.parametrize(
    "labels", [["1.1", "1.9", "1.10"], ["7", "07", "007"], ["20", "2E1", "3"], ["250.0", "250.00", "V1"]]
)
def test_codes_that_only_equal_the_same_number_stay_apart(labels):
    assert len(lw.ols("y ~ C(k)", {"y": Y, "k": labels * 8}).params) == 3


def test_categories_in_one_piece_and_numbers_in_another_are_refused(tmp_path):
    pd.DataFrame({"y": Y, "k": pd.Categorical(list("ab") * 12)}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"y": Y, "k": DOSE}).to_parquet(tmp_path / "b.parquet")
    refused(lambda: lw.ols("y ~ k", tmp_path), "categories in another", "C(k)")


def test_false_among_numbers_is_not_zero():
    refused(lambda: lw.ols("y ~ k", {"y": Y, "k": [*Y[1:] / 2, False]}), "'False'")


def test_levels_that_differ_in_width_are_one_and_keep_their_spelling():
    for column in (list, pd.Categorical):
        fit = lw.ols("y ~ k", {"y": Y, "k": column(["Ａ１", "A1", "ｶﾞｽ", "ガス", "男（大）", "男（大）"] * 4)})
        assert len(fit.params) == 3 and "k[T.男（大）]" in fit.params
        close(fit.predict({"k": ["Ａ1", "ｶﾞｽ", "男(大)"]}), fit.fittedvalues[[0, 2, 4]], 12)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_names_match_however_their_accents_are_composed(frame):
    for stored, typed in (("NFC", "NFD"), ("NFD", "NFC")):
        data = frame({"y": Y, unicodedata.normalize(stored, "café"): DOSE})
        close(lw.ols(f"y ~ C({unicodedata.normalize(typed, 'café')})", data).params, WHOLE.params, 12)


@pytest.mark.parametrize(
    "spelling",
    [
        *(
            "113/01/0{}",
            "2024/1/{} 下午 03:00",
            "令和6年1月{}日",
            "R6.1.{}",
            "2024. 1. {}.",
            "2024年{}月",
            "{} März 2024",
        ),
        *(
            "{} de marzo de 2024",
            "Jan-2{}",
            "0{}/2024",
            "2024Q{}",
            "2024-W0{}",
            "{}:30",
            "下午 0{}:00",
            "20240105T0{}00",
        ),
        *("▲110{}", "△{}.5", "110{}-", "{}.2万", "{}K", "Rs {}00", "{} 1/2", "{}.1 ± 0.2", "{}.5*", "{}.2×10^3"),
    ],
)
def test_figures_that_cannot_be_read_are_no_factor_unasked(spelling):
    data = {"y": Y, "k": [spelling.format(at % 3 + 1) for at in range(24)]}
    refused(lambda: lw.ols("y ~ k", data), spelling.format(1), "C(k)")
    assert len(lw.ols("y ~ C(k)", data).params) == 3
    data["k"][:8] = map(str, range(8))
    refused(lambda: lw.ols("y ~ k", data), "C(k)")


@pytest.mark.parametrize(
    "levels",
    [
        ["<18", "18-64", "65+"],
        ["1A", "1B", "2A"],
        ["Q1", "Q2", "Q3"],
        ["18 bis 24", "25 bis 34", "35 bis 44"],
        ["$10-$20", "$20-$30", "$30+"],
        ["9:00-12:00", "12:00-15:00", "15:00-18:00"],
        ["E11.9", "I10", "J45.0"],
        ["1st", "2nd", "3rd"],
        ["(0, 5]", "(5, 10]", "(10, 15]"],
        ["1.0.2", "1.1.0", "2.0.0"],
    ],
)
def test_bands_and_codes_are_factors(levels):
    assert len(lw.ols("y ~ k", {"y": Y, "k": levels * 8}).params) == 3


SECONDS = np.arange(24) * 7_201
BY_DAY = lw.ols("y ~ t", {"y": Y, "t": SECONDS / 86_400})


def as_spss(folder):
    pyreadstat.write_sav(pd.DataFrame({"y": Y, "t": SECONDS * 1.0}), folder / "t.sav", variable_format={"t": "TIME10"})
    return folder / "t.sav"


def as_csv(folder):
    pd.DataFrame({"y": Y, "t": pd.to_timedelta(SECONDS, "s")}).to_csv(folder / "t.csv")
    return folder / "t.csv"


@pytest.mark.parametrize(
    "source",
    [
        lambda _: {"y": Y, "t": SECONDS.astype("m8[s]")},
        lambda _: {"y": Y, "t": [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in SECONDS]},
        lambda _: duckdb.connect().from_arrow(pa.table({"y": Y, "s": SECONDS})).select("y, to_seconds(s) as t"),
        as_spss,
        as_csv,
    ],
)
def test_elapsed_times_are_days(source, tmp_path):
    fit = lw.ols("y ~ t", source(tmp_path))
    close(fit.params, BY_DAY.params, 11)
    close(fit.predict({"t": [datetime.timedelta(hours=12), datetime.time(12)]}), BY_DAY.predict({"t": [0.5] * 2}), 11)
    assert "elapsed" in notes(fit) and "extra day of t" in fit.explain()


def test_short_times_are_worded_in_their_own_steps_and_months_are_refused():
    assert "extra minute of t" in lw.ols("y ~ t", {"y": Y, "t": [datetime.time(0, at) for at in range(24)]}).explain()
    months = duckdb.connect().sql("select range as y, to_months(range::int) as t from range(5)")
    refused(lambda: lw.ols("y ~ t", months), "months", "date_diff")


def test_a_period_is_a_date_from_any_source(tmp_path, in_small_pieces):
    frame = pd.DataFrame({"y": Y, "t": pd.period_range("2020Q1", periods=24, freq="Q")})
    want = lw.ols("y ~ t", frame.assign(t=frame.t.dt.to_timestamp())).params
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_feather(tmp_path / "t.arrow")
    files = [tmp_path / "t.parquet", tmp_path / "t.arrow"]
    for data in (frame.astype(object), frame.to_dict("list"), pa.table(frame), dd.from_pandas(frame, 2), *files):
        close(lw.ols("y ~ t", data).params, want, 12)
    for path in files:  # Where pandas has not been imported.
        script = f"import leastwise as lw; print(lw.ols('y ~ t', {str(path)!r}).params['t'])"
        close(float(subprocess.check_output([sys.executable, "-c", script])), want["t"], 12)


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamp_ns", "timestamptz"])
@pytest.mark.parametrize("term", ["t", "C(t)"])
def test_an_infinite_date_is_refused(kind, term):
    days = "(values (1, '2024-01-01'), (3, '2024-01-05'), (4, '2024-01-01'), (2, '-infinity')) v(y, day)"
    refused(lambda: lw.ols(f"y ~ {term}", duckdb.connect().sql(f"select y, day::{kind} t from {days}")), "infinite")


def test_times_with_and_without_a_zone_do_not_mix(tmp_path):
    local = pd.date_range("2024-01-01", periods=24, freq="h")
    zoned = local.tz_localize("Asia/Taipei")
    fit = lw.ols("y ~ t", {"y": Y, "t": zoned})
    fit.save(tmp_path / "m.json")
    for model in (fit, lw.load(tmp_path / "m.json")):
        for same in (zoned[:1].tz_convert("UTC"), "2024-01-01 00:00+08:00", [zoned[0].to_pydatetime()]):
            close(model.predict({"t": same}), fit.fittedvalues[:1], 9)
        for bare in (local[:1], "2024-01-01 00:00", datetime.date(2024, 1, 1)):
            refused(lambda: model.predict({"t": bare}), "zone")  # noqa: B023
    refused(lambda: fit.effects(at={"t": "2024-01-01"}), "zone")
    refused(lambda: lw.ols("y ~ t", {"y": Y, "t": local}).predict({"t": zoned}), "zone")
    refused(lambda: lw.ols("y ~ t", {"y": Y, "t": [*local[1:].to_pydatetime(), zoned[0].to_pydatetime()]}), "mixes")


@pytest.mark.parametrize(("write", "name"), [(pyreadstat.write_sav, "t.sav"), (pyreadstat.write_dta, "t.dta")])
def test_value_labels(write, name, tmp_path):
    labels = {"some": {1: "none", 10: "refused"}, "every": {1: "low", 2: "mid", 10: "high"}}
    write(pd.DataFrame({"y": Y, "some": DOSE, "every": DOSE}), path := tmp_path / name, variable_value_labels=labels)
    line = lw.ols("y ~ k", {"y": Y, "k": DOSE})
    for term in ("some", "I(every)"):
        close(lw.ols(f"y ~ {term}", path).params, line.params, 12)
    assert "10 is 'refused'" in notes(lw.ols("y ~ some", path))
    assert list(lw.ols("y ~ every", path).params.index[1:]) == ["every[T.mid]", "every[T.high]"]
    assert list(lw.ols("y ~ C(some)", path).params.index[1:]) == ["C(some)[T.2]", "C(some)[T.refused]"]
    close(lw.ols("every ~ y", path).params, lw.ols("k ~ y", {"y": Y, "k": DOSE}).params, 12)
    for gap in ("refused", 10):
        assert lw.ols("y ~ some", lw.read(path, missing={"some": [gap]})).nobs == 16
    both = lw.ols("y ~ C(every) + I(every):some", path)
    close(both.means("every").estimate, lw.ols("y ~ C(k) + k:j", {"y": Y, "k": DOSE, "j": DOSE}).means("k").estimate)


@pytest.mark.parametrize(
    ("code", "dtype"), [(-999, int), (9999, float), (-99, int), (999.9, "f4"), (-9, int), (-32768, "i2")]
)
def test_a_code_for_a_gap_is_refused_with_both_ways_out(code, dtype, engine):
    frame = pd.DataFrame({"y": Y, "x": np.array([*range(18, 84, 3), code, code], dtype)})
    for formula in ("y ~ x", "x ~ y"):
        refused(lambda: lw.ols(formula, frame), f"{{'x': [{code}]}}", "{'x': []}", "2 rows")  # noqa: B023
    refused(lambda: lw.correlate(frame), str(code))
    fit = lw.ols("y ~ x", frame[:22])
    close(lw.ols("y ~ x", lw.read(frame, missing={"x": [code]})).params, fit.params, 12)
    assert lw.ols("y ~ x", lw.read(frame, missing={"x": []})).nobs == 24
    assert len(lw.ols("y ~ C(x)", lw.read(frame.assign(x=[1, 2] * 11 + [code] * 2), missing=[code])).params) == 2
    refused(lambda: fit.predict(frame), str(code))
    assert fit.predict(lw.read(frame, missing=[code])).isna().sum() == 2


@pytest.mark.parametrize(
    "x", [[*range(400, 990, 27), 999, 999], [*range(23), 999], [92, 95, 99] * 8, [*range(-90, 20, 5), -99, -99]]
)
def test_a_code_among_its_neighbours_or_alone_is_a_value(x):
    assert lw.ols("y ~ x", {"y": Y, "x": x}).nobs == 24


def test_a_date_that_stands_for_a_gap_is_refused():
    data = {"y": Y, "t": [datetime.date(2024, 1, day) for day in range(1, 23)] + [datetime.date.max] * 2}
    refused(lambda: lw.ols("y ~ t", data), "'9999-12-31'")
    assert lw.ols("y ~ t", lw.read(data, missing={"t": ["9999-12-31"]})).nobs == 22
