"""Choose rows as if at random, and in the same way however they are partitioned."""

import numpy as np

from leastwise.numerics.doubledouble import Array


def row_hash(positions: Array, seed: int = 0) -> Array:
    """A well-mixed 64-bit number for each position, by the SplitMix64 steps."""
    mixed = positions.astype(np.uint64) + np.uint64((seed * 0xD1B54A32D192ED03 + 1) % 2**64)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))
