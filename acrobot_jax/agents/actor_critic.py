"""An actor-critic with GAE. With clipping it is PPO; without, and in one pass, A2C."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from acrobot_jax.agents import checks, components, on_policy, policy
from acrobot_jax.agents.interface import Agent
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import (
    environment,
    events,
    losses,
    networks,
    optimizer,
    returns,
    streams,
)
from acrobot_jax.parts.environment import Episodes, Transition
from acrobot_jax.parts.events import Clock, Events, Metrics
from acrobot_jax.parts.networks import Network, Params
from acrobot_jax.parts.streams import Purpose


class State(NamedTuple):
    params: Params  # the actor's
    critic: Params
    actor_optimizer: optimizer.State
    critic_optimizer: optimizer.State
    episodes: Episodes
    streams: Array
    clock: Clock


class Samples(NamedTuple):
    observation: Array  # [B, D]
    action: Array  # [B], or [B, A] if continuous
    chosen: Array  # [B] a repeated action says nothing about the policy
    log_prob: Array  # [B] under the policy that acted
    advantage: Array  # [B]
    value_target: Array  # [B]


class Pieces(NamedTuple):
    """What a variant can replace. Each may return a dict of metrics beside its loss."""

    loss: Callable[..., Any]  # like `actor_loss`
    critic_loss: Callable[..., Any]


def init(settings: Prepared, key: Array) -> State:
    roots = streams.init(key)
    actor_key, critic_key = streams.split(streams.at(roots, Purpose.WEIGHTS), 2)
    actor = policy.init(settings, actor_key)
    critic = networks.init(_critic(settings), critic_key)
    episodes = environment.reset(settings.task, streams.at(roots, Purpose.START), settings.num_envs)
    moments = partial(optimizer.init, components.optimizer(settings))
    return State(
        actor, critic, moments(actor), moments(critic), episodes, roots, events.start_clock()
    )


def step(pieces: Pieces, settings: Prepared, state: State) -> tuple[State, Events]:
    return on_policy.step(
        policy.sampling(settings, state.params),
        assess,
        partial(learn, pieces),
        settings,
        state,
        loss_of=lambda metrics: metrics["actor_loss"] + metrics["critic_loss"],
    )


def assess(settings: Prepared, state: State, transitions: Transition) -> Samples:
    """Turns a rollout `[T, E]` into flat samples with their advantages."""
    flat = on_policy.flat(transitions)
    values, next_values = (
        value(settings, state.critic, observations).reshape(transitions.reward.shape)
        for observations in (flat.observation, flat.next_observation)
    )
    advantage = returns.advantages(
        transitions.reward,
        values,
        next_values,
        transitions.terminated,
        transitions.ended,
        settings.gamma,
        settings.gae_lambda,
    )
    log_prob, _ = policy.log_prob_and_entropy(settings, state.params, flat.observation, flat.action)
    standardized, target = returns.standardize(advantage.ravel()), (advantage + values).ravel()
    return Samples(flat.observation, flat.action, flat.chosen, log_prob, standardized, target)


def learn(
    pieces: Pieces, settings: Prepared, state: State, samples: Samples
) -> tuple[State, Metrics]:
    def descend(loss: Callable[..., Any], params: Params, moments: optimizer.State) -> Any:
        measured = partial(checks.piece, loss, (), settings)
        result, grads = jax.value_and_grad(measured, has_aux=True)(params, samples)
        descent = components.optimizer(settings, state.clock)
        return *optimizer.descend(descent, params, moments, grads), *result

    params, actor_moments, of_actor, metrics = descend(
        pieces.loss, state.params, state.actor_optimizer
    )
    critic, critic_moments, of_critic, more = descend(
        pieces.critic_loss, state.critic, state.critic_optimizer
    )
    return state._replace(
        params=params, critic=critic, actor_optimizer=actor_moments, critic_optimizer=critic_moments
    ), {**metrics, **more, "actor_loss": of_actor, "critic_loss": of_critic}


def actor_loss(settings: Prepared, params: Params, samples: Samples) -> tuple[Array, Metrics]:
    log_prob, entropy = policy.log_prob_and_entropy(
        settings, params, samples.observation, samples.action
    )
    each = losses.policy_loss(log_prob, samples.log_prob, samples.advantage, settings.clip)
    loss = jnp.where(samples.chosen, each - settings.entropy_weight * entropy, 0).mean()
    log_ratio = log_prob - samples.log_prob
    gain = jnp.exp(log_ratio) - 1
    measured = {"entropy": entropy, "kl": gain - log_ratio}
    if settings.clip is not None:
        measured["clipped_share"] = jnp.float32(jnp.abs(gain) > settings.clip)
    choices = jnp.maximum(samples.chosen.sum(), 1)
    return loss, {
        name: jnp.where(samples.chosen, x, 0).sum() / choices for name, x in measured.items()
    }


def critic_loss(settings: Prepared, critic: Params, samples: Samples) -> Array:
    errors = value(settings, critic, samples.observation) - samples.value_target
    return ((errors / settings.value_scale) ** 2).mean()


def value(settings: Prepared, critic: Params, observations: Array) -> Array:
    """`value_scale` lets small weights reach returns in the hundreds."""
    outputs = networks.apply(_critic(settings), critic, observations)
    return settings.value_scale * outputs[:, 0]


def _critic(settings: Prepared) -> Network:
    """Of a module that cannot be asked for one output, the first of the actor's is the value."""
    outputs = 1 if components.takes_outputs(settings) else settings.task.env.actions
    return components.network(settings, outputs)


PIECES = Pieces(actor_loss, critic_loss)


def agent(**pieces: Callable[..., Any]) -> Agent:
    """The actor-critic, with its `loss` or its `critic_loss` replaced."""
    own_step = partial(step, checks.replaced(PIECES, pieces))
    return Agent(init, own_step, policy.preferences, sample=policy.sample)


AGENT = agent()
