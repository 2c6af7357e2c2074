"""The Q-network's head: plain or dueling, one value or several quantiles an action."""

from jax import Array

from acrobot_jax.agents import components
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import networks
from acrobot_jax.parts.networks import Network, Params


def init(settings: Prepared, key: Array) -> Params:
    return networks.init(_network(settings), key)


def values(settings: Prepared, params: Params, observations: Array) -> Array:
    """The Q-values `[B, actions]`, or with quantile regression `[B, actions, quantiles]`."""
    return head(settings, networks.apply(_network(settings), params, observations))


def expected(settings: Prepared, values: Array) -> Array:
    """The mean over the quantiles, where there are any."""
    return values.mean(-1) if settings.quantiles else values


def readout(settings: Prepared, outputs: Array) -> Array:
    return expected(settings, head(settings, outputs))


def head(settings: Prepared, outputs: Array) -> Array:
    if settings.quantiles:
        outputs = outputs.reshape(len(outputs), -1, settings.quantiles)
    if not settings.dueling:
        return outputs
    value, advantages = outputs[:, :1], outputs[:, 1:]
    return value + advantages - advantages.mean(1, keepdims=True)


def _network(settings: Prepared) -> Network:
    heads = settings.task.env.actions + settings.dueling
    return components.network(settings, heads * (settings.quantiles or 1))
