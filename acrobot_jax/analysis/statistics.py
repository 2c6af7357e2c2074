"""Estimates over seeds, with 95% intervals.

Every function takes one score per run. NaN is a missing score and is left out. Minus infinity is a
diverged run: it stays in, below every other score.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import ceil, inf, nan, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_SEEDS = 5  # with fewer, even the range of the scores covers their median under 90% of the time
RESAMPLES = 2000
TAIL = 0.025  # on each side of an interval
THRESHOLD_WINDOW = 10  # episodes

_ROUNDING = 1e-10
_NORMAL = NormalDist()


class Interval(NamedTuple):
    """A 95% confidence interval. Both ends are NaN where the seeds cannot support one."""

    low: float = nan
    high: float = nan


def mean(scores: ArrayLike) -> float:
    """The mean, or NaN if there is no score."""
    values = sorted_scores(scores)
    return float(values.mean()) if values.size else nan


def mean_interval(scores: ArrayLike) -> Interval:
    """Student's t interval for the mean."""
    values = sorted_scores(scores)
    if not _supports_interval(values) or np.isinf(values).any():
        return Interval()
    margin = _student_quantile(values.size - 1) * values.std(ddof=1) / sqrt(values.size)
    return Interval(float(values.mean() - margin), float(values.mean() + margin))


def interquartile_mean(scores: ArrayLike) -> float:
    """The mean without the lowest and the highest quarter, each rounded down to whole runs.

    >>> interquartile_mean([-500, -90, -80, -10])
    -85.0
    """
    values = sorted_scores(scores)
    return mean(values[_middle_half(values.size)])


def interquartile_mean_interval(scores: ArrayLike) -> Interval:
    """The expanded percentile bootstrap interval. The same scores give the same interval.

    The plain percentile interval is too narrow with few seeds: it acts like a z interval with the
    biased variance. Reading the resamples further out in their tails corrects both.
    """
    values = sorted_scores(scores)
    if not _supports_interval(values):
        return Interval()
    count = values.size
    tail = _NORMAL.cdf(-sqrt(count / (count - 1)) * _student_quantile(count - 1))
    estimates = np.sort(values[_resampled_middle_halves(count)].mean(axis=1))
    # Order statistics, because interpolating next to minus infinity gives NaN.
    outside = int(tail * RESAMPLES)
    low, high = float(estimates[outside]), float(estimates[-1 - outside])
    return Interval(low, high) if low < high else Interval()


def probability_of_improvement(scores: ArrayLike, others: ArrayLike) -> float:
    """The chance that a run from `scores` beats a run from `others`. A tie counts as half.

    >>> probability_of_improvement([1, 3], [1, 2])
    0.625
    """
    ours, theirs = sorted_scores(scores), sorted_scores(others)
    if not (ours.size and theirs.size):
        return nan
    beaten = np.searchsorted(theirs, ours, side="left")
    beaten_or_tied = np.searchsorted(theirs, ours, side="right")
    return float((beaten + beaten_or_tied).mean() / (2 * theirs.size))


def probability_of_improvement_interval(scores: ArrayLike, others: ArrayLike) -> Interval:
    """Newcombe's score interval, to 0.001.

    A bootstrap would claim certainty whenever one side wins every pairing, however few the seeds.
    """
    ours, theirs = sorted_scores(scores), sorted_scores(others)
    if min(ours.size, theirs.size) < MIN_SEEDS:
        return Interval()
    return newcombe_interval(probability_of_improvement(ours, theirs), [(ours.size, theirs.size)])


def newcombe_interval(estimate: float, sizes: Sequence[tuple[int, int]]) -> Interval:
    """For the mean probability of improvement of independent contests with these numbers of runs.

    It takes their chances to be equal, which is when the mean varies most.
    """
    chance = np.append(np.arange(1001) / 1000, estimate)
    shared_run_terms = (1 - chance) / (2 - chance) + chance / (1 + chance)
    inflation = sum((1 + ((m + n) / 2 - 1) * shared_run_terms) / (m * n) for m, n in sizes)
    variance = chance * (1 - chance) * inflation / len(sizes) ** 2
    plausible = chance[np.abs(chance - estimate) <= _NORMAL.inv_cdf(1 - TAIL) * np.sqrt(variance)]
    return Interval(float(plausible.min()), float(plausible.max()))


def rolling_mean(values: ArrayLike, window: int) -> NDArray[np.float64]:
    """The mean of the last `window` values at each position, or of all so far near the start."""
    sums = np.cumsum(values, dtype=np.float64)
    sums[window:] = sums[window:] - sums[:-window]
    return sums / np.minimum(np.arange(1, sums.size + 1), window)


