"""An environment's parameters: which can be set, and what setting them gives."""

import dataclasses
from typing import Any

import jax
from gymnax.environments import environment
from gymnax.environments.classic_control import cartpole

LIMIT = "max_steps_in_episode"


def numbers(params: Any) -> dict[str, Any]:
    """The values of those that are plain numbers, the limit aside. Arrays cannot be set."""
    return {k: v for k, v in _fields(params).items() if isinstance(v, int | float) and k != LIMIT}


def independent(params: Any) -> dict[str, Any]:
    """The `numbers` that follow from no other."""
    derived = _derived(params, _fields(params))
    return {name: value for name, value in numbers(params).items() if name not in derived}


def replaced(defaults: Any, changes: dict[str, Any]) -> Any:
    return _with(defaults, _derived(defaults, _fields(defaults) | changes) | changes)


def with_limit(params: Any, steps: Any) -> Any:
    return _with(params, {LIMIT: steps})


def limit(params: Any) -> int | None:
    """`None` if there is none, or only the 1 that gymnax's base class has as a placeholder."""
    value = _fields(params).get(LIMIT)
    owners = (kind for kind in type(params).__mro__ if LIMIT in vars(kind))
    inherited = next(owners, None) is environment.EnvParams
    return None if value is None or (inherited and value == 1) else int(value)


def takes_limit(params: Any) -> bool:
    """Whether a compiled program can hand the environment a limit."""
    names = (
        jax.tree_util.keystr(path, simple=True) for path, _ in jax.tree.leaves_with_path(params)
    )
    return LIMIT in _fields(params) and LIMIT in names


def _with(params: Any, changes: dict[str, Any]) -> Any:
    if dataclasses.is_dataclass(params):
        return dataclasses.replace(params, **changes)  # type: ignore[type-var]
    return params._replace(**changes) if changes else params


def _fields(params: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return {name: getattr(params, name) for name in getattr(params, "_fields", ())}


def _derived(params: Any, values: dict[str, Any]) -> dict[str, Any]:
    """gymnax keeps these beside their factors, so `masscart` alone would change nothing.

    One to which a subclass has given a value of its own is a parameter like any other.
    """
    if not isinstance(params, cartpole.EnvParams):
        return {}
    derived = {
        "total_mass": lambda v: v["masscart"] + v["masspole"],
        "polemass_length": lambda v: v["masspole"] * v["length"],
    }
    own = _fields(params)
    return {
        name: formula(values)
        for name, formula in derived.items()
        if own[name] in (getattr(cartpole.EnvParams, name), formula(own))
    }
