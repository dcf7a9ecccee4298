"""What entities cost in time and in memory. No Kafka is involved."""

import time
from collections.abc import Iterator

import numpy as np
import polars as pl
import psutil

from benchmarks.speed.deployment import Bench
from benchmarks.speed.figures import Figures, Table
from benchmarks.speed.workload import START, batch_of, transactions
from stream.records.batches import arrivals_by_shard
from stream.records.log import Arrivals, ScoringConfig
from stream.records.sightings import SIGHTING, Sightings
from stream.scoring.population import Population, SavedPopulation
from stream.scoring.scorer import Scorer
from stream.settings import Settings

ROWS, ONE_OFF_DEVICES = 600_000, 10_000_000
_BATCH = 2_048
# Each declared entity's id, from one for each client to a few that everyone shares.
_DECLARED = {"card": 100_000, "email": 100_000, "ip": 30_000, "bin": 500}


def entities(bench: Bench) -> Iterator[Table]:
    """The time and memory of an entity, and the work of other shards' payments."""
    frame = transactions(bench.scaled(ROWS))
    ids = {
        f"attributes.{name}": pl.format(name + "-{}", pl.col("client_id").hash() % count)
        for name, count in _DECLARED.items()
    }
    frame = frame.with_columns(**ids)
    table = Table("Entities", "Microseconds a payment, over the second half of the payments.")
    for _ in range(bench.runs):
        usual = _time(frame, Settings())
        more = _time(frame, Settings(entities=tuple(_DECLARED)))
        table.add("Merchant and device", usual)
        table.add(f"And {len(_DECLARED)} declared", more)
        table.add("Each declared", {key: (more[key] - usual[key]) / len(_DECLARED) for key in more})
        table.add("One shard of 256", {"Scorer": _time_one_of_many_shards(frame)})
    yield table
    yield _one_off_devices(bench.scaled(ONE_OFF_DEVICES))


def _time(frame: pl.DataFrame, settings: Settings) -> Figures:
    batch, config = batch_of(frame, settings), ScoringConfig.of(settings)
    scorer, population = Scorer(), Population(SavedPopulation())
    parts = [batch.slice(start, start + _BATCH) for start in range(0, len(batch) - _BATCH, _BATCH)]
    scoring = [_seconds(scorer.score, Arrivals(config, part)) for part in parts]
    sightings = (Sightings.of(part, config.schema) for part in parts)
    counters = [_seconds(population.observe, part, config) for part in sightings]
    return {"Counters": _per_payment(counters), "Scorer": _per_payment(scoring)}


def _time_one_of_many_shards(frame: pl.DataFrame) -> float:
    """Nearly all of its work is on the other shards' payments, so this sets the ceiling."""
    settings = Settings(shards=256, max_entities=2**29, max_recent_ids=2**30)
    batch, config, scorer = batch_of(frame), ScoringConfig.of(settings), Scorer()
    seconds = []
    for start in range(0, len(batch) - _BATCH, _BATCH):
        _, arrivals = next(arrivals_by_shard(batch.slice(start, start + _BATCH), config))
        seconds.append(_seconds(scorer.score, arrivals) * _BATCH / arrivals.sightings.rows.size)
    return _per_payment(seconds)


def _one_off_devices(count: int) -> Table:
    """All within a day, so that only `max_entities` limits them."""
    table = Table("One-off devices", "One run. The memory is what the process has grown by.")
    config, random = ScoringConfig.of(Settings()), np.random.default_rng(0)
    population, process = Population(SavedPopulation()), psutil.Process()
    resident_before, step = process.memory_info().rss, count // 100
    for seen in range(step, count + 1, step):
        rows = SIGHTING.blank(step)
        rows["client"], rows["value"] = random.integers(1, 1_000, step) << 20, 50
        rows["time"] = START.timestamp() + 80_000 * seen / count
        keys = np.zeros((step, 2), np.uint64)
        keys[:, 1] = random.integers(1, 2**64, step, np.uint64)
        population.observe(Sightings(rows, keys), config)
        if seen % (20 * step) == 0:
            grown = process.memory_info().rss - resident_before
            held = population.entities
            allocated = sum(part.nbytes for part in vars(held).values() if hasattr(part, "nbytes"))
            figures = {
                "Held": held.size,
                "MB": grown / 1e6,
                "Bytes each": allocated / held.capacity,
            }
            table.add(f"{seen:,} seen", figures)
    return table


def _seconds(work, *arguments) -> float:
    began = time.process_time()
    work(*arguments)
    return time.process_time() - began


def _per_payment(seconds_by_batch: list[float]) -> float:
    return 1e6 * float(np.mean(seconds_by_batch[len(seconds_by_batch) // 2 :])) / _BATCH
