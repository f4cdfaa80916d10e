import html
import io
import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close
from typer.testing import CliRunner

import leastwise as lw
from leastwise.cli.commands import app
from leastwise.formula import spell

PENGUINS, MASS = str(ROOT / "examples/penguins.csv"), "body_mass_g ~ flipper_length_mm + C(species)"


def run(*words, stdin=None, status=0, **options):
    done = subprocess.run(
        [sys.executable, "-m", "leastwise", *map(str, words)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        **options,
    )
    assert (done.returncode != 0) == (status != 0) and "Traceback" not in done.stderr, done.stderr
    return done


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "m.json"
    run("fit", PENGUINS, "log(body_mass_g) ~ flipper_length_mm + species", "--no-checks", "--save", path)
    return path


def test_the_summary_fits_one_screen_in_order():
    done = run("fit", PENGUINS, MASS)
    places = [
        done.stdout.index(word) for word in ("Linear regression", "342 rows", "Adelie", "40.71", "0.7807", "Checks")
    ]
    assert places == sorted(places) and len(done.stdout.splitlines()) <= 24 and not done.stderr


def test_json_from_standard_input(penguins):
    found = strict(
        run("fit", "-", f"{MASS} + I(2 * flipper_length_mm)", "--json", "--cov", "HC1", stdin=penguins.to_csv()).stdout
    )
    assert (
        list(found) == ["formula", "model", "nobs", "coefficients", "fit", "notes", "checks"]
        and len(found["checks"]) == 6
    )
    close([row["se"] for row in found["coefficients"]], [*lw.ols(MASS, penguins, cov="HC1").bse, None], 10)


def test_commands_on_a_clean_file_do_not_import_pandas(tmp_path):
    model, watching = tmp_path / "m.json", os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    for words in (["fit", PENGUINS, MASS, "--save", model], ["predict", model, PENGUINS], ["correlate", PENGUINS]):
        assert not re.search(r"\| +(pandas|matplotlib|scipy.stats)$", run(*words, env=watching).stderr, re.M)


@pytest.mark.parametrize(
    "options",
    [
        "'sex ~ body_mass_g' --model logit --event male --firth --cluster island --exclude 1,2",
        f"""'{MASS}' --model bayes --prior flipper_length_mm=-4,20 --unit "body_mass_g=it's $g" --missing NA""",
        f"'{MASS} + sex' --missing-in sex= --cov HAC --lags 3",
    ],
)
def test_the_reports_command_reproduces_the_fit(options, tmp_path):
    first = run(
        "fit", PENGUINS, *shlex.split(options), "--json", "--report", tmp_path / "r.html", "--plot", tmp_path / "p.png"
    )
    command = html.unescape(re.search("<pre>(.*)</pre>", (tmp_path / "r.html").read_text("utf-8"))[1])
    assert run(*shlex.split(command)[1:], "--json", cwd=ROOT / "examples").stdout == first.stdout
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", PENGUINS, "body_mass_g ~ fliper"], "no column 'fliper'"),
        (["fit", PENGUINS, MASS, "--firth"], "--model logit"),
        (["fit", PENGUINS, MASS, "--save", PENGUINS], "overwrite"),
        (["predict", PENGUINS, "--at", "x=1"], "not a saved"),
    ],
)
def test_errors_are_short_and_go_to_standard_error(words, message):
    done = run(*words, status=1)
    assert message in done.stderr and not done.stdout


def test_compare_and_correlate():
    found = run("compare", PENGUINS, MASS, f"{MASS} + sex").stdout
    assert "0.7851" in found and "0.8653" in found and "333 rows" in found
    assert strict(run("correlate", PENGUINS, "flipper_length_mm", "body_mass_g", "--json").stdout)[0][
        "estimate"
    ] == pytest.approx(0.8712018)


def test_one_case_is_predicted_in_the_original_units(model):
    want = np.exp(lw.load(model).predict({"flipper_length_mm": 300, "species": "Gentoo"}).item())
    at = ["--at", "flipper_length_mm=300", "--at", "species=Gentoo"]
    done = run("predict", model, *at)
    assert f"median body_mass_g {want:.0f} g" in " ".join(done.stdout.split()) and "outside the data" in done.stderr
    close(strict(run("predict", model, *at, "--json").stdout)[0]["estimate"], want, 12)


def test_a_file_is_scored_with_its_columns_and_order_kept(model, penguins, tmp_path):
    new = penguins.assign(id=[f"{at:05}" for at in range(344)], remark=["=1+1", "-5", "@a", "a,\nb"] * 86, estimate=1)
    new.to_csv(path := tmp_path / "new.csv", index=False)
    want = np.exp(lw.load(model).predict(new))
    printed = pd.read_csv(io.StringIO(run("predict", model, path).stdout), dtype={"id": str})
    assert printed.remark[:4].tolist() == ["'=1+1", "-5", "'@a", "a,\nb"]
    run("predict", model, path, "--output", tmp_path / "out.parquet")
    stored = pd.read_parquet(tmp_path / "out.parquet")
    assert stored.remark.equals(new.remark)
    for found in (printed, stored):
        assert list(found)[: new.shape[1]] == list(new) and found.id.equals(new.id)
        close(found[["predicted_estimate", "bill_depth_mm"]].T, [want, new.bill_depth_mm], 12)


