"""Several partitions' transactions, interleaved by time while each partition keeps its order.

So a client whose transactions were spread over partitions is still scored in order, even from a
backlog, where one fetch reaches much further in one partition than in another.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from stream.records.transactions import Transactions


class Interleaver:
    def __init__(self) -> None:
        self._parts: list[Transactions] = []

    def add(self, batch: Transactions) -> None:
        if len(batch):
            self._parts.append(batch)

    def held(self, source: int) -> int:
        return sum(int(np.count_nonzero(part.rows["source"] == source)) for part in self._parts)

    def first_offset(self, source: int) -> int | None:
        offsets = [part.rows["offset"][part.rows["source"] == source] for part in self._parts]
        return next((int(found[0]) for found in offsets if found.size), None)

    def release(self, behind: Sequence[int] = ()) -> tuple[Transactions, np.ndarray] | None:
        """A batch, and in order those of its rows that no source in `behind` can precede."""
        if not self._parts:
            return None
        batch = self._parts[0] if len(self._parts) == 1 else Transactions.concatenate(self._parts)
        reached = np.full(max(int(batch.rows["source"].max()), *behind, 0) + 1, -np.inf)
        places = _running_maxima(batch.rows, reached)
        order = np.argsort(places, kind="stable")
        limit = min((reached[source] for source in behind), default=np.inf)
        held = np.flatnonzero(places > limit)
        self._parts = [batch.take(held)] if held.size else []
        return (batch, order[: order.size - held.size]) if held.size < order.size else None


@njit(cache=True, nogil=True)
def _running_maxima(rows: np.ndarray, reached: np.ndarray) -> np.ndarray:
    places = np.empty(rows.size)
    for i, row in enumerate(rows):
        places[i] = reached[row["source"]] = max(reached[row["source"]], row["time"])
    return places
