"""The public messages as JSON Schema and as an AsyncAPI document."""

from importlib.metadata import metadata
from typing import Any

import msgspec

from stream.events.messages import Alert, DeadLetter, Label, Score, Transaction
from stream.settings import Settings

_DEFAULTS = Settings()
# Each message's topic, its type, and what the application does with it.
MESSAGES = {
    "transaction": (_DEFAULTS.transactions_topic, Transaction, "receive"),
    "label": (_DEFAULTS.labels_topic, Label, "receive"),
    "score": (_DEFAULTS.scores_topic, Score, "send"),
    "alert": (_DEFAULTS.alerts_topic, Alert, "send"),
    "dead-letter": (_DEFAULTS.dead_letters_topic, DeadLetter, "send"),
}


def json_schemas() -> dict[str, dict[str, Any]]:
    schemas = {}
    for name, (_, kind, _) in MESSAGES.items():
        parts = msgspec.json.schema(kind)["$defs"]
        schemas[name] = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            **parts.pop(kind.__name__),
            **({"$defs": parts} if parts else {}),
        }
    return schemas


def asyncapi() -> dict[str, Any]:
    payloads, components = msgspec.json.schema_components(
        [kind for _, kind, _ in MESSAGES.values()], ref_template="#/components/schemas/{name}"
    )
    channels, operations = {}, {}
    for (name, (topic, kind, action)), payload in zip(MESSAGES.items(), payloads, strict=True):
        message = {"summary": kind.__doc__, "payload": payload}
        if issubclass(kind, Score):
            key = {"type": "string", "description": "The client_id."}
            message["bindings"] = {"kafka": {"key": key}}
        channels[topic] = {"address": topic, "messages": {name: message}}
        operations[f"{action}-{topic}"] = {
            "action": action,
            "channel": {"$ref": f"#/channels/{topic}"},
        }
    package = metadata("fraud-stream")
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": package["Name"],
            "version": package["Version"],
            "description": package["Summary"],
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": _DEFAULTS.brokers, "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
        "components": {"schemas": components},
    }
