"""What an operator does to a pipeline's topics."""

from contextlib import closing

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)

from tests.pipeline import eventually


class Cluster:
    def __init__(self, pipeline):
        self.pipeline, self.topic = pipeline, pipeline.topic
        self.admin = AdminClient({"bootstrap.servers": pipeline.brokers, "log_level": 0})

    def partitions(self, kind):
        found = self.admin.list_topics(timeout=30).topics.get(self.topic(kind))
        return len(found.partitions) if found else 0

    def create(self, kind, partitions, config=None):
        done(
            self.admin.create_topics(
                [NewTopic(self.topic(kind), partitions, 1, config=config or {})]
            )
        )
        eventually(lambda: self.partitions(kind) == partitions)

    def create_on(self, kind, brokers):
        """One partition on each of these brokers, with no other replica."""
        replicas = [[broker] for broker in brokers]
        topic = NewTopic(self.topic(kind), len(brokers), replica_assignment=replicas)
        done(self.admin.create_topics([topic]))
        eventually(lambda: self.partitions(kind) == len(brokers))

    def replicas(self, kind):
        return self.admin.list_topics(timeout=30).topics[self.topic(kind)].partitions[0].replicas

    def delete(self, kind):
        done(self.admin.delete_topics([self.topic(kind)]))
        eventually(lambda: not self.partitions(kind))

    def widen(self, kind, partitions):
        done(self.admin.create_partitions([NewPartitions(self.topic(kind), partitions)]))
        eventually(lambda: self.partitions(kind) == partitions)

    def configure(self, kind, name, value):
        self._set("topic", self.topic(kind), name, value)

    def configure_broker(self, name, value):
        self._set("broker", "1", name, value)

    def cut(self, kind, offset=-1):
        """As retention does to partition 0. By default, all of it."""
        done(self.admin.delete_records([TopicPartition(self.topic(kind), 0, offset)]))

    def write(self, kind, partition, value, key=None, **options):
        producer = Producer({"bootstrap.servers": self.pipeline.brokers})
        producer.produce(self.topic(kind), value, key, partition, **options)
        assert producer.flush(60) == 0

    def open_transaction(self, kind, value, key=None):
        """Writes to partition 0. Returns the producer, which has yet to commit or abort."""
        producer = Producer(
            {"bootstrap.servers": self.pipeline.brokers, "transactional.id": self.topic(kind)}
        )
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(self.topic(kind), value, key, 0)
        assert producer.flush(60) == 0
        return producer

    def committed(self, stage, kind):
        """Of partition 0."""
        with closing(self.pipeline.consumer(f"{self.pipeline.name}-{stage}")) as consumer:
            return consumer.committed([TopicPartition(self.topic(kind), 0)], 30)[0].offset

    def _set(self, kind, resource, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        change = ConfigResource(kind, resource, incremental_configs=[entry])
        done(self.admin.incremental_alter_configs([change]))
        ask = [ConfigResource(kind, resource)]
        eventually(lambda: done(self.admin.describe_configs(ask))[0][name].value == str(value))


def done(futures):
    return [future.result(60) for future in futures.values()]
