"""A run of archived rows, as four files that only grow.

The newest segment is in memory, and its new rows are appended to its files at each flush. A full
one is sealed with a sorted index, and from then on only mapped.
"""

import os
import zlib
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from stream.learning.disk import damage_error, writing
from stream.models.inputs import positions
from stream.records.arrays import describe_dtype, parse_dtype
from stream.records.keyed_table import KeyedTable
from stream.records.rows import Column, RowType
from stream.records.schema import Schema
from stream.records.scored import SCORED, Scored
from stream.records.text import Text

SEGMENT_ROWS = 2**20
_MAX_TEXT_BYTES = 2**30  # `Text` has 32-bit bounds.
_FIRST_ROW = RowType(Column("row", "i4"), Column("has_more", "?"))
_ROWS_COPIED_TOGETHER = 2**16
_BYTES_READ_TOGETHER = 2**22


class Extent(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A segment's line in the manifest."""

    start: int  # The number of its first row.
    names: tuple[str, ...]  # Of its features.
    schema: Schema
    row_dtype: bytes = describe_dtype(SCORED.dtype)
    count: int = 0
    text_bytes: int = 0
    newest: float = 0.0
    sealed: bool = False
    # The first release stored none of the following. They are filled in when the learner opens it.
    checksums: dict[str, int] = {}  # The CRC-32 of as much of each file as counts.
    oldest: float = np.inf
    models: set[int] = set()  # The ids of those that scored its rows.

    def note(self, rows: np.ndarray) -> None:
        """Take account of these rows' times and models."""
        self.oldest = min(self.oldest, float(rows["time"].min()))
        self.newest = max(self.newest, float(rows["time"].max()))
        self.models.update(np.unique(rows["model"]).tolist())


class Segment:
    """Read from its files."""

    def __init__(self, directory: Path, extent: Extent) -> None:
        self.directory = directory
        self.extent = extent

    def path(self, part: str) -> Path:
        return self.directory / f"{self.extent.start:013}.{part}"

    def layout(self) -> dict[str, tuple[np.dtype, int]]:
        """Each file's item, and how many of them count."""
        extent = self.extent
        return {
            "rows": (parse_dtype(extent.row_dtype), extent.count),
            "features": (np.dtype(("f4", len(extent.names))), extent.count),
            "ends": (np.dtype("i8"), extent.count),  # Of each row's text.
            "text": (np.dtype("u1"), extent.text_bytes),
        }

    def part(self, name: str) -> np.ndarray:
        """Mapped anew each time, so that what was read does not stay in this process's memory."""
        return _map(self.path(name), *self.layout()[name])

    def text(self, rows: np.ndarray) -> Text:
        """The schema's text fields, and then `rules`, which the first release did not store."""
        ends = self.part("ends")
        starts = np.where(rows > 0, ends[rows - 1], 0)
        return Text.gather(self.part("text"), starts, ends[rows])

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Every row that has one of these transaction keys, which are sorted and distinct."""
        if not self.extent.sealed:
            return np.flatnonzero(np.isin(self.part("rows")["transaction"], keys))
        sorted_keys, rows = _index(self)
        starts = np.searchsorted(sorted_keys, keys, "left")
        counts = np.searchsorted(sorted_keys, keys, "right") - starts
        earlier_counts = counts.cumsum() - counts
        return rows[np.repeat(starts - earlier_counts, counts) + np.arange(counts.sum())]

    def verify(self) -> None:
        """Read every file, and refuse one that has changed. Files that have no checksum yet are
        taken as they are, and given one."""
        extent = self.extent
        if not extent.count:
            return
        sizes = {name: item.itemsize * count for name, (item, count) in self.layout().items()}
        if extent.sealed:
            sizes["index"] = (8 + 4) * extent.count
        if not extent.checksums:
            extent.note(self.part("rows"))
        for name, size in sizes.items():
            checksum = _checksum(self.path(name), size)
            if extent.checksums.setdefault(name, checksum) != checksum:
                raise damage_error(self.path(name), "its checksum does not match")

    def without_rows_before(self, time: float) -> "Segment":
        """A copy in new files. It ends at the same number, so it starts at a later one."""
        old = self.extent
        kept = np.flatnonzero(self.part("rows")["time"] >= time)
        start = old.start + old.count - kept.size
        copy = Segment(self.directory, Extent(start, old.names, old.schema, old.row_dtype))
        new = copy.extent
        for first in range(0, kept.size, _ROWS_COPIED_TOGETHER):
            some = kept[first : first + _ROWS_COPIED_TOGETHER]
            text = self.text(some)
            parts = {
                "rows": self.part("rows").take(some),
                "features": self.part("features").take(some, 0),
                "ends": text.bounds[1:] + np.int64(new.text_bytes),
                "text": text.buffer,
            }
            for name, (item, count) in copy.layout().items():
                copy._write(name, item.itemsize * count, parts[name])
            new.count += some.size
            new.text_bytes += text.buffer.size
            new.note(parts["rows"])
        if old.sealed:
            copy._write_index()
        return copy

    def _write_index(self) -> None:
        keys = self.part("rows")["transaction"]
        rows = np.argsort(keys, kind="stable")
        self._write("index", 0, keys[rows], rows.astype(np.int32))
        self.extent.sealed = True

    def _write(self, name: str, offset: int, *arrays: np.ndarray) -> None:
        """`offset` is as much of the file as its checksum covers. What lies beyond is replaced."""
        path = self.path(name)
        checksum = self.extent.checksums[name] if offset else 0
        with writing(path), path.open("ab") as file:
            file.truncate(offset)
            for array in arrays:
                data = array.ravel().view(np.uint8).data
                file.write(data)
                checksum = zlib.crc32(data, checksum)
            file.flush()
            os.fsync(file.fileno())
        self.extent.checksums[name] = checksum


class GrowingSegment(Segment):
    def __init__(self, directory: Path, extent: Extent) -> None:
        super().__init__(directory, extent)
        self._parts: dict[str, np.ndarray] = {}
        self._flushed: dict[str, int] = {}
        for name, (item, count) in self.layout().items():
            self._parts[name] = np.empty(max(SEGMENT_ROWS, count), item)
            if count:
                self._parts[name][:count] = _map(self.path(name), item, count)
            self._flushed[name] = count
        self._first_rows = KeyedTable(_FIRST_ROW, SEGMENT_ROWS)
        self._add_to_index(self.part("rows")["transaction"], 0)

    def part(self, name: str) -> np.ndarray:
        count = self.extent.text_bytes if name == "text" else self.extent.count
        return self._parts[name][:count]

    def find(self, keys: np.ndarray) -> np.ndarray:
        indices = self._first_rows.find(keys)
        found = self._first_rows.rows.take(indices[indices >= 0])
        return super().find(keys) if found["has_more"].any() else found["row"]

    def has_room_for(self, scored: Scored) -> bool:
        return (
            self.extent.count + len(scored) <= SEGMENT_ROWS
            and self.extent.text_bytes < _MAX_TEXT_BYTES
        )

    def has_columns_for(self, scored: Scored) -> bool:
        extent = self.extent
        if parse_dtype(extent.row_dtype) != SCORED.dtype:
            return False
        if (scored.names, scored.schema) == (extent.names, extent.schema):
            return True
        has_features = set(scored.names) <= set(extent.names)
        return has_features and set(scored.schema.text_fields) <= set(extent.schema.text_fields)

    def append(self, scored: Scored) -> None:
        """Features and fields that the batch lacks are stored as missing."""
        extent, parts = self.extent, self._parts
        text = scored.text
        if scored.schema.text_fields != extent.schema.text_fields:
            text = text.rearranged(positions(extent.schema.text_fields, scored.schema.text_fields))
        text = text.beside(scored.rules)

        new_rows = slice(extent.count, extent.count + len(scored))
        new_text = slice(extent.text_bytes, extent.text_bytes + text.buffer.size)
        if new_text.stop > parts["text"].size:
            parts["text"] = np.concatenate([self.part("text"), np.empty(new_text.stop, np.uint8)])
        parts["rows"][new_rows].view(np.uint8)[:] = scored.rows.view(np.uint8)
        parts["features"][new_rows] = select_columns(scored.features.T, scored.names, extent.names)
        parts["text"][new_text] = text.buffer
        parts["ends"][new_rows] = text.bounds[1:] + np.int64(new_text.start)

        self._add_to_index(scored.rows["transaction"], new_rows.start)
        extent.count = new_rows.stop
        extent.text_bytes = new_text.stop
        extent.note(scored.rows)

    def flush(self) -> None:
        for name, flushed in self._flushed.items():
            part = self.part(name)
            if len(part) > flushed:
                self._write(name, part[:flushed].nbytes, part[flushed:])
                self._flushed[name] = len(part)

    def seal(self) -> Segment:
        self.flush()
        self._write_index()
        return Segment(self.directory, self.extent)

    def _add_to_index(self, keys: np.ndarray, start: int) -> None:
        old_size = self._first_rows.size
        indices = self._first_rows.insert(keys)
        last_to_first = np.flatnonzero(indices >= old_size)[::-1]
        self._first_rows.rows["row"][indices[last_to_first]] = start + last_to_first
        is_repeat = self._first_rows.rows["row"][indices] != start + np.arange(keys.size)
        self._first_rows.rows["has_more"][indices[is_repeat]] = True


def select_columns(
    features: np.ndarray, names: tuple[str, ...], wanted: tuple[str, ...]
) -> np.ndarray:
    """Of features with a column for each of `names`. One that is not among them is missing."""
    if names == wanted:
        return features
    columns = positions(wanted, names)
    return np.where(columns >= 0, features[:, columns], np.nan)


def close_indexes() -> None:
    """A deleted file keeps its room on the disk while it is open."""
    _index.cache_clear()


@lru_cache(200)  # Each holds two file descriptors.
def _index(segment: Segment) -> tuple[np.ndarray, np.ndarray]:
    path, count = segment.path("index"), segment.extent.count
    return _map(path, np.dtype("u8"), count), _map(path, np.dtype("i4"), count, 8 * count)


def _map(path: Path, item: np.dtype, count: int, offset: int = 0) -> np.ndarray:
    if not count:
        return np.empty(0, item)
    try:
        return np.asarray(np.memmap(path, item, "r", offset, count))
    except (FileNotFoundError, ValueError):
        raise damage_error(path, "it is missing or cut short") from None


def _checksum(path: Path, size: int) -> int:
    """Of the first `size` bytes."""
    checksum = 0
    for start in range(0, size, _BYTES_READ_TOGETHER):
        count = min(_BYTES_READ_TOGETHER, size - start)
        checksum = zlib.crc32(_map(path, np.dtype("u1"), count, start).data, checksum)
    return checksum
