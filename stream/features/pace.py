"""How often this client has been paying."""

import numpy as np

from stream.features.family import TREES_AND_MIXED, Context, Family, Feature, fade, kernel
from stream.features.visits import in_days
from stream.records.rows import Column
from stream.settings import DAY, HOUR, MINUTE

FEATURES = (
    Feature(
        "gap", "{span} after this client's previous transaction", "this client's first transaction"
    ),
    Feature(
        "minutes_count",
        "about {:.1f} other transactions by this client within minutes",
        "no other transaction by this client within minutes",
        TREES_AND_MIXED,
        only_raises_risk=True,
    ),
    Feature(
        "hour_count",
        "about {:.1f} other transactions by this client in the past hour",
        "no other transaction by this client in the past hour",
        TREES_AND_MIXED,
        only_raises_risk=True,
    ),
    Feature(
        "day_count",
        "about {:.1f} other transactions by this client in the past day",
        "no other transaction by this client in the past day",
        TREES_AND_MIXED,
    ),
    Feature(
        "long_count",
        "about {:.0f} earlier transactions by this client in recent weeks",
        "no earlier transaction by this client in recent weeks",
        TREES_AND_MIXED,
    ),
    Feature(
        "bursts",
        "about {:.1f} quick repeat charges by this client in recent weeks",
        "no quick repeat charges by this client in recent weeks",
        TREES_AND_MIXED,
    ),
)

CLIENT_COLUMNS = (
    Column("minutes_count", "f4"),
    Column("hour_count", "f4"),
    Column("day_count", "f4"),
    Column("long_count", "f4"),
    Column("bursts", "f4"),
)


def compute(context: Context, features: np.ndarray) -> None:
    _observe(context.visits, context.clients, context.config.long_window, features)


@kernel
def _observe(
    visits: np.ndarray, clients: np.ndarray, long_window: float, features: np.ndarray
) -> None:
    for visit, row in zip(visits, features):
        client = clients[visit["client"]]
        elapsed, lateness = visit["elapsed"], visit["lateness"]

        # Bring the counts up to the client's newest transaction.
        long_fade = fade(elapsed, long_window)
        client["minutes_count"] *= fade(elapsed, 5 * MINUTE)
        client["hour_count"] *= fade(elapsed, HOUR)
        client["day_count"] *= fade(elapsed, DAY)
        client["long_count"] *= long_fade
        client["bursts"] *= long_fade

        # These weights are 1, unless the transaction is late. It is then judged by its distance
        # from the newest, as if it had come that long after it.
        minutes_weight = fade(lateness, 5 * MINUTE)
        hour_weight = fade(lateness, HOUR)
        day_weight = fade(lateness, DAY)
        long_weight = fade(lateness, long_window)

        row["gap"] = in_days(elapsed + lateness) if visit["earlier"] else np.nan
        row["minutes_count"] = client["minutes_count"] * minutes_weight
        row["hour_count"] = client["hour_count"] * hour_weight
        row["day_count"] = client["day_count"] * day_weight
        row["long_count"] = client["long_count"] * long_weight
        client["bursts"] += long_weight * min(row["hour_count"], 1)
        row["bursts"] = client["bursts"] * long_weight

        client["minutes_count"] += minutes_weight
        client["hour_count"] += hour_weight
        client["day_count"] += day_weight
        client["long_count"] += long_weight


FAMILY = Family(FEATURES, compute, CLIENT_COLUMNS)
