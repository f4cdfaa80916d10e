"""What every registered model must do. A new model adds a line to CASES, or the first test fails."""

import ast
import io
import json
import pickle
import re
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import ROOT
from support import close, refused
from typer.testing import CliRunner

import leastwise as lw
from leastwise.cli.commands import app
from leastwise.contract.model import MODELS
from leastwise.models.generalised.glm import FAMILIES

RIGHT = "x + I(x ** 2) + g * z"
CASES = {
    "ols": ("ols", "amount", {}),
    "bayes": ("bayes", "amount", {}),
    "logit": ("logit", "event", {}),
    "trials": ("logit", "k", {"trials": "n"}),
    "probit": ("glm", "event", {"family": "binomial", "link": "probit"}),
    "cloglog": ("glm", "k", {"family": "binomial", "link": "cloglog", "trials": "n"}),
    "poisson": ("poisson", "count", {"exposure": "n"}),
    "revenue": ("poisson", "revenue", {}),
    "negbin": ("negbin", "count", {}),
    "gamma": ("glm", "amount", {"family": "gamma"}),
    "inverse": ("glm", "amount", {"family": "gamma", "link": "inverse"}),
    "gaussian": ("glm", "amount", {"family": "gaussian", "link": "log"}),
    "ordinal": ("ordinal", "grade", {"order": ["low", "mid", "high", "top"]}),
    "multinomial": ("multinomial", "grade", {"reference": "mid"}),
}

# Those that have neither a likelihood's tests nor its measures of influence.
OTHERS = {
    "huber": ("huber", "amount", {}),
    "quantile": ("quantile", "amount", {"q": 0.7}),
    "lasso": ("lasso", "amount", {"l1_ratio": 0.5}),
    "lasso events": ("lasso", "k", {"family": "binomial", "trials": "n", "folds": 4}),
    "ridge": ("ridge", "amount", {"penalty": 0.1}),
    "ridge counts": ("ridge", "count", {"family": "poisson", "exposure": "n", "folds": 4}),
    "bayes events": ("bayes", "event", {"family": "binomial"}),
    "bayes counts": ("bayes", "k", {"family": "poisson", "exposure": "n", "seed": 3}),
}

# Those whose formula has a further part, which comes last.
STRUCTURED = {
    "absorbed": ("ols", "amount", {}, "| site + f"),
    "absorbed counts": ("poisson", "count", {"exposure": "n"}, "| site"),
    "smooth": ("ols", "amount", {}, "+ s(w)"),
    "smooth absorbed": ("ols", "amount", {}, "+ s(w) | f"),
    "smooth counts": ("negbin", "count", {"exposure": "n"}, "+ s(w)"),
    "iv": ("iv", "amount", {}, "| w ~ lever"),
    "mixed": ("mixed", "amount", {}, "+ (1 | site) + (1 | f)"),
    "mixed events": ("mixed", "k", {"family": "binomial", "trials": "n"}, "+ (1 | site)"),
    "mixed counts": ("mixed", "count", {"family": "negbin", "exposure": "n"}, "+ (1 | site)"),
}
every_model = pytest.mark.parametrize("case", [*CASES, *OTHERS, *STRUCTURED])
plain_models = pytest.mark.parametrize("case", CASES)


@pytest.fixture(scope="module")
def data():
    random, size = np.random.default_rng(5), 240
    frame = pd.DataFrame({"x": random.normal(size=size), "z": random.uniform(1, 3, size)})
    frame["g"], frame["n"] = random.choice(list("abc"), size), random.integers(3, 20, size)
    eta = 0.5 * frame.x + 0.3 * (frame.g == "b") + 0.2 * (frame.z - 2)
    frame["amount"] = np.exp(1 + eta / 3) * random.gamma(9, 1 / 9, size)
    frame["event"] = 1 * (eta + random.logistic(size=size) > 0)
    frame["k"] = random.binomial(frame.n, 1 / (1 + np.exp(-eta - random.normal(0, 0.5, size))))
    frame["count"] = random.poisson(frame.n / 4 * np.exp(eta) * random.gamma(3, 1 / 3, size))
    frame["revenue"] = frame["count"] * frame.amount
    frame["grade"] = np.array(["low", "mid", "high", "top"])[np.digitize(eta + random.logistic(size=size), [-1, 0, 1])]
    frame = frame.assign(f=random.integers(0, 4, size), w=random.uniform(1, 9, size), site=random.integers(0, 40, size))
    return frame.assign(lever=frame.w + random.normal(size=size))


