"""Batches of rows, cut to fit in Kafka's records."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from stream.records.envelope import MAX_RECORD_BYTES
from stream.records.log import Arrivals, ScoringConfig
from stream.records.scored import Scored
from stream.records.sightings import Sightings
from stream.records.transactions import Transactions, shard_of

Batch = TypeVar("Batch", Transactions, Scored)
_MAX_BATCH_BYTES = MAX_RECORD_BYTES - 64 * 1024  # The rest is for names and settings.


def arrivals_by_shard(
    batch: Transactions,
    config: ScoringConfig,
    sources: tuple[str, ...] = (),
    received_at: float = 0.0,
) -> Iterator[tuple[int, Arrivals]]:
    """Each shard's records for these transactions, in order, and each small enough to store."""
    if config.shards == 1:
        for piece in split_to_fit(batch):
            yield 0, Arrivals(config, piece, sources, received_at)
        return
    for piece in split_to_fit(batch, Sightings.bytes_per_row(config.schema)):
        sightings = Sightings.of(piece, config.schema)
        shards = shard_of(piece.rows["client"], config.shards)
        for shard in range(config.shards):
            own = piece.take(np.flatnonzero(shards == shard))
            yield shard, Arrivals(config, own, sources, received_at, sightings)


def split_to_fit(batch: Batch, extra_bytes_per_row: int = 0) -> Iterator[Batch]:
    """The batch in order, cut so that each piece fits in a record."""
    size = batch.nbytes + extra_bytes_per_row * len(batch)
    if size <= _MAX_BATCH_BYTES:
        yield batch
    else:
        for rows in np.array_split(np.arange(len(batch)), size // _MAX_BATCH_BYTES + 1):
            yield from split_to_fit(batch.take(rows), extra_bytes_per_row)
