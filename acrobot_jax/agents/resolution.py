"""Completes settings from their environment, and refuses those that could not do what they say."""

from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from acrobot_jax.parts.worlds import description, influence, parameters, spaces
from acrobot_jax.parts.worlds.description import Environment, Physics
from acrobot_jax.settings import InputError, Settings, limits
from acrobot_jax.settings.agents import AGENTS
from acrobot_jax.settings.custom import Custom, as_json
from acrobot_jax.settings.errors import unknown

S = TypeVar("S", bound=Settings)


def resolve(settings: S) -> S:
    """Fills in what the environment decides: its exact name, episode limit and physics."""
    name = settings.env
    name = name if isinstance(name, Custom) else description.canonical_name(name)
    options = as_json(settings.env_options)
    params = description.make(name, options).defaults
    defaults = parameters.independent(params)
    # A user's own environment may have a use for a derived one that differs from its factors.
    known = parameters.numbers(params) if isinstance(name, Custom) else defaults
    physics = defaults | {k: _like_default(k, v, known) for k, v in settings.env_params.items()}
    env = description.make(name, options, switches_of(physics))
    _check_actions(settings, env)
    return settings.replace(env=name, max_episode_steps=_limit(settings, env), env_params=physics)


def environment_of(settings: Settings) -> Environment:
    """From resolved settings."""
    switches = switches_of(settings.env_params)
    return description.make(settings.env, as_json(settings.env_options), switches)


def switches_of(physics: dict[str, Any]) -> Physics:
    """An environment's integers and booleans may fix shapes; its floats cannot."""
    return tuple(sorted(item for item in physics.items() if not isinstance(item[1], float)))


def check_same_spaces(trained: Settings, world: Settings) -> None:
    before, now = (
        (env.actions, env.action_shape, env.observation_shape, env.categories)
        for env in map(environment_of, (trained, world))
    )
    if before != now:
        raise InputError(
            "env_params: that changes the actions or observations of the trained policy"
        )


def check_trainable(settings: Settings) -> None:
    """For resolved settings. Stored runs that would fail this still load and play."""
    check_physics(settings)
    if settings.first_update > settings.most_steps:
        budget = (
            f"steps = {settings.steps}" if settings.steps else f"episodes = {settings.episodes}"
        )
        raise InputError(
            f"{budget}: the {settings.agent} agent would make no update, because its first needs "
            f"{settings.first_update:,} steps ({settings.first_update_keys})"
        )


def check_physics(settings: Settings, among: Collection[str] | None = None) -> None:
    """Refuses a changed parameter that the environment never reads, or that changes its shapes."""
    env, physics = environment_of(settings), settings.env_params
    defaults = {name: parameters.numbers(env.defaults)[name] for name in physics}
    switched = defaults | dict(switches_of(physics))
    for name in physics if among is None else among:
        value, default = physics[name], defaults[name]
        if np.float32(value) == np.float32(default):
            continue
        # A float is first tried a little off its default, so a long axis of them is traced once.
        tried = [default + abs(default) / 64 + 1e-6] * isinstance(value, float) + [value]
        usual = _behaviour(settings, switched | {name: default})
        if all(_behaviour(settings, switched | {name: other}) == usual for other in tried):
            raise InputError(f"env_params.{name}: {settings.env} never reads it")
    actions = description.spaces_at(env, tuple(physics.items()))[0] if physics != switched else None
    if actions and spaces.actions(actions) != (env.actions, env.action_shape):
        raise InputError(f"env_params: only an integer may change how many actions {env.name} has")


def _behaviour(settings: Settings, physics: dict[str, Any]) -> Any:
    env = description.make(settings.env, as_json(settings.env_options), switches_of(physics))
    return influence.behaviour(env, tuple(physics.items()))


def _check_actions(settings: Settings, env: Environment) -> None:
    kind = "continuous" if env.continuous else "discrete"
    if kind not in settings.action_kinds:
        able = ", ".join(name for name, agent in AGENTS.items() if kind in agent.action_kinds)
        raise InputError(
            f"{env.name} has {kind} actions, which the {settings.agent} agent cannot take; "
            f"these can: {able}"
        )


def _limit(settings: Settings, env: Environment) -> int:
    own, given = parameters.limit(env.defaults), settings.max_episode_steps
    if given and own and given > own and not env.takes_limit:
        raise InputError(f"max_episode_steps = {given}: {env.name} has a fixed limit of {own}")
    if limit := given or own:
        return limit
    if "max_episode_steps" not in settings.traced_fields():
        cause = f"the {settings.agent} agent plays whole episodes in a buffer of that length"
    elif influence.is_endless(env):
        cause = "it never ends an episode itself"
    else:
        return limits.OPEN_EPISODE
    raise InputError(f"{env.name} states no episode limit, and {cause}; set max_episode_steps")


def _like_default(name: str, value: Any, defaults: dict[str, Any]) -> Any:
    if name == parameters.LIMIT:
        raise InputError(f"env_params.{name}: set max_episode_steps instead")
    if name not in defaults:
        error = unknown("setting", f"env_params.{name}", [f"env_params.{key}" for key in defaults])
        raise InputError(f"{error} (an argument of its constructor would be env_options.{name})")
    kind = type(defaults[name])
    if isinstance(value, bool) != (kind is bool) or kind(value) != value:
        expected = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
        raise InputError(f"env_params.{name} = {value!r}: must be {expected}")
    if kind is int and abs(value) > np.iinfo(np.int32).max:
        raise InputError(f"env_params.{name} = {value!r}: must fit int32")
    return kind(value)
