"""Sorting and counting a share of the rows at a time, so that memory does not follow the file."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

import polars as pl

SHARE_ROWS = 2_000_000
SAMPLES_PER_SHARE = 1_000


def sorted_shares(frame: pl.LazyFrame, has_ids: bool) -> Iterator[pl.LazyFrame]:
    """By time, id and then content, so that the order of the file's rows decides nothing."""
    time, id = pl.col("timestamp"), pl.col("transaction_id")
    content = pl.exclude("timestamp", "transaction_id")
    number = id.cast(pl.Int128, strict=False)
    keys = (number, id, content) if has_ids else (content, number)

    sample = frame.select(time).gather_every(max(1, SHARE_ROWS // SAMPLES_PER_SHARE)).collect()
    cuts = sample["timestamp"].sort()[SAMPLES_PER_SHARE::SAMPLES_PER_SHARE].unique().sort()
    edges = (datetime.min.replace(tzinfo=UTC), *cuts, datetime.max.replace(tzinfo=UTC))
    for start, end in pairwise(edges):
        yield frame.filter(time >= start, time < end).sort(time, *keys, nulls_last=True)


def count_distinct(frame: pl.LazyFrame, column: str, rows: int) -> int:
    """Counted by 64-bit hash, which is smaller than the text."""
    shares = 1 + rows // (4 * SHARE_ROWS)
    hashes = frame.select(hash=pl.col(column).hash())
    parts = (hashes.filter(pl.col("hash") % shares == share) for share in range(shares))
    return sum(part.select(pl.n_unique("hash")).collect().item() for part in parts)
