"""Sort and count the rows in parts, so that memory use does not grow with the file."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

import polars as pl

ROWS_PER_PART = 2_000_000
SAMPLES_PER_PART = 1_000


def sorted_parts(frame: pl.LazyFrame, has_ids: bool) -> Iterator[pl.LazyFrame]:
    """Consecutive spans of time, each sorted.

    Ties in time go by id and then by content, so the order of the file's rows never matters.
    """
    time = pl.col("timestamp")
    text_id = pl.col("transaction_id")
    numeric_id = text_id.cast(pl.Int128, strict=False)
    content = pl.exclude("timestamp", "transaction_id")
    tie_breakers = (numeric_id, text_id, content) if has_ids else (content, numeric_id)
    for start, end in pairwise(_part_boundaries(frame)):
        yield frame.filter(time >= start, time < end).sort(time, *tie_breakers, nulls_last=True)


def _part_boundaries(frame: pl.LazyFrame) -> list[datetime]:
    """Times that have about ROWS_PER_PART rows between them, estimated from a sample."""
    rows_per_sample = max(1, ROWS_PER_PART // SAMPLES_PER_PART)
    sample = frame.select("timestamp").gather_every(rows_per_sample).collect().to_series().sort()
    inner = sample.gather_every(SAMPLES_PER_PART, offset=SAMPLES_PER_PART).unique().sort()
    return [datetime.min.replace(tzinfo=UTC), *inner, datetime.max.replace(tzinfo=UTC)]


def count_distinct(frame: pl.LazyFrame, column: str, rows: int) -> int:
    """Counts the values' 64-bit hashes, which take less memory than their text."""
    parts = 1 + rows // (4 * ROWS_PER_PART)
    hashes = frame.select(hash=pl.col(column).hash())
    distinct = 0
    for part in range(parts):
        in_part = hashes.filter(pl.col("hash") % parts == part)
        distinct += in_part.select(pl.n_unique("hash")).collect().item()
    return distinct
