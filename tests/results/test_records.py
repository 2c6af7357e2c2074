import numpy as np
import safetensors.numpy

from acrobot_jax import Random
from acrobot_jax.results import records
from acrobot_jax.settings.runs import Configuration, Run


def test_the_library_reads_every_type_and_shape_that_a_file_can_hold():
    types = ["bool", "uint8", "int8", "int16", "uint32", "int32", "float16", "float32", "float64"]
    state = {name: np.arange(6).reshape(2, 3).astype(name).T for name in types}
    state |= {'odd "name"/深': np.float32(1.5), "empty": np.zeros((0, 3), "int32")}
    run = Run(Configuration("default", Random()), 0)

    data = records.encode(records.Record(run.id, run, "running", 0, 2, {}, state=state))

    for name, values in state.items():
        stored = safetensors.numpy.load(data)[f"state/{name}"]
        np.testing.assert_array_equal(stored, values, strict=True)
    assert records.decode(data, "it").intact
