"""Estimates over several environments, against rliable, SciPy and simulation."""

from math import inf, isnan, nan

import numpy as np
import pytest
from scipy import stats

from acrobot_jax.analysis import stratified

pytestmark = pytest.mark.filterwarnings("error")

# Final scores on CartPole, Acrobot, MountainCar and Breakout.
RANGES = [(0, 500), (-500, -60), (-200, -100), (0, 10)]
SCORES = {
    "dqn": [
        [378.93, 358.53, 370.84, 221.18, 368.3],
        [-99.96, -89.13, -245.79, -111.51, -91.88],
        [-200.0, -200.0, -199.28, -200.0, -200.0],
        [4.08, 3.84, 3.0, 2.88, 3.0],
    ],
    "ddqn": [
        [246.14, 238.57, 415.85, 298.1, 174.67],
        [-117.54, -161.31, -167.08, -86.96, -479.78],
        [-200.0, -200.0, -199.68, -200.0, -200.0],
        [4.56, 4.46, 4.04, 4.0, 3.55],
    ],
    "ppo": [
        [192.08, 132.74, 94.39, 167.74, 153.53],
        [-99.63, -93.53, -100.9, -95.08, -95.57],
        [-200.0, -200.0, -200.0, -200.0, -200.0],
        [2.87, 3.43, 2.9, 3.3, 2.56],
    ],
}
# What rliable 1.2.0 gives for them, with 20,000 resamples for the IQM and 2,000 for the profile.
IQMS = {
    "dqn": (0.489545, 0.4231, 0.5462),
    "ddqn": (0.40219145454545463, 0.2979, 0.5227),
    "ppo": (0.298696, 0.2656, 0.3299),
}
CHANCES = {("dqn", "ddqn"): 0.51, ("dqn", "ppo"): 0.69, ("ddqn", "ppo"): 0.69}
LEVELS = [0, 0.25, 0.35, 0.5, 0.75, 0.9]
DDQN_PROFILE = [
    [0.8, 0.7, 0.65, 0.3, 0.25, 0.05],
    [0.75, 0.6, 0.5, 0.15, 0.1, 0.0],
    [0.9, 0.75, 0.75, 0.45, 0.35, 0.15],
]


@pytest.mark.parametrize("name", IQMS)
def test_the_aggregate_is_rliables(name):
    iqm, *ends = stratified.aggregate(SCORES[name], RANGES)
    assert iqm == pytest.approx(IQMS[name][0], abs=1e-12)
    assert ends == pytest.approx(IQMS[name][1:], abs=0.01)


def test_the_probability_of_improvement_and_the_profile_are_rliables():
    for (name, rival), chance in CHANCES.items():
        found = stratified.probability_of_improvement(SCORES[name], SCORES[rival])
        assert found == pytest.approx(chance)
    scores = [stratified.normalize(s, *r) for s, r in zip(SCORES["ddqn"], RANGES, strict=True)]
    share, *ends = stratified.profile(scores, LEVELS)
    assert share == pytest.approx(DDQN_PROFILE[0])
    runs_apart = 20 * np.abs(np.array(ends) - DDQN_PROFILE[1:])
    assert runs_apart.sum().round() <= 1  # the resamples are others


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (2, 3), (3, 5), (4, 7), (3, 200)])
def test_equal_numbers_of_runs_give_the_trimmed_mean(shape):
    scores = np.random.default_rng(0).normal(size=shape)
    assert stratified.aggregate(scores).iqm == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))


def test_an_environment_with_more_runs_weighs_no_more():
    few, many = [0.0, 0.3], [0.1, 0.5, 0.6, 0.8, 0.9, 1.0]
    expected = stats.trim_mean(3 * few + many, 0.25)
    assert stratified.aggregate([[*few, nan], many]).iqm == pytest.approx(expected)
    assert stratified.profile([few, many], [0.2]).share == pytest.approx((1 / 2 + 5 / 6) / 2)


def test_diverged_runs_are_trimmed_until_they_pass_a_quarter():
    iqm, low, high = stratified.aggregate([[-inf, 1, 2, 3], [-inf, 4, 5, 6]])
    assert (iqm, low) == (2.5, -inf) and 2.5 < high < 6
    assert stratified.aggregate([[-inf, -inf, 2, 3], [-inf, 4, 5, 6]]).iqm == -inf


def test_what_the_runs_cannot_support_is_missing():
    assert np.isnan(stratified.aggregate([[1, 2, 3], [nan]])).all()
    assert np.isnan(stratified.aggregate([])).all()
    assert np.isnan(stratified.profile([[1], []], [0])).all()
    for scores in ([[1, 2, 3], [4, 5]], [[0.1] * 3, [0.7] * 7]):
        iqm, low, high = stratified.aggregate(scores)
        assert not isnan(iqm) and isnan(low) and isnan(high)
    assert np.isnan(stratified.probability_of_improvement_interval([[1, 2]], [[0, 1, 2]])).all()


def test_winning_every_pairing_of_a_few_runs_is_no_certainty():
    low, high = stratified.probability_of_improvement_interval([[4, 5, 6]] * 2, [[1, 2, 3]] * 2)
    assert 0.5 < low < 0.8 and high == 1


CENTRES = np.array([[0.3], [0.45], [0.6], [0.75]])
KINDS = {
    "normal": lambda rng, n: CENTRES + 0.15 * rng.normal(size=(4, n)),
    "skewed": lambda rng, n: CENTRES - 0.1 * rng.lognormal(size=(4, n)),
    "failing": lambda rng, n: (
        (CENTRES + 0.1 * rng.normal(size=(4, n))) * (rng.random((4, n)) > 0.1)
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("seeds", "stated"), [(3, 0.80), (5, 0.87), (10, 0.92)])
def test_the_intervals_cover_as_the_manual_says(kind, seeds, stated):
    rng, draw = np.random.default_rng(1), KINDS[kind]
    many, rivals = draw(rng, 50_000), draw(rng, 50_000)
    iqm, chance = stats.trim_mean(many.ravel(), 0.25), (many + 0.1 > rivals).mean()
    held = []
    for _ in range(400):
        scores = draw(rng, seeds)
        _, low, high = stratified.aggregate(scores)
        ends = stratified.probability_of_improvement_interval(scores + 0.1, draw(rng, seeds))
        held.append((low <= iqm <= high, ends.low <= chance <= ends.high))
    of_iqm, of_chance = np.mean(held, axis=0)
    noise = 3 * np.sqrt(stated * (1 - stated) / len(held))
    assert stated - noise <= of_iqm <= 0.97 and of_chance >= 0.91
