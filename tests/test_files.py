"""Files as people save them give the clean file's result, or a message with the cause and the place."""

import bz2
import csv
import datetime
import gzip
import io
import itertools
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from conftest import ROOT
from hypothesis import assume, given
from hypothesis import strategies as st
from support import close, notes, refused

import leastwise as lw
from leastwise.sources.cells.dates import read_dates
from leastwise.sources.cells.evidence import looks
from leastwise.sources.cells.numerals import MISSING_NUMBERS, read_numbers
from leastwise.sources.cells.spelling import TYPED

TABLE = pd.read_csv(ROOT / "examples/penguins.csv").dropna().iloc[::3].reset_index(drop=True)
TABLE = TABLE[["species", "bill_length_mm", "body_mass_g", "island"]].astype({"body_mass_g": int})
FORMULA = "body_mass_g ~ bill_length_mm + species"
CLEAN = TABLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()
WANT = lw.ols(FORMULA, TABLE)
TOTALS = f"{TABLE.bill_length_mm.sum():.1f},{TABLE.body_mass_g.sum()}"


@pytest.fixture(params=["whole", "in pieces"])
def saved(request, tmp_path):
    if request.param == "in pieces":
        request.getfixturevalue("in_small_pieces")

    def save(content, name="p[1].csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def text(*lines):
    return "\n".join(lines) + "\n"


def spelled(column, spell, **options):
    return TABLE.assign(**{column: TABLE[column].map(spell)}).to_csv(index=False, **options)


def with_cell(column, value, line=60):
    lines = [HEADER, *LINES]
    cells = lines[line - 1].split(",")
    cells[list(TABLE).index(column)] = value
    return text(*lines[: line - 1], ",".join(cells), *lines[line:])


def as_r_writes(delimiter):
    named = TABLE.rename(index=lambda row: str(row + 1))
    return named.to_csv(sep=delimiter, quoting=csv.QUOTE_NONNUMERIC, index_label=False)


SAME = {
    "windows": (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), ""),
    "old mac": (CLEAN.replace("\n", "\r"), ""),
    "no last newline": (CLEAN.strip(), ""),
    "gzip": (gzip.compress(CLEAN.encode()), ""),
    "utf-16 tabs": (CLEAN.replace(",", "\t").encode("utf-16"), "utf-16"),
    "cp1252": (CLEAN.replace("Dream", "Rêve").encode("cp1252"), "cp1252"),
    "bars": (CLEAN.replace(",", "|"), "bars"),
    "lined up": (TABLE.to_string(index=False), "spaces"),
    "decimal comma": (TABLE.to_csv(index=False, sep=";", decimal=","), "decimal comma"),
    "quoted decimal comma": (TABLE.to_csv(index=False, decimal=","), "decimal comma"),
    "all quoted": (TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL), ""),
    "quoted after spaces": (TABLE.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).replace(",", ", "), ""),
    "line breaks in quotes": (spelled("island", lambda name: f'{name},\n"far"\n' * 3), ""),
    "inch marks and breaks": (
        spelled("island", lambda name: "X" if name == "Dream" else "a\nb").replace("X", '5"'),
        "",
    ),
    "thousands": (spelled("body_mass_g", "{:,}".format), ""),
    "thousands by points": (spelled("body_mass_g", lambda v: f"{v:,}".replace(",", "."), sep=";", decimal=","), ""),
    "thousands by spaces": (spelled("body_mass_g", lambda v: f"{v:,}".replace(",", "\u202f")), ""),
    "currency": (spelled("body_mass_g", "${:,.2f}".format), ""),
    "percent": (spelled("bill_length_mm", lambda v: f"{v * 100:.0f}%"), "fractions"),
    "padded": (CLEAN.replace(",", "  ,  "), ""),
    "header in words": (CLEAN.replace("body_mass_g", " Body Mass  G"), ""),
    "titles": (text("Penguins, by body_mass_g", "sep=,", ",,,", "", CLEAN), "above the header"),
    "units": (text(HEADER, ",(mm),g,", *LINES), "units"),
    "blank lines": (text(HEADER, "", *LINES[:50], "", "  ", *LINES[50:], ",,,", ""), ""),
    "footnotes": (text(CLEAN, "Source: Gorman, Williams, Fraser", "* weighed wet"), "2 footnotes"),
    "footnote without a gap": (text(HEADER, *LINES, "Collected at Palmer Station,,,"), "footnote"),
    "totals": (text(HEADER, *LINES, f"Total,{TOTALS},"), "totals"),
    "totals and a footnote": (text(HEADER, *LINES, "", f",{TOTALS},", "", "Draft"), "totals"),
    "trailing delimiters": (text(HEADER, *(f"{line}," for line in LINES)), ""),
    "bzip2 at its fastest": (bz2.compress(CLEAN.encode(), 1), ""),
    "R's write.table": (as_r_writes(" "), "spaces"),
    "R's write.table with tabs": (as_r_writes("\t"), "start with their names"),
    "commented header": (text("# body_mass_g against bill_length_mm, by species", f"# {CLEAN}"), "above the header"),
    "mark against the header": (f"#{CLEAN}", ""),
    "commented header, lined up": (text("% Penguins", f"% {TABLE.to_string(index=False)}"), "spaces"),
    "long preamble": (text(*["# species, bill_length_mm and body_mass_g"] * 300, CLEAN), "300 lines"),
    "comments among the rows": (
        text(HEADER, "# first", *LINES[:50], "# a, b, c, d", "#next", *LINES[50:], "# end"),
        "2 lines of comments",
    ),
    "title in passing": (text("body_mass_g by species and bill_length_mm here", TABLE.to_string(index=False)), "above"),
    "markdown": (
        text(*(f"| {line.replace(',', ' | ')} |" for line in [HEADER, ":--,---:,---,---", *LINES])),
        "bars",
    ),
    "ruled all round": (
        text("=" * 30, HEADER, "-" * 30, *LINES[:50], "---,---,---,---", *LINES[50:], "─" * 30, "(111 rows)"),
        "1 footnote",
    ),
    "tabs and spaces": (text(*(line.replace(",", "  \t"[at % 3 :]) for at, line in enumerate([HEADER, *LINES]))), ""),
    "tabs and spaces in turn": (
        text(*(line.replace(",", "\t "[at % 2]) for at, line in enumerate([HEADER, *LINES]))),
        "spaces",
    ),
    "commas between tabs": (CLEAN.replace(",", "\t").replace("island", "a,b,c").replace("Dream", "d,e,f"), ""),
    "a long cell first": (with_cell("island", '"' + "so far, and; so | long " * 3000 + '"', 2), ""),
    "a long bare cell first": (with_cell("island", "so far and so long " * 3000, 2), ""),
    "a cell of many lines first": (with_cell("island", '"' + "a b c d\n" * 500 + '"', 2), ""),
    "survey questions": (text(HEADER, "Which kind?,How long is the bill?,Mass in grams,Where", *LINES), "header"),
    "Qualtrics": (
        text(HEADER, "Kind,Bill,Mass,Place", ",".join(['"{""ImportId"":""QID""}"'] * 4), *LINES),
        "Line 3",
    ),
    "SurveyMonkey": (text(HEADER, "Response,Open-Ended Response,Open-Ended Response,Response", *LINES), "header"),
    "units with a power": (text(HEADER, ",10^-3 m,×10³ mg,", *LINES), "units"),
    **{
        f"footnote {remark}": (text(HEADER, *LINES, remark), "1 footnote")
        for remark in (
            "本表数值均为虚构",
            "資料來源：某某,,,",
            "※速報値",
            "자료:통계청",
            "Данные за 2009 год",
            "ข้อมูลเบื้องต้น",
        )
    },
    "full-width digits": (spelled("bill_length_mm", lambda v: "".join(chr(ord(c) + 0xFEE0) for c in str(v))), ""),
    "Arabic digits": (spelled("body_mass_g", lambda v: "".join(chr(ord(c) + 0x630) for c in str(v))), ""),
    "full-width level": (with_cell("species", "Ｇｅｎｔｏｏ"), "one level"),
    "dirt elsewhere": (with_cell("island", "#REF! \x01"), ""),
    "padded level": (with_cell("species", "Gentoo\u00a0"), ""),
}


