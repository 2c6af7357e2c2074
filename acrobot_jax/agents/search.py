"""Policy search by brute force or a genetic algorithm. A step is one generation.

Every candidate plays greedily from the same fresh starts. All their steps are counted, but the
log gets one episode a generation: the first that the reigning champion plays.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from acrobot_jax.agents import policy
from acrobot_jax.agents.interface import Agent, greedy
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import events, networks, rollouts, streams
from acrobot_jax.parts.events import Clock, Events
from acrobot_jax.parts.networks import Params
from acrobot_jax.parts.streams import Purpose


class State(NamedTuple):
    params: Params  # the champion's
    population: Array  # [P, W] flat weights, the champion's first
    streams: Array
    clock: Clock


def init(settings: Prepared, key: Array) -> State:
    roots = streams.init(key)
    key = streams.at(roots, Purpose.WEIGHTS)
    weights, unravel = ravel_pytree(networks.init(policy.network(settings), key))
    population = _random_weights(settings, key, len(weights))
    return State(unravel(population[0]), population, roots, events.start_clock())


def step(breed: Callable[..., Array], settings: Prepared, state: State) -> tuple[State, Events]:
    champion, unravel = ravel_pytree(state.params)
    candidates = state.population.at[0].set(champion)  # they differ only at a warm start
    play_key = streams.at(state.streams, Purpose.ENVIRONMENT, state.clock.steps)
    trials = jax.vmap(lambda weights: _trial(settings, unravel(weights), play_key))(candidates)
    fitness = jnp.where(trials.ended, trials.score, 0).sum((1, 2))
    ranked = candidates[jnp.argsort(-fitness, stable=True)]  # a tie keeps the champion
    population = breed(
        settings, ranked, streams.at(state.streams, Purpose.SAMPLING, state.clock.steps)
    )
    played = jax.tree.map(lambda x: x[0, :, :1] if x.ndim == 3 else x[0], trials)
    report = played._replace(
        steps=trials.steps.sum((0, 2), dtype="int32")[:, None],
        loss=-jnp.nanmax(fitness) / settings.episodes_per_candidate,
        updated=jnp.bool(True),
    )
    clock = events.tick(state.clock, report.steps, report.ended)
    return State(unravel(population[0]), population, state.streams, clock), report


def redraw(settings: Prepared, ranked: Array, key: Array) -> Array:
    """Keeps the best, and draws all the others anew."""
    return _random_weights(settings, key, ranked.shape[1]).at[0].set(ranked[0])


def evolve(settings: Prepared, ranked: Array, key: Array) -> Array:
    """Keeps the elite. Each other child takes each weight from one of two of them, plus noise."""
    parents_key, crossover_key, mutation_key = streams.split(key, 3)
    mother, father = ranked[jax.random.randint(parents_key, (2, len(ranked)), 0, settings.elites)]
    children = jnp.where(jax.random.bernoulli(crossover_key, shape=ranked.shape), mother, father)
    children += settings.mutation_scale * jax.random.normal(mutation_key, ranked.shape, "float32")
    return jnp.where(jnp.arange(len(ranked))[:, None] < settings.elites, ranked, children)


def _trial(settings: Prepared, params: Params, key: Array) -> Events:
    def act(observations: Array, _: Array) -> Array:
        return greedy(settings, policy.preferences(settings, params, observations))

    return events.report(
        *rollouts.whole_episodes(settings.task, act, key, settings.episodes_per_candidate)
    )


def _random_weights(settings: Prepared, key: Array, size: int) -> Array:
    return settings.weight_scale * jax.random.normal(key, (settings.population, size), "float32")


BRUTE_FORCE = Agent(init, partial(step, redraw), policy.preferences)
GENETIC = Agent(init, partial(step, evolve), policy.preferences)
