"""Where output goes: results to stdout, progress and errors to stderr. Text is never markup."""

import sys
from collections.abc import Iterable, Sequence

import rich.table
from rich.console import Console

from acrobot_jax.analysis.wording import printable

PIPED_WIDTH = 200  # so that a row stays on one line for `grep`

out = Console(
    markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else PIPED_WIDTH
)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(text: str = "") -> None:
    out.print(printable(text), soft_wrap=True)


def duration(seconds: float) -> str:
    minutes, hours = round(seconds) // 60, round(seconds) // 3600
    if hours:
        return f"{hours:,} h {minutes % 60} min"
    return f"{minutes} min {round(seconds) % 60} s" if minutes else f"{round(seconds)} s"


def note(text: str) -> None:
    err.print(printable(text), soft_wrap=True)


def grid(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = rich.table.Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    out.print(table)
