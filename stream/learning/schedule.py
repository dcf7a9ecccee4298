"""When a refit is due."""

import numpy as np

from stream.events.messages import FRAUD
from stream.settings import DAY

_LEAST_CHANGES = 10
_CHANGED_SHARE = 0.2
_SURPRISE_FRAUDS = 30


class Schedule:
    """When the frauds have changed by a fifth, when the interval has passed and any has changed, or
    after a day if the model has begun to miss them."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self.last = 0.0
        self.restart(np.zeros(0, [("fraud_probability", "f8")]))

    def restart(self, frauds: np.ndarray) -> None:
        """Count afresh from a refit that had these frauds."""
        self._enough = max(_CHANGED_SHARE * frauds.size, _LEAST_CHANGES)
        self._usual = frauds["fraud_probability"].mean() if frauds.size else 0.0
        self._changes = self._frauds = 0
        self._foreseen = 0.0  # The sum of the new frauds' scores.

    def note(self, changed: np.ndarray) -> None:
        new = changed["fraud_probability"][changed["outcome"] == FRAUD]
        self._changes += changed.size
        self._frauds += new.size
        self._foreseen += new.sum()

    def is_due(self, now: float) -> bool:
        surprised = (
            self._frauds >= _SURPRISE_FRAUDS and self._foreseen < self._usual * self._frauds / 2
        )
        wait = min(self._interval, DAY) if surprised else self._interval
        return self._changes >= (1 if now - self.last >= wait else self._enough)
