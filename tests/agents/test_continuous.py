"""Gaussian policies, and the bounds of continuous actions."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnax.environments import spaces
from numpy.testing import assert_allclose
from scipy import stats

from acrobot_jax import DQN, PPO, SAC, InputError, Random, agents
from acrobot_jax.agents import actor_critic, policy
from acrobot_jax.parts import environment, rollouts, streams
from tests.agents.chain import Chain
from tests.agents.helpers import prepared, quick_jit, to_numpy

KEY = streams.key_for(0)
LOW, HIGH = np.float32([[1, -np.inf], [0, -4]]), np.float32([[5, np.inf], [np.inf, 0]])


class Echo(Chain):
    """It observes the action that it was given."""

    def step_env(self, key, state, action, params):
        return action.ravel(), state.replace(time=state.time + 1), 0.0, False, {}

    def reset_env(self, key, params):
        return np.zeros(4, "float32"), super().reset_env(key, params)[1]

    def action_space(self, params=None):
        return spaces.Box(LOW, HIGH, (2, 2))

    def observation_space(self, params):
        return spaces.Box(-9, 9, (4,))


ECHO = Echo()
CENTRE, RADIUS = np.array([3, 0, 1, -2]), np.array([2, 1, 1, 2])
BIAS, LOG_STD = np.float32([0.5, -1, 0, 2]), np.float32([0, 1, -1, 0.5])
PARAMS = {"output": {"kernel": np.zeros((4, 4), "float32"), "bias": BIAS}, "log_std": LOG_STD}


@pytest.fixture(scope="module")
def played():
    settings = prepared(PPO(env=ECHO, hidden=[], entropy_weight=0.1))

    @quick_jit
    def play():
        start = environment.reset(settings.task, KEY, 1000)
        return rollouts.for_steps(settings.task, policy.sampling(settings, PARAMS), start, KEY, 1)

    return settings, jax.tree.map(lambda column: np.array(column[0]), play()[1])


def test_samples_are_normal_and_the_environment_gets_them_clipped(played):
    _, seen = played
    standard = ((seen.action - CENTRE) / RADIUS - BIAS) / np.exp(LOG_STD)
    assert min(stats.kstest(column, "norm").pvalue for column in standard.T) > 0.001
    assert (seen.action != seen.next_observation).any(0).tolist() == [True, False, True, True]
    assert (seen.next_observation == seen.action.clip(LOW.ravel(), HIGH.ravel())).all()


def test_the_clipped_loss_of_a_gaussian_policy(played):
    settings, seen = played
    rng = np.random.default_rng(0)
    density = stats.norm(BIAS, np.exp(LOG_STD))
    log_prob = density.logpdf((seen.action - CENTRE) / RADIUS).sum(1)
    old, advantage = np.float32([log_prob + rng.normal(0, 0.3, 1000), rng.normal(size=1000)])
    samples = actor_critic.Samples(seen.observation, seen.action, seen.chosen, old, advantage, None)

    loss, metrics = quick_jit(actor_critic.actor_loss)(settings, PARAMS, samples)

    ratio, entropy = np.exp(log_prob - old), density.entropy().sum()
    surrogate = np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    assert_allclose([loss, metrics["entropy"]], [-surrogate.mean() - 0.1 * entropy, entropy], 1e-4)


def test_the_greedy_action_is_the_mean_within_the_bounds(played):
    settings, seen = played
    action = agents.agent_for(settings).act(settings, PARAMS, seen.observation[:1], KEY)
    assert action.tolist() == [[4, -1, 1, 0]]


def test_the_random_agent_is_uniform_within_the_runs_own_bounds():
    agent, settings = agents.build(Random(env="Pendulum-v1", env_params={"max_torque": 7}))
    torques = np.ravel(agent.act(settings, {}, np.zeros((2000, 3)), KEY))
    assert stats.kstest(torques, stats.uniform(-7, 14).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "fields", "ranges"),
    [
        ("Pendulum-v1", ("theta", "theta_dot"), [3, 8]),
        ("MountainCarContinuous-v0", ("position", "velocity"), [0.5, 0.06]),
    ],
)
def test_a_step_matches_gymnasium(name, fields, ranges):
    oracle, rng = gymnasium.make(name).unwrapped, np.random.default_rng(0)
    states = np.float32(rng.uniform(-1, 1, (100, 2)) * ranges)
    actions, expected = np.float32(rng.uniform(-3, 3, (100, 1))), []
    for state, action in zip(states, actions, strict=True):
        oracle.reset(seed=0)
        oracle.state = np.float64(state)
        expected.append(oracle.step(action.clip(oracle.action_space.low, oracle.action_space.high)))
    task = prepared(Random(env=name)).task

    @quick_jit
    def step():
        start = environment.reset(task, KEY, 100)
        state = start.state.replace(**dict(zip(fields, states.T, strict=True)))
        return environment.step(task, start._replace(state=state), actions, KEY)[1]

    ours = to_numpy(step())
    assert_allclose(ours.next_observation, [one[0] for one in expected], atol=1e-5)
    assert_allclose(ours.reward, [one[1] for one in expected], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (DQN(env="Pendulum-v1"), "continuous actions, which the dqn agent cannot take; .*sac"),
        (SAC(env="CartPole-v1"), "discrete actions, which the sac agent cannot take; .*dqn"),
    ],
)
def test_an_agent_refuses_the_actions_that_it_cannot_take(settings, message):
    with pytest.raises(InputError, match=message):
        agents.build(settings)
