"""How often each check says `matters`, on sound models and on planted faults: `calibration.py [runs]`."""

import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.special import expit

import leastwise as lw


def table(random, n):
    x, z = random.uniform(1, 10, n), random.normal(size=n)
    return {
        "x": x,
        "z": z,
        "g": random.integers(0, 3, n),
        "s": random.lognormal(size=n),
        "w": random.uniform(0.2, 5, n),
    }


def linear(outcome, formula="y ~ x + z + C(g)", change=None, model=lw.ols, **options):
    """A scenario from the outcome as a function of the columns `d`, standard normal errors `e` and a generator."""

    def scenario(random, n):
        d = table(random, n)
        d["y"] = outcome(d, random.normal(size=n), random)
        return model(formula, change(d, random) if change else d, **options)

    return scenario


def logistic(log_odds, formula="y ~ x + z", change=None, link=expit):
    return linear(lambda d, e, r: 1 * (r.random(len(e)) < link(log_odds(d, e))), formula, change, lw.logit)


def by(model, outcome, **options):
    return linear(outcome, "y ~ x + z", model=partial(lw.fit, model), **options)


def mean(d):
    return 2 + 0.8 * d["x"] - d["z"] + d["g"]


def risk(d, e=None):
    return 0.4 * (d["x"] - 5.5) + 0.5 * d["z"]


def streaky(e, rho=0.6):
    return np.convolve(e, rho ** np.arange(60))[: len(e)]


def sort_by(name):
    return lambda d, _: {key: values[np.argsort(d[name], kind="stable")] for key, values in d.items()}


def set_rows(count, **values):
    return lambda d, _: d | {name: np.append([value] * count, d[name][count:]) for name, value in values.items()}


def twin(d, random):
    return d | {"t": d["z"] + 0.1 * random.normal(size=len(d["z"]))}


def levelling_off(floor):
    return logistic(
        lambda d, e: 4 * d["z"] + 1.5 * (d["x"] - 5.5), link=lambda v: floor + (1 - 2 * floor) * expit(5 * v)
    )