@pytest.mark.parametrize("name", SAME)
def test_an_awkward_file_gives_the_clean_result(name, saved):
    fit = lw.ols(FORMULA, saved(SAME[name][0]))
    assert fit.nobs == len(TABLE) and fit.params.index.equals(WANT.params.index)
    close(fit.params, WANT.params, 11)
    assert SAME[name][1] in notes(fit)


REFUSED = {
    "stray word": (with_cell("bill_length_mm", "n.d."), ["bill_length_mm", "line 60", "'n.d.'", "missing=", "C("]),
    "stray word first": (with_cell("bill_length_mm", "unknown", 2), ["line 2", "'unknown'"]),
    "stray word last": (with_cell("body_mass_g", "#DIV/0!", len(LINES) + 1), [f"line {len(LINES) + 1}"]),
    "stray after breaks": (
        with_cell("bill_length_mm", "?").replace("Torgersen", '"a\nb"', 1).replace("\n", "\n\n", 1),
        ["line 62"],
    ),
    "infinite": (with_cell("bill_length_mm", "inf"), ["infinite", "line 60"]),
    "mixed marks": (with_cell("bill_length_mm", '"45,5"'), ["decimal", "line 60"]),
    "mixed percent": (with_cell("bill_length_mm", "45%"), ["percent", "line 60"]),
    "case": (with_cell("species", "gentoo"), ["lower(species)", "C(species)"]),
    "long row": (with_cell("island", "a,b"), ["line 60", "5 cells"]),
    "a cell too many in every row": (TABLE.to_csv(index_label=False), ["line 2", "5 cells", "name of its own"]),
    "a decimal comma too many": (
        '"species","bill_length_mm","body_mass_g"\n"a",1,3,7\n"b",2,4,1\n"c",3,6,2\n',
        ["4 cells"],
    ),
    "short row": (text(HEADER, *LINES[:58], "Gentoo,1,2", *LINES[58:]), ["line 60", "3 cells"]),
    "cut off": (CLEAN[:-13], [f"line {len(LINES) + 1}", "cut off"]),
    "cut off in the first cell": (CLEAN + "Chinst", ["cut off"]),
    "cut-off gzip": (gzip.compress(CLEAN.encode())[:-40], ["cut off"]),
    "open quote": (with_cell("island", '"Biscoe'), ["quote", "line 60"]),
    "open quote at the end": (with_cell("island", '"Biscoe', len(LINES) + 1), ["quote"]),
    "two open quotes": (with_cell("island", '"Biscoe').replace("Torgersen", '"Torgersen', 1), ["quote", "line 2"]),
    "duplicate header": (CLEAN.replace("island", "species"), ["duplicated", "columns 1"]),
    "no such column": (text("Title", CLEAN.replace("bill_length_mm", "bill_len")), ["Did you mean 'bill_len'"]),
    "a row or a comment": (text("# Penguins", with_cell("species", "#Gentoo")), ["line 61", "like a comment"]),
    "a second header": (text(HEADER, "Art,Schnabel,Masse,Insel", *LINES), ["line 2", "start="]),
    "error among levels": (with_cell("species", "#REF!"), ["'#REF!'", "line 60", "missing="]),
    "totals that are not": (text(HEADER, *LINES, "Total,44.1,4200,"), ["'Total'", "totals=True"]),
    "not found in another encoding": (CLEAN.replace("species", "espèce").encode("cp1252"), ["encoding="]),
    "header only": (HEADER, ["no rows"]),
    "empty": ("", ["nothing"]),
    "binary": (bytes(range(256)) * 9, ["p[1].csv"]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_faulty_file_is_refused_with_its_place(name, saved):
    refused(lambda: lw.ols(FORMULA, saved(REFUSED[name][0])), *REFUSED[name][1])


@pytest.mark.parametrize("word", ["", "NA", "n/a", "#N/A", "NaN", "Null", "none", ".", " - "])
def test_missing_numbers(word, saved):
    close(lw.ols(FORMULA, saved(with_cell("bill_length_mm", word))).params, lw.ols(FORMULA, TABLE.drop(58)).params, 11)


def test_missing_text_and_the_option_that_replaces_the_list(saved):
    assert "species[T.None]" in lw.ols(FORMULA, saved(with_cell("species", "None"))).params
    path = saved(with_cell("species", "NA"))
    with pytest.warns(lw.LeastwiseWarning, match="'NA'"):
        assert lw.ols(FORMULA, path).nobs == len(TABLE) - 1
    assert "species[T.NA]" in lw.ols(FORMULA, lw.read(path, missing=[])).params
    for code in ("-999", "-999.0"):
        assert lw.ols(FORMULA, lw.read(saved(with_cell("body_mass_g", code)), missing=[-999])).nobs == len(TABLE) - 1


def test_levels_that_differ_in_case_can_be_merged_or_kept(saved):
    path = saved(with_cell("species", "gentoo"))
    close(lw.ols(FORMULA.replace("species", "lower(species)"), path).params, WANT.params, 11)
    assert "differ only in case" in notes(lw.ols(FORMULA.replace("species", "C(species)"), path))


def test_levels_are_normalised_and_identifiers_kept_apart(saved):
    ids, names = ["007", "7", "10"], ["é", "e\N{COMBINING ACUTE ACCENT}", "o"]
    rows = [f"{at % 5},{ids[at % 3]},{names[at % 4 % 3]}" for at in range(24)]
    fit = lw.ols("y ~ C(id) + g", saved(text("y,id,g", *rows)))
    assert list(fit.params.index) == ["Intercept", "C(id)[T.7]", "C(id)[T.10]", "g[T.é]"]
    close(fit.predict(saved(text("id,g", "007,o"), "new.csv")), fit.params[:1], 12)


def test_a_scale_with_one_word_is_no_factor_unasked(saved):
    path = saved(text("y,kids", *(f"{at % 7},{['0', '1', '3+', '3+', '3+'][at % 5]}" for at in range(40))))
    refused(lambda: lw.ols("y ~ kids", path), "'3+'", "C(kids)")
    assert len(lw.ols("y ~ C(kids)", path).params) == 3


def test_the_decimal_mark_is_settled_from_the_whole_file(saved):
    rows = [f"{at % 9};{at % 7 + 1}.{at % 4}50" for at in range(300)]
    vague = saved(text("y;x", *rows))
    refused(lambda: lw.ols("y ~ x", vague), "decimal=", "line 2")
    slope = lw.ols("y ~ x", lw.read(vague, decimal=".")).params["x"]
    close(lw.ols("y ~ x", lw.read(vague, decimal=",")).params["x"], slope / 1000, 10)
    for delimiter in ";\t":
        late = saved(text("y;x", *rows, "4,5;", "1;").replace(";", delimiter))
        close(lw.ols("y ~ x", late).params["x"], slope / 1000, 10)
    close(lw.ols("y ~ 1", saved(text("y", *["1"] * 999, "1.5"))).params, [1.0005], 13)


def test_totals_without_a_text_column_are_ambiguous(saved):
    path = saved(text("y,x", "1,2", "3,3", "2,7", "6,12"))
    refused(lambda: lw.ols("y ~ x", path), "totals=", "line 5")
    assert [lw.ols("y ~ x", lw.read(path, totals=totals)).nobs for totals in (True, False)] == [3, 4]
    assert lw.ols("y ~ x", saved(text("y,x", "1,2", "3,3", "2,7", "6,13"))).nobs == 4
    assert lw.ols("body_mass_g ~ 1", saved(text(HEADER, *LINES, f"Total,{TOTALS},"))).nobs == len(TABLE)
    assert lw.ols(FORMULA, saved(text(HEADER, *LINES, f"Gentoo,{TOTALS},Dream"))).nobs == len(TABLE) + 1


def test_a_row_of_units_supplies_them(saved):
    assert "extra ft of x" in lw.ols("y ~ x", saved(text("y,x", "kg,ft", "1,2", "3,3", "2,7", "6,13"))).explain()


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", '"%B %d, %Y"', "%Y年%m月%d日", "%Y-%m-%dT00:00:00Z"],
)
def test_dates_are_a_trend_per_day(spelling, saved):
    days = pd.date_range("2023-01-01", periods=150)
    fit = lw.ols(
        "y ~ day", saved(text("day,y", *(f"{day:{spelling}},{2 * at + at % 2}" for at, day in enumerate(days))))
    )
    close(fit.params, lw.ols("y ~ day", {"day": days, "y": 2 * np.arange(150) + np.arange(150) % 2}).params, 12)
    close(fit.predict({"day": [f"{days[32]:{spelling}}".strip('"')]}), fit.fittedvalues[32:33], 12)
    refused(lambda: fit.predict({"day": [19400]}), "dates")


def test_dates_that_do_not_settle_their_order_are_refused(saved):
    path = saved(text("day,y", "01/02/2024,1", "01/03/2024,3", "01/04/2024,4"))
    refused(lambda: lw.ols("y ~ day", path), "dayfirst=", "line 2")
    close(lw.ols("y ~ day", lw.read(path, dayfirst=False)).params["day"], 1.5)
    refused(lambda: lw.ols("y ~ day", saved(text("day,y", "13/02/2024,1", "02/13/2024,3"))), "mixes", "line 3")


def test_new_rows_take_the_fits_formats_and_are_never_dropped(saved):
    fit = lw.ols("y ~ x", saved(text("y;x", "1,5;1.000", "2,5;2.000", "4,25;3.000")))
    close(
        fit.predict(saved(text("x", "1.500", "", "NA", "2.500"), "new.csv")),
        fit.predict({"x": [1500, None, None, 2500]}),
    )
    assert len(fit.predict(saved(text("x;z", "1;2", "2;3", "3;5"), "new.csv"))) == 3


def test_a_header_can_be_given(saved):
    close(lw.ols(FORMULA, lw.read(saved(text(*LINES)), header=list(TABLE))).params, WANT.params, 11)
    close(lw.ols(FORMULA, lw.read(saved(text(HEADER, "a,b", CLEAN)), header=3)).params, WANT.params, 11)


def test_a_line_past_the_limit_is_refused(tmp_path):
    (tmp_path / "long.csv").write_text("y,x\n1,2\n3," + "9" * 30_000_000)
    refused(lambda: lw.ols("y ~ x", tmp_path / "long.csv"), "limit")
    (tmp_path / "wide.csv").write_text("y,x" + ",a" * 150_000 + "\n1,2\n")
    refused(lambda: lw.ols("y ~ x", tmp_path / "wide.csv"), "columns")


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_workbooks(suffix, tmp_path):
    path = tmp_path / f"book.{suffix}"
    rows = [
        ["Survey"],
        [],
        list(TABLE),
        [None, "mm", "g"],
        *TABLE.to_numpy().tolist(),
        ["Total", *TABLE.iloc[:, 1:3].sum()],
    ]
    rows[50][1] = str(rows[50][1])
    with pd.ExcelWriter(path, "odf" if suffix == "ods" else "openpyxl") as book:
        pd.DataFrame({"About": ["Penguins"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame([row + [None] * (4 - len(row)) for row in rows]).to_excel(
            book, sheet_name="Birds", index=False, header=False
        )
    close(lw.ols(FORMULA, path).params, WANT.params, 11)
    with pd.ExcelWriter(path, "odf" if suffix == "ods" else "openpyxl") as book:
        TABLE.to_excel(book, sheet_name="Old", index=False)
        TABLE.astype(object).replace({TABLE.bill_length_mm[0]: "lost"}).to_excel(book, sheet_name="New", index=False)
    refused(lambda: lw.ols(FORMULA, path), "'Old'", "sheet=")
    refused(lambda: lw.ols(FORMULA, lw.read(path, sheet="New")), "'lost'", "line 2")


def test_a_workbook_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.sources.formats.workbook.MAX_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "huge.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * (2 << 20))
    refused(lambda: lw.ols(FORMULA, tmp_path / "huge.xlsx"), "unpacks", "limit")


@given(
    st.decimals(-1e9, 1e9, places=2),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "€{}", "{} €", "NT${}"]),
)
def test_written_numbers_read_back(value, marks, frame):
    digits = f"{abs(value):,}".translate(str.maketrans(",.", marks))
    assert read_numbers(pa.array(["−" * (value < 0) + frame.format(digits)]), marks[1])[0] == float(value)


@given(
    st.datetimes(datetime.datetime(1000, 1, 1)),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %I:%M:%S %p", "%a %d %B %Y %H:%M:%S"]),
)
def test_written_dates_read_back(moment, spelling):
    want = (moment.replace(microsecond=0) - datetime.datetime(1970, 1, 1)).total_seconds() / 86_400
    assert read_dates(pa.array([moment.strftime(spelling)]), True)[0] == want


@given(
    st.one_of(
        st.text(max_size=8), st.sampled_from(["Mar 2024", "kr 5", "NT$4", "N/A", "None", "Sat 1/2/2024", "Err:502"])
    )
)
def test_a_plain_word_is_a_word_by_the_full_rules_too(cell):
    assume(not cell.startswith(TYPED) and cell == cell.strip())
    quick, full = (
        {look for look, found in looks(pa.array([cell]), missing) if found[0]} for missing in (None, MISSING_NUMBERS)
    )
    assert quick == full


CELLS = st.one_of(
    st.text("0123456789.,-−/%$e :()", max_size=11), st.text(max_size=4), st.sampled_from(["1", "2.5", "NA", "1/2/2024"])
)


@given(st.lists(CELLS, min_size=1, max_size=6), st.sampled_from(["x", "C(x)"]))
def test_any_cells_give_a_fit_or_a_refusal(cells, term):
    try:
        assert np.isfinite(lw.ols(f"y ~ {term}", {"x": cells * 3, "y": np.arange(3 * len(cells))}).params.iloc[0])
    except lw.LeastwiseError as error:
        assert str(error)


@given(content=st.one_of(st.binary(), st.text('12,;." \r\nxy', max_size=40).map(lambda body: f"y,x\n{body}".encode())))
def test_any_bytes_give_a_fit_or_a_refusal(content, tmp_path):
    (tmp_path / "any.csv").write_bytes(content)
    try:
        assert lw.ols("y ~ x", tmp_path / "any.csv").nobs >= 2
    except lw.LeastwiseError as error:
        assert str(error)


@given(remarks=st.lists(st.text('a,"\n\r ', max_size=30), min_size=60, max_size=90))
def test_cutting_never_loses_a_row(remarks, tmp_path, in_small_pieces):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([("y", "x", "remark"), *((at * at, at, remark) for at, remark in enumerate(remarks))])
    (tmp_path / "quoted.csv").write_bytes(buffer.getvalue().encode())
    close(lw.ols("y ~ x", tmp_path / "quoted.csv").params["x"], len(remarks) - 1, 12)


@pytest.mark.parametrize(
    "lines",
    [
        ["name,x", "Ann Lee,1", "Bob Ray,2", "Cy Young,", "Di Fox,"],
        ["name,x", "a,1", "b,2", "c,3", ","],
        ["z,x", "1,1", "2,2", "3,3", "6,6"],
        ["name,g", "Alien: Covenant,a", "Up,a", "", "Up again,b", "Dune: Part Two,b"],
    ],
)
def test_nothing_that_could_be_a_new_row_is_taken_for_a_footnote(lines, saved):
    fit = lw.ols(f"y ~ {lines[0][-1]}", {"y": [1, 2, 4, 3], "x": [1, 2, 3, 5], "g": list("abab")})
    assert len(fit.predict(saved(text(*lines)))) == 4


SMALL = ["name,y,x", "A a,1,1", "B b,3,2", "C c,2,3", "D d,5,4"]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([*SMALL, "Ann L"], ["line 6"]),
        ([*SMALL, "", "e,7"], ["line 7"]),
        ([*SMALL, "Total,11,10", "Average,2.75,2.5"], ["'Average'", "totals=False"]),
        ([SMALL[0], ",err,bad", *SMALL[1:]], ["'err'"]),
        (
            ["y,x", *(f"{at},{cell}" for at, cell in enumerate(["#REF!", "#DIV/0!", "#NAME?"] * 3 + ["1", "2"]))],
            ["'#REF!'"],
        ),
        (["y,x", "1,39.1 mm", "2,40 mm", "4,39.1 mm"], ["'39.1 mm'", "line 2", "C(x)"]),
        (["y,x", "1,10坪", "2,12坪", "4,10坪"], ["unit"]),
        (["y,x", "1,13/01/55", "2,13/01/75"], ["century"]),
        (["y,x", "1,24-01-05", "2,24-02-06"], ["year may come first"]),
    ],
)
def test_what_only_looks_like_layout_is_refused(lines, words, saved):
    refused(lambda: lw.ols("y ~ x", saved(text(*lines))), *words)


