"""The scored transactions whose outcome is known, as a few narrow arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from stream.events.money import unit_of
from stream.offline.measures import Confusion, Profit, profit_if_approved
from stream.settings import Settings

HAS_OUTCOME = pl.col("fraud").is_not_null()

# Three significant digits, so that the best of them can be typed as a setting.
_THRESHOLDS = np.array([n / 10**power for power in range(3, 10) for n in range(100, 1_000)])


class CurrencyCount(NamedTuple):
    unit: float  # As in `AmountConverter`: values are comparable where their units are equal.
    code: str | None
    rows: int


class ThresholdSweep(NamedTuple):
    """What alerting above each threshold would give."""

    thresholds: np.ndarray
    caught: np.ndarray
    false_alerts: np.ndarray
    net_profit: np.ndarray


@dataclass(frozen=True)
class Outcomes:
    """The rows are in order of time. `value` is 0 outside the currency that money is counted in."""

    time: np.ndarray
    fraud: np.ndarray
    probability: np.ndarray
    alert: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, scored: pl.LazyFrame, unit: float) -> "Outcomes":
        known = scored.filter(HAS_OUTCOME).select(
            time=pl.col("timestamp").dt.epoch("us") / 1e6,
            fraud="fraud",
            probability="fraud_probability",
            alert="alert",
            value=pl.when(pl.col("unit") == unit).then("value").otherwise(0.0),
        )
        columns = known.collect(engine="streaming")
        return cls(**{column.name: column.to_numpy() for column in columns})

    def __getitem__(self, rows: slice | np.ndarray) -> "Outcomes":
        return Outcomes(**{name: column[rows] for name, column in vars(self).items()})

    def between(self, start: float, end: float = np.inf) -> "Outcomes":
        first, last = np.searchsorted(self.time, [start, end])
        return self[first:last]

    def confusion(self) -> Confusion:
        return Confusion.of(self.fraud, self.alert)

    def profit(self, settings: Settings) -> Profit:
        return Profit.of(self.fraud, self.alert, self.value, settings.margin, settings.loss)

    def sweep_thresholds(self, settings: Settings) -> ThresholdSweep:
        thresholds = np.union1d(_THRESHOLDS, [0, settings.threshold, 1])
        # For each row, the index of the lowest threshold at which it is approved.
        lowest_approving = np.searchsorted(thresholds, self.probability)

        def approved(weights: np.ndarray) -> np.ndarray:
            """The sum of `weights` over the rows that each threshold approves."""
            return np.bincount(lowest_approving, weights, thresholds.size).cumsum()

        frauds_approved = approved(self.fraud)
        genuine_approved = approved(~self.fraud)
        profits = profit_if_approved(self.fraud, self.value, settings.margin, settings.loss)
        return ThresholdSweep(  # The last threshold is 1, which approves every row.
            thresholds=thresholds,
            caught=frauds_approved[-1] - frauds_approved,
            false_alerts=genuine_approved[-1] - genuine_approved,
            net_profit=approved(profits),
        )


def count_currencies(scored: pl.LazyFrame, settings: Settings) -> list[CurrencyCount]:
    """Money is counted in the first: the configured one if it occurs, or else the commonest."""
    base = settings.currency.upper() if settings.currency else None
    base_unit = unit_of(base) if base else None
    units = scored.group_by("unit").agg(pl.first("currency"), pl.len()).collect(engine="streaming")
    counts = [
        CurrencyCount(unit, base if unit == base_unit else code, rows)
        for unit, code, rows in units.iter_rows()
    ]
    return sorted(counts, key=lambda count: (count.unit != base_unit, -count.rows, count.unit))
