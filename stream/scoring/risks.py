"""What the learner has said of clients and entities, as a shard holds it."""

import numpy as np

from stream.records.keyed_table import KeyedTable, SavedTable
from stream.records.risk import RISK, Risk, Stamp
from stream.settings import DAY

_STALE_AFTER = 30 * DAY  # The learner repeats daily whatever still matters.


class Risks:
    """Row 0 has the key 0, and stands for everyone of whom nothing has been said. Its
    `as_of` is the learner's clock."""

    def __init__(self, saved: SavedTable | None, stamp: Stamp) -> None:
        self.table = KeyedTable.restore(RISK, saved)
        self.table.insert(np.zeros(1, np.uint64))
        self.stamp = stamp

    def of(self, salted_keys: np.ndarray) -> np.ndarray:
        """A copy of each one's row."""
        return self.table.rows.take(np.maximum(self.table.find(salted_keys), 0))

    def update(self, risk: Risk) -> None:
        if risk.stamp <= self.stamp:
            return
        self.stamp = risk.stamp
        if not risk.rows.size:
            return
        indices = self.table.insert(risk.rows["key"])
        self.table.rows.put(indices, risk.rows)

        everyone, latest = self.table.rows[0], risk.rows[-1]
        is_new_day = latest["as_of"] // DAY != everyone["as_of"] // DAY
        everyone["as_of"], everyone["overall_rate"] = latest["as_of"], latest["overall_rate"]
        if is_new_day or self.table.size > risk.max_rows:
            self._drop_least_useful(risk.max_rows)

    def _drop_least_useful(self, max_rows: int) -> None:
        """The stale rows. In a full table, also those without a fraud, then the oldest frauds."""
        rows = self.table.used_rows
        fresh = rows["as_of"] >= rows["as_of"][0] - _STALE_AFTER
        priority = np.where(np.isnan(rows["last"]), rows["volume"], rows["last"])
        priority[0] = np.inf
        if not fresh.all() or self.table.size > max_rows:
            self.table.make_room(fresh, priority, max_rows)
