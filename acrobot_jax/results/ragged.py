"""Curves of unequal lengths, which read as a NaN-padded table but never hold the padding."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, DTypeLike
from xarray.backends import BackendArray
from xarray.core import indexing

from acrobot_jax.results.records import LOSS_BIN

STRIDE = 4096  # values; no run is read or written with this much padding
_BLOCK_RUNS = 256


def padded(
    dimension: str, rows: Sequence[np.ndarray], dtype: DTypeLike, least: int = 0
) -> xr.Variable:
    """A variable by run and `dimension`. Like one from a file, it pads only what is asked for."""
    lazy: Any = indexing.LazilyIndexedArray(_Rows(rows, dtype, least))
    return xr.Variable(("run", dimension), indexing.MemoryCachedArray(_Writable(lazy)))


def own_values(
    results: xr.Dataset, name: str, positions: ArrayLike
) -> Iterator[tuple[int, np.ndarray]]:
    """Each run's position with its curve, in the order of `blocks`. NaN may still trail it."""
    for members, block in blocks(results, name, positions):
        yield from zip(members.tolist(), block, strict=True)


def blocks(
    results: xr.Dataset, name: str, positions: ArrayLike
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Positions of runs of about one length, with their curves up to the longest one's end.

    xarray is too slow to ask for one run at a time. Curves along one dimension come in one order.
    """
    curves, positions = results.variables[name], np.asarray(positions)
    lengths = np.minimum(_lengths(results, name)[positions], curves.shape[1]).astype(int)
    strides = -(-lengths // STRIDE)
    for count in np.unique(strides):
        alike = np.flatnonzero(strides == count)
        for block in np.split(alike, range(_BLOCK_RUNS, len(alike), _BLOCK_RUNS)):
            runs, width = positions[block], lengths[block].max()
            # h5py refuses a list of rows with no columns.
            yield runs, curves[runs, :width].values if width else np.empty((len(runs), 0))


def _lengths(results: xr.Dataset, name: str) -> np.ndarray:
    """Where each run's padding starts at the latest, which also holds in a slice of the results."""
    variables = results.variables
    _, dimension = variables[name].dims
    if dimension == "loss_step":
        return np.ceil(variables["steps"].values / LOSS_BIN)
    if (count := f"{dimension}s") in variables:
        return variables[count].values
    return np.full(results.sizes["run"], results.sizes[dimension])


class _Rows(BackendArray):
    def __init__(self, rows: Sequence[np.ndarray], dtype: DTypeLike, least: int) -> None:
        self.rows = rows
        self.shape = len(rows), max(least, *map(len, rows))
        self.dtype = np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        """The adapter sorts each axis of the key, so a row's own columns come first."""
        runs, columns = map(_positions, key, self.shape)
        table = np.full((runs.size, columns.size), np.nan, self.dtype)
        wanted = columns.ravel()
        leading = np.array_equal(wanted, np.arange(wanted.size))
        for target, run in zip(table, runs.ravel().tolist(), strict=True):
            row = self.rows[run]
            # Slicing is several times faster than gathering, and is what a report asks for.
            own = row[: wanted.size] if leading else row[wanted[: wanted.searchsorted(len(row))]]
            target[: len(own)] = own
        return table.reshape(runs.shape + columns.shape)


class _Writable(indexing.CopyOnWriteArray):
    __slots__ = ()

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Writable":
        # xarray's own would share an array that was assigned to, so later edits would reach both.
        return _Writable(copy.deepcopy(self.array, memo))


def _positions(key: int | slice | np.ndarray, size: int) -> np.ndarray:
    return np.arange(*key.indices(size)) if isinstance(key, slice) else np.asarray(key)
