"""An environment with flat observations, action repeat and a running score."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from acrobot_jax.parts import streams
from acrobot_jax.parts.worlds import stepping
from acrobot_jax.parts.worlds.description import Environment, make
from acrobot_jax.parts.worlds.spaces import ActionRange
from acrobot_jax.settings import InputError
from acrobot_jax.settings.errors import unknown

__all__ = ["Environment", "Episodes", "Task", "Transition", "make", "reset", "step"]


class Task(NamedTuple):
    """An environment as one run meets it."""

    env: Environment
    params: Any  # gymnax's
    limit: ArrayLike  # on an episode's steps
    action_repeat: ArrayLike
    logged: tuple[str, ...] = ()  # the entries of `info` that transitions keep
    action_range: ActionRange | None = None  # if the actions are continuous
    gamma: ArrayLike | None = None  # if episodes are to keep a discounted sum of their rewards

    @property
    def world(self) -> stepping.World:
        return stepping.World(self.env, self.params, self.limit)


class Episodes(NamedTuple):
    """The episodes under way in `E` copies of an environment."""

    observation: Array  # [E, D]
    state: Any
    action: Array  # [E], or [E, A] if continuous: the last one taken
    score: Array  # [E] so far
    length: Array  # [E] so far
    discounted: Array | None = None  # [E] the rewards so far, the older the less


class Transition(NamedTuple):
    observation: Array  # [E, D]
    action: Array  # [E], or [E, A] as chosen: the environment got it clipped to its bounds
    chosen: Array  # [E] false where the action repeats an earlier choice
    reward: Array  # [E]
    next_observation: Array  # [E, D] unless `terminated`, never the next episode's first
    terminated: Array  # [E] a natural end, or one that hides its last observation
    ended: Array  # [E] terminated, or out of time
    score: Array  # [E] including this step; NaN once the physics has blown up
    length: Array  # [E] including this step
    info: Mapping[str, Array] | None = None  # [E] each
    discounted: Array | None = None  # [E] including this step


def reset(task: Task, key: Array, count: int) -> Episodes:
    with jax.default_matmul_precision("float32"):
        observation, state = stepping.reset(task.world, key, count)
    zeros = jnp.zeros(count, jnp.int32)
    observation, state = stepping.flatten(observation), stepping.strongly_typed(state)
    action = jnp.zeros((count, task.env.actions), jnp.float32) if task.env.continuous else zeros
    score = jnp.float32(zeros)
    return Episodes(observation, state, action, score, zeros, None if task.gamma is None else score)


def step(task: Task, episodes: Episodes, choice: Array, key: Array) -> tuple[Episodes, Transition]:
    """Takes `choice` unless an earlier action is still repeating. Ended episodes start anew."""
    chosen = episodes.length % task.action_repeat == 0
    if task.action_range:
        action = jnp.where(chosen[:, None], jnp.float32(choice), episodes.action)
        given = task.action_range.clip(action).reshape(-1, *task.env.any_action.shape)
    else:
        given = action = jnp.where(chosen, jnp.int32(choice), episodes.action)
    keys = streams.split(key, len(action))
    with jax.default_matmul_precision("float32"):  # a run's own precision is for its networks
        stepped = stepping.step(task.world, keys, episodes.state, given, episodes.length)
    reward, ended = stepped.reward, stepped.ended
    score = jnp.where(jnp.isfinite(stepped.reached).all(-1), episodes.score + reward, jnp.nan)
    length = episodes.length + 1
    discounted = None if episodes.discounted is None else task.gamma * episodes.discounted + reward  # type: ignore[operator]
    following = Episodes(
        observation=stepping.flatten(stepped.observation),
        state=stepping.strongly_typed(stepped.state),
        action=action,
        score=jnp.where(ended, 0, score),
        length=jnp.where(ended, 0, length),
        discounted=None if discounted is None else jnp.where(ended, 0, discounted),
    )
    return following, Transition(
        observation=episodes.observation,
        action=action,
        chosen=chosen,
        reward=reward,
        next_observation=stepped.reached,
        terminated=stepped.terminated,
        ended=ended,
        score=score,
        length=length,
        info={name: _entry(stepped.info, name, len(action)) for name in task.logged},
        discounted=discounted,
    )


def _entry(info: Mapping[str, Any], name: str, count: int) -> Array:
    if name not in info:
        raise unknown("log_info entry", name, info)
    if getattr(info[name], "size", None) != count:
        raise InputError(f"log_info: the entry {name!r} is not one number")
    return jnp.float32(info[name]).reshape(count)
