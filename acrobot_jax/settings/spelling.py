"""An experiment as a file that spells out every setting, and so means the same runs later."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import tomli_w

from acrobot_jax.settings.agents import uses
from acrobot_jax.settings.common import ENV_PARAMS
from acrobot_jax.settings.envs import for_env
from acrobot_jax.settings.experiment import Experiment
from acrobot_jax.settings.layers import SCORE_RANGE, Layer, covered_by
from acrobot_jax.settings.runs import Configuration, same
from acrobot_jax.settings.seeds import format_seeds


def to_toml(experiment: Experiment, configurations: Iterable[Configuration]) -> str:
    """Each setting goes in the grid, or else in its variant, or else in its environment."""
    every = list(configurations)
    by_variant = _grouped(every, lambda configuration: configuration.variant)
    by_env = _grouped(every, lambda configuration: configuration.flat["env"])
    grid: dict[str, list[Any]] = {}
    for key in experiment.grid:
        values = {repr(c.flat[key]): c.flat[key] for c in every if key in c.flat}
        grid |= {key: list(values.values())} if values else {}

    on_grid = covered_by(grid)
    variants = {name: _agreed(some, lambda _: on_grid) for name, some in by_variant.items()}
    settled = {name: on_grid | covered_by(layer) for name, layer in variants.items()}
    envs = {name: _agreed(some, settled.__getitem__) for name, some in by_env.items()}
    for name, table in envs.items():
        if ends := for_env(experiment.baselines.score_ranges, name):
            table[SCORE_RANGE] = list(ends)

    baselines = experiment.baselines.model_dump(exclude_defaults=True, exclude={"score_ranges"})
    document = {"seeds": format_seeds(experiment.seeds), **baselines}
    document |= {"grid": grid, "variants": variants}
    if any(envs.values()):
        document["envs"] = {name: table for name, table in envs.items() if table}
    return tomli_w.dumps(document)


def _grouped(
    configurations: Iterable[Configuration], name_of: Callable[[Configuration], str]
) -> dict[str, list[Configuration]]:
    groups: dict[str, list[Configuration]] = {}
    for configuration in configurations:
        groups.setdefault(name_of(configuration), []).append(configuration)
    return groups


def _agreed(
    configurations: Sequence[Configuration], settled: Callable[[str], Collection[str]]
) -> Layer:
    """What they agree on, among the keys that no higher layer has `settled` for their variant.

    Any other key is left to its default, which can differ along an axis of agents.
    """
    layer = {}
    for key in dict.fromkeys(key for c in configurations for key in c.flat if key != "fingerprint"):
        first, *others = [
            c.flat.get(key)
            for c in configurations
            if key not in settled(c.variant) and uses(type(c.settings), key)
        ] or [None]
        # Each environment gives a parameter its own type, so there 1 and 1.0 are one value.
        alike = (first == v if key.startswith(ENV_PARAMS) else same(first, v) for v in others)
        if first is not None and all(alike):
            layer[key] = first
    return layer
