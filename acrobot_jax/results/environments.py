"""Which runs share an environment. Scores are ranked only within one."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from acrobot_jax.settings import InputError
from acrobot_jax.settings.common import ENV_PARAMS
from acrobot_jax.settings.custom import Custom


def defines_environment(key: str) -> bool:
    return key in ("env", "max_episode_steps") or key.startswith((ENV_PARAMS, "env_options."))


def labels(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each one's `env`, and the options, physics and episode limit in which its namesakes differ.

    >>> labels([{"env": "A", "max_episode_steps": n} for n in (9, 20)] + [{"env": "B"}])
    ['A max_episode_steps=9', 'A max_episode_steps=20', 'B']
    """
    spelled = [{k: _spell(v) for k, v in s.items() if defines_environment(k)} for s in settings]
    namesakes: dict[str, list[dict[str, str]]] = {}
    for one in spelled:
        namesakes.setdefault(one["env"], []).append(one)
    telling = {env: _differing(group) for env, group in namesakes.items()}
    return [
        " ".join([one["env"], *(f"{k}={one[k]}" for k in telling[one["env"]] if one.get(k))])
        for one in spelled
    ]


def pick(wanted: str, choices: Sequence[str]) -> str:
    """The label that `wanted` spells out, or else the only one that has all of its words."""
    words = set(wanted.lower().split())
    matches = [label for label in choices if label.lower() == wanted.lower()] or [
        label for label in choices if words <= _words(label)
    ]
    if len(matches) != 1:
        fault = "matches several environments" if matches else "is not among these results"
        raise InputError(f"env {wanted!r} {fault}; choose from {listed(matches or choices)}")
    return matches[0]


def listed(choices: Sequence[str]) -> str:
    return ", ".join(map(repr, choices))


def _words(label: str) -> set[str]:
    return {*label.lower().split(), *Custom(label).label.lower().split()}


def _differing(group: Sequence[Mapping[str, str]]) -> list[str]:
    """A run lists all its physics, so a gap is a parameter that only another version stores."""
    keys = sorted({key for one in group for key in one})
    values = {key: {one.get(key, "") for one in group} for key in keys}
    return [k for k in keys if len(values[k] - {""} if k.startswith(ENV_PARAMS) else values[k]) > 1]


def _spell(value: Any) -> str:
    """The same from a run's settings as from the dataset, where 200 may be 200.0 and unset NaN."""
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)
