"""A history's rows as standard messages on the input topics, for `send` and the demo."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from stream.events.frames import reported, transactions_of
from stream.records.transactions import shard_of
from stream.runtime.kafka.sender import Sender
from stream.runtime.stages.decoders import STANDARD
from stream.settings import ATTRIBUTE_PREFIX, OPTIONAL_FIELDS, Settings

_ISO = "%Y-%m-%dT%H:%M:%S%.fZ"


class Feed:
    """Each label is held back until the transactions have reached its time."""

    def __init__(self, settings: Settings, sender: Sender) -> None:
        self._settings, self._sender = settings, sender
        self._held: pl.DataFrame | None = None
        self.transactions = self.labels = 0

    async def send(self, frame: pl.DataFrame, *, labelled: bool = True) -> None:
        settings, topic = self._settings, self._settings.transactions_topic
        rows = transactions_of(frame, settings).rows
        fields = [field for field in OPTIONAL_FIELDS if frame[field].null_count() < frame.height]
        attributes = [frame[ATTRIBUTE_PREFIX + name].alias(name) for name in settings.extra_fields]
        message = pl.struct(
            "transaction_id",
            "client_id",
            pl.col("timestamp").dt.strftime(_ISO),
            pl.Series("amount", np.ascontiguousarray(rows["amount"])),
            *fields,
            *([pl.struct(attributes).alias("attributes")] if attributes else []),
        )
        lanes = shard_of(rows["client"], await self._sender.partitions(topic))
        messages = frame.select(value=message.struct.json_encode(), key="client_id").cast(pl.Binary)
        for lane in np.unique(lanes).tolist():
            values, keys = messages.filter(lanes == lane)
            await self._sender.send(topic, lane, values.to_list(), keys.to_list(), [STANDARD])
        self.transactions += frame.height
        if labelled:
            self._hold(frame)
            await self.release_labels(pl.col("timestamp") <= frame["timestamp"][-1])

    async def release_labels(self, due: pl.Expr) -> None:
        if self._held is None:
            return
        labels, self._held = self._held.filter(due).sort("timestamp"), self._held.remove(due)
        message = pl.struct(
            "transaction_id", "client_id", "outcome", pl.col("timestamp").dt.strftime(_ISO)
        )
        values = labels.select(message.struct.json_encode().cast(pl.Binary)).to_series().to_list()
        await self._sender.send(self._settings.labels_topic, 0, values, None, [STANDARD])
        self.labels += len(values)

    def _hold(self, frame: pl.DataFrame) -> None:
        """An assumed delay can reach into the future, yet what the file holds is known by now."""
        labels = reported(frame).with_columns(pl.col("timestamp").clip(None, datetime.now(UTC)))
        self._held = labels if self._held is None else pl.concat([self._held, labels], rechunk=True)
