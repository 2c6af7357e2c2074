"""Seeds as people write them: a count, a half-open range or a list."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from acrobot_jax.settings import limits
from acrobot_jax.settings.characters import naming
from acrobot_jax.settings.errors import InputError
from acrobot_jax.settings.fields import Whole, plain


def parse_seeds(given: Any) -> Sequence[int]:
    """
    >>> parse_seeds(8), parse_seeds("100:108"), parse_seeds([3, 1, 3])
    (range(0, 8), range(100, 108), (3, 1))
    """
    try:
        seeds = _as_sequence(plain(given))
    except ValidationError:
        cause = "must be a count (8), a range (100:108) or, in a file, a list of whole numbers"
        raise InputError(f"seeds = {given!r}: {cause}{naming(str(given))}") from None
    if not seeds:
        raise InputError(f"seeds = {given!r}: must give at least one seed")
    ends = (seeds[0], seeds[-1]) if isinstance(seeds, range) else seeds
    if min(ends) < 0 or max(ends) >= limits.SEED:
        raise InputError(f"seeds = {given!r}: every seed must lie in [0, 2^32)")
    return seeds


def format_seeds(seeds: Sequence[int]) -> str | list[int]:
    contiguous = isinstance(seeds, range) and seeds.step == 1
    return f"{seeds[0]}:{seeds[-1] + 1}" if contiguous else list(seeds)


def _as_sequence(given: Any) -> Sequence[int]:
    whole = TypeAdapter(Whole).validate_python
    if isinstance(given, range):
        return given
    if isinstance(given, list):
        return tuple(dict.fromkeys(map(whole, given)))
    if isinstance(given, str) and ":" in given:
        return range(*map(whole, given.split(":", 1)))
    return range(whole(given))
