"""Bytewax with a whole fetch as one item.

Its own Kafka connectors wrap every message in a frozen dataclass, on the way in and on the way
out. These do the same work without, which leaves little but librdkafka and the kernel.
"""

import time

from bytewax import operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from confluent_kafka import Consumer, Message, Producer, TopicPartition

from benchmarks.speed.engines.job import CONSUMER, PRODUCER, Job, Run
from benchmarks.speed.engines.on_bytewax import Shard, run
from stream.settings import Settings

FETCHED_TOGETHER, SCORED_TOGETHER = 8_192, 2_048

Fetch = tuple[int, list[bytes]]  # A shard and its messages.


class Fetches(StatefulSourcePartition):
    def __init__(self, job: Job, shard: int, offset: int) -> None:
        client = {"bootstrap.servers": job.brokers, "group.id": job.name}
        self._consumer = Consumer(CONSUMER | client | {"enable.auto.commit": False})
        self._consumer.assign([TopicPartition(job.topic("transactions"), shard, offset)])
        self._shard, self._offset = shard, offset

    def next_batch(self) -> list[tuple[str, Fetch]]:
        if not (messages := self._consumer.consume(FETCHED_TOGETHER, 0.005)):
            return []
        self._offset = messages[-1].offset() + 1
        return [(str(self._shard), (self._shard, list(map(Message.value, messages))))]

    def snapshot(self) -> int:
        return self._offset


class Source(FixedPartitionedSource):
    def __init__(self, job: Job) -> None:
        self._job = job

    def list_parts(self) -> list[str]:
        return list(map(str, range(Settings().shard_count)))

    def build_part(self, step_id: str, for_part: str, resume_state: int | None) -> Fetches:
        return Fetches(self._job, int(for_part), resume_state or 0)


class BatchedShard(Shard):
    def on_batch(self, values: list[Fetch]) -> tuple[list[Run], bool]:
        runs, now = [], time.time()
        for shard, messages in values:
            for at in range(0, len(messages), SCORED_TOGETHER):
                runs += self.kernel(shard).process(messages[at : at + SCORED_TOGETHER], now)
        return runs, self.RETAIN


class Writes(StatelessSinkPartition):
    def __init__(self, job: Job) -> None:
        self._producer = Producer(PRODUCER | {"bootstrap.servers": job.brokers})

    def write_batch(self, items: list[tuple[str, Run]]) -> None:
        produce = self._producer.produce
        for shard, (topic, keys, values) in items:
            partition = int(shard)
            for key, value in zip(keys, values, strict=True):
                produce(topic, value, key, partition)
        self._producer.flush()  # As Bytewax's sink does, so that no snapshot precedes its outputs.


class Sink(DynamicSink):
    def __init__(self, job: Job) -> None:
        self._job = job

    def build(self, step_id: str, worker_index: int, worker_count: int) -> Writes:
        return Writes(self._job)


def main(job: Job) -> None:
    flow = Dataflow("batched")
    fetches = op.input("read", flow, Source(job))
    scored = op.stateful_batch("score", fetches, lambda saved: BatchedShard(job, saved))
    op.output("write", scored, Sink(job))
    run(job, flow)


if __name__ == "__main__":
    main(Job.begin())
