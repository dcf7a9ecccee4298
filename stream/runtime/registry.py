"""The models topic: the deployment's fixed facts, every refit's verdict, and the pin."""

import asyncio
import time
from dataclasses import dataclass

from aiokafka.errors import KafkaError

from stream.errors import ClusterError, InputError
from stream.records.control import Claim, Deployment, ModelRecord, Pin, Refit
from stream.records.envelope import pack, unpack
from stream.runtime.kafka.connection import check_connection, place_of, read_whole
from stream.runtime.kafka.sender import Sender
from stream.runtime.kafka.topics import Topics
from stream.scoring.scorer import ActiveModel
from stream.settings import Settings

_ATTEMPTS = 10


@dataclass
class Registry:
    deployment: Deployment | None
    refits: list[Refit]
    active_model: ActiveModel
    claimed: bool  # Some learner has run.
    end: int

    @classmethod
    async def read(cls, settings: Settings) -> "Registry":
        registry, topic = cls(None, [], ActiveModel(), False, 0), Topics(settings).models
        for record in await read_whole(settings, topic):
            said = unpack(record.value, ModelRecord, place_of(record, (topic, 0)))
            registry.end = record.offset + 1
            registry.claimed |= isinstance(said, Claim)
            if isinstance(said, Deployment):  # If two workers raced to create it, the first won.
                registry.deployment = registry.deployment or said
            if isinstance(said, Refit):
                registry.refits.append(said)
            if isinstance(said, Refit | Pin):
                registry.active_model.follow(said)
        return registry

    def find(self, name: str) -> Refit:
        """By a model's name, or any part of it that is unique."""
        found = {r.verdict.model: r for r in self.refits if name and name in r.verdict.model}
        if len(found) != 1:
            count = "more than one model" if found else "no model"
            raise InputError(f"{count} is called {name!r}; see `fraud-stream model list`")
        return found.popitem()[1]

    def previous(self) -> Refit:
        """The model that was promoted before the one that is deciding."""
        promoted = [refit for refit in self.refits if refit.model]
        names = [refit.verdict.model for refit in promoted]
        if (deciding := self.active_model.model.name) not in names[1:]:
            raise InputError(f"no model was promoted before {deciding}")
        return promoted[names.index(deciding, 1) - 1]

    async def pin(self, settings: Settings, model: bytes | None) -> None:
        """The pin holds the model itself, so it needs no learner."""
        await publish(settings, Pin(self.end, model))


def key_of(record: ModelRecord) -> bytes:
    """Compaction keeps the last pin and the last claim, and all the rest."""
    if isinstance(record, Refit):
        return b"refit/%d/%d" % record.stamp
    if isinstance(record, Deployment):
        return b"deployment/%f" % record.created
    return type(record).__name__.lower().encode()


async def publish(settings: Settings, record: ModelRecord) -> None:
    async with Sender(settings) as sender:
        await sender.send_one(Topics(settings).models, key_of(record), pack(record))


async def open_deployment(settings: Settings) -> Deployment:
    """Check the cluster, and create whatever is missing."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return await _open_deployment(settings)
        except KafkaError as error:  # One broker of several may have only just died.
            if not error.retriable:
                raise
        await asyncio.sleep(1)
    return await _open_deployment(settings)


async def _open_deployment(settings: Settings) -> Deployment:
    await check_connection(settings)
    await Topics(settings).prepare()
    while not (deployment := (await Registry.read(settings)).deployment):
        now = time.time()
        start = settings.start_time(now)
        await publish(settings, Deployment(now, settings.shards, start, settings.attributes))
    if deployment.shards != settings.shards:
        raise ClusterError(
            f"this deployment was created with {deployment.shards} shards; set --shards to match"
        )
    return deployment
