"""What the presets and defaults promise to learn. All but `quick` take minutes."""

import numpy as np
import pytest

import acrobot_jax
from acrobot_jax.analysis.statistics import steps_to_threshold


@pytest.mark.thorough
def test_quick_swings_up_within_8000_steps():
    results = acrobot_jax.run("quick")
    curves = zip(results["score"].values, results["end_step"].values, strict=True)
    assert np.median([steps_to_threshold(*curve, -100) for curve in curves]) <= 8000


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "actor_critic"])
def test_the_defaults_learn_acrobot(agent):
    assert acrobot_jax.run({"agent": agent, "seeds": 16})["final_mean"].median() >= -90


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "score"),
    [
        ({"env": "Pendulum-v1", "agent": "sac", "steps": 20_000}, -160),
        ({"env": "Pendulum-v1", "agent": "ppo"}, -175),
        ({"env": "MountainCar-v0", "agent": "ppo", "normalize": True, "steps": 2_000_000}, -130),
        ({"env": "Acrobot-v1", "agent": "pqn"}, -80),
    ],
    ids=str,
)
def test_the_defaults_reach_their_marks(experiment, score):
    assert acrobot_jax.run(experiment | {"final_episodes": 500})["final_score"].median() >= score


@pytest.mark.slow
def test_the_presets_beat_the_published_runs():
    marks = {"cartpole": 500, "acrobot": -69.1, "mountain-car": -100.8, "pendulum": -151.9}
    marks["mountain-car-continuous"] = 94.7
    results = acrobot_jax.run("classic", overrides={"final_episodes": 1000})
    medians = results["final_score"].groupby("variant").median()
    assert all(medians.sel(variant=name) >= mark for name, mark in marks.items())
    assert acrobot_jax.run("minatar")["final_score"].median() > 28


@pytest.mark.slow
def test_the_learners_balance_cartpole():
    medians = acrobot_jax.run("cartpole")["final_mean"].groupby("variant").median()
    learners = ["reinforce", "actor-critic", "brute-force", "genetic"]
    assert (medians.sel(variant=learners) >= 195).all()


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "score"), [("best", -60.0), ("best-dqn", -62.5)])
def test_the_records_hold(preset, score, tmp_path):
    acrobot_jax.run(preset, tmp_path, seeds=16, report=False)
    assert acrobot_jax.evaluate(tmp_path, 1000)["mean"].mean() >= score
