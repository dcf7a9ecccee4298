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
from stream.models.inputs import positions
from stream.records.arrays import describe_dtype, parse_dtype
from stream.records.keyed_table import KeyedTable
from stream.records.rows import Column, RowType
from stream.records.schema import Schema
from stream.records.scored import SCORED, Scored
from stream.records.text import Text

SEGMENT_ROWS = 2**20
_MAX_TEXT_BYTES = 2**30  # `Text` has 32-bit bounds.
_FIRST_ROW = RowType(Column("row", "i4"))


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
        ends = self.part("ends")
        starts = np.where(rows > 0, ends[rows - 1], 0)
        return Text.gather(self.part("text"), starts, ends[rows])

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The first row with each transaction key, or -1."""
        if self.extent.sealed:
            sorted_keys, rows = _index(self)
        else:
            sorted_keys, rows = _sorted(self.part("rows")["transaction"])
        places = np.searchsorted(sorted_keys, keys).clip(max=sorted_keys.size - 1)
        return np.where(sorted_keys[places] == keys, rows[places].astype(np.int64), -1)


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
        return np.where(indices >= 0, self._first_rows.rows["row"][indices], -1)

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
        extent.newest = max(extent.newest, float(scored.rows["time"].max()))

    def flush(self) -> None:
        for name, flushed in self._flushed.items():
            part = self.part(name)
            if len(part) > flushed:
                _write(self.path(name), part[:flushed].nbytes, part[flushed:])
                self._flushed[name] = len(part)

    def seal(self) -> Segment:
        self.flush()
        _write(self.path("index"), 0, *_sorted(self.part("rows")["transaction"]))
        self.extent.sealed = True
        return Segment(self.directory, self.extent)

    def _add_to_index(self, keys: np.ndarray, start: int) -> None:
        """Of rows with one id, the first is the one that labels join."""
        old_size = self._first_rows.size
        indices = self._first_rows.insert(keys)
        last_to_first = np.flatnonzero(indices >= old_size)[::-1]
        self._first_rows.rows["row"][indices[last_to_first]] = start + last_to_first


def select_columns(
    features: np.ndarray, names: tuple[str, ...], wanted: tuple[str, ...]
) -> np.ndarray:
    """Of features with a column for each of `names`. One that is not among them is missing."""
    if names == wanted:
        return features
    columns = positions(wanted, names)
    return np.where(columns >= 0, features[:, columns], np.nan)


def _sorted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys in order, and the row that each came from."""
    rows = np.argsort(keys, kind="stable")
    return keys[rows], rows.astype(np.int32)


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
