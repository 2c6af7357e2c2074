"""Names and numbers as people read them, the same in the terminal, the page and the figures."""

import re
from collections.abc import Sequence
from math import inf, isnan

MISSING = "-"
MEASURES = {  # what each one is of a run
    "final_score": "its final policy's mean score on fresh episodes",
    "final_mean": "the mean of its last 100 training episodes",
    "mean_score": "the mean of all its training episodes",
}

# Control characters, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Spells out the characters that would move a cursor or reorder a line, such as `\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def score(value: float) -> str:
    """Minus infinity is what diverged runs score."""
    if isnan(value):
        return MISSING
    if value == -inf:
        return "diverged"
    return f"{value:.2g}" if 0 < abs(value) < 0.005 else f"{value:.2f}"


def estimate(value: float, low: float, high: float) -> str:
    """A score with its interval, if it has one."""
    return score(value) if isnan(low) else f"{score(value)} ({score(low)}, {score(high)})"


def count(value: float) -> str:
    return MISSING if isnan(value) else f"{value:,.0f}"


def probability(value: float) -> str:
    return MISSING if isnan(value) else f"{value:.2f}"


def counted(amount: int, noun: str) -> str:
    """`1 run`, `2 runs`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(names: Sequence[str], most: int, separator: str = ", ") -> str:
    """`a, b and 3 more`."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def best_of(shown: int, total: int, things: str) -> str:
    """A sentence to add to a caption, if anything is not shown."""
    return f" The best {shown} of {total:,} {things}." if total > shown else ""
