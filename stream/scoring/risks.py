"""What the learner has said of clients and entities, as a shard holds it."""

import numpy as np

from stream.records.keyed_table import KeyedTable, SavedTable
from stream.records.risk import RISK, Risk, Stamp
from stream.settings import DAY

_STALE_AFTER = 30 * DAY  # The learner repeats daily whatever still matters.


class Risks:
    """Row 0 has the key 0, and stands for everyone of whom nothing has been said."""

    def __init__(self, saved: SavedTable | None, stamp: Stamp) -> None:
        self.table = KeyedTable.restore(RISK, saved)
        self.table.insert(np.zeros(1, np.uint64))
        self.stamp = stamp
        self._newest = self.table.used_rows["as_of"].max()

    def of(self, salted_keys: np.ndarray) -> np.ndarray:
        """A copy of each one's row."""
        return self.table.rows.take(np.maximum(self.table.find(salted_keys), 0))

    def update(self, risk: Risk) -> None:
        if risk.stamp <= self.stamp:
            return
        self.stamp = risk.stamp
        indices = self.table.insert(risk.rows["key"])
        self.table.rows.put(indices, risk.rows)

        as_of = risk.rows["as_of"].max(initial=0)
        is_new_day = as_of // DAY > self._newest // DAY
        self._newest = max(as_of, self._newest)
        if is_new_day or self.table.size > risk.max_rows:
            self._drop_least_useful(risk.max_rows)

    def _drop_least_useful(self, max_rows: int) -> None:
        """The stale rows. In a full table, also those without a fraud, then the oldest frauds."""
        rows = self.table.used_rows
        fresh = rows["as_of"] >= self._newest - _STALE_AFTER
        priority = np.where(np.isnan(rows["last"]), rows["volume"], rows["last"])
        fresh[0], priority[0] = True, np.inf
        if not fresh.all() or self.table.size > max_rows:
            self.table.make_room(fresh, priority, max_rows)
