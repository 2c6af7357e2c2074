"""Estimates over several environments, after Agarwal et al. (2021), with 95% intervals.

A function takes one array of scores for each environment. As in `statistics`, NaN is left out and
minus infinity is a diverged run. Every environment weighs the same, however many runs it has, and
the result is NaN if one has none.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from acrobot_jax.analysis import statistics
from acrobot_jax.analysis.statistics import RESAMPLES, TAIL, Interval

MIN_SEEDS = 3  # in each environment
AMPLE_SEEDS = 10  # below this, the bootstrap's intervals are noticeably too narrow

_BATCH = 250_000  # weights at once, to bound the memory
_ROUNDING = 1e-6

Values = NDArray[np.float64]


class Estimate(NamedTuple):
    iqm: float = nan
    low: float = nan  # both ends are NaN where the seeds cannot support an interval
    high: float = nan


class Profile(NamedTuple):
    share: Values  # of the runs that score above each level
    low: Values
    high: Values


class _Pool(NamedTuple):
    """All environments' runs."""

    sizes: tuple[int, ...]  # of the environments
    order: NDArray[np.intp]  # from one environment after another to ascending scores
    scores: Values  # ascending
    weights: Values  # in the same order; they average 1


def normalize(scores: ArrayLike, low: float, high: float) -> Values:
    """0 at `low` and 1 at `high`. A score beyond them is not clipped."""
    return (np.asarray(scores, dtype=np.float64) - low) / (high - low)


def aggregate(
    scores: Sequence[ArrayLike],
    ranges: Sequence[tuple[float, float]] | None = None,
    resamples: int = RESAMPLES,
) -> Estimate:
    """The interquartile mean of all runs, with its stratified percentile bootstrap interval.

    `ranges` holds each environment's `(low, high)`. Without it, the scores are already normalized.

    >>> aggregate([[100, 300], [-150, -100]], ranges=[(0, 400), (-200, -100)])
    Estimate(iqm=0.625, low=nan, high=nan)
    """
    if ranges is not None:
        scores = [normalize(some, *ends) for some, ends in zip(scores, ranges, strict=True)]
    if not (pool := _pooled(scores)):
        return Estimate()
    iqm = float(_middle_means(pool.scores, pool.weights[None])[0])
    if min(pool.sizes) < MIN_SEEDS:
        return Estimate(iqm)
    low, high = _bootstrap(pool, lambda weights: _middle_means(pool.scores, weights), resamples)
    return (
        Estimate(iqm) if np.isclose(low, high, 1e-9, 0) else Estimate(iqm, low.item(), high.item())
    )


def profile(scores: Sequence[ArrayLike], levels: ArrayLike) -> Profile:
    """The share of runs above each level, with a pointwise interval from the same bootstrap.

    >>> profile([[0, 1], [1, 1, 1, 2]], levels=[0, 1]).share.tolist()
    [0.75, 0.125]
    """
    unknown = np.full(np.shape(levels), nan)
    if not (pool := _pooled(scores)):
        return Profile(unknown, unknown, unknown)
    not_above = np.searchsorted(pool.scores, levels, side="right")

    def shares(weights: Values) -> Values:
        below = _running_totals(weights)
        return 1 - below[:, not_above] / below[:, -1:]

    ends = _bootstrap(pool, shares) if min(pool.sizes) >= MIN_SEEDS else (unknown, unknown)
    return Profile(shares(pool.weights[None])[0], *ends)


def probability_of_improvement(scores: Sequence[ArrayLike], others: Sequence[ArrayLike]) -> float:
    """The chance that a run beats one of `others`, in an environment picked at random.

    >>> probability_of_improvement([[1, 3], [5]], [[1, 2], [9]])
    0.3125
    """
    pairs = zip(scores, others, strict=True)
    return float(np.mean([statistics.probability_of_improvement(*pair) for pair in pairs]))


def probability_of_improvement_interval(
    scores: Sequence[ArrayLike], others: Sequence[ArrayLike]
) -> Interval:
    """Newcombe's score interval: a bootstrap is certain wherever one side wins every pairing."""
    sizes = [
        (statistics.sorted_scores(ours).size, statistics.sorted_scores(theirs).size)
        for ours, theirs in zip(scores, others, strict=True)
    ]
    if min(map(min, sizes)) < MIN_SEEDS:
        return Interval()
    return statistics.newcombe_interval(probability_of_improvement(scores, others), sizes)


def _pooled(scores: Sequence[ArrayLike]) -> _Pool | None:
    by_environment = [statistics.sorted_scores(some) for some in scores]
    sizes = np.array([some.size for some in by_environment])
    if not (sizes.size and sizes.all()):
        return None
    values, weights = np.concatenate(by_environment), np.repeat(sizes.mean() / sizes, sizes)
    order = np.argsort(values, kind="stable")
    return _Pool(tuple(sizes.tolist()), order, values[order], weights[order])


def _middle_means(ascending: Values, weights: Values) -> Values:
    """For each row of weights, the mean without a quarter of the weight at each end.

    The quarter is rounded down to whole runs, as `statistics.interquartile_mean` does.
    """
    cut = ascending.size // 4
    kept = np.diff(_running_totals(weights).clip(cut, ascending.size - cut), axis=1)
    diverged = np.isneginf(ascending)
    means = kept @ np.where(diverged, 0, ascending) / (ascending.size - 2 * cut)
    return np.where(kept[:, diverged].sum(axis=1) > _ROUNDING, -inf, means)


def _running_totals(weights: Values) -> Values:
    return np.pad(weights.cumsum(axis=1), ((0, 0), (1, 0)))


def _bootstrap(
    pool: _Pool, statistic: Callable[[Values], Values], resamples: int = RESAMPLES
) -> tuple[Values, Values]:
    """A resample is a weight for each run, so the scores are sorted once."""
    draws = _times_drawn(pool.sizes, resamples)
    batches = np.array_split(draws, min(1 + draws.size // _BATCH, resamples))
    estimates = np.concatenate([statistic(b[:, pool.order] * pool.weights) for b in batches])
    estimates.sort(axis=0)
    outside = int(TAIL * resamples)  # order statistics, which bear minus infinity
    return estimates[outside], estimates[-1 - outside]


@lru_cache(maxsize=4)
def _times_drawn(sizes: tuple[int, ...], resamples: int) -> NDArray[np.uint8]:
    """`[resamples, runs]`. Each environment draws as many runs as it has, from its own."""
    random, own = np.random.default_rng(0), np.repeat(sizes, sizes)
    first = np.repeat(np.cumsum(sizes) - sizes, sizes)
    times = np.empty((resamples, own.size), np.uint8)
    for row in times:
        drawn = first + (random.random(own.size) * own).astype(int)
        row[:] = np.bincount(drawn, minlength=own.size)
    return times
