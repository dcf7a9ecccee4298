"""How well the scores have done, as far as labels can tell yet."""

from dataclasses import dataclass

import numpy as np

from stream.events.messages import BLOCKED, FRAUD
from stream.events.money import comparable
from stream.learning.volume import DAYS, Volumes, maturity_by_day
from stream.models.late_labels import Delay
from stream.settings import DAY

_DAYS_BEYOND_MEDIAN_DELAY = 30


@dataclass(frozen=True)
class Quality:
    """A ratio is NaN until there is something to divide by."""

    precision: float
    recall: float
    calibration: float  # Frauds predicted over frauds confirmed.
    value_prevented: float
    value_lost: float


def quality(cases: np.ndarray, volumes: Volumes, delay: Delay, now: float, unit: float) -> Quality:
    """Over the recent days. Blocked transactions are left out, since their outcome is unknown."""
    days = min(_DAYS_BEYOND_MEDIAN_DELAY + int(delay.quantile(0.5) // DAY), DAYS)
    is_recent = cases["time"] // DAY > now // DAY - days
    frauds = cases.compress(is_recent & (cases["outcome"] == FRAUD))
    if not frauds.size:
        return Quality(np.nan, np.nan, np.nan, value_prevented=0.0, value_lost=0.0)

    # A day's alerts and predictions count only by the share of its labels that can have come.
    totals = volumes.totals(now, without=cases.compress(cases["outcome"] == BLOCKED))[:days]
    maturity = maturity_by_day(delay, now)[:days]
    alerts = float(totals["alerts"] @ maturity)
    predicted_frauds = float(totals["predicted"] @ maturity)

    is_caught = frauds["alert"]
    values = np.where(comparable(frauds["unit"], unit), frauds["value"].clip(0), 0)
    return Quality(
        precision=min(is_caught.sum() / alerts, 1.0) if alerts else np.nan,
        recall=is_caught.mean(),
        calibration=predicted_frauds / frauds.size,
        value_prevented=values[is_caught].sum(),
        value_lost=values[~is_caught].sum(),
    )
