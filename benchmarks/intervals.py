"""How often the 95% interval of a slope covers its truth, for counts and for k out of n: `intervals.py [runs]`."""

import sys
import warnings
from contextlib import suppress
from itertools import product
from multiprocessing import Pool

import numpy as np
from scipy.special import expit

import leastwise as lw

RUNS = int(sys.argv[1]) if sys.argv[1:] else 1000
DESIGNS = {
    "2 normal": lambda random, rows: random.normal(size=(2, rows)),
    "skewed": lambda random, rows: np.exp(0.7 * random.normal(size=(1, rows))) - 1,
    "a group of one in five": lambda random, rows: 2.0 * (np.arange(rows) % 5 == 0)[None],
    "10 normal": lambda random, rows: random.normal(size=(10, rows)),
}
SLOPE = 0.25


def covered(model, design, rows, overdispersed):
    """By the default errors, and by the classical ones."""
    warnings.simplefilter("ignore")
    random, hits = np.random.default_rng(rows), []
    for _ in range(RUNS):
        x, trials = DESIGNS[design](random, rows), random.integers(5, 30, rows)
        eta = SLOPE * x.sum(axis=0)
        if model == "logit":
            mean = expit(eta - 0.5)
            y = random.binomial(trials, random.beta(5 * mean, 5 * (1 - mean)) if overdispersed else mean)
        else:
            y = random.poisson(np.exp(1 + eta) * (random.gamma(2, 0.5, rows) if overdispersed else 1))
        data = {f"x{at}": column for at, column in enumerate(x)}
        formula, options = f"y ~ {' + '.join(data)}", {"trials": "n"} if model == "logit" else {}
        with suppress(lw.SeparationError):
            fits = (
                lw.fit(model, formula, data | {"y": y, "n": trials}, cov=cov, **options) for cov in (None, "classical")
            )
            hits.append([low < SLOPE < high for low, high in (fit.conf_int().loc["x0"] for fit in fits)])
    return np.mean(hits, axis=0)


if __name__ == "__main__":
    print("| Model | Predictors | 50 rows | 50, overdispersed | 500 rows | 500, overdispersed |\n|" + " --- |" * 6)
    with Pool() as pool:
        for model, design in product(("poisson", "negbin", "logit"), DESIGNS):
            found = pool.starmap(covered, product([model], [design], (50, 500), (False, True)))
            print(f"| `{model}` | {design} |", *(f"{100 * a:.1f} ({100 * b:.0f}) |" for a, b in found), flush=True)
