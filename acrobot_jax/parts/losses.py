"""Losses for one example. The caller adds `vmap`."""

import chex
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike


def td_loss(error: Array, huber_delta: ArrayLike | None) -> Array:
    """The squared error, or the Huber loss: half of it within `huber_delta`, linear beyond."""
    return error**2 if huber_delta is None else optax.huber_loss(error, delta=huber_delta)


def quantile_loss(quantiles: Array, targets: Array, huber_delta: ArrayLike | None) -> Array:
    """The pinball loss of `[N]` quantiles against `[N]` samples, smoothed within `huber_delta`."""
    chex.assert_rank([quantiles, targets], 1)
    levels = (jnp.arange(len(quantiles), dtype="float32")[:, None] + 0.5) / len(quantiles)
    errors = targets - quantiles[:, None]
    size = jnp.abs(errors) if huber_delta is None else td_loss(errors, huber_delta) / huber_delta
    return (jnp.where(errors < 0, 1 - levels, levels) * size).mean(1).sum()


def policy_loss(
    log_prob: Array, old_log_prob: Array, advantage: Array, clip: ArrayLike | None
) -> Array:
    """PPO's clipped surrogate. Unclipped, and on fresh data, its gradient is A2C's."""
    ratio = jnp.exp(log_prob - old_log_prob)
    if clip is None:
        return -ratio * advantage
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def entropy(log_probs: Array) -> Array:
    return -(jnp.exp(log_probs) * log_probs).sum(-1)


def pick(per_action: Array, action: Array) -> Array:
    """`per_action[action]`, as a masked sum: its gradient is not a scatter."""
    mask = (jnp.arange(len(per_action)) == action).reshape(-1, *[1] * (per_action.ndim - 1))
    return jnp.where(mask, per_action, 0).sum(0)
