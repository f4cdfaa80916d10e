"""Synthetic tables for the benchmarks."""

import numpy as np
import pandas as pd
from scipy.special import expit


def names(count):
    return [f"x{at}" for at in range(count)]


def formula(count, outcome="y", extra=""):
    return f"{outcome} ~ {' + '.join(names(count))}{extra}"


def numbers(rows, count, seed=0):
    """Mildly correlated predictors with their own means, an outcome `y` and a binary one `event`."""
    random = np.random.default_rng(seed)
    shared, signal, columns = random.normal(size=rows), np.zeros(rows), {}
    for name in names(count):
        values = random.normal(size=rows) + 0.4 * shared
        signal += random.normal() / count**0.5 * values
        columns[name] = values + random.uniform(-5, 5)
    return pd.DataFrame(
        columns | {"y": 3 + signal + random.normal(size=rows), "event": 1 * (random.random(rows) < expit(signal - 0.5))}
    )


def with_factors(frame, text=True, **levels):
    random = np.random.default_rng(1)
    for name, count in levels.items():
        codes = random.integers(0, count, len(frame))
        frame["y"] += random.normal(size=count)[codes]
        frame[name] = pd.array([f"{name}{code:03}" for code in range(count)], "str").take(codes) if text else codes
    return frame
