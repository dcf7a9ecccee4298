"""Writing to Kafka, with every acknowledgement checked."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaTimeoutError

from stream.errors import ClusterError
from stream.runtime.kafka.aiokafka_hooks import fill_batch
from stream.runtime.kafka.connection import hang_up, options
from stream.settings import Settings

_BATCH_BYTES = 768 * 1024  # Under a broker's default limit, and above our largest record.


class Sender:
    """Keeps each partition's order, and retries a passing fault for as long as it lasts.

    A write that Kafka refuses goes to `on_failure` at once, and is raised by the next call.
    """

    def __init__(
        self, settings: Settings, on_failure: Callable[[Exception], None] | None = None
    ) -> None:
        self._producer = AIOKafkaProducer(
            **options(settings),
            enable_idempotence=True,
            max_batch_size=_BATCH_BYTES,
            request_timeout_ms=30_000,
        )
        self._on_failure = on_failure
        self._failure: ClusterError | None = None
        self._unacknowledged: set[asyncio.Future] = set()
        self._partitions: dict[str, int] = {}

    async def __aenter__(self) -> Self:
        await self._producer.start()
        return self

    async def __aexit__(self, kind: type | None, *_: object) -> None:
        try:
            if kind is None:
                await self.wait_for_acknowledgements()
        finally:
            await hang_up(self._producer.stop())

    async def partitions(self, topic: str) -> int:
        if topic not in self._partitions:
            self._partitions[topic] = len(await self._producer.partitions_for(topic))
        return self._partitions[topic]

    async def send(
        self,
        topic: str,
        lane: int,
        values: Sequence[bytes | None],
        keys: Sequence[bytes] | None = None,
        headers: list[tuple[str, bytes]] | None = None,
    ) -> None:
        """Queue records for partition `lane`, modulo their number. Blocks if the queue is full."""
        done, partition = 0, lane % await self.partitions(topic)
        while done < len(values):
            batch = self._producer.create_batch()
            done += fill_batch(batch, keys and keys[done:], values[done:], headers or [])
            self._watch(topic, await self._queue(batch, topic, partition))

    async def send_one(self, topic: str, key: bytes, value: bytes) -> int:
        """Write to partition 0 and wait. Returns the record's offset."""
        sent = await self._producer.send(topic, value, key, partition=0)
        self._watch(topic, sent)
        await self.wait_for_acknowledgements()
        return sent.result().offset

    async def wait_for_acknowledgements(self) -> None:
        """Wait until all that was queued before this call is acknowledged."""
        if self._unacknowledged:
            await asyncio.wait(self._unacknowledged.copy())
        if self._failure:
            raise self._failure

    async def _queue(self, batch: object, topic: str, partition: int) -> asyncio.Future:
        while not self._failure:
            with contextlib.suppress(KafkaTimeoutError):  # Nothing was queued, so try again.
                return await self._producer.send_batch(batch, topic, partition=partition)
        raise self._failure

    def _watch(self, topic: str, sent: asyncio.Future) -> None:
        self._unacknowledged.add(sent)
        sent.add_done_callback(partial(self._acknowledged, topic))

    def _acknowledged(self, topic: str, sent: asyncio.Future) -> None:
        self._unacknowledged.discard(sent)
        if sent.cancelled() or sent.exception():
            cause = "cancelled" if sent.cancelled() else type(sent.exception()).__name__
            self._failure = ClusterError(f"Kafka did not take a write to {topic!r}: {cause}")
            if self._on_failure:
                self._on_failure(self._failure)
