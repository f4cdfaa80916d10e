"""Wording under snapshots, every plot, the report in a browser, and users' text staying text."""

import csv
import html
import io
import os
import re
import shutil
import subprocess
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from support import refused

import leastwise as lw

PENGUINS, BIRTHS = "examples/penguins.csv", "examples/birthwt.csv"
FITS = {
    "flats": lambda: lw.ols("rent ~ size", "examples/flats.csv", units={"size": "坪", "rent": "thousand NT$"}),
    "centred": lambda: lw.ols("rent ~ center(size)", "examples/flats.csv"),
    "penguins": lambda: lw.ols("body_mass_g ~ flipper_length_mm + C(species)", PENGUINS),
    "curved": lambda: lw.ols("body_mass_g ~ flipper_length_mm", PENGUINS),
    "logs": lambda: lw.ols(
        "log(body_mass_g) ~ flipper_length_mm * sex + poly(bill_depth_mm, 2) + log(bill_length_mm)", PENGUINS
    ),
    "groups": lambda: lw.ols("bwt ~ race", BIRTHS, units={"bwt": "g"}, labels={"bwt": "birth weight"}, cov="HC3"),
    "logit": lambda: lw.logit("low ~ lwt + age + race + smoke", BIRTHS, units={"lwt": "lb", "age": "years"}),
    "bayes": lambda: lw.bayes("bwt ~ lwt + smoke", BIRTHS, priors={"lwt": lw.Normal(2, 1.5)}, units={"bwt": "g"}),
}
ODD = ["<b>", r"$\frac{$", "[red]", "=1+1", "坪", "_a"]


@pytest.mark.parametrize("name", FITS)
def test_wording(name):
    """To accept a change of wording, run with UPDATE_SNAPSHOTS=1 and read the difference."""
    fit, path = FITS[name](), ROOT / f"tests/snapshots/{name}.txt"
    parts = [
        fit.summary(),
        repr(fit.check()),
        fit.explain(standardized=True),
        *([fit.steps()] if name == "flats" else []),
    ]
    text = "\n\n-----\n\n".join(parts) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def test_sentences_hold_the_right_numbers():
    assert "40.7 g higher body mass on average (95% interval 34.7 to 46.7)" in FITS["penguins"]().explain()
    assert "The intercept, 23.2, is the average rent where size is at its average" in FITS["centred"]().explain()
    assert "only an average" in FITS["curved"]().explain().split("\n\n")[1]
    logs = lw.ols("log(body_mass_g) ~ log(flipper_length_mm)", PENGUINS)
    assert f"10% more flipper length goes with {100 * (1.1 ** logs.params.iloc[1] - 1):.1f}% higher" in logs.explain()
    text = FITS["logit"]().explain()
    assert "inconclusive" in text and "no effect" not in text and text.count("causation") == 1
    refused(FITS["penguins"]().steps, "one numeric predictor")


@pytest.mark.parametrize("name", ["flats", "logs", "groups", "logit", "bayes"])
def test_every_plot_draws_with_labelled_axes(name):
    fit = FITS[name]()
    own = {"logit": ["calibration"], "bayes": ["posterior"], "logs": ["adjustment"]}.get(name, [])
    for kind in ("fit", "diagnostics", "coefficients", "effects", *own):
        picture = fit.plot(kind)
        picture.savefig(io.BytesIO(), format="png", dpi=30)
        assert all(panel.get_xlabel() and panel.has_data() for panel in picture.axes)
    refused(lambda: fit.plot("pie"), "'diagnostics'")


def test_three_parallel_lines_beside_the_dashed_crude_one():
    (panel,) = FITS["penguins"]().plot().axes
    slopes = [(line.get_linestyle(), round(np.polyfit(*line.get_data(), 1)[0], 3)) for line in panel.lines]
    assert slopes == [("-", 40.705)] * 3 + [("--", 49.686)]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("flipper length (mm)", "body mass (g)")


def test_large_data_is_binned_with_its_extremes_kept(random, tmp_path):
    x, y = random.normal(size=(2, 300_000))
    y[123_456] = 40
    fit = lw.ols("y ~ x", {"x": x, "y": y})
    assert fit.plot().axes[0].get_ylim()[1] > 40
    assert "row 123456" in [text.get_text() for text in fit.plot("diagnostics").axes[0].texts]
    fit.report(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 1e6


@pytest.fixture
def odd_fit(random):
    data = pd.DataFrame({name: random.normal(size=60) for name in ODD[:4]} | {"坪": ODD * 10})
    return lw.ols("`<b>` ~ .", data, units={"<b>": "</svg><i>"})


@pytest.mark.filterwarnings("ignore:Glyph")
def test_odd_names_stay_text_in_plots_and_notebooks(odd_fit):
    drawn = html.unescape(
        "".join(odd_fit.plot(kind).svg() for kind in ("fit", "effects", "coefficients", "adjustment"))
    )
    assert all(name in drawn and name in odd_fit.summary() for name in ODD[:5]) and ">_a<" in drawn
    for shown in (odd_fit, odd_fit.check(), odd_fit.explain(), lw.table(odd_fit)):
        assert "<b>" not in shown._repr_html_() and "<i>" not in shown._repr_html_()
    steering = lw.ols("y ~ g", {"y": [1, 2, 4, 3], "g": ["a", "b\x1b[2J"] * 2})
    assert "\x1b" not in steering.summary() + steering.explain() + repr(lw.table(steering))


def test_tables_save_in_every_format(odd_fit, tmp_path):
    table = lw.table(odd_fit, FITS["logit"]())
    for suffix in ("docx", "tex", "html", "md", "csv"):
        table.save(tmp_path / f"t.{suffix}")
    word = html.unescape(zipfile.ZipFile(tmp_path / "t.docx").read("word/document.xml").decode())
    assert all(name in word and name in html.unescape((tmp_path / "t.html").read_text("utf-8")) for name in ODD[:5])
    assert r"\$\textbackslash{}frac\{\$ &" in (tmp_path / "t.tex").read_text("utf-8")
    assert r"| \[red\] |" in (markdown := (tmp_path / "t.md").read_text("utf-8")) and "<b>" not in markdown
    cells = [cell for row in csv.reader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines()) for cell in row]
    assert "'=1+1" in cells and "-0.01253" in cells and "[0.00639]*" in cells
    refused(lambda: table.save(tmp_path / "t.xyz"), ".docx")