def spelled(case, right):
    model, outcome, options, *more = (CASES | OTHERS | STRUCTURED)[case]
    return model, " ".join([outcome, "~", right, *more]), options


def fitted(case, data, right=RIGHT, **more):
    model, formula, options = spelled(case, right)
    return getattr(lw, model)(formula, data, **options, **more)


def figures(table):
    return table.select_dtypes("number")


def test_every_model_and_family_has_a_case():
    assert {model for model, *_ in (CASES | OTHERS | STRUCTURED).values()} == MODELS.keys()
    assert {options.get("family", model) for model, _, options in CASES.values()} >= FAMILIES.keys()


def test_generic_code_names_no_model():
    """In its code, that is: a sentence may well mention one."""
    banned = {*MODELS, *FAMILIES, "binary", "logistic", "firth", "eliminated", "posterior"}
    for folder in ("inference", "diagnostics", "present"):
        for path in (ROOT / "src/leastwise" / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                words = [getattr(node, field, None) for field in ("id", "attr", "arg", "name", "module")]
                if isinstance(node, ast.Compare):
                    words += [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
                words = [] if ast.unparse(node) == "np.quantile" else words
                named = {part for word in words if isinstance(word, str) for part in re.split(r"[_.]", word.lower())}
                assert not named & banned, f"{path.name}, line {node.lineno}"


def test_no_two_modules_share_a_name():
    names = [path.name for path in (ROOT / "src").rglob("*.py") if not path.name.startswith("__")]
    assert len(names) == len(set(names))


@every_model
def test_effects_are_finite_differences_of_predictions(case, data):
    fit = fitted(case, data)
    shares = data.n if "trials" in spelled(case, RIGHT)[2] else None
    data = data.assign(site=-1, f=-1) if "mixed" in case else data.loc[fit.resid.index]  # Averaged over new groups.

    def mean(**changes):
        return np.atleast_1d(np.average(fit.predict(data.assign(**changes)), 0, shares))

    found = fit.effects()
    for name in ("x", "z"):
        slope = (mean(**{name: data[name] + 1e-5}) - mean(**{name: data[name] - 1e-5})) / 2e-5
        close(found[found.variable == name].estimate, slope, 6, 1e-9)
    with warnings.catch_warnings(action="ignore"):
        close(found[found.contrast == "c - a"].estimate, mean(g="c") - mean(g="a"))
        close(fit.means("g").estimate.to_numpy()[1::3], mean(g="b"))


@pytest.mark.parametrize("case", [case for case in CASES if case != "bayes"])
def test_errors_of_effects_are_those_of_the_delta_method(case, data):
    """Each direction's part in an effect's error is found by moving the fit along it."""
    from dataclasses import replace

    fit = fitted(case, data, cov="classical")
    inner = fit._fit

    def moved(along):
        state = {"cuts": np.column_stack([inner.cuts @ [1, *along], inner.cuts[:, 1:]])} if case == "ordinal" else {}
        other = replace(inner, solutions=tuple(own.moved(along) for own in inner.solutions), **state)
        return type(fit)(other, fit._frame, fit._naming).effects(variables="x").estimate.to_numpy()

    slopes = np.array([(moved(step) - moved(-step)) / 2e-4 for step in 1e-4 * np.eye(inner.solution.rank)])
    close(fit.effects(variables="x").se, np.sqrt(np.square(slopes).sum(axis=0) * inner.dispersion), 6)


@every_model
@pytest.mark.parametrize("source", ["polars", "csv", "parquet", "dask", "pieces"])
def test_every_source_gives_the_same_answer(case, source, data, tmp_path, request):
    want, path = fitted(case, data), tmp_path / f"t.{source}"
    answers = want.coefficients(), figures(want.effects()), want.predict()
    if source in ("csv", "parquet"):
        getattr(data, f"to_{source}")(path, index=False)
    if source == "pieces":
        request.getfixturevalue("in_small_pieces")
    given = {"polars": pl.from_pandas(data), "dask": dd.from_pandas(data, 5), "pieces": data}.get(source, path)
    fit = fitted(case, given)
    predicted = fit.predict().compute() if hasattr(fit.predict(), "compute") else fit.predict()
    for ours, theirs in zip((fit.coefficients(), figures(fit.effects()), predicted), answers):
        close(ours, theirs, 6, 1e-12)
    if source == "dask":
        close(fit.predict(given).compute().dropna(), answers[2], 7)
        close(fit.prediction_table(given).compute(), want.prediction_table(data), 6)


@every_model
def test_saving_and_pickling_change_nothing(case, data, tmp_path):
    fit = fitted(case, data)
    fit.save(tmp_path / "m.json")
    for other in (lw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit))):
        assert type(other) is type(fit) and other.summary() == fit.summary() and other.to_dict() == fit.to_dict()
        pd.testing.assert_frame_equal(other.prediction_table(data), fit.prediction_table(data), check_exact=True)
    assert other.explain() == fit.explain()


