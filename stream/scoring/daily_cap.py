"""Which scores become alerts when a team can handle only so many a day."""

import numpy as np
from numba import njit

from stream.settings import DAY

_DAYS, _BINS = 32, 256
_FORGETTING = 0.8  # A day

BUDGET = np.dtype(
    [
        ("days", "i8", _DAYS),
        ("spent", "i8", _DAYS),  # Alerts on each of those days.
        ("watched", "f8"),  # Days behind `losses`, faded alike.
        ("losses", "f8", _BINS),  # Past candidates, by expected loss.
    ]
)


@njit(cache=True, nogil=True)
def ration(
    scored: np.ndarray,
    losses: np.ndarray,
    budgets: np.ndarray,
    per_day: int,
    shard: int,
    shards: int,
) -> None:
    """Keep an alert only if the larger losses still to be expected today leave room for it.

    The shards' quotas add up to `per_day`, and take turns at the remainder.
    """
    budget = budgets[0]
    for i, row in enumerate(scored):
        if not row["alert"]:
            continue
        day = int(row["time"] // DAY)
        slot, day_left = day % _DAYS, day + 1 - row["time"] / DAY
        if budget["days"][slot] != day:
            budget["days"][slot], budget["spent"][slot] = day, 0
            budget["watched"] = budget["watched"] * _FORGETTING + 1
            budget["losses"][:] *= _FORGETTING
        size = min(max(int(6 * np.log2(max(losses[i], 1e-9))) + 60, 0), _BINS - 1)
        larger = budget["losses"][size + 1 :].sum() + budget["losses"][size] / 2
        to_come = larger / max(budget["watched"] - day_left, 1 / 24) * day_left
        room = (per_day + (shard + day) % shards) // shards - budget["spent"][slot]
        row["alert"] = to_come < room
        budget["spent"][slot] += row["alert"]
        budget["losses"][size] += 1