def test_the_report_reads_in_order_and_needs_nothing_else(tmp_path):
    FITS["penguins"]().report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", page) == [
        "The answer",
        "The fit",
        "Crude against adjusted",
        "Checks",
        "Validation",
        "Limits",
        "Methods",
    ]
    assert not re.search(r'<script|<link|(src|href)="(?!#|data:)', page)
    assert "leastwise fit penguins.csv 'body_mass_g ~ flipper_length_mm + C(species)'" in html.unescape(page)


@pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="Needs Chromium.")
def test_the_report_in_a_browser_at_a_phones_width(odd_fit, tmp_path):
    odd_fit.report(tmp_path / "r.html")
    (tmp_path / "frame.html").write_text(
        '<iframe src="r.html" width="360" onload="const d = this.contentDocument; document.body.textContent = '
        "[d.documentElement.scrollWidth, d.querySelectorAll('b, i').length, d.querySelectorAll('svg').length, "
        "d.body.innerText].join('|')\"></iframe>"
    )
    flags = (
        "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update "
        "--disable-sync"
    )
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags.split(), "--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    dumped = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "frame.html").as_uri()], capture_output=True, timeout=90
    ).stdout
    width, tags, pictures, text = html.unescape(dumped.decode().partition("<body>")[2]).split("|", 3)
    assert int(width) <= 360 and (tags, pictures) == ("0", "7") and all(name in text for name in ODD[:5])


def test_the_printed_equation_predicts(random):
    year = random.integers(2006, 2011, 200)
    fit = lw.ols("y ~ t + I(t^2)", {"t": year, "y": (year - 2008) ** 2 * 1053.2 + random.normal(0, 3000, 200)})
    right = re.search(r"y = (.*)\.", fit.explain())[1].replace("×", "*").replace("I(", "(")
    assert abs(eval(right, {"t": 2008}) - fit.predict({"t": 2008}).item()) < 0.02 * fit.sigma


def test_sentences_follow_the_models_meaning_not_its_spelling(birthwt, random):
    def line(formula, words, data=birthwt):
        return next(line for line in lw.ols(formula, data).explain().splitlines() if words in line)

    assert line("bwt ~ I((age - 20) / 2)", "goes with") == line("bwt ~ age", "goes with")
    assert line("bwt ~ 0 + race + lwt", "alone explains") == line("bwt ~ race + lwt", "alone explains")
    x, g = random.lognormal(0, 2, 60_000), random.integers(0, 2, 60_000)
    data = {"x": x, "g": g, "y": x * (1 + g) + random.normal(size=60_000)}
    gap = lw.ols("y ~ x * C(g)", data).effects()["estimate"].iloc[1]
    assert f"{gap:.3f}"[:4] in line("y ~ x * C(g)", "compared with", data)
    assert "for g 1" in line("y ~ poly(x, 2) * C(g)", "curved", data)


def test_an_interaction_of_factors_is_told_and_drawn_by_level():
    fit = lw.ols("body_mass_g ~ sex * species", PENGUINS)
    gaps = fit.effects(variables="sex", by="species").set_index("species")["estimate"]
    sentence = next(line for line in fit.explain().splitlines() if "male goes with" in line)
    assert all(re.search(rf"{gap:.0f} g higher [^)]*\) for species {name}", sentence) for name, gap in gaps.items())
    means = pd.read_csv(PENGUINS).groupby(["species", "sex"])["body_mass_g"].mean().unstack()
    np.testing.assert_allclose([line.get_ydata() for line in fit.plot("effects").axes[0].lines], means)


def test_a_plot_names_what_it_holds_fixed_and_shows_no_shares_that_mix_it():
    held, whole = (lw.logit(f"low ~ lwt + race{more}", BIRTHS).plot().axes[0] for more in (" + smoke", ""))
    assert "the fit is for smoke 0" in held.get_title("left").replace("\n", " ")
    assert len(whole.collections) > len(held.collections)


def test_a_share_has_the_same_sign_in_words_as_in_its_table():
    fit = lw.ols("bill_depth_mm ~ bill_length_mm + species + sex", PENGUINS)
    share = fit.adjustment("bill_length_mm").shares.loc["species", "estimate"]
    assert share < 0 and f"the largest part, {share:.4f}, is due to species" in fit.explain()


def test_a_tiny_slope_is_quoted_for_a_step_that_can_be_read():
    fit = lw.ols("bill_length_mm ~ body_mass_g", PENGUINS)
    assert f"extra 100 g of body mass goes with {100 * fit.params.iloc[1]:.3f} mm higher" in fit.explain().lower()
