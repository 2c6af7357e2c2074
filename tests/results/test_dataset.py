"""Curves read as NaN-padded tables, and cost only what the runs hold."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import acrobot_jax
from acrobot_jax.analysis import curves, summary
from acrobot_jax.results import netcdf
from acrobot_jax.results.dataset import to_dataset, write_derived
from acrobot_jax.results.directory import Manifest
from acrobot_jax.results.ragged import STRIDE
from acrobot_jax.results.records import Record
from acrobot_jax.settings import parse_settings
from acrobot_jax.settings.runs import Configuration, Run
from acrobot_jax.tuning.judging import Judge

pytestmark = pytest.mark.filterwarnings("error")

CURVES = ["score", "length", "end_step", "loss", "evaluation_score", "evaluation_step"]
MIXED = [3, 2 * STRIDE + 1, 0, 40, STRIDE, 12, STRIDE + 1, 25]


def record(configuration, seed, count):
    """`count` episodes of 700 steps, each with an evaluation. Every third loss bin is empty."""
    episodes, steps = np.arange(count, dtype=np.int32), 700 * count
    bins = np.arange(len(range(0, steps, 1000)))
    held = {
        "score": np.float32(episodes + seed),
        "length": np.full(count, 700),
        "end_step": 700 * (episodes + 1),
        "loss_sum": 6.0 * bins,
        "loss_count": (bins + 1) % 3,
        "evaluation_score": np.float32(-episodes),
        "evaluation_step": 700 * (episodes + 1),
    }
    run = Run(configuration, seed)
    return Record(run.id, run, "done", steps, 1, {}, "digest", held, {}, {})


def records_of(counts):
    configuration = Configuration("default", parse_settings({"env": "CartPole-v1", "steps": 1}))
    return [record(configuration, seed, count) for seed, count in enumerate(counts)]


def dataset_of(records):
    return to_dataset(Manifest(experiment="lengths"), records)


def table_of(records, name):
    """pandas does the padding."""
    rows = [
        pd.Series(r.curves["loss_sum"]) / pd.Series(r.curves["loss_count"]).replace(0, np.nan)
        if name == "loss"
        else pd.Series(r.curves[name])
        for r in records
    ]
    return pd.concat(rows, axis=1).to_numpy(float).T


@pytest.fixture
def saved(tmp_path):
    """Writes a dataset's files, and opens `results.nc`."""
    opened = []

    def save(results):
        write_derived(results, tmp_path)
        opened.append(xr.open_dataset(tmp_path / "results.nc"))
        return opened[-1]

    yield save
    for dataset in opened:
        dataset.close()


