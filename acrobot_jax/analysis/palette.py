"""The colour and dashes of each contender, the same in every figure of a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from acrobot_jax.analysis import canvas
from acrobot_jax.analysis.summary import Comparison


@dataclass(frozen=True)
class Palette:
    """A colour stands for a variant, and dashes for its grid points.

    A lone variant has no other to be told from, so there the colours go to its grid points.
    """

    variants: dict[str, int]  # each one's place in `canvas.COLOURS`, which repeat
    contenders: dict[str, tuple[int, int]]  # each one's colour and dashes

    @classmethod
    def of(cls, comparisons: Sequence[Comparison], leaders: Sequence[str] = ()) -> Self:
        """`leaders` are the best contenders across the environments."""
        runs = pd.concat(comparison.runs for comparison in comparisons).sort_index()
        variant_of = dict(zip(runs["contender"], runs["variant"], strict=True))
        ranked = pd.concat(comparison.ranking["contender"] for comparison in comparisons)
        by_merit = list(dict.fromkeys([*leaders, *ranked.sort_index(kind="stable")]))
        variants = _numbered(list(variant_of.values()), [variant_of[name] for name in by_merit])
        merit = {name: place for place, name in enumerate(by_merit)}
        contenders = {}
        for variant, own in runs.groupby("variant", sort=False)["contender"].unique().items():
            colour = variants[variant]
            for name, point in _numbered(own, sorted(own, key=merit.__getitem__)).items():
                if len(variants) == 1:
                    contenders[name] = point, point % canvas.PLAIN_DASHES
                else:
                    first = colour % canvas.PLAIN_DASHES if len(own) == 1 else 0
                    contenders[name] = colour, first + point
        return cls(variants, contenders)

    def line(self, contender: str) -> dict[str, Any]:
        return canvas.line_style(*self.contenders[contender])

    def colour(self, contender: str) -> str:
        return self.line(contender)["color"]


def _numbered(in_order: Sequence[str], by_merit: Sequence[str]) -> dict[str, int]:
    """In the experiment's order, which no result changes. Of too many, the best go first."""
    names = dict.fromkeys(in_order)
    if len(names) > len(canvas.COLOURS):
        names = dict.fromkeys(by_merit)
    return {name: place for place, name in enumerate(names)}
