"""A run of archived rows, as four files that only grow.

The newest segment is in memory, and its new rows are appended to its files at each flush. A full
one is sealed with a sorted index, and from then on only mapped.
"""

import os
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from stream.errors import FormatError
from stream.records.keyed_table import KeyedTable
from stream.records.scored import SCORED, Scored

SEGMENT_ROWS = 2**20


class Extent(msgspec.Struct, array_like=True):
    """A segment's line in the manifest."""

    start: int
    names: tuple[str, ...]
    count: int = 0
    text_bytes: int = 0
    newest: float = 0.0
    sealed: bool = False


class Segment:
    """Read from its files."""

    def __init__(self, directory: Path, extent: Extent) -> None:
        self.directory, self.extent = directory, extent

    def path(self, part: str) -> Path:
        return self.directory / f"{self.extent.start:013}.{part}"

    def layout(self) -> dict[str, tuple[np.dtype, int]]:
        """Each file's item, and how many of them count."""
        extent = self.extent
        return {
            "rows": (SCORED, extent.count),
            "features": (np.dtype(("f4", len(extent.names))), extent.count),
            "ends": (np.dtype("i8"), extent.count),
            "text": (np.dtype("u1"), extent.text_bytes),
        }

    def part(self, name: str) -> np.ndarray:
        """Mapped anew each time, so that what was read does not stay in this process's memory."""
        return _map(self.path(name), *self.layout()[name])

    def find(self, keys: np.ndarray) -> np.ndarray:
        if self.extent.sealed:
            index, order = _index(self)
        else:
            index, order = _sorted(self.part("rows")["transaction"])
        at = np.searchsorted(index, keys).clip(max=index.size - 1)
        return np.where(index[at] == keys, order[at].astype(np.int64), -1)


class GrowingSegment(Segment):
    def __init__(self, directory: Path, extent: Extent) -> None:
        super().__init__(directory, extent)
        self._parts, self._flushed = {}, {}
        for name, (item, count) in self.layout().items():
            self._parts[name] = np.empty(max(SEGMENT_ROWS, count), item)
            self._parts[name][:count] = _map(self.path(name), item, count) if count else 0
            self._flushed[name] = count
        self._first_rows = KeyedTable(np.dtype("i4"), SEGMENT_ROWS)
        self._note(self.part("rows")["transaction"], 0)

    def part(self, name: str) -> np.ndarray:
        count = self.extent.text_bytes if name == "text" else self.extent.count
        return self._parts[name][:count]

    def find(self, keys: np.ndarray) -> np.ndarray:
        found = self._first_rows.find(keys)
        return np.where(found >= 0, self._first_rows.rows[found], -1)

    def can_take(self, scored: Scored) -> bool:
        return scored.names == self.extent.names and self.extent.count + len(scored) <= SEGMENT_ROWS

    def append(self, scored: Scored) -> None:
        extent, parts = self.extent, self._parts
        rows = slice(extent.count, extent.count + len(scored))
        text = slice(extent.text_bytes, extent.text_bytes + scored.text.buffer.size)
        if text.stop > parts["text"].size:
            parts["text"] = np.concatenate([self.part("text"), np.empty(text.stop, np.uint8)])
        parts["rows"][rows].view(np.uint8)[:] = scored.rows.view(np.uint8)
        parts["features"][rows], parts["text"][text] = scored.features.T, scored.text.buffer
        parts["ends"][rows] = scored.text.bounds[1:] + np.int64(text.start)
        self._note(scored.rows["transaction"], rows.start)
        extent.count, extent.text_bytes = rows.stop, text.stop
        extent.newest = max(extent.newest, float(scored.rows["time"].max()))

    def flush(self) -> None:
        for name, flushed in self._flushed.items():
            if len(part := self.part(name)) > flushed:
                _write(self.path(name), part[:flushed].nbytes, part[flushed:])
                self._flushed[name] = len(part)

    def seal(self) -> Segment:
        self.flush()
        index, order = _sorted(self.part("rows")["transaction"])
        _write(self.path("index"), 0, index, order)
        self.extent.sealed = True
        return Segment(self.directory, self.extent)

    def _note(self, keys: np.ndarray, start: int) -> None:
        """Of rows with one id, the first is the one that labels join."""
        known, places = self._first_rows.size, self._first_rows.place(keys)
        new = np.flatnonzero(places >= known)[::-1]
        self._first_rows.rows[places[new]] = start + new


def _sorted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(keys, kind="stable")
    return keys[order], order.astype(np.int32)


@lru_cache(200)  # Each holds two file descriptors.
def _index(segment: Segment) -> tuple[np.ndarray, np.ndarray]:
    path, count = segment.path("index"), segment.extent.count
    return _map(path, np.dtype("u8"), count), _map(path, np.dtype("i4"), count, 8 * count)


def _map(path: Path, item: np.dtype, count: int, offset: int = 0) -> np.ndarray:
    try:
        return np.asarray(np.memmap(path, item, "r", offset, count))
    except (FileNotFoundError, ValueError):
        raise FormatError(
            f"{path} is missing or cut short; delete the data directory to have it rebuilt"
        ) from None


def _write(path: Path, offset: int, *arrays: np.ndarray) -> None:
    with path.open("ab") as file:
        file.truncate(offset)
        for array in arrays:
            file.write(array.ravel().view(np.uint8).data)
        file.flush()
        os.fsync(file.fileno())
