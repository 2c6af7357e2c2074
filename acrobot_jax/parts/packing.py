"""Values as 32-bit words and back, so that a row of mixed types is one array."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

BITS = np.arange(32, dtype=np.uint32)


def words(size: int, dtype: DTypeLike) -> int:
    """How many it takes to hold `size` values."""
    return -(-size // _per_word(dtype))


def pack(values: Array, dtype: DTypeLike) -> Array:
    """`[B, size]` values that `dtype` holds exactly, as `[B, words]`. A `bool` takes one bit."""
    per_word, values = _per_word(dtype), values.astype(dtype)
    if per_word > 1:
        padding = [(0, 0), (0, -values.shape[1] % per_word)]
        values = jnp.pad(values, padding).reshape(len(values), -1, per_word)
    if dtype == np.bool:
        return (jnp.uint32(values) << BITS[None, None]).sum(-1, dtype="uint32")
    return jax.lax.bitcast_convert_type(values, "uint32")


def unpack(packed: Array, size: int, dtype: DTypeLike) -> Array:
    """The values of `pack`, as float32."""
    if dtype == np.bool:
        values = packed[..., None] >> BITS[None, None] & 1
    else:
        values = jax.lax.bitcast_convert_type(packed, dtype)
    return jnp.float32(values.reshape(len(packed), -1)[:, :size])


def _per_word(dtype: DTypeLike) -> int:
    return 32 if dtype == np.bool else 4 // np.dtype(dtype).itemsize
