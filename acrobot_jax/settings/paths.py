"""Paths as people type them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """As a shell would. `Path.expanduser` raises an error if `~name` is no user's home."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
