"""The models topic: the deployment and its schema, every refit's verdict, and the pin."""

import asyncio
import time
import uuid
from dataclasses import dataclass, field

import msgspec
from aiokafka.errors import KafkaError

from stream.errors import ClusterError, InputError
from stream.features.catalogue import catalogue_of
from stream.records.control import Claim, Deployment, ModelRecord, Pin, Refit, SchemaChange
from stream.records.envelope import pack, unpack
from stream.records.schema import Schema
from stream.runtime.kafka.connection import check_connection, place_of, read_whole
from stream.runtime.kafka.sender import Sender
from stream.runtime.kafka.topics import Topics
from stream.scoring.active_model import ActiveModel
from stream.settings import Settings

_ATTEMPTS = 10


@dataclass
class Registry:
    deployment: Deployment | None = None  # With every change to its schema.
    refits: list[Refit] = field(default_factory=list)
    active_model: ActiveModel = field(default_factory=ActiveModel)
    has_had_learner: bool = False
    end_offset: int = 0

    @classmethod
    async def read(cls, settings: Settings) -> "Registry":
        registry, topic = cls(), Topics(settings).models
        for record in await read_whole(settings, topic):
            registry._apply(unpack(record.value, ModelRecord, place_of(record, (topic, 0))))
            registry.end_offset = record.offset + 1
        return registry

    def find(self, name: str) -> Refit:
        """By a model's name, or any part of it that is unique."""
        matches = {r.verdict.model: r for r in self.refits if name and name in r.verdict.model}
        if len(matches) != 1:
            count = "more than one model" if matches else "no model"
            raise InputError(f"{count} is called {name!r}; see `fraud-stream model list`")
        (refit,) = matches.values()
        return refit

    def previous(self) -> Refit:
        """The model that was promoted before the one that is deciding."""
        promoted = [refit for refit in self.refits if refit.model]
        names = [refit.verdict.model for refit in promoted]
        deciding = self.active_model.model.name
        if deciding not in names[1:]:
            raise InputError(f"no model was promoted before {deciding}")
        return promoted[names.index(deciding, 1) - 1]

    async def pin(self, settings: Settings, model: bytes | None) -> None:
        """The pin holds the model itself, so it needs no learner."""
        await publish(settings, Pin(self.end_offset, model))

    def _apply(self, message: ModelRecord) -> None:
        if isinstance(message, Deployment):  # If two workers raced to create it, the first won.
            self.deployment = self.deployment or message
        elif isinstance(message, SchemaChange) and self.deployment:
            schema = self.deployment.schema.merge(message.schema)
            self.deployment = msgspec.structs.replace(self.deployment, schema=schema)
        elif isinstance(message, Claim):
            self.has_had_learner = True
        elif isinstance(message, Refit):
            self.refits.append(message)
            self.active_model.follow(message)
        elif isinstance(message, Pin):
            self.active_model.follow(message)


def key_of(record: ModelRecord) -> bytes:
    """Compaction keeps the last pin and the last claim, and all the rest."""
    if isinstance(record, Refit):
        return b"refit/%d/%d" % record.stamp
    if isinstance(record, Deployment):
        return b"deployment/%f" % record.created
    if isinstance(record, SchemaChange):
        return f"schema/{uuid.uuid4().hex}".encode()
    return type(record).__name__.lower().encode()


async def publish(settings: Settings, record: ModelRecord) -> None:
    async with Sender(settings) as sender:
        await sender.send_one(Topics(settings).models, key_of(record), pack(record))


async def open_deployment(settings: Settings) -> Deployment:
    """Check the cluster, create whatever is missing, and add the settings' fields to the schema."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return await _open_deployment(settings)
        except KafkaError as error:  # One broker of several may have only just died.
            if not error.retriable:
                raise
        await asyncio.sleep(1)
    return await _open_deployment(settings)


async def extend_schema(settings: Settings, additions: Schema) -> Deployment:
    """Returns the deployment as it then stands. Another worker's additions may have come first."""
    await publish(settings, SchemaChange(additions))
    deployment = (await Registry.read(settings)).deployment
    assert deployment
    return deployment


async def _open_deployment(settings: Settings) -> Deployment:
    own_schema = Schema.of(settings)
    catalogue_of(own_schema)  # Refuse a clash of names before it is stored.
    await check_connection(settings)
    await Topics(settings).prepare()
    registry = await Registry.read(settings)
    while not registry.deployment:
        now = time.time()
        created = Deployment(now, settings.shards, settings.start_time(now), own_schema)
        await publish(settings, created)
        registry = await Registry.read(settings)

    deployment = registry.deployment
    if deployment.shards != settings.shards:
        raise ClusterError(
            f"this deployment was created with {deployment.shards} shards; set --shards to match"
        )
    deployment.schema.check_agrees_with(settings)
    # A deployment from before kinds were stored keeps those that its model was trained with.
    wanted = deployment.schema.merge(own_schema)
    wanted = wanted.with_kinds(registry.active_model.model.attribute_kinds)
    if wanted != deployment.schema:
        catalogue_of(wanted)
        deployment = await extend_schema(settings, wanted)
        deployment.schema.check_agrees_with(settings)
    return deployment
