"""What intake, scorer and learner have in common: fetches in, acknowledged writes out."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from stream.events.messages import Cause, DeadLetter
from stream.records.control import Deployment
from stream.runtime import metrics
from stream.runtime.kafka.aiokafka_hooks import BatchingConsumer
from stream.runtime.kafka.sender import Sender
from stream.runtime.kafka.topics import Topics
from stream.scoring.outputs import to_json
from stream.settings import Settings


class Fetched(NamedTuple):
    records: list[Any]  # Each has an offset, a timestamp, a value and headers.
    end: int  # The offset to read next.


class Stage(ABC):
    """The transport calls `assign` and `process` under `lock`, and so never both at once."""

    name: str
    tick = 0.0  # The least time between fetches, unless there is a backlog.
    checkpoint_interval = 1.0
    patience = 180.0  # How long it may go without progress and still be healthy.
    alone = False  # One member of the group takes every partition.

    consumer: BatchingConsumer

    def __init__(self, settings: Settings, deployment: Deployment, sender: Sender) -> None:
        self.settings, self.deployment, self.sender = settings, deployment, sender
        self.topics = Topics(settings)
        self.lock, self.checkpointing = asyncio.Lock(), asyncio.Lock()
        self.live = False  # It has been told its present partitions, and is not stopping.
        self.stopping = False
        self.progressed_at = time.monotonic()
        metrics.REBALANCES.labels(self.name)

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]: ...

    @abstractmethod
    async def assign(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """Take these partitions and drop all others. Returns where to read each.

        It is cancelled if the partitions change meanwhile, and then called again.
        """

    @abstractmethod
    async def process(self, fetch: dict[TopicPartition, Fetched]) -> None:
        """Each partition's records follow on from its last, or from where `assign` said."""

    @abstractmethod
    async def checkpoint(self, *, last: bool) -> None:
        """Wait for acknowledgements, then commit. `last` says that nothing will follow for now."""

    def wants(self, partition: TopicPartition) -> bool:
        return True

    @property
    def ready(self) -> bool:
        heard = time.monotonic() - self.consumer.heard_at if self.live else 0
        return self.live and (heard < 15 or not self.consumer.assignment())

    @property
    def healthy(self) -> bool:
        return time.monotonic() - self.progressed_at < self.patience

    def lags(self) -> dict[str, int]:
        lags = dict.fromkeys(self.inputs, 0)
        for partition in self.consumer.assignment() if self.live else ():
            if partition.topic in lags:
                lags[partition.topic] += self.consumer.backlog(partition) or 0
        return lags

    async def finish(self) -> None:
        """Stop taking fetches, and commit what was done, before the partitions go to another."""
        async with self.checkpointing:
            if self.live:
                self.live = False
                await self.checkpoint(last=True)

    async def keep_checkpointing(self) -> None:
        while True:
            await asyncio.sleep(self.checkpoint_interval)
            if hasattr(self, "consumer") and not self.stopping:
                self.consumer.check()
            async with self.checkpointing:
                if self.live and not self.stopping:
                    await self.checkpoint(last=False)

    async def commit(self, offsets: dict[TopicPartition, Any]) -> bool:
        """False if the partitions are no longer ours. Their next owner then repeats a little."""
        try:
            if offsets:
                await self.consumer.commit(offsets)
        except (CommitFailedError, IllegalStateError):
            return False
        return True

    def expect_causes(self) -> None:
        """Start the counters at zero, so that the first dead letter shows as an increase."""
        for cause in get_args(Cause):
            metrics.DEAD_LETTERS.labels(self.name, cause)

    async def refuse(self, letters: Iterable[DeadLetter]) -> None:
        if letters := list(letters):
            for cause, count in Counter(letter.cause for letter in letters).items():
                metrics.DEAD_LETTERS.labels(self.name, cause).inc(count)
            await self.sender.send(self.topics.dead_letters, 0, to_json(letters))


def arrival_times(records: list[Any]) -> np.ndarray:
    """When each record reached Kafka, as far as its producer can be believed."""
    now = time.time()
    stated = np.array(list(map(attrgetter("timestamp"), records)), float) / 1_000
    return np.where((stated > 0) & (stated < now), stated, now)
