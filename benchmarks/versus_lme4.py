"""Compare mixed models' likelihoods with lme4's, on random unbalanced designs: `versus_lme4.py [designs]`."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import leastwise as lw

TERMS = [
    "(1 | a)",
    "(x | a)",
    "(x || a)",
    "(x + z | a)",
    "(1 | a) + (1 | b)",
    "(1 | b/a)",
    "(x | a) + (z | b)",
    "(f | a)",
]
IN_R = """
suppressMessages(library(lme4)); cases <- read.csv(commandArgs(TRUE))
for (i in seq_len(nrow(cases))) {
  d <- read.csv(cases$path[i], colClasses = c(a = "factor", b = "factor")); f <- as.formula(cases$formula[i])
  fit <- function() if (cases$family[i] == "gaussian") lmer(f, d, REML = cases$reml[i] == "True") else
    glmer(f, d, cases$family[i], control = glmerControl(tolPwrss = 1e-12))
  found <- tryCatch(logLik(suppressMessages(suppressWarnings(fit()))), error = function(e) NaN)
  cat(format(found, digits = 15), "\\n")
}"""


def design(seed):
    """Groups of very different sizes, variances from none to large, and units from small to large."""
    random = np.random.default_rng(seed)
    count, others = random.choice([4, 6, 10, 20, 50]), random.choice([3, 6, 12])
    a = np.repeat(np.arange(count), 2 + random.geometric(1 / random.choice([3, 6, 20]), count))
    b, (x, z) = random.integers(0, others, len(a)), random.normal(size=(2, len(a)))
    x += random.normal(size=count)[a] * random.choice([0, 1])
    family = random.choice(["gaussian", "binomial", "poisson"], p=[0.7, 0.15, 0.15])
    sds = random.choice([0, 0.1, 0.5, 1, 5 if family == "gaussian" else 1], 4)
    own = sds[:3, None] * (random.normal(size=(3, count)) + random.normal(size=count))
    eta = 0.5 * x + own[0, a] + own[1, a] * x / 2 + own[2, a] * z / 2 + sds[3] * random.normal(size=others)[b]
    y = {
        "gaussian": random.normal(eta),
        "binomial": random.binomial(1, expit(eta)),
        "poisson": random.poisson(np.exp(eta / 2)),
    }
    x = x * 10.0 ** random.integers(-1, 2) + random.choice([0, 5])
    frame = pd.DataFrame({"y": y[family], "x": x, "z": z, "a": a, "b": b, "f": random.choice(list("pqr"), len(a))})
    return frame, {"formula": f"y ~ x + z + {TERMS[seed % len(TERMS)]}", "family": str(family), "reml": bool(seed % 3)}


def ours(frame, formula, family, reml):
    try:
        return lw.mixed(formula, frame, family, reml=reml, points=None if family == "gaussian" else 1).llf
    except lw.LeastwiseError as error:
        return str(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    frames, cases = zip(*map(design, range(int(sys.argv[1]) if sys.argv[1:] else 800)))
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(cases).assign(path=[f"{folder}/{at}.csv" for at in range(len(cases))])
        for frame, path in zip(frames, table.path):
            frame.to_csv(path, index=False)
        table.to_csv(listing := Path(folder, "cases.csv"), index=False)
        theirs = np.array(subprocess.check_output(["Rscript", "-e", IN_R, listing]).split(), float)
    found = [ours(frame, **case) for frame, case in zip(frames, cases)]
    gaps = np.array([np.nan if isinstance(own, str) else own for own in found]) - theirs
    print(
        f"Both fitted {np.isfinite(gaps).sum()} of {len(gaps)}. Ours is higher by over 0.01 in {(gaps > 0.01).sum()},"
    )
    print(f"and lower by over 1e-6 in {(gaps < -1e-6).sum()}. The lowest gap is {np.nanmin(gaps):.2g}.")
    for seed in np.flatnonzero(~(gaps > -1e-6) & np.isfinite(theirs)):
        print(seed, cases[seed], found[seed], theirs[seed])
