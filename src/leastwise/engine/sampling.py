"""Draws from a posterior that has one peak, to a stated precision or not at all.

Places are in coordinates where Laplace's approximation is a standard normal. Three methods are tried, the cheapest
first: that normal itself, importance sampling, and Hamiltonian Monte Carlo in many chains at once.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from leastwise.errors import LeastwiseError
from leastwise.numerics.doubledouble import Array
from leastwise.numerics.sums import cross_product, row_dots

DRAWS = 4096
PRECISION = 0.0125  # The Monte Carlo error of each mean and spread, in posterior standard deviations.
_NORMAL_ENOUGH = 0.002  # The variance of the log weights.
_MOST_WORK = 4e10  # Rows times places.


class Target(Protocol):
    size: int  # Of a place.
    rows: int

    def heights(self, places: Array) -> Array:
        """The log density at each row of `places`."""

    def heights_and_slopes(self, places: Array) -> tuple[Array, Array]: ...


class Drawn(NamedTuple):
    mean: Array
    covariance: Array
    places: Array  # Equally likely, less the mean. There are none if the posterior is normal.
    method: str


def draw(target: Target, seed: int, reported: Array) -> Drawn:
    """The precision is judged on the `reported` mixes of the coordinates, which are its rows."""
    random, size = np.random.default_rng(seed % 2**64), target.size
    places = _balanced(random, max(256, 8 * size), size)
    logs = target.heights(places) + np.square(places).sum(axis=1) / 2
    if np.isfinite(logs).all() and logs.var() < _NORMAL_ENOUGH:
        return Drawn(*_moments(places, special.softmax(logs)), np.zeros((0, size)), "a corrected normal approximation")
    mean, covariance = np.zeros(size), np.eye(size)
    for count in (2 * DRAWS, 4 * DRAWS, 16 * DRAWS):
        places, weights = _weighted(target, random, count, mean, covariance)
        if (effective := 1 / (weights @ weights)) < 20 * size:
            break
        mean, covariance = _moments(places, weights)
        pairs = (
            (weights[:, None] * _deviations(places, mean, covariance, reported)).reshape(2, count // 2, -1).sum(axis=0)
        )
        if np.linalg.norm(pairs, axis=0).max() < PRECISION and _has_light_tail(weights):
            chosen = weights.cumsum().searchsorted((np.arange(DRAWS) + 0.5) / DRAWS)
            method = f"importance sampling, with {effective:,.0f} effective draws"
            return Drawn(mean, covariance, matched(random.permutation(places[chosen]), covariance), method)
    return _by_chains(target, random, mean, covariance, reported)


def matched(places: Array, covariance: Array) -> Array:
    """Moved a little, so that their mean is 0 and their covariance is this one."""
    root = np.linalg.cholesky(covariance)
    white = np.linalg.solve(root, (places - places.mean(axis=0)).T)
    sizes, axes = np.linalg.eigh(white @ white.T / len(places))
    return np.asarray((root @ (axes / np.sqrt(sizes)) @ axes.T @ white).T)


def _balanced(random: Any, count: int, size: int) -> Array:
    """Standard normal draws, and then their mirror images."""
    half = random.standard_normal((count // 2, size))
    return matched(np.vstack([half, -half]), np.eye(size))


def _moments(places: Array, weights: Array) -> tuple[Array, Array]:
    mean = weights @ places
    return mean, cross_product((places - mean).T, weights)


def _deviations(places: Array, mean: Array, covariance: Array, reported: Array) -> Array:
    """What each place adds to the error of each mean, and of each spread, in standard deviations."""
    scores = (places - mean) @ reported.T / np.sqrt(row_dots(reported @ covariance, reported))
    return np.concatenate([scores, (np.square(scores) - 1) / 2], axis=-1)


def _weighted(target: Target, random: Any, count: int, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """From a normal, with an eighth of the draws spread wider in case of a long tail."""
    size, wide = target.size, 1 + 2 / math.sqrt(target.size)
    white = _balanced(random, count, size) * np.where(np.arange(count) % 8, 1, wide)[:, None]
    squares, places = np.square(white).sum(axis=1), mean + white @ np.linalg.cholesky(covariance).T
    proposed = np.logaddexp(math.log(7) - squares / 2, -size * math.log(wide) - squares / (2 * wide**2))
    return places, special.softmax(target.heights(places) - proposed)


def _has_light_tail(weights: Array) -> bool:
    """By Pareto's k, as Hill estimates it from the largest weights: Vehtari and others (2024), JMLR 25(72)."""
    largest = np.sort(weights)[-int(3 * math.sqrt(len(weights))) :]
    return bool(np.log(largest[1:] / largest[0]).mean() < 0.5)


