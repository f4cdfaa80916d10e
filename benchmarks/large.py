"""Time and peak memory of whole commands on large files: `large.py [csv|parquet] [work ...]`.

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
    for name, millions in (("t.parquet", 10), ("t.parquet", 100), ("t.csv", 4), ("t.csv", 40)):
        if sys.argv[1:] and not name.endswith(sys.argv[1]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), millions)
            runs = [
                process("-m", "leastwise", "fit", path, *(word.format(folder=folder) for word in words), answer=str)()
                for words in WORK.values()
            ]
            cells = " | ".join(f"{run.seconds:.1f} s, {run.megabytes:.0f} MB" for run in runs)
            print(f"| {path.suffix[1:]}, {millions}M rows, {path.stat().st_size / 1e9:.1f} GB | {cells} |", flush=True)
