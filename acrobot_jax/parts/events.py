"""What an agent's step reports, and the counters that follow from it."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from acrobot_jax.parts import moments
from acrobot_jax.parts.environment import Transition
from acrobot_jax.parts.moments import Seen

Metrics = Mapping[str, ArrayLike]  # named numbers, `[]` each; NaN where there is none to give


class Events(NamedTuple):
    """One call of an agent's `step`, by time `T` and environment `E`."""

    steps: Array  # [T, E] environment steps taken
    ended: Array  # [T, E] an episode ended here
    score: Array  # [T, E] its score, where it did
    length: Array  # [T, E] its length, where it did
    loss: Array  # [] the mean over this call's updates
    updated: Array  # [] whether there was any
    metrics: Metrics
    seen: Seen | None = None  # of this call's steps, for an agent that normalizes


class Clock(NamedTuple):
    steps: Array  # [] over all of the run's environments
    episodes: Array  # [] finished


def report(
    transitions: Transition,
    played: ArrayLike = True,
    loss: ArrayLike = 0,
    updated: ArrayLike = False,
    metrics: Metrics | None = None,
) -> Events:
    """The events of `transitions`, `[T, E]`, of which only those `played` count."""
    played = jnp.broadcast_to(played, transitions.ended.shape)
    info = {f"info_{name}": x.mean(where=played) for name, x in (transitions.info or {}).items()}
    return Events(
        steps=jnp.int32(played),
        ended=transitions.ended & played,
        score=jnp.where(played, transitions.score, 0),
        length=transitions.length,
        loss=jnp.float32(loss),
        updated=jnp.bool(updated),
        metrics={name: jnp.float32(value) for name, value in {**(metrics or {}), **info}.items()},
        seen=_seen(transitions, played),
    )


def start_clock() -> Clock:
    return Clock(jnp.int32(0), jnp.int32(0))


def tick(clock: Clock, steps: ArrayLike, ended: Array) -> Clock:
    return Clock(
        clock.steps + jnp.sum(steps, dtype="int32"), clock.episodes + ended.sum(dtype="int32")
    )


def budget_used(clock: Clock, budget: Clock) -> Array:
    """The share that is spent, from 0 to 1. The budget that was not given is out of reach."""
    by_steps = budget.steps < budget.episodes
    used = jnp.where(by_steps, clock.steps / budget.steps, clock.episodes / budget.episodes)
    return jnp.minimum(used, 1)


def spent(clock: Clock, budget: Clock) -> Array:
    return (clock.steps >= budget.steps) | (clock.episodes >= budget.episodes)


def _seen(transitions: Transition, played: Array) -> Seen | None:
    if transitions.discounted is None:
        return None
    return Seen(*(moments.of(x, played) for x in (transitions.observation, transitions.discounted)))