def test_other_layouts(saved):
    for ending in ("Subtotal,11,10", "Total for all regions and product lines,11,10"):
        assert lw.ols("y ~ x", saved(text(*SMALL, ending))).nobs == 4
    assert lw.logit("y ~ 1", saved(text("y,g", "no,a", "yes,b", "", "yes,a", "no,b", "no,\0"))).nobs == 5
    close(lw.ols("y ~ 1", saved(text("y", "1,5", "2,25"))).params, [1.875])
    close(lw.ols("y ~ x", saved(text("y,x", "0,2024-01", "31,Feb 2024", "60,2024-03"))).params["x"], 1)


def test_a_decimal_mark_is_not_borrowed_from_another_file_or_from_true_numbers(saved):
    files = [saved(text("x,y", "4.5,5"), "a.csv"), saved(text("y;x", "1;1,500", "3;2,500"), "b.csv")]
    refused(lambda: lw.ols("y ~ x", files), "decimal=")
    refused(lambda: lw.ols("y ~ 1", {"y": [1.125, 2.5, "2,500"]}), "decimal=")
    close(lw.ols("y ~ 1", {"y": [1.125, -2.5e-7, "2,5", "NA"]}).params, [(3.625 - 2.5e-7) / 3], 13)


def test_gaps_can_be_stated_for_one_column(saved):
    path = saved(text("y,x,alley", "1,1,NA", "2,NA,paved", "4,3,NA", "3,5,paved", "7,6,NA", "5,2,paved"))
    assert "missing={'alley': []}" in notes(lw.ols("y ~ x + alley", path))
    fit = lw.ols("y ~ x + alley", lw.read(path, missing={"alley": []}))
    assert fit.nobs == 5 and "alley[T.paved]" in fit.params
    assert fit.predict(path).notna().sum() == 5 and len(fit.effects(at={"alley": "NA"})) == 2
    refused(lambda: lw.ols("y ~ x", lw.read(path, missing={"x": []})), "'NA'", "line 3")
    assert lw.ols("y ~ x", lw.read(path, missing={" X": ["NA", 5]})).nobs == 4
    refused(lambda: lw.correlate(lw.read({"x": [1, 2], "X": [2, 3]}, missing={"x": [2]})), "too like")
    refused(lambda: lw.ols("y ~ x", lw.read(path, missing={"aley": []})), "Did you mean 'alley'")


