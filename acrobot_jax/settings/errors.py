"""The one error that bad input raises, and the wording of its messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from acrobot_jax.settings.characters import naming


class InputError(ValueError):
    """Input that cannot be used. The message names it and says why."""


class ClusterError(InputError):
    """Workers that cannot be used, whatever they are asked to train."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that is not in `known`, with the nearest one that is."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    if nearest:
        meant = by_lower_case[nearest[0]]
        odd = naming(character for character in str(name) if character not in meant)
        return InputError(f"unknown {kind} {name!r}{odd}; did you mean {meant!r}?")
    choices = ", ".join(by_lower_case.values())
    return InputError(f"unknown {kind} {name!r}{naming(str(name))}; choose from {choices}")


@contextmanager
def explained(place: str = "") -> Iterator[None]:
    """Turns a failed validation into an `InputError` about its first cause, at `place`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        subject = f"{key} = {first['input']!r}: " if key else ""
        odd = naming(first["input"]) if isinstance(first["input"], str) else ""
        raise InputError(f"{place}{subject}{cause}{odd}") from None