@pytest.mark.parametrize("counts", [MIXED, [0], [0, 5, 2], [STRIDE // 3] * 4, [2, 9] * 150])
def test_curves_are_padded_in_memory_and_in_the_file(counts, saved):
    records = records_of(counts)
    stored, results = saved(dataset_of(records)), dataset_of(records)

    for name in CURVES:
        np.testing.assert_array_equal(results[name], table_of(records, name))
        assert stored[name].dtype == results[name].values.dtype
    xr.testing.assert_identical(stored, results)
    assert list(results["evaluations"]) == counts


@pytest.mark.parametrize(
    "use",
    [
        lambda r: r.isel(run=-2, episode=-STRIDE - 1),
        lambda r: r.isel(run=[5, 0, 5], episode=[11, 2, 2, 12, -1]),
        lambda r: r.isel(run=slice(None, None, -2), episode=slice(30, 1, -3)),
        lambda r: r.isel(episode=slice(-STRIDE - 5, None)).isel(run=r["seed"] > 3, episode=4),
        lambda r: r.isel(run=[], loss_step=slice(0, 0)),
        lambda r: r.sel(run=r["run"].values[3], loss_step=2000),
        lambda r: r["score"].isel(episode=r["episodes"] - 1),
        lambda r: r["score"].T[:5],
        lambda r: r["score"].where(r["seed"] > 4, drop=True).median("run"),
        lambda r: r["end_step"].groupby("variant").max("run"),
        lambda r: pickle.loads(pickle.dumps(r.isel(run=[3, 1]))),
    ],
)
@pytest.mark.filterwarnings("ignore:All-NaN slice")
def test_xarray_treats_the_curves_as_it_does_arrays(use):
    records = records_of(MIXED)
    plain = dataset_of(records)
    for name in CURVES:
        plain[name] = plain[name].dims, table_of(records, name)

    xr.testing.assert_equal(use(dataset_of(records)), use(plain))


def test_an_assignment_stays_in_its_own_copy():
    records = records_of([1, 2])
    results = dataset_of(records)

    results["score"][0, 1] = 7
    copied = results.copy(deep=True)
    results["score"][1, 0] = 8
    results["length"].values[0, 0] = 9

    assert results["score"].values.tolist() == [[0, 7], [8, 2]]
    assert copied["score"].values.tolist() == [[0, 7], [1, 2]]
    assert results["length"][0, 0] == 9
    assert records[1].curves["score"].tolist() == [1, 2]


@pytest.mark.parametrize("source", ["memory", "file", "file with no count of evaluations"])
def test_analysis_finds_each_run_of_a_subset(source, saved):
    results = dataset_of(records_of(MIXED))
    if source != "memory":
        results = saved(results.drop_vars("evaluations") if "count" in source else results)
    subset = results.isel(run=[6, 3, 1], episode=slice(5, None))
    [comparison] = summary.compare(subset)

    # Run `seed` scores `seed + episode`, so its ten episodes up to `e` average `seed + e - 4.5`.
    steps = summary.steps_to_reach(subset, range(3), 100.5)
    assert steps.tolist() == [700 * 100, np.inf, 700 * 105]
    score = curves.band(subset, comparison.runs, curves.SCORE)
    assert (score.x[0], score.median[0], score.low[-1]) == (6, 3 + 5, 3 + 39)
    evaluation = curves.band(subset, comparison.runs, curves.EVALUATION)
    assert (evaluation.x[-1], evaluation.median[-1]) == (700 * (STRIDE + 1), -STRIDE)


@pytest.mark.parametrize("source", ["memory", "file"])
def test_one_long_run_does_not_lengthen_the_others(source, saved, tmp_path, no_figures):
    records = records_of([200_000] + [10] * 200)
    held = sum(values.nbytes for r in records for values in r.curves.values())
    acrobot_jax.report(dataset_of(records[1:7]), tmp_path)  # so that imports are not counted
    tracemalloc.start()
    try:
        results = dataset_of(records)
        stored = saved(results)
        results = stored if source == "file" else results
        acrobot_jax.report(results, tmp_path)
        [comparison] = summary.compare(results)
        for curve in (curves.ROLLING_STD, curves.SCORE_BY_STEP, curves.EVALUATION, curves.LOSS):
            assert curves.band(results, comparison.runs, curve)
        for name in ("mean_score", "steps_to_solve"):
            Judge(name, solved_score=5).final(results)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 5 * held  # the smallest curve, padded, is 14 times as much
    assert (tmp_path / "results.nc").stat().st_size < held
    for name in CURVES:
        with netcdf.open_curves(tmp_path / "results.nc", name) as by_run:
            assert {by_run[r.id].size for r in records[1:]} == {STRIDE}


def test_a_file_of_equal_runs_is_no_larger_than_a_plain_one(saved, tmp_path):
    random = np.random.default_rng(0)
    records = [
        dataclasses.replace(r, curves=r.curves | {"score": random.normal(size=500)})
        for r in records_of([500] * 10)
    ]
    saved(dataset_of(records))

    plain = dataset_of(records).to_netcdf(engine="h5netcdf")
    assert (tmp_path / "results.nc").stat().st_size <= len(plain)


@pytest.mark.parametrize("encoding", [{}, {"score": {"chunksizes": (3, 100)}}])
def test_open_curves_show_a_value_written_into_the_padding(encoding, tmp_path):
    results = dataset_of(records_of(MIXED))
    results["score"][2, -1] = 1
    results.to_netcdf(tmp_path / "edited.nc", engine="h5netcdf", encoding=encoding)

    with netcdf.open_curves(tmp_path / "edited.nc", "score") as by_run:
        assert by_run[results["run"].values[2]].values[-1] == 1


@pytest.mark.thorough
def test_it_is_written_while_the_user_has_a_dask_client_open(trained):
    import distributed

    from acrobot_jax.results import netcdf

    results = acrobot_jax.load(trained)
    alone = bytes(netcdf.encode(results))
    options = {"processes": False, "protocol": "inproc://", "dashboard_address": None}
    with distributed.Client(n_workers=1, **options):
        assert len(netcdf.encode(results)) == len(alone)
