import polars as pl
import pytest

from stream.offline.simulator import Scenario, simulate
from stream.records.control import Pin, Refit
from tests.histories import RecordingScorer, replayed


@pytest.fixture(scope="session")
def shard_log(tmp_path_factory):
    """Twelve days of one shard's log, with risk and promotions between the transactions."""
    frame = simulate(Scenario(clients=3_000, daily_rate=0.4, label_delay_days=(0, 1)), days=12)
    frame = frame.with_columns(pl.col("timestamp", "label_timestamp").dt.truncate("6h"))
    scorer = RecordingScorer()
    replayed(frame, tmp_path_factory.mktemp("log"), scorer).learner.close()
    return scorer.log


@pytest.fixture(scope="session")
def trained(shard_log):
    """A log record that makes a trained model decide."""
    return Pin(0, [r.model for r in shard_log if isinstance(r, Refit) and r.model][-1])
