"""Verdicts on the simulated scenarios of benchmarks/calibration.py, and fixes that settle them."""

import numpy as np
import pandas as pd
import pytest
from calibration import FAULTS, HARMLESS, SOUND, alarms, streaky
from support import close

import leastwise as lw


@pytest.mark.parametrize(
    ("number", "matters", "words"),
    [(1, [], ""), (2, ["linearity"], "curved"), (3, ["influence"], "0.3454"), (4, ["influence"], "alone decides")],
)
def test_anscombes_four_get_their_four_diagnoses(number, matters, words):
    fit = lw.ols("y ~ x", pd.read_csv("examples/anscombe.csv").query(f"set == {number}"))
    close(fit.params, [3, 0.5], 3)
    assert [found.name for found in fit.check().having("matters")] == matters
    assert words in next(iter(fit.check())).message


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize(("rows", "runs"), [(30, 200), (300, 60)])
def test_sound_models_seldom_raise_an_alarm(name, rows, runs):
    assert alarms(SOUND[name], rows, runs)["any"] <= 0.05


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_departures_do_not_matter_in_large_samples(name):
    assert not alarms(HARMLESS[name], 200_000, 2)


@pytest.mark.parametrize("name", FAULTS)
def test_planted_faults_are_found_under_their_own_name(name):
    check, scenario = FAULTS[name]
    assert alarms(scenario, 300, 30)[check] >= 0.9


@pytest.mark.parametrize(
    "name", [name for name, (check, _) in FAULTS.items() if check not in ("normality", "calibration")]
)
def test_pasting_the_fix_settles_the_finding(name, random, monkeypatch):
    calls, fit_model = [], lw.api.calls.fit
    monkeypatch.setattr(
        lw.api.calls, "fit", lambda model, **given: calls.append((model, given)) or fit_model(model, **given)
    )
    check, scenario = FAULTS[name]
    found = scenario(random, 300).check()[check]
    model, formula, data = calls[0][0], calls[0][1]["formula"], calls[0][1]["data"]
    formula, options = (found.fix, {}) if "~" in found.fix else (formula, eval(f"dict({found.fix})"))
    assert found.verdict == "matters" != getattr(lw, model)(formula, data, **options).check()[check].verdict


def test_a_multiplicative_outcome_is_offered_its_log(random):
    x = random.uniform(0, 3, 400)
    findings = lw.ols("y ~ x", {"x": x, "y": 2.7 ** (x + random.normal(0, 0.5, 400))}).check()
    assert findings["spread"].fix == "log(y) ~ x"


def test_a_wild_row_is_found_among_more_rows_than_the_sample_holds(random):
    x, y = random.normal(size=(2, 150_000))
    x[77_777], y[77_777] = 300, 100
    assert lw.ols("y ~ x", {"x": x, "y": y}).check()["influence"].fix == "exclude=[77777]"


def test_short_panels_are_no_independence_alarm_and_keep_their_curves(random):
    x, noise, person = *random.normal(size=(2, 90_000)), pd.RangeIndex(90_000) // 3
    data = {"x": x, "id": person, "y": x + person % 7 + noise}
    assert not lw.ols("y ~ x + C(id)", data).check().having("matters")
    assert (
        lw.ols("y ~ x + C(id)", data | {"y": data["y"] + x * x / 3}).check()["linearity"].fix
        == "y ~ x + C(id) + I(x ** 2)"
    )


def test_findings_do_not_depend_on_the_partitions(request):
    def findings():
        return repr(lw.ols("body_mass_g ~ bill_length_mm + sex", "examples/penguins.csv").check())

    whole = findings()
    request.getfixturevalue("in_small_pieces")
    assert findings() == whole


@pytest.mark.parametrize(("formula", "fix"), [("y ~ 0 + x", "y ~ x"), ("v ~ x:C(g)", "v ~ x:C(g) + C(g)")])
def test_a_missing_lower_term_is_not_called_a_curve(formula, fix, random):
    x, g, noise = random.uniform(1, 9, 300), random.integers(0, 2, 300), random.normal(size=300)
    assert lw.ols(formula, {"x": x, "g": g, "y": 5 + x + noise, "v": x + 4 * g + noise}).check()["linearity"].fix == fix


