"""Intake: checks transactions and writes them to their shards' logs, which it alone writes.

It commits only what is acknowledged, so it may write a row twice, but never skips one. Each row
carries its source and offset, by which the scorer knows a repeat.
"""

import logging
import time
import uuid
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from aiokafka import TopicPartition

from stream.errors import ClusterError
from stream.events.decoding import TransactionDecoder, kinds_seen
from stream.events.extraction import dead_letter
from stream.events.messages import DeadLetter
from stream.records.batches import split_to_fit
from stream.records.control import Deployment, ModelRecord, Pin, Refit
from stream.records.envelope import pack, unpack
from stream.records.log import Arrivals, ScoringConfig
from stream.records.risk import Risk
from stream.records.schema import Schema
from stream.records.transactions import Transactions, shard_of
from stream.runtime import metrics
from stream.runtime.kafka.connection import end_offsets, place_of
from stream.runtime.kafka.sender import Sender
from stream.runtime.registry import extend_schema
from stream.runtime.stages.decoders import Decoders
from stream.runtime.stages.interleaving import Interleaver
from stream.runtime.stages.stage import Fetched, Stage, arrival_times
from stream.settings import AttributeKind, Settings

log = logging.getLogger(__name__)
_DECODED_TOGETHER = 2_048  # More would fall out of the processor's cache.
_MOST_HELD = 16_384  # Rows of one partition that wait for the others to catch up.
_LONGEST_HOLD = 2.0  # Seconds


