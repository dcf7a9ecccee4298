"""Running a short job against Kafka from a command."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import uvloop
from aiokafka.errors import KafkaError

from stream.runtime.kafka.connection import check_connection, explained
from stream.settings import Settings

Result = TypeVar("Result")


def on_kafka(settings: Settings, job: Callable[[], Awaitable[Result]]) -> Result:
    """Any failure of Kafka's becomes one `ClusterError`."""

    async def checked() -> Result:
        await check_connection(settings)
        return await job()

    for library in ("aiokafka", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        return uvloop.run(checked())
    except KafkaError as error:
        raise explained(error, settings) from None
