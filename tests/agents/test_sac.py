"""SAC with linear networks, whose losses NumPy and SciPy can write down."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from acrobot_jax import SAC
from acrobot_jax.agents import sac
from acrobot_jax.parts import gaussian, streams
from acrobot_jax.parts.replay import Batch
from tests.agents.helpers import at, history, prepared, quick_jit, to_numpy

LINEAR = {"env": "Pendulum-v1", "hidden": [], "value_scale": 3, "replay_capacity": 50}
RNG, KEY, TEMPERATURE = np.random.default_rng(0), streams.key_for(1), 0.3


def normal(*shape):
    return np.float32(RNG.normal(size=shape) / 2)


def layer(inputs, outputs):
    return {"output": {"kernel": normal(inputs, outputs), "bias": normal(outputs)}}


def through(weights, *inputs):
    return np.float64(np.hstack(inputs)) @ weights["output"]["kernel"] + weights["output"]["bias"]


ACTOR, CRITICS = layer(3, 2), (layer(4, 1), layer(4, 1))
CRITICS[1]["output"]["bias"] = CRITICS[0]["output"]["bias"]  # so that either can be the lower
BATCH = Batch(normal(16, 3), 2 * normal(16, 1), normal(16), np.float32([0.9, 0] * 8), normal(16, 3))


def drawn(observations):
    """By the change of variables from the normal density."""
    mean, log_std = through(ACTOR, observations).T
    value = mean + np.exp(log_std) * np.ravel(jax.random.normal(KEY, (16, 1)))
    log_prob = stats.norm.logpdf(value, mean, np.exp(log_std)) - np.log(1 - np.tanh(value) ** 2)
    return np.tanh(value)[:, None], log_prob


def values(observations, units):
    return np.array([3 * through(critic, observations, units)[:, 0] for critic in CRITICS])


def test_the_targets_and_both_losses():
    settings = prepared(SAC(**LINEAR))

    @quick_jit
    def ours():
        targets = sac.soft_targets(settings, ACTOR, CRITICS, TEMPERATURE, BATCH, KEY)
        of_actor = sac.actor_loss(settings, ACTOR, CRITICS, TEMPERATURE, BATCH.observation, KEY)
        return targets, sac.critic_loss(settings, CRITICS, BATCH, targets)[0], *of_actor

    targets, of_critics, of_actor, entropy = ours()

    units, log_prob = drawn(BATCH.next_observation)
    later = values(BATCH.next_observation, units)
    assert 0 < (later[0] < later[1]).sum() < 16
    expected = BATCH.reward + BATCH.discount * (later.min(0) - TEMPERATURE * log_prob)
    assert_allclose(targets, expected, atol=1e-5)
    errors = values(BATCH.observation, BATCH.action / 2) - expected  # the torque's bound is 2
    assert_allclose(of_critics, (errors**2).mean(1).sum() / 9, rtol=1e-5)
    units, log_prob = drawn(BATCH.observation)
    soft = values(BATCH.observation, units).min(0) - TEMPERATURE * log_prob
    assert_allclose([of_actor, entropy], [-soft.mean(), -log_prob.mean()], rtol=1e-4)


def test_a_squashed_density_stays_finite_where_tanh_rounds_to_one():
    action, log_prob = gaussian.squashed_sample(np.float32([[40]]), np.float32([[-20]]), KEY)
    noise = jax.random.normal(KEY, (1, 1)).item()
    assert action.item() == 1
    assert log_prob.item() == pytest.approx(stats.norm.logpdf(noise) + 20 + 80 - np.log(4), 1e-5)


@pytest.mark.thorough
def test_the_warm_up_the_temperature_and_the_lagging_critics():
    own = {"warmup_steps": 30, "batch_size": 8, "target_rate": 0.25, "optimizer": "sgd"}
    own |= {"learning_rate": 0.01, "learning_rate_decay": 0, "target_entropy": 2}
    settings = prepared(SAC(**LINEAR, **own, env_params={"max_torque": 5}))
    first, states, events = to_numpy(quick_jit(lambda: history(settings, 0, 32))())
    cold, before, after = at(states, 28), at(states, 30), at(states, 31)

    for name in ("params", "critic", "targets", "log_temperature"):
        jax.tree.map(np.testing.assert_array_equal, getattr(cold, name), getattr(first, name))
    torques = states.episodes.action.ravel()
    assert stats.kstest(torques[:30], stats.uniform(-5, 10).cdf).pvalue > 0.01
    assert np.abs(torques).max() <= 5
    shortfall = 2 - events.metrics["entropy"][31]
    assert_allclose(after.log_temperature - before.log_temperature, 0.01 * shortfall, rtol=1e-3)
    lagging = jax.tree.map(lambda new, old: new / 4 + 3 * old / 4, after.critic, before.targets)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-6), after.targets, lagging)
    stored = after.replay.rows[:32, 3].view("float32")
    assert stored.tolist() == torques.tolist()
