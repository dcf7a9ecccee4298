"""Transactions as they were scored, on disk, found by number or by id.

Rows are numbered as they come. The manifest says how much of each segment's files counts, so that
whatever a crash left beyond it is ignored.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stream.learning.segments import Extent, GrowingSegment, Segment
from stream.models.inputs import positions
from stream.records.scored import SCORED, Scored
from stream.records.text import Text


class Archive:
    def __init__(self, directory: Path, manifest: list[Extent]) -> None:
        self._directory = directory
        self.segments = [Segment(directory, extent) for extent in manifest]
        for segment in self.segments:  # Refuse a file that is missing or short now, not at a refit.
            for part in segment.layout():
                segment.part(part)

    @property
    def manifest(self) -> list[Extent]:
        return [segment.extent for segment in self.segments]

    @property
    def start(self) -> int:
        return self.segments[0].extent.start if self.segments else 0

    @property
    def end(self) -> int:
        return sum((e.start + e.count for e in self.manifest[-1:]), 0)

    def resume(self) -> None:
        """Prepare to append."""
        self._directory.mkdir(parents=True, exist_ok=True)
        if self.segments and not self.segments[-1].extent.sealed:
            self.segments[-1] = GrowingSegment(self._directory, self.segments[-1].extent)

    def append(self, scored: Scored) -> None:
        last = self.segments[-1] if self.segments else None
        if isinstance(last, GrowingSegment) and not last.can_take(scored):
            last = self.segments[-1] = last.seal()
        if not isinstance(last, GrowingSegment):
            last = GrowingSegment(self._directory, Extent(self.end, scored.names))
            self.segments.append(last)
        last.append(scored)

    def flush(self) -> None:
        for segment in self.segments[-1:]:
            if isinstance(segment, GrowingSegment):
                segment.flush()
        directory = os.open(self._directory, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)

    def expire(self, before: float) -> None:
        self.segments[:-1] = [s for s in self.segments[:-1] if s.extent.newest >= before]

    def sweep(self) -> None:
        """Delete the files that the manifest does not name. Call it once the manifest is saved."""
        kept = {segment.path("rows").stem for segment in self.segments}
        for path in self._directory.glob("[0-9]" * 13 + ".*"):
            if path.stem not in kept:
                path.unlink()

    def frozen(self) -> "Archive":
        """The rows that are here now, for another thread to read while more are appended."""
        view = Archive(self._directory, [])
        view.segments = self.segments.copy()
        return view

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The number of the first row with each transaction key, or -1."""
        numbers, wanted = np.full(keys.size, -1), np.argsort(keys)
        for segment in self.segments:
            if wanted.size:
                found = segment.find(keys[wanted])
                numbers[wanted[found >= 0]] = segment.extent.start + found[found >= 0]
                wanted = wanted[found < 0]
        return numbers

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        rows = np.zeros(numbers.size, SCORED)
        for segment, chosen, local in self._locate(numbers):
            rows.put(chosen, segment.part("rows").take(local))
        return rows

    def features(self, numbers: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """A row for each name. What a segment did not record is missing."""
        features = np.full((numbers.size, len(names)), np.nan, np.float32)
        for segment, chosen, local in self._locate(numbers):
            stored = segment.part("features").take(local, 0)
            if segment.extent.names != names:
                at = positions(names, segment.extent.names)
                stored = np.where(at >= 0, stored[:, at], np.nan)
            features[chosen] = stored
        return np.ascontiguousarray(features.T)

    def text(self, number: int) -> tuple[tuple[str, ...], list[str]]:
        """A row's feature names and its text fields."""
        segment, _, (row,) = next(self._locate(np.array([number])))
        ends = segment.part("ends")
        buffer = np.array(segment.part("text")[ends[row - 1] if row else 0 : ends[row]])
        return segment.extent.names, Text(buffer, np.array([0, buffer.size])).rows()[0]

    def _locate(self, numbers: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        owners = np.searchsorted([s.extent.start for s in self.segments], numbers, "right") - 1
        for owner in np.unique(owners[owners >= 0]).tolist():
            segment = self.segments[owner]
            local = numbers - segment.extent.start
            chosen = np.flatnonzero((owners == owner) & (local < segment.extent.count))
            yield segment, chosen, local[chosen]
