"""The text of many rows in one buffer, and the keys that stand for it in arrays."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numba import njit

MAX_TEXT_BYTES = 256

# A category is a float32 of at least this size, made from its text's hash. So one column can hold
# whatever an attribute turns out to be, and nothing needs a dictionary of the values seen.
CATEGORY_FLOOR = 2.0**97
LARGEST_NUMBER = 1e28


class Text(msgspec.Struct, array_like=True):
    """Rows of UTF-8 fields, each field ended by a zero byte."""

    buffer: np.ndarray
    bounds: np.ndarray  # Row i is buffer[bounds[i]:bounds[i + 1]].

    @classmethod
    def parse(cls, joined: str, rows: int, fields: int) -> tuple["Text", np.ndarray]:
        """The text and each field's key, which is 0 where the field is empty.

        Raises `ValueError` if a field is too long or holds a zero byte of its own.
        """
        buffer = np.frombuffer(bytearray(joined, "utf-8"), np.uint8)
        keys, bounds = np.empty((rows, fields), np.uint64), np.zeros(rows + 1, np.int32)
        if not _scan(buffer, keys, bounds):
            raise ValueError("a field is too long or holds a zero byte")
        return cls(buffer, bounds), keys

    @classmethod
    def concatenate(cls, parts: Sequence["Text"]) -> "Text":
        sizes = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        return cls(np.concatenate([part.buffer for part in parts]), sizes.cumsum(dtype=np.int32))

    def take(self, rows: np.ndarray) -> "Text":
        return Text(*_gather(self.buffer, self.bounds, rows))

    def column(self, field: int) -> bytes:
        """One field of every row, with zero bytes between."""
        return _column(self.buffer, self.bounds, field)[:-1].tobytes()

    def rows(self) -> list[list[str]]:
        fields = self.buffer.tobytes().decode().split("\0")[:-1]
        width = len(fields) // (self.bounds.size - 1)
        return [fields[at : at + width] for at in range(0, len(fields), width)]


def keys_of(texts: Sequence[str]) -> np.ndarray:
    """The 64-bit key of each id: the same on every machine and in every release."""
    return Text.parse("\0".join([*texts, ""]), len(texts), 1)[1].ravel()


@njit(cache=True)
def category_of(key: np.uint64) -> np.float32:
    if key == 0:
        return np.float32(np.nan)
    return np.uint32(np.uint64(0x7000_0000) + key % np.uint64(0x0F00_0000)).view(np.float32)


@njit(cache=True)
def _avalanche(key: np.uint64) -> np.uint64:
    """MurmurHash3's finaliser."""
    key = (key ^ (key >> np.uint64(33))) * np.uint64(0xFF51_AFD7_ED55_8CCD)
    key = (key ^ (key >> np.uint64(33))) * np.uint64(0xC4CE_B9FE_1A85_EC53)
    return key ^ (key >> np.uint64(33))


@njit(cache=True, nogil=True)
def _scan(buffer: np.ndarray, keys: np.ndarray, bounds: np.ndarray) -> bool:
    at = 0
    for row in range(keys.shape[0]):
        for field in range(keys.shape[1]):
            start, key = at, np.uint64(0xCBF2_9CE4_8422_2325)
            while at < buffer.size and buffer[at]:  # FNV-1a
                key = (key ^ np.uint64(buffer[at])) * np.uint64(0x100_0000_01B3)
                at += 1
            if at - start > MAX_TEXT_BYTES:
                return False
            keys[row, field] = _avalanche(key) if at > start else np.uint64(0)
            at += 1
        bounds[row + 1] = at
    return at == buffer.size


@njit(cache=True, nogil=True)
def _gather(buffer: np.ndarray, bounds: np.ndarray, rows: np.ndarray) -> tuple:
    taken_bounds = np.zeros(rows.size + 1, np.int32)
    for i, row in enumerate(rows):
        taken_bounds[i + 1] = taken_bounds[i] + bounds[row + 1] - bounds[row]
    taken = np.empty(taken_bounds[-1], np.uint8)
    for i, row in enumerate(rows):
        source, target = buffer[bounds[row] : bounds[row + 1]], taken[taken_bounds[i] :]
        for at in range(source.size):
            target[at] = source[at]
    return taken, taken_bounds


@njit(cache=True, nogil=True)
def _column(buffer: np.ndarray, bounds: np.ndarray, field: int) -> np.ndarray:
    column, size = np.empty(buffer.size, np.uint8), 0
    for at in bounds[:-1]:
        passed = 0
        while passed <= field:
            if passed == field:
                column[size] = buffer[at]
                size += 1
            passed += buffer[at] == 0
            at += 1
    return column[:size]
