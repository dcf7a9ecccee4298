"""Where each transaction falls in its client's history. Every family reads this.

Counts fade exponentially, so they need no list of past transactions. A late transaction adds its
faded weight, and moves no clock back.
"""

import numpy as np

from stream.features.family import kernel
from stream.records.prefetch import prefetch_ahead
from stream.records.rows import Column
from stream.settings import DAY

CLIENT_COLUMNS = (
    Column("first_seen", "f8"),
    Column("last_seen", "f8"),
    Column("transactions", "u4"),
)

VISIT = np.dtype(
    [
        ("client", "i8"),  # The index of the client's row.
        ("time", "f8"),
        ("earlier", "i8"),  # How many transactions the client had before this one.
        ("first_seen", "f8"),
        ("previous", "f8"),  # The time of the client's previous one. A day ago, for a new client.
        ("elapsed", "f8"),  # How far this one is after the client's newest,
        ("lateness", "f8"),  # or how far before it. One of the two is 0.
    ]
)


@kernel
def record_visits(
    transactions: np.ndarray,
    clients: np.ndarray,
    indices: np.ndarray,
    blank_client: np.ndarray,
    client_ttl: float,
) -> np.ndarray:
    """A visit for each transaction, whose client is in the row given by `indices`.

    A client who has been idle for `client_ttl` starts again from a blank row. If that row also
    serves an earlier transaction of the batch, which the families have yet to see, the visits stop
    short there.
    """
    visits = np.empty(indices.size, VISIT)
    for i, index in enumerate(indices):
        prefetch_ahead(clients, indices, i)
        client = clients[index]
        time = transactions[i]["time"]
        if client["transactions"] and time - client["last_seen"] > client_ttl:
            if index in indices[:i]:
                return visits[:i]
            clients[index] = blank_client[0]
        is_new = client["transactions"] == 0
        if is_new:
            client["first_seen"] = time
            client["last_seen"] = time

        visit = visits[i]
        visit["client"] = index
        visit["time"] = time
        visit["earlier"] = client["transactions"]
        visit["first_seen"] = min(time, client["first_seen"])
        visit["previous"] = time - DAY if is_new else min(client["last_seen"], time)
        visit["elapsed"] = max(time - client["last_seen"], 0.0)
        visit["lateness"] = max(client["last_seen"] - time, 0.0)

        client["first_seen"] = visit["first_seen"]
        client["last_seen"] = max(time, client["last_seen"])
        client["transactions"] += 1
    return visits


@kernel
def in_days(seconds: float) -> float:
    """At least a second's worth, since a feature of 0 reads as absent. NaN stays NaN."""
    return np.nan if np.isnan(seconds) else max(seconds / DAY, 1 / DAY)
