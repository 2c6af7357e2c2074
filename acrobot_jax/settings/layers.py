"""Layers of settings: checking the keys of one, and laying one over another."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from acrobot_jax.settings.agents import KEYS
from acrobot_jax.settings.common import BUDGET, TABLES
from acrobot_jax.settings.errors import InputError, unknown
from acrobot_jax.settings.fields import plain

Layer = dict[str, Any]
TOP_LEVEL_ONLY = (
    *("seeds", "variants", "envs", "grid", "search", "tune"),
    *("rank_by", "published", "solved_score"),
)
SCORE_RANGE = "score_range"


def as_table(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} = {value!r}: must be a table")
    return value


def parse_layer(table: Mapping[str, Any], known: Collection[str] = KEYS) -> Layer:
    """Checks the keys, and spells the physics as `env_params.NAME`, and so the options."""
    layer = {key: plain(value) for key, value in table.items() if key not in TABLES}
    for name in TABLES:
        layer |= {f"{name}.{k}": plain(v) for k, v in as_table(name, table.get(name, {})).items()}
    for key in layer:
        if key in TOP_LEVEL_ONLY:
            raise InputError(f"{key} belongs at the top of the experiment, above any [table]")
        if key == SCORE_RANGE and key not in known:
            raise InputError(f'{key} belongs in an [envs."NAME"] table')
        if key not in known and str(key).partition(".")[0] not in TABLES:
            raise unknown("setting", key, [*sorted(known), *TOP_LEVEL_ONLY])
    if layer.keys() >= BUDGET:
        raise InputError("episodes and steps are both set; a run has one budget")
    return layer


def covered_by(keys: Iterable[str]) -> frozenset[str]:
    """The keys that setting `keys` replaces: either budget replaces the other too."""
    given = frozenset(keys)
    return given | BUDGET if given & BUDGET else given


def refuse_axes(layer: Layer, grid: Iterable[str]) -> None:
    """The grid would silently replace such a key."""
    if clashes := layer.keys() & covered_by(grid):
        raise InputError(f"{min(clashes)} is set in the grid too; keep one of the two")


def without(layer: Layer, keys: Iterable[str]) -> Layer:
    covered = covered_by(keys)
    return {key: value for key, value in layer.items() if key not in covered}


def overlay(lower: Layer, upper: Layer) -> Layer:
    return without(lower, upper) | upper