def test_predict_never_overwrites_its_input_or_leaves_half_a_file(model, penguins, tmp_path):
    penguins.assign(flipper_length_mm=[*[200] * 343, np.inf]).to_csv(path := tmp_path / "new.csv")
    (tmp_path / "link.csv").symlink_to(path)
    before = path.read_bytes()
    assert "overwrite" in run("predict", model, path, "--output", tmp_path / "link.csv", status=1).stderr
    assert "line 345" in run("predict", model, path, "--output", tmp_path / "out.csv", status=1).stderr
    assert path.read_bytes() == before and len(list(tmp_path.iterdir())) == 2


def test_compared_models_may_read_one_column_in_two_ways():
    formulas = ["body_mass_g ~ year", "body_mass_g ~ C(year)"]
    found = json.loads(run("compare", PENGUINS, *formulas, "--json").stdout)
    want = lw.compare(*(lw.ols(formula, PENGUINS) for formula in formulas))
    close([found[0]["aic"], found[1]["aic"], found[1]["p"]], [*want["aic"], want["p"].iloc[1]])


@pytest.mark.parametrize(("delimiter", "name"), [(";", "o.csv"), ("\t", "o.tsv"), (",", "o.csv")])
def test_predictions_are_written_in_the_inputs_dialect(delimiter, name, model, penguins, tmp_path):
    new = penguins.dropna().astype({"flipper_length_mm": int})
    new.to_csv(path := tmp_path / "new.csv", sep=delimiter, decimal=",", index=False)
    for output in (name, "o.parquet"):
        run("predict", model, path, "--output", tmp_path / output)
    written = io.StringIO(run("predict", model, path).stdout), tmp_path / name
    for found in (
        *(pd.read_csv(text, sep=delimiter, decimal=",") for text in written),
        pd.read_parquet(tmp_path / output),
    ):
        close([found.estimate, found.bill_depth_mm], [np.exp(lw.load(model).predict(new)), new.bill_depth_mm], 12)


AWKWARD = st.text("a=`'\"$\\\n\t ,-é\x1b", max_size=4).map(lambda text: f"a{text}b")


@settings(max_examples=40)
@given(
    name=AWKWARD,
    unit=AWKWARD,
    space=st.sampled_from([" ", "\n  ", "\r\n\t"]),
    file=st.sampled_from(["t.csv", "-t.csv", "~ t.tsv", "t.xlsx"]),
    options=st.fixed_dictionaries(
        {}, optional={"exclude": st.just([0, 3]), "cov": st.just("HC1"), "weights": st.just("w")}
    ),
)
def test_the_reproducing_command_gives_the_same_fit(name, unit, space, file, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, reading = pd.DataFrame({"y": np.arange(12) ** 2 % 7, name: np.arange(12), "w": np.arange(1, 13)}), {}
    if file.endswith("xlsx"):
        frame = frame.rename(columns={name: (name := name.replace("\x1b", ""))})
        with pd.ExcelWriter(file) as book:
            frame.assign(y=frame.w).to_excel(book, sheet_name="1")
            frame.to_excel(book, sheet_name="0")
        reading["sheet"] = 1
    else:
        reading["delimiter"] = "\t" if file.endswith("tsv") else ","
        frame.to_csv(tmp_path / file, sep=reading["delimiter"], index=False)
    data = lw.read(tmp_path / file, missing={name: [5]}, **reading)
    fit = lw.ols(f"y ~{space}{spell(name)}", data, units={name: unit}, labels={"y": unit}, **options)
    if fit._command.startswith("lw."):
        assert re.search("[\t\x1b]", name + unit)
        again = eval(fit._command)
    else:
        done = CliRunner().invoke(app, [*shlex.split(fit._command)[1:], "--no-checks", "--save", "m.json"])
        assert not done.exit_code, done.exception
        again = lw.load("m.json")
    assert again.coefficients().equals(fit.coefficients()) and again._naming == fit._naming


def test_a_name_with_a_line_break_survives_the_page(tmp_path):
    (tmp_path / "t.csv").write_text('y,"a=\nb"\n1,2\n3,3\n2,7\n6,9\n')
    fit = lw.ols("y ~\n`a=\nb`", tmp_path / "t.csv", units={"a=\nb": "1=<m>"})
    fit.report(tmp_path / "r.html")
    command = html.unescape(re.search("(?s)<pre>(.*)</pre>", (tmp_path / "r.html").read_text("utf-8"))[1])
    found = strict(run(*shlex.split(command)[1:], "--json", cwd=tmp_path).stdout)["coefficients"]
    assert {row["term"]: row["estimate"] for row in found} == fit.params.to_dict()
