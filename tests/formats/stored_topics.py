"""Saves a deployment's topics and its groups' offsets to a file, and restores them in any Kafka.

Records keep their offsets and their timestamps, so the deployment's start time falls where it did.
The restored topics have no limit of retention, so that no record is ever too old for them.

Offsets go through aiokafka, since confluent-kafka does not keep their metadata byte for byte.
"""

import asyncio
import lzma

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka import Producer

from tests.pipeline import PUBLIC
from tests.runtime.cluster import Cluster

KINDS = (*PUBLIC, "log", "snapshots", "features", "risk", "models", "lists")
COMPACTED = ("snapshots", "models", "lists")
STAGES = ("intake", "scorer", "learner")


class Record(msgspec.Struct):
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Topic(msgspec.Struct):
    partitions: int
    records: list[Record]


class Commit(msgspec.Struct, order=True):
    kind: str
    partition: int
    offset: int
    metadata: str


class Stored(msgspec.Struct):
    topics: dict[str, Topic]  # By kind.
    commits: dict[str, list[Commit]]  # By stage.


def save(pipeline, path):
    path.write_bytes(lzma.compress(msgspec.msgpack.encode(read(pipeline))))


def load(path):
    return msgspec.msgpack.decode(lzma.decompress(path.read_bytes()), type=Stored)


def restore(pipeline, path):
    stored = load(path)
    cluster = Cluster(pipeline)
    for kind, topic in stored.topics.items():
        config = {
            "cleanup.policy": "compact" if kind in COMPACTED else "delete",
            "retention.ms": "-1",
            "message.timestamp.after.max.ms": str(2**63 - 1),  # Our clock may be the earlier one.
        }
        cluster.create(kind, topic.partitions, config)
    _write_records(pipeline, stored.topics)
    for stage, commits in stored.commits.items():
        asyncio.run(_write_commits(pipeline, stage, commits))
    assert read(pipeline) == stored, "Kafka does not hold what was stored"


def read(pipeline):
    cluster = Cluster(pipeline)
    kinds = filter(cluster.partitions, KINDS)  # The first release has no lists topic.
    topics = {kind: Topic(cluster.partitions(kind), _records(pipeline, kind)) for kind in kinds}
    return Stored(topics, {stage: commits_of(pipeline, stage) for stage in STAGES})


def commits_of(pipeline, stage):
    kinds = {pipeline.topic(kind): kind for kind in KINDS}
    offsets = asyncio.run(_read_offsets(pipeline, stage))
    return sorted(
        Commit(kinds[topic], partition, offset, metadata)
        for (topic, partition), (offset, metadata) in offsets.items()
    )


def _records(pipeline, kind):
    records = [
        Record(r.partition(), r.offset(), r.timestamp()[1], r.key(), r.value(), r.headers() or [])
        for r in pipeline.stream(kind)
    ]
    return sorted(records, key=lambda record: (record.partition, record.offset))


def _write_records(pipeline, topics):
    producer = Producer({"bootstrap.servers": pipeline.brokers, "enable.idempotence": True})
    for kind, topic in topics.items():
        for record in topic.records:
            producer.produce(
                pipeline.topic(kind),
                record.value,
                record.key,
                record.partition,
                timestamp=record.timestamp,
                headers=record.headers,
            )
    assert producer.flush(60) == 0


async def _read_offsets(pipeline, stage):
    admin = AIOKafkaAdminClient(bootstrap_servers=pipeline.brokers)
    await admin.start()
    try:
        return await admin.list_consumer_group_offsets(f"{pipeline.name}-{stage}")
    finally:
        await admin.close()


async def _write_commits(pipeline, stage, commits):
    offsets = {
        TopicPartition(pipeline.topic(c.kind), c.partition): (c.offset, c.metadata) for c in commits
    }
    async with AIOKafkaConsumer(
        bootstrap_servers=pipeline.brokers,
        group_id=f"{pipeline.name}-{stage}",
        enable_auto_commit=False,
    ) as consumer:
        consumer.assign(list(offsets))
        for partition in offsets:
            await consumer.committed(partition)  # Unlike a commit, this waits for a new broker.
        await consumer.commit(offsets)