class _Chains:
    def __init__(self, target: Target, random: Any, places: Array) -> None:
        self.target, self.random, self.places, self.work = target, random, places, 0
        self.heights, self.slopes = target.heights_and_slopes(places)

    def advance(self, root: Array, step: float) -> float:
        """One trajectory of about a quarter turn for each chain. Gives the mean chance of accepting it."""
        random, places, slopes = self.random, self.places, self.slopes
        speeds, steps = random.standard_normal(places.shape), step * random.uniform(0.5, 1.2, (len(places), 1))
        before = self.heights - np.square(speeds).sum(axis=1) / 2
        with np.errstate(all="ignore"):
            for _ in range(count := min(math.ceil(1.5 / step), 60)):
                speeds = speeds + steps / 2 * (slopes @ root)
                heights, slopes = self.target.heights_and_slopes(places := places + steps * (speeds @ root.T))
                speeds = speeds + steps / 2 * (slopes @ root)
            chances = np.nan_to_num(np.exp(np.minimum(heights - np.square(speeds).sum(axis=1) / 2 - before, 0)))
        taken = random.random(len(places)) < chances
        self.places, self.slopes = (
            np.where(taken[:, None], *pair) for pair in ((places, self.places), (slopes, self.slopes))
        )
        self.heights, self.work = (
            np.where(taken, heights, self.heights),
            self.work + count * len(places) * self.target.rows,
        )
        return float(chances.mean())


def _by_chains(target: Target, random: Any, mean: Array, covariance: Array, reported: Array) -> Drawn:
    """The chains are independent, so their spread shows the error; and their halves must agree, or they still drift.

    More is asked of them, since the error of a weighted mean is overstated where draws are balanced, and theirs is not.
    """
    size, step = target.size, 0.5 / target.size**0.25
    count, root = max(512, 4 * size), np.linalg.cholesky(covariance)
    if 300 * count * target.rows > _MOST_WORK:
        raise _unconverged("and there are too many rows to sample it in another way")
    chains = _Chains(target, random, mean + 0.5 * _balanced(random, count, size) @ root.T)
    for turn in range(30):
        step *= math.exp(chains.advance(root, step) - 0.85)
        if turn in (5, 11, 17):
            root = np.linalg.cholesky(np.atleast_2d(np.cov(chains.places.T)) + 1e-6 * root @ root.T)
    kept: list[Array] = []
    while len(kept) < 256 and chains.work < _MOST_WORK:
        for _ in range(max(len(kept) // 2, 16)):
            chains.advance(root, step)
            kept.append(chains.places)
        every = np.concatenate(kept)
        mean, covariance = _moments(every, np.full(len(every), 1 / len(every)))
        early, late = (
            _deviations(half, mean, covariance, reported).mean(axis=0) for half in np.array_split(np.array(kept), 2)
        )
        error, drift = (early + late).std(axis=0) / (2 * count**0.5), (late - early).mean(axis=0)
        if error.max() < 0.6 * PRECISION and np.abs(drift).max() < 8 * PRECISION:
            chosen = random.choice(len(every), DRAWS, replace=False)
            return Drawn(
                mean, covariance, matched(every[chosen], covariance), f"Hamiltonian Monte Carlo in {count} chains"
            )
    raise _unconverged("and the sampler's chains do not agree")


def _unconverged(why: str) -> LeastwiseError:
    return LeastwiseError(
        f"The posterior did not converge: it is far from normal, {why}. Give narrower priors, merge rare levels, or "
        "use fewer terms."
    )
