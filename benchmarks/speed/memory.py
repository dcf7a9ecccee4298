"""The most that a scorer can hold with the default limits. No Kafka is involved."""

import multiprocessing
import resource
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl
import psutil

from benchmarks.speed.deployment import Bench
from benchmarks.speed.figures import Figures, Table
from benchmarks.speed.workload import SETTINGS, START, batch_of, transactions
from stream.records.envelope import pack
from stream.records.log import Arrivals, ScoringConfig
from stream.records.risk import RISK, Risk
from stream.scoring.scorer import Scorer

_BATCH = 20_000
_SNAPSHOTS_KEPT = 2


def memory(bench: Bench) -> Iterator[Table]:
    """A scorer whose every table is at its default limit, through three snapshots."""
    table = Table("Full tables", "One run, in a process of its own.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        table.add("Default limits", process.submit(_fill_and_save, bench.scale).result())
    yield table


def _fill_and_save(scale: float) -> Figures:
    scorer = Scorer()
    _fill(scorer, int(scale * SETTINGS.max_recent_ids), int(scale * SETTINGS.clients_per_shard))
    resident = psutil.Process().memory_info().rss
    kept: deque[bytes] = deque(maxlen=_SNAPSHOTS_KEPT)
    for _ in range(_SNAPSHOTS_KEPT + 1):
        kept.append(pack(scorer.snapshot(), compress=True))
    peak = 1_024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"Resident GB": resident / 1e9, "Snapshot GB": len(kept[0]) / 1e9, "Peak GB": peak / 1e9}


def _fill(scorer: Scorer, payments: int, clients: int) -> None:
    """All at one time, so that nothing expires. Each payment has a device of its own."""
    config, frame = ScoringConfig.of(SETTINGS), transactions(_BATCH)
    for start in range(0, payments, _BATCH):
        numbers = pl.int_range(start, start + _BATCH)
        part = frame.with_columns(
            transaction_id=numbers.cast(pl.String),
            device_id=numbers.cast(pl.String),
            client_id=(numbers % clients).cast(pl.String),
            timestamp=pl.lit(START),
        )
        scorer.score(Arrivals(config, batch_of(part)))
    risks = RISK.blank(clients // 2)
    risks["key"] = np.random.default_rng(0).integers(1, 2**64, risks.size, np.uint64)
    scorer.apply(Risk((0, 1), risks))
