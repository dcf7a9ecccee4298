"""The scorer and the learner in one process, driven by event time instead of a broker."""

from pathlib import Path

import numpy as np
import polars as pl

from stream.events.frames import labels_of, transactions_of
from stream.learning.learner import Learner
from stream.records.control import Refit
from stream.records.log import Arrivals, ScoringConfig
from stream.records.risk import Risk
from stream.records.scored import LABEL
from stream.records.transactions import shard_of
from stream.scoring.outputs import Outputs
from stream.scoring.scorer import Scorer
from stream.settings import HOUR, Settings

STEP = HOUR  # The learner acts at the start of each hour that has a transaction.
_MOST_ROWS = 8_192


class Replay:
    def __init__(self, directory: Path, settings: Settings, shards: int = 1) -> None:
        self.learner = Learner(directory, settings)
        self.scorers = [Scorer(shard) for shard in range(shards)]
        self.refits: list[Refit] = []
        self._config = ScoringConfig.of(settings.replace(shards=shards))
        self._undelivered = np.zeros(0, LABEL)
        self._now = 0.0

    def play(self, frame: pl.DataFrame, *, labelled: bool = True) -> list[Outputs]:
        """Score the next rows of a history. Each label waits until its own time.

        A transaction's `offset` is its row in `frame`.
        """
        batch, played = transactions_of(frame, self.learner.settings), []
        waiting = np.concatenate([self._undelivered, labels_of(frame if labelled else frame[:0])])
        self._undelivered = waiting[np.argsort(waiting["time"], kind="stable")]
        steps = batch.rows["time"] // STEP * STEP
        starts = np.union1d(
            np.flatnonzero(np.diff(steps)) + 1, np.arange(0, len(batch), _MOST_ROWS)
        )
        for start, end in zip(starts, [*starts[1:], len(batch)], strict=True):
            if steps[start] > self._now:
                self.advance(float(steps[start]))
            rows = np.arange(start, end)
            shards = shard_of(batch.rows["client"][start:end], len(self.scorers))
            for scorer in self.scorers:
                if (own := rows[shards == scorer.shard]).size:
                    outputs = scorer.score(Arrivals(self._config, batch.take(own)))
                    if len(outputs.scored):
                        self.learner.add_scored(outputs.scored)
                        played.append(outputs)
        return played

    def finish(self, end: float) -> None:
        """Deliver every label that is left. The history holds them, so by now they are known."""
        self.learner.add_labels(self._undelivered)
        self._undelivered = self._undelivered[:0]
        self.advance(end)

    def advance(self, now: float) -> None:
        """Deliver the labels that are due, and let the learner act on them."""
        self._now = now
        due = np.searchsorted(self._undelivered["time"], now)
        if due:
            self.learner.add_labels(self._undelivered[:due])
            self._undelivered = self._undelivered[due:]
        records: list[Risk | Refit] = [*self.learner.advance(now)]
        if job := self.learner.refit_if_due():
            self.refits.append(self.learner.conclude(*job.run()))
            records.append(self.refits[-1])
        for scorer in self.scorers:
            for record in records:
                scorer.apply(record)
