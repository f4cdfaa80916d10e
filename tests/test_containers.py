"""Folders, workbooks and streams give all that they hold, or say what they do not."""

import datetime
import io
import zipfile

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import close, notes, refused

import leastwise as lw

FRAME = pd.DataFrame({"x": np.arange(30.0), "y": np.arange(30.0) ** 2 % 17})
WANT = lw.ols("y ~ x", FRAME)


def test_a_folder_gives_every_data_file_once_and_names_the_rest(tmp_path):
    for name in ("t/地=a", "t/_k=b", "t/_temporary", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    names = ["t/000000_0", "t/地=a/p.parquet.gzip", "t/_k=b/p.snappy", "elsewhere/p.parquet", "t/p.PQ"]
    for number, name in enumerate(names):
        FRAME[number::5].to_parquet(tmp_path / name)
    FRAME.to_parquet(tmp_path / "t/_temporary/p.parquet")
    for name, content in (("_SUCCESS", ""), (".p.parquet.crc", "crc"), ("empty", "")):
        (tmp_path / "t" / name).write_text(content)
    (tmp_path / "t/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "t/loop").symlink_to(tmp_path / "t")
    fit = lw.ols("y ~ x", tmp_path / "t")
    close(fit.params, WANT.params, 12)
    assert fit.nobs == 30 and not fit.notes
    FRAME.to_csv(tmp_path / "t/more.csv")
    FRAME.to_parquet(tmp_path / "t/_old.parquet")
    (tmp_path / "t/latest").symlink_to(tmp_path / "t/p.PQ")
    with pytest.warns(lw.LeastwiseWarning, match="'_old.parquet', 'latest' and 'more.csv'"):
        assert lw.ols("y ~ x", tmp_path / "t").nobs == 30
    (tmp_path / "t/gone").symlink_to(tmp_path / "nowhere")
    refused(lambda: lw.ols("y ~ x", tmp_path / "t"), "gone")


@pytest.mark.parametrize(
    ("sign", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")]
)
def test_a_versioned_table_is_refused_from_above_and_within(sign, kind, tmp_path):
    for name in (sign, "data/k=1/p.parquet"):
        (tmp_path / "t" / name).parent.mkdir(parents=True)
        FRAME.to_parquet(tmp_path / "t" / name)
    for folder in ("", "t", "t/data", "t/data/k=1"):
        refused(lambda: lw.ols("y ~ x", tmp_path / folder), kind, "Arrow stream")  # noqa: B023


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    pq.write_table(pa.table(FRAME), path := tmp_path / "t.parquet", compression=None, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(np.float64(7).tobytes(), np.float64(77).tobytes(), 1))
    refused(lambda: lw.ols("y ~ x", path), "damaged")


def test_sparks_timestamps_reach_past_2262(tmp_path):
    days = np.datetime64("2250-01-01", "s") + (400 * np.arange(30)).astype("m8[D]")
    pq.write_table(pa.table({"y": FRAME.y, "t": days}), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    close(lw.ols("y ~ t", tmp_path / "t.parquet").params["t"], WANT.params["x"] / 400, 11)


def book(rows, path, **formats):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell, number_format in formats.items():
        workbook.active[cell].number_format = number_format
    workbook.save(path / "b.xlsx")
    return path / "b.xlsx"


ROWS = [["x", "y"], *FRAME.to_numpy().tolist()]


def test_a_workbooks_last_row_is_typed_with_the_others(tmp_path):
    rows = [["dose", "y"], *([[0.5, 1, 2][at % 3], y] for at, y in enumerate(FRAME.y))]
    assert list(lw.ols("y ~ C(dose)", book(rows, tmp_path)).params.index[1:]) == ["C(dose)[T.1.0]", "C(dose)[T.2.0]"]
    for rows in ([*ROWS, [False, 1]], [*ROWS[:5], [True, 1], *ROWS[5:]]):
        refused(lambda: lw.ols("y ~ x", book(rows, tmp_path)), "holds numbers, but also")  # noqa: B023
    flags = [["x", "y"], *([at % 3 > 0, y > 5] for at, y in enumerate(FRAME.y))]
    want = lw.ols("y ~ x", pd.DataFrame(flags[1:], columns=flags[0]))
    pd.testing.assert_series_equal(lw.ols("y ~ x", book(flags, tmp_path)).params, want.params)


def test_a_workbooks_elapsed_times_are_days(tmp_path):
    spans = [datetime.time(at) if at < 10 else datetime.timedelta(hours=at) for at in range(30)]
    as_in_ods = [f"PT{at}H00M00S" if at > 23 else datetime.time(at) for at in range(30)]
    for cells in (spans, as_in_ods):
        close(lw.ols("y ~ x", book([ROWS[0], *zip(cells, FRAME.y)], tmp_path)).params["x"], WANT.params["x"] * 24, 11)


def test_only_filled_cells_count_towards_a_sheets_size(tmp_path):
    close(lw.ols("y ~ x", book(ROWS, tmp_path, ZZ1000000="0.00")).params, WANT.params, 12)
    path = rewritten(
        book(ROWS, tmp_path), b"</sheetData>", b'<row r="999999"><c r="ZZ999999"><v>1</v></c></row></sheetData>'
    )
    refused(lambda: lw.ols("y ~ x", path), "spans", "limit")


def rewritten(path, old, new):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as before, zipfile.ZipFile(path, "w") as after:
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return path


def test_a_formula_with_no_stored_value_is_named(tmp_path):
    rows = [["x", "y", "z"], *([x, y, f"=A{at + 2}*2"] for at, (x, y) in enumerate(ROWS[1:]))]
    path = book([*rows, ["Total", "=SUM(B2:B31)"]], tmp_path)
    close(lw.ols("y ~ x", path).params, WANT.params, 12)
    for term in ("z", "C(z)"):
        refused(lambda: lw.ols(f"y ~ {term}", path), "formula with no stored value", "line 2")  # noqa: B023
    for empty in (b"<v />", b"<v></v>"):  # As XlsxWriter leaves them.
        rewritten(path, empty, b"<v>0</v>")
    refused(lambda: lw.ols("y ~ z", path), "formula with no stored value")
    rewritten(path, b"A2*2</f><v>0<", b"A2*2</f><v>5<")  # Its writer can be given a value for some.
    refused(lambda: lw.ols("y ~ z", path), "formula with no stored value")
    rewritten(path, b'fullCalcOnLoad="1"', b"")  # Then they were computed, and the zeros are real.
    assert lw.ols("y ~ z", lw.read(path, totals=True)).nobs == 30


def test_an_open_documents_merged_cells_and_formulas(tmp_path):
    frame = FRAME.assign(g=np.repeat(["a", "b", "c"], 10))
    frame.set_index(["g", "x"]).to_excel(path := tmp_path / "b.ods", engine="odf", merge_cells=True)
    fit = lw.ols("y ~ x + g", path)
    close(fit.params, lw.ols("y ~ x + g", frame).params, 12)
    assert "Merged cells" in notes(fit)
    rewritten(
        path,
        b"</table:table>",
        b'<table:table-row><table:table-cell table:formula="of:=1"/></table:table-row></table:table>',
    )
    refused(lambda: lw.ols("y ~ x + g", path), "formula with no stored value", "line 32")


def test_errors_inside_a_query_are_refusals():
    def fail(_):
        raise KeyError("lost")

    lazy, connection = pl.LazyFrame(FRAME.to_dict("list")), duckdb.connect()
    closed = connection.sql("select 1 as x, 2 as y")
    connection.close()
    for data in (
        lazy.with_columns(x=pl.col("nowhere")),
        lazy.with_columns(pl.col("x").map_batches(fail, pl.Float64)),
        lazy.with_columns(pl.lit("a").cast(pl.Int64).alias("x")),
        pl.scan_csv("nowhere.csv"),
        duckdb.connect().sql("select ('a' || range)::int as x, range as y from range(5)"),
        closed,
    ):
        refused(lambda: lw.ols("y ~ x", data), "ould not")  # noqa: B023


def test_wide_integers_in_a_lazy_frame():
    lazy = pl.LazyFrame(FRAME.to_dict("list")).cast({"x": pl.Int128})
    close(lw.ols("y ~ x", lazy).params, WANT.params, 12)
