"""Builds an environment, and finds out from shapes alone what it is like."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment as Base

from acrobot_jax.parts import streams
from acrobot_jax.parts.numerics import pinned
from acrobot_jax.parts.worlds import parameters, spaces
from acrobot_jax.settings import InputError
from acrobot_jax.settings.blame import blamed
from acrobot_jax.settings.custom import Custom, built, is_a, options_of
from acrobot_jax.settings.errors import unknown

LEFT_OUT = {"MNISTBandit-bsuite": "it downloads data when it is built"}
# These give their observations as float32, and hold only zeros and ones in them.
BINARY = ("Catch-bsuite", "DeepSea-bsuite", *(n for n in gymnax.registered_envs if "MinAtar" in n))

Physics = tuple[tuple[str, Any], ...]  # parameters by name, in a form that can be hashed


@dataclasses.dataclass(frozen=True, eq=False)
class Environment:
    name: str | Custom
    gymnax: Any
    defaults: Any  # its parameters
    standard: bool  # gymnax's own `step` runs it, and ends its episodes at the limit it is given
    actions: int  # how many there are, or how many values a continuous one has
    action_shape: tuple[int, ...] | None  # if they are continuous
    observation: Any  # shapes only, in the environment's own structure
    observation_type: np.dtype  # the smallest that holds every observed value
    categories: int | None  # how many values the observation takes, if it is one integer

    @property
    def continuous(self) -> bool:
        return self.action_shape is not None

    @property
    def observation_shape(self) -> tuple[int, ...]:
        size = sum(leaf.size for leaf in jax.tree.leaves(self.observation))
        return getattr(self.observation, "shape", (size,))

    @property
    def observation_size(self) -> int:
        return math.prod(self.observation_shape)

    @property
    def any_action(self) -> np.ndarray:
        """Of the shape and type that its `step` takes."""
        return np.zeros(self.action_shape or (), np.float32 if self.continuous else np.int32)

    @property
    def inherits_step(self) -> bool:
        """Whether `step_env` alone decides that an episode is over, the limit aside."""
        return (
            _inherits(self.gymnax, "step") and type(self.gymnax).is_truncated is Base.is_truncated
        )

    @functools.cached_property
    def takes_limit(self) -> bool:
        return parameters.takes_limit(self.defaults)

    def params(self, physics: dict[str, Any], limit: Any) -> Any:
        """gymnax's parameters for these values."""
        limits = {parameters.LIMIT: limit} if self.takes_limit else {}
        return parameters.replaced(self.defaults, limits | physics)


def canonical_name(name: str) -> str:
    known = {option.lower(): option for option in gymnax.registered_envs}
    if name.lower() not in known:
        raise unknown("env", name, sorted(set(known.values()) - LEFT_OUT.keys()))
    return known[name.lower()]


def make(name: str | Custom, options: str = "{}", switches: Physics = ()) -> Environment:
    """`switches` are its integer and boolean parameters, which may fix shapes."""
    defaults = _constructed(name, options)[1]
    return _described(name, options, tuple(s for s in switches if s[1] != getattr(defaults, s[0])))


@functools.lru_cache(maxsize=4096)
def spaces_at(env: Environment, physics: Physics) -> tuple[Any, Any]:
    """The action space, and the observation space if it has one."""
    return _spaces(env.gymnax, parameters.replaced(env.defaults, dict(physics)))


def copied(env: Any, change: Callable[[Any], None] = lambda copy: None) -> Any:
    """With the environments that it wraps. gymnax keeps a trace of `step` for each object."""
    copy = object.__new__(type(env))
    inner = {k: copied(v, change) for k, v in vars(env).items() if is_a("env", v) and v is not env}
    vars(copy).update(vars(env) | inner)
    change(copy)
    return copy


@contextmanager
def _eagerly() -> Iterator[None]:
    """What is cached must not belong to the trace that happens to ask first."""
    with jax.ensure_compile_time_eval(), pinned():
        yield


@functools.lru_cache(maxsize=1024)
def _constructed(name: str | Custom, options: str) -> tuple[Any, Any]:
    if name in LEFT_OUT:
        raise InputError(f"env = {name}: not supported, because {LEFT_OUT[str(name)]}")
    with _eagerly():
        if isinstance(name, Custom):
            raw = built("env", name, options_of(options))
        else:
            with blamed(f"env = {name} with env_options {options_of(options)}"):
                raw = gymnax.make(name, **options_of(options))[0]
        defaults = raw.default_params
    return (copied(raw, _mend_truncation) if isinstance(name, Custom) else raw), defaults


@functools.lru_cache(maxsize=1024)
def _described(name: str | Custom, options: str, switches: Physics) -> Environment:
    raw, defaults = _constructed(name, options)
    params = parameters.replaced(defaults, dict(switches))
    action_space, observation_space = _spaces(raw, params)
    with pinned():
        observation, _ = jax.eval_shape(lambda: raw.reset(streams.key_for(0), params))
    one_number = getattr(observation, "size", None) == 1
    env = Environment(
        name,
        raw,
        defaults,
        not isinstance(name, Custom) or _is_standard(raw, defaults),
        *spaces.actions(action_space),
        observation,
        observation_type=np.dtype(np.float32),
        categories=spaces.count(observation_space) if one_number else None,
    )
    dtype = np.dtype(bool) if name in BINARY else _observation_type(env, params)
    return dataclasses.replace(env, observation_type=dtype)


def _spaces(raw: Any, params: Any) -> tuple[Any, Any]:
    with _eagerly():
        actions = raw.action_space(params)
        try:
            return actions, raw.observation_space(params)
        except NotImplementedError:  # as gymnax's base class leaves it
            return actions, None


def _inherits(env: Any, method: str) -> bool:
    return getattr(type(env), method, None) is getattr(Base, method) and method not in vars(env)


def _is_standard(raw: Any, params: Any) -> bool:
    inherited = _inherits(raw, "step") and _inherits(raw, "is_truncated")
    return inherited and parameters.takes_limit(params) and parameters.limit(params) is not None


def _mend_truncation(env: Any) -> None:
    """gymnax 1.0 began to read `state.time` and the limit, which older environments may lack."""
    if not (_inherits(env, "step") and _inherits(env, "is_truncated")):
        return
    with _eagerly():
        params = env.default_params
    with pinned():
        _, state = jax.eval_shape(lambda: env.reset(streams.key_for(0), params))
    usable = parameters.takes_limit(params) or parameters.limit(params)
    if not (usable and hasattr(state, "time")):
        env.is_truncated = lambda state, params: jnp.bool(False)


def _observation_type(env: Environment, params: Any) -> np.dtype:
    """The observations' own type, if they all have one that is smaller than float32."""

    def later() -> Any:
        key = streams.key_for(0)
        state = env.gymnax.reset(key, params)[1]
        observation, *_, info = env.gymnax.step(key, state, env.any_action, params)
        return observation, info.get("final_observation")

    dtype, *others = {leaf.dtype for leaf in jax.tree.leaves(env.observation)}
    if others or dtype.itemsize >= 4:
        return np.dtype(np.float32)
    with pinned():
        kept = all(leaf.dtype == dtype for leaf in jax.tree.leaves(jax.eval_shape(later)))
    return np.dtype(dtype if kept else np.float32)
