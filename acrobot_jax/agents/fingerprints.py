"""A hash of what a function computes: its traced program and the constants in it."""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

OPAQUE = "opaque-"  # starts the fingerprint of a program that calls back into Python
CALLBACKS = {"pure_callback", "io_callback"}
LABELS = {"name", "debug_info"}  # parameters of an operation that change nothing it computes
ADDRESS = re.compile(r"0x[0-9a-f]+")
DIGITS = 16


class _Opaque(Exception):
    pass


def traced(function: Callable[..., Any], *arguments: Any) -> tuple[list[Any], Any]:
    """What `fingerprint` takes of a function, and the shapes that it returns."""
    # Under a new name, because JAX would remember the trace from before an edit to a global.
    program, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
    return [
        program,
        [jax.tree_util.keystr(p) for p, _ in jax.tree.leaves_with_path(shapes)],
    ], shapes


def fingerprint(*values: Any) -> str:
    """No trace shows what a callback computes, so such a program equals no other, nor itself."""
    hasher = hashlib.sha256()
    try:
        for part in _parts(values):
            hasher.update(part if isinstance(part, bytes) else f"{part};".encode())
    except _Opaque:
        return OPAQUE + uuid.uuid4().hex[:DIGITS]
    return hasher.hexdigest()[:DIGITS]


def _parts(value: Any) -> Iterator[object]:
    if hasattr(value, "eqns"):
        yield from _program(value)
    elif isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _parts(jax.random.key_data(value))
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        yield from (array.dtype, array.shape, array.tobytes())
    elif isinstance(value, Mapping):
        yield from _parts(sorted((k, v) for k, v in value.items() if k not in LABELS))
    elif isinstance(value, list | tuple):
        yield len(value)
        for item in value:
            yield from _parts(item)
    elif isinstance(value, type | np.dtype) or not _is_plumbing(value):
        yield ADDRESS.sub("", repr(value))


def _is_plumbing(value: Any) -> bool:
    """A rule for gradients or batches, or a tree's structure. Where one is used, it is traced."""
    return callable(value) or hasattr(value, "call_wrapped") or hasattr(value, "num_leaves")


def _program(closed: Any) -> Iterator[object]:
    """Its variables are numbered in order, so that no name or address counts."""
    program, numbers = getattr(closed, "jaxpr", closed), dict[Any, int]()

    def variables(some: Any) -> Iterator[object]:
        for variable in some:
            yield variable.aval
            if hasattr(variable, "val"):
                yield from _parts(np.asarray(variable.val))
            else:
                yield numbers.setdefault(variable, len(numbers))

    yield from _parts(list(getattr(closed, "consts", ())))
    yield from variables([*program.constvars, *program.invars])
    for equation in program.eqns:
        if equation.primitive.name in CALLBACKS:
            raise _Opaque
        yield equation.primitive.name
        yield from _parts(equation.params)
        yield from variables([*equation.invars, *equation.outvars])
    yield from variables(program.outvars)
