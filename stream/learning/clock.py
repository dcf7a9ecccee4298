"""Event time, as told by several inputs that move at different speeds."""

from collections.abc import Collection, Hashable

import numpy as np

_MAX_VOTES = 101
_MIN_VOTES = 5
_VOTE_LIFETIME = 3_600.0  # Seconds of wall time.
_IDLE_AFTER = 2.0  # Seconds of silence, after which an input with no backlog holds nothing back.


class _Input:
    """Its time is the median of its latest timestamps, so that a stray one moves nothing."""

    def __init__(self) -> None:
        self.votes = np.zeros(0)
        self._heard_at = np.zeros(0)

    def add(self, times: np.ndarray, wall_time: float) -> None:
        """Old votes lapse, or an input with a few records a week would run months behind."""
        votes = np.append(self.votes, times)
        heard_at = np.append(self._heard_at, np.full(times.size, wall_time))
        fresh = np.count_nonzero(heard_at > wall_time - _VOTE_LIFETIME)
        kept = np.clip(fresh, _MIN_VOTES, _MAX_VOTES)
        self.votes = votes[-kept:]
        self._heard_at = heard_at[-kept:]

    @property
    def time(self) -> float:
        """0 if it is unknown."""
        return float(np.quantile(self.votes, 0.5, method="lower")) if self.votes.size else 0.0

    def is_busy(self, wall_time: float) -> bool:
        return bool(self.votes.size) and wall_time - self._heard_at[-1] < _IDLE_AFTER


class Clock:
    """Transactions drive the clock. Labels can only hold it back."""

    def __init__(self) -> None:
        self._transactions: dict[Hashable, _Input] = {}
        self._labels: dict[Hashable, _Input] = {}

    def add_transactions(self, source: Hashable, times: np.ndarray, wall_time: float) -> None:
        self._transactions.setdefault(source, _Input()).add(times, wall_time)

    def add_labels(self, source: Hashable, times: np.ndarray, wall_time: float) -> None:
        self._labels.setdefault(source, _Input()).add(times, wall_time)

    def now(self, behind: Collection[Hashable], wall_time: float) -> float:
        """The time of the slowest input that is behind or busy, or else of the furthest.

        It is 0 while that is unknown.
        """
        inputs = self._transactions | self._labels
        times = [self._furthest()]
        times += [inputs[source].time if source in inputs else 0.0 for source in behind]
        times += [each.time for each in self._transactions.values() if each.is_busy(wall_time)]
        return min(times)

    def _furthest(self) -> float:
        """An input with only a few votes counts only if no input has more."""
        inputs = list(self._transactions.values())
        trusted = [each for each in inputs if each.votes.size >= _MIN_VOTES]
        return max((each.time for each in trusted or inputs), default=0.0)
