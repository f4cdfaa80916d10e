"""One Dask worker against two, on the loopback address, and the bytes that leave a worker for each partition."""

import pickle
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
from distributed import Client, LocalCluster
from tables import formula, numbers

import leastwise as lw
from leastwise.design.moments import Moments

PARTITIONS, ROWS = 24, 1_000_000


def best_time(call):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        part = numbers(ROWS, 10)
        for number in range(PARTITIONS):
            part.to_parquet(Path(folder, f"{number}.parquet"), use_dictionary=False)
        for workers in (1, 2):
            cluster = LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            with cluster, Client(cluster):
                sources = {
                    "Parquet files": lw.read(folder, scheduler=cluster.scheduler_address),
                    "a Dask frame": dd.read_parquet(folder),
                }
                for name, data in sources.items():
                    seconds = best_time(lambda data=data: lw.ols(formula(10), data))
                    print(f"{workers} worker(s), {name}: {seconds:.2f} s for {PARTITIONS * ROWS:,} rows", flush=True)
    summary = lw.ols(formula(10), part)._frame.reduce(lambda rows: Moments.of(rows, None))
    print(f"A partition of {part.memory_usage().sum():,} bytes is summed up in {len(pickle.dumps(summary)):,}.")
