"""Tests, effects, adjustment, comparison and validation, against refits, exact algebra and simulation."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn import metrics
from support import close, notes, refused

import leastwise as lw
from leastwise.inference.tukey import Tukey

MASS = "body_mass_g ~ flipper_length_mm"


def test_hypotheses_written_as_text(penguins, engine):
    formula = f"{MASS} + species + I(bill_depth_mm ** 2)"
    fit, want = lw.ols(formula, penguins, cov="HC2"), smf.ols(formula, penguins).fit(cov_type="HC2")
    found = fit.test(
        "species[T.Gentoo] = 2 * (flipper_length_mm - 3) - species[T.Chinstrap] / 4", "I(bill_depth_mm^2) = 5"
    )
    same = want.f_test(
        "species[T.Gentoo] = 2 * flipper_length_mm - 6 - 0.25 * species[T.Chinstrap], I(bill_depth_mm ** 2) = 5"
    )
    close([found.statistic, found.p], [same.fvalue, same.pvalue])
    close(fit.test("species[T.Gentoo] = species[T.Chinstrap] = 0").p, fit.anova().loc["species", "p"])
    refused(lambda: fit.test("fliper_length_mm = 0"), "Did you mean 'flipper_length_mm'")
    refused(lambda: fit.test("flipper_length_mm * Intercept = 0"), "only be added")
    with pytest.warns(lw.LeastwiseWarning, match="singular"):
        assert np.isnan(fit.test("Intercept = 0", "2 * Intercept = 0").p)


@pytest.mark.parametrize("cov", [None, "CR1"])
@pytest.mark.filterwarnings("ignore:Few clusters")
def test_more_hypotheses_than_clusters_have_no_test(cov, penguins):
    fit = lw.ols(f"{MASS} + species + sex", penguins, cluster="year", cov=cov)
    assert np.isnan(fit.fvalue) and fit.bse.notna().all() and "Few clusters" in notes(fit)


@pytest.mark.parametrize("clusters", ["firm", "industry"])
def test_a_factor_nested_in_the_clusters(clusters, random, engine):
    firm = np.arange(400) % 40
    data = pd.DataFrame(
        {"firm": firm, "industry": firm // 2, "x": random.normal(size=400), "y": random.normal(size=400)}
    )
    fit, count = lw.ols("y ~ x + C(firm)", data, cluster=clusters, cov="CR1"), data[clusters].nunique()
    dx = data.x - data.groupby("firm").x.transform("mean")
    scores = (dx * fit.resid).groupby(data[clusters]).sum()
    se = np.sqrt(scores @ scores * count / (count - 1) * 399 / 398) / (dx @ dx)
    close(fit.bse["x"], se, 10)
    close(fit.pvalues["x"], 2 * stats.t.sf(abs(fit.params["x"]) / se, count - 1))
    assert fit.bse.drop("x").isna().all() and "within clusters" in notes(fit)
    close(fit.effects(variables="x")["se"], [se])


def test_a_row_of_leverage_one_is_named_and_leaves_the_rest_alone(penguins, engine):
    data = penguins.assign(species=penguins.species.mask(penguins.index == 7, "Odd"))
    fit, want = (lw.ols(f"{MASS} + species", rows, cov="HC3") for rows in (data, data.drop(7)))
    close(fit.bse[want.bse.index], want.bse)
    assert fit.bse["species[T.Odd]"] > fit.sigma and "Row 7: leverage 1" in notes(fit)
    assert "Row 7: leverage 1" in notes(lw.ols(f"{MASS} + species", data, cov="HC0"))


CURVED = {
    "ols": "bwt ~ race * log(lwt) + poly(age, 2) + I(age * smoke) + C(ui)",
    "logged": "log(bwt) ~ race * lwt + sqrt(age)",
    "logit": "low ~ race + lwt * C(ui) + age + I(age^2)",
}


@pytest.mark.parametrize("kind", CURVED)
@pytest.mark.parametrize("engine", ["plain", "pieces", "eliminated"], indirect=True)
def test_effects_are_average_changes_in_prediction(kind, birthwt, engine):
    fit = (lw.logit if kind == "logit" else lw.ols)(CURVED[kind], birthwt, cov="HC1")
    scale = "original" if kind == "logged" else "formula"
    found = fit.effects(by="ht", at={"age": [20, 30]}, scale=scale).set_index(["variable", "contrast", "ht", "age"])
    rows = birthwt[birthwt.ht == 1].assign(age=30)

    def change(a, b):
        return (fit.predict(rows.assign(**a), scale=scale) - fit.predict(rows.assign(**b), scale=scale)).mean()

    close(found.loc[("race", "white - black", "1", 30), "estimate"], change({"race": "white"}, {"race": "black"}))
    for name in ("lwt", "age"):
        slope = change({name: rows[name] + 1e-4}, {name: rows[name] - 1e-4}) / 2e-4
        close(found.loc[(name, "slope", "1", 30), "estimate"], slope, 6)


def test_errors_of_effects_are_the_delta_methods(birthwt, engine):
    formula = "low ~ race + lwt + age"
    want = smf.logit(formula, birthwt).fit(disp=0, tol=1e-12).get_margeff()
    close(
        lw.logit(formula, birthwt).effects(variables=["lwt", "age"])[["estimate", "se"]].T,
        [want.margeff[2:], want.margeff_se[2:]],
        7,
    )
    fit = lw.ols("bwt ~ lwt * race", birthwt)
    slopes = fit.effects(by="race").set_index("race")
    close(slopes.loc["white", "p"], fit.test("lwt + lwt:race[T.white] = 0").p)
    means = lw.logit(formula, birthwt).means("race")
    assert ((means.ci_lower > 0) & (means.ci_lower < means.estimate) & (means.ci_upper < 1)).all()


def test_a_logged_outcome_answers_with_a_median_and_says_so(penguins):
    fit = lw.ols("log10(body_mass_g) ~ flipper_length_mm + sex", penguins)
    new = {"flipper_length_mm": 200, "sex": "male"}
    original, ends = fit.prediction_table(new, scale="original"), ["estimate", "ci_lower", "pi_upper"]
    close(original[ends], 10 ** fit.prediction_table(new)[ends], 12)
    assert all(
        "median body_mass_g" in str(shown)
        for shown in (original, fit.predict(new, scale="original"), fit.means("sex", scale="original"))
    )


@pytest.mark.parametrize(("groups", "df"), [(2, 1), (3, 5), (10, 40), (50, 3000)])
def test_the_studentized_range(groups, df):
    sizes = np.array([0.3, 2, 3.5, 5])
    tukey, theirs = Tukey(groups, df), stats.studentized_range(groups, df)
    close(list(map(tukey.p, sizes)), theirs.sf(sizes * np.sqrt(2)), 6, 1e-11)
    for alpha in (0.9, 0.05):
        close(theirs.sf(tukey.critical(alpha) * np.sqrt(2)), alpha, 6)
    close(Tukey(2, df).critical(1e-6), stats.t.isf(5e-7, df))  # So far out, SciPy's range is no reference.


def test_species_accounts_for_the_fall_in_the_flipper_slope(penguins):
    found = lw.ols(f"{MASS} + C(species)", penguins).adjustment("flipper_length_mm")
    close([found.crude, found.adjusted, found.shares.loc["C(species)", "estimate"]], [49.686, 40.705, 8.980], 4)


@pytest.mark.parametrize("variable", ["flipper_length_mm", "sex"])
def test_shares_are_those_of_auxiliary_regressions(variable, penguins, engine):
    data, options = penguins.dropna(), {"weights": "bill_length_mm"}
    fit = lw.ols(f"{MASS} + species + sex + bill_depth_mm + I(bill_depth_mm^2)", penguins, **options)
    found = fit.adjustment(variable)
    crude = lw.ols(f"body_mass_g ~ {variable}", data, **options)
    close(found.estimates.loc["crude", ["estimate", "se"]], [crude.params.iloc[1], crude.bse.iloc[1]])
    close(found.shares["estimate"].sum(), found.crude - found.adjusted)
    part = data.species.map(lambda name: fit.params.get(f"species[T.{name}]", 0))
    close(
        found.shares.loc["species", "estimate"],
        lw.ols(f"part ~ {variable}", data.assign(part=part), **options).params.iloc[1],
    )


def test_intervals_cover(random):
    """Each of these 95% intervals, over 400 samples. The bounds are three standard errors from 0.95."""
    covered = []
    for _ in range(400):
        n, g = 300, np.arange(300) // 5
        x, noise = random.normal(size=(2, n))
        z, streak = 0.5 * x + random.normal(size=n), np.convolve(random.normal(size=3001), [1, 0.4], "valid")
        data = {"x": x, "z": z, "g": g, "k": g % 3, "u": x + random.normal(size=60)[g]}
        plain = lw.ols("y ~ x + z + C(k)", data | {"y": x + 2 * z + noise})
        ends = [
            (plain.conf_int().loc["x"], 1),
            (plain.adjustment("x").shares.loc["z", ["ci_lower", "ci_upper"]], 1),
            (plain.prediction_table({"x": 1, "z": 0, "k": 0}).loc[0, ["pi_lower", "pi_upper"]], 1 + random.normal()),
            (lw.ols("y ~ x", data | {"y": x + noise * np.exp(x / 2)}, cov="HC3").conf_int().loc["x"], 1),
            (lw.ols("y ~ u", data | {"y": noise + random.normal(size=60)[g]}, cluster="g").conf_int().loc["u"], 0),
            (lw.ols("y ~ t", {"y": streak, "t": np.arange(3000)}, cov="HAC", lags=20).conf_int().loc["t"], 0),
        ]
        pairs = plain.means("k", pairwise=True) if len(covered) % 4 == 0 else None
        covered.append(
            [lower <= truth <= upper for (lower, upper), truth in ends]
            + [np.nan if pairs is None else (pairs.p > 0.05).all()]
        )
    shares = np.nanmean(covered, axis=0)
    assert (np.abs(shares[:-1] - 0.95) < 0.033).all() and shares[-1] > 0.88, shares


def test_models_are_compared_on_the_rows_that_they_share(penguins):
    for small_data in (penguins, penguins.dropna(subset="body_mass_g"), "examples/penguins.csv"):
        small, large = lw.ols(f"{MASS} + C(species)", small_data), lw.ols(f"{MASS} + C(species) + sex", penguins)
        with pytest.warns(lw.LeastwiseWarning, match="333"):
            found = lw.compare(small, large)
        assert found["nobs"].tolist() == [333, 333] and small.nobs == 342
        close(found["rsquared_adj"].round(4), [0.7851, 0.8653])
        close(found["p"], [np.nan, large.pvalues["sex[T.male]"]])
        close(found["cv_rmse"].iloc[1], large.cross_validate("loo").rmse)


def test_only_nested_models_are_tested(penguins):
    def p(*rights, **options):
        return lw.compare(*(lw.ols(f"body_mass_g ~ {right}", penguins, **options) for right in rights))["p"].iloc[1]

    assert round(p("flipper_length_mm * species", "flipper_length_mm + C(species)"), 3) == 0.004
    close(p("bill_depth_mm", "poly(bill_depth_mm, 2)"), p("bill_depth_mm", "bill_depth_mm + I(bill_depth_mm^2)"))
    close(
        p("year", "year + bill_depth_mm", cov="HC3"),
        lw.ols("body_mass_g ~ year + bill_depth_mm", penguins, cov="HC3").pvalues.iloc[2],
    )
    assert np.isnan(p("bill_depth_mm", "species")) and p("year", "C(year)") < 1


def test_an_outcome_and_its_log_are_put_on_one_scale(penguins):
    data = penguins.dropna()
    plain, logged, base2 = (
        lw.ols(f"{y} ~ flipper_length_mm", data) for y in ("body_mass_g", "log(body_mass_g)", "log2(body_mass_g)")
    )
    found = lw.compare(plain, logged, base2)
    close(found["aic"], [plain.aic, *[logged.aic + 2 * np.log(data.body_mass_g).sum()] * 2])
    held_out = np.log(data.body_mass_g) - logged.resid / (1 - logged.influence()["leverage"])
    close(found["cv_rmse"].iloc[1:], [metrics.root_mean_squared_error(data.body_mass_g, np.exp(held_out))] * 2)
    assert found["p"].isna().all()


def test_what_cannot_be_compared_is_refused(penguins):
    fit = lw.ols(MASS, penguins)
    refused(lambda: lw.compare(fit, lw.ols("year ~ flipper_length_mm", penguins)), "one scale")
    refused(lambda: lw.compare(fit, lw.ols(MASS, penguins, weights="bill_depth_mm")), "weights")
    refused(
        lambda: lw.compare(fit, lw.ols(MASS, penguins.assign(body_mass_g=penguins.body_mass_g + 1))), "different data"
    )
    refused(lambda: lw.compare(fit, lw.logit("sex ~ body_mass_g", penguins, event="male")), "all of one kind")
    refused(lambda: lw.compare(fit), "two or more")


@pytest.mark.parametrize("model", [lw.ols, lw.logit])
def test_validation_is_refitting_without_each_fold(model, birthwt, engine):
    data = birthwt.assign(fold=np.arange(189) % 4, race=birthwt.race.mask(birthwt.index.isin([0, 160, 164, 8]), "aaa"))
    formula = "low ~ race + lwt + I(lwt^2)"
    parts = [model(formula, data[data.fold != k]).predict(data[data.fold == k]) for k in range(4)]
    predicted = pd.concat(parts).dropna()
    found, y = model(formula, data).cross_validate("fold"), data.low[predicted.index]
    assert (found.nobs, found.unscored) == (185, 4) and "4 rows could not be scored" in notes(found)
    if model is lw.ols:
        measures = {
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
            "rsquared": metrics.r2_score,
        }
    else:
        measures = {"log_loss": metrics.log_loss, "brier": metrics.brier_score_loss, "auc": metrics.roc_auc_score}
    close([getattr(found, name) for name in measures], [measure(y, predicted) for measure in measures.values()])


def test_leave_one_out_and_random_folds(penguins, request):
    data = penguins.dropna()[::9]
    fit = lw.ols(MASS, data)
    errors = [
        data.body_mass_g[row] - lw.ols(MASS, data.drop(row)).predict(data.loc[[row]]).item() for row in data.index
    ]
    close([fit.cross_validate("loo").mae, fit.cross_validate(len(data)).mae], [np.abs(errors).mean()] * 2)
    first = fit.cross_validate(5, seed=1).rmse
    assert first != fit.cross_validate(5, seed=2).rmse
    request.getfixturevalue("in_small_pieces")
    close(lw.ols(MASS, data).cross_validate(5, seed=1).rmse, first, 12)
    refused(lambda: fit.cross_validate(1), "folds")
    refused(lambda: lw.ols("body_mass_g ~ species", data).cross_validate("species"), "No row")


@pytest.mark.parametrize("engine", ["plain", "pieces"], indirect=True)
def test_correlations_use_each_pairs_own_rows(penguins, engine):
    data = penguins.assign(year=(penguins.year + 1e9).mask(penguins.index % 5 == 0))
    found = lw.correlate(data)
    assert len(found) == 10
    for row in found.itertuples():
        pair = data[[row.x, row.y]].dropna()
        want = stats.pearsonr(pair[row.x], pair[row.y])
        close([row.nobs, row.estimate, row.p, row.ci_lower], [len(pair), *want, want.confidence_interval().low], 6)
    assert lw.correlate({"a": [1, 2, 3], "b": [0.1] * 3})["estimate"].isna().all()
    refused(lambda: lw.correlate(data, ["year", "sex"]), "'sex'")


def test_a_column_of_the_same_name_and_other_values_does_not_nest(birthwt):
    other = birthwt.assign(lwt=birthwt.lwt.to_numpy()[::-1])
    assert lw.compare(lw.ols("bwt ~ lwt", birthwt), lw.ols("bwt ~ lwt + age", other))["p"].isna().all()


@pytest.fixture
def graded(random):
    return pd.DataFrame({"k": random.integers(1, 5, 400), **dict(zip("xze", random.normal(size=(3, 400))))})


def test_a_column_that_is_a_factor_and_a_number_is_set_as_both(graded, engine):
    data = graded.assign(z=graded.z + 10).eval("y = k * z + 5 * x * (k == 2) + e")
    fit = lw.ols("y ~ C(k) * x + k:z", data)
    close(fit.means("k")["estimate"], [fit.predict(data.assign(k=k)).mean() for k in (1, 2, 3, 4)])
    slopes = fit.effects(at={"k": [1, 2]}, variables="x")["estimate"]
    close(slopes, fit.params["x"] + np.array([0, fit.params["C(k)[T.2]:x"]]))
    typical = {name: np.quantile(data[name], 0.5, method="lower") for name in "xz"}
    close(fit.plot("effects", variable="k").axes[0].lines[0].get_ydata(), fit.predict({"k": [1, 2, 3, 4], **typical}))


def test_a_comparison_crossed_with_its_own_column_is_a_jump(graded):
    fit = lw.ols("y ~ x * I(x > -0.5)", graded.eval("y = (3 * (x + 0.5) + 2) * (x > -0.5) + e / 100"))
    jump = np.diff(fit.predict({"x": [-0.5, -0.5 + 1e-12]})).item()
    close(fit.effects()["estimate"].iloc[-1], jump)
    assert f"Right where x is -0.5, having x > -0.5 goes with {jump:.4f} higher" in fit.explain()


def test_a_level_within_one_cluster_has_no_error(graded, engine):
    data = graded.assign(g=np.where(graded.index % 40, graded.k, 9), c=graded.index % 40)
    with warnings.catch_warnings(action="ignore"):
        fit = lw.ols("e ~ x + C(g)", data, cluster="c")
    assert fit.bse.isna().tolist() == [name == "C(g)[T.9]" for name in fit.bse.index]
    assert "standard error" in notes(fit)


def test_sentences_hold_no_nan_and_no_odds_of_zero(graded):
    wild = graded.assign(q=graded.index % 130, v=graded.index % 130 * 2.0, y=graded.e + 20 * (graded.index == 5))
    twins = graded.assign(z=graded.x + graded.z / 20, b=graded.x + graded.e > 0).head(60)
    texts = [lw.ols("y ~ C(q) + v", wild).check()["influence"].message, lw.logit("b ~ x + z", twins).explain()]
    texts.append(lw.ols("y ~ sqrt(k)", graded.assign(k=graded.k - 1, y=graded.e + graded.k)).explain())
    assert not re.search(r"(?i)\bnan\b|with 0 times", " ".join(texts))


@pytest.mark.parametrize("lags", [3, 60])
def test_newey_west_is_the_same_however_the_levels_are_held(lags, random, monkeypatch, tmp_path):
    data = {"x": random.normal(size=300), "g": random.integers(0, 8, 300), "h": random.integers(0, 3, 300)}
    data["y"] = np.cumsum(random.normal(size=300))

    def answers():
        fit = lw.ols("y ~ x + C(g) + C(h)", data, cov="HAC", lags=lags)
        tables = fit.cov_params(), fit.means("h").se, fit.prediction_table(data).se, fit.adjustment("x").shares.se
        return fit, np.concatenate([*map(np.ravel, tables), [fit.test("C(g)[T.1] = C(g)[T.2]").p, fit.fvalue]])

    want = answers()[1]
    monkeypatch.setattr("leastwise.design.design.ELIMINATE_ABOVE", 4)
    close(answers()[1], want)
    monkeypatch.setattr("leastwise.uncertainty.newey_west.MAX_JOINT", 4)
    fit, found = answers()
    close(found, want)
    fit.save(tmp_path / "m.json")
    loaded = lw.load(tmp_path / "m.json")
    assert loaded.summary() == fit.summary() and loaded.prediction_table(data).equals(fit.prediction_table(data))
    refused(lambda: loaded.test("C(g)[T.1] = C(g)[T.2]"), "fitted rows")


@pytest.mark.parametrize(
    "options", [{}, {"cov": "HC0"}, {"cov": "HC3"}, {"cov": "HAC"}, {"cluster": "c", "cov": "CR1"}]
)
@pytest.mark.parametrize("unit", [1e-14, 1e30])
def test_no_answer_depends_on_the_weights_unit(options, unit, random):
    data = {name: random.normal(size=900) for name in "xy"} | {"g": np.arange(900) % 120, "c": np.arange(900) // 3}
    weights = random.uniform(1, 3, 900)

    def answers(weights):
        fit = lw.ols("y ~ x + C(g)", data | {"w": weights}, weights="w", **options)
        tests = fit.fvalue, fit.test("C(g)[T.1] = x", "C(g)[T.2] = 0").statistic
        return np.concatenate([fit.bse, fit.anova().statistic[:-1], tests, fit.influence().cooks, fit.vif()])

    want = answers(weights)
    assert np.isfinite(want).all()
    close(answers(weights * unit), want, 7)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HAC"])
def test_a_level_of_one_row_is_as_uncertain_as_one_row(cov, penguins):
    penguins.loc[7, "species"] = "Odd"
    fit = lw.ols(f"{MASS} + species", penguins, cov=cov)
    assert 0.9 < fit.bse["species[T.Odd]"] / fit.sigma < 1.1


def test_new_rows_without_weights_have_no_prediction_interval(penguins):
    fit = lw.ols(MASS, penguins, weights="bill_depth_mm")
    with pytest.warns(lw.LeastwiseWarning, match="NaN"):
        found = fit.prediction_table({"flipper_length_mm": 200})
    assert found[["pi_lower", "pi_upper"]].isna().all(axis=None) and found.ci_lower.notna().all()


def test_a_report_holds_out_whole_clusters(random, tmp_path):
    site = np.arange(400) // 20
    data = {
        "site": site,
        "y": random.normal(size=20)[site] + random.normal(size=400) / 10,
        "z": random.normal(size=400),
    }
    data |= {f"x{at}": random.normal(size=20)[site] for at in range(12)}
    lw.ols("y ~ . - z", data, cluster="site").report(tmp_path / "r.html")
    assert "validation by site" in (page := (tmp_path / "r.html").read_text("utf-8")) and "no better than" in page
    lw.ols("y ~ z + C(site)", data, cluster="site").report(tmp_path / "r.html")
    assert "further rows of the same site" in (tmp_path / "r.html").read_text("utf-8")
