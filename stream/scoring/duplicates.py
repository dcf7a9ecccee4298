"""Transactions that a shard has already seen."""

import msgspec
import numpy as np
from numba import njit

from stream.records.log import Arrivals

WINDOW = 2**17  # A shard remembers at least this many of its latest ids, and at most twice as many.
_SLOTS = 2 * WINDOW


class Repeats(msgspec.Struct, array_like=True):
    marks: dict[str, int] = {}  # The highest offset seen from each input partition.
    count: int = 0  # Of transactions admitted, ever.
    # Two hash sets. One fills while the other holds the previous WINDOW ids.
    ids: np.ndarray = msgspec.field(default_factory=lambda: np.zeros((2, _SLOTS), np.uint64))

    def admit(self, arrivals: Arrivals) -> tuple[np.ndarray, int]:
        """The rows that are new, and how many others were a producer's duplicates.

        The rest are rows that intake wrote again after a crash.
        """
        marks = np.array([self.marks.get(source, -1) for source in arrivals.sources], np.int64)
        rows, duplicates = _admit(arrivals.transactions.rows, marks, self.ids, self.count)
        self.marks.update(zip(arrivals.sources, marks.tolist(), strict=True))
        self.count += rows.size
        return rows, duplicates

    def copy(self) -> "Repeats":
        return Repeats(self.marks.copy(), self.count, self.ids.copy())


@njit(cache=True, inline="always")
def _slot_of(ids: np.ndarray, half: int, key: np.uint64) -> np.int64:
    slot = np.int64(key) & (_SLOTS - 1)
    while ids[half, slot] != 0 and ids[half, slot] != key:
        slot = (slot + 1) & (_SLOTS - 1)
    return slot


@njit(cache=True, nogil=True)
def _admit(transactions: np.ndarray, marks: np.ndarray, ids: np.ndarray, count: int) -> tuple:
    rows, admitted, duplicates = np.empty(transactions.size, np.int64), 0, 0
    for i, transaction in enumerate(transactions):
        if marks.size:
            if transaction["offset"] <= marks[transaction["source"]]:
                continue
            marks[transaction["source"]] = transaction["offset"]
        # With the client in the key, what is a duplicate does not depend on the shard count.
        key = transaction["transaction"] + np.uint64(3) * transaction["client"]
        half = (count + admitted) // WINDOW % 2
        slot = _slot_of(ids, half, key)
        if ids[half, slot] == key or ids[1 - half, _slot_of(ids, 1 - half, key)] == key:
            duplicates += 1
            continue
        ids[half, slot], rows[admitted] = key, i
        admitted += 1
        if (count + admitted) % WINDOW == 0:
            ids[1 - half] = 0
    return rows[:admitted], duplicates
