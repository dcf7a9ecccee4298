"""How often this client has been paying."""

import math
from typing import Any

import numpy as np

from stream.features.facts import Facts, span
from stream.features.family import (
    DAYS,
    NO_MODEL,
    TREES_AND_MIXED,
    Context,
    Family,
    Feature,
    ReasonWriter,
    fade,
    kernel,
)
from stream.features.visits import in_days
from stream.features.windows import KEPT, WINDOW_WORDS, count_times, insert_time
from stream.records.rows import Column
from stream.records.sightings import LAST_SECOND
from stream.settings import DAY, HOUR, MINUTE


def payments_within(*windows: str) -> ReasonWriter:
    return lambda facts: facts.busiest("client", "payments", windows)


def gap_reason(facts: Facts) -> str | None:
    if math.isnan(facts["gap"]):
        return "no earlier payment by this client is known"
    if facts["lateness"] > 0:
        return None
    if facts["gap"] * DAY < 1.5:
        return "within 2 seconds of this client's previous payment"
    return f"{span(facts['gap'])} after this client's previous payment"


FEATURES = (
    Feature("gap", "The time since the client's previous payment.", gap_reason, unit=DAYS),
    Feature(
        "minutes_count",
        "The client's earlier payments, faded over five minutes.",
        payments_within("10m"),
        TREES_AND_MIXED,
        only_raises_risk=True,
    ),
    Feature(
        "hour_count",
        "The same, faded over an hour.",
        payments_within("10m", "1h"),
        TREES_AND_MIXED,
        only_raises_risk=True,
    ),
    Feature(
        "day_count",
        "The same, faded over a day.",
        payments_within("10m", "1h", "24h"),
        TREES_AND_MIXED,
    ),
    Feature("long_count", "The same, faded over `long_window`.", models=TREES_AND_MIXED),
    Feature(
        "bursts",
        "The client's payments that soon followed another, faded over `long_window`.",
        payments_within("10m", "1h"),
        TREES_AND_MIXED,
    ),
    Feature("lateness", "How far it is before the client's newest payment.", None, NO_MODEL, DAYS),
    *(
        Feature(
            f"client.payments_{window}",
            f"The client's payments in {words}.",
            payments_within(window),
            NO_MODEL,
        )
        for window, words in WINDOW_WORDS.items()
    ),
)

CLIENT_COLUMNS = (
    Column("minutes_count", "f4"),
    Column("hour_count", "f4"),
    Column("day_count", "f4"),
    Column("long_count", "f4"),
    Column("bursts", "f4"),
    Column("payment_times", f"{KEPT}u4"),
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

        row["lateness"] = lateness / DAY
        _count_exactly(client, min(int(visit["time"]), LAST_SECOND), row)


@kernel
def _count_exactly(client: Any, second: int, row: Any) -> None:
    """Beyond the times that are kept, the faded counts serve as estimates."""
    short, medium, long = count_times(client["payment_times"], second)
    insert_time(client["payment_times"], second)
    if short > KEPT:
        short = max(short, round(client["minutes_count"]))
    if medium > KEPT:
        medium = max(medium, short, round(client["hour_count"]))
    if long > KEPT:
        long = max(long, medium, round(client["day_count"]))
    row["client.payments_10m"] = short
    row["client.payments_1h"] = medium
    row["client.payments_24h"] = long


FAMILY = Family(FEATURES, compute, CLIENT_COLUMNS)