def test_new_rows_take_the_fits_words_for_a_gap(saved):
    path = saved(with_cell("bill_length_mm", "n.d."))
    fit = lw.ols(FORMULA, lw.read(path, missing=["n.d."]))
    for new in (path, saved(with_cell("bill_length_mm", "NA"), "new.csv")):
        assert np.flatnonzero(fit.predict(new).isna()).tolist() == [58]


def test_new_rows_in_another_unit_are_noticed(saved):
    fit = lw.ols(FORMULA, saved(spelled("bill_length_mm", "${}".format)))
    close(fit.predict({"bill_length_mm": ["$40", "41"], "species": "Adelie"}).diff()[1], WANT.params["bill_length_mm"])
    refused(lambda: fit.predict({"bill_length_mm": "€40", "species": "Adelie"}), "'€'", "'$'", "Convert")
    for words in ("USD", "dollars"):
        path = saved(spelled("bill_length_mm", "${}".format))
        close(lw.ols(FORMULA, path, units={"bill_length_mm": words}).predict(path), WANT.fittedvalues)
    fit = lw.ols(FORMULA, saved(text(HEADER, ",mm,g,", *LINES)))
    refused(lambda: fit.predict(saved(text(HEADER, ",cm,g,", *LINES), "new.csv")), "'cm' here, and was in 'mm'")
    close(fit.predict(saved(text(HEADER, ",Millimetres,g,", *LINES), "new.csv")), WANT.fittedvalues)
    refused(lambda: WANT.predict(saved(text(HEADER, ",cm,g,", *LINES), "new.csv")), "was in 'mm'")  # By its name.
    plain = {"x": [0, 5, 10, 5], "y": [1, 2, 4, 3]}
    refused(lambda: lw.ols("y ~ x", plain, units={"x": "dollars"}).predict({"x": "€5"}), "'dollars'")
    refused(lambda: lw.ols("y ~ x", plain).predict({"x": "5%"}), "per cent")
    refused(lambda: lw.ols("y ~ x", plain).predict({"x": datetime.timedelta(hours=5)}), "'days'")


