"""Ten digits against exact arithmetic, however the rows are ordered and cut."""

import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, exact_fit, notes

import leastwise as lw
from leastwise.numerics.doubledouble import DD

CHECKER = Path(__file__).parents[2] / "shared/check_reference.py"


def hard_design(name, n, random):
    """A formula, its data, and its columns as lists of arrays to multiply."""
    one, (a, b, noise) = np.ones(n), random.normal(size=(3, n))
    g = random.integers(0, 3, n)
    g1, g2 = 1.0 * (g == 1), 1.0 * (g == 2)
    if name.startswith("timestamps"):
        t = 1.79e9 + 3e6 * g + random.uniform(0, 60, n)
        data = {"t": t, "g": g, "y": 0.05 * (t - 1.79e9 - 3e6 * g) * (1 + g) + noise}
        if name == "timestamps nested":
            return "y ~ C(g) / t", data, [[one], [g1], [g2], [1 - g1 - g2, t], [g1, t], [g2, t]]
        return "y ~ t * C(g)", data, [[one], [t], [g1], [g2], [t, g1], [t, g2]]
    if name in ("quartic", "sorted quartic", "gapped powers"):
        t = random.integers(1990, 2025, n) + 0.0
        t = np.sort(t) if name == "sorted quartic" else t
        data = {"t": t, "y": 1e-4 * (t - 2003) ** 4 + noise}
        powers = (1, 3, 4) if name == "gapped powers" else (1, 2, 3, 4)
        return "y ~ " + " + ".join(f"I(t^{k})" for k in powers), data, [[one], *([t] * k for k in powers)]
    if name.startswith("twins"):
        b = a + float(name.split()[1]) * b
    y = a + 2 * b + noise * {"close fit": 1e-4, "closer fit": 1e-8}.get(name, 1)
    if name == "scales":
        a, b = a * 1e10 + 1e12, b * 1e-10
    if name == "null slope":
        y, b = 30 * a + noise, (a + b).round(1) + 0.1
    return "y ~ a + b + C(g)", {"a": a, "b": b, "g": g, "y": y}, [[one], [a], [b], [g1], [g2]]


DESIGNS = [
    "timestamps", "timestamps nested", "quartic", "sorted quartic", "gapped powers", "twins 1e-1", "twins 2e-2",
    "twins 1e-5", "twins 1e-10", "scales", "close fit", "closer fit", "null slope",
]  # fmt: skip


@pytest.mark.parametrize("name", DESIGNS)
@pytest.mark.parametrize(("n", "weighted"), [(60, False), (60, True), (40_000, False), (9_000, True)])
def test_ten_digits(name, n, weighted, random, monkeypatch):
    formula, data, columns = hard_design(name, n, random)
    data["w"] = random.uniform(0.1, 5, n)
    params, bse = exact_fit(columns, data["y"], data["w"] if weighted else None)
    frame = pd.DataFrame(data)
    for rows, threads, block, eliminate in ((frame, 2, 65_536, 100), (frame.sample(frac=1, random_state=0), 3, 999, 1)):
        monkeypatch.setenv("LEASTWISE_THREADS", str(threads))
        monkeypatch.setattr("leastwise.sources.source.BLOCK_ROWS", (block, block))
        monkeypatch.setattr("leastwise.design.design.ELIMINATE_ABOVE", eliminate)
        fit = lw.ols(formula, rows, weights="w" if weighted else None)
        assert (np.abs(fit.params - params) <= 1e-10 * np.maximum(np.abs(params), bse)).all()
        close(fit.bse, bse, 10)


def test_a_quartic_in_years_predicts_like_one_in_small_numbers(random):
    _, data, _ = hard_design("quartic", 500, random)
    far, near = (lw.ols("y ~ poly(t, 4, raw=True)", data | {"t": data["t"] - shift}, cov="HC3") for shift in (0, 2000))
    close(far.prediction_table({"t": [1995, 2020]}), near.prediction_table({"t": [-5, 20]}), 10)
    close(far.effects()[["estimate", "se"]], near.effects()[["estimate", "se"]], 10)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n", [25, 30_000])
@pytest.mark.parametrize("terms", ["c + f", "scale(c) + scale(f)", "c + I(c + 273.15)", "log(c) + log(f - 32)"])
def test_rounding_is_not_taken_for_signal(dtype, n, terms, random):
    c = random.uniform(20, 25, n).round(1)
    data = {"c": c.astype(dtype), "f": (c * 1.8 + 32).round(2).astype(dtype), "y": c + random.normal(size=n)}
    fit = lw.ols(f"y ~ {terms}", data)
    assert fit.params.isna().tolist() == [False, False, True]
    assert "aliased" in notes(fit)
    assert fit.predict(data).notna().all()


@given(st.integers(0, 2**32), st.integers(1, 5000))
def test_double_double_products_keep_thirty_digits(seed, length):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, length)) * 10.0 ** random.integers(-30, 30, (2, 1))
    found = DD(a[None]) @ b[:, None]
    exact = sum(Fraction(x) * Fraction(y) for x, y in zip(a, b))
    assert abs(Fraction(found.hi[0, 0]) + Fraction(found.lo[0, 0]) - exact) < 1e-30 * (np.abs(a) @ np.abs(b))


@pytest.mark.skipif(not CHECKER.exists(), reason="The reference sets are kept outside the project.")
def test_reference_sets():
    run = subprocess.run([sys.executable, CHECKER], capture_output=True, text=True)
    assert run.returncode == 0 and "passed" in run.stdout, run.stdout
