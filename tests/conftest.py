"""One temporary compilation cache for the suite, and the command line in and out of process."""

import os
import shutil
import subprocess
import sys
import tempfile
from typing import NamedTuple

import pytest

from tests.fixtures.processes import Process


def pytest_configure(config):
    # xdist's workers and every child process inherit these.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # they would share one GPU
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jax-cache-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


class Output(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, from an empty working directory."""
    from acrobot_jax.cli.main import main

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["acrobot-jax", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Output(ended.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return command


@pytest.fixture
def spawn(tmp_path_factory):
    """Starts Python with some arguments, and ends the process with the test."""
    processes = []

    def start(*arguments, env=None, stderr=subprocess.STDOUT):
        log = tmp_path_factory.mktemp("process") / "output"
        processes.append(Process(arguments, log, env or {}, stderr))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing is tested with the report, and costs more than a tiny sweep."""
    monkeypatch.setattr("acrobot_jax.analysis.score_figures.score_plots", lambda *_: [])
    monkeypatch.setattr("acrobot_jax.analysis.curve_figures.curve_plots", lambda *_: [])
    monkeypatch.setattr("acrobot_jax.analysis.overall_figures.overall_plots", lambda *_: [])


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    from tests.fixtures.experiments import TINY, train

    directory = tmp_path_factory.mktemp("trained") / "results"
    train(TINY | {"seeds": 4}, directory)
    return directory


@pytest.fixture
def trained(_trained, tmp_path):
    """This test's own copy of a directory with four seeds of `TINY`."""
    return shutil.copytree(_trained, tmp_path / "trained")