@pytest.mark.parametrize("zone", ["EST", "CEST", "Europe/Oslo"])
def test_times_with_a_zones_name_are_no_factor(zone):
    data = {"y": [1, 2, 4, 3, 6, 5], "t": [f"2024-03-0{day} 09:30:00 {zone}" for day in (1, 2, 3)] * 2}
    refused(lambda: lw.ols("y ~ t", data), "zone", "offsets")
    assert len(lw.ols("y ~ C(t)", data).params) == 3


def test_a_merged_cell_speaks_for_each_of_its_rows(tmp_path):
    TABLE.sort_values("species").set_index(["species", "island"]).to_excel(tmp_path / "merged.xlsx", merge_cells=True)
    fit = lw.ols(FORMULA, tmp_path / "merged.xlsx")
    assert fit.nobs == len(TABLE) and "Merged cells" in notes(fit)
    close(fit.params, WANT.params, 11)


def test_a_row_merged_over_two_lines_counts_once(tmp_path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], [1, 2], [], [2, 5], [], [4, 7], []]:
        book.active.append(row)
    for line, column in itertools.product((2, 4, 6), "AB"):
        book.active.merge_cells(f"{column}{line}:{column}{line + 1}")
    book.save(tmp_path / "tall.xlsx")
    assert lw.ols("y ~ x", tmp_path / "tall.xlsx").nobs == 3