def test_errors_that_do_not_reach_far_enough_leave_the_dependence(random):
    data = {"x": random.normal(size=400), "y": random.normal(size=400).cumsum(), "row": range(400)}
    for options in ({"cov": "HAC", "lags": 0}, {"cluster": "row"}):
        assert lw.ols("y ~ x", data, **options).check()["independence"].verdict == "matters"
    panel = data | {"row": pd.RangeIndex(400) // 8, "y": random.normal(size=400) + random.normal(size=50).repeat(8)}
    assert [lw.ols("y ~ x", panel, cluster=name).check()["independence"].verdict for name in (None, "row")] == [
        "matters",
        "fine",
    ]


def test_rows_on_a_missed_curve_are_not_offered_for_exclusion(random):
    x = random.lognormal(size=300)
    findings = lw.ols("y ~ x", {"x": x, "y": 3 * pd.Series(x).transform("log") + random.normal(size=300)}).check()
    assert findings["linearity"].fix == "y ~ log(x)" and not findings["influence"].fix


def test_a_separated_firth_fit_has_no_residuals_to_judge(random):
    x = random.normal(size=300)
    assert lw.logit("y ~ x", {"x": x, "y": x > 0}, firth=True).check()["calibration"].verdict == "unknown"


def test_a_missed_curve_does_not_hide_dependence(random):
    x = random.normal(size=500)
    found = lw.ols("y ~ x", {"x": x, "y": x + 0.6 * x * x + streaky(random.normal(size=500), 0.7)}).check()
    assert found["linearity"].verdict == found["independence"].verdict == "matters"


def test_a_missed_curve_in_sorted_rows_is_not_dependence(random):
    x = np.sort(random.normal(size=500))
    found = lw.ols("y ~ x", {"x": x, "y": x + 0.6 * x * x + random.normal(size=500)}).check()["independence"]
    assert found.verdict == "fine" and "apart from the missed pattern" in found.message


def test_the_change_in_a_standard_error_is_the_one_that_the_fix_makes(random):
    x, z = random.normal(size=(2, 300))
    data = {"x": x, "z": z, "y": x + z + random.normal(size=300) * (0.6 + np.abs(z))}
    fit, robust = lw.ols("y ~ x + z", data), lw.ols("y ~ x + z", data, cov="HC3")
    found = fit.check()["spread"]
    assert f"standard error of z about {robust.bse['z'] / fit.bse['z'] - 1:.0%} larger" in found.message
    assert "--cov HC3" in str(found) and found.fix == 'cov="HC3"'


def test_collinearity_drops_only_what_the_fit_can_spare(random):
    a, b, noise = random.normal(size=(3, 400))
    data = {"a": a, "twin_a": a + 0.1 * random.normal(size=400), "b": b, "twin_b": b + 0.1 * random.normal(size=400)}
    data["y"] = 3 * data["twin_a"] + 4 * (data["b"] - data["twin_b"]) + noise
    assert lw.ols("y ~ .", data).check()["collinearity"].fix == "y ~ twin_a + b + twin_b"
    assert "keep them" in lw.ols("y ~ twin_a + b + twin_b", data).check()["collinearity"].fix


@pytest.mark.parametrize(
    ("shape", "fix"), [(np.log, "y ~ log(x)"), (lambda x: -((x - 14) ** 2) / 60, "y ~ x + I(x ** 2)")]
)
def test_the_curve_that_fits_best_is_offered(shape, fix, random):
    x = random.uniform(1, 20, 2000)
    assert lw.ols("y ~ x", {"x": x, "y": shape(x) + random.normal(size=2000) - 2}).check()["linearity"].fix == fix


def test_the_evidence_for_long_tails_shows_an_interval_that_fails(random):
    x = random.normal(size=4000)
    message = lw.ols("y ~ x", {"x": x, "y": x + random.standard_t(3, 4000)}).check()["normality"].message
    assert "A 50% prediction interval" in message
