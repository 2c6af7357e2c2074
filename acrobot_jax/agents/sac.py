"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from acrobot_jax.agents import components, off_policy
from acrobot_jax.agents.interface import Agent
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import environment, events, gaussian, networks, optimizer, replay, streams
from acrobot_jax.parts.environment import Episodes, Transition
from acrobot_jax.parts.events import Clock, Metrics
from acrobot_jax.parts.networks import Network, Params
from acrobot_jax.parts.replay import Batch, Replay
from acrobot_jax.parts.streams import Purpose

LEAST_LOG_STD, MOST_LOG_STD = -20.0, 2.0


class Learned(NamedTuple):
    """Something for each of the three things that an update moves."""

    actor: Params
    critics: Params  # a pair
    log_temperature: Params


class State(NamedTuple):
    params: Params  # the actor's
    critic: Params  # a pair
    targets: Params  # the critics, lagging
    log_temperature: Array
    optimizers: Learned
    replay: Replay
    episodes: Episodes
    streams: Array
    clock: Clock


def init(settings: Prepared, key: Array) -> State:
    roots = streams.init(key)
    actor_key, *critic_keys = streams.split(streams.at(roots, Purpose.WEIGHTS), 3)
    actor = networks.init(_actor(settings), actor_key)
    critics = tuple(networks.init(components.critic(settings), key) for key in critic_keys)
    learned = Learned(actor, critics, jnp.log(settings.initial_temperature))
    return State(
        params=actor,
        critic=critics,
        targets=critics,
        log_temperature=learned.log_temperature,
        optimizers=Learned(*(optimizer.init(components.optimizer(settings), x) for x in learned)),
        replay=replay.init(off_policy.layout(settings), settings.replay_capacity),
        episodes=environment.reset(
            settings.task, streams.at(roots, Purpose.START), settings.num_envs
        ),
        streams=roots,
        clock=events.start_clock(),
    )


def collect(settings: Prepared, state: State) -> tuple[State, tuple[Transition, Metrics]]:
    """Acts in each environment, uniformly during the warm-up, and stores what happened."""
    key = partial(streams.at, state.streams, step=state.clock.steps)
    units, _ = draw(settings, state.params, state.episodes.observation, key(Purpose.EXPLORATION))
    uniform = jax.random.uniform(key(Purpose.EXPLORATION), units.shape, "float32", -1, 1)
    units = jnp.where(off_policy.warmed_up(settings, state.clock), units, uniform)
    episodes, transition = environment.step(
        settings.task,
        state.episodes,
        settings.action_range.from_units(units),
        key(Purpose.ENVIRONMENT),
    )
    return off_policy.remember(settings, state, episodes, transition), (transition, {})


def learn(settings: Prepared, state: State, key: Array) -> tuple[State, tuple[Array, Metrics]]:
    """One update of the critics, the actor and the temperature, all from the same weights."""
    batch_key, target_key, actor_key = streams.split(key, 3)
    slots = replay.sample_slots(state.replay, batch_key, settings.batch_size)
    batch = off_policy.recall(settings, state.replay, slots)
    temperature, warm = jnp.exp(state.log_temperature), off_policy.warmed_up(settings, state.clock)
    targets = soft_targets(settings, state.params, state.targets, temperature, batch, target_key)
    (of_critics, q_mean), critic_grads = jax.value_and_grad(critic_loss, 1, has_aux=True)(
        settings, state.critic, batch, targets
    )
    (of_actor, entropy), actor_grads = jax.value_and_grad(actor_loss, 1, has_aux=True)(
        settings, state.params, state.critic, temperature, batch.observation, actor_key
    )
    surplus = entropy - settings.target_entropy * settings.task.env.actions
    grads = optax.tree.scale(warm, Learned(actor_grads, critic_grads, surplus))
    learned = Learned(state.params, state.critic, state.log_temperature)
    descend = partial(off_policy.descend, settings, state.clock, warm)
    (actor, critics, log_temperature), moments = zip(
        *map(descend, learned, state.optimizers, grads), strict=True
    )
    state = state._replace(
        params=actor,
        critic=critics,
        targets=optax.incremental_update(critics, state.targets, settings.target_rate * warm),
        log_temperature=log_temperature,
        optimizers=Learned(*moments),
    )
    metrics = {"actor_loss": of_actor, "critic_loss": of_critics, "entropy": entropy}
    return state, (of_actor + of_critics, metrics | {"q_mean": q_mean, "alpha": temperature})


def soft_targets(
    settings: Prepared, actor: Params, targets: Params, temperature: Array, batch: Batch, key: Array
) -> Array:
    """The reward, plus the lower target critic's value of a next action and its entropy, `[B]`."""
    units, log_prob = draw(settings, actor, batch.next_observation, key)
    value = jnp.minimum(*q_values(settings, targets, batch.next_observation, units))
    return batch.reward + batch.discount * (value - temperature * log_prob)


def critic_loss(
    settings: Prepared, critics: Params, batch: Batch, targets: Array
) -> tuple[Array, Array]:
    """The two mean squared errors, added, and the first critic's mean value."""
    units = settings.action_range.to_units(batch.action)
    first, second = q_values(settings, critics, batch.observation, units)
    errors = (first - targets) ** 2 + (second - targets) ** 2
    return errors.mean() / settings.value_scale**2, first.mean()


def actor_loss(
    settings: Prepared,
    actor: Params,
    critics: Params,
    temperature: Array,
    observations: Array,
    key: Array,
) -> tuple[Array, Array]:
    """Minus the soft value of the actions that it draws, and their entropy."""
    units, log_prob = draw(settings, actor, observations, key)
    value = jnp.minimum(*q_values(settings, critics, observations, units))
    return (temperature * log_prob - value).mean(), -log_prob.mean()


def q_values(settings: Prepared, critics: Params, observations: Array, units: Array) -> list[Array]:
    """Each critic's `[B]`, for actions in units of their range."""
    network = components.critic(settings)
    outputs = (networks.apply(network, critic, observations, units) for critic in critics)
    return [settings.value_scale * output[:, 0] for output in outputs]


def draw(settings: Prepared, actor: Params, observations: Array, key: Array) -> tuple[Array, Array]:
    """Actions `[B, A]` in units of their range, and their log-densities `[B]`."""
    mean, log_std = jnp.split(networks.apply(_actor(settings), actor, observations), 2, 1)
    return gaussian.squashed_sample(mean, jnp.clip(log_std, LEAST_LOG_STD, MOST_LOG_STD), key)


def sample(settings: Prepared, actor: Params, observations: Array, key: Array) -> Array:
    return settings.action_range.from_units(draw(settings, actor, observations, key)[0])


def means(settings: Prepared, outputs: Array) -> Array:
    return outputs[:, : settings.task.env.actions]


def preferences(settings: Prepared, actor: Params, observations: Array, key: Array) -> Array:
    mean = means(settings, networks.apply(_actor(settings), actor, observations))
    return settings.action_range.from_units(jnp.tanh(mean))


def _actor(settings: Prepared) -> Network:
    return components.network(settings, 2 * settings.task.env.actions)


AGENT = Agent(init, partial(off_policy.step, collect, learn), preferences, means, sample)
