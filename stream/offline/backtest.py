"""A history through the pipeline, with each label held back until it would have come."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from stream.events.history import History
from stream.offline.replay import Replay
from stream.records.decisions import DECISIONS
from stream.scoring.outputs import Outputs
from stream.settings import Settings

_KEPT = ("fraud_probability", "intensity_probability", "alert", "value", "unit")


@dataclass(frozen=True)
class Backtest:
    """`scored` is the history, less repeated transactions, with the fields of a score, `value` and
    `unit` (see `AmountConverter`). Its nth row is row n of `replay.learner.archive`, while
    that keeps it."""

    scored: pl.LazyFrame
    replay: Replay


@contextmanager
def run_backtest(
    history: History, settings: Settings, progress: Callable[[int], None] = lambda rows: None
) -> Iterator[Backtest]:
    """The result lives in a temporary folder, so it need not fit in memory."""
    with tempfile.TemporaryDirectory(prefix="fraud-stream-") as folder:
        replay = Replay(Path(folder), settings)
        with closing(replay.learner):
            for number, frame in enumerate(history.chunks()):
                if outputs := replay.play(frame, labelled=history.labelled):
                    path = Path(folder, f"scores-{number:09}.arrow")
                    _with_scores(frame, outputs).write_ipc(path, compression="lz4")
                replay.learner.archive.delete_expired_files()
                progress(frame.height)
            yield Backtest(pl.scan_ipc(sorted(Path(folder).glob("scores-*"))), replay)


def _with_scores(frame: pl.DataFrame, outputs: list[Outputs]) -> pl.DataFrame:
    rows = np.concatenate([part.transactions.rows["offset"] for part in outputs])
    columns = {name: np.concatenate([part.scored.rows[name] for part in outputs]) for name in _KEPT}
    models = pl.Series("model", [part.model.name for part in outputs])
    owners = np.repeat(np.arange(len(outputs)), [len(part.scored) for part in outputs])
    decisions = np.concatenate([part.scored.rows["decision"] for part in outputs])
    return frame[rows].with_columns(
        model=models[owners],
        decision=pl.Series(DECISIONS)[decisions],
        rules=_matched_names(outputs),
        **columns,
    )


def _matched_names(outputs: list[Outputs]) -> pl.Series:
    """For each row, the list of the rules that matched it."""
    text = b"\0".join(part.scored.rules.column(0) for part in outputs)
    return pl.Series(text.decode().split("\0")).str.extract_all("[^,]+")
