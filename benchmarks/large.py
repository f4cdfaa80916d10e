"""Time and peak memory of whole commands on large files: `large.py [csv|parquet][:millions of rows] [work ...]`.

It needs 15 GB of disk.
"""

import sys
import tempfile
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from tables import formula, numbers, with_factors
from timing import process

PART = with_factors(with_factors(numbers(1_000_000, 5), g=5), text=False, id=10_000)
PART = PART.assign(count=(2 ** (PART.y - 3)).astype(int), grade=PART.y.clip(1, 4).astype(int))
LINEAR, LOGISTIC = formula(5, extra=" + g"), formula(5, "event", " + g")
WORK = {
    "ols": [LINEAR, "--no-checks"],
    "HC3": [LINEAR, "--no-checks", "--cov", "HC3"],
    "Newey-West": [LINEAR, "--no-checks", "--cov", "HAC", "--lags", "10"],
    "10,000 clusters": [LINEAR, "--no-checks", "--cluster", "id"],
    "logit": [LOGISTIC, "--no-checks", "--model", "logit"],
    "poisson": [formula(5, "count", " + g"), "--no-checks", "--model", "poisson"],
    "negbin": [formula(5, "count", " + g"), "--no-checks", "--model", "negbin"],
    "ordinal": [formula(5, "grade", " + g"), "--no-checks", "--model", "ordinal"],
    "multinomial": [formula(5, "grade", " + g"), "--no-checks", "--model", "multinomial"],
    "ns": ["y ~ ns(x0, 5) + x1 + g", "--no-checks"],
    "two smooths": ["y ~ s(x0) + s(x1) + g", "--no-checks"],
    "quantile": [LINEAR, "--no-checks", "--model", "quantile"],
    "huber": [LINEAR, "--no-checks", "--model", "huber"],
    "lasso": [LINEAR, "--no-checks", "--model", "lasso"],
    "logistic lasso": [LOGISTIC, "--no-checks", "--model", "lasso", "--family", "binomial"],
    "logistic bayes": [LOGISTIC, "--no-checks", "--model", "bayes", "--family", "binomial"],
    "bayes, with checks": [LINEAR, "--model", "bayes"],
    "ols, with checks and report": [LINEAR, "--report", "{folder}/r.html"],
}


def write(path, millions):
    if path.suffix == ".parquet":
        table = pa.Table.from_pandas(PART)
        with pq.ParquetWriter(path, table.schema, use_dictionary=["g"]) as writer:
            for _ in range(millions):
                writer.write_table(table)
    else:
        header, _, body = pl.from_pandas(PART).write_csv().encode().partition(b"\n")
        with path.open("wb") as file:
            file.writelines([header + b"\n", *[body] * millions])


if __name__ == "__main__":
    WORK = {name: WORK[name] for name in sys.argv[2:]} or WORK
    print(f"| File | {' | '.join(WORK)} |\n|{' --- |' * (len(WORK) + 1)}")
    kind, _, size = "".join(sys.argv[1:2]).partition(":")
    usual = [("t.parquet", 10), ("t.parquet", 100), ("t.csv", 4), ("t.csv", 40)]
    for name, millions in [(f"t.{kind}", int(size))] if size else usual:
        if not name.endswith(kind):
            continue
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), millions)
            runs = [
                process("-m", "leastwise", "fit", path, *(word.format(folder=folder) for word in words), answer=str)()
                for words in WORK.values()
            ]
            cells = " | ".join(f"{run.seconds:.1f} s, {run.megabytes:.0f} MB" for run in runs)
            print(f"| {path.suffix[1:]}, {millions}M rows, {path.stat().st_size / 1e9:.1f} GB | {cells} |", flush=True)
