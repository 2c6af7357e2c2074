"""Running means and variances, and the scaling of observations and rewards that follows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

EPSILON = 1e-8
FARTHEST = 10.0  # deviations from the mean at which an observed value is clipped


class Moments(NamedTuple):
    mean: Array
    variance: Array


class Seen(NamedTuple):
    observations: Moments  # [D] each
    returns: Moments  # [] each, of the discounted sum of an episode's rewards so far


def unseen(size: int) -> Seen:
    """Scales nothing."""
    return Seen(*(Moments(jnp.zeros(s, "float32"), jnp.ones(s, "float32")) for s in ((size,), ())))


def of(values: Array, played: Array) -> Moments:
    """Over the first two axes, which `played` has."""
    where = played.reshape(played.shape + (1,) * (values.ndim - 2))
    return Moments(values.mean((0, 1), where=where), values.var((0, 1), where=where))


def merged(old: Moments, new: Moments, share: Array) -> Moments:
    """Of all the values, of which the `new` ones are this `share`."""
    shift = new.mean - old.mean
    within = (1 - share) * old.variance + share * new.variance
    return Moments(old.mean + share * shift, within + share * (1 - share) * shift**2)


def inverse_deviation(moments: Moments) -> Array:
    return jax.lax.rsqrt(moments.variance + EPSILON)


def standardized(moments: Moments, values: Array) -> Array:
    return jnp.clip((values - moments.mean) * inverse_deviation(moments), -FARTHEST, FARTHEST)


def reward_scale(returns: Moments, count: ArrayLike) -> Array:
    """The mean's term fades with the `count`. Without it, the first few values would be huge."""
    variance = returns.variance + returns.mean**2 / jnp.maximum(count, 1)
    return jnp.where(variance > 0, jax.lax.rsqrt(variance), 1)
