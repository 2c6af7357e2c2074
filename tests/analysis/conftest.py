"""Synthetic results, shaped like a real sweep's."""

import itertools
import json

import numpy as np
import pytest
import xarray as xr


def learning_curve(rng, episodes, level):
    """Acrobot-like scores that climb from -1000 to about `level`."""
    trend = level + (-1000 - level) * np.exp(-12 * np.arange(episodes) / max(episodes, 1))
    return np.maximum(trend * rng.lognormal(0, 0.2, episodes), -1000).round()


def padded(rows, dtype):
    array = np.full((len(rows), max(map(len, rows))), np.nan, dtype)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return array


def results_from_runs(runs, **attrs):
    """Each run is a dict: its `scores`, and optionally its `status` and any coordinates."""
    runs = [{"variant": "default", "env": "Acrobot-v1", "status": "done", **run} for run in runs]
    runs = [{"configuration": run["variant"], **run} for run in runs]
    scores = [np.asarray(run.pop("scores"), np.float32) for run in runs]
    lengths = [1 + np.abs(row) for row in scores]
    steps = np.array([int(row.sum(dtype=float)) for row in lengths])
    score, length = padded(scores, np.float32), padded(lengths, np.float32)
    end_step = length.cumsum(axis=1, dtype=float)
    loss_step = np.arange(1000, steps.max() + 1, 1000)
    loss = np.where(loss_step <= steps[:, None], 0.1 + 2e4 / loss_step, np.nan)
    loss *= np.random.default_rng(0).lognormal(0, 0.3, loss.shape)
    variables = {
        "score": (("run", "episode"), score),
        "length": (("run", "episode"), length),
        "end_step": (("run", "episode"), end_step),
        "loss": (("run", "loss_step"), loss.astype(np.float32)),
        "evaluation_score": (("run", "evaluation"), score[:, 49::50]),
        "evaluation_step": (("run", "evaluation"), end_step[:, 49::50]),
        "status": ("run", [run.pop("status") for run in runs]),
        "episodes": ("run", [row.size for row in scores]),
        "steps": ("run", steps),
        "final_mean": ("run", [row[-100:].mean() if row.size else np.nan for row in scores]),
        "final_std": ("run", [row[-100:].std() if row.size else np.nan for row in scores]),
    }
    coordinates = {
        "run": [f"run{index}" for index in range(len(runs))],
        "episode": np.arange(score.shape[1]),
        "loss_step": loss_step,
        **{key: ("run", [run[key] for run in runs]) for key in runs[0]},
    }
    defaults = {"experiment": "synthetic", "grid": "[]", "published": "{}"}
    return xr.Dataset(variables, coordinates, defaults | attrs)


def sweep_results(variants=("default",), grid=None, seeds=5, episodes=60, diverged=(), **attrs):
    """Variants × grid × seeds. Earlier variants and grid values score better."""
    grid, rng, runs = grid or {}, np.random.default_rng(0), []
    for variant, *values in itertools.product(variants, *grid.values()):
        point = dict(zip(grid, values, strict=True))
        label = " ".join([variant, *(f"{key}={value}" for key, value in point.items())])
        handicap = list(variants).index(variant) + sum(grid[k].index(point[k]) for k in grid)
        for seed in range(seeds):
            scores = learning_curve(rng, episodes, -80 - 15 * handicap - rng.exponential(8))
            run = {"variant": variant, "configuration": label, "seed": seed, **point}
            if len(runs) in diverged:
                scores, run["status"] = scores[: episodes // 2], "diverged"
            runs.append({**run, "scores": scores})
    return results_from_runs(runs, grid=json.dumps(list(grid)), **attrs)


@pytest.fixture
def from_runs():
    return results_from_runs


@pytest.fixture
def sweep():
    return sweep_results
