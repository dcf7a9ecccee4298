"""A consumer that hands out each partition's records as one list, of a bounded size.

It uses aiokafka's private parts, which `tests/runtime/test_contracts.py` covers.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import FetchError, FetchResult
from aiokafka.protocol.fetch import FetchRequest

from stream.runtime.kafka.aiokafka_hooks import back_off_metadata_requests
from stream.runtime.kafka.record_batches import Fetched, PartitionReader

_FETCH_BYTES = 2 << 20  # Of one partition, as Kafka stores them.
_POLL_BYTES_OF_A_PARTITION = 4 << 20  # In memory, once expanded.
_POLL_BYTES = 32 << 20
_EMPTY_FETCHES_BEFORE_SKIPPING = 5


class BatchingConsumer(AIOKafkaConsumer):
    """Reads only committed records. Call `poll`, and never `getone` or `getmany`.

    `compacted_topics` are expected to have gaps. `on_gap` is told how many records are missing
    from a partition of any other topic.
    """

    def __init__(
        self,
        *,
        compacted_topics: Collection[str] = (),
        on_gap: Callable[[TopicPartition, int], None] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            isolation_level="read_committed", max_partition_fetch_bytes=_FETCH_BYTES, **options
        )
        self._compacted_topics = compacted_topics
        self._on_gap = on_gap
        self._fetch_responses: dict[int, Any] = {}  # By broker.
        self._empty_fetches: Counter[TopicPartition] = Counter()
        self.fetched_at = time.monotonic()  # When a broker last answered a fetch.
        self._send_request = self._client.send
        self._client.send = self._send_and_keep_fetch_response
        back_off_metadata_requests(self._client)

    async def start(self) -> None:
        await super().start()
        self._send_fetch = self._fetcher._proc_fetch_request
        self._fetcher._proc_fetch_request = self._fetch

    async def poll(
        self, partitions: Collection[TopicPartition], timeout: float
    ) -> dict[TopicPartition, Fetched]:
        """The next records of these partitions, waiting up to `timeout` seconds for some."""
        self._coordinator.check_errors()
        buffered = self._fetcher._records
        if buffered.keys().isdisjoint(partitions):
            waiter = self._fetcher._create_fetch_waiter()
            try:
                await asyncio.wait([waiter], timeout=timeout)
            finally:
                waiter.cancel()
            if not waiter.cancelled():
                waiter.result()

        available = [partition for partition in buffered if partition in partitions]
        for partition in available:
            if isinstance(buffered[partition], FetchError):
                self._release(partition).check_raise()

        polled = {}
        room = _POLL_BYTES
        for partition in available:
            if room <= 0:
                break
            result = buffered[partition]
            if not result.check_assignment(partition):  # Revoked, paused or moved meanwhile.
                self._release(partition)
                continue
            reader = result._partition_records
            polled[partition], nbytes, compacted = reader.read(_POLL_BYTES_OF_A_PARTITION)
            room -= nbytes
            result._update_position()
            buffered.move_to_end(partition)
            if reader.exhausted:
                self._release(partition)
            if compacted and self._on_gap and partition.topic not in self._compacted_topics:
                self._on_gap(partition, compacted)
        return polled

    def _release(self, partition: TopicPartition) -> Any:
        """Drop what is buffered for the partition, so that it is fetched again."""
        self._fetcher._notify(self._fetcher._wait_consume_future)
        return self._fetcher._records.pop(partition)

    async def _send_and_keep_fetch_response(self, broker: int, request: Any, **options: Any) -> Any:
        response = await self._send_request(broker, request, **options)
        if isinstance(request, FetchRequest):
            self._fetch_responses[broker] = response
        return response

    async def _fetch(self, assignment: Any, broker: int, request: Any) -> bool:
        """aiokafka's own fetch, with our reader in place of its own. True if there is news."""
        has_news = await self._send_fetch(assignment, broker, request)
        response = self._fetch_responses.pop(broker, None)
        if response is None or not assignment.active:
            return has_news
        answers = dict(_answers_in(response))
        if answers:
            self.fetched_at = time.monotonic()
        is_empty = not any(answer.data for answer in answers.values())
        for partition, answer in answers.items():
            result = self._fetcher._records.get(partition)
            if isinstance(result, FetchResult):
                start = result._partition_records.next_fetch_offset
                # It is in a reference cycle, which would keep the response in memory.
                result._partition_records._records_iterator = None
                result._partition_records = PartitionReader(answer.data, start, answer.aborted)
                self._empty_fetches.pop(partition, None)
            elif is_empty and partition.topic in self._compacted_topics:
                has_news |= self._skip_empty_tail(assignment, partition, answer.last_stable_offset)
        return has_news

    def _skip_empty_tail(self, assignment: Any, partition: TopicPartition, end: int) -> bool:
        """Before Kafka 4, compaction can remove a log's last batches, and no fetch reaches its
        end. Several empty answers in a row show that nothing is left there."""
        state = assignment.state_value(partition)
        if not state.has_valid_position or state.position >= end:
            self._empty_fetches.pop(partition, None)
            return False
        self._empty_fetches[partition] += 1
        if self._empty_fetches[partition] < _EMPTY_FETCHES_BEFORE_SKIPPING:
            return False
        del self._empty_fetches[partition]
        state.consumed_to(end)
        self._fetcher._records[partition] = FetchResult(
            partition, assignment=assignment, partition_records=PartitionReader(b"", end), backoff=0
        )
        return True


class _Answer(NamedTuple):
    last_stable_offset: int
    aborted: list[tuple[int, int]]
    data: bytes


def _answers_in(response: Any) -> Iterator[tuple[TopicPartition, _Answer]]:
    """What a fetch response says of each partition that has no error."""
    aborted_position = -3 if response.API_VERSION >= 11 else -2
    for topic, partitions in response.topics:
        for fields in partitions:
            number, error_code, _, last_stable_offset = fields[:4]
            if not error_code:
                answer = _Answer(last_stable_offset, fields[aborted_position] or [], fields[-1])
                yield TopicPartition(topic, number), answer