@every_model
def test_the_command_agrees_with_the_library(case, data, tmp_path):
    (model, formula, options), path, saved = spelled(case, RIGHT), tmp_path / "t.csv", tmp_path / "m.json"
    data.to_csv(path, index=False)
    flags = [
        word
        for name, value in options.items()
        for word in (f"--{name.replace('_', '-')}", ",".join(map(str, np.atleast_1d(value))))
    ]
    words = ["fit", path, formula, "--model", model, *flags, "--json", "--save", saved]
    fit, ran = fitted(case, path), CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert json.loads(ran.stdout) == fit.to_dict(checks=True)
    scored = pd.read_csv(io.StringIO(CliRunner().invoke(app, ["predict", str(saved), str(path)]).stdout))
    close(scored.filter(regex="^estimate").squeeze(), fit.predict(data), 9)
    case_text = CliRunner().invoke(
        app, ["predict", str(saved), "--at", "x=0", "g=a", "z=2", *(f"{n}=3" for n in fit.inputs if n not in "xgz")]
    )
    assert case_text.exit_code == 0 and ("95% interval" in case_text.stdout) == (case != "lasso events")


@every_model
def test_the_report_and_every_plot_can_be_made(case, data, tmp_path):
    fit = fitted(case, data, "x + g")
    fit.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "could not be validated" not in page and "nan" not in re.sub("(?s)<svg.*?</svg>", "", page).lower().split()
    assert fit.plot("coefficients").axes and fit.plot("fit", variable="g").axes
    assert "goes with" in fit.explain(standardized=True) and (
        "g[T.b]" if "Reference" in fit.summary() else "g[b]"
    ) in repr(lw.table(fit, fit))


@plain_models
@pytest.mark.parametrize("errors", [{}, {"cov": "HC1"}, {"cluster": "site"}], ids=str)
def test_frequencies_equal_the_expanded_rows(case, errors, data):
    if case == "bayes" and errors:
        return refused(lambda: lw.fit("bayes", "amount ~ x", data, **errors), "takes no", "ols")
    expanded = data.loc[data.index.repeat(data.f)].reset_index(drop=True)
    ours, theirs = fitted(case, data, freq_weights="f", **errors), fitted(case, expanded, **errors)
    assert (ours.nobs, ours.df_resid) == (theirs.nobs, theirs.df_resid)
    calls = [lambda fit: fit.coefficients(), lambda fit: figures(fit.effects()), lambda fit: fit.means("g")]
    calls += [lambda fit: fit.prediction_table(expanded[:9]), lambda fit: fit.vif()]
    calls.append(
        lambda fit: [
            value for name, value in fit.to_dict()["fit"].items() if name not in ("dropped", "covariance", "fractions")
        ]
    )
    if case != "bayes":
        calls += [lambda fit: fit.anova(), lambda fit: list(fit.cross_validate(4).measures.values())]
    if case not in ("bayes", "ordinal", "multinomial"):
        close(ours.influence().loc[data.index.repeat(data.f)], theirs.influence(), 6)
        calls.append(lambda fit: list(fit.cross_validate("loo").measures.values()))
    for call in calls:
        close(call(ours), call(theirs), 6, 1e-12)
    for name in {found.name for found in ours.check()} - {"independence", "influence"}:
        assert ours.check()[name].verdict == theirs.check()[name].verdict
    return None


@pytest.mark.parametrize("case", [case for case in CASES if case != "bayes"])
def test_survey_weights_have_no_unit_and_weight_the_averages(case, data):
    fit, scaled = (fitted(case, data.assign(w=data.w * unit), survey_weights="w") for unit in (1, 3e5))
    for call in (lambda fit: fit.coefficients(), lambda fit: figures(fit.effects()), lambda fit: fit.anova()):
        close(call(scaled), call(fit), 6, 1e-12)
    assert scaled.summary(checks=True) == fit.summary(checks=True) and np.isnan(fit.aic)
    shares = data.w * (data.n if "trials" in CASES[case][2] else 1)
    with warnings.catch_warnings(action="ignore"):
        close(fit.means("g").estimate.to_numpy()[::3], np.average(fit.predict(data.assign(g="a")), 0, shares))


