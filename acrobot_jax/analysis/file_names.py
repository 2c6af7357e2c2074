"""Environments' names as parts of file names."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

_MAX_LENGTH = 60


def slugs(names: Iterable[str]) -> dict[str, str]:
    """For each name, letters, digits and hyphens, which any file system and LaTeX accept.

    No two are equal, even in another letter case: a hash tells apart those that would be.

    >>> list(slugs(["CartPole-v1", "../my:Maze size=4", "x=1", "x=-1"]).values())
    ['CartPole-v1', 'my-Maze-size-4', 'x-1--1f206b11', 'x-1--1f253e4b']
    """
    plain = {name: "-".join(re.findall("[A-Za-z0-9]+", name))[:_MAX_LENGTH] for name in names}
    uses = Counter(slug.lower() for slug in plain.values())
    return {
        name: slug if slug and uses[slug.lower()] == 1 else f"{slug}--{_hash(name)}"
        for name, slug in plain.items()
    }


def _hash(name: str) -> str:
    return hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
