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
from support import close

import leastwise as lw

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
