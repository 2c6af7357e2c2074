"""Features that need an optional package."""

from collections.abc import Iterator
from contextlib import contextmanager

from acrobot_jax.settings import InputError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed; it comes with the {extra} extra: "
            f'in the project\'s folder, pip install ".[{extra}]"'
        ) from None
