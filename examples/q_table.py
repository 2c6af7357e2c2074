"""An agent from scratch: tabular Q-learning, for an environment that observes a one-hot cell."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acrobot_jax.agents import Agent
from acrobot_jax.parts import environment, events, exploration, streams
from acrobot_jax.parts.streams import Purpose
from acrobot_jax.settings import Fraction, Settings, Traced


class State(NamedTuple):
    params: dict  # what is stored, and what the policy gets
    episodes: environment.Episodes
    streams: jax.Array
    clock: events.Clock


def init(settings, key):
    roots, env = streams.init(key), settings.task.env
    episodes = environment.reset(settings.task, streams.at(roots, Purpose.START), 1)
    params = {"table": jnp.zeros((env.observation_size, env.actions))}
    return State(params, episodes, roots, events.start_clock())


def preferences(settings, params, observations, key):
    return observations @ params["table"]


def step(settings, state):
    key, table = partial(streams.at, state.streams, step=state.clock.steps), state.params["table"]
    values = state.episodes.observation @ table
    choice = exploration.epsilon_greedy(values, settings.explore, key(Purpose.EXPLORATION))
    episodes, seen = environment.step(
        settings.task, state.episodes, choice, key(Purpose.ENVIRONMENT)
    )
    later = jnp.where(seen.terminated, 0, settings.gamma * (seen.next_observation @ table).max(1))
    taken = jax.nn.one_hot(seen.action, table.shape[1])
    error = seen.reward + later - (values * taken).sum(1)
    table += settings.step_size * seen.observation.T @ (taken * error[:, None])
    report = events.report(
        jax.tree.map(lambda column: column[None], seen),  # by time and environment
        loss=(error**2).mean(),
        updated=True,
        metrics={"largest_value": table.max()},
    )
    clock = events.tick(state.clock, report.steps, report.ended)
    return State({"table": table}, episodes, state.streams, clock), report


class QTable(Settings):
    gamma: Traced[Fraction] = 0.9
    step_size: Traced[Fraction] = 0.5
    explore: Traced[Fraction] = 0.3
    functions = Agent(init, step, preferences)