class IntakeStage(Stage):
    name = "intake"
    tick = 0.021

    def __init__(self, settings: Settings, deployment: Deployment, sender: Sender) -> None:
        super().__init__(settings, deployment, sender)
        self._use_schema(deployment.schema.as_used_with(settings))
        self._merge, self._moved_at = Interleaver(), 0.0
        self._numbers: dict[TopicPartition, int] = {}  # Of the partitions of `transactions`.
        self._sources: dict[TopicPartition, str] = {}
        self._next: dict[TopicPartition, int] = {}
        self._committed: dict[TopicPartition, int] = {}
        self._read = metrics.RECORDS.labels(self.name)
        self.expect_causes()

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.topics.transactions, self.topics.risk, self.topics.models

    async def assign(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """A source is a random name for a partition, kept with its committed offset. Kafka deletes
        both with the topic, so the offsets of a re-created topic are never taken for repeats."""
        await self._write(self._merge.release())
        await self.sender.wait_for_acknowledgements()
        consumer, self._sources, self._next = self.consumer, {}, {}
        self._numbers = {
            p: n for n, p in enumerate(p for p in partitions if p.topic == self.topics.transactions)
        }
        if partitions:
            marks = await consumer.committed_offsets(partitions)
            firsts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
            if not marks:
                await self._check_is_first_start()
        for partition in partitions:
            offset, source = marks.get(partition, (-1, ""))
            if not 0 <= offset <= ends[partition]:
                offset, source = await self._start_of(partition, ends[partition]), ""
            if offset < firsts[partition] and partition in self._numbers:
                raise ClusterError(
                    f"retention removed records {offset} to {firsts[partition] - 1} of "
                    f"{partition.topic!r}, partition {partition.partition}, before they were "
                    f"scored; to go on without them, reset the "
                    f"offsets of group {self.settings.name}-intake"
                )
            self._next[partition] = max(offset, firsts[partition])
            self._sources[partition] = source or uuid.uuid4().hex[:12]
        self._committed = self._next.copy()
        # A new name must be safe before any row carries it. This fails only in a rebalance.
        return self._next.copy() if await self._commit(self._next) else {}

    def wants(self, partition: TopicPartition) -> bool:
        return (
            partition not in self._numbers
            or self._merge.held(self._numbers[partition]) < _MOST_HELD
        )

    async def process(self, fetch: dict[TopicPartition, Fetched]) -> None:
        records: list[Any] = []
        origins, letters = [], []
        for partition, fetched in fetch.items():
            if partition in self._numbers:
                records += fetched.records
                origins.append(np.full(len(fetched.records), self._numbers[partition]))
            else:
                await self._forward(partition, fetched.records)
            self._next[partition] = fetched.end
        if records:
            self._read.inc(len(records))
            sources = np.concatenate(origins)
            for at in range(0, len(records), _DECODED_TOGETHER):
                part = slice(at, at + _DECODED_TOGETHER)
                letters += await self._decode(records[part], sources[part])
            await self.refuse(letters)
        behind = [n for p, n in self._numbers.items() if self.consumer.backlog(p) != 0]
        await self._write(self._merge.release(behind))

    async def checkpoint(self, *, last: bool) -> None:
        async with self.lock:
            if last or time.monotonic() - self._moved_at > _LONGEST_HOLD:
                await self._write(self._merge.release())
            held = {p: self._merge.first_offset(n) for p, n in self._numbers.items()}
            offsets = {p: at if held.get(p) is None else held[p] for p, at in self._next.items()}
        if not (moved := {p: at for p, at in offsets.items() if at != self._committed[p]}):
            return
        await self.sender.wait_for_acknowledgements()
        marks = await self.consumer.committed_offsets(list(moved))
        if any(marks.get(p, (-1, ""))[1] != self._sources[p] for p in moved):
            self.live = False  # The topic was re-created under us. Take positions afresh.
        elif await self._commit(moved):
            self._committed |= moved

    async def _commit(self, offsets: dict[TopicPartition, Any]) -> bool:
        return await self.commit({p: (offset, self._sources[p]) for p, offset in offsets.items()})

    async def _check_is_first_start(self) -> None:
        """Kafka forgets a group that has had no members for a week. To read the input again from
        its start would then count it twice."""
        if max(await end_offsets(self.settings, self.topics.log)) <= 1:  # As `bootstrap` leaves it.
            return
        numbers = {topic: self.consumer.partitions_for_topic(topic) or () for topic in self.inputs}
        inputs = [TopicPartition(topic, n) for topic in numbers for n in numbers[topic]]
        if not await self.consumer.committed_offsets(inputs):
            raise ClusterError(
                f"Kafka has lost the offsets of group {self.settings.name}-intake; reset them on "
                f"{self.topics.transactions!r} to the time at which scoring stopped"
            )

    async def _start_of(self, partition: TopicPartition, end: int) -> int:
        start = self.deployment.start if partition in self._numbers else 0
        found = (await self.consumer.offsets_for_times({partition: int(start * 1_000)}))[partition]
        return found.offset if found else end

    def _use_schema(self, schema: Schema) -> None:
        self._config = ScoringConfig.of(self.settings, schema)
        self._decoders = Decoders(self.settings, partial(TransactionDecoder, schema=schema))

    async def _decode(self, records: list[Any], sources: np.ndarray) -> list[DeadLetter]:
        """Give the good records to the interleaver. Returns the others.

        The first values of an attribute fix its kind for the deployment, and are then read again.
        """
        while True:
            batches, dead_letters = self._decode_runs(records, sources)
            schema = self._config.schema
            kinds: dict[str, AttributeKind] = {}
            for batch in batches:
                kinds = kinds_seen(batch, schema) | kinds
            if not kinds:
                break
            deployment = await extend_schema(self.settings, schema.with_kinds(kinds))
            self._use_schema(schema.with_kinds(deployment.schema.extra_fields))
            for name in kinds:
                log.info("Attribute %r is a %s", name, self._config.schema.extra_fields[name])
        for batch in batches:
            self._merge.add(batch)
        return dead_letters

    def _decode_runs(
        self, records: list[Any], sources: np.ndarray
    ) -> tuple[list[Transactions], list[DeadLetter]]:
        partitions = list(self._numbers)
        batches, letters = [], []
        for rows, part, decoder in self._decoders.runs(records):
            arrivals = arrival_times(part)
            batch, refused = decoder.decode(list(map(attrgetter("value"), part)), arrivals)
            batch.rows["offset"] = list(map(attrgetter("offset"), part))
            batch.rows["source"] = sources[rows]
            for row, refusal in sorted(refused.items()):
                (topic, number), record = partitions[batch.rows["source"][row]], part[row]
                letters.append(dead_letter(refusal, topic, number, record.offset, record.value))
            if refused:
                batch = batch.take(np.delete(np.arange(len(batch)), list(refused)))
            batches.append(batch)
        return batches, letters

    async def _write(self, released: tuple[Transactions, np.ndarray] | None) -> None:
        if released is None:
            return
        batch, order = released
        self._moved_at = time.monotonic()
        sources = tuple(self._sources[partition] for partition in self._numbers)
        shards = shard_of(batch.rows["client"], self._config.shards)[order]
        for shard in range(self._config.shards):
            if (rows := order[shards == shard]).size:
                packed = [
                    pack(Arrivals(self._config, p, sources)) for p in split_to_fit(batch.take(rows))
                ]
                await self.sender.send(self.topics.log, shard, packed)

    async def _forward(self, partition: TopicPartition, records: list[Any]) -> None:
        """Risk, models and pins go to every shard unchanged. Their stamps expose a repeat."""
        wanted = []
        for record in records:
            message = unpack(record.value, Risk | ModelRecord, place_of(record, partition))
            if isinstance(message, Risk | Pin) or (isinstance(message, Refit) and message.model):
                wanted.append(record.value)
        for shard in range(self._config.shards):
            await self.sender.send(self.topics.log, shard, wanted)
