"""How each peer is called."""

import shutil
import subprocess

import numpy as np
import polars_ds as pds
from sklearn import linear_model
from timing import Timed


def polars_ds(frame, predictors, add_bias=True, **options):
    """polars-ds's slope and standard error for the first predictor."""
    table = frame.select(pds.lin_reg_report(*predictors, target="y", add_bias=add_bias, **options).alias("r")).unnest(
        "r"
    )
    return table.row(0)[1:3]


def in_r(frame, folder, setup, call, repeats=1, prepare=""):
    """A call that R times for itself. It leaves a slope and its standard error in `answer`."""
    frame.to_csv(folder / "r.csv", index=False)
    script = (
        f"suppressMessages({setup}); d <- data.table::fread('{folder / 'r.csv'}', data.table = FALSE); "
        f"{prepare or 'invisible()'}; "
        f"times <- replicate(3, system.time(for (i in 1:{repeats}) answer <<- {call})[[3]]); "
        f"cat(min(times) / {repeats}, format(answer, digits = 15))"
    )

    def run():
        seconds, *answer = map(
            float, subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout.split()
        )
        return Timed(seconds, answer)

    return run


def has_r(package):
    return (
        shutil.which("Rscript")
        and not subprocess.run(
            ["Rscript", "-e", f"library({package}); library(data.table)"], capture_output=True
        ).returncode
    )


def unpenalised_logistic(**options):
    """scikit-learn 1.10 replaces C by alpha."""
    model = linear_model.LogisticRegression
    penalty = {"alpha": 0} if hasattr(model(), "alpha") else {"C": np.inf}
    return model(solver="newton-cholesky", **penalty, **options)
