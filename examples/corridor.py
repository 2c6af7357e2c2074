"""An environment and a network of your own."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    cell: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    slip: float = 0.1  # the chance that a step goes the other way
    max_steps_in_episode: int = 50


class Corridor(environment.Environment):
    """Every step costs 1, until one leaves the corridor to the right."""

    default_params = Params()

    def __init__(self, cells=5):
        self.cells = cells

    def reset_env(self, key, params):
        return jax.nn.one_hot(0, self.cells), State(time=jnp.int32(0), cell=jnp.int32(0))

    def step_env(self, key, state, action, params):
        slipped = jax.random.bernoulli(key, params.slip)
        cell = jnp.maximum(state.cell + jnp.where((action == 1) != slipped, 1, -1), 0)
        observation, state = jax.nn.one_hot(cell, self.cells), State(state.time + 1, cell)
        return observation, state, jnp.float32(-1), cell == self.cells, {"slipped": slipped}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 1, (self.cells,))


class Residual(nn.Module):
    outputs: int  # filled in for each network of the agent: Q-values, logits or a value
    width: int = 32

    @nn.compact
    def __call__(self, observations):
        x = nn.Dense(self.width)(observations)
        return nn.Dense(self.outputs)(x + nn.Dense(self.width)(nn.gelu(x)))
