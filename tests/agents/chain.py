"""A user's own gymnax environment, small enough to solve by hand."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

LEFT, RIGHT = 0, 1


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array
    time: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    goal_reward: float = 1.0
    step_reward: float = 0.0
    max_steps_in_episode: int = 6


class Chain(environment.Environment):
    """`length` cells, observed one-hot. Going right from the last one reaches the goal.

    An episode starts in a random cell. Going left from the first one stays there.
    """

    def __init__(self, length=3):
        super().__init__()
        self.length = length

    @property
    def default_params(self):
        return Params()

    @property
    def num_actions(self):
        return 2

    def step_env(self, key, state, action, params):
        position = jnp.maximum(state.position + jnp.where(action == RIGHT, 1, -1), 0)
        state = State(position=jnp.int32(position), time=state.time + 1)
        terminated = self.is_terminated(state, params)
        reward = jnp.where(terminated, params.goal_reward, params.step_reward)
        return self.get_obs(state), state, reward, terminated, {}

    def reset_env(self, key, params):
        position = jax.random.randint(key, (), 0, self.length, jnp.int32)
        state = State(position=position, time=jnp.int32(0))
        return self.get_obs(state), state

    def get_obs(self, state, params=None, key=None):
        return jax.nn.one_hot(state.position, self.length, dtype=jnp.float32)

    def is_terminated(self, state, params):
        return state.position == self.length

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 1, (self.length,), jnp.float32)
