"""Pickling for a cluster, whose workers have none of the user's files."""

import functools
import io
import pickle
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle
import jax

from acrobot_jax.settings import Settings
from acrobot_jax.settings.agents import settings_class
from acrobot_jax.settings.code import Code
from acrobot_jax.settings.custom import Custom, is_a


def dumps(value: Any) -> bytes:
    """For `pickle.loads` on a worker."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    # Their classes may travel by value, and JAX there has not heard of them.
    return pickle.dumps(_Call(_registering, cloudpickle.dumps(pickler.pytrees), file.getvalue()))


class _Call:
    def __init__(self, *call: Any) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call[0], self._call[1:]


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.pytrees: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Settings):  # a user's class may be in no module that a worker has
            return _settings, (dict(value),)
        if isinstance(value, Custom):
            if value.code is None:
                return _from_python, (value.name, dumps(value.value))
            key = next(key for key, name in value.code.loaded if name == value.name)
            return _imported, (key, value.name, tuple(value.code.sources.items()))
        if isinstance(value, type) and "_flax_dataclass" in vars(value):
            self.pytrees.append(value)
        if (
            not isinstance(value, type)
            and hasattr(type(value), "__getattr__")
            and is_a("env", value)
        ):
            # A wrapper that has no attributes yet would ask itself for `__setstate__` for ever.
            return object.__new__, (type(value),), vars(value), None, None, _set_attributes
        return super().reducer_override(value)


def _registering(pytrees: bytes, data: bytes) -> Any:
    for kind in pickle.loads(pytrees):
        if jax.tree_util.default_registry.is_node(kind):
            continue
        fields = kind.__dataclass_fields__.values()
        static = [f.name for f in fields if not f.metadata.get("pytree_node", True)]
        traced = [f.name for f in fields if f.name not in static]
        jax.tree_util.register_dataclass(kind, traced, static)
    return pickle.loads(data)


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)


def _settings(values: dict[str, Any]) -> Settings:
    return settings_class(values["agent"]).model_construct(**values)


# Cached, so that the batches of a sweep share their objects, and so their compiled programs.
@functools.lru_cache(maxsize=64)
def _from_python(name: str, data: bytes) -> Custom:
    value = pickle.loads(data)
    return Custom(name, value, id(value))


def _imported(key: str, name: str, sources: tuple[tuple[str, bytes], ...]) -> Custom:
    return _unpacked(sources)[0].custom(key, name)


@functools.lru_cache(maxsize=64)
def _unpacked(sources: tuple[tuple[str, bytes], ...]) -> tuple[Code, Any]:
    folder = tempfile.TemporaryDirectory(prefix="acrobot-jax-")
    for name, text in sources:
        Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder.name, name).write_bytes(text)
    return Code(Path(folder.name)), folder
