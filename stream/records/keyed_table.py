"""Fixed-size rows found by 64-bit key: a hash table in three arrays."""

import msgspec
import numpy as np
from numba import njit

_SMALLEST = 1_024


class SavedTable(msgspec.Struct, array_like=True):
    capacity: int
    keys: np.ndarray
    rows: np.ndarray


class KeyedTable:
    """Rows stay in order of insertion. A new row is all zeros."""

    size: int

    def __init__(self, dtype: np.dtype, capacity: int = _SMALLEST) -> None:
        self._rebuild(np.zeros(0, np.uint64), np.zeros(0, dtype), capacity)

    @classmethod
    def restore(cls, saved: SavedTable) -> "KeyedTable":
        table = cls(saved.rows.dtype)
        table._rebuild(saved.keys, saved.rows, saved.capacity)
        return table

    def save(self) -> SavedTable:
        rows = self.used.view(np.uint8).copy().view(self.rows.dtype)
        return SavedTable(self.capacity, self.keys[: self.size].copy(), rows)

    @property
    def capacity(self) -> int:
        return self.keys.size

    @property
    def used(self) -> np.ndarray:
        return self.rows[: self.size]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, or -1."""
        return _find(self._slots, self.keys, np.ascontiguousarray(keys))

    def place(self, keys: np.ndarray) -> np.ndarray:
        """Each key's row, added if it is new. Stops short at the first key that has no room."""
        rows, self.size = _place(self._slots, self.keys, self.size, np.ascontiguousarray(keys))
        return rows

    def place_all(self, keys: np.ndarray) -> np.ndarray:
        while (rows := self.place(keys)).size < keys.size:
            self._rebuild(self.keys, self.rows, 2 * self.capacity)
        return rows

    def keep(self, wanted: np.ndarray, most: int = 2**30) -> None:
        """Drop the other rows, and leave room for as many again, up to `most` in all."""
        rows = np.flatnonzero(wanted)
        capacity = min(max(2 * rows.size, _SMALLEST), most)
        self._rebuild(self.keys.take(rows), self.rows.take(rows), capacity)

    def _rebuild(self, keys: np.ndarray, rows: np.ndarray, capacity: int) -> None:
        self.keys, self.rows = np.zeros(capacity, np.uint64), np.zeros(capacity, rows.dtype)
        self._slots = np.full(1 << (capacity * 3 // 2).bit_length(), -1, np.int32)
        self.size = 0
        self.place(keys)
        self.used.view(np.uint8)[:] = rows.view(np.uint8)


@njit(cache=True, inline="always")
def _slot_of(slots: np.ndarray, keys: np.ndarray, key: np.uint64) -> np.int64:
    """Linear probing: where the key is, or the free slot where it belongs."""
    slot = np.int64(key) & (slots.size - 1)
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (slots.size - 1)
    return slot


@njit(cache=True, nogil=True)
def _find(slots: np.ndarray, keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    rows = np.empty(wanted.size, np.int64)
    for i, key in enumerate(wanted):
        rows[i] = slots[_slot_of(slots, keys, key)]
    return rows


@njit(cache=True, nogil=True)
def _place(slots: np.ndarray, keys: np.ndarray, size: int, wanted: np.ndarray) -> tuple:
    rows = np.empty(wanted.size, np.int64)
    for i, key in enumerate(wanted):
        slot = _slot_of(slots, keys, key)
        if slots[slot] < 0:
            if size == keys.size:
                return rows[:i], size
            slots[slot], keys[size] = size, key
            size += 1
        rows[i] = slots[slot]
    return rows, size
