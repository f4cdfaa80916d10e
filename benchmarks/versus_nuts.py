"""Our posterior beside a long run of NumPyro's NUTS, on tables where it is far from normal."""

import time
import warnings

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions, infer

import leastwise as lw

numpyro.enable_x64()
# Rows, predictors, the slopes' size, the intercept, and the family.
CASES = [
    (15, 1, 9, 0, "binomial"),
    (15, 5, 1, 0, "binomial"),
    (30, 12, 3, 0, "binomial"),
    (60, 40, 1, 0, "binomial"),
    (300, 60, 0.5, 0, "binomial"),
    (500, 4, 30, 0, "binomial"),
    (3000, 8, 0.3, -6.5, "binomial"),
    (15, 3, 0.5, -1.5, "poisson"),
    (40, 20, 0.4, -1, "poisson"),
    (25, 2, 3, 2, "poisson"),
]


def nuts(x, y, family, sd):
    def model():
        eta = x @ numpyro.sample("b", distributions.Normal(0, sd).expand([x.shape[1]]))
        outcome = (
            distributions.Bernoulli(logits=eta) if family == "binomial" else distributions.Poisson(jax.numpy.exp(eta))
        )
        numpyro.sample("y", outcome, obs=y)

    run = infer.MCMC(infer.NUTS(model, dense_mass=True), num_warmup=3000, num_samples=80_000, progress_bar=False)
    run.run(jax.random.key(0))
    return np.array(run.get_samples()["b"])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Table | Our method | Seconds | Worst mean | Worst spread | Worst end of an interval |\n|" + " --- |" * 6)
    for seed, (rows, count, size, level, family) in enumerate(CASES):
        random = np.random.default_rng(seed)
        x = random.normal(size=(rows, count))
        eta = level + x @ random.normal(0, size, count)
        y = 1 * (eta + random.logistic(size=rows) > 0) if family == "binomial" else random.poisson(np.exp(eta))
        frame = pd.DataFrame(x).add_prefix("x")
        priors, start = dict.fromkeys(["Intercept", *frame], lw.Normal(0, 5)), time.perf_counter()
        fit = lw.bayes("y ~ .", frame.assign(y=y), family=family, priors=priors)
        seconds, draws = time.perf_counter() - start, nuts(np.column_stack([np.ones(rows), x]), y, family, 5)
        gaps = (
            fit.params - draws.mean(0),
            fit.bse - draws.std(0),
            fit.conf_int().to_numpy().T - np.quantile(draws, [0.025, 0.975], 0),
        )
        worst = " | ".join(f"{np.max(np.abs(gap / draws.std(0))):.3f}" for gap in gaps)
        method = str(fit.summary()).partition("Posterior by ")[2].replace(";", ",").partition(",")[0]
        print(f"| {family}, {rows:,} by {count} | {method} | {seconds:.2f} | {worst} |", flush=True)
