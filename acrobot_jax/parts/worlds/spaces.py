"""Spaces, known by their attributes: other packages have classes of their own."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from acrobot_jax.settings import InputError

UNBOUNDED = 1e6  # gymnax writes "no bound" as a very large one


class ActionRange(NamedTuple):
    """Of continuous actions, `[A]` each. Networks work in units of it: -1 to 1 spans the range."""

    centre: Any
    radius: Any  # 1 where a bound is missing
    low: Any
    high: Any

    def from_units(self, units: Array) -> Array:
        return self.centre + self.radius * units

    def to_units(self, actions: Array) -> Array:
        return (actions - self.centre) / self.radius

    def clip(self, actions: Array) -> Array:
        return jnp.clip(actions, self.low, self.high)


def count(space: Any) -> int | None:
    """How many values it has, if it is one integer from 0."""
    if not hasattr(space, "n") or getattr(space, "shape", ()) not in ((), None):
        return None
    return None if getattr(space, "start", 0) else int(space.n)


def actions(space: Any) -> tuple[int, tuple[int, ...] | None]:
    """The number of choices, or else of continuous values, with the shape that those have."""
    if choices := count(space):
        return choices, None
    if _is_box(space) and jnp.issubdtype(getattr(space, "dtype", float), jnp.floating):
        shape = tuple(map(int, space.shape))
        return math.prod(shape), shape
    what = f"a {type(space).__name__}" + " of integers" * _is_box(space)
    raise InputError(
        f"its action space is {what}; an action must be one choice, numbered from 0 (Discrete), "
        "or real numbers (Box)"
    )


def action_range(space: Any) -> ActionRange:
    low, high = (_bound(bound, space.shape) for bound in (space.low, space.high))
    if not (low <= high).all():
        raise InputError(f"its actions' lower bounds {low} are not below the upper ones {high}")
    has_low, has_high = low > -UNBOUNDED, high < UNBOUNDED
    start = np.where(has_low, low, np.where(has_high, high - 2, -1))
    end = np.where(has_high, high, start + 2)
    radius = np.where(end > start, (end - start) / 2, 1)
    return ActionRange(*np.array([(start + end) / 2, radius, low, high], np.float32))


def magnitudes(space: Any, observation: Any) -> np.ndarray:
    """`[D]`, the largest size of each value of a flat observation; 1 where it has no bound."""
    parts = getattr(space, "spaces", None)
    if isinstance(observation, Mapping) and isinstance(parts, Mapping):
        in_order = [path[0].key for path, _ in jax.tree.leaves_with_path(observation)]
        keys = dict.fromkeys(in_order)
        return np.hstack([magnitudes(parts.get(key), observation[key]) for key in keys])
    shape = getattr(observation, "shape", None)
    if shape is None or not _is_box(space) or np.shape(space.high) not in ((), shape):
        return np.ones(sum(leaf.size for leaf in jax.tree.leaves(observation)), np.float32)
    largest = np.maximum(np.abs(_bound(space.low, shape)), np.abs(_bound(space.high, shape)))
    return np.where((largest > 0) & (largest < UNBOUNDED), largest, 1).astype(np.float32)


def _is_box(space: Any) -> bool:
    return hasattr(space, "low") and hasattr(space, "high")


def _bound(bound: Any, shape: Any) -> np.ndarray:
    return np.broadcast_to(np.asarray(bound, np.float32), shape).ravel()
