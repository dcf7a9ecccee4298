"""Simulated histories played through the pipeline, for tests that need a trained model."""

import polars as pl

from stream.events.history import read_history
from stream.offline.backtest import run_backtest
from stream.offline.replay import Replay
from stream.records.log import Arrivals
from stream.scoring.scorer import Scorer
from stream.settings import make_settings


def replayed(frame, directory, scorer=None, **values):
    """The `Replay`, having played the whole frame."""
    settings = make_settings(**values)
    replay = Replay(directory, settings)
    replay.scorers = [scorer or Scorer()]
    play(replay, frame)
    return replay


def play(replay, frame):
    settings = replay.learner.settings
    with read_history(frame, settings) as history:
        frame = history.frame.collect()
    return replay.play(frame)


def backtested(frame, **values) -> pl.DataFrame:
    settings = make_settings(**values)
    with read_history(frame, settings) as history, run_backtest(history, settings) as backtest:
        return backtest.scored.collect()


class RecordingScorer(Scorer):
    def __init__(self):
        super().__init__()
        self.log = []

    def score(self, arrivals):
        self.log.append(arrivals)
        return super().score(arrivals)

    def apply(self, record):
        if not isinstance(record, Arrivals):
            self.log.append(record)
        return super().apply(record)
