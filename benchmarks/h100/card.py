"""An H100 that XLA can compile for but not run on, and the programs that it then dumps."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from acrobot_jax.settings import InputError
from benchmarks.h100 import hlo

TARGET = Path(__file__).with_name("h100.txtpb").read_text()
MEMORY = int(re.findall(r"device_memory_size: (\d+)", TARGET)[0])


class Card(NamedTuple):
    device: jax.Device
    dumps: Path

    def compile(self, function: Callable[..., Any], *shapes: Any, options: dict[str, Any]) -> None:
        """For code that is not the engine's. The first argument is donated."""
        there = jax.sharding.SingleDeviceSharding(self.device)
        jitted = jax.jit(function, in_shardings=there, donate_argnums=0, compiler_options=options)
        jitted.lower(*shapes).compile()

    def dumped(self) -> dict[str, hlo.Program]:
        """What was compiled for the card since the last call, by the name of its function."""
        found = {}
        for path in sorted(self.dumps.glob("*gpu_after_optimizations.txt")):
            number, name, *_ = path.name.split(".")
            thunks = self.dumps / f"{number}.{name}.thunk_metadata.txt"
            found[name.removeprefix("jit_")] = hlo.parse(path.read_text(), thunks.read_text())
            path.unlink()
        return found


@contextlib.contextmanager
def opened() -> Iterator[Card]:
    """It must precede JAX's first computation, and so importing gymnax."""
    with tempfile.TemporaryDirectory() as dumps:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_dump_to={dumps}"
        jax.config.update("jax_enable_compilation_cache", False)  # a hit would dump nothing
        jax.config.update("jax_platforms", "cpu")
        jax.devices()  # loads the plugins
        yield Card(device(), Path(dumps))


def device() -> jax.Device:
    try:
        cuda = topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=TARGET)
    except RuntimeError as error:
        raise InputError(
            "compiling for an H100 needs Linux and the cuda extra: "
            'in the project\'s folder, pip install ".[cuda]"'
        ) from error
    return cuda.devices[0]
