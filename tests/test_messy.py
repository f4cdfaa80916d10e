"""Gaps, rare levels, references, parts of dates, and new rows that a transform cannot take."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close, notes, refused

import leastwise as lw


@pytest.fixture
def messy(random):
    data = pd.DataFrame({"x": random.lognormal(size=300), "z": random.normal(size=300)})
    data["g"] = random.choice(list("abcde"), 300, p=[0.5, 0.3, 0.14, 0.03, 0.03])
    data["day"] = pd.Timestamp("2019-11-05 03:00") + pd.to_timedelta(np.arange(300) * 61, "h")
    data["y"] = data.x + (data.g == "b") + np.sin(data.day.dt.month) + random.normal(size=300)
    data.loc[::7, "x"], data.loc[::11, "g"], data.loc[::50, "y"] = np.nan, None, np.nan
    return data


def by_hand(data, like):
    used = like.dropna(subset="y")
    counts = used.g.value_counts()
    levels = data.g.where(data.g.isin(counts.index[counts >= 20]), "(other)").where(data.g.notna(), "(missing)")
    return data.assign(gap=1.0 * data.x.isna(), x=data.x.fillna(used.x.median()), g=levels)


@pytest.mark.parametrize("source", ["frame", "csv", "dask"])
def test_filling_and_lumping_equal_doing_it_by_hand(source, messy, tmp_path, engine):
    messy.to_csv(tmp_path / "t.csv", index=False)
    given = {"frame": messy, "csv": tmp_path / "t.csv", "dask": dd.from_pandas(messy, 3)}[source]
    fit, want = (
        lw.ols("y ~ log(x) + g * z", given, gaps="fill", rare=20),
        lw.ols("y ~ log(x) + gap + g * z", by_hand(messy, messy)),
    )
    new = pd.DataFrame({"x": [np.nan, 2, 3, 1], "g": ["a", "never", None, "d"], "z": 0.5})
    fit.save(tmp_path / "m.json")
    for own in (fit, lw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit))):
        close(own.prediction_table(new), want.prediction_table(by_hand(new, messy)))
    close(fit.params["x[missing]"], want.params["gap"])
    close(fit.cross_validate().rmse, want.cross_validate().rmse)
    assert fit.nobs == 294 and fit.inputs == ["x", "g", "z"] and "filled with the median" in notes(fit)


def test_a_formula_can_ask_it_of_one_predictor(messy):
    fit = lw.ols("y ~ fill(x) + lump(g, 20)", messy)
    assert list(fit.params.index) == [
        "Intercept",
        "fill(x)",
        *(f"lump(g, 20)[T.{n}]" for n in ("b", "c", "(other)")),
        "x[missing]",
    ]
    assert fit.nobs == len(messy.dropna(subset=["y", "g"])) and "x[missing]" not in str(fit.check()["linearity"].fix)
    close(lw.ols("y ~ fill(x) + fill(g)", messy).params, lw.ols("y ~ x + g", messy, gaps="fill").params)


@pytest.mark.parametrize("model", ["logit", "lasso", "quantile", "bayes", "mixed", "iv", "per_group"])
def test_every_kind_of_model_mends_its_table(model, messy, tmp_path):
    data = messy.assign(site=np.arange(300) % 3, lever=messy.z + np.arange(300) % 2).dropna(subset="y")
    formula = {"logit": "I(y > 2) ~ x + g", "mixed": "y ~ x + g + (1 | site)", "iv": "y ~ x + g | z ~ lever"}.get(
        model, "y ~ x + g"
    )
    fit = getattr(lw, model)(
        formula, data, gaps="fill", rare=20, reference={"g": "b"}, **{"by": "site"} if model == "per_group" else {}
    )
    fit.save(tmp_path / "m.json")
    close(lw.load(tmp_path / "m.json").predict(data), fit.predict())
    assert fit.predict().notna().all() and fit.summary()
    if model != "per_group":
        fit.report(tmp_path / "r.html")
        assert "gaps=" in (tmp_path / "r.html").read_text() and ("g[T.b]" not in fit.params)


def test_what_the_fitted_rows_never_had_is_still_predicted(messy):
    fit = lw.ols("y ~ z + g", messy[messy.g.isin(["a", "b"])], gaps="fill", rare=5)
    with pytest.warns(lw.LeastwiseWarning, match="never saw 'q'.*commonest"):
        found = fit.predict({"z": [None, 1, 1], "g": ["a", None, "q"]})
    close(found, fit.predict({"z": [messy[messy.g.isin(["a", "b"])].dropna(subset="y").z.median(), 1, 1], "g": "a"}))


def test_lost_rows_name_the_worst_column_and_the_way_out(messy):
    assert '(x: 43, g: 28 and y: 6). gaps="fill"' in notes(lw.ols("y ~ g + x", messy))
    assert "gaps" not in notes(lw.ols("y ~ z", messy))
    refused(lambda: lw.ols("y ~ x + w", messy.assign(w=np.where(messy.x.isna(), 1, np.nan))), "No rows", 'gaps="fill"')


def test_each_nan_is_counted_under_its_reason_and_stops_nothing(messy):
    fit = lw.ols("y ~ log(x) + g + cut(z, [-9, 0, 9]) + month(day)", messy[messy.day.dt.month != 7])
    new = {"x": [1, -1, None, 1, 1, 1, 0], "g": list("aaaqaaa"), "z": [0, 0, 0, 0, 20, 0, 0]}
    with pytest.warns(lw.LeastwiseWarning) as caught:
        found = fit.predict(new | {"day": ["2020-01-01"] * 5 + ["2020-07-01", "2020-01-01"]})
    told = " ".join(str(own.message) for own in caught)
    assert found.notna().tolist() == [True] + [False] * 6
    for words in (
        "1 row with missing values (x: 1)",
        "2 rows where log(x)",
        "1 row outside the breaks",
        "2 rows with a level",
    ):
        assert words in told


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("month(day)", lambda d: d.day.dt.month.astype("category")),
        ("quarter(day)", lambda d: d.day.dt.quarter.astype("category")),
        ("weekday(day)", lambda d: d.day.dt.weekday.astype("category")),
        ("hour(day)", lambda d: d.day.dt.hour.astype("category")),
        ("year(day)", lambda d: d.day.dt.year),
        ("cut(z, c(-1, 0, 0.5, Inf))", lambda d: pd.cut(d.z, [-1, 0, 0.5, np.inf])),
        ("cut(z, [-Inf, 0, 1], right=False)", lambda d: pd.cut(d.z, [-np.inf, 0, 1], right=False)),
        ("sin(2 * pi * z / 3)", lambda d: np.sin(2 * np.pi * d.z / 3)),
        ('I(g == "b")', lambda d: (1.0 * (d.g == "b")).where(d.g.notna())),
        ("I(g != 'a')", lambda d: (1.0 * (d.g != "a")).where(d.g.notna())),
        ('I(day >= "2020-03-01")', lambda d: d.day >= "2020-03-01"),
        ("factor(g)", lambda d: d.g),
    ],
)
def test_calculated_terms_equal_those_of_pandas(term, column, messy, tmp_path):
    fit, want = lw.ols(f"y ~ x * {term}", messy), lw.ols("y ~ x * v", messy.assign(v=column(messy)))
    close(fit.params, want.params, 7)
    fit.save(tmp_path / "m.json")
    close(lw.load(tmp_path / "m.json").predict(messy).loc[want.predict().index], want.predict(), 7)
    assert "goes with" in fit.explain() and fit.effects().estimate.notna().all() and fit.plot("effects").axes


def test_seasons_are_told_beside_a_trend(messy):
    fit = lw.ols("y ~ day + quarter(day)", messy)
    assert "ompared with quarter Q1, Q2 goes with" in fit.explain()
    close(fit.effects().estimate, fit.params[1:])


def test_a_comparison_with_text_moves_with_its_column(messy):
    fit, data = lw.ols('y ~ g + z:I(g == "b")', messy), messy.dropna(subset=["y", "g"])
    close(fit.means("g").estimate["b"], fit.predict(data.assign(g="b")).mean())
    event = lw.logit('I(g == "b") ~ z', messy)
    close(event.params, lw.logit("b ~ z", messy.dropna(subset="g").assign(b=lambda own: own.g == "b")).params)


def test_a_reference_keeps_the_usual_names(penguins):
    fit = lw.ols("body_mass_g ~ species", penguins, reference={"species": "Gentoo"})
    want = lw.ols('body_mass_g ~ C(species, Treatment("Gentoo"))', penguins)
    assert list(fit.params.index) == ["Intercept", "species[T.Adelie]", "species[T.Chinstrap]"]
    close(fit.coefficients(), want.coefficients())
    close(fit.predict(penguins), want.predict(penguins))


def test_a_log_of_one_more_is_undone(messy):
    fits = (lw.ols(f"{outcome} ~ z", messy) for outcome in ("log(x + 1)", "log(1 + x)", "log1p(x)"))
    first, *others = (fit.predict({"z": 0}, scale="original") for fit in fits)
    close(others, [first, first])


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("Surv(x, z) ~ g", {}, "no survival models"),
        ("y ~ lag(x)", {}, "shift()"),
        ("y ~ month(z)", {}, "needs dates"),
        ('y ~ I(z > "2020-01-01")', {}, "needs dates"),
        ('y ~ I(g == "bb")', {}, "Did you mean 'b'"),
        ('y ~ I(x * (g == "b"))', {}, "term of its own"),
        ('I(g == "b") ~ x', {}, "logit"),
        ("y ~ cut(x, 3)", {}, "breaks"),
        ("y ~ lump(g)", {}, "lump(g, 20)"),
        ("fill(y) ~ x", {}, "for predictors"),
        ("y ~ g", {"reference": {"g": "q"}}, "no row has"),
        ("y ~ z", {"reference": {"z": 1}}, "C(z)"),
        ("y ~ g", {"reference": "b"}, "for each factor"),
        ("y ~ g", {"reference": {"g": "e"}, "rare": 20}, "too few"),
        ("y ~ g", {"gaps": "mean"}, "'fill'"),
        ("y ~ g", {"rare": 0.1}, "fewest rows"),
    ],
)
def test_what_cannot_be_done_gets_a_true_answer(formula, options, words, messy):
    refused(lambda: lw.ols(formula, messy, **options), words)


def test_the_report_never_says_that_a_filled_table_was_not_imputed(messy):
    assert "no value was imputed" in lw.ols("y ~ x", messy).report()
    assert "no value was imputed" not in lw.ols("y ~ x", messy, gaps="fill").report()
