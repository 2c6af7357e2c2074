"""Writing files so that a crash or a full disk never leaves half of one."""

import os
import re
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

PARTIAL = ".partial"
MANY_FILES = 32  # from here on, one sync of everything is quicker than one for each
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    write_all([(path, data)])


def write_all(contents: Iterable[tuple[Path, bytes | memoryview]]) -> None:
    """Writes scratch files, which take the places of the paths once they are wholly on disk.

    If one cannot be written, those before it are still kept.
    """
    written: dict[str, Path] = {}
    batch = uuid.uuid4().hex
    try:
        for path, data in contents:
            written[_write_scratch(path, data, f".{batch}{len(written)}{PARTIAL}")] = path
    finally:
        _sync(written)
        for scratch, path in written.items():
            os.replace(scratch, path)  # noqa: PTH105


def write_csv(frame: "pd.DataFrame", path: Path) -> None:
    write_bytes(path, to_csv(frame))


def to_csv(frame: "pd.DataFrame") -> bytes:
    """UTF-8 in which a spreadsheet takes no text for a formula."""
    text = frame.select_dtypes(exclude=["number", "bool"])
    safe = frame.assign(**{name: text[name].map(_defuse) for name in text})
    return safe.rename(columns=_defuse).to_csv(index=False).encode()


def remove_scratch(folder: Path) -> None:
    """Removes the half-written files of a writer that was killed."""
    for path in folder.glob(f".*{PARTIAL}"):
        if re.fullmatch(r"\.[0-9a-f]+", path.stem):
            path.unlink()


def _write_scratch(path: Path, data: bytes | memoryview, name: str) -> str:
    """By plain strings: for a wide block's small files, `Path` costs as much as the writing."""
    scratch = os.fspath(path).removesuffix(path.name) + name
    try:
        with open(scratch, "wb") as file:  # noqa: PTH123
            file.write(data)
    except OSError as error:
        Path(scratch).unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    return scratch


def _sync(paths: Collection[str]) -> None:
    if len(paths) >= MANY_FILES and os.name == "posix":
        os.sync()
        return
    for path in paths:
        with Path(path).open("r+b") as file:
            os.fsync(file.fileno())


def _defuse(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
