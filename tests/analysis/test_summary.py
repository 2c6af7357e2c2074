import json
from math import inf, nan

import numpy as np
import pytest

from acrobot_jax.analysis import curves, summary


def flat_runs(variant, *levels, **more):
    return [{"variant": variant, "scores": [level] * 12, **more} for level in levels]


def test_ranking_puts_diverged_below_any_score_and_leaves_missing_unranked(from_runs):
    runs = [
        {"variant": "silent", "scores": []},
        *flat_runs("lucky", -10),
        *flat_runs("lucky", -10, status="diverged"),
        *flat_runs("poor", -900),
        *flat_runs("good", -500, -90, -80, -10),
    ]
    [comparison] = summary.compare(from_runs(runs))
    ranking = comparison.ranking
    assert list(ranking["configuration"]) == ["good", "poor", "lucky", "silent"]
    np.testing.assert_array_equal(ranking["iqm"], [-85, -900, -inf, nan])
    assert list(ranking["rank"].fillna(0)) == [1, 2, 3, 0]
    assert list(ranking["diverged"]) == [0, 0, 1, 0]
    assert list(ranking["no_episode"]) == [0, 0, 0, 1]


def test_improvement_is_against_the_best_and_the_next(from_runs):
    runs = flat_runs("b", -2, -4) + flat_runs("a", -1, -3) + flat_runs("c", -4, -9)
    frame = summary.improvement(*summary.compare(from_runs(runs)))
    np.testing.assert_array_equal(frame["beats_best"], [nan, 0.25, 0])
    np.testing.assert_array_equal(frame["beats_next"], [0.75, 0.875, nan])


def test_median_steps_count_failures_as_slowest(from_runs):
    runs = [
        *flat_runs("most", -9, -19, -500),  # an episode of score -n takes n + 1 steps
        *flat_runs("half", -9),
        *flat_runs("half", -9, status="diverged"),
    ]
    results = from_runs(runs)
    frame = summary.sample_efficiency(results, *summary.compare(results), threshold=-100)
    assert list(frame["reached"]) == [2, 1]
    np.testing.assert_array_equal(frame["median_steps"], [200, nan])


@pytest.mark.parametrize(("attrs", "expected"), [({}, -190), ({"solved_score": -75.0}, -75)])
def test_default_threshold(from_runs, attrs, expected):
    results = from_runs([{"scores": [-1000] + [-100] * 100}], **attrs)
    assert summary.default_threshold(results, *summary.compare(results))[0] == expected


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: [-200] * 150,
        lambda rng: np.linspace(50, 9, 150),
        lambda rng: 8 + rng.geometric(1 / 14, 150),  # a random policy on CartPole
    ],
    ids=["always the worst", "getting worse", "only noise"],
)
@pytest.mark.parametrize(("variants", "seeds"), [(1, 1), (3, 5), (40, 2)])
def test_there_is_no_threshold_where_nothing_was_learned(draw, variants, seeds, from_runs):
    rng = np.random.default_rng(0)
    runs = [{"variant": str(v), "scores": draw(rng)} for v in range(variants) for _ in range(seeds)]
    results = from_runs(runs)
    assert np.isnan(summary.default_threshold(results, *summary.compare(results))[0])


def test_a_small_gain_is_not_rounded_to_a_threshold_that_all_reach(from_runs):
    runs = [{"variant": "lucky", "scores": [-200] * 99 + [-170]}, *flat_runs("stuck", -200)]
    results = from_runs(runs)
    [comparison] = summary.compare(results)
    threshold, _ = summary.default_threshold(results, comparison)
    assert threshold == pytest.approx(-200 + 0.9 * 0.3, abs=0.015)
    assert list(summary.sample_efficiency(results, comparison, threshold)["reached"]) == [1, 0]


def test_published_run_is_placed_among_the_seeds(from_runs):
    runs = [
        *flat_runs("a", -100, -95, -90, -85, -80),
        *flat_runs("b", -50),
        *flat_runs("b", -50, status="diverged"),
        *flat_runs("unpublished", -1),
    ]
    published = {name: {"mean": -92.0, "std": 5.0} for name in "abz"}
    results = from_runs(runs, published=json.dumps(published))
    frame = summary.beside_published(results, *summary.compare(results))
    assert list(frame["case"]) == ["a", "b"]
    assert list(frame["mean"]) == [-90, -inf]
    assert list(frame["runs_below"]) == [2, 1]
    assert frame["mean_high"][0] == pytest.approx(-90 + 2.7764 * 12.5**0.5, abs=1e-3)


def test_effects_pool_the_other_axes_without_an_interval(sweep):
    results = sweep(grid={"n_step": [10.0, 2.0, nan], "hidden": ["[8]", "[16]"]})
    frame = summary.effects(*summary.compare(results))
    assert list(frame["value"]) == ["none", "2", "10", "[8]", "[16]"]
    pool = np.sort(results["final_mean"].values[results["n_step"].values == 2])
    assert frame["iqm"][1] == pytest.approx(pool[2:8].mean())
    assert frame["iqm_low"].isna().all()


def test_environments_are_ranked_apart(sweep):
    results = sweep(grid={"env": ["Acrobot-v1", "CartPole-v1"], "gamma": [0.9, 0.99]})
    comparisons = summary.compare(results)
    assert [comparison.env for comparison in comparisons] == ["Acrobot-v1", "CartPole-v1"]
    for comparison in comparisons:
        assert list(comparison.ranking["rank"]) == [1, 2]
        assert list(comparison.grid) == ["gamma"]


def band_of(results, curve):
    [comparison] = summary.compare(results)
    return curves.band(results, comparison.runs, curve)


def test_band_is_the_median_and_quartiles(from_runs):
    band = band_of(from_runs(flat_runs("a", -1, -2, -3, -4, -50)), curves.SCORE)
    np.testing.assert_array_equal(band.x, np.arange(1, 13))
    assert (set(band.low), set(band.median), set(band.high)) == ({-4}, {-3}, {-2})


@pytest.mark.parametrize(("status", "expected"), [("done", [-5, -5]), ("diverged", [-5, -9])])
def test_a_short_run_keeps_its_last_score_unless_it_diverged(from_runs, status, expected):
    runs = [{"scores": [-1], "status": status}, {"scores": [-5, -5]}, {"scores": [-9, -9]}]
    assert list(band_of(from_runs(runs), curves.SCORE).median) == expected


def test_sparse_loss_is_drawn_where_it_was_recorded(sweep):
    results = sweep(seeds=1)
    results["loss"] = results["loss"].where(results["loss_step"] % 4000 == 0)
    band = band_of(results, curves.LOSS)
    recorded = results["loss"][0].dropna("loss_step")
    np.testing.assert_array_equal(band.x, recorded["loss_step"])
    np.testing.assert_allclose(band.median, recorded)


def test_long_curves_are_thinned_but_end_at_the_final_mean(sweep):
    results = sweep(seeds=1, episodes=5000)
    band = band_of(results, curves.ROLLING_MEAN)
    assert band.x.size == curves.MAX_POINTS
    assert band.median[-1] == pytest.approx(results["final_mean"].item())
