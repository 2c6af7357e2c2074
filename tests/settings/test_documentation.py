"""What the docstrings and the manual say is true."""

import doctest
import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from acrobot_jax.settings import parse_settings
from acrobot_jax.settings.agents import AGENTS, KEYS
from acrobot_jax.settings.common import TABLES
from acrobot_jax.settings.sources import read_experiment

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
WITH_DOCTESTS = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "acrobot_jax").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", WITH_DOCTESTS)
def test_doctests(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    source = Path(sys.modules[module].__file__).read_text(encoding="utf-8")
    assert (failed, attempted) == (0, source.count(">>> "))  # doctest skips some nested ones


def rows():
    return re.findall(r"^\| `(\w+)` \| (.*?) \| (static|traced|switch) \|", MANUAL, re.M)


def test_the_manual_has_a_row_for_every_setting_and_no_other():
    assert {key for key, _, _ in rows()} == KEYS


def test_the_manual_gives_each_default_and_says_what_is_traced():
    """A cell reads "`1`", or "`1`; actor_critic `32`" where agents differ."""
    documented = {(key, kind): cell for key, cell, kind in rows()}
    for (key, kind), cell in documented.items():
        users = {name: AGENTS[name] for name in AGENTS if key in AGENTS[name].model_fields}
        if key not in TABLES:
            traced = any(key in user.traced_fields() for user in users.values())
            assert traced == (kind in ("traced", "switch")), key
        for name in users if key not in ("agent", "env", *TABLES) else ():
            default = parse_settings({"agent": name, "env": "CartPole-v1"}).flat().get(key)
            general, *special = cell.split("; ")
            entry = next((part for part in special if name in re.split("[, ]+", part)), general)
            spelled = re.search(r"`(.*)`", entry)
            value = tomllib.loads(f"x = {spelled[1]}")["x"] if spelled else None
            assert value == default, f"{key} of {name}"


def test_the_manuals_experiment_expands_as_it_says():
    experiment = read_experiment(tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1]))
    assert f"{len(experiment.configurations()) * len(experiment.seeds)} runs" in MANUAL


def test_importing_the_package_starts_no_backend_and_changes_no_jax_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
from acrobot_jax import *
assert callable(run) and issubclass(InputError, ValueError)
assert "gymnax" not in sys.modules
assert before.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
assert jax.device_count("cpu") == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, cwd=ROOT)
