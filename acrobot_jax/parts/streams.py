"""Random streams that depend only on a run's key, their purpose and the step."""

import enum

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

# On CPU, XLA runs Threefry as a loop of kernels. Philox fuses into one on every device.
IMPL = "philox4x32"


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    START = 1
    ENVIRONMENT = 2
    EXPLORATION = 3
    SAMPLING = 4
    EVALUATION = 5


def key_for(seed: ArrayLike) -> Array:
    """The key from which the scheduler trains `seed`."""
    return jax.random.key(jnp.asarray(seed, jnp.uint32), impl=IMPL)


def init(key: Array) -> Array:
    """One root a purpose, `[purposes, 2]`, as plain integers that any file format can hold."""
    purposes = jnp.arange(len(Purpose), dtype="uint32")
    return jax.vmap(lambda p: jax.random.bits(jax.random.fold_in(key, p), (2,), "uint32"))(purposes)


def at(streams: Array, purpose: Purpose, step: ArrayLike = 0) -> Array:
    root = jax.random.wrap_key_data(streams[purpose], impl=IMPL)
    return jax.random.fold_in(root, step)


def split(key: Array, count: int) -> Array:
    return key[None] if count == 1 else jax.random.split(key, count)
