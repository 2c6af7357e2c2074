"""Agents that do not learn: uniformly random actions, and a hand rule for CartPole."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from acrobot_jax.agents.interface import Agent, greedy
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import environment, events, streams
from acrobot_jax.parts.environment import Episodes
from acrobot_jax.parts.events import Clock, Events
from acrobot_jax.parts.networks import Params
from acrobot_jax.parts.streams import Purpose

POLE_ANGLE, RIGHT = 2, 1


class State(NamedTuple):
    params: Params
    episodes: Episodes
    streams: Array
    clock: Clock


def init(weights: Callable[[], Params], settings: Prepared, key: Array) -> State:
    roots = streams.init(key)
    episodes = environment.reset(settings.task, streams.at(roots, Purpose.START), 1)
    return State(weights(), episodes, roots, events.start_clock())


def step(
    preferences: Callable[..., Array], settings: Prepared, state: State
) -> tuple[State, Events]:
    key = partial(streams.at, state.streams, step=state.clock.steps)
    preferred = preferences(
        settings, state.params, state.episodes.observation, key(Purpose.EXPLORATION)
    )
    episodes, transition = environment.step(
        settings.task, state.episodes, greedy(settings, preferred), key(Purpose.ENVIRONMENT)
    )
    report = events.report(jax.tree.map(lambda column: column[None], transition))
    clock = events.tick(state.clock, 1, report.ended)
    return state._replace(episodes=episodes, clock=clock), report


def noise(settings: Prepared, params: Params, observations: Array, key: Array) -> Array:
    draws = jax.random.uniform(key, (len(observations), settings.task.env.actions), jnp.float32)
    return settings.action_range.from_units(2 * draws - 1) if settings.action_range else draws


def linear(settings: Prepared, params: Params, observations: Array, key: Array) -> Array:
    return observations @ params["output"]["kernel"] + params["output"]["bias"]


def hand_rule() -> Params:
    """A linear layer, so that it exports like a network. The bias sends an angle of 0 right."""
    kernel = jnp.zeros((4, 2), jnp.float32).at[POLE_ANGLE, RIGHT].set(1)
    bias = jnp.zeros(2, jnp.float32).at[RIGHT].set(jnp.finfo("float32").tiny)
    return {"output": {"kernel": kernel, "bias": bias}}


RANDOM = Agent(partial(init, dict), partial(step, noise), noise)
HAND_RULE = Agent(partial(init, hand_rule), partial(step, linear), linear)
