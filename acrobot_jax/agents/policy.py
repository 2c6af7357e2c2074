"""The policy network: a logit an action, or the mean of a Gaussian over continuous ones."""

import jax
import jax.numpy as jnp
from jax import Array

from acrobot_jax.agents import components
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import gaussian, losses, networks
from acrobot_jax.parts.networks import Network, Params
from acrobot_jax.parts.rollouts import Policy

LOG_STD = "log_std"  # among the weights; it does not depend on the observation


def network(settings: Prepared) -> Network:
    return components.network(settings, settings.task.env.actions)


def init(settings: Prepared, key: Array) -> Params:
    params, env = networks.init(network(settings), key), settings.environment
    if not env.continuous:
        return params
    spread = getattr(settings, "initial_std", 1)
    return params | {LOG_STD: jnp.log(jnp.full(env.actions, spread, jnp.float32))}


def outputs(settings: Prepared, params: Params, observations: Array) -> Array:
    return networks.apply(network(settings), params, observations)


def preferences(
    settings: Prepared, params: Params, observations: Array, key: Array | None = None
) -> Array:
    """The logits, or the mean action: `[B, actions]`."""
    result = outputs(settings, params, observations)
    return settings.action_range.from_units(result) if settings.action_range else result


def sample(settings: Prepared, params: Params, observations: Array, key: Array) -> Array:
    result = outputs(settings, params, observations)
    if settings.action_range:
        return settings.action_range.from_units(gaussian.sample(result, params[LOG_STD], key))
    return jax.random.categorical(key, result)


def sampling(settings: Prepared, params: Params) -> Policy:
    return lambda observations, key: sample(settings, params, observations, key)


def log_prob_and_entropy(
    settings: Prepared, params: Params, observations: Array, actions: Array
) -> tuple[Array, Array]:
    """`[B]` each. Densities are in units of the actions' range."""
    result = outputs(settings, params, observations)
    if settings.action_range:
        units = settings.action_range.to_units(actions)
        entropy = jnp.full(len(result), gaussian.entropy(params[LOG_STD]))
        return gaussian.log_prob(result, params[LOG_STD], units), entropy
    log_probs = jax.nn.log_softmax(result)
    return jax.vmap(losses.pick)(log_probs, actions), losses.entropy(log_probs)
