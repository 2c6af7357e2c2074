"""Puts a report's files in a folder, in place of an earlier report's and of nothing else."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

from acrobot_jax.analysis import latex
from acrobot_jax.results import files, ownership
from acrobot_jax.results.directory import Directory

PAGE = "report.html"
LEDGER = ".acrobot-jax-report"  # a line for each file written: its hash and its name

# What shows that a report wrote a file, in a folder with no ledger, such as one of 0.2.0.
_PAGE_MARK = " · acrobot-jax</title>".encode()
_FIGURE = (
    r"figures/(ranking|heat_map|effects|score(_by_step)?|rolling_(mean|std)|evaluation|loss"
    r"|metric_.+)(_(env|across)\d+)?"
)
_TABLE = r"tables/(published|ranking|improvement|threshold|effects|platforms)(_(env|across)\d+)?"
_HEADER = (
    rb"(case,published_mean|rank,configuration,(runs,diverged|beats_best)"
    rb"|setting,variant,value,runs|runs,device|variant,(iqm,low|over)|env,(variant,runs|zero))"
    rb"(,\w+)*\r?\n"
)
_PNG_START = rb"(?s)\x89PNG.{12}\x00\x00\x05\x14.*?Matplotlib"  # 1,300 pixels wide


def replace_report(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Writes `contents` by their names in `folder`, or nothing if a user's file is in the way."""
    earlier = _earlier_report(folder, contents)
    for name in contents:
        ownership.claim(folder / name, partial(_is_among, set(earlier.values()), name))
    for subfolder in ("figures", "tables"):
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    lines = [_line(name, content) for name, content in contents.items()]
    # Both reports are listed meanwhile, so that an interruption disowns no file.
    _write_ledger(folder, [*earlier.values(), *lines])
    files.write_all((folder / name, content) for name, content in contents.items())
    for name in earlier.keys() - contents.keys():
        (folder / name).unlink(missing_ok=True)
    _write_ledger(folder, lines)


def _earlier_report(folder: Path, wanted: Collection[str]) -> dict[str, bytes]:
    """The names of the files that are still as a report wrote them, with their ledger lines."""
    ledger, page = folder / LEDGER, folder / PAGE
    is_ours: Callable[[str, bytes], bool]
    if ledger.exists():
        is_ours = partial(_is_among, set(ledger.read_bytes().splitlines()))
    elif Directory(folder).runs.ids() or (page.is_file() and _PAGE_MARK in page.read_bytes()):
        is_ours = partial(_looks_like_ours, wanted)
    else:
        return {}
    paths = [
        page,
        *folder.glob("figures/*.p[nd][gf]"),
        *folder.glob("tables/*.csv"),
        *folder.glob("tables/*.tex"),
    ]
    found = (
        (path.relative_to(folder).as_posix(), path.read_bytes())
        for path in paths
        if path.is_file() and not path.is_symlink()
    )
    return {name: _line(name, content) for name, content in found if is_ours(name, content)}


def _looks_like_ours(wanted: Collection[str], name: str, content: bytes) -> bool:
    """An environment's name could be any word of a user's, so it counts only if `wanted` now."""
    stem, _, kind = name.rpartition(".")
    if name not in wanted and not re.fullmatch(f"{_TABLE}|{_FIGURE}", stem):
        return False
    if kind == "csv":
        return bool(re.match(_HEADER, content))
    if kind == "tex":
        return content.startswith(latex.MARK.encode())
    if kind == "png":
        return bool(re.match(_PNG_START, content))
    if kind == "pdf":  # matplotlib dates a PDF unless told not to
        marks = b"Matplotlib", b"/MediaBox [ 0 0 720 "
        return all(mark in content for mark in marks) and b"/CreationDate" not in content
    return name == PAGE and _PAGE_MARK in content


def _is_among(lines: set[bytes], name: str, content: bytes) -> bool:
    return _line(name, content) in lines


def _line(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}".encode(errors="backslashreplace")


def _write_ledger(folder: Path, lines: list[bytes]) -> None:
    files.write_bytes(folder / LEDGER, b"".join(line + b"\n" for line in lines))
