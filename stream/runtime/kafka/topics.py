"""The topics: created if they are missing, and refused if they could lose data."""

import asyncio
from dataclasses import dataclass
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream.errors import ClusterError, InputError
from stream.runtime.kafka.connection import administering
from stream.settings import DAY, Duration, Settings

_COMPACTED = {
    "cleanup.policy": "compact",
    # Recovery reads all that the cleaner has not removed, so let it work early and often.
    "segment.bytes": str(64 << 20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.1",
}


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    exact: bool = False  # Another number of partitions would be wrong.
    retention: float = 0.0  # The least that is safe.
    compacted: bool = False


class Topics:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.transactions, self.labels = settings.transactions_topic, settings.labels_topic
        self.scores, self.alerts = settings.scores_topic, settings.alerts_topic
        self.dead_letters = settings.dead_letters_topic
        self.log, self.snapshots, self.features, self.risk, self.models = (
            f"{settings.name}-{part}" for part in ("log", "snapshots", "features", "risk", "models")
        )

    def plan(self) -> list[Topic]:
        shards, kept = self._settings.shards, self._settings.retention
        public = self.transactions, self.scores, self.alerts
        plan = [
            *(Topic(name, shards) for name in public),
            Topic(self.labels, 1, retention=kept),
            Topic(self.dead_letters, 1),
            Topic(self.log, shards, exact=True, retention=DAY),
            Topic(self.snapshots, shards, exact=True, compacted=True),
            Topic(self.features, shards, exact=True, retention=kept),
            Topic(self.risk, 1, exact=True, retention=DAY),
            Topic(self.models, 1, exact=True, compacted=True),
        ]
        if len({topic.name for topic in plan}) < len(plan):
            raise InputError("two topics have been given the same name")
        return plan

    async def prepare(self) -> None:
        await self._prepare(self.plan(), check=True)

    async def prepare_inputs(self) -> None:
        """For a producer, which need know nothing of the deployment."""
        inputs = [topic for topic in self.plan() if topic.name in (self.transactions, self.labels)]
        await self._prepare(inputs, check=False)

    async def _prepare(self, plan: list[Topic], *, check: bool) -> None:
        async with administering(self._settings) as admin:
            existing = set(await admin.list_topics())
            known = [topic for topic in plan if topic.name in existing]
            if check:  # First, so that a wrong shard count creates nothing.
                await _check(admin, known)
            if missing := [topic for topic in plan if topic not in known]:
                await self._create(admin, missing)
                while {topic.name for topic in missing} - set(await admin.list_topics()):
                    await asyncio.sleep(0.05)

    async def _create(self, admin: AIOKafkaAdminClient, topics: list[Topic]) -> None:
        brokers = len((await admin.describe_cluster())["brokers"])
        replicas = self._settings.replication or min(brokers, 3)
        wanted = [
            NewTopic(t.name, t.partitions, replicas, None, _config(t, replicas)) for t in topics
        ]
        for name, code, *detail in (await admin.create_topics(wanted)).topic_errors:
            error = errors.for_code(code)
            if error in (
                errors.TopicAuthorizationFailedError,
                errors.ClusterAuthorizationFailedError,
            ):
                raise ClusterError(
                    f"topic {name!r} is missing or hidden from us, and we may not create it; "
                    "docs/operations.md lists the topics and ACLs"
                )
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise ClusterError(f"cannot create topic {name!r}: {detail[0] or error.__name__}")


def _config(topic: Topic, replicas: int) -> dict[str, str]:
    config = {"min.insync.replicas": "2" if replicas >= 3 else "1"}
    if topic.compacted:
        return config | _COMPACTED
    if topic.retention:
        milliseconds = int(max(topic.retention, 7 * DAY) * 1_000)
        config |= {
            "cleanup.policy": "delete",
            "retention.ms": str(milliseconds),
            "retention.bytes": "-1",
        }
    return config


async def _check(admin: AIOKafkaAdminClient, topics: list[Topic]) -> None:
    if not topics:
        return
    described = await admin.describe_topics([topic.name for topic in topics])
    partitions = {found["topic"]: len(found["partitions"]) for found in described}
    for topic in topics:
        if topic.exact and partitions[topic.name] != topic.partitions:
            raise ClusterError(
                f"topic {topic.name!r} has {partitions[topic.name]} partitions where "
                f"{topic.partitions} are needed; the shard count is fixed when a deployment is "
                "created, so set --shards to match, or choose a new --name"
            )
    by_name = {topic.name: topic for topic in topics if topic.retention or topic.compacted}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in by_name]
    for response in await admin.describe_configs(resources):
        for code, _, _, name, entries in response.resources:
            if errors.for_code(code) is errors.TopicAuthorizationFailedError:
                raise ClusterError(
                    f"we need DescribeConfigs on topic {name!r}, to check its retention"
                )
            if not code:  # A topic that another worker has only just created may be unknown yet.
                _check_config(by_name[name], {entry[0]: entry[1] for entry in entries})


def _check_config(topic: Topic, config: dict[str, Any]) -> None:
    def refuse(problem: str, remedy: str) -> ClusterError:
        return ClusterError(f"topic {topic.name!r} {problem}, which would lose data; set {remedy}")

    policy = config["cleanup.policy"]
    if policy != (needed := "compact" if topic.compacted else "delete"):
        raise refuse(f"has cleanup.policy={policy}", f"cleanup.policy={needed}")
    if 0 <= (kept := int(config["retention.ms"]) / 1_000) < topic.retention:
        remedy = (
            f"retention.ms={topic.retention * 1_000:.0f} ({Duration(topic.retention)!s}) or more"
        )
        raise refuse(f"has a retention of only {Duration(kept)!s}", remedy)
