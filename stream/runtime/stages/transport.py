"""Faust with one event for each fetch. Every use of Faust's private parts is here.

Faust keeps the agents, the assignor, rebalancing and table recovery. What it would do for each
record costs fifty times our whole budget, and neither of its guarantees is safe, so a stage
positions its own partitions and commits its own offsets. See docs/architecture.md.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

import faust
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)
from aiokafka.errors import IllegalStateError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import Service
from mode.utils.futures import maybe_async

from stream.runtime import metrics
from stream.runtime.kafka.aiokafka_hooks import BatchingConsumer
from stream.runtime.kafka.connection import options
from stream.runtime.stages.stage import Fetched, Stage

_FAUST_LOG = logging.getLogger("faust")
_POLL = 0.5
_PARTITION_BYTES = 2 << 20  # Of one fetch. It bounds memory however far behind we are.


@dataclass
class Delivery:
    """One fetch on its way to the agent. The next is not handed over until this one is done."""

    fetch: dict[TopicPartition, Fetched]
    term: object
    taken: bool = False
    done: asyncio.Event = field(default_factory=asyncio.Event)


class StageApp(faust.App):
    """Runs one stage as one agent."""

    logger = _FAUST_LOG

    class BootStrategy(faust.app.BootStrategy):
        enable_kafka_producer = False  # Faust's only logs a write that Kafka refuses.

    def __init__(self, stage: Stage, on_failure: Callable[[BaseException], None]) -> None:
        settings = stage.settings
        super().__init__(
            f"{settings.name}-{stage.name}",
            broker="batch://",
            broker_session_timeout=float(settings.session_timeout),
            broker_request_timeout=max(90.0, settings.session_timeout),
            store="memory://",
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            web_bind="127.0.0.1",
            loop=asyncio.get_running_loop(),
        )
        self.stage, self.on_failure = stage, on_failure
        self.recovered_generation: int | None = None
        topic = self.topic(*stage.inputs, schema=_Undecoded(), acks=False)
        self.agent(topic, name=stage.name)(self._agent)
        self.on_partitions_revoked.connect(self._on_revoked, weak=False)

    async def _agent(self, deliveries: faust.StreamT) -> None:
        stage = self.stage
        try:
            async for delivery in deliveries:
                if not delivery.taken:
                    delivery.taken = True
                    async with stage.lock:
                        if stage.live and delivery.term is stage.consumer.term:
                            await stage.process(delivery.fetch)
                    delivery.done.set()
        except BaseException as error:  # Faust would skip the batch and carry on.
            self.on_failure(error)

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        await self.stage.finish()

    def table_of_bytes(self, topic: str) -> MutableMapping[bytes, bytes]:
        """A Faust table that is recovered from `topic`. Whoever changes it writes the topic too."""
        raw: dict[str, Any] = {"key_type": bytes, "value_type": bytes}
        codecs: dict[str, Any] = {"key_serializer": "raw", "value_serializer": "raw"}
        changelog = self.topic(topic, acks=False, allow_empty=True, **raw, **codecs)
        return self.Table(topic, changelog_topic=changelog, **raw).data

    def on_rebalance_start(self) -> None:
        self.recovered_generation = None
        super().on_rebalance_start()

    def on_rebalance_end(self) -> None:
        self.recovered_generation = self.consumer_generation_id
        super().on_rebalance_end()

    async def on_first_start(self) -> None:
        """Faust would make a data directory that nothing uses."""

    async def crash(self, reason: BaseException) -> None:
        self.on_failure(reason)


class _Undecoded(faust.Schema):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Delivery:
        return message.value


class _OldestTakesAll(AbstractPartitionAssignor):
    """The others stand by."""

    name = "oldest-takes-all"
    _born = time.time_ns().to_bytes(8, "big")

    @classmethod
    def metadata(cls, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(0, list(topics), cls._born)

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        oldest = min(members, key=lambda member: members[member].user_data)
        topics = members[oldest].subscription
        everything = [
            (topic, sorted(cluster.partitions_for_topic(topic) or ())) for topic in topics
        ]
        return {
            member: ConsumerProtocolMemberAssignment(0, everything if member == oldest else [], b"")
            for member in members
        }

    @classmethod
    def on_assignment(cls, assignment: Any) -> None:
        pass


class _InlineThread(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread, run on the main loop instead. Two threads would only take turns at
    the interpreter, and each hand-over costs more than scoring a hundred transactions."""

    app: StageApp
    logger = _FAUST_LOG

    async def start(self) -> None:
        await Service.start(self)

    async def maybe_start(self) -> bool:
        return await Service.maybe_start(self)

    async def call_thread(self, fun: Callable, *args: Any, **kwargs: Any) -> Any:
        return await maybe_async(fun(*args, **kwargs))

    async def crash(self, error: BaseException) -> None:
        self.app.on_failure(error)

    def _create_worker_consumer(self, transport: Any) -> BatchingConsumer:
        stage = self.app.stage
        shared = self.app.assignor if self.app.tables else RoundRobinPartitionAssignor
        stage.consumer = BatchingConsumer(
            **options(stage.settings),
            tick=stage.tick,
            whole=set(stage.inputs),
            group_id=self.app.conf.id,
            partition_assignment_strategy=[_OldestTakesAll if stage.alone else shared],
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=int(_POLL * 1_000),
            max_partition_fetch_bytes=_PARTITION_BYTES,
            session_timeout_ms=int(stage.settings.session_timeout * 1_000),
            heartbeat_interval_ms=1_000,
            rebalance_timeout_ms=30_000,
            max_poll_interval_ms=int(stage.patience * 1_000),
            metadata_max_age_ms=10_000,  # So that new input partitions are found soon.
        )
        return stage.consumer


