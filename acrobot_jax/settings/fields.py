"""The kinds of value a setting can hold."""

import contextlib
import os
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from acrobot_jax.settings import limits
from acrobot_jax.settings.custom import Custom, as_custom, is_custom_name

TRACED = "traced"
"""Marks a setting that is an input of the compiled program. All others are part of it."""
CNN = "cnn"
T = TypeVar("T")
Traced = Annotated[T, TRACED]


def plain(value: Any) -> Any:
    """Arrays and tuples as the Python values a TOML file would give."""
    if hasattr(value, "__array__") and not isinstance(value, type):
        return value.__array__().tolist()
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, int | float) and not abs(value) < limits.FLOAT32:
        raise ValueError("must be a finite number that fits float32")
    return value


def _not_flushed(value: float) -> float:
    if value < limits.FLOAT32_TINY:
        raise ValueError("is so small that float32 makes it 0")
    return value


def _layers(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        raise ValueError(
            "must be a list of layer sizes such as [64, 64] (in a grid, a list of them)"
        )
    return value


def _built_in_or_custom(key: str, value: Any) -> str | Custom:
    return value if isinstance(value, str) and not is_custom_name(value) else as_custom(key, value)


def _network(value: Any) -> str | Custom:
    return CNN if isinstance(value, str) and value.lower() == CNN else as_custom("network", value)


def _option(value: Any) -> Any:
    value = plain(value)
    for item in value if isinstance(value, list) else ():
        _option(item)
    if not isinstance(value, bool | int | float | str | list):
        raise ValueError("must be a number, a string, true, false or a list of them")
    return _number(value) if isinstance(value, float) else value


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise ValueError('must be a path, such as "results/first"')
    return PurePath(value).as_posix()


def _env_param(value: Any) -> bool | int | float:
    value = plain(value)
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)  # such as `.5`, which TOML does not take for a number
    if not isinstance(value, int | float):
        raise ValueError("must be a number, true or false")
    return value if isinstance(value, bool) else _number(value)


# TOML has no null, so `false` switches an optional setting off.
OR_OFF = BeforeValidator(lambda value: None if value is False else value)
OFF_IS_ZERO = BeforeValidator(lambda value: 0 if value is False else value)
LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

Real = Annotated[
    float, Field(allow_inf_nan=False), BeforeValidator(_number), AfterValidator(_number)
]
Whole = Annotated[int, BeforeValidator(_number)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Positive = Annotated[Real, Field(gt=0), AfterValidator(_not_flushed)]
NonNegative = Annotated[Real, Field(ge=0)]
Size = Annotated[Whole, Field(ge=1, le=limits.SIZE)]
Steps = Annotated[Whole, Field(ge=1, le=limits.STEPS)]
EpisodeSteps = Annotated[Whole, Field(ge=1, le=limits.EPISODE_STEPS)]
Layers = Annotated[tuple[Size, ...], Field(max_length=limits.LAYERS), BeforeValidator(_layers)]
EnvParam = Annotated[Any, PlainValidator(_env_param)]
Option = Annotated[Any, PlainValidator(_option)]
PathText = Annotated[str, BeforeValidator(_path)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
AsName = PlainSerializer(str)
AgentName = Annotated[str | Custom, PlainValidator(partial(_built_in_or_custom, "agent")), AsName]
Env = Annotated[str | Custom, PlainValidator(partial(_built_in_or_custom, "env")), AsName]
Module = Annotated[str | Custom, PlainValidator(_network), AsName]
