"""Every use of aiokafka's private parts. `transport.py` holds Faust's.

They spare Python work for each record, pace the fetches, and mend what would lose our place.
`tests/runtime/test_contracts.py` fails if a new release moves one.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, repeat, takewhile
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.structs import OffsetAndMetadata

_BUSY = 80  # Records in a fetch. From here on its fixed cost matters less than its delay.


def fill_batch(
    batch: Any, keys: Sequence[bytes] | None, values: Sequence[bytes | None], headers: list
) -> int:
    """Append records until the batch is full, in a loop that stays in C. Returns how many fit."""
    now = repeat(int(time.time() * 1_000))
    appended = map(
        batch._builder.append, count(), now, keys or repeat(None), values, repeat(headers)
    )
    batch._relative_offset = len(list(takewhile(bool, appended)))
    return batch._relative_offset


class BatchingConsumer(AIOKafkaConsumer):
    """Gives each partition's share of a fetch as one list, and fetches once a `tick`, or twice.

    It reads a newly assigned partition only after `seek` and `resume`.
    """

    def __init__(self, *, tick: float, whole: set[str], **options: Any) -> None:
        super().__init__(**options)
        self._tick, self._whole = tick, whole
        self._due: dict[int, float] = {}  # By broker.
        self.heard_at = time.monotonic()

    async def start(self) -> None:
        await super().start()
        self._fetch_now = self._fetcher._proc_fetch_request
        self._fetcher._proc_fetch_request = self._fetch
        self._fetcher._update_fetch_positions = _park
        self._commit_now = self._coordinator._do_commit_offsets
        self._coordinator._do_commit_offsets = self._commit

    @property
    def term(self) -> object | None:
        """Stands for the present assignment. None while the group is rebalancing."""
        state = self._subscription
        return None if state.reassignment_in_progress else state.subscription.assignment

    def check(self) -> None:
        """Raise whatever has stopped aiokafka's own tasks, which would else wait for a fetch."""
        if self._coordinator:
            self._coordinator.check_errors()
            if self._fetcher.error_future.done():
                self._fetcher.error_future.result()

    def backlog(self, partition: TopicPartition) -> int | None:
        """The records beyond those handed out, as of the last fetch. None before the first."""
        assignment = self._subscription.subscription.assignment
        state = assignment and assignment.state_value(partition)
        if not state or state.lso is None or not state.has_valid_position:
            return None
        return max(state.lso - state.position, 0)

    async def committed_offsets(
        self, partitions: Sequence[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Committed offsets with their metadata, which `committed` leaves out.

        aiokafka also ignores an error for the whole request, so a coordinator that has moved or is
        still loading would seem to hold no offsets, and we would read everything again.
        """
        coordinator, numbers = self._coordinator, defaultdict(list)
        for partition in partitions:
            numbers[partition.topic].append(partition.partition)
        request = OffsetFetchRequest(coordinator.group_id, list(numbers.items()))
        while True:
            await coordinator.ensure_coordinator_known()
            try:
                return _marks_in(await coordinator._send_req(request), coordinator.group_id)
            except errors.KafkaError as error:
                if not error.retriable:
                    raise
                coordinator.coordinator_dead()
                await asyncio.sleep(0.1)

    async def leave(self) -> None:
        """Leave the group, so that the others need not wait for our session to run out."""
        if self._coordinator:
            await self._coordinator.close()

    async def _commit(self, assignment: Any, offsets: Any) -> None:
        """aiokafka would retry until a deleted topic came back, and give it the old offsets."""
        try:
            await self._commit_now(assignment, offsets)
        except errors.UnknownTopicOrPartitionError as error:
            raise errors.CommitFailedError from error

    async def _fetch(self, assignment: Any, node: int, request: Any) -> bool:
        asked = [TopicPartition(topic, p[0]) for topic, parts in request.topics for p in parts]
        wait = self._due.get(node, 0.0) - time.monotonic()
        if wait > 0 and not any(map(self.backlog, asked)):
            try:
                await asyncio.sleep(wait)
            except asyncio.CancelledError:  # As aiokafka's own does.
                return False
        started = time.monotonic()
        stamps = [assignment.state_value(partition).timestamp for partition in asked]
        woken = await self._fetch_now(assignment, node, request)
        if stamps != [assignment.state_value(partition).timestamp for partition in asked]:
            self.heard_at = time.monotonic()
        fetched = 0
        for partition in asked:
            result = self._fetcher._records.get(partition)
            if partition.topic in self._whole and isinstance(result, FetchResult):
                records = result._partition_records
                records._records_iterator = _as_one(records)
                fetched += self.backlog(partition) or 0
        self._due[node] = started + self._tick / (2 if fetched > _BUSY else 1)
        return woken


async def _park(assignment: Any, node: int, partitions: list[TopicPartition]) -> bool:
    """In place of aiokafka's search for a position, which dies if a leader moves meanwhile."""
    for state in map(assignment.state_value, partitions):
        if not state.has_valid_position:
            state.seek(0)
            state.pause()
    return False


def _marks_in(response: Any, group: str) -> dict[TopicPartition, OffsetAndMetadata]:
    if response.error_code:
        raise errors.for_code(response.error_code)(group)
    marks = {}
    for topic, partitions in response.topics:
        for number, offset, metadata, code in partitions:
            if code not in (0, errors.UnknownTopicOrPartitionError.errno):
                raise errors.for_code(code)(topic)
            if offset >= 0:
                marks[TopicPartition(topic, number)] = OffsetAndMetadata(offset, metadata)
    return marks


def _as_one(fetched: Any) -> Iterator[tuple[list[Any], int]]:
    """Yields once: all the records, and the offset after them."""
    if fetched._aborted_transactions:
        yield list(fetched._unpack_records()), fetched.next_fetch_offset
        return
    records: list[Any] = []
    while fetched._records.has_next():
        batch, start = fetched._records.next_batch(), fetched.next_fetch_offset
        if not batch.validate_crc():
            raise errors.CorruptRecordException(f"Invalid CRC - {fetched._tp}")
        if not batch.is_control_batch:
            records += (
                batch if batch.base_offset >= start else (r for r in batch if r.offset >= start)
            )
        fetched.next_fetch_offset = max(batch.next_offset, start)
    yield records, fetched.next_fetch_offset