class _BatchConsumer(driver.Consumer):
    app: StageApp
    logger = _FAUST_LOG
    _term: object = None
    _delivery: Delivery | None = None

    def _new_consumer_thread(self) -> _InlineThread:
        return _InlineThread(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> dict:
        """The stage says where to read, in `_position`."""
        return {}

    async def verify_all_partitions_active(self) -> None:
        """Faust's warnings assume its own acknowledgements. /healthz watches progress instead."""

    async def _wait_next_records(self, timeout: float) -> tuple[dict | None, None]:
        try:
            return await self._next_records() or None, None
        except OffsetOutOfRangeError as error:
            # A topic was re-created or cut by retention. The stage tells which when it is asked
            # for positions again.
            self.log.info("Positioning again after %r", error)
            self._term = None
        except IllegalStateError:  # A partition was revoked meanwhile.
            self._term = None
        except Exception as error:
            self.app.on_failure(error)
        await asyncio.sleep(0.1)
        return None, None

    async def _next_records(self) -> dict | None:
        """Returns the changelog's records for Faust to dispatch. Input is delivered from here."""
        app, stage = self.app, self.app.stage
        while not stage.stopping and self.flow_active and (term := stage.consumer.term):
            inputs = sorted(p for p in stage.consumer.assignment() if p.topic in stage.inputs)
            if app.recovered_generation != app.consumer_generation_id:
                return await self._recover(inputs)
            if term is not self._term or not stage.live:
                await self._position(term, inputs)
                return None
            await self._deliver(term, inputs)
        return await asyncio.sleep(0.05, {})

    async def _deliver(self, term: object, inputs: list[TopicPartition]) -> None:
        """Hand the agent a fetch, unless it has yet to finish the last."""
        stage, delivery = self.app.stage, self._delivery
        if not delivery or delivery.done.is_set():
            stage.progressed_at = time.monotonic()
            if not (wanted := list(filter(stage.wants, inputs))):
                return await asyncio.sleep(0.05 if inputs else _POLL)
            if not (fetch := await stage.consumer.getmany(*wanted, timeout_ms=int(_POLL * 1_000))):
                return None
            fetched = {partition: Fetched(*whole) for partition, (whole,) in fetch.items()}
            delivery = self._delivery = Delivery(fetched, term)
        if not delivery.taken and stage.consumer.term is term:  # New, or Faust cleared its queues.
            carrier = TP(*next(iter(delivery.fetch)))
            record = ConsumerRecord(*carrier, 0, 0, 0, None, delivery, None, 0, 0, ())
            await self.callback(self._to_message(carrier, record))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL):
                await delivery.done.wait()
        return None

    async def _recover(self, inputs: list[TopicPartition]) -> dict | None:
        """Read the table's changelog and no input, which Faust resumes before it is positioned."""
        consumer = self.app.stage.consumer
        consumer.pause(*inputs)
        active = self._get_active_partitions()  # Faust's own type, which aiokafka refuses.
        if not (changelogs := [p for p in consumer.assignment() - set(inputs) if p in active]):
            return await asyncio.sleep(0.02, {})
        consumer.resume(*changelogs)
        if records := await consumer.getmany(*changelogs, timeout_ms=50):
            self.app.stage.progressed_at = time.monotonic()
        return records

    async def _position(self, term: object, inputs: list[TopicPartition]) -> None:
        stage = self.app.stage
        consumer = stage.consumer
        # Left unpaused, our own snapshots would be prefetched, which holds up every other fetch.
        consumer.pause(*consumer.assignment())
        async with stage.checkpointing, stage.lock:
            stage.live, self._delivery = False, None
            # It could wait on a partition that is gone, and hold up the rebalance that says so.
            assigning = asyncio.create_task(stage.assign(inputs))
            while not (await asyncio.wait([assigning], timeout=0.1))[0]:
                if consumer.term is not term or stage.stopping:
                    assigning.cancel()
            if assigning.cancelled():
                return
            offsets = assigning.result()
            metrics.REBALANCES.labels(stage.name).inc()
            if consumer.term is term and len(offsets) == len(inputs) and not stage.stopping:
                for partition, offset in offsets.items():
                    consumer.seek(partition, offset)
                consumer.resume(*inputs)
                stage.live, self._term = True, term


class BatchTransport(driver.Transport):
    Consumer = _BatchConsumer
