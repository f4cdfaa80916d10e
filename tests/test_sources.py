"""The same table gives the same fit from every kind of source."""

import datetime
import decimal
import errno
import io
import os

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from conftest import ROOT
from support import close, notes, refused

import leastwise as lw

TABLE = pd.read_csv(ROOT / "examples/penguins.csv").iloc[::-1].reset_index(drop=True)
ARROW = pa.Table.from_pandas(TABLE).replace_schema_metadata()
FORMULA = "body_mass_g ~ flipper_length_mm + species + sex + C(year)"
WANT = lw.ols(FORMULA, TABLE, cov="HC3")


def written(name, write):
    def source(folder):
        write(folder / name)
        return folder / name

    return source


def two_files(folder):
    TABLE[:200].to_csv(folder / "a.csv", index=False)
    TABLE[200:].iloc[:, ::-1].to_parquet(folder / "b.parquet")
    return [folder / "a.csv", str(folder / "b.parquet")]


SOURCES = {
    "objects": lambda _: TABLE.astype(object),
    "nullable": lambda _: TABLE.convert_dtypes(),
    "arrow-backed": lambda _: TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "narrow": lambda _: TABLE.astype({"body_mass_g": "float32", "flipper_length_mm": "UInt8", "year": "int16"}),
    "categorical": lambda _: TABLE.astype(
        {"species": pd.CategoricalDtype(["Aardvark", "Adelie", "Chinstrap", "Gentoo"]), "year": "category"}
    ),
    "sparse": lambda _: TABLE.astype({"body_mass_g": "Sparse[float]"}),
    "decimals": lambda _: TABLE.assign(body_mass_g=[decimal.Decimal(value) for value in TABLE.body_mass_g]),
    "lists": lambda _: TABLE.to_dict("list"),
    "records": lambda _: TABLE.to_dict("records"),
    "arrays": lambda _: {name: TABLE[name].to_numpy() for name in TABLE},
    "series": lambda _: dict(TABLE.items()),
    "polars": lambda _: pl.from_arrow(ARROW),
    "polars categorical": lambda _: pl.from_arrow(ARROW).cast(
        {"species": pl.Categorical, "sex": pl.Enum(["female", "male"])}
    ),
    "polars lazy": lambda _: pl.from_arrow(ARROW).lazy(),
    "arrow": lambda _: pa.concat_tables([ARROW[:100], ARROW[100:]]),
    "arrow dictionary": lambda _: ARROW.set_column(0, "species", ARROW["species"].dictionary_encode()),
    "one-shot stream": lambda _: ARROW.to_reader(50),
    "duckdb": lambda _: duckdb.connect().from_arrow(ARROW),
    "csv": written("t.csv", TABLE.to_csv),
    "parquet": written("t.parquet", lambda path: TABLE.to_parquet(path, row_group_size=50)),
    "parquet folder": written("t", lambda path: TABLE.to_parquet(path, partition_cols=["year"])),
    "arrow file": written("t.arrow", TABLE.to_feather),
    "json lines": written("t.jsonl.gz", lambda path: TABLE.to_json(path, orient="records", lines=True)),
    "stata": written("t.dta", lambda path: TABLE.astype({"species": "category", "sex": "category"}).to_stata(path)),
    "spss": written("t.sav", lambda path: pyreadstat.write_sav(TABLE.astype({"year": str}).fillna({"sex": ""}), path)),
    "two files": two_files,
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("engine", ["plain", "pieces"], indirect=True)
def test_every_source_gives_the_same_fit(name, engine, tmp_path):
    fit = lw.ols(FORMULA, SOURCES[name](tmp_path), cov="HC3")
    assert fit.params.index.equals(WANT.params.index)
    close([*fit.params, *fit.bse], [*WANT.params, *WANT.bse], 10)
    close(fit.cross_validate("island").rmse, WANT.cross_validate("island").rmse, 10)
    close(
        np.sort(fit.predict(SOURCES[name](tmp_path) if name != "parquet folder" else TABLE)),
        np.sort(WANT.predict(TABLE)),
        10,
    )


def test_declared_orders_are_kept(tmp_path):
    order = ["Gentoo", "Adelie", "Chinstrap"]
    frame = TABLE.astype({"species": pd.CategoricalDtype(order)})
    frame.to_parquet(tmp_path / "t.parquet")
    codes = TABLE.assign(species=frame.species.cat.codes.astype(float)).dropna()
    pyreadstat.write_sav(codes, tmp_path / "t.sav", variable_value_labels={"species": dict(enumerate(order))})
    for data in (
        frame,
        tmp_path / "t.parquet",
        tmp_path / "t.sav",
        pl.from_arrow(ARROW).cast({"species": pl.Enum(order)}),
    ):
        assert list(lw.ols("body_mass_g ~ species", data).params.index[1:]) == [
            "species[T.Adelie]",
            "species[T.Chinstrap]",
        ]


def test_every_kind_of_date_counts_in_days():
    days, y = pd.date_range("2024-02-27", periods=6), [1.0, 3, 4, 7, 9, 10]
    want = lw.ols("y ~ t", {"t": np.arange(6) + (datetime.date(2024, 2, 27) - datetime.date(1970, 1, 1)).days, "y": y})
    for t in (
        days,
        days.tz_localize("UTC"),
        days.as_unit("s"),
        days.to_period("D"),
        list(days.date),
        days.to_numpy("M8[D]"),
    ):
        fit = lw.ols("y ~ t", pd.DataFrame({"t": t, "y": y}))
        close(fit.params, want.params, 12)
        assert "days" in notes(fit)


def test_new_levels_match_however_they_are_typed():
    fit = lw.ols(
        "y ~ C(k) + flag", {"k": [1.0, 2, 2, 1, 2, None], "flag": [True, False, True] * 2, "y": [1, 2, 4, 3, 7, 0]}
    )
    assert list(fit.params.index) == ["Intercept", "C(k)[T.2.0]", "flag[T.True]"]
    close(fit.predict({"k": [2], "flag": ["TRUE"]}), [fit.params.sum()], 12)


def test_json_lines_name_the_faulty_line(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"y": 1, "x": 2, "z": []}\n\n{"y": 2, "x": "lost", "z": 1}\n{"y": 5, "x": 3}\n')
    refused(lambda: lw.ols("y ~ x", tmp_path / "t.jsonl"), "'lost'", "line 3")
    (tmp_path / "t.jsonl").write_text('{"y": 1, "x": 2}\n{"y": 2, "x"')
    refused(lambda: lw.ols("y ~ x", tmp_path / "t.jsonl"), "line 2")


def test_a_file_that_changes_between_passes_is_an_error(tmp_path, in_small_pieces):
    TABLE.to_parquet(path := tmp_path / "t.parquet")
    fit = lw.ols(FORMULA, path)
    TABLE[:300].to_parquet(path)
    refused(lambda: fit.resid, "changed")
    path.write_bytes(path.read_bytes()[:-100])
    refused(lambda: lw.ols(FORMULA, path), "cut off")


def test_a_full_disk_is_a_clear_error(in_small_pieces, monkeypatch):
    class Full(io.BytesIO):
        def writelines(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: Full())
    refused(lambda: lw.ols(FORMULA, "examples/penguins.csv"), "No space left", "TMPDIR")