@pytest.mark.parametrize("case", [case for case in CASES | OTHERS | STRUCTURED if case[:5] not in ("lasso", "ridge")])
def test_an_aliased_column_changes_nothing_else(case, data):
    with pytest.warns(lw.LeastwiseWarning, match="aliased"):
        fit = fitted(case, data.assign(twice=2 * data.x), "x + twice + g")
    close(fit.coefficients().dropna(), fitted(case, data, "x + g").coefficients(), 6)


@pytest.mark.parametrize("case", OTHERS | STRUCTURED)
def test_frequencies_equal_the_expanded_rows_in_the_other_models(case, data):
    expanded = data.loc[data.index.repeat(data.n % 3)].reset_index(drop=True)
    ours, theirs = fitted(case, data.assign(k3=data.n % 3), freq_weights="k3"), fitted(case, expanded)
    close((ours.nobs, ours.df_resid), (theirs.nobs, theirs.df_resid))
    for call in (
        lambda fit: fit.coefficients(),
        lambda fit: figures(fit.effects()),
        lambda fit: getattr(fit, "aic", 0),
    ):
        close(call(ours), call(theirs), 4, 1e-9)


@every_model
@pytest.mark.parametrize("spline", ["ns(x, 3)", "bs(x, 4)"])
def test_every_model_takes_splines_and_freezes_their_knots(case, spline, data, tmp_path):
    fit = fitted(case, data, f"{spline} * g")
    fit.save(tmp_path / "m.json")
    some = data.loc[fit.predict().index[:7]]
    close(lw.load(tmp_path / "m.json").predict(some), fit.predict()[:7], 7)
    assert "curve" in fit.explain() and figures(fit.effects()).estimate.notna().all()


@plain_models
def test_what_a_model_lacks_is_refused_by_name(case, data):
    fit, (model, outcome, options) = fitted(case, data, "x"), CASES[case]
    members = ("rsquared", "theta", "thresholds", "draws", "steps", "adjustment", "anova")
    for name in (name for name in members if not hasattr(type(fit), name)):
        refused(lambda name=name: getattr(fit, name), name, "belongs to")
    refused(lambda: fit.plot("nonsense"), "kind of plot")
    stray = {"firth": True} if model == "ordinal" else {"order": [1, 2]}
    refused(lambda: lw.fit(model, f"{outcome} ~ x", data, **options, **stray), *stray, "goes with")
    if outcome != "amount":
        refused(lambda: fitted(case, data, weights="w"), "freq_weights", "survey_weights", "trials")
    if outcome == "grade":
        refused(fit.influence, "leverage", model)
        refused(lambda: fit.cross_validate("loo"), "leverage")
        refused(lambda: fitted(case, data, cov="HC3"), "HC1")
    refused(lambda: fitted(case, data, freq_weights="w"), "count rows")


@pytest.mark.parametrize("case", [case for case in CASES if case != "bayes"])
def test_comparing_nested_models_is_the_test_of_the_term(case, data):
    small, large = (fitted(case, data, right, cov="classical") for right in ("x", "x + g"))
    found = lw.compare(small, large)
    if case == "negbin":  # Each model has a theta of its own, where anova holds it fixed.
        close(found.statistic.iloc[1], 2 * (large.llf - small.llf))
    else:
        close(found.p.iloc[1], large.anova().p["g"], 6)


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("ols", "bayes")])
def test_starting_from_a_sample_changes_no_answer(case, data, monkeypatch):
    many = pd.concat([data] * 9, ignore_index=True).sample(frac=0.9, random_state=1)
    many.iloc[1:9, many.columns.get_loc("g")] = "rare"  # The sample lacks it, and so cannot be fitted.
    for right in ("x + z", "x + g"):
        monkeypatch.setattr("leastwise.design.frame._WORTH_THINNING", 10**9)
        try:
            want = fitted(case, many, right).coefficients()
        except lw.SeparationError:
            want = None
        monkeypatch.setattr("leastwise.design.frame._WORTH_THINNING", 10)
        if want is None:
            refused(lambda right=right: fitted(case, many, right), "rare")
        else:
            close(fitted(case, many, right).coefficients(), want, 6, 1e-12)
