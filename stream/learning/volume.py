"""Transactions by day: an entity's, as its fraud rate's denominator, and everyone's."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from stream.models.late_labels import Delay
from stream.records.keyed_table import KeyedTable
from stream.records.rows import Column, RowType
from stream.records.schema import Entity, Schema
from stream.records.text import Text
from stream.settings import DAY

DAYS = 128
# A ring of the DAYS days up to `newest_day`, with each day's count at `day % DAYS`.
VOLUME = RowType(Column("newest_day", "i8"), Column("counts", f"{DAYS}f4"))
TOTALS = RowType(Column("transactions", "i8"), Column("alerts", "i8"), Column("predicted", "f8"))


class Volumes:
    def __init__(self, entities: Sequence[Entity]) -> None:
        self.by_entity = {
            entity: KeyedTable(VOLUME) for entity in entities if entity.has_fraud_rate
        }
        self._days = KeyedTable(TOTALS)  # Keyed by the day's number.

    def add(self, scored: np.ndarray, text: Text, schema: Schema) -> None:
        days = (scored["time"] // DAY).astype(np.int64)
        indices = self._days.insert(days.view(np.uint64))
        _add_to_totals(scored, indices, self._days.rows)
        for entity, table in self.by_entity.items():
            indices = table.insert(schema.keys_in(text, entity.field))
            _add_to_volumes(days, indices, table.rows)

    def expire(self, now: float) -> None:
        for table in self.by_entity.values():
            is_idle = table.used_rows["newest_day"] <= now // DAY - DAYS
            if is_idle.any():
                table.retain(~is_idle)

    def totals(self, now: float) -> np.ndarray:
        """By age in days."""
        indices = self._days.find((now // DAY - np.arange(DAYS)).astype(np.uint64))
        totals = self._days.rows.take(indices)
        totals[indices < 0] = 0
        return totals


def maturity_by_day(delay: Delay, now: float) -> np.ndarray:
    """F, averaged over the transactions of today, yesterday and so on."""
    days_ago = np.arange(DAYS)[:, None]
    times_of_day = np.linspace(1 / 24, 23 / 24, 12)
    ages = now % DAY + DAY * (days_ago - times_of_day)
    return delay.reported_by(ages.clip(0)).mean(axis=1)


@njit(cache=True, nogil=True)
def _add_to_totals(scored: np.ndarray, indices: np.ndarray, totals: np.ndarray) -> None:
    for i, row in enumerate(scored):
        total = totals[indices[i]]
        total["transactions"] += 1
        total["alerts"] += row["alert"]
        total["predicted"] += row["fraud_probability"]


@njit(cache=True, nogil=True)
def _add_to_volumes(days: np.ndarray, indices: np.ndarray, volumes: np.ndarray) -> None:
    for i, day in enumerate(days):
        volume = volumes[indices[i]]
        for new_day in range(max(volume["newest_day"], day - DAYS) + 1, day + 1):
            volume["counts"][new_day % DAYS] = 0
        volume["newest_day"] = max(volume["newest_day"], day)
        if day > volume["newest_day"] - DAYS:
            volume["counts"][day % DAYS] += 1
