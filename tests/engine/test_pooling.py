"""Runs that must not be pooled under one name, and episodes that must not be favoured."""

import numpy as np
import pytest

import acrobot_jax
from acrobot_jax import DQN, InputError
from acrobot_jax.settings.runs import Configuration, clashes
from acrobot_jax.settings.sources import read_experiment

RANDOM = {"agent": "random", "env": "CartPole-v1", "seeds": 1}


def test_a_setting_that_is_off_differs_from_one_that_is_zero():
    pair = [Configuration("v", DQN(terminal_reward=reward)) for reward in (False, 0)]
    assert [keys for _, _, keys in clashes(pair, [])] == [["terminal_reward"]]


@pytest.mark.thorough
def test_an_axis_of_one_budget_labels_the_other_too(tmp_path):
    for budget in ({"grid": {"steps": [50]}}, {"episodes": 2}, {"episodes": 3}):
        results = acrobot_jax.run(RANDOM | budget, tmp_path, report=False)
    assert sorted(results["configuration"].values) == ["episodes=2", "episodes=3", "steps=50"]


@pytest.mark.thorough
def test_a_budget_inside_a_reinforce_batch_keeps_its_first_episodes_not_its_shortest():
    experiment = RANDOM | {"agent": "reinforce", "max_episode_steps": 60, "episodes_per_update": 50}
    results = acrobot_jax.run(experiment | {"grid": {"episodes": [5, 50]}})
    few, all_ = results["length"].values
    np.testing.assert_array_equal(few[:5], all_[:5])
    assert (np.diff(all_) < 0).any()
    np.testing.assert_array_equal(results["end_step"].values[1], all_.cumsum())


def test_another_agent_over_a_settings_object_keeps_its_own_defaults():
    experiment = read_experiment(DQN(gamma=0.9)).overridden({"agent": "actor_critic"})
    [settings] = (configuration.settings for configuration in experiment.configurations())
    assert (settings.gamma, settings.num_envs) == (0.9, acrobot_jax.ActorCritic().num_envs)


def test_ids_and_counts_may_come_from_the_dataset(trained):
    run = acrobot_jax.load(trained)["run"]
    assert [verdict.run for verdict in acrobot_jax.verify(trained, run[:2])] == list(run.values[:2])
    assert acrobot_jax.policy(trained, run[0]).action_repeat == 1
    with pytest.raises(InputError, match="whole number"):
        acrobot_jax.evaluate(trained, 2.5)
