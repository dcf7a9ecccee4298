"""The scored transactions whose outcome is known, as a few narrow arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from stream.events.money import unit_of
from stream.offline.metrics import Confusion, Profit, stakes
from stream.settings import Settings

KNOWN = pl.col("fraud").is_not_null()

# Three significant digits, so that the best of them can be typed as a setting.
_THRESHOLDS = np.array([n / 10**power for power in range(3, 10) for n in range(100, 1_000)])


class Currency(NamedTuple):
    unit: float
    code: str | None
    rows: int


class Sweep(NamedTuple):
    """What alerting above each threshold would give."""

    thresholds: np.ndarray
    caught: np.ndarray
    false_alerts: np.ndarray
    net_profit: np.ndarray


@dataclass(frozen=True)
class Outcomes:
    """In order of time. `value` is 0 outside the one currency that is counted."""

    time: np.ndarray
    fraud: np.ndarray
    probability: np.ndarray
    alert: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, scored: pl.LazyFrame, unit: float) -> "Outcomes":
        columns = scored.filter(KNOWN).select(
            pl.col("timestamp").dt.epoch("us") / 1e6,
            "fraud",
            "fraud_probability",
            "alert",
            pl.when(pl.col("unit") == unit).then("value").otherwise(0.0),
        )
        return cls(*(column.to_numpy() for column in columns.collect(engine="streaming")))

    def between(self, start: float, end: float = np.inf) -> "Outcomes":
        rows = slice(*np.searchsorted(self.time, [start, end]))
        return Outcomes(*(column[rows] for column in vars(self).values()))

    def confusion(self) -> Confusion:
        return Confusion.of(self.fraud, self.alert)

    def profit(self, settings: Settings) -> Profit:
        return Profit.of(self.fraud, self.alert, self.value, settings.margin, settings.loss)

    def sweep(self, settings: Settings) -> Sweep:
        thresholds = np.union1d(_THRESHOLDS, [0, settings.threshold, 1])
        lowest_approving = np.searchsorted(thresholds, self.probability)

        def approved(weights: np.ndarray) -> np.ndarray:
            return np.bincount(lowest_approving, weights, thresholds.size).cumsum()

        frauds, genuine = approved(self.fraud), approved(~self.fraud)
        earnings = stakes(self.fraud, self.value, settings.margin, settings.loss)
        earnings[self.fraud] *= -1
        return Sweep(thresholds, frauds[-1] - frauds, genuine[-1] - genuine, approved(earnings))


def currencies(scored: pl.LazyFrame, settings: Settings) -> list[Currency]:
    """First the one to count money in: the configured one if it occurs, or else the commonest."""
    base = settings.currency.upper() if settings.currency else None
    base_unit = unit_of(base) if base else None
    units = scored.group_by("unit").agg(pl.first("currency"), pl.len()).collect(engine="streaming")
    found = [
        Currency(unit, base if unit == base_unit else code, rows)
        for unit, code, rows in units.iter_rows()
    ]
    return sorted(found, key=lambda c: (c.unit != base_unit, -c.rows, c.unit))
