"""How often 95% intervals hold the truth: `remedy_intervals.py [smooths|quantiles|huber|lasso]`."""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import leastwise as lw

CURVES = {
    "flat": lambda x: 0 * x,
    "a line": lambda x: x,
    "a slight bend": lambda x: 1.5 * (x - 0.5) ** 2 + x,
    "a wave": lambda x: np.sin(2 * np.pi * x),
    "two sharp peaks": lambda x: (0.2 * x**11 * (10 - 10 * x) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10) / 3 - 1,
}
FAMILIES = {
    "gaussian": (lambda eta: eta, lambda random, mean: random.normal(mean)),
    "binomial": (expit, lambda random, mean: random.binomial(1, mean)),
    "poisson": (
        lambda eta: np.exp(eta + 1),
        lambda random, mean: random.poisson(mean * random.gamma(2, 0.5, len(mean))),
    ),
}


def show(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for name, shares in rows:
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def holds(fit, name, truth):
    low, high = fit.conf_int().loc[name]
    return low < truth < high


def smooths(runs=300):
    def shares(family, rows):
        (inverse, draw), grid, found = FAMILIES[family], np.linspace(0.03, 0.97, 60), []
        for curve in CURVES.values():
            random, covered, rejected, truth = np.random.default_rng(1), [], [], inverse(curve(grid))
            for _ in range(runs * (3 if curve is CURVES["flat"] else 1)):
                x = random.random(rows)
                fit = lw.glm("y ~ s(x)", {"x": x, "y": draw(random, inverse(curve(x)))}, family)
                bands = fit.prediction_table({"x": grid})
                covered.append(((bands.ci_lower < truth) & (truth < bands.ci_upper)).mean())
                rejected.append(fit.anova().p["s(x)"] < 0.05)
            found.append((np.mean(covered), np.mean(rejected)))
        return [*(covered for covered, _ in found), found[0][1]]

    cases = [
        ("gaussian", 50),
        ("gaussian", 500),
        ("gaussian", 20_000),
        ("binomial", 100),
        ("binomial", 1000),
        ("poisson", 200),
    ]
    show(
        ["Outcome", *CURVES, "flat, p < 0.05"],
        ((f"{family}, {rows:,} rows", shares(family, rows)) for family, rows in cases),
    )


def scattered(kind, rows, q, random):
    """A table, the true slope of x at this quantile, and any options."""
    x, site, noise = random.random(rows), np.arange(rows) % 30, random.normal(size=rows)
    if kind == "30 clusters":
        x, noise = x / 3 + random.random(30)[site], noise + random.normal(size=30)[site]
    x = 1.0 * (x < 0.3) if kind == "one group 5 times as spread" else x
    noise, slope = {
        "t(2) errors": (random.standard_t(2, rows), 1),
        "spread grows with x": (noise * (0.2 + 3 * x), 1 + 3 * ndtri(q)),
        "one group 5 times as spread": (noise * (1 + 4 * x), 1 + 4 * ndtri(q)),
        "spread least in the middle": ((noise - ndtri(q)) * (0.2 + 8 * (x - 0.5) ** 2), 1),
    }.get(kind, (noise, 1))
    data = {"x": x, "z": random.normal(size=rows), "site": site, "y": x + noise}
    return data, slope, {"cluster": "site"} if kind == "30 clusters" else {}


KINDS = [
    "normal errors",
    "t(2) errors",
    "spread grows with x",
    "one group 5 times as spread",
    "spread least in the middle",
    "30 clusters",
]


def robust(model, kind, rows, q, runs=600, **options):
    random = np.random.default_rng(1)
    tables = (scattered(kind, rows, q, random) for _ in range(runs))
    return np.mean(
        [
            holds(
                lw.fit(model, "y ~ x + z", data, **(own or options), **{"q": q} if model == "quantile" else {}),
                "x",
                slope,
            )
            for data, slope, own in tables
        ]
    )


def quantiles():
    cases = [(40, 0.5), (200, 0.5), (1500, 0.5), (200, 0.9), (1500, 0.9)]
    show(
        ["", *(f"{rows:,} rows, q = {q}" for rows, q in cases)],
        ((kind, [robust("quantile", kind, *own) for own in cases]) for kind in KINDS),
    )


def huber():
    cases = [(40, None), (40, "HC3"), (200, None), (200, "classical")]
    show(
        ["", *(f"{rows} rows, {cov or 'by default'}" for rows, cov in cases)],
        ((kind, [robust("huber", kind, rows, 0.5, cov=cov) for rows, cov in cases]) for kind in KINDS),
    )


def lasso(runs=100):
    def share(model, rows, count):
        random, covered = np.random.default_rng(1), []
        for _ in range(runs):
            data = pd.DataFrame(random.normal(size=(rows + 300, count))).add_prefix("x")
            y = 0.7 * data.iloc[:, :5].sum(axis=1) + random.exponential(size=rows + 300)
            found = lw.fit(model, "y ~ .", pd.concat([data, y.rename("y")], axis=1)[:rows]).prediction_table(
                data[rows:]
            )
            covered.append(((found.pi_lower < y[rows:]) & (y[rows:] < found.pi_upper)).mean())
        return np.mean(covered)

    cases = [(30, 10), (100, 300), (1000, 50)]
    show(
        ["New rows", *(f"{rows:,} by {count}" for rows, count in cases)],
        ((model, [share(model, *own) for own in cases]) for model in ("lasso", "ridge")),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for work in (smooths, quantiles, huber, lasso):
        if work.__name__ in (sys.argv[1:] or [work.__name__]):
            work()
