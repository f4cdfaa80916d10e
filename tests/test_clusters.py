"""Clustered errors where few clusters carry a coefficient, and two ways of clustering."""

import numpy as np
import pandas as pd
import pytest
from support import close, notes, refused

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def trial(random, clusters, treated, size=8):
    site = np.repeat(np.arange(clusters), size)
    noise = random.normal(size=clusters)[site] + random.normal(size=len(site))
    return pd.DataFrame({"site": site, "treated": 1 * (site < treated), "x": random.normal(size=len(site)), "y": noise})


@pytest.mark.parametrize(("clusters", "treated"), [(8, 2), (60, 3)])
def test_a_true_null_is_seldom_rejected(clusters, treated, random):
    """benchmarks/few_clusters.py has many more designs and runs."""
    tables = [trial(random, clusters, treated) for _ in range(300)]
    ours, usual = (
        np.mean([lw.ols("y ~ treated", own, cluster="site", cov=cov).pvalues["treated"] < 0.05 for own in tables])
        for cov in (None, "CR1")
    )
    assert ours < 0.08 < usual


@pytest.mark.parametrize("right", ["treated", "C(treated)", "I(3 - 2 * treated)", "treated:x", "C(treated, Sum)"])
@pytest.mark.parametrize("model", ["ols", "logit", "ordinal"])
def test_what_rests_on_one_cluster_has_no_error_however_it_is_coded(right, model, random):
    data = trial(random, 40, 1, 30).assign(
        z=random.normal(size=1200), y=random.integers(0, 2 + (model == "ordinal"), 1200)
    )
    fit = lw.fit(model, f"y ~ z + {right}", data, cluster="site")
    assert np.isnan(fit.bse.iloc[-1]) and fit.bse["z"] > 0 and "One cluster alone" in notes(fit)


def test_a_comparison_with_a_lone_reference_has_no_error(random):
    data = trial(random, 21, 0).assign(arm=lambda own: np.ceil(own.site / 10))
    fit = lw.ols("y ~ C(arm)", data, cluster="site")
    assert fit.bse.isna().all() and fit.means("arm", pairwise=True).se.isna().tolist() == [True, True, False]


def test_many_balanced_clusters_keep_their_numbers(random):
    data = trial(random, 80, 40)
    fit = lw.ols("y ~ treated + x", data, cluster="site")
    pd.testing.assert_frame_equal(
        fit.coefficients(), lw.ols("y ~ treated + x", data, cluster="site", cov="CR1").coefficients()
    )


def test_a_large_table_finds_its_few_carriers_and_adjusts_only_them(random, monkeypatch):
    data = trial(random, 300, 4)
    want = lw.ols("y ~ x + treated", data, cluster="site", cov="CR2").coefficients()
    monkeypatch.setattr("leastwise.uncertainty.cluster_sums._SCREENED_CELLS", 1)
    monkeypatch.setattr("leastwise.uncertainty.cluster_sums._FEWEST_SCREENED", 200)
    monkeypatch.setattr("leastwise.uncertainty.clusters._ALL_BLOCKS", 0)
    found = lw.ols("y ~ x + treated", data, cluster="site").coefficients()
    close(found[["se", "df"]].loc["treated"], want[["se", "df"]].loc["treated"], 3)


@pytest.mark.parametrize("right", ["x + treated + C(wave)", "x + C(site)", "x + treated:C(wave) + C(wave)"])
def test_cr2_is_the_same_whichever_way_a_factor_is_held(right, random, monkeypatch):
    data = trial(random, 12, 4).assign(wave=random.integers(0, 4, 96))
    want = lw.ols(f"y ~ {right}", data, cluster="site", cov="CR2").coefficients()
    monkeypatch.setattr("leastwise.design.design.ELIMINATE_ABOVE", 1)
    close(lw.ols(f"y ~ {right}", data, cluster="site", cov="CR2").coefficients(), want, 7)


def test_its_degrees_of_freedom_reach_effects_and_tests(random):
    fit = lw.ols("y ~ treated + x", trial(random, 10, 3), cluster="site")
    want = fit.coefficients().loc["treated"]
    close(fit.effects(variables="treated").iloc[0][want.index], want)
    close([fit.test("treated = 0").p, fit.anova().p["treated"]], [want.p] * 2)


def test_two_ways_are_the_sum_less_the_overlap(random, in_small_pieces):
    data = trial(random, 40, 20, 40).assign(year=random.integers(0, 40, 1600))
    data["cell"] = data.site * 40 + data.year

    def unscaled(name):
        count = data[name].nunique()
        return lw.ols("y ~ treated + x", data, cluster=name, cov="CR1").cov_params() * (count - 1) / count

    want = (unscaled("site") + unscaled("year") - unscaled("cell")) * 40 / 39
    close(lw.ols("y ~ treated + x", data, cluster=["site", "year"], cov="CR1").cov_params(), want)


def test_options_that_mean_nothing_are_refused(random):
    data = trial(random, 10, 3)
    refused(lambda: lw.ols("y ~ x", data, cov="CR2"), "cluster")
    refused(lambda: lw.ols("y ~ x", data, cluster=["site", "x", "treated"]), "two different")
    refused(lambda: lw.ols("y ~ x", data, cluster=["site", "site"]), "two different")
