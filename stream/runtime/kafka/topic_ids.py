"""A topic's id, which tells it from a deleted topic of the same name (KIP-516, Kafka 2.8).

The id is in version 10 of the Metadata request, and aiokafka stops at version 5.
"""

from typing import Any

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

_STRING = CompactString("utf-8")
_TAGS = ("tags", TaggedFields)
_TOPIC_ID = ("topic_id", Schema(("high", Int64), ("low", Int64)))


class _MetadataResponse(Response):
    API_KEY = 3
    API_VERSION = 10
    _BROKER = (("node_id", Int32), ("host", _STRING), ("port", Int32), ("rack", _STRING), _TAGS)
    _PARTITION = (
        ("error_code", Int16),
        ("partition", Int32),
        ("leader", Int32),
        ("leader_epoch", Int32),
        ("replicas", CompactArray(Int32)),
        ("in_sync_replicas", CompactArray(Int32)),
        ("offline_replicas", CompactArray(Int32)),
        _TAGS,
    )
    _TOPIC = (
        ("error_code", Int16),
        ("name", _STRING),
        _TOPIC_ID,
        ("is_internal", Boolean),
        ("partitions", CompactArray(*_PARTITION)),
        ("authorized_operations", Int32),
        _TAGS,
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(*_BROKER)),
        ("cluster_id", _STRING),
        ("controller_id", Int32),
        ("topics", CompactArray(*_TOPIC)),
        ("authorized_operations", Int32),
        _TAGS,
    )


class _MetadataRequestStruct(RequestStruct):
    FLEXIBLE_VERSION = True
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _MetadataResponse
    SCHEMA = Schema(
        ("topics", CompactArray(_TOPIC_ID, ("name", _STRING), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        _TAGS,
    )


class _MetadataRequest(Request[_MetadataRequestStruct]):
    API_KEY = 3

    def __init__(self, topic: str) -> None:
        self._topic = topic

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([((0, 0), self._topic, {})], False, False, False, {})


async def fetch_topic_id(client: AIOKafkaClient, broker: int, topic: str) -> str:
    """Empty if Kafka is too old to have ids."""
    try:
        response = await client.send(broker, _MetadataRequest(topic))
    except NotImplementedError:
        return ""
    error_code, _, (high, low), *_ = response.topics[0]
    if error_code:
        raise errors.for_code(error_code)(topic)
    return f"{high % 2**64:016x}{low % 2**64:016x}" if high or low else ""
