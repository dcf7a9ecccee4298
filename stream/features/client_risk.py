"""This client's confirmed frauds, as the learner has reported them."""

from typing import Any

import numpy as np

from stream.features.family import TREES_AND_MIXED, Context, Family, Feature, fade, kernel
from stream.features.visits import in_days
from stream.records.schema import CLIENT

NO_FRAUD = "no confirmed fraud for this client"

FEATURES = (
    Feature(
        "client_frauds",
        "this client's confirmed frauds weigh {:.2f}, older ones counting less",
        NO_FRAUD,
        only_raises_risk=True,
    ),
    Feature(
        "client_recent_frauds",
        "this client's latest confirmed frauds weigh {:.2f}",
        NO_FRAUD,
        TREES_AND_MIXED,
        only_raises_risk=True,
    ),
    Feature(
        "client_odd_frauds",
        "this client's latest confirmed frauds of unusual amounts weigh {:.2f}",
        "no confirmed fraud of an unusual amount for this client",
        only_raises_risk=True,
    ),
    Feature(
        "client_rate",
        "{:.1%} of this client's transactions were confirmed frauds",
        NO_FRAUD,
        TREES_AND_MIXED,
        only_raises_risk=True,
    ),
    Feature("client_last_fraud", "this client's last confirmed fraud was {span} ago", NO_FRAUD),
    Feature("client_first_fraud", "this client's current run of frauds began {span} ago", NO_FRAUD),
)


def compute(context: Context, features: np.ndarray) -> None:
    config = context.config
    _observe(
        context.visits,
        context.risks[CLIENT],
        context.features["long_count"],
        config.short_window,
        config.long_window,
        features,
    )


@kernel
def faded_frauds(count: float, risk: Any, time: float, window: float) -> float:
    """One of a risk row's counts, brought from its last fraud up to `time`."""
    return count * fade(max(time - risk["last"], 0.0), window) if count else 0.0


@kernel
def matured_past(visit: Any, risk: Any, long_window: float) -> tuple[float, float]:
    """The faded weight of the part of a client's past that labels have had time to reach, in long
    windows, and that part's share of the whole."""
    before_first_seen = fade(visit["time"] - visit["first_seen"], long_window)
    old_enough = np.float64(fade(risk["delay"], long_window))
    weight = max(old_enough - before_first_seen, 0.0)
    return weight, weight / (1 - before_first_seen) if weight else 0.0


@kernel
def _observe(
    visits: np.ndarray,
    risks: np.ndarray,
    long_counts: np.ndarray,
    short_window: float,
    long_window: float,
    features: np.ndarray,
) -> None:
    for visit, risk, long_count, row in zip(visits, risks, long_counts, features):
        time = visit["time"]
        row["client_frauds"] = faded_frauds(risk["frauds"], risk, time, long_window)
        row["client_recent_frauds"] = faded_frauds(risk["recent_frauds"], risk, time, short_window)
        ordinary_frauds = faded_frauds(risk["recent_ordinary"], risk, time, short_window)
        row["client_odd_frauds"] = row["client_recent_frauds"] - ordinary_frauds
        row["client_last_fraud"] = in_days(time - risk["last"])
        row["client_first_fraud"] = in_days(time - risk["first"])

        row["client_rate"] = 0
        if row["client_frauds"]:
            _, matured_share = matured_past(visit, risk, long_window)
            transactions = max(long_count * matured_share, row["client_frauds"])
            row["client_rate"] = row["client_frauds"] / (transactions + 2)


FAMILY = Family(FEATURES, compute)
