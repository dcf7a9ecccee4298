"""Exact small counts over sliding windows, from the latest times.

A count includes the transaction itself, and covers (t − window, t] in whole seconds.
"""

from typing import Any

import numpy as np
from numba import njit

KEPT = 16  # Times, and distinct ids.
WINDOWS = {"10m": 600, "1h": 3_600, "24h": 86_400}
WINDOW_WORDS = {"10m": "10 minutes", "1h": "1 hour", "24h": "24 hours"}
SHORT, MEDIUM, LONG = WINDOWS.values()

signed: Any = np.int64  # Stored times are unsigned, and their differences must not wrap.
inlined = njit(cache=True, inline="always", error_model="numpy")


@inlined
def count_times(times: np.ndarray, second: int) -> tuple[int, int, int]:
    """For each window, this transaction and those of `times` that fall in it."""
    short = medium = long = 1
    for position in range(KEPT):
        age = second - signed(times[position])
        short += (age >= 0) & (age < SHORT)
        medium += (age >= 0) & (age < MEDIUM)
        long += (age >= 0) & (age < LONG)
    return short, medium, long


@inlined
def insert_time(times: np.ndarray, second: int) -> int:
    """Keep `times` newest first. Returns where it went, or `KEPT` if it is older than them all."""
    position = 0
    while position < KEPT and times[position] > second:
        position += 1
    for later in range(KEPT - 1, position, -1):
        times[later] = times[later - 1]
    if position < KEPT:
        times[position] = second
    return position
