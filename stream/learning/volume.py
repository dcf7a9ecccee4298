"""Transactions by day: each merchant's, as its fraud rate's denominator, and everyone's."""

import numpy as np
from numba import njit

from stream.models.late_labels import Delay
from stream.records.keyed_table import KeyedTable
from stream.settings import DAY

DAYS = 128
# `counts[day % DAYS]`, for the DAYS days up to `day`.
VOLUME = np.dtype([("day", "i8"), ("counts", "f4", DAYS)])
TOTALS = np.dtype([("transactions", "i8"), ("alerts", "i8"), ("predicted", "f8")])


class Volumes:
    def __init__(self) -> None:
        self.merchants = KeyedTable(VOLUME)
        self.days = KeyedTable(TOTALS)  # Keyed by the day's number.

    def add(self, scored: np.ndarray) -> None:
        merchants = self.merchants.place_all(scored["merchant"])
        days = self.days.place_all((scored["time"] // DAY).astype(np.uint64))
        _count(scored, merchants, self.merchants.rows, days, self.days.rows)

    def expire(self, now: float) -> None:
        if (idle := self.merchants.used["day"] <= now // DAY - DAYS).any():
            self.merchants.keep(~idle)

    def totals(self, now: float) -> np.ndarray:
        """By age in days."""
        found = self.days.find((now // DAY - np.arange(DAYS)).astype(np.uint64))
        totals = self.days.rows.take(found)
        totals[found < 0] = 0
        return totals


def maturity_by_day(delay: Delay, now: float) -> np.ndarray:
    """F, averaged over the transactions of today, yesterday and so on."""
    ages = now % DAY + DAY * (np.arange(DAYS)[:, None] - np.linspace(1 / 24, 23 / 24, 12))
    return delay.reported_by(ages.clip(0)).mean(axis=1)


@njit(cache=True, nogil=True)
def _count(
    scored: np.ndarray,
    merchants: np.ndarray,
    volumes: np.ndarray,
    days: np.ndarray,
    totals: np.ndarray,
) -> None:
    for i, row in enumerate(scored):
        day, volume, total = int(row["time"] // DAY), volumes[merchants[i]], totals[days[i]]
        for passed in range(max(volume["day"], day - DAYS) + 1, day + 1):
            volume["counts"][passed % DAYS] = 0
        volume["day"] = max(volume["day"], day)
        if day > volume["day"] - DAYS:
            volume["counts"][day % DAYS] += 1
        total["transactions"] += 1
        total["alerts"] += row["alert"]
        total["predicted"] += row["fraud_probability"]
