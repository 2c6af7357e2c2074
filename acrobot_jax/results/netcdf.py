"""The dataset as a netCDF file. A chunk that holds only padding is left out, and reads as NaN."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from acrobot_jax.results import ragged

_PACKED: dict[str, Any] = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def encode(results: xr.Dataset) -> memoryview:
    """Built in memory, because HDF5 does not survive a full disk."""
    curves = [str(name) for name, variable in results.data_vars.items() if variable.ndim == 2]
    long_axes = [name for name in results.indexes if results.sizes[name] > ragged.STRIDE]
    encoding = {name: _PACKED for name in long_axes if name != "run"}
    # xarray would write the curves whole, so it writes the rest.
    with _without_dask():
        rest = results.drop_vars(curves).to_netcdf(engine="h5netcdf", encoding=encoding)
    buffer = io.BytesIO(rest)
    with h5netcdf.File(buffer, "r+") as file:
        for name in curves:
            _declare(file, results[name])
    with h5py.File(buffer, "r+") as file:
        for name in curves:
            for runs, block in ragged.blocks(results, name, range(results.sizes["run"])):
                if block.size:
                    file[name][runs, : block.shape[1]] = block
    return buffer.getbuffer()


@contextlib.contextmanager
def open_curves(path: Path, name: str) -> Iterator[dict[str, xr.Variable]]:
    """Each run's curve by its id, unread. It reaches as far as anything is stored in its row."""
    lengths = _stored_lengths(path, name)
    with xr.open_dataset(path, engine="h5netcdf", cache=False) as results:
        curves, runs = results.variables[name], results.indexes["run"]
        yield {run: curves[row, : lengths[row]] for row, run in enumerate(runs)}


def _without_dask() -> contextlib.AbstractContextManager[Any]:
    """If the user has a Dask client open, xarray asks it to lock the file, which has no name."""
    dask = sys.modules.get("dask")
    return dask.config.set(scheduler="synchronous") if dask else contextlib.nullcontext()


def _stored_lengths(path: Path, name: str) -> np.ndarray:
    """Asks the file, not its counts, so that an edit to the padding is seen too."""
    with h5py.File(path) as file:
        curves = file[name]
        if curves.chunks is None:
            return np.full(len(curves), curves.shape[1])
        lengths, corners = np.zeros(len(curves), int), list[tuple[int, int]]()
        curves.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        height, width = curves.chunks
        for run, column in sorted(corners):
            lengths[run : run + height] = min(column + width, curves.shape[1])
        return lengths


def _declare(file: h5netcdf.File, curves: xr.DataArray) -> None:
    runs, longest = curves.shape
    if curves.dims[1] not in file.dimensions:
        file.dimensions[curves.dims[1]] = longest
    # A chunk is a stretch of one run, unless all are short enough to share one.
    width = min(max(longest, 1), ragged.STRIDE)
    chunks = min(runs, ragged.STRIDE // width), width
    variable = file.create_variable(
        curves.name, curves.dims, curves.dtype, fillvalue=np.nan, chunks=chunks, **_PACKED
    )
    variable.attrs["coordinates"] = file["status"].attrs["coordinates"]