@pytest.mark.parametrize("typed", ["Gentoo.", "Gen too"])
def test_a_level_that_may_be_typed_in_two_ways_is_refused(typed, saved):
    path = saved(with_cell("species", typed))
    refused(lambda: lw.ols(FORMULA, path), "typed in two ways", "C(species)")
    assert len(lw.ols("body_mass_g ~ C(species)", path).params) == 4


def test_the_data_can_be_said_to_start_further_down(saved):
    path = saved(text("Title", HEADER, "Art,Schnabel,Masse,Insel", ",mm,g,", "5s,8n,8n,9s", *LINES))
    fit = lw.ols(FORMULA, lw.read(path, start=6))
    close(fit.params, WANT.params, 11)
    assert "read as units" in notes(fit)
    close(lw.ols(FORMULA, lw.read(path, start=6, header=list(TABLE))).params, WANT.params, 11)
    refused(lambda: lw.ols(FORMULA, lw.read(path, start=2, header=2)), "not below the header")
    refused(lambda: lw.ols(FORMULA, lw.read(path, start=900)), "start=900")


def test_rows_that_start_with_a_comments_mark_can_be_data(saved):
    rows = [f"{at},{at * at % 7},{at % 5}" for at in range(1, 30)]
    want = lw.ols("y ~ x", saved(text("#,y,x", *rows)))
    close(lw.ols("y ~ x", saved(text("id,y,x", *(f"#{row}" for row in rows)))).params, want.params, 12)
    for lines in ([*rows[:9], f"#{rows[9]}", *rows[10:]], [*(f"a{row}" for row in rows), "#,3,4", "b,1,2"]):
        refused(lambda lines=lines: lw.ols("y ~ x", saved(text("id,y,x", *lines))), "comment")
    close(lw.ols("y ~ x", saved(text("#,y,x", *rows).replace(",", " "))).params, want.params, 12)
    assert lw.ols("y ~ x", saved(text("id,y,x", *rows[:9], f"# {rows[9]}", *rows[10:]))).nobs == 28
    assert lw.ols("`# of visits` ~ x", saved(text("# of visits,y,x", *rows))).nobs == 29
    refused(lambda: lw.ols("y ~ x", saved(text("#,y,x", *rows[::-1]).replace(",", " "))), "header", "comment")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gbk", "体重 身高 地区 上海 北京"),
        ("cp950", "體重 身高 地區 台北市 高雄市"),
        ("cp932", "体重 身長 地域 大阪府 東京都"),
        ("cp949", "몸무게 키 지역 부산 서울"),
        ("cp1252", "Größe Länge Städte Köln Zürich"),
    ],
)
def test_text_as_excel_saves_it(encoding, words, saved):
    *header, first, second = words.split()
    for y, x, g in (header, "yxg"):
        rows = [f"{at * at % 11},{at / 4},{[first, second][at % 2]}" for at in range(200)]
        fit = lw.ols(f"{y} ~ {x} + {g}", saved(text(f"{y},{x},{g}", *rows).encode(encoding)))
        assert list(fit.params.index) == ["Intercept", x, f"{g}[T.{second}]"]
