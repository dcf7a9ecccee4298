"""The scorer's stage: each shard's log in, scores, alerts and features out.

The log is a write-ahead log. The committed offset says that all outputs before it are
acknowledged, so from a snapshot up to there the log is replayed in silence.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from aiokafka import TopicPartition

from stream.errors import ClusterError
from stream.events.money import comparable
from stream.records.batches import split_to_fit
from stream.records.control import Deployment
from stream.records.envelope import pack, unpack
from stream.records.log import LogRecord, Seeded
from stream.records.scored import Scored
from stream.runtime import metrics
from stream.runtime.kafka.sender import Sender
from stream.runtime.kafka.snapshots import Snapshots
from stream.runtime.stages.stage import Fetched, Stage
from stream.scoring.outputs import Outputs, to_json
from stream.scoring.scorer import Scorer, Snapshot
from stream.settings import Settings

log = logging.getLogger(__name__)
_MOST_UNSENT = 500  # Rows
_LEAST_LOG_BYTES = 32 << 20  # Replaying less than this is quicker than the snapshot is worth.


@dataclass
class Shard:
    scorer: Scorer
    next: int = 0  # Every record before this offset is in the state.
    committed: int = 0
    saved: int = 0  # The offset of the newest snapshot.
    saved_at: float = field(default_factory=time.monotonic)
    unsaved_bytes: int = 0
    # Rows for the learner wait here for the next commit, since small records waste much space.
    unsent: list[Scored] = field(default_factory=list)


class ScorerStage(Stage):
    name = "scorer"

    snapshots: Snapshots

    def __init__(self, settings: Settings, deployment: Deployment, sender: Sender) -> None:
        super().__init__(settings, deployment, sender)
        self.shards: dict[int, Shard] = {}
        self._scored = metrics.TRANSACTIONS.labels(self.name)
        self._duplicates = metrics.DUPLICATES.labels(self.name)
        self._expected = metrics.EXPECTED_FRAUDS.labels(self.name)
        self._at_risk = metrics.VALUE_AT_RISK.labels(self.name)
        self._forgotten = metrics.FORGOTTEN.labels(self.name)
        self._latency = metrics.LATENCY.labels(self.name)
        metrics.SNAPSHOTS.labels(self.name)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.topics.log,)

    @property
    def ready(self) -> bool:
        return super().ready and all(s.next >= s.committed for s in self.shards.values())

    async def assign(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """State that we still hold stays valid, since it is a function of the log alone."""
        for shard in self.shards.values():
            await self._send_features(shard)
        numbers = {partition.partition for partition in partitions}
        self.shards = {number: shard for number, shard in self.shards.items() if number in numbers}
        self.snapshots.keep_only(numbers)
        for gauge in metrics.SHARD_GAUGES:
            gauge.clear()
        if not partitions:
            return {}
        marks = await self.consumer.committed_offsets(partitions)
        ends = await self.consumer.end_offsets(partitions)
        firsts = await self.consumer.beginning_offsets(partitions)
        for partition in partitions:
            number = partition.partition
            shard = self.shards[number] = await asyncio.to_thread(self._restore, number)
            shard.committed = marks[partition].offset if partition in marks else 0
            if not firsts[partition] <= shard.next <= ends[partition]:
                raise ClusterError(
                    f"shard {number} cannot be restored: its newest whole snapshot is at offset "
                    f"{shard.next}, but {self.topics.log!r} holds {firsts[partition]} to "
                    f"{ends[partition]}; bootstrap a deployment under a new --name"
                )
            log.info("Shard %d: state at %d, live from %d", number, shard.next, shard.committed)
        self._measure()
        return {partition: self.shards[partition.partition].next for partition in partitions}

    async def process(self, fetch: dict[TopicPartition, Fetched]) -> None:
        for partition, fetched in fetch.items():
            shard = self.shards[partition.partition]
            scorer, evicted = shard.scorer, shard.scorer.clients.evicted
            outgoing: dict[str, tuple[list, list]] = defaultdict(lambda: ([], []))
            for record in fetched.records:
                outputs = scorer.apply(self._read(shard, record.offset, record.value))
                shard.next += 1
                shard.unsaved_bytes += len(record.value)
                if outputs and record.offset >= shard.committed:
                    self._encode(outputs, outgoing)
                    shard.unsent += [outputs.scored] if len(outputs.scored) else []
            if shard.next > shard.committed:
                self._forgotten.inc(scorer.clients.evicted - evicted)
            for topic, (values, keys) in outgoing.items():
                await self.sender.send(topic, scorer.shard, values, keys)
            if sum(map(len, shard.unsent)) > _MOST_UNSENT:
                await self._send_features(shard)

    async def checkpoint(self, *, last: bool) -> None:
        # 1. Copy offsets and state together. One snapshot at a time, except before stopping.
        async with self.lock:
            self._measure()
            for shard in self.shards.values():
                await self._send_features(shard)
            cut = [
                (shard, shard.next)
                for shard in self.shards.values()
                if shard.next > shard.committed
            ]
            due = sorted(filter(self._is_due, self.shards.values()), key=lambda s: -s.unsaved_bytes)
            if not self.stopping:
                due = [] if last else due[:1]
            copies = [(s, s.next, s.unsaved_bytes, s.scorer.snapshot()) for s in due]
        # 2. Wait for the outputs up to there, then commit.
        await self.sender.wait_for_acknowledgements()
        offsets = {TopicPartition(self.topics.log, shard.scorer.shard): at for shard, at in cut}
        if offsets and await self.commit(offsets):
            for shard, offset in cut:
                shard.committed = offset
        # 3. Write the snapshots. They are right even if the commit failed, the outputs being safe.
        for shard, offset, size, snapshot in copies:
            with metrics.SNAPSHOTS.labels(self.name).time():
                packed = await asyncio.to_thread(pack, snapshot, compress=True)
                await self.snapshots.write(shard.scorer.shard, offset, packed, previous=shard.saved)
            shard.saved, shard.saved_at = offset, time.monotonic()
            shard.unsaved_bytes -= size
            metrics.SNAPSHOT_BYTES.labels(self.name, shard.scorer.shard).set(len(packed))

    async def _send_features(self, shard: Shard) -> None:
        # Only small batches gain from being joined, and only those with the same features can be.
        for (_, _, small), group in groupby(
            shard.unsent, lambda s: (s.names, s.schema, len(s) < _MOST_UNSENT)
        ):
            run = list(group)
            batches = [Scored.concatenate(run)] if small else run
            packed = [
                pack(piece, compress=True) for batch in batches for piece in split_to_fit(batch)
            ]
            await self.sender.send(self.topics.features, shard.scorer.shard, packed)
        shard.unsent.clear()

    def _is_due(self, shard: Shard) -> bool:
        return shard.next > shard.saved and (
            self.stopping
            or shard.unsaved_bytes > max(shard.scorer.nbytes, _LEAST_LOG_BYTES)
            or time.monotonic() - shard.saved_at > self.settings.snapshot_interval
        )

    def _restore(self, number: int) -> Shard:
        held = self.shards.get(number)
        if not (found := self.snapshots.newest(number, after=held.next if held else 0)):
            return held or Shard(Scorer(number))
        offset, packed = found
        snapshot = unpack(packed, Snapshot, f"shard {number}'s snapshot")
        return Shard(Scorer(number, snapshot), next=offset, saved=offset)

    def _read(self, shard: Shard, offset: int, value: bytes | None) -> LogRecord:
        where = f"record {shard.next} of {self.topics.log!r}, partition {shard.scorer.shard},"
        if offset != shard.next:
            raise ClusterError(f"{where} is missing; only intake may write that topic")
        record = unpack(value, LogRecord | Seeded, where)
        if isinstance(record, Seeded):
            raise ClusterError(
                f"shard {shard.scorer.shard} was bootstrapped, but has no whole snapshot; "
                "run `fraud-stream bootstrap` to its end under a new --name"
            )
        return record

    def _encode(self, outputs: Outputs, outgoing: dict[str, tuple[list, list]]) -> None:
        self._duplicates.inc(outputs.duplicates)
        if not len(scored := outputs.scored):
            return
        scores = outputs.scores()
        if alerts := outputs.alerts(scores):
            values, keys = outgoing[self.topics.alerts]
            values += to_json(alerts)
            keys += [alert.client_id.encode() for alert in alerts]
            for reason, count in Counter(alert.reasons[0].feature for alert in alerts).items():
                metrics.ALERTS.labels(self.name, reason).inc(count)
            rows = scored.rows.compress(scored.rows["alert"])
            values_at_risk = rows["value"].clip(0) * comparable(rows["unit"], outputs.model.unit)
            self._at_risk.inc(outputs.policy.loss * rows["fraud_probability"] @ values_at_risk)
        values, keys = outgoing[self.topics.scores]
        values += to_json(scores)
        keys += outputs.keys()
        self._scored.inc(len(scored))
        self._expected.inc(scored.rows["fraud_probability"].sum())
        self._latency.observe(time.time() - outputs.transactions.rows["arrival"].min())

    def _measure(self) -> None:
        metrics.MODEL.clear()
        for number, shard in self.shards.items():
            active_model = shard.scorer.active_model
            pinned = str(bool(active_model.pinned)).lower()
            metrics.MODEL.labels(self.name, number, active_model.model.name, pinned).set(1)
            metrics.CLIENTS.labels(self.name, number).set(shard.scorer.clients.table.size)
