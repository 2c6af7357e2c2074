"""Credit assignment along the time axis, which comes first."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def discounted(rewards: Array, ended: Array, gamma: ArrayLike) -> Array:
    """The discounted sum of the rewards from each step to the end of its episode.

    >>> discounted(jnp.array([10.0, 0.0, -50.0]), jnp.zeros(3, bool), 0.8).tolist()
    [-22.0, -40.0, -50.0]
    """

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, ends = step
        total = reward + jnp.where(ends, 0, gamma * later)
        return total, total

    return jax.lax.scan(back, jnp.zeros_like(rewards[0]), (rewards, ended), reverse=True)[1]


def advantages(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    ended: Array,
    gamma: ArrayLike,
    gae_lambda: ArrayLike,
) -> Array:
    """Generalized advantage estimates. A time limit cuts the sum but still bootstraps."""
    errors = rewards + jnp.where(terminated, 0, gamma * next_values) - values
    return discounted(errors, ended, gamma * gae_lambda)


def lambda_returns(
    rewards: Array,
    next_values: Array,
    terminated: Array,
    ended: Array,
    gamma: ArrayLike,
    trace: ArrayLike,
) -> Array:
    """TD(λ) targets. At a time limit and at the last step, the next value takes all the weight."""
    weights = jnp.where(ended.at[-1].set(True), 1, 1 - trace)
    bootstraps = jnp.where(terminated, 0, gamma * weights * next_values)
    return discounted(rewards + bootstraps, ended, gamma * trace)


def standardize(values: Array, where: Array | None = None) -> Array:
    return (values - values.mean(where=where)) / (values.std(where=where) + 1e-8)
