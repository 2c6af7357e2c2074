"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020): DQN with another target."""

import jax
import jax.numpy as jnp

from acrobot_jax import DQN
from acrobot_jax.agents import dqn
from acrobot_jax.settings import Fraction, Positive, Traced


def soft_target(settings, params, target, batch):
    """A soft maximum of the next values, and a bonus: the action's scaled log-probability."""
    tau = settings.temperature
    now = dqn.q_values(settings, target, batch.observation) / tau
    later = dqn.q_values(settings, target, batch.next_observation) / tau
    log_prob = jnp.take_along_axis(jax.nn.log_softmax(now), batch.action[:, None], 1)[:, 0]
    bonus = settings.bonus_weight * jnp.clip(tau * log_prob, -1, 0)
    soft_value = tau * jax.nn.logsumexp(later, 1)
    return batch.reward + bonus + batch.discount * soft_value, {"bonus": bonus.mean()}


class Munchausen(DQN):
    temperature: Traced[Positive] = 0.03
    bonus_weight: Traced[Fraction] = 0.9
    functions = dqn.agent(target=soft_target)
