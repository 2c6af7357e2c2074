"""Learning curves for TensorBoard, written while a sweep runs."""

import functools
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from acrobot_jax.engine.progress import Position

FLUSH_SECONDS = 5


class LiveCurves:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @functools.cached_property
    def _writer(self) -> SummaryWriter:
        """Made on first use, because the results directory must be empty until it is claimed."""
        return SummaryWriter(str(self._folder), flush_secs=FLUSH_SECONDS)

    def add(
        self, configuration: str, seed: int, position: Position, metrics: Mapping[str, float]
    ) -> None:
        run = f"{configuration}/seed {seed}"
        points = {} if position.recent_score is None else {run: position.recent_score}
        points |= {f"{name}/{run}": value for name, value in metrics.items()}
        # Built directly: `add_scalar` would turn a name in another script into underscores.
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in points.items()]
        self._writer.file_writer.add_summary(Summary(value=values), position.steps)

    def close(self) -> None:
        if "_writer" in vars(self):
            self._writer.close()
