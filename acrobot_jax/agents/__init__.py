"""The agents: a few pure functions each, for one run, to put under `jit`, `vmap` and `scan`.

>>> import jax
>>> from acrobot_jax import DQN
>>> agent, settings = build(DQN(hidden=[8], replay_capacity=100))
>>> state = agent.init(settings, jax.random.key(0))
>>> state, events = jax.jit(agent.step)(settings, state)
>>> int(state.clock.steps), events.ended.shape
(1, (1, 1))
"""

from acrobot_jax.agents.interface import Agent
from acrobot_jax.agents.lookup import agent_for, build
from acrobot_jax.agents.prepared import Prepared, prepare, stack
from acrobot_jax.agents.resolution import resolve

__all__ = ["Agent", "Prepared", "agent_for", "build", "prepare", "resolve", "stack"]
