"""A history file's rows as the batches that the topics would give."""

import numpy as np
import polars as pl

from stream.events.messages import BLOCKED, FRAUD
from stream.events.money import Money
from stream.records.scored import LABEL
from stream.records.text import keys_of
from stream.records.transactions import TEXT_FIELDS, Transactions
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
    batch.rows["offset"] = np.arange(frame.height)
    batch.rows["amount"] = frame["amount"].to_numpy()
    Money(settings).convert(batch.rows)
    return batch


def labels_of(frame: pl.DataFrame) -> np.ndarray:
    """Frauds, each at the time it was reported. An unknown outcome is `blocked` from the start."""
    frame = reported(frame)
    labels = np.empty(frame.height, LABEL)
    labels["transaction"] = keys_of(frame["transaction_id"].to_list())
    labels["time"] = seconds(frame["timestamp"])
    labels["outcome"] = np.where(frame["outcome"] == "fraud", FRAUD, BLOCKED)
    return labels


def reported(frame: pl.DataFrame) -> pl.DataFrame:
    """The same labels, with the fields of their message."""
    return frame.filter(pl.col("fraud").fill_null(True)).select(
        "transaction_id",
        outcome=pl.when("fraud").then(pl.lit("fraud")).otherwise(pl.lit("blocked")),
        timestamp=pl.max_horizontal("label_timestamp", "timestamp"),
    )