SOUND = {
    "one predictor": linear(lambda d, e, r: d["x"] + e, "y ~ x"),
    "numbers and a factor": linear(lambda d, e, r: mean(d) + e),
    "a skewed predictor": linear(lambda d, e, r: d["s"] + d["z"] + e, "y ~ s + z"),
    "x beside I(x^2)": linear(lambda d, e, r: d["x"] ** 2 / 5 + e, "y ~ x + I(x^2)"),
    "an interaction": linear(lambda d, e, r: d["x"] * d["g"] + e, "y ~ x * C(g)"),
    "Poisson": by("poisson", lambda d, e, r: r.poisson(np.exp(1 + risk(d) / 2))),
    "Poisson, overdispersed": by("poisson", lambda d, e, r: r.negative_binomial(2, expit(-risk(d) / 2 - 1))),
    "negative binomial": by("negbin", lambda d, e, r: r.negative_binomial(2, expit(-risk(d) / 2 - 1))),
    "gamma": by("glm", lambda d, e, r: r.gamma(4, np.exp(risk(d) / 2)), family="gamma"),
    "ordinal": by("ordinal", lambda d, e, r: np.digitize(risk(d) + r.logistic(size=len(e)), [-1, 0, 1])),
    "multinomial": by(
        "multinomial", lambda d, e, r: (np.outer([0, 0.5, -0.5], risk(d)) + r.gumbel(size=(3, len(e)))).argmax(axis=0)
    ),
    "right weights": linear(lambda d, e, r: mean(d) + e / d["w"] ** 0.5, weights="w"),
    "sorted by the outcome": linear(lambda d, e, r: mean(d) + 2 * e, change=sort_by("y")),
    "sorted by a predictor": linear(lambda d, e, r: mean(d) + e, change=sort_by("x")),
    "Bayesian": linear(lambda d, e, r: mean(d) + e, model=lw.bayes),
    "logistic": logistic(risk),
    "logistic, sorted by the outcome": logistic(risk, change=sort_by("y")),
}
HARMLESS = {
    "t(10) errors": linear(lambda d, e, r: mean(d) + r.standard_t(10, len(e))),
    "spread rises 10%": linear(lambda d, e, r: mean(d) + e * (1 + (d["x"] - 1) / 90)),
}
FAULTS = {
    "a parabola": ("linearity", linear(lambda d, e, r: mean(d) + 0.07 * (d["x"] - 5.5) ** 2 + e)),
    "a logarithm": ("linearity", linear(lambda d, e, r: 3 * np.log(d["x"]) + e)),
    "a wave": ("linearity", linear(lambda d, e, r: mean(d) + np.sin(1.5 * d["x"]) + e)),
    "slopes that differ by group": ("linearity", linear(lambda d, e, r: mean(d) + 0.25 * d["x"] * d["g"] + e)),
    "spread grows with x": ("spread", linear(lambda d, e, r: mean(d) + e * d["x"] / 4)),
    "one group 2.5 times as spread": ("spread", linear(lambda d, e, r: mean(d) + e * (1 + 1.5 * (d["g"] == 1)))),
    "exponential errors": ("normality", linear(lambda d, e, r: mean(d) + r.exponential(size=len(e)))),
    "t(2) errors": ("normality", linear(lambda d, e, r: mean(d) + r.standard_t(2, len(e)))),
    "AR(1) errors, 0.6": ("independence", linear(lambda d, e, r: mean(d) + streaky(e))),
    "AR(1) errors around a trend": (
        "independence",
        linear(lambda d, e, r: np.sort(d["x"]) * 50 + streaky(e), "y ~ x", lambda d, r: d | {"x": np.sort(d["x"])}),
    ),
    "one wild outcome": ("influence", linear(lambda d, e, r: mean(d) + e, change=set_rows(1, y=40))),
    "one mistyped predictor": ("influence", linear(lambda d, e, r: mean(d) + e, change=set_rows(1, x=55))),
    "three bad rows together": ("influence", linear(lambda d, e, r: mean(d) + e, change=set_rows(3, x=25, y=8))),
    "twin predictors": ("collinearity", linear(lambda d, e, r: mean(d) + e, "y ~ x + z + t + C(g)", twin)),
    "logistic: a parabola": ("linearity", logistic(lambda d, e: 0.2 * (d["x"] - 5.5) ** 2 - 1.3)),
    "logistic: slopes that differ by group": (
        "linearity",
        logistic(lambda d, e: 1.5 * d["z"] * (d["g"] - 0.7), "y ~ z + C(g)"),
    ),
    "logistic: one mistyped predictor": ("influence", logistic(risk, change=set_rows(1, x=55, y=0))),
    "logistic: risk levels off at 15% and 85%": ("calibration", levelling_off(0.15)),
    "logistic: streaks": ("independence", logistic(lambda d, e: risk(d) + 1.5 * streaky(e, 0.9))),
}
# Faults near the limit of what 300 rows can show.
FAINT = {
    "faint: a slight parabola": ("linearity", linear(lambda d, e, r: mean(d) + 0.04 * (d["x"] - 5.5) ** 2 + e)),
    "faint: t(4) errors": ("normality", linear(lambda d, e, r: mean(d) + r.standard_t(4, len(e)))),
    "faint: risk levels off at 20% and 80%": ("calibration", levelling_off(0.2)),
}


def alarms(scenario, n, runs):
    """The share of runs in which each check, and any check, says `matters`."""
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    counts, random, done = Counter(), np.random.default_rng(n), 0
    while done < runs:
        try:
            names = [found.name for found in scenario(random, n).check().having("matters")]
        except lw.LeastwiseError as error:
            if "separation" in str(error):
                continue
            raise
        counts.update([*names, *["any"] * bool(names)])
        done += 1
    return Counter({name: count / runs for name, count in counts.items()})


def _job(job):
    name, n, runs = job
    return alarms((SOUND | HARMLESS).get(name) or (FAULTS | FAINT)[name][1], n, runs)


def main(runs):
    with ProcessPoolExecutor() as pool:
        print("| Sound model: any `matters` | 30 rows | 300 rows | 30,000 rows |\n| --- | --- | --- | --- |")
        for name in SOUND:
            found = pool.map(_job, [(name, 30, runs), (name, 300, runs), (name, 30_000, runs // 10)])
            print(f"| {name} | {' | '.join(format(shares['any'], '.1%') for shares in found)} |")
        print("\n| Harmless at 200,000 rows | Any `matters` |\n| --- | --- |")
        for name, shares in zip(HARMLESS, pool.map(_job, [(name, 200_000, runs // 10) for name in HARMLESS])):
            print(f"| {name} | {shares['any']:.0%} |")
        print(
            "\n| Planted fault, 300 rows | Check | Says `matters` | Others that do, "
            "in 10% of runs or more |\n| --- | --- | --- | --- |"
        )
        for (name, (check, _)), shares in zip(
            (FAULTS | FAINT).items(), pool.map(_job, [(name, 300, runs // 2) for name in FAULTS | FAINT])
        ):
            others = ", ".join(
                f"{key} {share:.0%}" for key, share in shares.items() if key not in (check, "any") and share >= 0.1
            )
            print(f"| {name} | {check} | {shares[check]:.0%} | {others} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
