"""A functional ring buffer that stores each observation once, and reads n-step returns.

A row is one transition: its observation, reward, action and flags. Its next observation is the
one in its environment's next row, unless the transition is the newest or ends an episode. Those
two kinds have rows of their own after the ring:

    | the ring | one row an environment, for the newest | episodes' last observations |

A write is one scatter. Write before sampling, and never under a `cond` or `where`: either makes
XLA copy the whole buffer.
"""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from acrobot_jax.parts import packing
from acrobot_jax.parts.environment import Transition

TERMINATED, ENDED, LAST_KEPT, ACTION = 1, 2, 4, 8  # the flags and the unit of a row's last word


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    slots: int  # in the ring
    num_envs: int
    observation_size: int
    observation_type: DTypeLike
    # No shorter episode times out. One that terminates sooner keeps no last observation, which
    # only a discount of 0 would weigh; so those kept are at least this many steps apart.
    shortest_episode: int
    action_size: int = 0  # of a continuous action; a discrete one shares a word with the flags

    def episodes(self, capacity: Any) -> Any:
        """The most that one environment can end within a ring of `capacity`."""
        return capacity // (self.num_envs * self.shortest_episode) + 2

    @property
    def observation_words(self) -> int:
        return packing.words(self.observation_size, self.observation_type)


class Replay(NamedTuple):
    rows: Array  # [rows, observation words + action size + 2]
    capacity: Array  # [] how many of its slots the ring uses
    written: Array  # [] transitions ever added
    layout: Layout


class Batch(NamedTuple):
    observation: Array  # [B, D]
    action: Array  # [B], or [B, A] if continuous
    reward: Array  # [B] the discounted sum over the window
    discount: Array  # [B] the weight of the value at `next_observation`; 0 after a termination
    next_observation: Array  # [B, D] at the window's end


class _Window(NamedTuple):
    age: Array  # of its last transition: how many were added after it
    flags: Array  # of that transition
    reward: Array
    weight: Array  # of the next reward


def init(layout: Layout, capacity: ArrayLike) -> Replay:
    count = layout.slots + layout.num_envs * (1 + layout.episodes(layout.slots))
    rows = jnp.zeros((count, layout.observation_words + layout.action_size + 2), jnp.uint32)
    return Replay(rows, jnp.minimum(jnp.int32(capacity), layout.slots), jnp.int32(0), layout)


def next_slots(replay: Replay) -> Array:
    return jax.lax.rem(_next_numbers(replay), replay.capacity)


def add(replay: Replay, transition: Transition) -> Replay:
    """Adds one transition from each environment, over the oldest."""
    layout = replay.layout
    kept = transition.ended & (transition.length >= layout.shortest_episode)
    flags = TERMINATED * transition.terminated + ENDED * transition.ended + LAST_KEPT * kept
    reward = packing.pack(transition.reward[:, None], "float32")
    if layout.action_size:
        action = packing.pack(transition.action, "float32")
        scalars = jnp.hstack([action, reward, jnp.uint32(flags)[:, None]])
    else:
        scalars = jnp.hstack([reward, jnp.uint32(ACTION * transition.action + flags)[:, None]])
    observations = jnp.vstack([transition.observation, transition.next_observation])
    new = jnp.hstack(
        [packing.pack(observations, layout.observation_type), jnp.vstack([scalars, scalars])]
    )
    places = jnp.hstack([next_slots(replay), _row_apart(replay, _next_numbers(replay), kept)])
    rows = replay.rows.at[places].set(new, mode="promise_in_bounds", unique_indices=True)
    return replay._replace(rows=rows, written=replay.written + layout.num_envs)


def sample_slots(replay: Replay, key: Array, count: int) -> Array:
    """Uniform over the filled slots, with replacement, to within `capacity / 2**32`."""
    filled = jnp.uint32(jnp.minimum(replay.written, replay.capacity))
    return jnp.int32(jax.random.bits(key, (count,), "uint32") % filled)


def read(replay: Replay, slots: Array, gamma: ArrayLike, n_step: int = 1) -> Batch:
    """The windows that start at `slots`. One stops short at an episode's end or the newest row."""
    layout, newest = replay.layout, replay.written - 1
    words, num_envs = layout.observation_words, layout.num_envs
    tail = words + layout.action_size

    def wrapped(slots: Array) -> Array:  # `% capacity` within one lap, without dividing
        return jnp.where(slots < 0, slots + replay.capacity, slots)

    def slot_at(age: Array) -> Array:
        return wrapped(jax.lax.rem(newest, replay.capacity) - age)

    # A gather for each part: into a single one, XLA fuses the draw of `slots` and repeats it.
    def observations(rows: Array) -> Array:
        packed = replay.rows.at[rows, :words].get(mode="clip", wrap_negative_indices=False)
        return packing.unpack(packed, layout.observation_size, layout.observation_type)

    def scalars(rows: Array) -> tuple[Array, Array]:
        packed = replay.rows.at[rows, tail:].get(mode="clip", wrap_negative_indices=False)
        return packing.unpack(packed[:, :1], 1, "float32")[:, 0], jnp.int32(packed[:, 1])

    def actions(rows: Array) -> Array:
        packed = replay.rows.at[rows, words:tail].get(mode="clip", wrap_negative_indices=False)
        return packing.unpack(packed, layout.action_size, "float32")

    def extend(window: _Window, _: None) -> tuple[_Window, None]:
        age = window.age - num_envs
        reward, flags = scalars(slot_at(age))
        longer = _Window(age, flags, window.reward + window.weight * reward, window.weight * gamma)
        inside = (window.flags & ENDED == 0) & (age >= 0)
        return jax.tree.map(partial(jnp.where, inside), longer, window), None

    reward, first = scalars(slots)
    window = _Window(slot_at(slots), first, reward, jnp.full(len(slots), gamma, jnp.float32))
    window, _ = jax.lax.scan(extend, window, length=n_step - 1, unroll=4)
    kept = window.flags & LAST_KEPT > 0
    following = jnp.where(
        kept | (window.age < num_envs),
        _row_apart(replay, newest - window.age, kept),
        slot_at(window.age - num_envs),
    )
    return Batch(
        observation=observations(slots),
        action=actions(slots) if layout.action_size else first // ACTION,
        reward=window.reward,
        discount=jnp.where(window.flags & TERMINATED > 0, 0, window.weight),
        next_observation=observations(following),
    )


def _next_numbers(replay: Replay) -> Array:
    return replay.written + jnp.arange(replay.layout.num_envs, dtype="int32")


def _row_apart(replay: Replay, number: Array, kept: Array) -> Array:
    """The row after the ring for the next observation of the `number`th transition."""
    layout = replay.layout
    time, env = jnp.divmod(jnp.uint32(number), layout.num_envs)
    episode = time // layout.shortest_episode % jnp.uint32(layout.episodes(replay.capacity))
    return jnp.int32(layout.slots + layout.num_envs * jnp.where(kept, 1 + episode, 0) + env)
