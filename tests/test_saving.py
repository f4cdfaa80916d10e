import json
import os

import pandas as pd
import pytest
from conftest import ROOT
from support import close, refused

import leastwise as lw

STORED = ROOT / "tests/saved"
MODELS = {
    "ols": lambda data: lw.ols(
        "log(bwt) ~ poly(age, 2) + scale(lwt) * C(race, Sum) + smoke + I(1 - smoke)", data, weights="lwt", cov="HC3"
    ),
    "panel": lambda data: lw.ols(
        "bwt ~ . - low - smoke + C(shelf)",
        data.assign(shelf=data.index // 1.5)[["bwt", "age", "low", "smoke", "shelf", "ftv"]],
        cluster="ftv",
        cov="CR1",
    ),
    "logit": lambda data: lw.logit("low ~ lwt + lower(race) + I(age > 30)", data, firth=True, units={"lwt": "lb"}),
    "bayes": lambda data: lw.bayes("bwt ~ lwt + race", data, priors={"lwt": lw.Normal(4, 2)}),
    "negbin": lambda data: lw.negbin("ftv ~ lwt + race", data, exposure="age"),
    "trials": lambda data: lw.glm("ftv ~ lwt", data, "binomial", link="cloglog", trials="age"),
    "gamma": lambda data: lw.glm("bwt ~ lwt + race", data, "gamma", survey_weights="age"),
    "ordinal": lambda data: lw.ordinal("ftv ~ lwt + race", data, cluster="age", cov="CR1"),
    "multinomial": lambda data: lw.multinomial("race ~ lwt + smoke", data, reference="white", freq_weights="age"),
    "absorbed": lambda data: lw.poisson("ftv ~ lwt | race + smoke^low", data),
    "mixed": lambda data: lw.mixed("bwt ~ lwt + (1 + scale(lwt) | race) + (1 | age)", data),
    "events": lambda data: lw.mixed("low ~ lwt + (1 | age)", data, "binomial"),
    "weak": lambda data: lw.iv("bwt ~ smoke | lwt ~ age + race", data, cluster="ftv"),
    "smooth": lambda data: lw.logit("low ~ s(age) + ns(lwt, 3):smoke + bs(lwt, 4)", data),
    "quantile": lambda data: lw.quantile("bwt ~ lwt + race", data, 0.3, cluster="age"),
    "huber": lambda data: lw.huber("log(bwt) ~ lwt + race", data),
    "lasso": lambda data: lw.lasso("bwt ~ lwt + race * smoke", data, l1_ratio=0.5),
    "sampled": lambda data: lw.bayes("low ~ smoke", data, family="binomial"),
    "messy": lambda data: lw.ols(
        "log(bwt) ~ lwt + race + C(ftv)",
        data.assign(lwt=data.lwt.where(data.age > 17)),
        gaps="fill",
        rare=10,
        reference={"race": "white"},
    ),
    "groups": lambda data: lw.per_group("bwt ~ lwt + I(ftv > 2)", data, ["race", "smoke"]),
}


@pytest.fixture
def new(birthwt):
    return birthwt[::12].assign(lwt=birthwt.lwt * 1.2, shelf=birthwt.index.to_series() // 1.5)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_summarises_and_predicts_exactly_as_before(name, birthwt, new, tmp_path):
    fit = MODELS[name](birthwt)
    fit.save(tmp_path / "m.json")
    loaded = lw.load(tmp_path / "m.json")
    assert type(loaded) is type(fit) and loaded.summary() == fit.summary() and loaded.notes == fit.notes
    pd.testing.assert_frame_equal(loaded.prediction_table(new), fit.prediction_table(new), check_exact=True)
    pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients(), check_exact=True)
    for member in ("predict", "check", "effects", "plot")[: 1 if name == "groups" else None]:
        refused(getattr(loaded, member), "rows")
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "m.json").read_text()


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_models_stored_by_every_release_still_open(path, birthwt, new):
    """These files are never rewritten. A new format version adds files beside them."""
    loaded, fit = lw.load(path), MODELS[path.stem.split("-")[0]](birthwt)
    close(loaded.prediction_table(new), fit.prediction_table(new))
    close(loaded.coefficients(), fit.coefficients(), 7)


def test_the_file_does_not_grow_with_the_rows(birthwt, tmp_path):
    for name, data in (("few", birthwt), ("many", pd.concat([birthwt] * 50))):
        MODELS["logit"](data).save(tmp_path / name)
    assert (tmp_path / "many").stat().st_size < 1.1 * (tmp_path / "few").stat().st_size


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_the_file_does_not_grow_with_the_product_of_two_factors(cov, random, tmp_path):
    data = pd.DataFrame({"a": random.integers(0, 8000, 30_000), "b": random.integers(0, 150, 30_000)})
    data["y"] = random.normal(size=30_000)
    fit = lw.ols("y ~ C(a) + C(b)", data.groupby("a").filter(lambda rows: len(rows) > 1), cov=cov)
    fit.save(tmp_path / "m.json")
    assert (tmp_path / "m.json").stat().st_size < 8 * 8000 * 150 / 2
    close(lw.load(tmp_path / "m.json").coefficients(), fit.coefficients(), 12)


def test_damaged_and_newer_files_are_refused(tmp_path):
    text, path = (STORED / "logit-1.json").read_text(), tmp_path / "m.json"
    for content, word in (
        (text[:900], "damaged"),
        (text.replace('"nobs": 189', '"nobs": 188'), "damaged"),
        (json.dumps(json.loads(text) | {"version": 3}), "newer"),
        ("y,x\n1,2", "not a saved"),
        ("[" * 100_000, "not a saved"),
    ):
        path.write_text(content)
        refused(lambda: lw.load(path), word)


def test_a_failed_save_leaves_the_old_file(birthwt, tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    refused(lambda: MODELS["logit"](birthwt).save(path), "No space")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
