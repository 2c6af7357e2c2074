"""`requirements.txt`: the exact versions with which a directory's latest runs were trained."""

import functools
import importlib.metadata
import logging
import platform
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from acrobot_jax.results import files

HEADING = "# The packages with which acrobot-jax last trained here"
SEAL = "# It replaces this file unless it has been edited. Checksum: "

logger = logging.getLogger("acrobot_jax")


def write_installed(directory: Path) -> None:
    """All that is installed, because a user's own code may use any of it."""
    path = directory / "requirements.txt"
    if path.is_symlink() or (path.exists() and not _is_sealed(path.read_bytes())):
        logger.warning("%s is not as acrobot-jax wrote it, so it is left as it is", path)
    else:
        files.write_bytes(path, _sealed(_installed().encode()))


def write_recorded(directory: Path, recorded: Mapping[str, str]) -> None:
    """For a directory that lacks the file and has nothing to train: a stored run's versions."""
    path = directory / "requirements.txt"
    if not path.exists():
        pins = [_pin(name, version, name == "acrobot-jax") for name, version in recorded.items()]
        text = "".join([f"{HEADING}, as its runs record them\n", *pins])
        files.write_bytes(path, _sealed(text.encode()))


def _sealed(body: bytes) -> bytes:
    return body + f"{SEAL}{zlib.crc32(body):08x}\n".encode()


def _is_sealed(content: bytes) -> bool:
    return content == _sealed(content.partition(SEAL.encode())[0])


@functools.cache
def _installed() -> str:
    pins: dict[str, str] = {}
    for package in importlib.metadata.distributions():  # in the order of the import path
        if name := re.sub(r"[-_.]+", "-", package.name or "").lower():
            from_source = package.read_text("direct_url.json") is not None
            pins.setdefault(name, _pin(name, package.version, from_source))
    heading = f"{HEADING}, on Python {platform.python_version()}\n"
    return "".join([heading, *(pins[name] for name in sorted(pins))])


def _pin(name: str, version: str, from_source: bool) -> str:
    """An index may have another package under the name of one that came from elsewhere."""
    return f"# {name}=={version} (not from an index)\n" if from_source else f"{name}=={version}\n"
