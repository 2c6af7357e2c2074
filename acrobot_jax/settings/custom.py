"""Users' own agents, environments and networks, and the names by which results show them."""

import dataclasses
import inspect
import json
from typing import Any

from acrobot_jax.settings.blame import mistake
from acrobot_jax.settings.errors import InputError

FROM_PYTHON = "python:"  # any other name with a colon is "module:Name"
METHODS = {  # by which each kind of object is known
    "agent": ("model_fields", "traced_fields"),
    "env": ("reset", "step", "action_space", "observation_space"),
    "network": ("init", "apply"),
}
BUILT_IN = {"agent": "an agent's name, ", "env": "a gymnax name, ", "network": '"cnn", '}
EXPECTED = {
    "agent": "a subclass of an agent's settings",
    "env": "a gymnax environment",
    "network": "a flax module",
}


@dataclasses.dataclass(frozen=True)
class Custom:
    """Only `name` is stored, so `value` may be missing. A run's fingerprint tells objects apart."""

    name: str
    value: Any = dataclasses.field(default=None, compare=False, repr=False)  # or what makes it
    identity: int = 0  # keeps two objects of one name from sharing a compiled program
    code: Any = dataclasses.field(default=None, compare=False, repr=False)  # that imported it

    def __str__(self) -> str:
        return self.name

    @property
    def from_python(self) -> bool:
        return self.name.startswith(FROM_PYTHON)

    @property
    def label(self) -> str:
        """The name without the fingerprint that ends an environment's."""
        return self.name.rpartition("#")[0] if self.name[-9:-8] == "#" else self.name

    def supplied(self, key: str) -> Any:
        if self.value is not None:
            return self.value
        if self.from_python:
            raise InputError(
                f"{key} = {self}: only the name of a Python object is stored; "
                f"make this call from Python and pass the object as `{key}`"
            )
        raise InputError(f"{key} = {self}: only an experiment imports a name; pass the object")


def is_custom_name(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def is_a(key: str, value: Any) -> bool:
    """Whether it has the methods of an agent, an environment or a network, or its class does."""
    return all(hasattr(value, method) for method in METHODS[key])


def as_custom(key: str, value: Any) -> Custom:
    """Wraps a name, or an object passed from Python."""
    if isinstance(value, Custom):
        return value
    if is_custom_name(value):
        return Custom(value)
    if inspect.isclass(value) != (key == "agent") or not is_a(key, value):
        raise InputError(f'must be {BUILT_IN[key]}{EXPECTED[key]} or "module:Name"')
    return Custom(FROM_PYTHON + _label(value), value, id(value))


def built(key: str, custom: Custom, options: dict[str, Any]) -> Any:
    """The environment or the network: the object itself, or what its class or function makes."""
    given = custom.supplied(key)
    if custom.from_python:
        if options:
            raise InputError(f"{key}_options: an object that is already built takes none")
        return given
    made = given(**options)
    made = made() if inspect.isclass(made) and is_a(key, made) else made
    if not is_a(key, made):
        raise mistake(given, f"must return {EXPECTED[key]}, not a {type(made).__name__}")
    return made


class _FrozenDict(dict):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def frozen(value: Any) -> Any:
    """A static setting that can be hashed."""
    if isinstance(value, dict):
        return _FrozenDict({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def as_json(options: dict[str, Any]) -> str:
    """Options in a form that can be hashed, and in which 1 is not `true`."""
    return json.dumps(options, sort_keys=True)


def options_of(table: str) -> dict[str, Any]:
    return {name: frozen(value) for name, value in json.loads(table).items()}


def _label(value: Any) -> str:
    """For people to read, such as `Chain(length=3)`. No run's identity rests on it."""
    if inspect.isclass(value):
        return value.__name__
    shown = (
        f"{key}={item!r}"
        for key, item in vars(value).items()
        if type(item) in (bool, int, float, str) and not key.startswith("_")
    )
    return f"{type(value).__name__}({', '.join(shown)})"
