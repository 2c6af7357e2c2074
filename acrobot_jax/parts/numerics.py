"""The options of JAX that change results, fixed."""

import contextlib
from collections.abc import Iterator

import jax

from acrobot_jax.settings import InputError

# JAX's own "bfloat16" means a device's fastest way, which on a recent GPU is tensorfloat32.
PRECISIONS = {"float32": "float32", "tensorfloat32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}
UNPINNABLE = ("jax_random_seed_offset", "jax_high_dynamic_range_gumbel")  # no scope can undo them


@contextlib.contextmanager
def pinned(precision: str = "float32") -> Iterator[None]:
    """The options are thread-local: enter it in each thread."""
    for option in filter(lambda name: getattr(jax.config, name), UNPINNABLE):
        raise InputError(f"{option.upper()} is set, which would change every seed's run; unset it")
    with (
        jax.enable_x64(False),
        jax.threefry_partitionable(True),
        jax.default_prng_impl("threefry2x32"),
        jax.default_matmul_precision(PRECISIONS[precision]),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield
