"""The `[envs."NAME"]` tables of an experiment: one environment's settings and its score range."""

from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, TypeAdapter, ValidationError

from acrobot_jax.settings.characters import naming
from acrobot_jax.settings.common import Settings
from acrobot_jax.settings.custom import Custom
from acrobot_jax.settings.errors import InputError, explained
from acrobot_jax.settings.fields import Real, plain
from acrobot_jax.settings.layers import SCORE_RANGE, Layer, parse_layer, refuse_axes

DEFAULT_ENV: str = Settings.model_fields["env"].default
T = TypeVar("T")


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("low must be below high")
    return ends


ScoreRange = Annotated[tuple[Real, Real], AfterValidator(_ascending)]


def parse_envs(
    tables: Mapping[str, Mapping[str, Any]],
    envs: Iterable[object],
    known: Collection[str],
    grid: Collection[str],
) -> tuple[dict[str, Layer], dict[str, ScoreRange]]:
    """The settings and the score ranges, each by name. Every name must be one of `envs`."""
    present = {_folded(env): str(env) for env in envs}
    layers: dict[str, Layer] = {}
    ranges = {}
    for name, table in tables.items():
        with explained(place(name)):
            if _folded(name) not in present:
                raise InputError(
                    f"no run has this environment{naming(str(name))}; "
                    f"the experiment has {', '.join(present.values())}"
                )
            if for_env(layers, name) is not None:
                raise InputError("this environment has two tables; letter case does not count")
            if "env" in table:
                raise InputError("env cannot be set here; the table's name is its environment")
            layer = parse_layer(table, {*known, SCORE_RANGE})
            if SCORE_RANGE in layer:
                ranges[name] = _score_range(layer.pop(SCORE_RANGE))
            refuse_axes(layer, grid)
            layers[name] = layer
    return layers, ranges


def for_env(by_name: Mapping[str, T], env: object) -> T | None:
    """The entry of an environment, in any letter case.

    >>> for_env({"cartpole-v1": 1}, "CartPole-v1"), for_env({"cartpole-v1": 1}, "Acrobot-v1")
    (1, None)
    """
    return next((by_name[name] for name in by_name if _folded(name) == _folded(env)), None)


def place(name: str) -> str:
    """To start an error's message with."""
    return f'in [envs."{name}"]: '


def _folded(env: object) -> str:
    return Custom(str(env)).label.lower()


def _score_range(given: Any) -> ScoreRange:
    try:
        return TypeAdapter(ScoreRange).validate_python(plain(given))
    except ValidationError:
        cause = "must be [low, high], two finite numbers with low below high"
        raise InputError(f"{SCORE_RANGE} = {given!r}: {cause}") from None
