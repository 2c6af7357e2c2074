"""The loop of the agents that learn from their latest rollout, in passes over its minibatches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from acrobot_jax.agents import components
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import events, rollouts, streams
from acrobot_jax.parts.environment import Transition
from acrobot_jax.parts.events import Events, Metrics
from acrobot_jax.parts.rollouts import Policy
from acrobot_jax.parts.streams import Purpose

State = Any  # with `episodes`, `streams` and `clock`
Assess = Callable[[Prepared, State, Transition], Any]  # a rollout `[T, E]` to samples `[T E]`
Learn = Callable[[Prepared, State, Any], tuple[State, Metrics]]  # from one minibatch


def step(
    policy: Policy,
    assess: Assess,
    learn: Learn,
    settings: Prepared,
    state: State,
    loss_of: Callable[[dict[str, Any]], Array],
) -> tuple[State, Events]:
    """Plays one rollout, then makes `epochs` passes over it in random minibatches."""
    key = partial(streams.at, state.streams, step=state.clock.steps)
    episodes, transitions = rollouts.for_steps(
        settings.task, policy, state.episodes, key(Purpose.ENVIRONMENT), settings.rollout_steps
    )
    rewards = components.scaled_rewards(settings, transitions.reward)
    samples = assess(settings, state, transitions._replace(reward=rewards))

    def epoch(state: State, key: Array) -> tuple[State, Metrics]:
        order = partition(key, settings.stride, settings.minibatches)
        minibatches = jax.tree.map(lambda column: column[order], samples)
        return jax.lax.scan(partial(learn, settings), state, minibatches)

    keys = streams.split(key(Purpose.SAMPLING), settings.epochs)
    state, each = jax.lax.scan(epoch, state, keys)
    metrics = jax.tree.map(jnp.mean, each)
    loss = loss_of(metrics)
    report = events.report(transitions, loss=loss, updated=True, metrics=metrics)
    clock = events.tick(state.clock, report.steps, report.ended)
    return state._replace(episodes=episodes, clock=clock), report


def flat(transitions: Transition) -> Transition:
    return jax.tree.map(lambda column: jax.lax.collapse(column, 0, 2), transitions)


def partition(key: Array, count: int, parts: int) -> Array:
    """Splits `range(count)` at random, `[parts, count // parts]`: neighbours go to different parts.

    A full shuffle sorts, which on CPU costs a third of the training time.
    """
    rounds = jnp.arange(count // parts)
    first = jax.random.randint(key, rounds.shape, 0, parts)
    return rounds * parts + (first + jnp.arange(parts)[:, None]) % parts
