"""PQN (Gallici et al., 2024): Q(λ) on fresh rollouts, with no replay and no target network."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from acrobot_jax.agents import components, on_policy, policy
from acrobot_jax.agents.interface import Agent
from acrobot_jax.agents.prepared import Prepared
from acrobot_jax.parts import environment, events, exploration, losses, optimizer, returns, streams
from acrobot_jax.parts.environment import Episodes, Transition
from acrobot_jax.parts.events import Clock, Events, Metrics
from acrobot_jax.parts.networks import Params
from acrobot_jax.parts.streams import Purpose

EXPLORING_SHARE = 0.2  # of the budget, over which ε falls unless it has a span of its own


class State(NamedTuple):
    params: Params
    optimizer: optimizer.State
    episodes: Episodes
    streams: Array
    clock: Clock


class Samples(NamedTuple):
    observation: Array  # [B, D]
    action: Array  # [B]
    target: Array  # [B]


def init(settings: Prepared, key: Array) -> State:
    roots = streams.init(key)
    params = policy.init(settings, streams.at(roots, Purpose.WEIGHTS))
    episodes = environment.reset(settings.task, streams.at(roots, Purpose.START), settings.num_envs)
    moments = optimizer.init(components.optimizer(settings), params)
    return State(params, moments, episodes, roots, events.start_clock())


def step(settings: Prepared, state: State) -> tuple[State, Events]:
    chance = epsilon(settings, state.clock)

    def explore(observations: Array, key: Array) -> Array:
        values = q_values(settings, state.params, observations)
        return exploration.epsilon_greedy(values, chance, key)

    state, report = on_policy.step(
        explore, assess, learn, settings, state, loss_of=lambda metrics: metrics.pop("loss")
    )
    return state, report._replace(metrics={**report.metrics, "epsilon": chance})


def q_values(
    settings: Prepared, params: Params, observations: Array, key: Array | None = None
) -> Array:
    """`[B, actions]`."""
    return settings.value_scale * policy.outputs(settings, params, observations)


def epsilon(settings: Prepared, clock: Clock) -> Array:
    time, span = clock.steps, settings.epsilon_span
    if span is None:
        usual = clock.steps / settings.kind.default_budget["steps"]
        used = jnp.where(settings.has_budget, events.budget_used(clock, settings.budget), usual)
        time, span = used, EXPLORING_SHARE
    return exploration.linear(time, settings.epsilon_start, settings.epsilon_end, span, decay=1)


def assess(settings: Prepared, state: State, transitions: Transition) -> Samples:
    flat = on_policy.flat(transitions)
    best = q_values(settings, state.params, flat.next_observation).max(1)
    targets = returns.lambda_returns(
        transitions.reward,
        best.reshape(transitions.reward.shape),
        transitions.terminated,
        transitions.ended,
        settings.gamma,
        settings.q_lambda,
    )
    return Samples(flat.observation, flat.action, targets.ravel())


def learn(settings: Prepared, state: State, samples: Samples) -> tuple[State, Metrics]:
    (loss, metrics), grads = jax.value_and_grad(mean_loss, argnums=1, has_aux=True)(
        settings, state.params, samples
    )
    params, moments = optimizer.descend(
        components.optimizer(settings, state.clock), state.params, state.optimizer, grads
    )
    return state._replace(params=params, optimizer=moments), {**metrics, "loss": loss}


def mean_loss(settings: Prepared, params: Params, samples: Samples) -> tuple[Array, Metrics]:
    taken = jax.vmap(losses.pick)(q_values(settings, params, samples.observation), samples.action)
    errors = samples.target - taken
    metrics = {"q_mean": taken.mean(), "td_error": jnp.abs(errors).mean()}
    return ((errors / settings.value_scale) ** 2).mean(), metrics


AGENT = Agent(init, step, q_values, lambda settings, outputs: settings.value_scale * outputs)
