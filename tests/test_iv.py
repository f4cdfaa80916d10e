"""Instruments, beyond what R's answers show."""

import numpy as np
import pandas as pd
import pytest
from support import close, notes, refused

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def market(random, strength, size=200):
    frame = pd.DataFrame(random.normal(size=(size, 4)), columns=["w", "z", "q", "u"])
    frame["x"] = strength * (frame.z + frame.q) + frame.w + frame.u + random.normal(0, 0.3, size)
    return frame.assign(
        y=frame.x + frame.w + 2 * frame.u, g=random.integers(0, 50, size), h=random.integers(0, 4, size)
    )


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"cov": "HAC"}, {"cluster": "g", "cov": "CR2"}], ids=str)
@pytest.mark.parametrize("absorbed", ["", "| h"])
def test_a_weak_interval_ends_where_the_instruments_test_fails(options, absorbed, random):
    data = market(random, 0.25)
    fit = lw.iv(f"y ~ w {absorbed} | x ~ z + q", data, **options)
    assert fit.check()["instruments"].verdict == "matters" and "Anderson" in notes(fit)

    def p(value):
        return lw.ols(f"v ~ w + z + q {absorbed}", data.assign(v=data.y - value * data.x), **options).test("z", "q").p

    close([p(end) for end in fit.conf_int().loc["x"]], [0.05, 0.05], 6)
    close([fit.pvalues["x"], fit.test("x = 1").p], [p(0), p(1)], 6)
    close(fit.effects(variables="x")[["ci_lower", "ci_upper"]], fit.conf_int().loc[["x"]])


def test_intervals_cover_with_useless_instruments(random):
    ends = np.array([lw.iv("y ~ w | x ~ z", market(random, 0.03, 80)).conf_int().loc["x"] for _ in range(150)])
    assert np.mean((ends[:, 0] < 1) & (ends[:, 1] > 1)) > 0.9 and np.isinf(ends).any()


def test_two_columns_that_share_one_strong_instrument_are_weak(random):
    data = market(random, 1).assign(r=random.normal(size=200))
    data["v"] = data.z + data.q + random.normal(size=200)
    fit = lw.iv("y ~ w | x + v ~ z + q + r", data)
    assert fit.first_stage.statistic.min() > 50 > 5 > fit.first_stage.conditional.max()
    assert fit.conf_int().loc["x", 0] < 1 < fit.conf_int().loc["x", 1]


def test_hansens_statistic(random):
    data = market(random, 1)
    fit, z = lw.iv("y ~ w | x ~ z + q", data, cov="HC0"), data.assign(one=1)[["one", "w", "z", "q"]].to_numpy()
    x, weights = data.assign(one=1)[["one", "w", "x"]].to_numpy(), np.linalg.inv((z.T * fit.resid.to_numpy() ** 2) @ z)
    moments = z.T @ (data.y - x @ np.linalg.solve(x.T @ z @ weights @ z.T @ x, x.T @ z @ weights @ z.T @ data.y))
    close(fit.overidentification.statistic, moments @ weights @ moments)
    assert lw.iv("y ~ w | x ~ z + q", data.assign(y=data.y + 2 * data.q)).check()["instruments"].verdict == "matters"


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ w | x + x:w ~ z + z:w",
        "y ~ 0 + w | x ~ z + q",
        "y ~ C(h) + offset(q) | x ~ z:C(h)",
        "y ~ 1 | x + x:w ~ z + z:w + w",
    ],
)
def test_centring_changes_neither_stage(formula, random):
    data = market(random, 1).eval("w = w + 30\nz = z + 10\nx = x + 5")
    fit, (start, end) = lw.iv(formula, data), formula.split("|")
    x, z = (
        np.column_stack(
            [
                lw.ols(f"v ~ {start[4:].replace('+ offset(q)', '')} + {part}", data.assign(v=own)).fittedvalues
                for own in np.eye(200)[:40] + data.u.to_numpy()
            ]
        )
        for part in end.split("~")
    )
    x, z = (np.linalg.svd(own, False)[0][:, : np.linalg.matrix_rank(own, 1e-8)] for own in (x, z))
    y = data.y - data.q * ("offset" in formula)
    close(fit.resid, y - x @ np.linalg.lstsq(z.T @ x, z.T @ y, rcond=None)[0], 6, 1e-7)


def test_a_constant_instrument_is_set_aside(random):
    data = market(random, 0.2).assign(same=0.1)
    fit = lw.iv("y ~ w | x ~ z + same", data)
    close(fit.coefficients(), lw.iv("y ~ w | x ~ z", data).coefficients())
    assert "Not used as instruments" in notes(fit)


def test_instruments_that_lie_within_clusters(random):
    data = market(random, 1)
    fit = lw.iv("y ~ w | x ~ C(g)", data.assign(x=data.x + data.g), cluster="g")
    assert fit.bse.notna().all() and "cannot be measured" in notes(fit) and "collinearity" not in fit.check()


def test_a_missing_instrument_drops_its_row_but_no_prediction(random):
    data = market(random, 1)
    fit = lw.iv("y ~ w | x ~ z", data.assign(z=data.z.where(data.index > 4)))
    assert fit.nobs == len(fit.resid) == 195 and fit.predict(data[["w", "x"]]).notna().all()


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + w", "needs instruments"),
        ("y ~ x + w | z + w", "needs instruments"),
        ("y ~ w | x + q ~ z", "not identified"),
        ("y ~ w | x ~ I(2 * w)", "not identified"),
        ("y ~ x | x ~ z", "only here"),
        ("y ~ w + x:w | x ~ z", "Instrument it too"),
        ("y ~ w | x ~ z | h", "out of place"),
    ],
)
def test_refusals(formula, words, random):
    refused(lambda: lw.iv(formula, market(random, 1)), words)
    refused(lambda: lw.ols("y ~ w | x ~ z", market(random, 1)), "lw.iv(")
