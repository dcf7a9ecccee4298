"""Batches of rows, cut to fit in Kafka's records."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from stream.records.envelope import MAX_RECORD_BYTES
from stream.records.scored import Scored
from stream.records.transactions import Transactions

Batch = TypeVar("Batch", Transactions, Scored)
_MAX_BATCH_BYTES = MAX_RECORD_BYTES - 64 * 1024  # The rest is for names and settings.


def split_to_fit(batch: Batch) -> Iterator[Batch]:
    """The batch in order, cut so that each piece fits in a record."""
    if batch.nbytes <= _MAX_BATCH_BYTES:
        yield batch
    else:
        for rows in np.array_split(np.arange(len(batch)), batch.nbytes // _MAX_BATCH_BYTES + 1):
            yield from split_to_fit(batch.take(rows))
