"""The registry, for the commands that look into a deployment or steer it."""

from typing import TYPE_CHECKING

from stream.settings import Settings

if TYPE_CHECKING:
    from stream.runtime.registry import Registry


def read_registry(settings: Settings) -> "Registry":
    from stream.runtime.kafka.jobs import on_kafka
    from stream.runtime.registry import Registry

    return on_kafka(settings, lambda: Registry.read(settings))
