"""A history file's rows as the batches that the topics would give."""

import numpy as np
import polars as pl

from stream.events.messages import BLOCKED, FRAUD
from stream.events.money import Money
from stream.events.records import LABEL
from stream.events.transactions import TEXT_FIELDS, Transactions
from stream.settings import Settings


def seconds(times: pl.Series) -> np.ndarray:
    return times.dt.epoch("us").to_numpy() / 1e6


def transactions_of(frame: pl.DataFrame, settings: Settings) -> Transactions:
    attributes = [f"attributes.{name}" for name in settings.attribute_kinds]
    numbers = np.full((frame.height, len(attributes)), np.nan)
    frame = frame.with_columns(pl.col("currency").str.to_uppercase())
    texts = [frame[field] for field in TEXT_FIELDS]
    for j, column in enumerate(map(frame.get_column, attributes)):
        if column.dtype != pl.String:
            numbers[:, j], column = column.to_numpy(), pl.repeat("", frame.height, eager=True)
        texts.append(column)
    fields = [pl.lit(text).fill_null("") for text in texts]
    joined = pl.select(pl.concat_str(*fields, pl.lit(""), separator="\0").str.join("")).item()
    batch = Transactions.build(joined, numbers)
    batch.rows["timestamp"] = batch.rows["time"] = seconds(frame["timestamp"])
    batch.rows["amount"] = frame["amount"].to_numpy()
    Money(settings).convert(batch.rows)
    return batch


def labels_of(frame: pl.DataFrame, batch: Transactions) -> np.ndarray:
    """Frauds, each at the time it was reported. An unknown outcome is `blocked` from the start."""
    unknown, fraud = frame["fraud"].is_null().to_numpy(), frame["fraud"].fill_null(False).to_numpy()
    labels = np.empty(frame.height, LABEL)
    labels["transaction"] = batch.rows["transaction"]
    labels["time"] = np.fmax(seconds(frame["label_timestamp"]), batch.rows["time"])
    labels["outcome"] = np.where(fraud, FRAUD, BLOCKED)
    return labels[fraud | unknown]
