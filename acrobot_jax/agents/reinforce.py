"""REINFORCE: one update from a batch of whole episodes."""

from typing import NamedTuple

import jax
from jax import Array

from acrobot_jax.agents import components, policy
from acrobot_jax.agents.interface import Agent
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import events, optimizer, returns, rollouts, streams
from acrobot_jax.parts.environment import Transition
from acrobot_jax.parts.events import Clock, Events
from acrobot_jax.parts.networks import Params
from acrobot_jax.parts.streams import Purpose


class State(NamedTuple):
    params: Params
    optimizer: optimizer.State
    streams: Array
    clock: Clock


def init(settings: Prepared, key: Array) -> State:
    roots = streams.init(key)
    params = policy.init(settings, streams.at(roots, Purpose.WEIGHTS))
    return State(
        params, optimizer.init(components.optimizer(settings), params), roots, events.start_clock()
    )


def step(settings: Prepared, state: State) -> tuple[State, Events]:
    key = streams.at(state.streams, Purpose.ENVIRONMENT, state.clock.steps)
    transitions, played = rollouts.whole_episodes(
        settings.task, policy.sampling(settings, state.params), key, settings.episodes_per_update
    )
    loss, grads = jax.value_and_grad(surrogate, argnums=1)(
        settings, state.params, transitions, played
    )
    params, moments = optimizer.descend(
        components.optimizer(settings, state.clock), state.params, state.optimizer, grads
    )
    # Reported one after another: in order of time, a budget would keep only the shortest.
    transitions, played = jax.tree.map(
        lambda x: x.swapaxes(0, 1).reshape(-1, 1, *x.shape[2:]), (transitions, played)
    )
    report = events.report(transitions, played, loss, updated=True)
    clock = events.tick(state.clock, report.steps, report.ended)
    return State(params, moments, state.streams, clock), report


def surrogate(settings: Prepared, params: Params, transitions: Transition, played: Array) -> Array:
    """Minus the mean of each choice's log-probability times its standardized return."""
    credit = returns.discounted(transitions.reward, transitions.ended, settings.gamma).ravel()
    choices = (played & transitions.chosen).ravel()
    observations = transitions.observation.reshape(len(credit), -1)
    actions = jax.lax.collapse(transitions.action, 0, 2)
    log_prob, _ = policy.log_prob_and_entropy(settings, params, observations, actions)
    return -(log_prob * returns.standardize(credit, choices)).mean(where=choices)


AGENT = Agent(init, step, policy.preferences, sample=policy.sample)
