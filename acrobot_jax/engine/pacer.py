"""When to write checkpoints."""

import time
from collections.abc import Callable

ASSUMED_BYTES_A_SECOND, ASSUMED_FILES_A_SECOND = 500e6, 2000  # until a write has been timed
SHARE, LARGEST_SHARE = 0.02, 0.04  # of the running time
SHORTEST_INTERVAL, STEADY_INTERVAL, LONG_INTERVAL = 1.0, 60.0, 600.0  # seconds


class Pacer:
    """Spaces checkpoints by their measured cost, and further as a sweep gets older."""

    def __init__(
        self, size: int, files: int = 1, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._began = self._last = clock()
        self._cost = size / ASSUMED_BYTES_A_SECOND + files / ASSUMED_FILES_A_SECOND
        self._writing = False

    def due(self) -> bool:
        by_age = min(max((self._last - self._began) / 4, SHORTEST_INTERVAL), STEADY_INTERVAL)
        by_cost = min(self._cost / SHARE, max(LONG_INTERVAL, self._cost / LARGEST_SHARE))
        return not self._writing and self._clock() - self._last >= max(by_cost, by_age)

    def begin(self) -> None:
        self._writing, self._last = True, self._clock()

    def end(self) -> None:
        self._cost, self._last = self._clock() - self._last, self._clock()
        self._writing = False
