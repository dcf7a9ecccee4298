"""Event time, as told by several inputs that move at different speeds."""

from collections.abc import Collection, Hashable

import numpy as np

_VOTES = (
    101  # An input's time is the median of its latest, so that a stray timestamp moves nothing.
)
_IDLE = 2.0  # Seconds of silence, after which an input with no backlog holds nothing back.


class Clock:
    def __init__(self) -> None:
        self._latest: dict[Hashable, np.ndarray] = {}
        self._heard_at: dict[Hashable, float] = {}  # Only inputs of transactions.

    def hear(self, source: Hashable, times: np.ndarray, wall_time: float | None = None) -> None:
        """Give `wall_time` for transactions. Labels can hold the clock back, but never drive it."""
        self._latest[source] = np.append(self._latest.get(source, ()), times[-_VOTES:])[-_VOTES:]
        if wall_time is not None:
            self._heard_at[source] = wall_time

    def now(self, behind: Collection[Hashable], wall_time: float) -> float:
        """The slowest of the inputs that are behind or busy, or else the furthest. 0 if unknown."""
        times = {
            source: float(np.median(latest))
            for source, latest in self._latest.items()
            if latest.size
        }
        furthest = max((times.get(source, 0.0) for source in self._heard_at), default=0.0)
        busy = [source for source, at in self._heard_at.items() if wall_time - at < _IDLE]
        return min([furthest, *(times.get(source, 0.0) for source in (*behind, *busy))])
