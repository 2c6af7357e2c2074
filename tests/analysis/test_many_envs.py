"""Curves and thresholds of runs whose environments finish episodes out of order."""

from math import ceil, inf, isnan

import numpy as np
import pytest

from acrobot_jax.analysis import curve_figures, curves, statistics, summary


def played(lengths_of, num_envs, rounds):
    """The episodes of environments that step in turn: length, end step and environment."""
    episodes = []
    for env in range(num_envs):
        time = 0
        while (time := time + (length := lengths_of())) <= rounds:
            episodes.append((length, (time - 1) * num_envs + env + 1, env))
    return np.array(sorted(episodes, key=lambda episode: episode[1])).T


@pytest.fixture
def results_of(from_runs):
    def make(scores, end_steps, num_envs):
        results = from_runs([{"scores": scores, "num_envs": num_envs}])
        results["end_step"][0] = end_steps
        return results

    return make


@pytest.mark.parametrize(("num_envs", "window"), [(1, 10), (3, 10), (16, 10), (16, 100)])
def test_recent_statistics_match_a_list_for_each_environment(num_envs, window):
    rng, share = np.random.default_rng(0), ceil(window / num_envs)
    scores, end_steps, envs = played(lambda: rng.integers(1, 30), num_envs, 300)
    held, expected = [[] for _ in range(num_envs)], []
    for score, env in zip(scores, envs, strict=True):
        held[env] = [*held[env], score][-share:]
        if not all(held):
            expected.append([np.nan] * 3)
            continue
        mean = np.mean([np.mean(own) for own in held])
        std = np.sqrt(np.mean([np.mean((own - mean) ** 2) for own in held]))
        expected.append([mean, std, mean if min(map(len, held)) == share else np.nan])

    given = scores, end_steps, window, num_envs
    ours = statistics.recent_mean(*given), statistics.recent_std(*given)
    ours += (statistics.recent_mean(*given, full=True),)
    np.testing.assert_allclose(np.transpose(ours), expected, atol=1e-6)


def test_a_policy_that_never_changes_has_a_flat_curve_and_reaches_nothing(results_of):
    rng = np.random.default_rng(0)  # as on Acrobot: it swings up soon, or runs out of time
    lengths, end_steps, _ = played(lambda: rng.choice([100, 500], p=[0.7, 0.3]), 1024, 2000)
    results = results_of(-lengths, end_steps, 1024)
    [comparison] = summary.compare(results)

    band = curves.band(results, comparison.runs, curves.SCORE_BY_STEP)

    assert statistics.rolling_mean(-lengths, 10).max() == -100  # in the order of ending
    assert np.abs(band.median - (-0.7 * 100 - 0.3 * 500)).max() < 30
    assert summary.steps_to_reach(results, [0], -150) == [inf]
    assert isnan(summary.default_threshold(results, comparison)[0])


def test_one_run_of_many_environments_can_show_learning(results_of):
    _, end_steps, _ = played(lambda: 100, 64, 1000)
    scores = np.random.default_rng(0).normal(10 * ((end_steps - 1) // 6400), 50)
    results = results_of(scores, end_steps, 64)
    threshold, _ = summary.default_threshold(results, *summary.compare(results))
    assert threshold == pytest.approx(0.9 * 85, abs=10)


def test_a_perfect_policy_reaches_the_threshold_when_all_have_finished(results_of):
    lengths, end_steps, _ = played(lambda: 500, 64, 1000)
    assert summary.steps_to_reach(results_of(lengths, end_steps, 64), [0], 500) == [64 * 500]


@pytest.mark.parametrize(("num_envs", "unit"), [(1, "episode"), (4, "environment steps")])
def test_several_environments_are_drawn_by_step(num_envs, unit, results_of):
    lengths, end_steps, _ = played(lambda: 5, num_envs, 100)
    results = results_of(lengths, end_steps, num_envs)

    plots = {p.name: p for p in curve_figures.curve_plots(results, *summary.compare(results))}

    for name in ("score", "rolling_mean", "rolling_std"):
        [axes] = plots[name].figure.axes
        assert axes.get_xlabel() == unit
        assert axes.lines[0].get_xdata()[-1] == (20 if num_envs == 1 else 400)
