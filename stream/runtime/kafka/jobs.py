"""Running a short job against Kafka from a command."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import uvloop
from aiokafka.errors import KafkaError

from stream.runtime.kafka.outages import to_cluster_error
from stream.runtime.kafka.reachability import ConnectionCheck
from stream.settings import Settings

Result = TypeVar("Result")


def on_kafka(settings: Settings, job: Callable[[], Awaitable[Result]]) -> Result:
    """Any failure of Kafka's becomes one `ClusterError`. Unlike a worker, it does not wait."""

    async def check_and_run() -> Result:
        await ConnectionCheck(settings).run()
        return await job()

    for library in ("aiokafka", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        return uvloop.run(check_and_run())
    except (KafkaError, TimeoutError) as error:
        raise to_cluster_error(error, settings) from None
