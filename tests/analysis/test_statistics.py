from math import inf, isnan, nan, sqrt

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from acrobot_jax.analysis import statistics

SCORES = np.random.default_rng(0).normal(-100, 10, size=13)
SEEDS = {
    "normal": lambda rng, count: rng.normal(size=count),
    "skewed": lambda rng, count: -rng.lognormal(size=count),
    "one in ten fails": lambda rng, count: rng.normal(size=count) - 20 * (rng.random(count) < 0.1),
}
TRIALS = 1000


def coverage(interval_of_new_sample, truth):
    intervals = (interval_of_new_sample() for _ in range(TRIALS))
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("count", [1, 3, 4, 7, 8, 13])
def test_interquartile_mean_matches_scipy(count):
    expected = stats.trim_mean(SCORES[:count], 0.25)
    assert statistics.interquartile_mean(SCORES[:count]) == pytest.approx(expected)


def test_mean_interval_matches_scipy():
    expected = stats.ttest_1samp(SCORES, 0).confidence_interval()
    assert statistics.mean_interval(SCORES) == pytest.approx(tuple(expected))


def test_interquartile_mean_interval_matches_scipy_at_the_expanded_level():
    tail = stats.norm.cdf(sqrt(13 / 12) * stats.t.ppf(0.025, 12))
    expected = stats.bootstrap(
        [SCORES],
        lambda scores, axis: stats.trim_mean(scores, 0.25, axis=axis),
        confidence_level=1 - 2 * tail,
        method="percentile",
        rng=1,
    ).confidence_interval
    interval = statistics.interquartile_mean_interval(SCORES)
    assert interval == pytest.approx(tuple(expected), abs=0.6)
    assert interval == statistics.interquartile_mean_interval(SCORES[::-1])


def test_probability_of_improvement_matches_mann_whitney_with_ties():
    ours, theirs = SCORES[:6].round(-1), SCORES[6:].round(-1)
    expected = stats.mannwhitneyu(ours, theirs).statistic / (6 * 7)
    assert statistics.probability_of_improvement(ours, theirs) == pytest.approx(expected)


def test_a_clean_sweep_of_five_seeds_is_not_certainty():
    low, high = statistics.probability_of_improvement_interval(range(5, 10), range(5))
    assert 0.5 < low < 0.7
    assert high == 1


@pytest.mark.parametrize("count", [statistics.MIN_SEEDS, 8, 16])
@pytest.mark.parametrize("kind", SEEDS)
def test_intervals_cover_the_truth(kind, count):
    rng = np.random.default_rng(1)

    def draw(count=count):
        return SEEDS[kind](rng, count)

    population = draw(100_000)
    iqm = stats.trim_mean(population, 0.25)
    chance = np.mean(draw(100_000) + 1 > population)

    def chance_interval():
        return statistics.probability_of_improvement_interval(draw() + 1, draw())

    assert 0.92 < coverage(lambda: statistics.interquartile_mean_interval(draw()), iqm) < 0.985
    assert 0.92 < coverage(chance_interval, chance) < 0.985
    if kind == "normal":
        assert 0.93 < coverage(lambda: statistics.mean_interval(draw()), 0) < 0.97


@pytest.mark.parametrize("scores", [[], [1, 2, 3, 4], [1, 2, 3, 4, nan], [7] * 9, [-inf] * 9])
def test_no_interval_from_too_few_or_equal_scores(scores):
    assert np.isnan(statistics.mean_interval(scores)).all()
    assert np.isnan(statistics.interquartile_mean_interval(scores)).all()


def test_no_interval_for_improvement_when_either_side_has_too_few_seeds():
    assert np.isnan(statistics.probability_of_improvement_interval(SCORES, SCORES[:4])).all()


def test_missing_scores_are_left_out_and_never_zero():
    assert statistics.interquartile_mean([nan, -80, -90]) == -85
    assert isnan(statistics.interquartile_mean([nan]))
    assert isnan(statistics.probability_of_improvement([nan], [1]))


def test_diverging_never_helps():
    for index in range(SCORES.size):
        worse = np.where(np.arange(SCORES.size) == index, -inf, SCORES)
        assert statistics.mean(worse) == -inf
        assert statistics.interquartile_mean(worse) <= statistics.interquartile_mean(SCORES)
        assert statistics.probability_of_improvement(worse, SCORES) < 0.5
        assert np.less_equal(
            statistics.interquartile_mean_interval(worse),
            statistics.interquartile_mean_interval(SCORES),
        ).all()


@pytest.mark.parametrize("window", [1, 4, 100])
def test_rolling_statistics_match_pandas(window):
    rolling = pd.Series(SCORES).rolling(window, min_periods=1)
    np.testing.assert_allclose(statistics.rolling_mean(SCORES, window), rolling.mean())
    np.testing.assert_allclose(
        statistics.rolling_std(SCORES, window), rolling.std(ddof=0), atol=1e-5
    )


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([-100] * 10, 100),  # reaching it exactly counts
        ([-200] + [-100] * 10 + [-500], 110),
        ([-50] * 9 + [nan] * 3, inf),  # nine good episodes are not ten
        ([-101] * 12, inf),
        ([], inf),
    ],
)
def test_steps_to_threshold(scores, expected):
    end_steps = 10 * np.arange(1, len(scores) + 1)
    assert statistics.steps_to_threshold(scores, end_steps, -100) == expected
