"""A point part of the way through a run's budget, and what the run had logged by then."""

import math
from typing import NamedTuple, Self

from acrobot_jax.results.records import Record
from acrobot_jax.settings import Settings


class Mark(NamedTuple):
    """In the unit of the run's budget. The other is out of reach."""

    steps: float = math.inf
    episodes: float = math.inf

    @classmethod
    def at(cls, share: float, settings: Settings) -> Self:
        """At 1, none: a run ends by itself."""
        if share >= 1:
            return cls()
        count = max(round(share * (settings.steps or settings.episodes or 0)), 1)
        return cls(steps=count) if settings.steps else cls(episodes=count)

    def step_in(self, record: Record) -> int | None:
        """The step at which a run came to the mark, if its log goes that far."""
        if len(record.curves["end_step"]) >= self.episodes:
            return int(record.curves["end_step"][int(self.episodes) - 1])
        return int(self.steps) if record.steps >= self.steps else None

    def episodes_in(self, record: Record) -> int:
        """How many had ended by the mark."""
        ended = int((record.curves["end_step"] <= self.steps).sum())
        return int(min(ended, self.episodes))
