"""Rows to learn from: the frauds, and genuine-looking rows sampled down with weights."""

from dataclasses import dataclass, replace

import numpy as np

from stream.events.messages import GENUINE
from stream.learning.archive import Archive
from stream.models.late_labels import Delay, Evidence

LEAST_MATURITY = 0.05  # A younger row says next to nothing.
_MOST_SCANNED, _MOST_FRAUDS = 4_000_000, 50_000


@dataclass(frozen=True)
class Sample:
    """In order of time."""

    rows: np.ndarray
    features: np.ndarray
    evidence: Evidence

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return Sample(self.rows.take(rows), self.features.take(rows, 1), self.evidence[rows])

    def reweighted(self, factors: np.ndarray) -> "Sample":
        return replace(self, evidence=replace(self.evidence, weight=self.evidence.weight * factors))


@dataclass(frozen=True)
class Sampler:
    archive: Archive
    names: tuple[str, ...]
    cases: np.ndarray
    delay: Delay
    as_of: float

    def draw(self, frauds: np.ndarray, start: float, end: float) -> Sample:
        """Of the transactions in [start, end): those of `frauds`, and several others for each."""
        end = min(end, self.as_of - self.delay.quantile(LEAST_MATURITY) + 1e-3)
        frauds = frauds.compress((frauds["time"] >= start) & (frauds["time"] < end))
        fraud_share = min(1.0, _MOST_FRAUDS / max(frauds.size, 1))
        kept_frauds = frauds["number"][_luck(frauds) < fraud_share]
        size = max(4 * kept_frauds.size, min(40 * kept_frauds.size, 25_000), 5_000)
        others, weights = self._others(start, end, size)
        # A blocked payment's outcome is unknown, so it is no example of anything.
        unlabelled = ~np.isin(others, self.cases["number"][self.cases["outcome"] != GENUINE])

        numbers = np.concatenate([kept_frauds, others[unlabelled]])
        weights = np.concatenate([np.full(kept_frauds.size, 1 / fraud_share), weights[unlabelled]])
        rows = self.archive.rows(numbers)
        order = np.lexsort((rows["transaction"], rows["time"]))
        maturity = self.delay.reported_by(self.as_of + 1e-3 - rows["time"][order])
        evidence = Evidence(order < kept_frauds.size, maturity, weights[order])
        return Sample(rows.take(order), self.archive.features(numbers[order], self.names), evidence)

    def _others(self, start: float, end: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Half evenly, half by how risky they looked, since those decide where the lines go."""
        segments = [s for s in self.archive.segments if s.extent.newest >= start]
        stride = sum(segment.extent.count for segment in segments) // _MOST_SCANNED + 1
        found = [(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))]
        for segment in segments:
            rows = segment.part("rows")[::stride]
            time = rows["time"].copy()
            chosen = np.flatnonzero((time >= start) & (time < end))
            risk = np.sqrt(rows["fraud_probability"][chosen])
            found.append((segment.extent.start + stride * chosen, risk, _luck(rows)[chosen]))
        numbers, risk, luck = map(np.concatenate, zip(*found, strict=True))
        if numbers.size <= size:
            return numbers, np.full(numbers.size, float(stride))
        chance = np.minimum(size / 2 * (1 / numbers.size + risk / risk.sum()), 1)
        return numbers[luck < chance], stride / chance[luck < chance]


def _luck(rows: np.ndarray) -> np.ndarray:
    """Uniform on [0, 1), and fixed by the transaction's id."""
    return (rows["transaction"] >> np.uint64(11)) * 2.0**-53
