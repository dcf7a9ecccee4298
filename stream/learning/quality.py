"""How well the scores have done, as far as labels can tell yet."""

from dataclasses import dataclass

import numpy as np

from stream.events.money import comparable
from stream.learning.volume import DAYS, Volumes, maturity_by_day
from stream.models.late_labels import Delay
from stream.settings import DAY

_SPAN = 30  # Days, beyond the median delay.


@dataclass(frozen=True)
class Quality:
    """A ratio is NaN until there is something to divide by."""

    precision: float
    recall: float
    calibration: float  # Frauds predicted over frauds confirmed.
    value_prevented: float
    value_lost: float


def quality(frauds: np.ndarray, volumes: Volumes, delay: Delay, now: float, unit: float) -> Quality:
    """Alerts and predictions count only by the share of their labels that can have come."""
    days = min(_SPAN + int(delay.quantile(0.5) // DAY), DAYS)
    totals, maturity = volumes.totals(now)[:days], maturity_by_day(delay, now)[:days]
    frauds = frauds.compress(frauds["time"] // DAY > now // DAY - days)
    caught, alerts = frauds["alert"], float(totals["alerts"] @ maturity)
    values = np.where(comparable(frauds["unit"], unit), frauds["value"].clip(0), 0)
    return Quality(
        precision=min(caught.sum() / alerts, 1.0) if alerts and frauds.size else np.nan,
        recall=caught.mean() if frauds.size else np.nan,
        calibration=totals["predicted"] @ maturity / frauds.size if frauds.size else np.nan,
        value_prevented=values[caught].sum(),
        value_lost=values[~caught].sum(),
    )
