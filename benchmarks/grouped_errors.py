"""How often tests on grouped data reject a true null, and checks raise a false alarm: `grouped_errors.py [runs]`."""

import sys
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.special import expit, ndtr

import leastwise as lw


def trial(random, clusters, treated, model, uneven=False):
    sizes = random.integers(5, 80, clusters) if uneven else np.full(clusters, 20)
    site = np.repeat(np.arange(clusters), sizes)
    eta = random.normal(0, 0.7, clusters)[site]
    data = {"site": site, "x": 1 * (site < treated), "z": random.normal(size=len(site))}
    y = {"ols": random.normal(eta), "logit": random.binomial(1, expit(eta)), "poisson": random.poisson(np.exp(eta))}
    data["y"] = y[model]
    return [lw.fit(model, "y ~ x + z", data, cluster="site", cov=cov).pvalues["x"] for cov in (None, "CR1")]


def policy(random, states, treated, cluster):
    state, year = np.divmod(np.arange(states * 12), 12)
    y = random.normal(size=(states, 12)).cumsum(axis=1).ravel()
    data = {"state": state, "year": year, "x": 1 * ((state < treated) & (year >= 6)), "y": y}
    return [lw.ols("y ~ x | state + year", data, cluster=cluster, cov=cov).pvalues["x"] for cov in (None, "CR1")]


def instrumented(random, strength, count):
    """`strength` is the first stage's expected F, less 1."""
    z, (u, e) = random.normal(size=(count, 300)), random.normal(size=(2, 300))
    data = {f"z{at}": own for at, own in enumerate(z)}
    x = z.sum(axis=0) * (strength / 300) ** 0.5 + 0.8 * u + 0.6 * e
    fit = lw.iv(f"y ~ 1 | x ~ {' + '.join(data)}", data | {"x": x, "y": u})
    return fit.pvalues["x"], 2 * ndtr(-abs(fit.tvalues["x"]))


def sound(random, family, groups, size):
    g, x = np.repeat(np.arange(groups), size), random.normal(size=groups * size)
    w = random.normal(size=groups)[g]
    eta = 0.5 * x + random.normal(0, 0.8, groups)[g]
    y = {
        "gaussian": random.normal(eta),
        "binomial": random.binomial(1, expit(eta)),
        "poisson": random.poisson(np.exp(eta)),
    }
    return lw.mixed("y ~ x + w + (1 | g)", {"y": y[family], "x": x, "w": w, "g": g}, family)


def rejections(title, run, runs):
    found = []
    for seed in range(runs):
        with suppress(lw.SeparationError):
            found.append(run(np.random.default_rng(seed)))
    print(
        f"| {title} | " + " | ".join(f"{share:.1%}" for share in np.mean(np.less(found, 0.05), axis=0)) + " |",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    runs = int(sys.argv[1]) if sys.argv[1:] else 2000
    print("| Design | Default | CR1, or Wald's test |\n| --- | --- | --- |")
    for model in ("ols", "logit", "poisson"):
        for clusters, treated, uneven in (
            (8, 3, False),
            (60, 3, False),
            (40, 2, False),
            (40, 1, False),
            (20, 5, True),
            (200, 28, False),
        ):
            title = f"{model}, {treated} of {clusters} {'uneven ' * uneven}clusters treated"
            rejections(title, partial(trial, clusters=clusters, treated=treated, model=model, uneven=uneven), runs)
    for cluster in (["state"], ["state", "year"]):
        rejections(
            f"A policy in 4 of 50 states, by {' and '.join(cluster)}",
            partial(policy, states=50, treated=4, cluster=cluster),
            runs,
        )
    for strength, count in ((1, 1), (10, 1), (20, 1), (3, 5), (25, 5)):
        rejections(
            f"{count} instrument{'s' * (count > 1)}, F about {strength + 1}",
            partial(instrumented, strength=strength, count=count),
            runs,
        )
    print("\n| Mixed model | A null slope between groups is rejected | Checks that matter |\n| --- | --- | --- |")
    for family in ("gaussian", "binomial", "poisson"):
        for groups, size in ((10, 20), (150, 3)):
            fits = [sound(np.random.default_rng(seed), family, groups, size) for seed in range(runs // 5)]
            alarms = Counter(found.name for fit in fits for found in fit.check().having("matters"))
            shares = ", ".join(f"{name} {count / len(fits):.1%}" for name, count in alarms.most_common()) or "none"
            rejected = np.mean([fit.pvalues["w"] < 0.05 for fit in fits])
            print(f"| {family}, {groups} groups of {size} | {rejected:.1%} | {shares} |")