def rolling_std(values: ArrayLike, window: int) -> NDArray[np.float64]:
    """The standard deviation (ddof 0) over the same windows as `rolling_mean`."""
    return _std(values, lambda powers: rolling_mean(powers, window))


def recent_mean(
    scores: ArrayLike, end_steps: ArrayLike, window: int, num_envs: int = 1, *, full: bool = False
) -> NDArray[np.float64]:
    """`rolling_mean` of one run's episodes, to which each of its environments gives equally.

    Environments that step together finish their short episodes first, so the last `window` to end
    are no fair sample. This averages each environment's own last `window / num_envs`, rounded up.
    It is NaN until each has finished one, or with `full`, that many.

    >>> recent_mean([1, 1, 1, 9], end_steps=[1, 3, 5, 6], window=2, num_envs=2).tolist()
    [nan, nan, nan, 5.0]
    """
    share = ceil(window / num_envs)
    least = share if full else 1
    if num_envs == 1:  # the same, without the sorting
        means = rolling_mean(scores, window)
        means[: least - 1] = nan
        return means
    environment = np.asarray(end_steps) % num_envs  # they take their steps in turn
    order = np.argsort(environment, kind="stable")
    position = np.arange(order.size)
    finished = position + 1 - np.searchsorted(environment[order], environment[order])
    sums = np.append(0, np.cumsum(np.asarray(scores)[order], dtype=np.float64))
    held = np.minimum(finished, share)
    own_means = (sums[1:] - sums[position + 1 - held]) / held
    changes = own_means - np.where(finished > 1, np.roll(own_means, 1), 0)
    in_time = np.argsort(order)
    ready = np.cumsum(finished[in_time] == least) == num_envs
    return np.where(ready, np.cumsum(changes[in_time]) / num_envs, nan)


def recent_std(
    scores: ArrayLike, end_steps: ArrayLike, window: int, num_envs: int = 1
) -> NDArray[np.float64]:
    """The standard deviation (ddof 0) over the same episodes as `recent_mean`."""
    return _std(scores, lambda powers: recent_mean(powers, end_steps, window, num_envs))


def steps_to_threshold(
    scores: ArrayLike,
    end_steps: ArrayLike,
    threshold: float,
    window: int = THRESHOLD_WINDOW,
    num_envs: int = 1,
) -> float:
    """One run's step count when its `recent_mean` of a full window first reaches `threshold`.

    Takes a score and an end step per episode, with or without NaN padding. Infinite if the run
    never gets there, so that a median over runs treats it as censored.

    >>> steps_to_threshold([-9, -3, -1], [10, 14, 16], threshold=-2, window=2)
    16.0
    """
    played = ~np.isnan(scores)
    scores, end_steps = np.asarray(scores)[played], np.asarray(end_steps)[played]
    means = recent_mean(scores, end_steps, window, num_envs, full=True)
    # Running sums may leave a mean a hair under a threshold that it equals.
    reached = np.flatnonzero(means >= threshold - _ROUNDING * abs(threshold))
    return float(end_steps[reached[0]]) if reached.size else inf


def sorted_scores(scores: ArrayLike) -> NDArray[np.float64]:
    """Ascending, without the missing ones."""
    values = np.asarray(scores, dtype=np.float64)
    return np.sort(values[~np.isnan(values)])


def _std(
    values: ArrayLike, average: Callable[[NDArray[np.float64]], NDArray[np.float64]]
) -> NDArray[np.float64]:
    values = np.asarray(values, dtype=np.float64)
    shifted = values - values[-1:]  # keeps the squares small where the run settles
    return np.sqrt(np.maximum(average(shifted**2) - average(shifted) ** 2, 0))


def _supports_interval(ordered: NDArray[np.float64]) -> bool:
    # Equal scores say nothing of the spread: a few more seeds may well break the tie.
    return ordered.size >= MIN_SEEDS and ordered[0] < ordered[-1]


def _middle_half(count: int) -> slice:
    return slice(count // 4, count - count // 4)


@lru_cache(maxsize=8)
def _resampled_middle_halves(count: int) -> NDArray[np.int32]:
    """Positions in a sorted sample, `[RESAMPLES, kept]`: one draw serves all samples of a size."""
    positions = np.random.default_rng(0).integers(count, size=(RESAMPLES, count), dtype=np.int32)
    positions.sort(axis=1)
    return positions[:, _middle_half(count)].copy()


def _student_quantile(degrees_of_freedom: int) -> float:
    from scipy.special import stdtrit  # imports several times faster than scipy.stats

    return float(stdtrit(degrees_of_freedom, 1 - TAIL))
